"""Compares the power flow of a case with its stored voltages, and diagnoses a difference."""

from typing import NamedTuple

import numpy as np

from gridplug.common.arrays import Bools, Complexes, Floats, sum_by_group
from gridplug.grid import Grid, State
from gridplug.powerflow.admittance import compute_bus_power_mva
from gridplug.powerflow.network_control import has_automatic_controls, solve_with_controls
from gridplug.powerflow.settings import PowerFlowSettings
from gridplug.powerflow.shunt_control import compute_voltage_errors_pu, get_regulated_buses
from gridplug.powerflow.solver import PowerFlowSolver

MATCH_TOLERANCE_PU = 1e-3
_MAX_REPORTED_BUSES = 3
_MAX_TIE_IMPEDANCE_PU = 1e-4
_POWER_TOLERANCE_MVA = 1.0


class Comparison(NamedTuple):
    """The result of `compare_with_stored`."""

    max_error_pu: float
    """The largest difference in voltage magnitude. NaN if the power flow diverges."""
    text: str


def compare_with_stored(grid: Grid) -> Comparison:
    """Solve `grid` with its controls, and compare the result with `buses.vm_start_pu`."""
    state = State.of(grid).drop_deenergized_islands()
    errors_pu = _compute_voltage_errors_pu(state, q_limits=True)
    if errors_pu is None:
        max_error_pu, text = np.nan, "the power flow of the case as stored has no solution."
    else:
        max_error_pu, bus_id = float(errors_pu.max()), grid.buses.ids[int(errors_pu.argmax())]
        if max_error_pu <= MATCH_TOLERANCE_PU:
            return Comparison(
                max_error_pu, f"the power flow is within {max_error_pu:.1e} pu of the stored VM."
            )
        text = f"the power flow is {max_error_pu:.2g} pu from the stored VM, at {bus_id}."
    return Comparison(max_error_pu, f"{text} {_diagnose_difference(state)}")


def recover_shunt_set_points(grid: Grid) -> tuple[Grid, list[str]]:
    """Return `grid` with the set-points that its stored solution implies, and the changed ids.

    A continuous shunt that is not at its limit in a solved case is at its set-point. Some tools
    regulate to a target value that the RAW format cannot store, and export another band.
    """
    shunts, stored_pu = grid.shunts, grid.buses.vm_start_pu
    # The file rounds BINIT, so a shunt within a thousandth of its range is at its limit.
    fraction = np.round(shunts.step / np.maximum(shunts.max_step, 1), 3)
    rounded = grid.replace(shunts=shunts.replace(step=fraction * shunts.max_step))
    error_pu = compute_voltage_errors_pu(rounded, stored_pu)
    differs = shunts.continuous & (np.abs(error_pu) > MATCH_TOLERANCE_PU / 10)
    if not differs.any() or not np.ptp(grid.buses.va_start_deg) > 0:
        return grid, []
    locked = PowerFlowSolver(PowerFlowSettings()).solve_state(
        State.of(grid).drop_deenergized_islands()
    )
    regulated_bus = get_regulated_buses(grid)
    if not (np.abs(locked.vm_pu - stored_pu)[regulated_bus[differs]] <= MATCH_TOLERANCE_PU).all():
        return grid, []  # the stored voltages are not a solution
    low_pu, high_pu = np.where(
        differs, stored_pu[regulated_bus], [shunts.vm_low_pu, shunts.vm_high_pu]
    )
    shunts = shunts.replace(vm_low_pu=low_pu, vm_high_pu=high_pu)
    return grid.replace(shunts=shunts), [shunts.ids[index] for index in np.flatnonzero(differs)]


def _compute_voltage_errors_pu(state: State, q_limits: bool) -> Floats | None:
    """Return the magnitude error by bus (0 at auxiliary buses), or None if `state` diverges."""
    solver = PowerFlowSolver(PowerFlowSettings(q_limits=q_limits))
    solved = solve_with_controls(state, solver.solve_state).state
    errors_pu = np.nan_to_num(np.abs(solved.vm_pu - state.grid.buses.vm_start_pu))
    is_case_bus = np.char.startswith(state.grid.buses.ids, "bus:")
    return errors_pu * is_case_bus if solved.status == "ok" else None


