"""Writes the overrides, loads and active set-points of a scenario to a copy of its net."""

import numpy as np
import pandapower

from gridplug import Grid, InputError, State
from gridplug.common.arrays import Bools, Floats
from gridplug.common.text import format_id_list
from gridplug.grid.tables import TAPPED_COLUMNS
from gridplug.grid.taps import apply_tap_positions
from gridplug_pandapower.attachment.decision_writer import (
    scale_column,
    write_output,
    write_power,
    write_selected,
)
from gridplug_pandapower.attachment.state_reader import NetStateReader
from gridplug_pandapower.attachment.undo_log import UndoLog
from gridplug_pandapower.conversion.element_table import ElementTable
from gridplug_pandapower.conversion.reader import NetReader
from gridplug_pandapower.private_api import Net


def apply_overrides(net: Net, grid: Grid) -> list[str]:
    """Write the unit overrides of `grid` to `net`, and return the net's id of each unit."""
    case_grid = NetReader(net, grid.name).read_grid()
    if grid.taps and case_grid.taps:
        case_grid = apply_tap_positions(case_grid, grid.taps.position)
    for name in TAPPED_COLUMNS:
        differs = ~np.isclose(getattr(grid.branches, name), getattr(case_grid.branches, name))
        _raise_if_any(grid.branches.ids, differs, f"an override of {name}")
    units, case_units, count = grid.units, case_grid.units, len(case_grid.units)
    is_converted = np.isnan(units.vm_set_pu[:count]) != np.isnan(case_units.vm_set_pu)
    _raise_if_any(case_units.ids, is_converted, "voltage control by a static generator")
    for name, column, storage_column in (
        ("in_service", "in_service", "in_service"),
        ("q_min_mvar", "min_q_mvar", "max_q_mvar"),
        ("q_max_mvar", "max_q_mvar", "min_q_mvar"),
    ):
        values = getattr(units, name)
        for index in np.flatnonzero(values[:count] != getattr(case_units, name)):
            table_name, _, label = units.ids[index].partition(":")
            is_supported = table_name in ("ext_grid", "gen", "sgen", "storage")
            _raise_if_any(units.ids[index : index + 1], np.array([not is_supported]), name)
            if table_name == "storage" and name != "in_service":
                net.storage.loc[int(label), storage_column] = -values[index]
            else:
                net[table_name].loc[int(label), column] = values[index]
    return [*case_units.ids, *(_add_unit(net, grid, index) for index in range(count, len(units)))]


def _raise_if_any(ids: tuple[str, ...], unsupported: Bools, change: str) -> None:
    if unsupported.any():
        raise InputError(
            f'{format_id_list(np.array(ids)[unsupported])}: backend = "pandapower" cannot apply '
            f"{change}. Make the change in the net."
        )


def _add_unit(net: Net, grid: Grid, index: int) -> str:
    """Create the scenario's unit at `index` in `net`, and return its id there."""
    units = grid.units
    bus = int(grid.buses.ids[units.terminal[index]].partition(":")[2])
    limits = {"min_q_mvar": units.q_min_mvar[index], "max_q_mvar": units.q_max_mvar[index]}
    columns = {name: limit for name, limit in limits.items() if np.isfinite(limit)}
    columns["in_service"] = units.in_service[index]
    if np.isnan(vm_pu := units.vm_set_pu[index]):
        return f"sgen:{pandapower.create_sgen(net, bus, 0.0, **columns)}"
    return f"gen:{pandapower.create_gen(net, bus, 0.0, vm_pu, **columns)}"


def write_inputs(
    reader: NetStateReader, undo_log: UndoLog, case_state: State, state: State, p_set_mw: Floats
) -> None:
    """Write the loads of `state` and `p_set_mw` where they differ from those of `case_state`.

    Other values are left to the net's controllers. `p_set_mw` is in the unit order of the net.
    """
    net_state = reader.read_state(state.time_ns)
    _write_loads(reader.net_reader, undo_log, case_state, net_state, state)
    units = case_state.grid.units
    changed = ~np.isclose(p_set_mw, units.p_mw * units.in_service, 0, 1e-12) & ~units.reference
    for table, span, _ in reader.net_reader.iter_sources("unit"):
        if table.name.endswith(("gen", "storage")):
            write_output(table, undo_log, "p_mw", changed[span], p_set_mw[span])
        else:  # A terminal that is off has a set-point of 0, and its status is written later.
            is_moved = changed[span] & (p_set_mw[span] != 0)
            _raise_if_any(units.ids[span], is_moved, "a change of the active set-point")


def _write_loads(
    reader: NetReader, undo_log: UndoLog, case_state: State, net_state: State, state: State
) -> None:
    case_mva, net_mva, load_mva = (
        s.load_mw + 1j * s.load_mvar for s in (case_state, net_state, state)
    )
    demand_mw = state.load_mw + state.unserved_mw
    served = np.divide(state.load_mw, demand_mw, out=np.ones(len(demand_mw)), where=demand_mw > 0)
    follows_net = np.isclose(load_mva, case_mva * served, 1e-12, 1e-12)
    target_mva = np.where(follows_net, net_mva * served, load_mva)
    changed = ~np.isclose(target_mva, net_mva, 1e-12, 1e-12) & state.energized[state.grid.loads.bus]
    if (is_conflict := changed & ~follows_net & (net_mva != case_mva)).any():
        raise InputError(
            f"both the scenario and a controller of the net set the power of "
            f"{format_id_list(np.array(state.grid.loads.ids)[is_conflict])}. Remove one of them, "
            'or set backend = "builtin", which omits the controllers.'
        )
    for table, span, _ in reader.iter_sources("load") if changed.any() else ():
        _write_load_table(table, undo_log, changed[span], target_mva[span], net_mva[span])


def _write_load_table(
    table: ElementTable,
    undo_log: UndoLog,
    changed: Bools,
    target_mva: np.ndarray,
    net_mva: np.ndarray,
) -> None:
    if table.name == "motor":  # Its power factor is fixed.
        is_scaled = changed & (net_mva.real != 0)
        factors = np.divide(target_mva.real, net_mva.real, np.ones(len(changed)), where=is_scaled)
        scale_column(table, undo_log, "scaling", factors)
    elif table.name.endswith("ward"):
        write_selected(table, undo_log, "ps_mw", changed, target_mva.real)
        write_selected(table, undo_log, "qs_mvar", changed, target_mva.imag)
    else:
        write_power(table, undo_log, "p_mw", changed, target_mva.real)
        write_power(table, undo_log, "q_mvar", changed, target_mva.imag)
