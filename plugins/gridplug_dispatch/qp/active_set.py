"""A dual active-set method for separable convex QPs that accepts any initial duals.

    minimize    sum(cost * x + x**2 / (2 * inverse_curvature))
    subject to  low <= x <= high
                matrix @ x = rhs in the first `equality_count` rows, >= rhs in the others

The duals `y` give each variable a price `matrix.T @ y`, which determines its value. Each iteration
of the dual ascent solves one linear system over the active rows and the free variables, then does
an exact line search. If both sets are correct initially, as is usual between consecutive time
steps, one iteration suffices.
"""

from typing import NamedTuple

import numpy as np

from gridplug.common.arrays import Floats, Ints
from gridplug.common.jit import compile_kernel, compile_reassociated, compile_unchecked
from gridplug_dispatch.qp.qr_updates import (
    add_scaled,
    add_variable,
    compute_dot,
    compute_l1_norm,
    compute_min_pivot,
    extend_factorization,
    remove_row,
    remove_variable,
    solve_lower,
    solve_transposed,
)

OPTIMAL, INFEASIBLE, FAILED = 0, 1, 2
_AT_LOWER, _FREE, _AT_UPPER, _FIXED = -1, 0, 1, 2
# With fewer active rows, refactorization is as fast as an update.
_MIN_ROWS_FOR_UPDATE = 12
_MAX_CONSECUTIVE_UPDATES = 200


class QuadraticProgram(NamedTuple):
    matrix: Floats
    equality_count: int
    low: Floats
    high: Floats
    cost: Floats
    inverse_curvature: Floats
    """Inverse of the Hessian diagonal, in MW per $/MWh."""


class Workspace(NamedTuple):
    """Scratch arrays that are reused across cases."""

    active: Ints
    """Indices of the active rows."""
    free: Ints
    """Indices of the variables that are strictly between their bounds."""
    residual: Floats
    z: Floats
    dy: Floats
    """Search direction of the active duals."""
    price_rate: Floats
    """Change of each variable's price per unit step."""
    value_rate: Floats
    """Change of each free variable's value per unit step."""
    q: Floats
    r: Floats


@compile_kernel
def solve_cases(
    matrix: Floats,
    equality_count: int,
    low: Floats,
    high: Floats,
    cost: Floats,
    inverse_curvature: Floats,
    rhs: Floats,
    y: Floats,
    max_pivots: int,
) -> tuple[Floats, Ints, Ints]:
    """Solve one QP per row of `rhs`, starting from the same row of `y`, which is updated.

    Returns the primal solution, the status and the pivot count of each case.
    """
    case_count, (row_count, variable_count) = len(rhs), matrix.shape
    x = np.empty((case_count, variable_count))
    status = np.empty(case_count, np.int64)
    pivot_counts = np.zeros(case_count, np.int64)
    price_gap = np.empty(variable_count)
    bound_status = np.empty(variable_count, np.int64)
    work = allocate_workspace(row_count, variable_count)
    for case in range(case_count):
        # Prices are updated incrementally. Recompute them and resume if rounding error accumulated.
        for tolerance in (1e-10, 1e-8, 1e-6):
            _compute_price_gaps(matrix, y[case], cost, price_gap)
            _minimize_lagrangian(low, high, inverse_curvature, price_gap, x[case], bound_status)
            status[case], pivot_count = _run_dual_ascent(
                matrix,
                equality_count,
                low,
                high,
                inverse_curvature,
                rhs[case],
                y[case],
                x[case],
                price_gap,
                bound_status,
                work,
                max_pivots,
            )
            pivot_counts[case] += pivot_count
            if status[case] != OPTIMAL:
                break
            _compute_price_gaps(matrix, y[case], cost, price_gap)
            if _compute_price_error(
                inverse_curvature, price_gap, x[case], bound_status
            ) <= tolerance * (1 + 1e-4 * compute_l1_norm(y[case])):
                break
            status[case] = FAILED
    return x, status, pivot_counts


