"""Cases with dynamic data, and their windows in plain `TDS.run()`."""

from time import process_time

import andes
import numpy as np

import gridplug
from benchmarks.common import OPTIONS, get_psse_data_directory
from gridplug import Fault, State, Trip
from gridplug.dynamics.controls import SolverControls
from gridplug.dynamics.settings import DynamicsSettings
from gridplug.dynamics.switching import FaultSwitch, build_switching_sequence
from gridplug.simulation.setup import Backends
from gridplug_andes import AndesDynamics
from gridplug_andes.private_api import suppress_diagnostics
from gridplug_andes.tds_solver import TdsSolver

LEAD_S = 0.5
FAULT_S = 5 / 60


def list_cases() -> dict[str, tuple[object, object]]:
    """Return the case and the DYR file by name. Two of them need `--psse-data`."""
    cases = {
        "IEEE 39": ("case39", None),
        "NPCC": (andes.get_case("npcc/npcc.raw"), andes.get_case("npcc/npcc_full.dyr")),
        "WECC 179": (andes.get_case("wecc/wecc.raw"), andes.get_case("wecc/wecc_full.dyr")),
    }
    if OPTIONS.parse_args().psse_data:
        directory = get_psse_data_directory() / "psse-cases"
        cases["WECC 240"] = (
            directory / "240busWECC_2018_PSS33.raw",
            directory / "240busWECC_2018_PSS.dyr",
        )
        cases["ACTIVSg2000"] = directory / "ACTIVSg2000.RAW", directory / "ACTIVSg2000_dynamics.dyr"
    return cases


def solve_case(case: object) -> State:
    return Backends().steps.solve_initial_state(State.of(gridplug.read_grid(case)))


def sample_events(state: State, count: int) -> list[Trip | Fault]:
    """Return `count` random unit trips, and then `count` random bus faults of five cycles."""
    rng, grid = np.random.default_rng(1), state.grid
    units = rng.choice(np.flatnonzero(state.unit_on), count, replace=False)
    buses = rng.choice(len(grid.buses), count, replace=False)
    trips = [Trip(grid.units.ids[index]) for index in units]
    return [*trips, *(Fault(grid.buses.ids[index], FAULT_S) for index in buses)]


def run_tds(
    state: State, settings: DynamicsSettings, event: Trip | Fault, **config: float
) -> tuple[TdsSolver, float]:
    """Simulate `event` at `LEAD_S`, and return the solver and the processor time in `TDS.run()`.

    `TDS.run()` is called once for each interval between switchings, with its own step control.
    """
    devices = AndesDynamics(settings, lambda _: None).build_devices(state)
    solver = TdsSolver(devices)
    controls, system, elapsed_s = SolverControls(devices, solver), solver.system, 0.0
    system.TDS.config.update(no_tqdm=1, check_conn=0, tstep=settings.step_ns / 1e9, **config)
    system.TDS.deltat = system.TDS.deltatmax = system.TDS.config.tstep
    switchings = build_switching_sequence(state.grid, [(round(LEAD_S * 1e9), event)], 0)
    for offset_ns, operation in [*switchings, (round(LEAD_S * 1e9) + settings.window_ns, None)]:
        system.TDS.config.tf, start_s = offset_ns / 1e9, process_time()
        with suppress_diagnostics():
            system.TDS.run(no_summary=True)
        elapsed_s += process_time() - start_s
        assert system.dae.t > offset_ns / 1e9 - 1e-6, system.TDS.err_msg
        if operation is not None:
            solver.record_step(offset_ns / 1e9)
            is_fault = isinstance(operation, FaultSwitch)
            (controls.switch_fault if is_fault else controls.apply_changes)(operation)
            controls.commit_switching()
            assert solver.try_restart(offset_ns / 1e9)
            system.TDS.deltat = system.TDS.config.tstep
    return solver, elapsed_s
