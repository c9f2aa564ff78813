"""Soft-constraint handling, continuation for hard problems, and the interior-point fallback."""

from typing import NamedTuple

import numpy as np

from gridplug import GridplugError
from gridplug.common.arrays import Bools, Floats, Ints
from gridplug_dispatch.qp.active_set import (
    FAILED,
    INFEASIBLE,
    OPTIMAL,
    QuadraticProgram,
    solve_cases,
)

_SLACK_TOLERANCE_MW = 1e-7
_MAX_PIVOTS_PER_ROW = 200

MAX_DIRECT_PIVOTS = 300
"""A solve that needs more pivots, plus 2 for each active row, restarts with smoothing."""
SMOOTHING_WIDTHS_MW = tuple(10.0**exponent for exponent in range(2, 9))
"""The move of a variable over which the proximal term raises its price by the highest cost."""


class InfeasibleQpError(GridplugError):
    """No values within the bounds satisfy the rows."""


class QpSolution(NamedTuple):
    """Primal values, duals and pivot counts, with one row per case."""

    x: Floats
    y: Floats
    pivot_counts: Ints


def solve_qp(problem: QuadraticProgram, segment_count: int, rhs: Floats, y: Floats) -> QpSolution:
    """Solve each row of `rhs` from the duals `y`, and write the next warm start to `y`.

    Variables after the first `segment_count` are penalized constraint slacks. No finite penalty
    distinguishes an expensive feasible problem from an infeasible one, so a case with nonzero slack
    is solved again with the slacks fixed at 0.
    """
    x, status, pivot_counts = _solve_with_fallback(problem, rhs, y)
    if status.any():
        raise InfeasibleQpError("The dispatch QP is infeasible, even with branch limits relaxed.")
    if x[:, segment_count:].max(initial=0.0) <= _SLACK_TOLERANCE_MW:
        return QpSolution(x, y, pivot_counts)
    cases = np.flatnonzero(x[:, segment_count:].max(axis=1) > _SLACK_TOLERANCE_MW)
    high, hard_y, y = problem.high.copy(), y[cases], y.copy()
    high[segment_count:] = 0.0
    hard_problem = problem._replace(high=high)
    is_undecided = ~_has_farkas_certificate(hard_problem, rhs[cases], hard_y)
    if is_undecided.any():
        cases, hard_y = cases[is_undecided], hard_y[is_undecided]
        hard_x, status, _ = _solve_with_fallback(hard_problem, rhs[cases], hard_y)
        is_feasible = status == OPTIMAL
        x[cases[is_feasible]], y[cases[is_feasible]] = hard_x[is_feasible], hard_y[is_feasible]
    return QpSolution(x, y, pivot_counts)


class Continuation:
    """Solves the QPs of one constraint-generation loop.

    If a solve is hard and many constraints are still missing, the following QPs are smoothed with
    each of `SMOOTHING_WIDTHS_MW`, so that few constraints remain to be found by exact solves.
    """

    def __init__(self) -> None:
        self._level, self._center = -1, np.empty(0)

    @property
    def is_exact(self) -> bool:
        return not 0 <= self._level < len(SMOOTHING_WIDTHS_MW)

    def solve_qp(
        self, problem: QuadraticProgram, segment_count: int, rhs: Floats, y: Floats
    ) -> QpSolution:
        if self.is_exact:
            return solve_qp(problem, segment_count, rhs, y)
        center = np.pad(self._center, (0, len(problem.cost) - len(self._center)))
        return _solve_smoothed_qp(problem, rhs, y, center, SMOOTHING_WIDTHS_MW[self._level])

    def advance_level(self, solution: QpSolution, has_many_violations: bool) -> None:
        if not (self.is_exact or has_many_violations):
            self._level, self._center = self._level + 1, solution.x[0]
        elif self._level < 0 and has_many_violations and len(solution.x) == 1:
            self._level += bool(solution.pivot_counts[0] > MAX_DIRECT_PIVOTS)


