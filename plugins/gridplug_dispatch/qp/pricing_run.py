"""Duals for prices: a pricing run without penalty terms, and selection among degenerate duals."""

from functools import lru_cache

import numpy as np

from gridplug.common.arrays import Bools, Floats
from gridplug_dispatch.qp.active_set import QuadraticProgram
from gridplug_dispatch.qp.solver import solve_qp

# Each limit is relaxed by this amount, so that the last economic MW sets the price.
_RELAXATION_MW = 1e-4
_BOUND_TOLERANCE_MW = 1e-7
_MAX_CACHED_VALUES = 2000


def solve_pricing_run(
    problem: QuadraticProgram, x: Floats, penalty: Floats, is_priced: Bools
) -> Floats:
    """Return the duals of `problem` without its penalty terms, around the solution `x`.

    `problem` has only the rows that are active or violated at `x`, and no slack variables. Each
    row is relaxed to its value at `x`. `penalty` is the part of each variable's cost to remove; it
    is positive if an increase is penalized. A penalized variable may be used only as much as in
    `x`. If it is not `is_priced`, it stays at `x`, and therefore cannot set a price.
    """
    is_penalized, rest = penalty != 0, np.where(penalty > 0, problem.low, problem.high)
    is_used = is_penalized & (np.abs(x - rest) > _BOUND_TOLERANCE_MW)
    margin_mw = is_used * _RELAXATION_MW
    can_return = is_used & is_priced
    keeps_low = ~is_penalized | (can_return & (penalty > 0))
    keeps_high = ~is_penalized | (can_return & (penalty < 0))
    problem = problem._replace(
        low=np.where(keeps_low, problem.low, np.maximum(x - margin_mw, problem.low)),
        high=np.where(keeps_high, problem.high, np.minimum(x + margin_mw, problem.high)),
        cost=problem.cost - penalty,
    )
    rhs = problem.matrix @ x
    rhs[problem.equality_count :] -= _RELAXATION_MW
    solution = solve_qp(problem, len(x), rhs[None], np.zeros((1, len(rhs))))
    x, y = solution.x[0], solution.y[0]
    is_active = (problem.matrix @ x - rhs < _BOUND_TOLERANCE_MW) | (y != 0)
    is_active[: problem.equality_count] = True
    if (is_active & (y == 0))[problem.equality_count :].any():
        active_problem = problem._replace(matrix=problem.matrix[is_active])
        y[is_active] = select_minimum_norm_duals(active_problem, x, y[is_active])
    return y


def select_minimum_norm_duals(problem: QuadraticProgram, x: Floats, y: Floats) -> Floats:
    """Return the minimum-norm duals that support `x`, or `y` if those are infeasible.

    All rows of `problem` must be active. Parallel circuits and series branches are active
    simultaneously, and the solver assigns the price to whichever it added first. Minimum-norm duals
    are independent of the warm start.
    """
    matrix, equality_count, low, high, cost, inverse_curvature = problem
    at_low, at_high = x <= low + 1e-9, x >= high - 1e-9
    marginal = matrix[:, ~(at_low | at_high)]
    compute_basis = _get_cached_basis if marginal.size <= _MAX_CACHED_VALUES else _compute_basis
    basis = compute_basis(marginal.tobytes(), marginal.shape)
    min_norm_y = basis @ (y @ basis)

    tolerance = 1e-9 * np.abs(y).max()
    old_prices, new_prices = y @ matrix, min_norm_y @ matrix
    is_too_high = new_prices > np.maximum(old_prices, cost + low / inverse_curvature) + tolerance
    is_too_low = new_prices < np.minimum(old_prices, cost + high / inverse_curvature) - tolerance
    is_violated = (at_low != at_high) & np.where(at_low, is_too_high, is_too_low)
    if is_violated.any() or min_norm_y[equality_count:].min(initial=0.0) < -tolerance:
        return y
    min_norm_y[equality_count:][min_norm_y[equality_count:] < tolerance] = 0.0
    return min_norm_y


def _compute_basis(values: bytes, shape: tuple[int, ...]) -> Floats:
    """Return an orthonormal basis of the column space of a matrix, given as hashable `values`."""
    matrix = np.frombuffer(values).reshape(shape)
    basis, singular_values, _ = np.linalg.svd(matrix, full_matrices=False)
    return basis[:, singular_values > 1e-9]


# Consecutive steps usually have the same active rows and marginal segments.
_get_cached_basis = lru_cache(maxsize=64)(_compute_basis)
