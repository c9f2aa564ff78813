"""The switching, load factors and set-points that remain in effect until they are restored."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from gridplug.common.arrays import Bools, Floats
from gridplug.contract.control_changes import ControlChanges
from gridplug.grid import Grid, State
from gridplug.grid.model import ElementType
from gridplug.grid.network_controls import apply_network_controls, get_tap_changer_id
from gridplug.grid.switching import find_switched_off_branches, list_branch_switch_ids
from gridplug.grid.tables import Table

Quantity = Literal["p_mw", "vm_pu", "q_mvar"]
SetPointKey = tuple[Quantity, str]


@dataclass
class AppliedControls:
    """Keyed by id, because the tables of an attached net may change between steps."""

    opened: set[str] = field(default_factory=set)
    """The tripped units and branches."""
    closed: set[str] = field(default_factory=set)
    """The branches that an action closed."""
    outages: dict[int, list[str]] = field(default_factory=dict)
    """The elements of each planned outage that has a duration and is in progress."""
    served_fractions: dict[str, float] = field(default_factory=dict)
    """The connected fraction of each load that is partly or wholly shed."""
    demand_factors: dict[str, float] = field(default_factory=dict)
    set_points: dict[SetPointKey, float] = field(default_factory=dict)
    pinned: set[SetPointKey] = field(default_factory=set)
    """The set-points that the next dispatch may not change."""
    expiring: set[SetPointKey] = field(default_factory=set)
    """The set-points from a window, which end at the next dispatch."""
    tap_positions: dict[str, float] = field(default_factory=dict)
    shunt_steps: dict[str, float] = field(default_factory=dict)
    switches_closed: dict[str, bool] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def copy(self) -> "AppliedControls":
        return AppliedControls(**{name: value.copy() for name, value in vars(self).items()})

    @property
    def outaged_ids(self) -> set[str]:
        return {element_id for ids in self.outages.values() for element_id in ids}

    def start_outage(self, outage_index: int, element: str, grid: Grid) -> None:
        self.outages[outage_index] = resolve_ids(grid, element)

    def end_outage(self, outage_index: int) -> None:
        """End one outage. Its element stays out if it is tripped or in another outage."""
        self.outages.pop(outage_index, None)

    def apply_changes(
        self, changes: ControlChanges, grid: Grid, load_ids: Sequence[str], in_window: bool = False
    ) -> None:
        """Add `changes`, whose `load_factors` are in the order of `load_ids`."""
        if (factors := changes.load_factors) is not None:
            target = self.demand_factors if changes.changes_demand else self.served_fractions
            for index in np.flatnonzero(factors != 1).tolist():
                target[load_ids[index]] = target.get(load_ids[index], 1.0) * float(factors[index])
        for element in changes.opened:
            self._switch_element(grid, element, is_closed=False)
        for element in changes.closed:
            self._switch_element(grid, element, is_closed=True)
        self._add_set_points("p_mw", changes.set_points_mw, grid, in_window)
        self._add_set_points("vm_pu", changes.voltage_set_points_pu, grid, in_window)
        self._add_set_points("q_mvar", changes.reactive_set_points_mvar, grid, in_window)
        for element, position in changes.tap_positions.items():
            self.tap_positions[get_tap_changer_id(grid, element)] = float(position)
        for element, step in changes.shunt_steps.items():
            self.shunt_steps |= dict.fromkeys(resolve_ids(grid, element, "shunt"), float(step))
        for element in changes.restored:
            self._restore_element(grid, element)

    def update_state(self, state: State) -> State:
        """Return `state` with these controls in effect. `pin_set_points` fixes the outputs."""
        if not self:
            return state
        if self.tap_positions or self.shunt_steps or self.switches_closed:
            state = self._update_network(state)
        grid, outaged_ids = state.grid, self.outaged_ids
        if self.opened or self.closed or outaged_ids:
            out_ids = self.opened | outaged_ids
            branch_on = state.branch_on.copy()
            branch_on[_list_indices(grid.branches, self.closed)] = True
            branch_on[_list_indices(grid.branches, out_ids)] = False
            if self.closed and len(grid.switches):  # a switch may have opened since
                branch_on &= ~find_switched_off_branches(grid)
            state = state.replace(branch_on=branch_on, tripped_ids=frozenset(self.opened))
            if _list_indices(grid.units, out_ids):
                available = state.unit_available & ~_build_mask(grid.units, out_ids)
                state = state.replace(unit_available=available).with_units_on(available)
        if self.demand_factors:
            factors = _build_column(grid.loads, self.demand_factors, 1.0)
            state = state.replace(
                load_mw=state.load_mw * factors, load_mvar=state.load_mvar * factors
            )
        if self.served_fractions or outaged_ids:
            fractions = _build_column(grid.loads, self.served_fractions, 1.0)
            state = state.with_served_fraction(fractions * ~_build_mask(grid.loads, outaged_ids))
        return self._update_set_points(state) if self.set_points else state

    def pin_set_points(self, state: State) -> State:
        """Keep this step's dispatch from changing the set-points of the latest actions."""
        units = state.grid.units
        pinned, self.pinned = self.pinned, set()
        is_fixed = _build_mask(units, (unit for name, unit in pinned if name == "p_mw"))
        return state.replace(
            p_min_mw=np.where(is_fixed, state.p_set_mw, state.p_min_mw),
            p_max_mw=np.where(is_fixed, state.p_set_mw, state.p_max_mw),
            previous_mw=np.where(is_fixed, np.nan, state.previous_mw),
            reactive_fixed=_build_mask(units, (unit for name, unit in pinned if name != "p_mw")),
        )

    def release_set_points(self, quantities: Iterable[Quantity], keep: set[SetPointKey]) -> None:
        """Drop the set-points from windows, and those of `quantities` that are not in `keep`."""
        names = set(quantities)
        for key in [*self.set_points]:
            if key in self.expiring or (key[0] in names and key not in keep):
                del self.set_points[key]
        self.expiring.clear()

    def _update_network(self, state: State) -> State:
        grid = apply_network_controls(
            state.grid,
            self.tap_positions,
            self.shunt_steps,
            self.switches_closed,
            self.opened | self.outaged_ids,
        )
        in_service = grid.branches.in_service
        is_switched = in_service != state.grid.branches.in_service
        return state.replace(
            grid=grid, branch_on=np.where(is_switched, in_service, state.branch_on)
        )

    def _update_set_points(self, state: State) -> State:
        units = state.grid.units
        p_mw, vm_pu, q_mvar = (
            _build_column(
                units, {i: x for (q, i), x in self.set_points.items() if q == name}, np.nan
            )
            for name in ("p_mw", "vm_pu", "q_mvar")
        )
        p_mw = np.clip(p_mw, state.p_min_mw, state.p_max_mw)
        q_mvar = np.clip(q_mvar, units.q_min_mvar, units.q_max_mvar)
        return state.replace(
            p_set_mw=np.where(np.isnan(p_mw), state.p_set_mw, p_mw),
            vm_set_pu=np.where(np.isnan(vm_pu), state.vm_set_pu, vm_pu),
            q_set_mvar=np.where(np.isnan(q_mvar), state.q_set_mvar, q_mvar),
        )

    def _switch_element(self, grid: Grid, element: str, is_closed: bool) -> None:
        element_type, indices = grid.find_element(element, "unit", "branch", "switch")
        ids = [grid.tables[element_type].ids[index] for index in indices]
        if element_type == "switch":
            self.switches_closed |= dict.fromkeys(ids, is_closed)
        elif is_closed:
            self.opened.difference_update(ids)
            if not grid.branches.in_service[indices].all():
                self.closed.update(ids)
            if len(grid.switches):
                self.switches_closed |= dict.fromkeys(list_branch_switch_ids(grid, indices), True)
        else:
            self.closed.difference_update(ids)
            self.opened.update(ids)

    def _add_set_points(
        self, quantity: Quantity, values: Mapping[str, float], grid: Grid, in_window: bool
    ) -> None:
        units = grid.units
        for unit, value in values.items():
            indices = grid.find_element(unit, "unit")[1]
            if quantity == "vm_pu":  # a bus has one voltage, so its units share one set-point
                buses = np.where(units.regulated_bus < 0, units.bus, units.regulated_bus)
                is_peer = (buses == buses[indices[0]]) & ~np.isnan(units.vm_set_pu)
                indices = np.flatnonzero(is_peer).tolist()
            for key in [(quantity, units.ids[index]) for index in indices]:
                self.set_points[key] = float(value)
                (self.pinned if in_window else self.expiring).discard(key)
                (self.expiring if in_window else self.pinned).add(key)

    def _restore_element(self, grid: Grid, element: str) -> None:
        if element == "all":
            for container in vars(self).values():
                container.clear()
            return
        ids = set(grid.loads.ids if element == "loads" else resolve_ids(grid, element))
        self.opened -= ids
        if closed_ids := self.closed & ids:
            indices = [grid.branches.rows[branch_id][0] for branch_id in closed_ids]
            ids.update(list_branch_switch_ids(grid, indices))
        self.closed -= ids
        for index, outaged in self.outages.items():
            self.outages[index] = [element_id for element_id in outaged if element_id not in ids]
        for key in [key for key in self.set_points if key[1] in ids]:
            del self.set_points[key]
            self.pinned.discard(key)
            self.expiring.discard(key)
        ids.update([element_id.partition("#")[0] for element_id in ids])
        for values in (
            self.served_fractions,
            self.demand_factors,
            self.tap_positions,
            self.shunt_steps,
            self.switches_closed,
        ):
            for element_id in ids & values.keys():
                del values[element_id]


def resolve_ids(grid: Grid, element: str, *element_types: ElementType) -> list[str]:
    """Return the canonical id of each table row of `element`."""
    element_type, indices = grid.find_element(element, *element_types)
    return [grid.tables[element_type].ids[index] for index in indices]


def _list_indices(table: Table, ids: Iterable[str]) -> list[int]:
    return [index for element_id in ids for index in table.rows.get(element_id, ())]


def _build_mask(table: Table, ids: Iterable[str]) -> Bools:
    mask = np.zeros(len(table), bool)
    mask[_list_indices(table, ids)] = True
    return mask


def _build_column(table: Table, values: Mapping[str, float], default: float) -> Floats:
    column = np.full(len(table), default)
    for element_id, value in values.items():
        for index in table.rows.get(element_id, ()):
            column[index] = value
    return column