@compile_reassociated
def solve_active_set_duals(
    matrix: Floats,
    cost: Floats,
    inverse_curvature: Floats,
    rhs: Floats,
    x: Floats,
    active: Ints,
    free: Ints,
    work: Workspace,
) -> Floats:
    """Return the duals of the `active` rows if only the `free` variables move from `x`."""
    residual, z, dy, q, r = work.residual, work.z, work.dy, work.q, work.r
    active_count, free_count = len(active), len(free)
    for i in range(active_count):
        residual[i] = rhs[active[i]] - compute_dot(matrix[active[i]], x)
    extend_factorization(
        matrix,
        inverse_curvature,
        active,
        free,
        q,
        r,
        int(np.int64(0)),
        compute_min_pivot(inverse_curvature),
    )
    solve_lower(r, residual, z, active_count, np.inf)
    for position in range(free_count):
        j = free[position]
        price = np.sqrt(inverse_curvature[j]) * (cost[j] + x[j] / inverse_curvature[j])
        for i in range(active_count):
            z[i] += q[i, position] * price
    solve_transposed(r, z, dy, active_count)
    return dy


@compile_kernel
def allocate_workspace(row_count: int, variable_count: int) -> Workspace:
    return Workspace(
        active=np.empty(row_count, np.int64),
        free=np.empty(variable_count, np.int64),
        residual=np.empty(row_count),
        z=np.empty(row_count),
        dy=np.empty(row_count),
        price_rate=np.empty(variable_count),
        value_rate=np.empty(variable_count),
        q=np.empty((row_count, variable_count)),
        r=np.empty((row_count, row_count)),
    )


@compile_reassociated
def _run_dual_ascent(
    matrix: Floats,
    equality_count: int,
    low: Floats,
    high: Floats,
    inverse_curvature: Floats,
    rhs: Floats,
    y: Floats,
    x: Floats,
    price_gap: Floats,
    bound_status: Ints,
    work: Workspace,
    max_pivots: int,
) -> tuple[int, int]:
    """Maximize the dual function in place, and return the status and the pivot count.

    `price_gap` is each variable's price minus its marginal cost.
    """
    active, free, residual, _, dy, price_rate, value_rate, q, r = work
    row_count, variable_count = matrix.shape
    # A literal 0 would make numba compile each callee twice.
    active_count = free_count = factored_count = update_count = pivot_count = int(np.int64(0))
    min_pivot = compute_min_pivot(inverse_curvature)
    for i in range(row_count):
        if y[i] > 0 or (i < equality_count and (rhs[i] != 0 or compute_l1_norm(matrix[i]) > 0)):
            active[active_count] = i
            active_count += 1
    for _ in range(max_pivots):
        tolerance, max_magnitude = 2e-9 + 4e-15 * compute_l1_norm(x), 0.0
        for i in range(active_count):
            residual[i] = rhs[active[i]] - compute_dot(matrix[active[i]], x)
            max_magnitude = max(max_magnitude, abs(residual[i]))
        if max_magnitude <= tolerance:
            max_violation, violated_row = 20 * tolerance, -1
            for i in range(equality_count, row_count):
                violation = rhs[i] - compute_dot(matrix[i], x) if y[i] == 0 else 0.0
                if violation > max_violation:
                    max_violation, violated_row = violation, i
            if violated_row < 0:
                return OPTIMAL, pivot_count
            residual[:active_count] = 0.0
            active[active_count], residual[active_count] = violated_row, max_violation
            active_count += 1
            pivot_count += 1

        if factored_count == 0:
            free_count = update_count = 0
            for j in range(variable_count):
                if bound_status[j] == _FREE:
                    free[free_count] = j
                    free_count += 1
        extend_factorization(
            matrix,
            inverse_curvature,
            active[:active_count],
            free[:free_count],
            q,
            r,
            factored_count,
            min_pivot,
        )
        factored_count = active_count
        slope = _compute_direction(
            matrix,
            inverse_curvature,
            active,
            free[:free_count],
            q,
            r,
            active_count,
            tolerance,
            work,
        )

        max_step, blocking, max_magnitude = np.inf, -1, 0.0
        for i in range(active_count):
            max_magnitude = max(max_magnitude, abs(dy[i]))
            if active[i] >= equality_count and dy[i] < 0 and -y[active[i]] / dy[i] < max_step:
                max_step, blocking = -y[active[i]] / dy[i], i
        min_slope = 0.25 * tolerance * max_magnitude
        step, status_changed = _search_line(
            low,
            high,
            inverse_curvature,
            x,
            price_gap,
            bound_status,
            price_rate,
            value_rate,
            slope,
            min_slope,
            max_step,
        )
        if step == np.inf:
            return INFEASIBLE, pivot_count
        for i in range(active_count):
            y[active[i]] += step * dy[i]
            if active[i] >= equality_count and (
                y[active[i]] < 0 or (i == blocking and step >= max_step)
            ):
                y[active[i]] = 0.0
        if step >= max_step:
            remove_row(blocking, free_count, active_count, q, r, min_pivot)
            active_count = factored_count = active_count - 1
            for i in range(blocking, active_count):
                active[i] = active[i + 1]
        if status_changed:
            update_count += 1
            should_update = (
                active_count >= _MIN_ROWS_FOR_UPDATE and update_count < _MAX_CONSECUTIVE_UPDATES
            )
            free_count = (
                _update_factorization(
                    matrix,
                    inverse_curvature,
                    active[:active_count],
                    bound_status,
                    free,
                    free_count,
                    q,
                    r,
                    min_pivot,
                )
                if should_update
                else -1
            )
            factored_count = active_count if free_count >= 0 else 0
        pivot_count += status_changed or step >= max_step
    return FAILED, pivot_count


