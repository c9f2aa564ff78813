"""Graph algorithms on branch lists: connected components and bridges."""

from typing import NamedTuple

import numpy as np

from gridplug.common.arrays import Bools, Ints
from gridplug.common.jit import compile_kernel


@compile_kernel
def _join_components(parent: Ints, from_bus: Ints, to_bus: Ints, closed: Bools) -> None:
    """Build a union-find forest in `parent` (Rem's algorithm), with `parent[bus] <= bus`."""
    for bus in range(len(parent)):
        parent[bus] = bus
    for branch in range(len(closed)):
        if closed[branch]:
            high, low = from_bus[branch], to_bus[branch]
            while parent[high] != parent[low]:
                if parent[high] < parent[low]:
                    high, low = low, high
                ancestor = parent[high]
                parent[high] = parent[low]
                high = ancestor


@compile_kernel
def label_components_into(labels: Ints, from_bus: Ints, to_bus: Ints, closed: Bools) -> int:
    """Write the component of each bus to `labels`, and return the component count.

    Only branches with `closed` set connect buses. Components are numbered from 0 in the order of
    their lowest bus index. Allocates nothing, and is callable from numba kernels.
    """
    _join_components(labels, from_bus, to_bus, closed)
    component_count = 0
    for bus in range(len(labels)):  # a parent precedes its children, so it is already labeled
        if labels[bus] == bus:
            labels[bus] = component_count
            component_count += 1
        else:
            labels[bus] = labels[labels[bus]]
    return component_count


@compile_kernel
def find_component_roots(bus_count: int, from_bus: Ints, to_bus: Ints, closed: Bools) -> Ints:
    """Return, for each bus, the lowest bus index in its component. Callable from numba kernels."""
    roots = np.empty(bus_count, np.int64)
    _join_components(roots, from_bus, to_bus, closed)
    for bus in range(bus_count):
        roots[bus] = roots[roots[bus]]
    return roots


def label_components(node: Ints, from_bus: Ints, to_bus: Ints) -> Ints:
    """Return the component of each bus, numbered from 0 in the order of their lowest bus index.

    The edges are the pairs of `from_bus` and `to_bus`, and one from each bus to its `node`.
    """
    bus_count = len(node)
    edges = np.array(
        [np.concatenate([from_bus, np.arange(bus_count)]), np.concatenate([to_bus, node])], np.int64
    )
    if edges.size and not 0 <= edges.min() <= edges.max() < bus_count:  # numba checks no bounds
        raise ValueError(f"bus indices must be from 0 to {bus_count - 1}")
    labels = np.empty(bus_count, np.int64)
    label_components_into(labels, edges[0], edges[1], np.ones(edges.shape[1], bool))
    return labels


class SearchTree(NamedTuple):
    """A depth-first forest. The subtree of a bus is `order[position[bus] : end[bus]]`."""

    order: Ints
    position: Ints
    end: Ints
    root: Ints
    """The first bus of each bus's component."""
    bridge_child: Ints
    """For each branch, the bus whose subtree it alone connects, or -1 if it is not a bridge."""


def build_search_tree(bus_count: int, from_bus: Ints, to_bus: Ints, closed: Bools) -> SearchTree:
    """Run Tarjan's depth-first search over the `closed` branches."""
    branches = np.flatnonzero(closed)
    sources = np.concatenate([from_bus[branches], to_bus[branches]])
    targets = np.concatenate([to_bus[branches], from_bus[branches]])
    by_source = sources.argsort(kind="stable")
    starts = sources[by_source].searchsorted(np.arange(bus_count + 1))
    bus_columns, bridge_child = np.full((8, bus_count), -1), np.full(len(closed), -1)
    edges = np.concatenate([branches, branches])[by_source]
    _search_depth_first(starts, targets[by_source], edges, bus_columns, bridge_child)
    order, position, end, root = bus_columns[:4]
    return SearchTree(order, position, end, root, bridge_child)


def find_bridges(bus_count: int, from_bus: Ints, to_bus: Ints, closed: Bools) -> Bools:
    """Return whether each branch is closed and in no cycle."""
    return build_search_tree(bus_count, from_bus, to_bus, closed).bridge_child >= 0


@compile_kernel
def _search_depth_first(
    starts: Ints, neighbors: Ints, edges: Ints, columns: Ints, bridge_child: Ints
) -> None:
    order, position, end, roots = columns[0], columns[1], columns[2], columns[3]
    # `low_link` is the lowest position that a back edge from the subtree reaches.
    parent, tree_edge, low_link, next_entry = columns[4], columns[5], columns[6], columns[7]
    visited_count = 0
    for root in range(len(order)):
        bus = root if position[root] < 0 else -1
        while bus >= 0:
            if position[bus] < 0:
                order[visited_count], roots[bus], next_entry[bus] = bus, root, starts[bus]
                position[bus] = low_link[bus] = visited_count
                visited_count += 1
            entry = next_entry[bus]
            if entry < starts[bus + 1]:
                next_entry[bus] += 1
                neighbor = neighbors[entry]
                if position[neighbor] < 0:
                    parent[neighbor], tree_edge[neighbor] = bus, edges[entry]
                    bus = neighbor
                elif edges[entry] != tree_edge[bus]:
                    low_link[bus] = min(low_link[bus], position[neighbor])
                continue
            end[bus] = visited_count
            if parent[bus] >= 0:
                low_link[parent[bus]] = min(low_link[parent[bus]], low_link[bus])
                if low_link[bus] == position[bus]:
                    bridge_child[tree_edge[bus]] = bus
            bus = parent[bus]
