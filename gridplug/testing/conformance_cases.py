"""The cases in which `gridplug check` runs a plugin. Each occurs in real runs."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gridplug.contract.actions import SetPoint
from gridplug.grid import Grid, State
from gridplug.grid.editing import add_unit, replace_values
from gridplug.testing.frames import frequency_dip
from gridplug.testing.harness import Harness
from gridplug.testing.states import DAY

HarnessFactory = Callable[..., Harness]
"""Creates a harness for the plugin and the grid, with further arguments of `Harness`."""

STEP_HOOKS = frozenset(
    {"on_forecast", "on_reserve", "on_constraints", "on_dispatch", "on_interval"}
)
FRAME_HOOKS = frozenset({"on_measurement", "on_pmu_sample"})


class ConformanceCase(NamedTuple):
    title: str
    hooks: frozenset[str]
    """The case applies to plugins with one of these hooks, or to all if the set is empty."""
    run_case: Callable[[HarnessFactory, Grid], Harness | None]
    """Returns None if the case cannot be constructed on the grid."""
    hint: str = ""


def _run_ordinary_steps(create_harness: HarnessFactory, grid: Grid) -> Harness:
    harness = create_harness(profile=DAY[10:] + DAY[:10], step="30min")
    harness.run(12)
    return harness


def _run_branch_outage(
    create_harness: HarnessFactory, grid: Grid, splitting: bool
) -> Harness | None:
    state = State.of(grid)
    indices = np.flatnonzero(state.branch_on & (state.topology.dc.bridges == splitting))
    if not indices.size:
        return None
    harness, branch = create_harness(profile=[0.8]), grid.branches.ids[indices[0]]
    harness.step()
    harness.step(outage=branch)
    harness.step(restore=branch)
    return harness


def _run_unit_trip(create_harness: HarnessFactory, grid: Grid, **options: object) -> Harness | None:
    harness = create_harness(profile=[0.9], step="15min", **options)
    state = harness.step().state
    running = np.flatnonzero(state.unit_on & grid.units.synchronous)
    if len(running) < 2:
        return None
    # The second largest output, so that frequency falls far and the grid usually survives.
    harness.step(trip=grid.units.ids[running[np.argsort(state.p_set_mw[running])[-2]]])
    harness.run(2)
    return harness


def _run_infeasible_load(
    create_harness: HarnessFactory, grid: Grid, has_deficit: bool
) -> Harness | None:
    state = State.of(grid)
    limit_mw = 1.2 * state.p_max_mw.sum() if has_deficit else 0.5 * state.p_min_mw.sum()
    if not 0 < limit_mw < np.inf or state.load_mw.sum() <= 0:
        return None
    harness = create_harness(step="15min")
    for load_scale in (0.8, limit_mw / state.load_mw.sum(), 0.8):
        harness.step(load_scale)
    return harness


def _run_diverging_steps(create_harness: HarnessFactory, grid: Grid) -> Harness:
    # No network can carry this much reactive power, and no dispatch sheds for it.
    loads = grid.loads.replace(q_mvar=np.full(len(grid.loads), 1e4 * grid.base_mva))
    harness = create_harness(grid=grid.replace(loads=loads), profile=[0.8], power_flow="ac")
    harness.run(2)
    return harness


def _run_fault_and_load_trip(create_harness: HarnessFactory, grid: Grid) -> Harness:
    harness = create_harness(profile=[0.8], dynamics={"window": "5s", "pmu_fps": 60})
    harness.step(fault=grid.buses.ids[0])
    if grid.loads.in_service.any():
        harness.step(trip=grid.loads.ids[int(np.argmax(grid.loads.p_mw * grid.loads.in_service))])
    return harness


def _run_recording(create_harness: HarnessFactory, grid: Grid) -> Harness:
    harness = create_harness()
    harness.play(frequency_dip(0.975 * grid.f_hz, f_nominal_hz=grid.f_hz))
    return harness


def _run_invalid_frames(create_harness: HarnessFactory, grid: Grid) -> Harness:
    harness, frames = create_harness(), frequency_dip(grid.f_hz, f_nominal_hz=grid.f_hz)
    # Without the flag, these frames would look like a collapse.
    frames[30:60] = [
        frame.replace(f_coi_hz=0.9 * grid.f_hz, valid=False) for frame in frames[30:60]
    ]
    harness.play(frames)
    return harness


def _run_storage(create_harness: HarnessFactory, grid: Grid) -> Harness:
    power_mw = 0.1 * grid.loads.p_mw.clip(0).sum()
    grid = add_unit(grid, "gen:battery", grid.buses.ids[grid.units.bus[0]])
    values = {"p_min_mw": -power_mw, "p_max_mw": power_mw, "energy_mwh": power_mw}
    values |= {"synchronous": False, "vm_set_pu": np.nan, "round_trip_efficiency": 0.85}
    units = replace_values(grid.units, [len(grid.units) - 1], values)
    harness = create_harness(grid=grid.replace(units=units), profile=[0.8])
    for p_mw in (power_mw, power_mw, -power_mw):  # it is empty after the first step
        harness.step(actions=[SetPoint("gen:battery", p_mw)])
    harness.step()
    return harness


_DEGRADED_PMU_SETTINGS = {"noise_hz": 0.003, "noise_deg": 0.05, "drop_rate": 0.05, "delay": "100ms"}
_DEFER_HINT = "A hook may return None, which defers to the next plugin or to the host."

CONFORMANCE_CASES = (
    ConformanceCase("ordinary steps", frozenset(), _run_ordinary_steps),
    ConformanceCase(
        "a branch outage and its restoration",
        STEP_HOOKS,
        partial(_run_branch_outage, splitting=False),
        "state.branch_on marks the closed branches, and state.topology follows it.",
    ),
    ConformanceCase(
        "a unit trip",
        STEP_HOOKS | FRAME_HOOKS,
        _run_unit_trip,
        "Read limits from state.p_min_mw and state.p_max_mw, which are 0 for a unit that is off. "
        "In frames, a machine that has tripped reads NaN.",
    ),
    ConformanceCase(
        "two islands",
        STEP_HOOKS,
        partial(_run_branch_outage, splitting=True),
        f"state.topology.island is each bus's island, and each island must balance. {_DEFER_HINT}",
    ),
    ConformanceCase(
        "load above the units' capacity",
        STEP_HOOKS,
        partial(_run_infeasible_load, has_deficit=True),
        f"A dispatch declares what it cannot serve as shed_mw. {_DEFER_HINT}",
    ),
    ConformanceCase(
        "load below the units' minimum output",
        STEP_HOOKS,
        partial(_run_infeasible_load, has_deficit=False),
        f"A dispatch declares its surplus as spill_mw. {_DEFER_HINT}",
    ),
    ConformanceCase(
        "a storage unit that runs empty",
        STEP_HOOKS,
        _run_storage,
        "A storage unit has a negative p_min_mw, and its limits change with its energy.",
    ),
    ConformanceCase(
        "a power flow that diverges",
        frozenset({"on_interval"}),
        _run_diverging_steps,
        "Flows and voltages are NaN unless state.status is 'ok'.",
    ),
    ConformanceCase(
        "a fault, then a load trip",
        FRAME_HOOKS,
        _run_fault_and_load_trip,
        "A new sample.window starts an independent sequence of frames.",
    ),
    ConformanceCase(
        "noisy, delayed and lost frames",
        FRAME_HOOKS,
        partial(_run_unit_trip, dynamics=_DEGRADED_PMU_SETTINGS),
        "Read time from sample.time_ns, and gaps from sample.missed.",
    ),
    ConformanceCase(
        "frames that are flagged invalid",
        FRAME_HOOKS,
        _run_invalid_frames,
        "Ignore the values of a frame unless sample.valid is true.",
    ),
    ConformanceCase(
        "a recording, which has no grid",
        FRAME_HOOKS,
        _run_recording,
        "A recording has no run.grid, and sample.stream has no machines, loads or state.",
    ),
)