def _solve_smoothed_qp(
    problem: QuadraticProgram, rhs: Floats, y: Floats, center: Floats, width_mw: float
) -> QpSolution:
    """Solve `problem` with a proximal term around `center`, and write the duals to `y`.

    With linear costs and hundreds of violated rows, each dual ascends through every cost
    breakpoint with one pivot each. The added curvature lets one Newton step pass many of them.
    """
    curvature = max(np.abs(problem.cost).max(), 1.0) / width_mw
    smoothed = problem._replace(
        cost=problem.cost - curvature * center,
        inverse_curvature=1 / (1 / problem.inverse_curvature + curvature),
    )
    initial_y = y.copy()
    x, status, pivot_counts = solve_cases(*smoothed, rhs, y, _get_max_pivots(problem))
    y[status != OPTIMAL] = initial_y[status != OPTIMAL]
    return QpSolution(x, y, pivot_counts)


def _get_max_pivots(problem: QuadraticProgram) -> int:
    return _MAX_PIVOTS_PER_ROW * (len(problem.matrix) + 10)


def _has_farkas_certificate(problem: QuadraticProgram, rhs: Floats, y: Floats) -> Bools:
    """Return for each case whether `y` proves infeasibility by Farkas' lemma."""
    combined_row = y @ problem.matrix
    max_activity = (
        np.maximum(combined_row, 0.0) @ problem.high + np.minimum(combined_row, 0.0) @ problem.low
    )
    return np.vecdot(y, rhs) - max_activity > 1e-6 * np.abs(y).sum(axis=1)


def _solve_with_fallback(
    problem: QuadraticProgram, rhs: Floats, y: Floats
) -> tuple[Floats, Ints, Ints]:
    max_pivots, initial_y = _get_max_pivots(problem), y.copy()
    direct_pivots = min(max_pivots, MAX_DIRECT_PIVOTS + 2 * int(np.count_nonzero(y[0])))
    x, status, pivot_counts = solve_cases(*problem, rhs, y, direct_pivots)
    if status.max() < FAILED:
        return x, status, pivot_counts
    for case in np.flatnonzero(status == FAILED):
        block, center = slice(case, case + 1), np.zeros(x.shape[1])
        y[block] = initial_y[block]
        for width_mw in SMOOTHING_WIDTHS_MW:
            smoothed = _solve_smoothed_qp(problem, rhs[block], y[block], center, width_mw)
            center = smoothed.x[0]
            pivot_counts[block] += smoothed.pivot_counts
        x[block], status[block], counts = solve_cases(*problem, rhs[block], y[block], max_pivots)
        pivot_counts[block] += counts
        if status[case] == FAILED:
            x[case], y[case], status[case] = _solve_with_piqp(problem, rhs[case])
    return x, status, pivot_counts


def _solve_with_piqp(problem: QuadraticProgram, rhs: Floats) -> tuple[Floats, Floats, int]:
    """Solve one case with PIQP after the active-set method has failed."""
    import piqp
    from scipy.sparse import csc_matrix, diags

    matrix, equality_count, low, high, cost, inverse_curvature = problem
    solver = piqp.SparseSolver()
    solver.settings.eps_abs, solver.settings.eps_rel = 1e-8, 1e-12
    solver.settings.max_iter = 500
    solver.setup(
        P=diags(1 / inverse_curvature, format="csc"),
        c=cost,
        A=csc_matrix(matrix[:equality_count]),
        b=rhs[:equality_count],
        G=csc_matrix(matrix[equality_count:]),
        h_l=rhs[equality_count:],
        x_l=low,
        x_u=np.where(high > 1e9, np.inf, high),
    )
    status, result = solver.solve(), solver.result
    if status not in (piqp.PIQP_SOLVED, piqp.PIQP_PRIMAL_INFEASIBLE):
        raise GridplugError(f"The dispatch QP failed: PIQP returned status {status.name}.")
    y = np.concatenate([-result.y, np.where(result.z_l > 1e-7, result.z_l, 0.0)])
    return result.x.clip(low, high), y, OPTIMAL if status == piqp.PIQP_SOLVED else INFEASIBLE