def _diagnose_difference(state: State) -> str:
    """Substitute values from the stored solution, one data type at a time, until it matches."""
    grid = state.grid
    units, stored_pu = grid.units, grid.buses.vm_start_pu
    if np.ptp(grid.buses.va_start_deg[state.energized]) == 0:
        return "All stored angles are equal, so the file contains a flat start and no solution."
    causes: list[str] = []
    if has_automatic_controls(grid):
        taps = grid.taps and grid.taps.replace(automatic=np.zeros(len(grid.taps), bool))
        shunts = grid.shunts.replace(automatic=np.zeros(len(grid.shunts), bool))
        state = state.replace(grid=grid.replace(taps=taps, shunts=shunts))
        errors_pu = _compute_voltage_errors_pu(state, q_limits=True)
        if errors_pu is not None and errors_pu.max() <= MATCH_TOLERANCE_PU:
            return (
                "Cause: the stored solution has regulating transformers or switched shunts outside "
                f"their bands. With them locked the gap is {errors_pu.max():.1e} pu."
            )

    def sum_by_bus(unit_values: Floats | Bools) -> Floats:
        return sum_by_group(units.bus, unit_values, len(grid.buses))

    required_mva = compute_required_mva(state)
    controls_voltage = state.unit_on & (units.vm_set_pu > 0)
    is_controlled = sum_by_bus(controls_voltage) > 0
    q_min_mvar = sum_by_bus(np.where(controls_voltage, units.q_min_mvar, 0.0))
    q_max_mvar = sum_by_bus(np.where(controls_voltage, units.q_max_mvar, 0.0))
    q_mvar = required_mva.imag - sum_by_bus(units.q_mvar * (state.unit_on & ~controls_voltage))
    excess_mvar = (q_mvar - np.clip(q_mvar, q_min_mvar, q_max_mvar)) * is_controlled
    if np.abs(excess_mvar).max() > _POWER_TOLERANCE_MVA:
        largest = _format_largest(grid, excess_mvar, "Mvar")
        causes.append(f"the stored voltages need reactive power beyond QT or QB, {largest}")
        if text := _confirm_causes(state, causes):
            return f"{text} Set q_limits = false to reproduce the stored solution."

    set_point_error_pu = np.zeros(len(grid.buses))
    regulated_pu = stored_pu[np.where(units.regulated_bus < 0, units.bus, units.regulated_bus)]
    unit_error_pu = units.vm_set_pu - regulated_pu
    set_point_error_pu[units.bus[controls_voltage]] = unit_error_pu[controls_voltage]
    if np.abs(set_point_error_pu).max() > MATCH_TOLERANCE_PU / 10:
        largest = _format_largest(grid, set_point_error_pu, "pu")
        causes.append(f"the set-points VS are not the stored VM, {largest}")
        vm_set_pu = np.where(controls_voltage, regulated_pu, units.vm_set_pu)
        state = state.replace(vm_set_pu=vm_set_pu)
        if text := _confirm_causes(state, causes):
            return text

    unit_counts = sum_by_bus(state.unit_on)
    deficit_mw = required_mva.real - sum_by_bus(state.p_set_mw)
    if np.abs(deficit_mw * (unit_counts > 0)).max() > _POWER_TOLERANCE_MVA:
        largest = _format_largest(grid, -deficit_mw * (unit_counts > 0), "MW")
        causes.append(f"the outputs PG are not those of the stored angles, {largest}")
        correction_mw = (deficit_mw / np.maximum(unit_counts, 1))[units.bus] * state.unit_on
        if text := _confirm_causes(state.replace(p_set_mw=state.p_set_mw + correction_mw), causes):
            return text

    residual_mva = np.hypot(deficit_mw * (unit_counts == 0), q_mvar * ~is_controlled)
    largest = _format_largest(grid, residual_mva, "MVA")
    causes.append(f"the stored voltages leave buses out of balance, {largest}")
    return (
        f"Cause: {'; and '.join(causes)}. Either the case was changed after it was solved, or "
        "those buses have equipment that is not read."
    )


def _confirm_causes(corrected_state: State, causes: list[str]) -> str:
    """Return the diagnosis if `corrected_state` matches without reactive limits, otherwise ""."""
    errors_pu = _compute_voltage_errors_pu(corrected_state, q_limits=False)
    if errors_pu is None or errors_pu.max() > MATCH_TOLERANCE_PU:
        return ""
    return f"Cause: {'; and '.join(causes)}. Without that the gap is {errors_pu.max():.1e} pu."


def compute_required_mva(state: State) -> Complexes:
    """Return the generation by bus for which the stored voltages are a power flow solution."""
    grid = state.grid
    buses, branches, loads = grid.buses, grid.branches, grid.loads
    voltage_pu: np.ndarray = buses.vm_start_pu * np.exp(1j * np.radians(buses.va_start_deg))
    is_tie = state.branch_on & (np.hypot(branches.r_pu, branches.x_pu) <= _MAX_TIE_IMPEDANCE_PU)
    required_mva = compute_bus_power_mva(grid, state.branch_on & ~is_tie, voltage_pu)
    vm_pu = buses.vm_start_pu[loads.bus]
    zip_change = loads.current_fraction * (vm_pu - 1) + loads.impedance_fraction * (vm_pu**2 - 1)
    load_mva = state.load_mw * (1 + zip_change.real) + 1j * state.load_mvar * (1 + zip_change.imag)
    np.add.at(required_mva, loads.bus, load_mva)
    if is_tie.any():
        required_mva = _merge_tied_buses(state, is_tie, required_mva)
    return required_mva * state.energized


def _merge_tied_buses(state: State, is_tie: Bools, required_mva: Complexes) -> Complexes:
    """Move the mismatch of each group of tied buses to its bus with the most running units.

    Rounded voltages do not determine the flow on a tie, so only the group's total is meaningful.
    """
    grid, bus_count = state.grid, len(state.grid.buses)
    group, indices = grid.get_topology(is_tie).island, np.arange(bus_count)
    order = np.argsort(sum_by_group(grid.units.bus, state.unit_on, bus_count) - indices / bus_count)
    representative = np.empty(group.max() + 1, np.int64)
    representative[group[order]] = order
    target_bus = representative[group]
    local_mw = sum_by_group(grid.units.bus, state.p_set_mw, bus_count) * (target_bus != indices)
    return (
        sum_by_group(target_bus, required_mva.real - local_mw, bus_count)
        + local_mw
        + 1j * sum_by_group(target_bus, required_mva.imag, bus_count)
    )


def _format_largest(grid: Grid, values: Floats, unit: str) -> str:
    count = min(_MAX_REPORTED_BUSES, np.count_nonzero(values))
    buses = np.argsort(-np.abs(values), kind="stable")[:count]
    return "largest at " + ", ".join(
        f"{grid.buses.ids[i]} ({values[i]:+.3g} {unit})" for i in buses
    )
