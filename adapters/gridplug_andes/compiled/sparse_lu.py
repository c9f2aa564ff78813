"""LU factorization with fixed diagonal pivots, on a pattern that already includes the fill."""

import numpy as np
from scipy.sparse import csc_array, diags_array
from scipy.sparse.linalg import splu

from gridplug.common.arrays import Floats, Ints
from gridplug.dynamics.structs import Indices, Struct, compile_struct_kernel, define_struct

_MIN_PIVOT = 1e-9
"""A smaller pivot is perturbed, which Newton's method corrects."""


@define_struct
class SparseLu(Struct):
    """Both factors in one CSR matrix. The diagonal holds the reciprocals of the pivots."""

    size: int
    row_starts: Indices
    diagonals: Indices
    columns: Indices
    factors: Floats
    work: Floats


def _factorize_pattern(size: int, rows: Ints, columns: Ints, ordering: str) -> "splu":
    """Factorize a nonsingular M-matrix with this pattern, in which no entries cancel."""
    matrix = csc_array((np.ones(len(rows)), (rows, columns)), (size, size))
    matrix = csc_array(diags_array(1.001 * matrix.sum(axis=0) + 1e-3) - matrix)
    options = {"SymmetricMode": True, "Equil": False}
    return splu(matrix, ordering, diag_pivot_thresh=0.0, relax=1, options=options)


def compute_elimination_ranks(size: int, rows: Ints, columns: Ints) -> Ints:
    """Return the position of each unknown in a minimum-degree ordering of the pattern."""
    return _factorize_pattern(size, rows, columns, "MMD_AT_PLUS_A").perm_c.astype(np.int64)


def analyze_pattern(size: int, rows: Ints, columns: Ints) -> tuple[SparseLu, Ints]:
    """Return the factors' structure in natural order, and the position of each entry in it."""
    symbolic = _factorize_pattern(size, rows, columns, "NATURAL")
    filled = (abs(symbolic.L) + abs(symbolic.U)).tocoo()
    keys = np.unique(filled.row.astype(np.int64) * size + filled.col)
    indices = np.arange(size + 1)
    lu = SparseLu(
        size=size,
        row_starts=np.searchsorted(keys, indices * size),
        diagonals=np.searchsorted(keys, indices[:-1] * (size + 1)),
        columns=keys % size,
        factors=np.zeros(len(keys)),
        work=np.zeros(size),
    )
    return lu, np.searchsorted(keys, rows * size + columns)


@compile_struct_kernel
def factorize_matrix(lu: SparseLu, values: Floats, row_scale: Floats, diagonal: Floats) -> None:
    """Factorize `diag(row_scale) @ values + diag(diagonal)`. `values` is ordered as `factors`."""
    row_starts, diagonals, columns = lu.row_starts, lu.diagonals, lu.columns
    factors, work = lu.factors, lu.work
    for row in range(lu.size):
        start, pivot_index, end = row_starts[row], diagonals[row], row_starts[row + 1]
        scale = row_scale[row]
        for index in range(start, end):
            work[columns[index]] = scale * values[index]
        work[row] += diagonal[row]
        for index in range(start, pivot_index):
            column = columns[index]
            factors[index] = multiplier = work[column] * factors[diagonals[column]]
            for upper in range(diagonals[column] + 1, row_starts[column + 1]):
                work[columns[upper]] -= multiplier * factors[upper]
        factors[pivot_index] = 1 / (work[row] if abs(work[row]) > _MIN_PIVOT else _MIN_PIVOT)
        for index in range(pivot_index + 1, end):
            factors[index] = work[columns[index]]


@compile_struct_kernel
def solve_in_place(lu: SparseLu, vector: Floats) -> float:
    """Replace `vector` with the solution, and return its maximum norm: NaN if it is not finite."""
    row_starts, diagonals, columns, factors = lu.row_starts, lu.diagonals, lu.columns, lu.factors
    for row in range(lu.size):
        value = vector[row]
        for index in range(row_starts[row], diagonals[row]):
            value -= factors[index] * vector[columns[index]]
        vector[row] = value
    norm = total = 0.0
    for row in range(lu.size - 1, -1, -1):
        value = vector[row]
        # The nearest columns were solved last, so they come last in the dependency chain.
        for index in range(row_starts[row + 1] - 1, diagonals[row], -1):
            value -= factors[index] * vector[columns[index]]
        vector[row] = value = value * factors[diagonals[row]]
        norm, total = max(norm, abs(value)), total + value
    return norm + 0.0 * total
