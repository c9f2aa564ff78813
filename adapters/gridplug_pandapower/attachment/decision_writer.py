"""Writes the decisions of a step to a net: switching, commitment, load shedding and set-points."""

from typing import Any

import numpy as np

from gridplug import State
from gridplug.common.arrays import Bools, Floats
from gridplug.grid.slack import select_reference_units
from gridplug_pandapower.attachment.network_writer import write_network_changes
from gridplug_pandapower.attachment.undo_log import UndoLog
from gridplug_pandapower.conversion.element_table import ElementTable
from gridplug_pandapower.conversion.reader import NetReader


def write_decisions(
    reader: NetReader,
    undo_log: UndoLog,
    input_state: State,
    decided_state: State,
    set_points_mw: Floats,
) -> None:
    """Modify the net, which is in `input_state`, so that its power flow solves `decided_state`.

    `set_points_mw` has a value for each unit, or NaN to leave the unit unchanged.
    """
    units, loads = decided_state.grid.units, decided_state.grid.loads
    energized = decided_state.energized
    is_switched = write_network_changes(reader, undo_log, input_state, decided_state)
    # pandapower detects de-energized units itself, so they need no write.
    needs_write = energized[units.bus] | units.can_energize | ~decided_state.unit_available
    stopped = input_state.unit_on & ~decided_state.unit_on & needs_write
    if stopped.any():
        for table, span, source_index in reader.iter_sources("unit"):
            selected = np.isin(np.arange(len(table)), source_index[stopped[span]])
            write_selected(table, undo_log, "in_service", selected, False)
    if is_switched or stopped.any():
        _assign_slacks(reader, undo_log, decided_state)

    load_factors = np.where(
        energized[loads.bus], compute_served_fraction(input_state, decided_state), 1.0
    )
    if (load_factors != 1).any():
        for table, span, _ in reader.iter_sources("load"):
            for column in ("ps_mw", "qs_mvar") if table.name.endswith("ward") else ("scaling",):
                scale_column(table, undo_log, column, load_factors[span])

    input_mw = input_state.p_set_mw
    changed = decided_state.unit_on & np.isfinite(set_points_mw) & (set_points_mw != input_mw)
    for table, span, _ in reader.iter_sources("unit"):
        if changed[span].any() and table.name.endswith(("gen", "storage")):
            dispatchable, target_mw = units.dispatchable[span], set_points_mw[span]
            write_output(table, undo_log, "p_mw", changed[span] & dispatchable, target_mw)
            _curtail_units(
                table, undo_log, changed[span] & ~dispatchable, target_mw, input_mw[span]
            )
    if decided_state.vm_set_pu is not input_state.vm_set_pu:
        _write_voltage_set_points(reader, undo_log, input_state, decided_state)
    if decided_state.q_set_mvar is not input_state.q_set_mvar:
        q_mvar = decided_state.q_set_mvar
        changed = decided_state.unit_on & (q_mvar != input_state.q_set_mvar)
        for table, span, _ in reader.iter_sources("unit"):
            if table.name.endswith(("sgen", "storage")):
                write_output(table, undo_log, "q_mvar", changed[span], q_mvar[span])


def compute_served_fraction(input_state: State, decided_state: State) -> Floats:
    """Return the apparent power of each load in `decided_state` relative to `input_state`."""
    input_mva = np.hypot(input_state.load_mw, input_state.load_mvar)
    served_mva = np.hypot(decided_state.load_mw, decided_state.load_mvar)
    return np.divide(served_mva, input_mva, out=np.ones(len(input_mva)), where=input_mva > 0)


def write_selected(
    table: ElementTable, undo_log: UndoLog, column: str, selected: Bools, values: Any
) -> None:
    """Write `values`, a scalar or a value for each element of `table`, where `selected` is true."""
    indices = np.flatnonzero(selected)
    values = np.broadcast_to(values, len(selected))[indices]
    undo_log.write_cells(table.name, column, table.get_net_indices(indices), values)


def _assign_slacks(reader: NetReader, undo_log: UndoLog, state: State) -> None:
    """Select a slack generator for each island of `state` that has no slack."""
    units = state.grid.units
    is_new_slack = np.isin(np.arange(len(units)), select_reference_units(state)) & ~units.reference
    for table, span, _ in reader.iter_sources("unit"):
        if table.name == "gen":
            undo_log.write_cells("gen", "slack", np.flatnonzero(is_new_slack[span]), True)


def scale_column(table: ElementTable, undo_log: UndoLog, column: str, factors: Floats) -> None:
    """Multiply `column` by `factors`."""
    write_selected(table, undo_log, column, factors != 1, table.read_floats(column, 1.0) * factors)


def write_output(
    table: ElementTable, undo_log: UndoLog, column: str, selected: Bools, output: Floats
) -> None:
    """Make the `selected` units inject `output`. `column` is "p_mw" or "q_mvar"."""
    write_power(table, undo_log, column, selected, -output if table.name == "storage" else output)


def write_power(
    table: ElementTable, undo_log: UndoLog, column: str, selected: Bools, target: Floats
) -> None:
    """Write `column` of the `selected` elements so that it equals `target` after `scaling`."""
    if not selected.any():
        return
    indices = table.get_net_indices(np.arange(len(table)))
    scaling = undo_log.read_cells(table.name, "scaling", indices)
    phases = ("_a_", "_b_", "_c_") if table.name.startswith("asymmetric") else ("_",)
    if (is_off := selected & (scaling == 0)).any():
        write_selected(table, undo_log, "scaling", is_off, 1.0)
        for name in (name.replace("_", phase) for name in ("p_mw", "q_mvar") for phase in phases):
            write_selected(table, undo_log, name, is_off & (name in table), 0.0)
    values = target / np.where(scaling == 0, 1.0, scaling) / len(phases)
    for phase in phases:
        write_selected(table, undo_log, column.replace("_", phase), selected, values)


def _write_voltage_set_points(
    reader: NetReader, undo_log: UndoLog, input_state: State, decided_state: State
) -> None:
    vm_set_pu = decided_state.vm_set_pu
    changed = (vm_set_pu != input_state.vm_set_pu) & ~np.isnan(vm_set_pu)
    for table, span, _ in reader.iter_sources("unit"):
        columns = ("vm_from_pu", "vm_to_pu") if table.name == "dcline" else ("vm_pu",)
        selections = changed[span].reshape(len(columns), -1)
        values = vm_set_pu[span].reshape(len(columns), -1)
        for column, selected, values_pu in zip(columns, selections, values, strict=True):
            write_selected(table, undo_log, column, selected, values_pu)


def _curtail_units(
    table: ElementTable, undo_log: UndoLog, selected: Bools, target_mw: Floats, input_mw: Floats
) -> None:
    """Reduce `scaling` of the `selected` fixed units, whose `p_mw` is the user's profile."""
    curtailed = selected & (input_mw != 0)
    if curtailed.any():
        factors = np.divide(target_mw, input_mw, out=np.ones(len(selected)), where=curtailed)
        scale_column(table, undo_log, "scaling", factors)
