"""The effect of switch states on branch status and bus fusion."""

from collections.abc import Collection

import numpy as np

from gridplug.common.arrays import Bools, Ints, sum_by_group
from gridplug.grid.model import Grid


def list_branch_switch_ids(grid: Grid, branch_indices: Collection[int]) -> list[str]:
    """Return the ids of the switches at the ends of the branches `branch_indices`."""
    switches, branches = grid.switches.list_branch_pairs()
    selected = np.unique(switches[np.isin(branches, list(branch_indices))])
    return [grid.switches.ids[index] for index in selected]


def find_switched_off_branches(grid: Grid) -> Bools:
    """Return whether each branch has an open switch."""
    switches, branches = grid.switches.list_branch_pairs()
    return sum_by_group(branches, ~grid.switches.closed[switches], len(grid.branches)) > 0


def compute_nodes(bus_in_service: Bools, from_bus: Ints, to_bus: Ints) -> Ints:
    """Return the lowest bus index that closed switches `from_bus`-`to_bus` connect each bus to."""
    bus_indices = np.arange(len(bus_in_service))
    fused = bus_in_service[from_bus] & bus_in_service[to_bus]
    if not fused.any():
        return bus_indices
    from gridplug.grid.graph import label_components  # loads numba

    component = label_components(bus_indices, from_bus[fused], to_bus[fused])
    return np.unique(component, return_index=True)[1][component]


def compute_branch_status(
    enabled: Bools,
    is_transformer: Bools | bool,
    buses_in_service: tuple[Bools, Bools],
    switches_open: tuple[Bools, Bools],
) -> dict[str, Bools]:
    """Return the status columns of `Branches`. Each pair has the from end, then the to end."""
    (from_live, to_live), (from_open, to_open) = buses_in_service, switches_open
    # Unlike a line, a transformer at an out-of-service bus is not energized from its other side.
    enabled = enabled & ~(is_transformer & ~((from_live | from_open) & (to_live | to_open)))
    from_closed, to_closed = from_live & ~from_open, to_live & ~to_open
    return {
        "in_service": enabled & from_closed & to_closed,
        "from_connected": enabled & from_closed & ~to_closed,
        "to_connected": enabled & to_closed & ~from_closed,
    }


def apply_switch_states(grid: Grid, closed: Bools) -> Grid:
    """Return `grid` with its switches in the states `closed`, or `grid` if none changes."""
    changed = closed != grid.switches.closed
    if not changed.any():
        return grid
    grid = grid.replace(switches=grid.switches.replace(closed=closed))
    if (changed & (grid.switches.branch >= 0)).any():
        grid = _update_branch_status(grid, changed)
    return _update_nodes(grid) if (changed & (grid.switches.other_bus >= 0)).any() else grid


def _update_branch_status(grid: Grid, changed_switches: Bools) -> Grid:
    table, branches = grid.switches, grid.branches
    switches, indices = table.list_branch_pairs()

    def reduce_by_branch(flags: Bools) -> Bools:
        return sum_by_group(indices, flags, len(branches)) > 0

    from_terminal, to_terminal = branches.from_terminal, branches.to_terminal
    is_open, switch_bus = ~table.closed[switches], table.bus[switches]
    status = compute_branch_status(
        reduce_by_branch(table.branch_enabled[switches]),
        branches.transformer,
        (grid.buses.in_service[from_terminal], grid.buses.in_service[to_terminal]),
        (
            reduce_by_branch(is_open & (switch_bus == from_terminal[indices])),
            reduce_by_branch(is_open & (switch_bus == to_terminal[indices])),
        ),
    )
    affected = reduce_by_branch(changed_switches[switches])
    columns = {name: np.where(affected, status[name], getattr(branches, name)) for name in status}
    return grid.replace(branches=branches.replace(**columns))


def _update_nodes(grid: Grid) -> Grid:
    """Recompute `buses.node`, and reconnect each element to the node of its terminal."""
    switches, buses, branches, shunts = grid.switches, grid.buses, grid.branches, grid.shunts
    couplers = switches.closed & (switches.other_bus >= 0)
    node = compute_nodes(buses.in_service, switches.bus[couplers], switches.other_bus[couplers])
    if np.array_equal(node, buses.node):
        return grid
    grid = grid.replace(
        buses=buses.replace(node=node),
        branches=branches.replace(
            from_bus=node[branches.from_terminal], to_bus=node[branches.to_terminal]
        ),
        units=grid.units.replace(bus=node[grid.units.terminal]),
        loads=grid.loads.replace(bus=node[grid.loads.terminal]),
        shunts=shunts.replace(bus=node[shunts.terminal]),
    )
    return sum_shunt_demand(grid)


def sum_shunt_demand(grid: Grid) -> Grid:
    """Return `grid` with `buses.shunt_mw` and `shunt_mvar` summed from their parts, by node."""
    buses, shunts = grid.buses, grid.shunts
    demand_mva = np.zeros(len(buses), complex)
    np.add.at(demand_mva, buses.node, buses.fixed_shunt_mva)
    np.add.at(demand_mva, shunts.bus, shunts.compute_demand_mva(shunts.step))
    columns = {"shunt_mw": demand_mva.real.copy(), "shunt_mvar": demand_mva.imag.copy()}
    return grid.replace(buses=buses.replace(**columns))
