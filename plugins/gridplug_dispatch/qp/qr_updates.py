"""LQ factorization `r @ q` of the active rows over the free variables, with Givens updates.

Columns are scaled by `sqrt(inverse_curvature)`. `r` is lower triangular and `q` has orthonormal
rows. A linearly dependent row has a zero row in `q` and a zero column in `r`. Normal equations are
too ill-conditioned: one branch under two outages can give nearly identical rows.
"""

import numpy as np

from gridplug.common.arrays import Floats, Ints
from gridplug.common.jit import compile_reassociated

# Smaller entries of a unit vector are treated as rounding error.
_ROUNDING_TOLERANCE = 1e-11


@compile_reassociated
def compute_min_pivot(inverse_curvature: Floats) -> float:
    """Return the residual norm at or below which a row is considered linearly dependent."""
    maximum = 0.0
    for j in range(len(inverse_curvature)):
        maximum = max(maximum, inverse_curvature[j])
    return 1e-12 * np.sqrt(maximum)


@compile_reassociated
def extend_factorization(
    matrix: Floats,
    inverse_curvature: Floats,
    active: Ints,
    free: Ints,
    q: Floats,
    r: Floats,
    first_row: int,
    min_pivot: float,
) -> None:
    """Extend the factorization from `first_row` rows to all `active` rows by Gram-Schmidt."""
    free_count, scale = len(free), np.empty(len(free))
    for column_index in range(free_count):
        scale[column_index] = np.sqrt(inverse_curvature[free[column_index]])
    for i in range(first_row, len(active)):
        residual, row = q[i, :free_count], matrix[active[i]]
        for column_index in range(free_count):
            residual[column_index] = row[free[column_index]] * scale[column_index]
        r[i, :i] = 0.0
        norm = _orthonormalize_vector(q, i, residual, r[i], min_pivot)
        r[i, i] = norm


@compile_reassociated
def _orthonormalize_vector(
    q: Floats, active_count: int, residual: Floats, coefficients: Floats, min_pivot: float
) -> float:
    """Orthonormalize `residual` in place against `q[:active_count]` and return its norm.

    If the norm is at most `min_pivot`, both `residual` and the result are zero.
    """
    norm = np.sqrt(compute_dot(residual, residual))
    for _ in range(2):  # reorthogonalize once after cancellation
        previous_norm = norm
        for i in range(active_count):
            coefficient = compute_dot(residual, q[i])
            coefficients[i] += coefficient
            add_scaled(residual, -coefficient, q[i])
        norm = np.sqrt(compute_dot(residual, residual))
        if norm > 0.01 * previous_norm or norm <= min_pivot:
            break
    inverse = 1 / norm if norm > min_pivot else 0.0
    for column_index in range(len(residual)):
        residual[column_index] *= inverse
    return norm if norm > min_pivot else 0.0


@compile_reassociated
def add_variable(
    matrix: Floats,
    inverse_curvature: Floats,
    active: Ints,
    j: int,
    free_count: int,
    q: Floats,
    r: Floats,
    min_pivot: float,
) -> None:
    """Append variable `j` to the factorization as column `free_count`."""
    column, q_row = np.empty(len(active)), np.zeros(free_count + 1)
    q_row[free_count] = 1.0
    for i in range(len(active)):
        column[i], q[i, free_count] = matrix[active[i], j] * np.sqrt(inverse_curvature[j]), 0.0
    _merge_column(q, r, column, q_row, min_pivot)


