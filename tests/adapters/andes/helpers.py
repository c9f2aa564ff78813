"""Small grids, an independent power flow, and windows as arrays without the time loop."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
from scipy.optimize import root

from gridplug import State
from gridplug.common.timebase import SECOND_NS
from gridplug.contract.control_changes import ControlChanges
from gridplug.dynamics.settings import DynamicsSettings
from gridplug.testing import make_grid
from gridplug_andes import AndesDynamics, CompiledDynamics

BACKENDS = {"compiled": CompiledDynamics, "andes": AndesDynamics}
START_NS = 1_782_929_100 * SECOND_NS
CHANNELS = ("f_coi_hz", "vm_pu", "va_deg", "f_hz", "speed_pu", "rotor_angle_deg")


def replace_columns(grid, **tables):
    """Return `grid` with new columns, as in `replace_columns(grid, units={"p_mw": [...]})`."""
    return grid.replace(
        **{name: replace(getattr(grid, name), **columns) for name, columns in tables.items()}
    )


def build_ring_grid(**units):
    """Build a lossless grid: 250, 200 and 50 MW at buses 1 to 3; loads of 300 and 200 at 4 and 5.

    Buses 1, 2, 4 and 5 form a ring, and branch:5 connects bus 3 radially to bus 5.
    """
    terminals = [(1, 4), (4, 2), (2, 5), (5, 1), (3, 5)]
    grid = make_grid(
        [(a, b, 0.02, 0.0) for a, b in terminals],
        [(1, 450.0, 1.0), (2, 450.0, 1.0), (3, 90.0, 1.0)],
        {4: 300.0, 5: 200.0},
    )
    return replace_columns(grid, units={"p_mw": [250.0, 200.0, 50.0], "vm_set_pu": 1.02} | units)


def solve_power_flow(grid):
    """Solve with SciPy. The first voltage-controlling unit of each island is its slack."""
    state, units, lines, bus_count = State.of(grid), grid.units, grid.branches, len(grid.buses)
    state = state.drop_deenergized_islands()
    y = np.diag((grid.buses.shunt_mw - 1j * grid.buses.shunt_mvar) / grid.base_mva)
    terminals = [
        (a, b) for a in (lines.from_bus, lines.to_bus) for b in (lines.from_bus, lines.to_bus)
    ]
    for entries, values in zip(terminals, lines.compute_admittances(state.branch_on), strict=True):
        np.add.at(y, entries, values)
    output_mva = state.p_set_mw + 1j * units.q_mvar * state.unit_on
    injection_mva = np.zeros(bus_count, complex)
    np.add.at(injection_mva, units.bus, output_mva)
    np.add.at(injection_mva, grid.loads.bus, -state.load_mw - 1j * state.load_mvar)
    controls = np.flatnonzero(state.unit_on & ~np.isnan(units.vm_set_pu))
    slacks = controls[np.unique(state.topology.island[units.bus[controls]], return_index=True)[1]]
    energized = state.energized & (grid.buses.node == np.arange(bus_count))
    free_va = np.setdiff1d(np.flatnonzero(energized), units.bus[slacks])
    free_vm = np.setdiff1d(np.flatnonzero(energized), units.bus[controls])
    vm, va = np.ones(bus_count), np.zeros(bus_count)
    vm[units.bus[controls]] = units.vm_set_pu[controls]

    def compute_mismatch(x):
        va[free_va], vm[free_vm] = np.split(x, [len(free_va)])
        v = vm * np.exp(1j * va)
        return v * (y @ v).conj() * grid.base_mva - injection_mva

    solution = root(
        lambda x: np.r_[compute_mismatch(x).real[free_va], compute_mismatch(x).imag[free_vm]],
        np.r_[va[free_va], vm[free_vm]],
        tol=1e-11,
    )
    assert np.abs(solution.fun).max() < 1e-7
    mismatch, pv_buses = compute_mismatch(solution.x), units.bus[controls]
    output_mva[slacks] += mismatch.real[units.bus[slacks]]
    output_mva[controls] += 1j * mismatch.imag[pv_buses] / np.bincount(pv_buses)[pv_buses]
    nan_mask = np.where(state.energized, 0.0, np.nan)
    return state.replace(
        status="ok",
        p_mw=output_mva.real,
        q_mvar=output_mva.imag,
        vm_pu=vm[grid.buses.node] + nan_mask,
        va_deg=np.degrees(va)[grid.buses.node] + nan_mask,
    )


def stack_channels(samples):
    return {
        name: np.array([getattr(sample, name) for sample in samples])
        for name in (*CHANNELS, "p_from_mw", "q_from_mvar")
    }


def schedule_changes(at_s, **changes):
    """Return an `on_frame` callback that applies `ControlChanges(**changes)` at `at_s`."""

    def apply_if_due(t_s, sample, controls):
        if abs(t_s - at_s) < 1e-6:
            controls.apply_changes(ControlChanges(**changes))

    return apply_if_due


def simulate_window(state, *events, seconds=3.0, fps=30, on_frame=None, **settings):
    """Simulate `(t_s, event)` pairs, and call `on_frame(t_s, sample, controls)` on each frame.

    The window lasts `seconds`, or with `window=None` until its outcome is decided. Loads default
    to constant power, which the hand calculations assume.
    """
    frames_ns = START_NS + np.arange(round(seconds * fps) + 1) * SECOND_NS // fps
    result = SimpleNamespace(samples=[], notes=[], frames_ns=frames_ns)

    def open_stream(stream, controls):
        result.stream = stream

        def receive_frame(sample):
            result.samples.append(sample)
            if on_frame:
                on_frame(sample.seconds_since(START_NS), sample, controls)

        return receive_frame

    settings = DynamicsSettings(
        pmu_fps=fps, **{"window": f"{seconds}s", "load_model": "power"} | settings
    )
    dynamics = BACKENDS[settings.backend](settings, result.notes.append)
    timed_events = [(START_NS + round(t_s * SECOND_NS), event) for t_s, event in events]
    termination = dynamics.simulate_window(state, timed_events, frames_ns, open_stream)
    vars(result).update(termination._asdict())
    result.t_s = np.array([sample.seconds_since(START_NS) for sample in result.samples])
    vars(result).update(stack_channels(result.samples))
    return result
