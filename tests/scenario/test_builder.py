"""Profile and recording files in complete runs."""

import io

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import gridplug
from gridplug import InputError, hookimpl
from gridplug.cli import app, main
from gridplug.scenario import load_scenario
from tests.io.files import format_hourly_csv

TWO_BUSES = """function mpc = two
mpc.version = '2';
mpc.baseMVA = 100;
mpc.bus = [
1 3 0 0 0 0 1 1 0 230 1 1.1 0.9;
2 1 50 10 0 0 1 1 0 230 1 1.1 0.9;
];
mpc.gen = [
1 50 0 9999 -9999 1 100 1 9999 0;
];
mpc.branch = [
1 2 0 0.1 0 0 0 0 0 0 1 -360 360;
];
mpc.gencost = [
2 0 0 2 10 0;
];
"""
SCENARIO = '[grid]\ncase = "two.m"\n[profiles]\nactual = "day.csv"\n'


class InputRecorder:
    def __init__(self):
        self.inputs = []

    @hookimpl
    def on_interval(self, state):
        self.inputs.append(state)

    @hookimpl
    def on_pmu_sample(self, sample):
        self.inputs.append(sample)


def run_scenario(directory, profile, extra_toml="", **options):
    for name, text in {
        "two.m": TWO_BUSES,
        "day.csv": profile,
        "day.toml": SCENARIO + extra_toml,
    }.items():
        (directory / name).write_text(text, encoding="utf-8")
    return gridplug.run(directory / "day.toml", **options)


def test_hourly_profile_is_resampled_to_five_minute_steps(tmp_path):
    results = run_scenario(
        tmp_path, format_hourly_csv("load:2", 40, "####", 60), '[time]\nstep = "5min"'
    )
    assert results["grid/p_mw"]["gen:1"].tolist() == pytest.approx(np.repeat([40, 50, 60], 12))
    assert any("1 missing value" in note for note in results.notes)


def test_reactive_column_sets_load_mvar(tmp_path):
    recorder = InputRecorder()
    run_scenario(
        tmp_path, format_hourly_csv("load:2,load:2/q_mvar", "40,1", "60,-2"), plugins=[recorder]
    )
    assert [state.load_mvar[0] for state in recorder.inputs] == [1, -2]


def test_diverged_step_is_flagged_and_does_not_affect_next_step(tmp_path):
    results = run_scenario(tmp_path, format_hourly_csv("load_scale", 1, 100, 1))
    assert results["grid/status"].tolist() == ["ok", "diverged", "ok"]
    for key in ("grid/vm_pu", "grid/p_mw", "grid/p_from_mw"):
        first, middle, third = results[key].to_numpy()
        assert np.isnan(middle).all()
        np.testing.assert_allclose(third, first, atol=1e-6)


def test_profile_shorter_than_run_raises(tmp_path):
    with pytest.raises(InputError, match=r"day\.csv: the series is shorter.*2026-07-01T02:00:00Z"):
        run_scenario(tmp_path, format_hourly_csv("load_scale", 1, 1), "[time]\nsteps = 3")


def test_zone_shifts_run_and_is_validated(tmp_path):
    results = run_scenario(tmp_path, format_hourly_csv("load_scale", 1, 1), 'zone = "-05:00"')
    assert results["grid/status"].index[0] == pd.Timestamp("2026-07-01T05:00Z")
    with pytest.raises(InputError, match=r"profiles\.zone.*Did you mean 'Europe/Berlin'"):
        run_scenario(tmp_path, format_hourly_csv("load_scale", 1), 'zone = "Europe/Berln"')


def test_scenario_times_use_profile_zone(tmp_path):
    extra_toml = (
        'zone = "Europe/Berlin"\n[time]\nstart = 2026-07-01T01:00:00\n'
        '[[events]]\nat = "2026-07-01 03:00"\noutage = "branch:1"\n'
    )
    profile = format_hourly_csv("load:2", 10, 20, 30, 40)
    assert run_scenario(tmp_path, profile, extra_toml)["grid/p_mw"][
        "gen:1"
    ].tolist() == pytest.approx([20, 30, 0])
    with pytest.raises(InputError, match=r"events\[1\]\.at: .* is ambiguous or nonexistent"):
        run_scenario(tmp_path, profile, extra_toml.replace("07-01 03:00", "10-25 02:30"))


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ('zone =\u00a0"UTC"', "no-break space"),
        ("zone = \u201cUTC\u201d", "left double quotation mark"),
        ('forecast = "C:\\data\\day.csv"', "single quotes"),
    ],
)
def test_toml_error_names_confusable_character(tmp_path, line, hint):
    with pytest.raises(InputError, match="line 5") as caught:
        run_scenario(tmp_path, format_hourly_csv("load_scale", 1), line + "\n")
    assert line in str(caught.value)
    assert hint in str(caught.value)


def test_recording_is_replayed_with_missed_counts(tmp_path):
    (tmp_path / "pmu.csv").write_text(
        "t;f_hz\n0,000;50,00\n0,020;49,99\n0,040;49,98\n0,100;49,95\n"
    )
    (tmp_path / "pmu.toml").write_text('[recording]\nfile = "pmu.csv"')
    recorder = InputRecorder()
    f_coi_hz = gridplug.run(tmp_path / "pmu.toml", plugins=[recorder])["pmu/0/f_coi_hz"]
    assert [sample.missed for sample in recorder.inputs] == [0, 0, 0, 2]
    assert f_coi_hz.to_dict() == {0: 50, 0.02: 49.99, 0.04: 49.98, 0.1: 49.95}


def test_run_command_escapes_unencodable_title(tmp_path, monkeypatch):
    (tmp_path / "two.m").write_text(TWO_BUSES)
    (tmp_path / "s.toml").write_text('title = "Süd"\n[grid]\ncase = "two.m"', encoding="utf-8")
    stdout = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.stdout", stdout)
    monkeypatch.setattr("sys.argv", ["gridplug", "run", "s.toml"])
    with pytest.raises(SystemExit) as caught:
        main()
    stdout.seek(0)
    assert caught.value.code == 0
    assert "S\\xfcd" in stdout.read()


def test_export_command_selects_unused_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_scenario(tmp_path, format_hourly_csv("load:2", 40, 60), output="day.h5")

    def run_export(*options):
        return CliRunner().invoke(app, ["export", "day.h5", *options])

    assert "to day-csv." in run_export().output
    assert "to day-csv-2." in run_export().output
    assert pd.read_csv("day-csv/grid.p_mw.csv")["gen:1"].tolist() == pytest.approx([40, 60])
    assert isinstance(run_export("-o", "day-csv").exception, InputError)
    assert run_export("-o", "day-csv", "--force").exit_code == 0
    assert run_export("--format", "Parquet").exit_code == 0
    assert pd.read_parquet("day-parquet/grid.status.parquet")["status"].tolist() == ["ok", "ok"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_load_scenario_decodes_windows_encodings(tmp_path, encoding):
    path = tmp_path / "day.toml"
    path.write_text(f'title = "Süd"\n{SCENARIO}', encoding=encoding, newline="\r\n")
    assert load_scenario(path).settings.title == "Süd"
