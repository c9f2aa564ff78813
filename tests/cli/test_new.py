import re
import runpy
import sys
import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
from typer.testing import CliRunner

import gridplug
from gridplug.cli import app
from gridplug.scenario.loader import load_scenario


@pytest.fixture(autouse=True)
def _empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke_new(*arguments):
    return CliRunner().invoke(app, ["new", *arguments], catch_exceptions=False)


@pytest.mark.parametrize("hook", ["on_interval", "on_dispatch", "on_pmu_sample", "on_reserve"])
def test_new_plugin_loads_by_entry_point_and_passes_generated_tests(hook, monkeypatch):
    invoke_new("plugin", "my-idea", "--hook", hook)
    monkeypatch.syspath_prepend(Path("my-idea").resolve())
    project = tomllib.loads(Path("my-idea/pyproject.toml").read_text())["project"]
    target = project["entry-points"]["gridplug.plugins"]["my-idea"]
    try:
        assert hasattr(EntryPoint("my-idea", target, "").load(), hook)
        namespace = runpy.run_path("my-idea/tests/test_my_idea.py")
        tests = [test for name, test in namespace.items() if name.startswith("test_")]
        assert len(tests) == 2
        for test in tests:
            test()
    finally:
        sys.modules.pop("gridplug_my_idea", None)


@pytest.mark.parametrize("name", ["2fast", "a b", "x.y", "grid", "dispatch", "andes", "..", "end-"])
def test_new_plugin_rejects_invalid_or_used_name(name):
    with pytest.raises(gridplug.InputError):
        invoke_new("plugin", name)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("subcommand", "file"), [("plugin", "custom/pyproject.toml"), ("scenario", "custom.toml")]
)
def test_new_overwrites_only_with_force(subcommand, file):
    invoke_new(subcommand, "custom")
    Path(file).write_text("edited")
    with pytest.raises(gridplug.InputError, match="exists already"):
        invoke_new(subcommand, "custom")
    assert Path(file).read_text() == "edited"
    invoke_new(subcommand, "custom", "--force")
    assert Path(file).read_text() != "edited"


def test_new_scenario_runs_and_has_valid_commented_keys():
    invoke_new("scenario", "studies/peak's day.toml")
    path = Path("studies/peak's day.toml")
    results = gridplug.run(path)
    assert results.title == "peak's day"
    assert list(results["dispatch/status"]) == ["secure"] * 24

    text = path.read_text(encoding="utf-8")
    path.write_text(re.sub(r"^# (?=\[|\w+ = )", "", text, flags=re.M), encoding="utf-8")
    assert load_scenario(path).settings.dynamics.pmu_fps == 60