@compile_reassociated
def remove_variable(
    column_index: int, free_count: int, active_count: int, q: Floats, r: Floats, min_pivot: float
) -> bool:
    """Replace column `column_index` by the last one. Return False if refactorization is needed."""
    column, q_row = np.zeros(active_count), np.zeros(free_count)
    q_row[column_index] = 1.0
    _orthonormalize_vector(q, active_count, q_row, np.zeros(active_count), _ROUNDING_TOLERANCE)
    is_well_conditioned = True
    for i in range(active_count - 1, -1, -1):
        if abs(q[i, column_index]) > (0.0 if q_row[column_index] else _ROUNDING_TOLERANCE):
            norm = np.hypot(q_row[column_index], q[i, column_index])
            _apply_givens_rotation(
                q, r, i, column, q_row, q_row[column_index] / norm, -q[i, column_index] / norm
            )
            is_well_conditioned &= r[i, i] == 0 or r[i, i] > 10 * min_pivot
        q[i, column_index] = q[i, free_count - 1]
    return is_well_conditioned


@compile_reassociated
def remove_row(
    row_index: int, free_count: int, active_count: int, q: Floats, r: Floats, min_pivot: float
) -> None:
    """Remove row `row_index` from the factorization and shift the later rows up."""
    column, q_row = np.zeros(active_count - 1), q[row_index, :free_count].copy()
    for i in range(row_index, active_count - 1):
        column[i] = r[i + 1, row_index]
        for column_index in range(i + 1):
            r[i, column_index] = r[i + 1, column_index + (column_index >= row_index)]
        for column_index in range(free_count):
            q[i, column_index] = q[i + 1, column_index]
    _merge_column(q, r, column, q_row, min_pivot)


@compile_reassociated
def _merge_column(q: Floats, r: Floats, column: Floats, q_row: Floats, min_pivot: float) -> None:
    """Rotate an additional `column` of `r`, with its `q_row`, into the triangular factor."""
    for i in range(len(column)):
        if abs(column[i]) > (0.0 if r[i, i] else min_pivot):
            norm = np.hypot(r[i, i], column[i])
            _apply_givens_rotation(q, r, i, column, q_row, r[i, i] / norm, column[i] / norm)


@compile_reassociated
def _apply_givens_rotation(
    q: Floats, r: Floats, i: int, column: Floats, q_row: Floats, cos: float, sin: float
) -> None:
    """Rotate column `i` of `r` with `column`, and row `i` of `q` with `q_row`."""
    for row in range(i, len(column)):
        first, second = r[row, i], column[row]
        r[row, i], column[row] = cos * first + sin * second, cos * second - sin * first
    basis_row = q[i]
    for column_index in range(len(q_row)):
        first, second = basis_row[column_index], q_row[column_index]
        basis_row[column_index] = cos * first + sin * second
        q_row[column_index] = cos * second - sin * first


@compile_reassociated
def solve_lower(r: Floats, residual: Floats, z: Floats, active_count: int, tolerance: float) -> int:
    """Solve `r @ z = residual`. Return the first inconsistent dependent row, or -1."""
    for i in range(active_count):
        z[i] = residual[i] - compute_dot(z[:i], r[i])
        if r[i, i] == 0 and abs(z[i]) > tolerance:
            return i
        z[i] = z[i] / r[i, i] if r[i, i] else 0.0
    return -1


@compile_reassociated
def solve_transposed(r: Floats, z: Floats, dy: Floats, active_count: int) -> None:
    """Solve `r.T @ dy = z` over the independent rows, overwriting `z`."""
    for i in range(active_count - 1, -1, -1):
        dy[i] = z[i] / r[i, i] if r[i, i] else 0.0
        add_scaled(z[:i], -dy[i], r[i])


@compile_reassociated
def compute_dot(first: Floats, second: Floats) -> float:
    """Return the dot product over `len(first)` entries. A BLAS call is slower at this size."""
    total = 0.0
    for j in range(len(first)):
        total += first[j] * second[j]
    return total


@compile_reassociated
def add_scaled(total: Floats, factor: float, vector: Floats) -> None:
    for j in range(len(total)):
        total[j] += factor * vector[j]


@compile_reassociated
def compute_l1_norm(vector: Floats) -> float:
    total = 0.0
    for j in range(len(vector)):
        total += abs(vector[j])
    return total
