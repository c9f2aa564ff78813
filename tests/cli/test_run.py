import os

import pytest

from gridplug import open_results
from gridplug.cli.options import select_output_path
from tests.helpers import TRIANGLE_M, write_scenario


def test_run_selects_unused_name_and_overwrites_only_with_force(cli, tmp_path):
    write_scenario(tmp_path)
    exit_code, stdout, _ = cli("run", "day.toml")
    assert (exit_code, "3 ok" in stdout) == (0, True)
    assert cli("run", "day.toml", "--set", "time.steps=2", "--set", "time.step=5min")[0] == 0
    assert open_results("day-2.h5")["grid/status"].index.minute.tolist() == [0, 5]
    assert cli("run", "day.toml", "-o", "day-2.h5")[0] == 2
    assert len(open_results("day-2.h5")["grid/status"]) == 2
    assert cli("run", "day.toml", "-o", "day-2.h5", "--force")[0] == 0
    assert len(open_results("day-2.h5")["grid/status"]) == 3


@pytest.mark.parametrize(
    ("extra_toml", "arguments", "message"),
    [
        ("stpes = 2", (), "day.toml: time.stpes: unknown key. Did you mean 'steps'?"),
        ("[dynamic]", (), "day.toml: dynamic: unknown key. Did you mean 'dynamics'?"),
        (
            "[plugins.dispach]",
            (),
            "plugins.dispach: no plugin named 'dispach' is installed. Did you",
        ),
        ('[plugins.x]\nuse = "x.py"', (), "x.py: no such file"),
        ('[[events]]\nat = 2026-07-01T00:10:00Z\ntrip = "gen:7"', (), "events[1]: triangle has no"),
        ("[[events]]\nat = 2026-07-01T00:10:00Z", (), "events[1]: an event needs exactly one of"),
        ('[profiles]\nactual = "missing.csv"', (), "missing.csv"),
        (
            '[grid.units."gen:1"]\ncost = [[0, 0], [9, 90], [99, 99]]',
            (),
            '"gen:1": its cost is not convex',
        ),
        ('[grid.units."gen:1"]\np_max = 3', (), "Did you mean 'p_max_mw'?"),
        ('[profiles]\nzone = "Mars/Olympus"', (), "profiles.zone"),
        ("[profiles", (), "day.toml: not valid TOML"),
        ("", ("--set", "time.step=soon"), "time.step: 'soon' is not a duration"),
        ("", ("--set", "time.steps=99999999999"), "time.steps: must be less than"),
        ("", ("--set", "steps"), "expected KEY=VALUE"),
        ("", ("--set", "grid.case=truncated.m"), "truncated.m"),
        ("", ("--set", "grid.case=39"), "grid.case"),
    ],
)
def test_run_with_invalid_input_exits_with_2_and_writes_no_file(
    cli, tmp_path, extra_toml, arguments, message
):
    write_scenario(tmp_path, extra_toml)
    (tmp_path / "truncated.m").write_text(TRIANGLE_M[:330])
    exit_code, stdout, stderr = cli("run", "day.toml", *arguments)
    assert (exit_code, stdout) == (2, "")
    assert message in stderr
    assert not list(tmp_path.glob("*.h5"))


def test_run_suggests_name_for_misspelled_scenario(cli):
    exit_code, _, stderr = cli("run", "ieee39day")
    assert (exit_code, "Did you mean 'ieee39-day'" in stderr) == (2, True)


def test_run_with_failing_plugin_exits_with_1_and_reports_line(cli, tmp_path):
    source = """import gridplug
class P:
    @gridplug.hookimpl
    def on_interval(self, state):
        1 / (2 - state.time.hour)
"""
    (tmp_path / "p.py").write_text(source)
    write_scenario(tmp_path, '[plugins.p]\nuse = "p.py"')
    exit_code, _, stderr = cli("run", "day.toml")
    assert exit_code == 1
    assert "p.py, line 5" in stderr
    assert "day.h5 contains the first 2 steps" in stderr


def test_plugins_and_scenarios_commands_list_installed_items(cli):
    assert "on_dispatch" in cli("plugins")[1]
    assert "listed_outages" in cli("plugins")[1]
    assert "ieee39-day" in cli("scenarios")[1]


def test_concurrent_commands_select_different_default_names(cli, tmp_path):
    write_scenario(tmp_path)
    with select_output_path(None, "day.h5", force=False):  # a run that is still reading its input
        assert "Results are in day-2.h5" in cli("run", "day.toml")[1]
    assert sorted(os.listdir()) == ["day-2.h5", "day.toml", "triangle.m"]


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_interrupted_command_prints_one_line(cli, monkeypatch, is_wrapped):
    def raise_interrupt(*arguments):
        if is_wrapped:  # as from a numba kernel
            raise SystemError from KeyboardInterrupt()
        raise KeyboardInterrupt

    monkeypatch.setattr("gridplug.report.write_report", raise_interrupt)
    assert cli("report", "day.h5") == (1, "", "error: interrupted\n")
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("net.py", "expected FILE.py:NAME"),
        ("absent.py:build", "no such file"),
        ("net.py:build", "does not define 'build'"),
    ],
)
def test_train_rejects_invalid_architecture_option(cli, tmp_path, option, message):
    (tmp_path / "net.py").write_text("other = 1")
    exit_code, _, stderr = cli("train", "day.toml", "p", "--architecture", option)
    assert (exit_code, message in stderr) == (2, True)
