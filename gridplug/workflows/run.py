"""`gridplug.run`: runs a scenario from its first step or frame to its last."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from gridplug.contract.pmu import PmuSample
from gridplug.dynamics.settings import PmuSettings
from gridplug.host.specs import PluginArguments
from gridplug.results import Results, open_results
from gridplug.scenario.loader import ScenarioSource, load_scenario
from gridplug.simulation.core import Simulation
from gridplug.simulation.setup import SimulationSetup, build_scenario_setup

ProgressCallback = Callable[[int, int], None]
"""Receives the number of completed items and the total."""


def run(
    scenario: ScenarioSource,
    output: str | Path | None = None,
    *,
    plugins: PluginArguments = (),
    overrides: Mapping[str, Any] | None = None,
    force: bool = False,
    resume: bool = False,
    progress: ProgressCallback | None = None,
) -> Results:
    """Run `scenario`, which is a path, a shipped name or a dict of tables.

    The results are written to `output`, if it is set. `force` replaces an existing file, and
    `resume` continues the run in it. `plugins` are called after those of the scenario. `overrides`
    sets keys, as in `{"grid.rating_scale": 1.2}`. `progress` is called after each step with the
    number of completed steps and the total.
    """
    file = load_scenario(scenario, overrides)
    setup = build_scenario_setup(file, output, plugins=plugins, force=force, resume=resume)
    return run_setup(setup, progress)


def run_setup(setup: SimulationSetup, progress: ProgressCallback | None = None) -> Results:
    """Run the steps or the recording of `setup`."""
    if setup.output_path and setup.resume_point and setup.resume_point.is_finished:
        return open_results(setup.output_path)
    with Simulation(setup) as simulation:
        if setup.recording:
            with closing(setup.recording) as samples:
                _play_recording(simulation, samples)
        elif setup.timeline:
            simulation.reset()
            while not simulation.done:
                simulation.step()
                if progress:
                    progress(simulation.loop.step_index, setup.timeline.time_grid.step_count)
    return simulation.results


def _play_recording(simulation: Simulation, samples: Iterable[PmuSample]) -> None:
    """A recording has no checkpoints, so a resume plays it again from its first frame."""
    window, window_index = None, 0
    for sample in samples:
        if window is None:
            simulation.start_run(None, sample.time_ns)
        if window is None or sample.window != window_index:
            window = simulation.open_stream(sample.stream, None, PmuSettings())
            window_index = sample.window
        simulation.process_frame(window, sample)
