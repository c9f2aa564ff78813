"""A run replaces its predecessor only when it finishes, and is the only writer of its output."""

import os
import subprocess
import sys

import pytest

import gridplug
from gridplug import GridplugError, InputError, hookimpl
from tests.helpers import make_scenario

SECOND_WRITER = """
import pathlib, sys
from gridplug.common.outputs import lock_output
with lock_output(pathlib.Path(sys.argv[1])):
    pass
"""


@pytest.fixture
def output_path(tmp_path):
    gridplug.run(make_scenario(6), tmp_path / "out.h5")
    return tmp_path / "out.h5"


def interrupt_at_second_step(completed_count, _):
    if completed_count == 2:
        raise KeyboardInterrupt


@pytest.mark.parametrize("hook", ["on_start", "on_interval"])
def test_forced_run_with_invalid_plugin_settings_changes_no_file(output_path, hook):
    def reject_settings(self):
        raise InputError("no such element")

    plugin = type("Rejecting", (), {hook: hookimpl(reject_settings)})
    expected = output_path.read_bytes()
    with pytest.raises(GridplugError, match="no such element"):
        gridplug.run(make_scenario(), output_path, plugins=[plugin], force=True)
    assert (os.listdir(output_path.parent), output_path.read_bytes()) == (["out.h5"], expected)


def test_interrupted_forced_run_keeps_predecessor_and_resumes(output_path):
    expected, steps = output_path.read_bytes(), []
    with pytest.raises(KeyboardInterrupt):
        gridplug.run(make_scenario(4), output_path, force=True, progress=interrupt_at_second_step)
    partial = gridplug.open_results(f"{output_path}.partial")
    assert (partial.status, len(partial["grid/status"])) == ("interrupted", 2)
    assert output_path.read_bytes() == expected

    results = gridplug.run(
        make_scenario(4), output_path, resume=True, progress=lambda step, _: steps.append(step)
    )
    assert (results.status, len(results["grid/status"]), 1 in steps) == ("finished", 4, False)
    assert os.listdir(output_path.parent) == ["out.h5"]


def test_lock_excludes_other_writers_after_results_are_read(output_path):
    with gridplug.Simulation(make_scenario(), output_path, force=True) as simulation:
        simulation.reset()
        simulation.step()
        assert len(simulation.results["grid/status"]) == 1
        command = [sys.executable, "-c", SECOND_WRITER, output_path]
        stderr = subprocess.run(command, capture_output=True, text=True).stderr
        assert "another run is still writing it" in stderr
        with pytest.raises(InputError, match="another run is still writing it"):
            gridplug.run(make_scenario(), output_path, force=True)
        simulation.reset()  # finishes the first run, and locks again
        assert len(gridplug.open_results(output_path)["grid/status"]) == 1
        simulation.step()
        simulation.step()
    assert len(gridplug.open_results(output_path)["grid/status"]) == 2


def test_abandoned_simulation_and_killed_writer_leave_no_orphans(output_path):
    simulation = gridplug.Simulation(make_scenario(), output_path, force=True)
    simulation.reset()
    del simulation
    (output_path.parent / ".out.h5.tmp").write_text("left by a killed process")
    gridplug.run(make_scenario(), output_path, force=True)
    assert os.listdir(output_path.parent) == ["out.h5"]


def test_corrupt_journal_is_not_finalized(tmp_path):
    path = tmp_path / "out.h5"
    simulation = gridplug.Simulation(make_scenario(), path)
    simulation.reset()
    simulation.step()
    with path.open("r+b") as file:
        file.seek(-8, os.SEEK_END)
        file.write(bytes(8))
    simulation.step()
    with pytest.raises(GridplugError, match="the journal is corrupt"):
        simulation.finish()


def test_output_may_have_longest_name_but_not_be_directory(tmp_path):
    assert gridplug.run(make_scenario(1), tmp_path / ("n" * 255)).status == "finished"
    with pytest.raises(InputError, match="it is a directory"):
        gridplug.run(make_scenario(1), tmp_path, force=True)
