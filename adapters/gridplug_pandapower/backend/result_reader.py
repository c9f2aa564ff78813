"""Converts the solved state of a net to the grid of its scenario."""

import numpy as np

from gridplug import Grid, State
from gridplug.common.arrays import Floats, Ints
from gridplug.grid.network_controls import apply_shunt_steps
from gridplug.grid.switching import apply_switch_states
from gridplug.grid.taps import apply_tap_positions


def convert_solution(solved: State, state: State, case_state: State, unit_indices: Ints) -> State:
    """Return `state` with the results of `solved`, and the changes by the net's controllers.

    `unit_indices` has the index in `solved` of each unit of `state`.
    """
    grid, net_grid = state.grid, solved.grid
    if grid.taps and net_grid.taps:
        grid = apply_tap_positions(grid, net_grid.taps.position)
    grid = apply_shunt_steps(grid, net_grid.shunts.step)
    grid = apply_switch_states(grid, net_grid.switches.closed)
    units = {
        name: getattr(solved, name)[unit_indices]
        for name in ("p_mw", "q_mvar", "vm_set_pu", "q_set_mvar", "unit_on", "unit_available")
    }
    # Where a controller has set a unit's power, that value replaces the case's.
    p_set_mw = solved.p_set_mw[unit_indices] * units["unit_on"]
    is_fixed = ~grid.units.dispatchable | ~units["unit_on"]
    was_energized = state.energized[grid.loads.bus]
    result = state.replace(
        grid=grid,
        status="ok",
        **units,
        p_set_mw=p_set_mw,
        p_min_mw=np.where(is_fixed, p_set_mw, state.p_min_mw),
        p_max_mw=np.where(is_fixed, p_set_mw, state.p_max_mw),
        branch_on=solved.branch_on,
        load_mw=solved.load_mw,
        load_mvar=solved.load_mvar,
        unserved_mw=state.unserved_mw + solved.unserved_mw * was_energized,
        vm_pu=solved.vm_pu,
        va_deg=solved.va_deg,
        p_from_mw=solved.p_from_mw,
        loading_percent=solved.loading_percent,
    )
    is_rerated = grid.branches.rating_mva != case_state.grid.branches.rating_mva
    if not is_rerated.any():
        return result
    loading_percent = np.where(is_rerated, _compute_loading(grid, result), result.loading_percent)
    return result.replace(loading_percent=loading_percent)


def _compute_loading(grid: Grid, state: State) -> Floats:
    """Return the loading in percent of the scenario's ratings, which the net does not have."""
    branches = grid.branches
    weights = np.array([branches.loading_from, branches.loading_to]) / branches.rating_mva
    if not state.q_mvar.any():  # A DC solution.
        return 100 * np.abs(state.p_from_mw) * weights.max(axis=0)
    voltage_pu = np.nan_to_num(state.vm_pu * np.exp(1j * np.radians(state.va_deg)))
    from_pu, to_pu = end_pu = voltage_pu[np.array([branches.from_bus, branches.to_bus])]
    y_ff, y_ft, y_tf, y_tt = branches.compute_admittances(state.branch_on)
    current_pu = np.abs([y_ff * from_pu + y_ft * to_pu, y_tf * from_pu + y_tt * to_pu])
    flow_pu = np.where(branches.by_current, current_pu, current_pu * np.abs(end_pu))
    return 100 * grid.base_mva * (flow_pu * weights).max(axis=0)
