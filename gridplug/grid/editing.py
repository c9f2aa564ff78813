"""Functions that return a modified copy of a grid or of one of its tables."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np

from gridplug.grid.costs import CostCurve, Costs
from gridplug.grid.model import Grid
from gridplug.grid.tables import Table, Units

TableT = TypeVar("TableT", bound=Table)


def scale_ratings(grid: Grid, factor: float) -> Grid:
    """Multiply the normal and emergency rating of every branch by `factor`."""
    if factor == 1:
        return grid
    branches = grid.branches
    return grid.replace(
        branches=branches.replace(
            rating_mva=branches.rating_mva * factor, emergency_mva=branches.emergency_mva * factor
        )
    )


def add_unit(grid: Grid, unit_id: str, bus_id: str) -> Grid:
    """Append a unit with default data and no cost curve.

    Its voltage set-point is that of an existing unit at `bus_id`, else the bus's stored voltage,
    else 1 pu.
    """
    units, buses = grid.units, grid.buses
    terminal = np.array(grid.find_element(bus_id, "bus")[1])
    node = buses.node[terminal]
    is_peer = (units.bus == node) & (units.regulated_bus < 0)
    candidates_pu = [*units.vm_set_pu[is_peer], *buses.vm_start_pu[node], 1.0]
    vm_set_pu = np.array([next(vm_pu for vm_pu in candidates_pu if vm_pu > 0)])
    new_unit = Units(
        ids=(unit_id,),
        bus=node,
        terminal=terminal,
        costs=Costs.from_curves([None]),
        vm_set_pu=vm_set_pu,
    )
    columns = {
        field.name: np.concatenate([getattr(units, field.name), getattr(new_unit, field.name)])
        for field in fields(Units)
        if "dtype" in field.metadata
    }
    return grid.replace(
        units=units.replace(
            ids=(*units.ids, unit_id),
            names=(*units.names, "") if units.names else (),
            costs=Costs.from_curves([*units.costs.curves, None]),
            **columns,
        )
    )


def replace_values(table: TableT, indices: list[int], values: Mapping[str, Any]) -> TableT:
    """Assign `values`, keyed by column name, to the elements of `table` at `indices`."""
    columns = {name: getattr(table, name).copy() for name in values}
    for name, value in values.items():
        columns[name][indices] = value
    return table.replace(**columns)


def replace_cost_curve(units: Units, indices: list[int], curve: CostCurve) -> Units:
    """Assign `curve` to the `units` at `indices`."""
    curves = [curve if index in indices else old for index, old in enumerate(units.costs.curves)]
    return units.replace(costs=Costs.from_curves(curves))
