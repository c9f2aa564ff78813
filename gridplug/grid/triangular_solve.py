"""Compiled forward and back substitution with the LU factors of the DC model.

SuperLU's solver is designed for dense blocks, but a grid's factors have two or three entries a row.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridplug.common.arrays import Floats, Ints
from gridplug.common.jit import compile_fma, compile_kernel

Indices = NDArray[np.uint32]  # unsigned, so that numba omits the check for negative indices

_BLOCK_WIDTH = 64


class TriangularFactors(NamedTuple):
    """Both substitutions as one list of updates `x[target] -= coefficient * x[source]`.

    The work vector `x` has one entry for each bus, and a last one for the grounded buses.
    """

    updates: Indices
    """Shape (2, updates): the target and the source of each update."""
    coefficients: Floats
    forward_count: int
    """The number of updates that precede the multiplication by `inverse_diagonal`."""
    inverse_diagonal: Floats
    positions: Indices
    """Shape (2, buses): the index in `x` of each bus's injection, and of its angle."""


def flatten_factors(lu: Any, node: Ints, grounded_buses: Ints) -> TriangularFactors:
    """Convert the SuperLU object `lu`. `grounded_buses` absorb any injection and have angle 0."""
    lower, upper, bus_count = lu.L, lu.U, len(node)
    inverse_diagonal = np.append(1 / upper.diagonal(), 0.0)
    (lower_row, lower_column), (upper_row, upper_column) = (
        (factor.indices, np.repeat(np.arange(bus_count), np.diff(factor.indptr)))
        for factor in (lower, upper)
    )
    forward = np.flatnonzero(lower_row != lower_column)
    backward = np.flatnonzero(upper_row != upper_column)[::-1]
    updates = np.hstack(
        [(lower_row[forward], lower_column[forward]), (upper_row[backward], upper_column[backward])]
    ).astype(np.uint32)
    coefficients = np.concatenate(
        [lower.data[forward], upper.data[backward] * inverse_diagonal[upper_row[backward]]]
    )
    positions = np.array([lu.perm_r, lu.perm_c], np.uint32)
    positions[:, grounded_buses] = bus_count
    return TriangularFactors(
        updates, coefficients, len(forward), inverse_diagonal, positions.take(node, axis=1)
    )


def as_contiguous_float(array: Floats) -> Floats:
    """Return `array` as writable C-contiguous float64, so that numba compiles one signature."""
    if array.flags.carray and array.dtype == float:
        return array
    return np.array(array, float, order="C")


@compile_fma
def substitute_vector(factors: TriangularFactors, x: Floats) -> None:
    """Solve for one right-hand side in place. Allocates nothing, and is callable from kernels.

    `x` has length buses + 1. On entry, `x[factors.positions[0, bus]]` is the injection in MW,
    summed over joined buses. On return, `x[factors.positions[1, bus]]` is the angle in radians.
    """
    targets, sources, coefficients = factors.updates[0], factors.updates[1], factors.coefficients
    forward_count, inverse_diagonal = np.uint64(factors.forward_count), factors.inverse_diagonal
    for update in range(forward_count):
        x[targets[update]] -= coefficients[update] * x[sources[update]]
    for row in range(len(inverse_diagonal)):
        x[row] *= inverse_diagonal[row]
    for update in range(forward_count, np.uint64(len(coefficients))):
        x[targets[update]] -= coefficients[update] * x[sources[update]]


@compile_fma
def _substitute_block(factors: TriangularFactors, x: Floats) -> None:
    """Solve in place for each column of `x`, which has shape (buses + 1, cases)."""
    width = x.shape[1]
    if width == 1:
        substitute_vector(factors, x.reshape(x.size))
        return
    updates, coefficients, forward_count, inverse_diagonal, _ = factors
    for is_backward in range(2):
        span = slice(forward_count, len(coefficients)) if is_backward else slice(0, forward_count)
        targets, sources, values = updates[0, span], updates[1, span], coefficients[span]
        for update in range(len(values)):
            target, source, value = targets[update], sources[update], values[update]
            for case in range(width):
                x[target, case] -= value * x[source, case]
        if not is_backward:
            for row in range(len(inverse_diagonal)):
                scale = inverse_diagonal[row]
                for case in range(width):
                    x[row, case] *= scale


# The two entry points receive the fields of `TriangularFactors` separately, because numba
# dispatches on plain arrays faster than on a named tuple.


@compile_kernel
def solve_angles(
    updates: Indices,
    coefficients: Floats,
    forward_count: int,
    inverse_diagonal: Floats,
    positions: Indices,
    injection_mw: Floats,
) -> Floats:
    """Return the angles in radians for `injection_mw`. Both have shape (buses, cases)."""
    factors = TriangularFactors(updates, coefficients, forward_count, inverse_diagonal, positions)
    bus_count, case_count = injection_mw.shape
    angles_rad = np.empty((bus_count, case_count))
    for first_case in range(0, case_count, _BLOCK_WIDTH):
        width = min(_BLOCK_WIDTH, case_count - first_case)
        x = np.zeros((bus_count + 1, width))
        for bus in range(bus_count):
            target, source = x[positions[0, bus]], injection_mw[bus, first_case:]
            for case in range(width):
                target[case] += source[case]
        _substitute_block(factors, x)
        for bus in range(bus_count):
            target, source = angles_rad[bus, first_case:], x[positions[1, bus]]
            for case in range(width):
                target[case] = source[case]
    return angles_rad


@compile_kernel
def solve_flows(
    updates: Indices,
    coefficients: Floats,
    forward_count: int,
    inverse_diagonal: Floats,
    positions: Indices,
    end_positions: Indices,
    mw_per_rad: Floats,
    flow_offset_mw: Floats,
    injection_mw: Floats,
) -> Floats:
    """Return flows in MW, shape (cases, branches), for `injection_mw` of shape (cases, buses).

    `end_positions`, shape (2, branches), indexes the from and to angles in the work vector.
    """
    factors = TriangularFactors(updates, coefficients, forward_count, inverse_diagonal, positions)
    case_count, bus_count = injection_mw.shape
    flows_mw = np.empty((case_count, len(mw_per_rad)))
    for first_case in range(0, case_count, _BLOCK_WIDTH):
        width = min(_BLOCK_WIDTH, case_count - first_case)
        x = np.zeros((bus_count + 1, width))
        for case in range(width):
            source = injection_mw[first_case + case]
            for bus in range(bus_count):
                x[positions[0, bus], case] += source[bus]
        _substitute_block(factors, x)
        for case in range(width):
            target = flows_mw[first_case + case]
            for branch in range(len(mw_per_rad)):
                difference = x[end_positions[0, branch], case] - x[end_positions[1, branch], case]
                target[branch] = mw_per_rad[branch] * difference + flow_offset_mw[branch]
    return flows_mw
