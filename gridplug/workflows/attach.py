"""`gridplug.attach`: runs plugins inside a simulation whose loop and solver belong to the user."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gridplug.adapters import load_attach_adapter
from gridplug.common.arrays import Floats, sum_by_group
from gridplug.common.settings import validate_settings
from gridplug.common.timebase import (
    DEFAULT_START_NS,
    SECOND_NS,
    TimeGrid,
    parse_duration_ns,
    to_timestamp_ns,
)
from gridplug.contract.pmu import PmuSample, Stream
from gridplug.dynamics.backend import WindowControls
from gridplug.dynamics.settings import PmuSettings
from gridplug.errors import GridplugError, InputError, prefix_errors
from gridplug.grid import Grid, State
from gridplug.grid.slack import distribute_mismatch
from gridplug.host.specs import PluginArguments, build_plugin_specs
from gridplug.results import Results
from gridplug.scenario.timeline import build_persistence_forecast
from gridplug.simulation.core import Simulation
from gridplug.simulation.decision_stages import PendingStep
from gridplug.simulation.setup import Backends, SimulationSetup


class Attachment:
    """The value of `run` in `with gridplug.attach(...) as run`."""

    def __init__(self, simulation: Simulation, run_step: Callable[..., State] | None) -> None:
        self._simulation, self._run_step = simulation, run_step
        self._final_results: Results | None = None

    def step(self, **power_flow: Any) -> State:
        """Decide one step, run the power flow with these arguments, and return the solved state."""
        if self._run_step is None:
            raise GridplugError(
                "This simulator has its own time loop, so run.step() does not apply."
            )
        if not self._simulation.is_running:
            raise GridplugError("run.step() must be called inside the `with` block.")
        return self._run_step(**power_flow)

    @property
    def results(self) -> Results:
        """The records so far. They remain available after the `with` block."""
        if self._simulation.is_running:
            return self._simulation.results
        if self._final_results is None:
            self._final_results = self._simulation.results
        return self._final_results


@contextmanager
def attach(
    simulation: Any,
    plugins: PluginArguments = (),
    *,
    start: datetime | str | None = None,
    step: timedelta | str = "1h",
    pmu_fps: int = 30,
    seed: int = 0,
    output: str | Path | None = None,
    force: bool = False,
) -> Iterator[Attachment]:
    """Run `plugins` inside the simulation of a pandapower net or an ANDES system.

    `plugins` lists names, `.py` files, objects or `{name: settings}`. `start` and `step` set the
    timestamps of the steps. The results are written to `output`, if it is set, and `force`
    replaces an existing file.
    """
    adapter = load_attach_adapter(simulation)
    with prefix_errors("attach"):
        start_ns = DEFAULT_START_NS if start is None else to_timestamp_ns(start)
        time_grid = TimeGrid(start_ns, parse_duration_ns(step), 1)
    if time_grid.step_ns <= 0:
        raise InputError(f"attach: step must be longer than 0, not {step}")
    pmu_settings = validate_settings(PmuSettings, {"pmu_fps": pmu_fps}, "attach: ")

    title = f"Attached {type(simulation).__name__}"
    setup = SimulationSetup(
        specs=build_plugin_specs(plugins, Path.cwd()),
        backends=Backends(),
        seed=seed,
        metadata={"title": title, "step_s": time_grid.step_ns / SECOND_NS},
        forecaster=build_persistence_forecast,
        output_path=Path(output) if output else None,
        overwrite=force,
    )
    with (
        Simulation(setup) as loop,
        adapter(simulation, AttachDriver(loop, time_grid, pmu_settings)) as run_step,
    ):
        yield Attachment(loop, run_step)


class AttachDriver:
    """Implements `gridplug.adapters.Driver` with a `Simulation`."""

    def __init__(self, simulation: Simulation, time_grid: TimeGrid, pmu: PmuSettings) -> None:
        self.hooks = frozenset(hook for p in simulation.loaded_plugins for hook in p.callers)
        self.start_ns, self.step_ns, self.fps = time_grid.start_ns, time_grid.step_ns, pmu.pmu_fps
        self._simulation, self._pmu_settings = simulation, pmu
        self._has_decision_hooks = bool(
            self.hooks & {"on_reserve", "on_dispatch", "on_forecast"}
        ) or any(
            "forecast" in implementation.argnames
            for p in simulation.loaded_plugins
            for caller in p.callers.values()
            for implementation in caller.get_hookimpls()
        )
        self._pending: PendingStep | None = None
        self._last_solved: State | None = None

    def start_run(self, grid: Grid | None) -> None:
        self._simulation.start_run(grid, self.start_ns)

    def add_note(self, text: str) -> None:
        self._simulation.setup.backends.notes.add_note(text)

    def begin_step(self, state: State) -> tuple[State, Floats]:
        controls, units = self._simulation.loop.controls, state.grid.units
        if not (self._has_decision_hooks or controls or len(units.storage_indices)):
            self._pending = PendingStep(state)
            return state, np.full(len(units), np.nan)
        self._pending = self._simulation.begin_step(state)
        state = self._pending.state
        if dispatch := self._pending.dispatch:
            if dispatch.losses_mw is not None:
                return state, state.p_set_mw
            losses_mw = self._estimate_losses_mw(state)
            return state, distribute_mismatch(state, state.p_set_mw, losses_mw)
        has_set_point = np.array(
            [("p_mw", unit_id) in controls.set_points for unit_id in units.ids]
        )
        has_set_point[units.storage_indices] = True
        return state, np.where(has_set_point, state.p_set_mw, np.nan)

    def end_step(self, state: State) -> None:
        assert self._pending is not None
        state = state.drop_deenergized_islands()
        self._simulation.end_step(self._pending, state)
        if state.status == "ok":
            self._last_solved = state

    def open_stream(self, stream: Stream, controls: WindowControls) -> Callable[[PmuSample], None]:
        window = self._simulation.open_stream(stream, controls, self._pmu_settings)
        return partial(self._simulation.process_frame, window)

    def _estimate_losses_mw(self, state: State) -> Floats:
        """Distribute the last solved step's losses over the islands of `state`, by demand."""
        topology, last = state.topology, self._last_solved
        demand_mw = sum_by_group(topology.island, state.demand_mw.clip(0), topology.n_islands)
        if last is None or not demand_mw.any():
            return np.zeros(topology.n_islands)
        return (last.p_mw.sum() - last.demand_mw.sum()) * demand_mw / demand_mw.sum()
