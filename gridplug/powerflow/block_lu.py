"""Sparse LU factorization with a 2 x 2 block for each pair of adjacent buses.

The pattern includes open branches, so one symbolic analysis is valid for all switching states and
bus types. Each block is a row of four values. The diagonal blocks come first, then the upper
triangle, then the lower triangle in the same order.
"""

from typing import NamedTuple

import numpy as np

from gridplug.common.arrays import Floats, Ints
from gridplug.common.jit import compile_inline, compile_unchecked_fma
from gridplug.powerflow.admittance import to_unsigned
from gridplug.powerflow.lanes import select_lanes

_PIVOT_PERTURBATION = 1e-4


class SparsityPattern(NamedTuple):
    """The symbolic factorization, including fill-in."""

    order: Ints
    """The buses in elimination order."""
    indptr: Ints
    """For each bus, the start of its entries in `indices`."""
    indices: Ints
    """The neighbors of each bus that are eliminated after it, in elimination order."""
    from_block: Ints
    """The block of each branch in the row of its from bus."""
    to_block: Ints


def analyze_sparsity(bus_count: int, from_bus: Ints, to_bus: Ints) -> SparsityPattern:
    """Return the pattern of the factors under a minimum-degree ordering."""
    rank = _compute_elimination_rank(bus_count, from_bus, to_bus)
    order = np.argsort(rank)
    low, high = np.sort([rank[from_bus], rank[to_bus]], axis=0)
    adjacency: list[set[int]] = [set() for _ in range(bus_count)]
    for first, second in zip(low[low < high].tolist(), high[low < high].tolist(), strict=True):
        adjacency[first].add(second)
    for neighbors in adjacency:
        if neighbors:
            parent = min(neighbors)
            adjacency[parent] |= neighbors - {parent}
    rows = [sorted(adjacency[bus_rank]) for bus_rank in rank.tolist()]
    counts = [len(row) for row in rows]
    neighbor_ranks = np.array([neighbor for row in rows for neighbor in row], np.int64)
    keys = np.repeat(np.arange(bus_count), counts) * bus_count + neighbor_ranks
    upper_block = bus_count + np.searchsorted(keys, order[low] * bus_count + high)
    lower_block = upper_block + len(neighbor_ranks)
    is_from_first, is_self_loop = rank[from_bus] == low, low == high
    arrays = (
        order,
        np.cumsum([0, *counts]),
        order[neighbor_ranks],
        np.where(is_self_loop, from_bus, np.where(is_from_first, upper_block, lower_block)),
        np.where(is_self_loop, from_bus, np.where(is_from_first, lower_block, upper_block)),
    )
    return SparsityPattern._make(map(to_unsigned, arrays))


def _compute_elimination_rank(bus_count: int, from_bus: Ints, to_bus: Ints) -> Ints:
    """Return each bus's minimum-degree rank. SciPy exposes it only through a factorization."""
    from scipy.sparse import csc_array, eye_array
    from scipy.sparse.linalg import splu

    edges = csc_array((np.ones(len(from_bus)), (from_bus, to_bus)), shape=(bus_count, bus_count))
    dominant = csc_array(edges + edges.T + eye_array(bus_count) * (2.0 * len(from_bus) + 1))
    factors = splu(dominant, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
    return factors.perm_c.astype(np.int64)


@compile_unchecked_fma
def factorize_blocks(pattern: SparsityPattern, blocks: Floats) -> None:
    """Factorize in place. Diagonal blocks are inverted, and lower blocks multiplied by them."""
    indptr, indices = pattern.indptr, pattern.indices
    upper = len(pattern.order)
    lower = upper + len(indices)
    for bus in pattern.order:
        a, b, c, d = blocks[bus, 0], blocks[bus, 1], blocks[bus, 2], blocks[bus, 3]
        # Later Newton iterations correct the error of the perturbation.
        perturbation = select_lanes(a * d == b * c, _PIVOT_PERTURBATION, 0.0)
        a, d = a + perturbation, d + perturbation
        scale = 1.0 / (a * d - b * c)
        a, b, c, d = d * scale, -b * scale, -c * scale, a * scale
        blocks[bus, 0], blocks[bus, 1], blocks[bus, 2], blocks[bus, 3] = a, b, c, d
        for p in range(lower + indptr[bus], lower + indptr[bus + 1]):
            e, f, g, h = blocks[p, 0], blocks[p, 1], blocks[p, 2], blocks[p, 3]
            blocks[p, 0], blocks[p, 1] = e * a + f * c, e * b + f * d
            blocks[p, 2], blocks[p, 3] = g * a + h * c, g * b + h * d
        for p in range(indptr[bus], indptr[bus + 1]):
            _subtract_product(blocks, indices[p], lower + p, upper + p)
            entry = indptr[indices[p]]
            for q in range(p + 1, indptr[bus + 1]):
                while indices[entry] != indices[q]:
                    entry += 1
                _subtract_product(blocks, upper + entry, lower + p, upper + q)
                _subtract_product(blocks, lower + entry, lower + q, upper + p)


@compile_inline
def _subtract_product(blocks: Floats, target: int, left: int, right: int) -> None:
    a, b, c, d = blocks[left, 0], blocks[left, 1], blocks[left, 2], blocks[left, 3]
    e, f, g, h = blocks[right, 0], blocks[right, 1], blocks[right, 2], blocks[right, 3]
    blocks[target, 0] -= a * e + b * g
    blocks[target, 1] -= a * f + b * h
    blocks[target, 2] -= c * e + d * g
    blocks[target, 3] -= c * f + d * h


@compile_unchecked_fma
def substitute_blocks(pattern: SparsityPattern, blocks: Floats, x: Floats) -> None:
    """Overwrite the right-hand side `x`, of shape (buses, 2), with the solution."""
    indptr, indices = pattern.indptr, pattern.indices
    upper = blocks[len(pattern.order) :]
    lower = upper[len(indices) :]
    for bus in pattern.order:
        u, v = x[bus, 0], x[bus, 1]
        for p in range(indptr[bus], indptr[bus + 1]):
            x[indices[p], 0] -= lower[p, 0] * u + lower[p, 1] * v
            x[indices[p], 1] -= lower[p, 2] * u + lower[p, 3] * v
    for bus in pattern.order[::-1]:
        u, v = x[bus, 0], x[bus, 1]
        for p in range(indptr[bus], indptr[bus + 1]):
            u -= upper[p, 0] * x[indices[p], 0] + upper[p, 1] * x[indices[p], 1]
            v -= upper[p, 2] * x[indices[p], 0] + upper[p, 3] * x[indices[p], 1]
        x[bus, 0] = blocks[bus, 0] * u + blocks[bus, 1] * v
        x[bus, 1] = blocks[bus, 2] * u + blocks[bus, 3] * v