@compile_reassociated
def _update_factorization(
    matrix: Floats,
    inverse_curvature: Floats,
    active: Ints,
    bound_status: Ints,
    free: Ints,
    free_count: int,
    q: Floats,
    r: Floats,
    min_pivot: float,
) -> int:
    """Update the factorization to the current free variables and return their count.

    Returns -1 if refactorization is faster or numerically necessary.
    """
    is_factored, change_count = np.zeros(len(bound_status), np.bool_), 0
    for position in range(free_count):
        is_factored[free[position]] = True
    for j in range(len(bound_status)):
        change_count += is_factored[j] != (bound_status[j] == _FREE)
    if change_count > len(active) // 4:
        return -1
    for j in range(len(bound_status)):
        if bound_status[j] == _FREE and not is_factored[j]:
            add_variable(matrix, inverse_curvature, active, j, free_count, q, r, min_pivot)
            free[free_count] = j
            free_count += 1
    for position in range(free_count - 1, -1, -1):
        if bound_status[free[position]] != _FREE:
            if not remove_variable(position, free_count, len(active), q, r, min_pivot):
                return -1
            free_count -= 1
            free[position] = free[free_count]
    return free_count


@compile_reassociated
def _compute_direction(
    matrix: Floats,
    inverse_curvature: Floats,
    active: Ints,
    free: Ints,
    q: Floats,
    r: Floats,
    active_count: int,
    tolerance: float,
    work: Workspace,
) -> float:
    """Write the search direction to `work` and return the dual function's slope along it.

    The direction is the Newton step. If the free variables cannot satisfy the active rows, it is
    the ray along which their prices are constant.
    """
    residual = work.residual
    z = work.z
    dy = work.dy
    price_rate = work.price_rate
    value_rate = work.value_rate
    free_count = len(free)
    inconsistent_row = solve_lower(r, residual, z, active_count, tolerance / 2)
    scaled_step = np.zeros(free_count)
    if inconsistent_row < 0:
        slope = compute_dot(z[:active_count], z[:active_count])
        for i in range(active_count):
            add_scaled(scaled_step, z[i], q[i])
        solve_transposed(r, z, dy, active_count)
    else:
        slope = abs(z[inconsistent_row])
        dy[:active_count] = 0.0
        dy[inconsistent_row] = np.sign(z[inconsistent_row])
        for i in range(inconsistent_row):
            z[i] = -dy[inconsistent_row] * r[inconsistent_row, i]
        solve_transposed(r, z, dy, inconsistent_row)
    price_rate[:] = 0.0
    for i in range(active_count):
        if dy[i] != 0:
            add_scaled(price_rate, dy[i], matrix[active[i]])
    rounding_tolerance = 1e-14 * compute_l1_norm(dy[:active_count])
    for j in range(len(price_rate)):
        price_rate[j] = price_rate[j] if abs(price_rate[j]) > rounding_tolerance else 0.0
    for position in range(free_count):
        j = free[position]
        value_rate[j] = scaled_step[position] * np.sqrt(inverse_curvature[j])
        price_rate[j] = value_rate[j] / inverse_curvature[j]
    return slope


