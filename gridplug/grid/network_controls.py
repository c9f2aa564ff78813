"""Grids with changed tap positions, shunt steps and switch states."""

from collections.abc import Collection, Mapping
from functools import lru_cache

import numpy as np

from gridplug.common.arrays import Floats, Ints, sum_by_group
from gridplug.errors import IneffectiveActionError
from gridplug.grid.model import Grid
from gridplug.grid.switching import apply_switch_states
from gridplug.grid.tables import Table
from gridplug.grid.taps import apply_tap_positions

_Items = tuple[tuple[str, float], ...]


def get_tap_changer_id(grid: Grid, element: str) -> str:
    """Return the id in `grid.taps` of the transformer `element`."""
    branch_id = grid.branches.ids[grid.find_element(element, "branch")[1][0]].partition("#")[0]
    if grid.taps is None or branch_id not in grid.taps.rows:
        raise IneffectiveActionError(f"cannot set the tap of {element}: it has no tap changer")
    changer_ids = [grid.taps.ids[index] for index in grid.taps.rows[branch_id]]
    if len(changer_ids) == 1:
        return changer_ids[0]
    winding_ids = [grid.branches.ids[index] for index in grid.find_element(element, "branch")[1]]
    if len(winding_ids) > 1 or winding_ids[0] not in changer_ids:
        raise IneffectiveActionError(
            f"cannot set the tap of {element}: name one of {', '.join(changer_ids)}"
        )
    return winding_ids[0]


def validate_tap_position(grid: Grid, element: str, position: float) -> None:
    """Raise unless the transformer `element` has a tap changer whose range includes `position`."""
    changer_id, taps = get_tap_changer_id(grid, element), grid.taps
    assert taps is not None
    index = taps.rows[changer_id][0]
    min_position, max_position = taps.min_position[index], taps.max_position[index]
    if not min_position <= position <= max_position:
        raise IneffectiveActionError(
            f"cannot set the tap of {element} to {position:g}: "
            f"its range is {min_position:g} to {max_position:g}"
        )


def validate_shunt_step(grid: Grid, element: str, step: float) -> None:
    """Raise unless the shunt `element` is in service and has the step `step`."""
    index = grid.find_element(element, "shunt")[1][0]
    if not grid.shunts.in_service[index]:
        raise IneffectiveActionError(f"cannot set {element}: it is out of service in the case")
    if not 0 <= step <= (max_step := grid.shunts.max_step[index]):
        raise IneffectiveActionError(
            f"cannot set {element} to step {step:g}: its range is 0 to {max_step:g}"
        )


def validate_closing(grid: Grid, element: str) -> None:
    """Raise unless closing the branch or switch `element` can connect its two sides."""
    element_type, indices = grid.find_element(element, "branch", "switch")
    branches, switches = grid.branches, grid.switches
    if element_type == "branch":
        buses = [*branches.from_terminal[indices], *branches.to_terminal[indices]]
        if not np.hypot(branches.r_pu[indices], branches.x_pu[indices]).all():
            raise IneffectiveActionError(f"cannot close {element}: its impedance is 0")
    else:
        buses = [*switches.bus[indices], *switches.other_bus[indices]]
    for bus in buses:
        if bus >= 0 and not grid.buses.in_service[bus]:
            raise IneffectiveActionError(
                f"cannot close {element}: {grid.buses.ids[bus]} is out of service in the case"
            )


def apply_shunt_steps(grid: Grid, step: Floats) -> Grid:
    """Return `grid` with its shunts at `step`, or `grid` itself if no step changes."""
    shunts, buses = grid.shunts, grid.buses
    if np.array_equal(step, shunts.step):
        return grid
    change_mva = shunts.compute_demand_mva(step) - shunts.compute_demand_mva(shunts.step)
    buses = buses.replace(
        shunt_mw=buses.shunt_mw + sum_by_group(shunts.bus, change_mva.real, len(buses)),
        shunt_mvar=buses.shunt_mvar + sum_by_group(shunts.bus, change_mva.imag, len(buses)),
    )
    return grid.replace(buses=buses, shunts=shunts.replace(step=step))


def apply_network_controls(
    grid: Grid,
    tap_positions: Mapping[str, float],
    shunt_steps: Mapping[str, float],
    switches_closed: Mapping[str, bool],
    tripped_ids: Collection[str] = (),
) -> Grid:
    """Return `grid` with these controls, by id. Equal arguments give the same object.

    A tap changer or shunt with a control is no longer `automatic`. A branch in `tripped_ids` is
    open at both ends, so it draws no charging current behind one open switch. Ids that `grid`
    lacks are skipped, because the elements of an attached net may be deleted between steps.
    """
    controls = (tuple(values.items()) for values in (tap_positions, shunt_steps, switches_closed))
    return _build_controlled_grid(
        grid, *controls, frozenset(tripped_ids if switches_closed else ())
    )


@lru_cache(maxsize=8)
def _build_controlled_grid(
    grid: Grid, taps: _Items, shunts: _Items, switches: _Items, tripped_ids: frozenset[str]
) -> Grid:
    if taps and grid.taps:
        position, indices = _assign_by_id(grid.taps, grid.taps.position, taps)
        grid = apply_tap_positions(grid, position)
        assert grid.taps is not None
        automatic = grid.taps.automatic & ~np.isin(np.arange(len(position)), indices)
        grid = grid.replace(taps=grid.taps.replace(automatic=automatic))
    if shunts:
        step, indices = _assign_by_id(grid.shunts, grid.shunts.step, shunts)
        grid = apply_shunt_steps(grid, step)
        automatic = grid.shunts.automatic & ~np.isin(np.arange(len(step)), indices)
        grid = grid.replace(shunts=grid.shunts.replace(automatic=automatic))
    if switches:
        closed, _ = _assign_by_id(grid.switches, grid.switches.closed, switches)
        grid = _disconnect_open_ends(apply_switch_states(grid, closed), tripped_ids)
    return grid


def _assign_by_id(table: Table, column: np.ndarray, items: _Items) -> tuple[np.ndarray, Ints]:
    """Return a copy of `column` with the values of `items`, and the indices that they set."""
    values = {table.rows[key][0]: value for key, value in items if key in table.rows}
    column, indices = column.copy(), np.array(list(values), np.int64)
    column[indices] = list(values.values())
    return column, indices


def _disconnect_open_ends(grid: Grid, tripped_ids: frozenset[str]) -> Grid:
    branches = grid.branches
    is_tripped = np.zeros(len(branches), bool)
    is_tripped[[index for key in tripped_ids for index in branches.rows.get(key, ())]] = True
    if not (is_tripped & (branches.from_connected | branches.to_connected)).any():
        return grid
    return grid.replace(
        branches=branches.replace(
            from_connected=branches.from_connected & ~is_tripped,
            to_connected=branches.to_connected & ~is_tripped,
        )
    )
