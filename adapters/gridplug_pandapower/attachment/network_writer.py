"""Writes tap positions, shunt steps, switch states and branch status to a net."""

from typing import Any, NamedTuple

import numpy as np

from gridplug import Grid, GridplugError, State
from gridplug.common.arrays import Bools, Ints
from gridplug.grid import Branches
from gridplug.grid.network_controls import apply_network_controls
from gridplug.grid.switching import apply_switch_states
from gridplug_pandapower.attachment.undo_log import UndoLog
from gridplug_pandapower.conversion.element_table import ElementTable
from gridplug_pandapower.conversion.reader import NetReader
from gridplug_pandapower.private_api import Net


class ControlValues(NamedTuple):
    """Values by element id. The field names are the columns of the net's tables."""

    tap_pos: dict[str, Any]
    step: dict[str, Any]
    closed: dict[str, Any]


def diff_controls(previous: Grid, current: Grid) -> ControlValues:
    """Return the controls of `current` that differ from those of `previous`."""
    changes = ControlValues({}, {}, {})
    sources = (("taps", "position"), ("shunts", "step"), ("switches", "closed"))
    for values, (table_name, column) in zip(changes, sources, strict=True):
        previous_table, table = getattr(previous, table_name), getattr(current, table_name)
        if table is not previous_table:
            array = getattr(table, column)
            for index in np.flatnonzero(array != getattr(previous_table, column)):
                values[table.ids[index]] = array[index].item()
    return changes


def reapply_controls(net: Net, grid: Grid, controls: ControlValues, state: State) -> Grid:
    """Return `grid` with the net's present values of the elements in `controls`.

    They differ from `controls` if one of the user's controllers has overwritten them.
    """
    tap_positions, shunt_steps, switches_closed = (
        {element_id: _read_cell(net, element_id, column) for element_id in values}
        for column, values in controls._asdict().items()
    )
    return apply_network_controls(
        grid, tap_positions, shunt_steps, switches_closed, state.tripped_ids
    )


def _locate_element(net: Net, element_id: str) -> tuple[str, int]:
    """Return the table name and the position in that table of `element_id`."""
    table_name, _, label = element_id.partition(":")
    return table_name, net[table_name].index.get_loc(int(label))


def _read_cell(net: Net, element_id: str, column: str) -> Any:
    table_name, index = _locate_element(net, element_id)
    return float(net[table_name][column].iat[index])


def write_controls(net: Net, undo_log: UndoLog, controls: ControlValues) -> None:
    """Write `controls` to `net`."""
    for column, values in controls._asdict().items():
        for element_id, value in values.items():
            table_name, index = _locate_element(net, element_id)
            dtype = net[table_name][column].to_numpy().dtype
            if dtype.kind in "iu" and value == int(value):
                value = dtype.type(value)  # A float would change the dtype of the column.
            undo_log.write_cells(table_name, column, np.array([index]), value)


def write_network_changes(
    reader: NetReader, undo_log: UndoLog, input_state: State, decided_state: State
) -> bool:
    """Write the network of `decided_state`, and return whether any element was switched."""
    grid, decided_grid = input_state.grid, decided_state.grid
    if decided_grid is grid and decided_state.branch_on is input_state.branch_on:
        return False
    controls = diff_controls(grid, decided_grid)
    write_controls(reader.net, undo_log, controls)
    # The status that the written switches give each branch. The remainder needs `in_service`.
    switched = apply_switch_states(grid, decided_grid.switches.closed).branches
    is_changed = switched.in_service != grid.branches.in_service
    branch_on = np.where(is_changed, switched.in_service, input_state.branch_on)
    connected = _find_connected(switched, branch_on)
    opened = connected & ~_find_connected(decided_grid.branches, decided_state.branch_on)
    closed = decided_state.branch_on & ~branch_on
    if not (opened.any() or closed.any()):
        return bool(controls.closed)
    remaining = (connected & ~opened) | closed
    for table, span, source_index in reader.iter_sources("branch"):
        _write_status(table, undo_log, source_index, (opened | closed)[span], remaining[span])
    return True


def _find_connected(branches: Branches, branch_on: Bools) -> Bools:
    return branch_on | branches.from_connected | branches.to_connected


def _write_status(
    table: ElementTable, undo_log: UndoLog, source_index: Ints, changed: Bools, remaining: Bools
) -> None:
    """Set the status of each `changed` element, and `parallel` if only some circuits remain."""
    indices = np.unique(source_index[changed])
    remaining_count = np.bincount(source_index, remaining, len(table))[indices]
    column = "closed" if table.name == "switch" else "in_service"
    undo_log.write_cells(table.name, column, indices, remaining_count > 0)
    row_count = np.bincount(source_index, minlength=len(table))[indices]
    is_reduced = (remaining_count > 0) & (remaining_count < row_count)
    if not is_reduced.any():
        return
    if table.name == "trafo3w":
        label = table.frame.index[indices[is_reduced][0]]
        raise GridplugError(
            f"A plugin switched one winding of trafo3w:{label}, "
            "but in a pandapower net only the complete transformer can be switched."
        )
    parallel = remaining_count[is_reduced].astype(table.frame["parallel"].to_numpy().dtype)
    undo_log.write_cells(table.name, "parallel", indices[is_reduced], parallel)