@compile_unchecked
def _search_line(
    low: Floats,
    high: Floats,
    inverse_curvature: Floats,
    x: Floats,
    price_gap: Floats,
    bound_status: Ints,
    price_rate: Floats,
    value_rate: Floats,
    slope: float,
    min_slope: float,
    max_step: float,
) -> tuple[float, bool]:
    """Maximize the piecewise quadratic dual function along the direction, up to `max_step`.

    Returns the step length (infinite if unbounded) and whether any `bound_status` changed.
    """
    moving = np.empty(len(x), np.int64)
    candidates = np.empty(len(x), np.int64)
    breakpoints = np.empty(len(x))
    moving_count = candidate_count = 0
    for j in range(len(x)):  # branch-free, because the signs are unpredictable
        moving[moving_count], candidates[candidate_count] = j, j
        moving_count += (bound_status[j] == _FREE) & (value_rate[j] != 0)
        candidate_count += (bound_status[j] != _FIXED) & (bound_status[j] * price_rate[j] < 0)
    for position in range(candidate_count):
        breakpoints[position] = -price_gap[candidates[position]] / price_rate[candidates[position]]
    step, status_changed, next_breakpoint, entering = 0.0, False, np.nan, -1
    while True:
        if np.isnan(next_breakpoint):
            next_breakpoint = np.inf
            for position in range(candidate_count):
                if breakpoints[position] < next_breakpoint:
                    next_breakpoint, entering = breakpoints[position], position
        curvature, increment, leaving = 0.0, max(min(next_breakpoint, max_step) - step, 0.0), -1
        for position in range(moving_count):
            j = moving[position]
            curvature += price_rate[j] * value_rate[j]
            step_to_bound = ((high[j] if value_rate[j] > 0 else low[j]) - x[j]) / value_rate[j]
            if step_to_bound < increment:
                increment, leaving = max(step_to_bound, 0.0), position
        if moving_count == 0 and slope <= min_slope and status_changed:
            break
        if increment == np.inf:
            return increment, status_changed
        is_maximum = slope <= curvature * increment
        if is_maximum:
            increment = slope / curvature if slope > 0 else 0.0
        for position in range(moving_count):
            j = moving[position]
            x[j] = min(max(x[j] + value_rate[j] * increment, low[j]), high[j])
        step, slope = step + increment, slope - curvature * increment
        if is_maximum:
            break
        if leaving >= 0:
            j, moving_count = moving[leaving], moving_count - 1
            moving[leaving] = moving[moving_count]
            x[j], bound_status[j] = (
                (high[j], _AT_UPPER) if value_rate[j] > 0 else (low[j], _AT_LOWER)
            )
            price_gap[j] = -price_rate[j] * step
        elif max_step <= next_breakpoint:
            step = max_step
            break
        else:
            j, candidate_count, next_breakpoint = candidates[entering], candidate_count - 1, np.nan
            candidates[entering] = candidates[candidate_count]
            breakpoints[entering] = breakpoints[candidate_count]
            bound_status[j] = _FREE
            value_rate[j] = price_rate[j] * inverse_curvature[j]
            moving[moving_count] = j
            moving_count += 1
        status_changed = True
    for j in range(len(x)):
        price_gap[j] = 0.0 if bound_status[j] == _FREE else price_gap[j] + price_rate[j] * step
    return step, status_changed


@compile_reassociated
def _compute_price_gaps(matrix: Floats, y: Floats, cost: Floats, price_gap: Floats) -> None:
    price_gap[:] = 0.0
    for i in range(len(y)):
        if y[i] != 0:
            add_scaled(price_gap, y[i], matrix[i])
    add_scaled(price_gap, -1.0, cost)


@compile_reassociated
def _minimize_lagrangian(
    low: Floats,
    high: Floats,
    inverse_curvature: Floats,
    price_gap: Floats,
    x: Floats,
    bound_status: Ints,
) -> None:
    for j in range(len(x)):
        unconstrained = price_gap[j] * inverse_curvature[j]
        x[j] = min(max(unconstrained, low[j]), high[j])
        bound_status[j] = (
            _AT_LOWER if unconstrained < low[j] else _AT_UPPER if unconstrained > high[j] else _FREE
        )
        if low[j] == high[j]:
            bound_status[j] = _FIXED
        price_gap[j] = (
            0.0 if bound_status[j] == _FREE else price_gap[j] - x[j] / inverse_curvature[j]
        )


@compile_reassociated
def _compute_price_error(
    inverse_curvature: Floats, price_gap: Floats, x: Floats, bound_status: Ints
) -> float:
    """Return the largest violation of the stationarity conditions, in $/MWh."""
    max_error = 0.0
    for j in range(len(x)):
        error = price_gap[j] - x[j] / inverse_curvature[j]
        if bound_status[j] != _FIXED:
            max_error = max(
                max_error, abs(error) if bound_status[j] == _FREE else -bound_status[j] * error
            )
    return max_error
