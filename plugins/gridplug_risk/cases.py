"""Batches of operating points, as arrays with one row per case."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from gridplug import Grid, State
from gridplug.common.arrays import Bools, Floats, Ints
from gridplug.grid import Contingency
from gridplug.grid.storage import limit_storage_power


class OperatingPoints(NamedTuple):
    """The fields of `State` that determine the risk, as cases by elements."""

    load_mw: Floats
    """Demand of each load, including unserved demand."""
    p_min_mw: Floats
    p_max_mw: Floats
    unit_on: Bools
    branch_on: Bools

    @classmethod
    def from_states(cls, states: Sequence[State]) -> Self:
        states = [
            limit_storage_power(state) if len(state.grid.units.storage_indices) else state
            for state in states
        ]
        return cls(
            np.array([state.load_mw + state.unserved_mw for state in states]),
            np.array([state.p_min_mw for state in states]),
            np.array([state.p_max_mw for state in states]),
            np.array([state.unit_on for state in states]),
            np.array([state.branch_on for state in states]),
        )

    @property
    def case_count(self) -> int:
        return len(self.load_mw)

    @property
    def total_load_mw(self) -> Floats:
        return np.maximum(self.load_mw, 0.0).sum(axis=1)

    def select_cases(self, indices: Ints | Bools | slice) -> Self:
        columns: list[Any] = [column[indices] for column in self]
        return type(self)(*columns)

    def apply_outages(self, grid: Grid, outage_sets: Sequence[Iterable[str] | str]) -> Self:
        """Return a copy with the branch and unit ids of each case's outage set switched out."""
        unit_on, branch_on = self.unit_on.copy(), self.branch_on.copy()
        for case, elements in enumerate(outage_sets):
            for element in [elements] if isinstance(elements, str) else elements:
                element_type, indices = grid.find_element(element, "branch", "unit")
                for index in indices:
                    (branch_on if element_type == "branch" else unit_on)[case, index] = False
        return self._replace(unit_on=unit_on, branch_on=branch_on)


def list_next_outages(grid: Grid) -> tuple[Contingency, ...]:
    """Return the grid's explicit contingency list, or else each single branch and unit."""
    if grid.listed_contingencies is not None:
        return grid.listed_contingencies
    units = (Contingency(name, units=(index,)) for index, name in enumerate(grid.units.ids))
    return (*grid.contingencies, *units)


def sum_rows_by_group(group: Ints, values: Floats, group_count: int) -> Floats:
    """Sum each row of `values` by `group`, given per column or per entry; return rows by groups."""
    flat_indices = np.arange(len(values))[:, None] * group_count + group
    sums = np.bincount(flat_indices.ravel(), values.ravel(), len(values) * group_count)
    return sums.reshape(len(values), group_count).astype(float, copy=False)


def pack_ragged(groups: Iterable[Sequence[int]]) -> tuple[Ints, Ints]:
    """Return the start offsets and the concatenated indices of `groups`, in CSR form."""
    groups = list(groups)
    starts = np.cumsum([0, *map(len, groups)], dtype=np.int64)
    return starts, np.array([index for group in groups for index in group], np.int64)
