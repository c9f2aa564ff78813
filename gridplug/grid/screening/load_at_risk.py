"""The load that single contingencies disconnect."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gridplug.common.arrays import Floats, Ints
from gridplug.grid.contingencies import Contingency
from gridplug.grid.graph import build_search_tree
from gridplug.grid.state import State
from gridplug.grid.topology import Topology


class _Separations(NamedTuple):
    """The buses that each splitting contingency separates."""

    position: Ints
    """The position of each bus in an order in which each side of a bridge is contiguous."""
    bounds: Ints
    """Shape (4, bridges). The separated positions are from 0 to 1, and from 2 to 3."""
    groups: list[Ints]
    """The buses that each contingency of several branches separates."""


class _ContingencyList:
    """A cache key that compares by identity, since hashing the list costs more than the score."""

    def __init__(self, contingencies: tuple[Contingency, ...]) -> None:
        self.contingencies = contingencies

    def __hash__(self) -> int:
        return id(self.contingencies)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ContingencyList) and other.contingencies is self.contingencies


def compute_load_at_risk_mw(state: State) -> Floats:
    """Return the load that each splitting contingency separates from most of its island's buses.

    The DC screen omits such contingencies, so opening a branch can hide them from N-1. This
    score shows that cost.
    """
    grid = state.grid
    position, bounds, groups = _find_separations(
        state.topology, _ContingencyList(grid.contingencies)
    )
    load_mw = np.maximum(state.load_mw, 0.0)
    by_position_mw = np.bincount(position[grid.loads.bus] + 1, load_mw, len(position) + 1)
    sums_mw = by_position_mw.cumsum()[bounds]
    at_risk_mw = sums_mw[1] - sums_mw[0] + sums_mw[3] - sums_mw[2]
    if groups:
        return np.append(
            at_risk_mw, [by_position_mw[position[buses] + 1].sum() for buses in groups]
        )
    return at_risk_mw


@lru_cache(maxsize=4)
def _split_contingencies(key: _ContingencyList) -> tuple[Ints, list[tuple[int, ...]]]:
    """Return the branches of the single-branch contingencies, and those of each other one."""
    branch_lists = [contingency.branches for contingency in key.contingencies]
    single = np.array([branches[0] for branches in branch_lists if len(branches) == 1], np.int64)
    return single, [branches for branches in branch_lists if len(branches) > 1]


@lru_cache(maxsize=4)
def _find_separations(topology: Topology, key: _ContingencyList) -> _Separations:
    single, multiple = _split_contingencies(key)
    node, branches = topology.buses.node, topology.branches
    tree = build_search_tree(
        len(node), node[branches.from_bus], node[branches.to_bus], topology.branch_on
    )
    child = tree.bridge_child[single]
    child = child[child >= 0]
    start, end, root = tree.position[child], tree.end[child], tree.root[child]
    first, last = tree.position[root], tree.end[root]
    is_subtree_smaller = 2 * (end - start) <= last - first
    bounds = np.where(is_subtree_smaller, [start, end, end, end], [first, start, end, last])
    groups = [buses for indices in multiple if len(buses := topology.dc.cut_off(indices))]
    return _Separations(tree.position, bounds, groups)
