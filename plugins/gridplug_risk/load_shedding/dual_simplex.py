"""The minimum load shedding LP, solved by dual simplex with row generation.

Most flow limits are inactive after an outage. A tableau row is generated, with one sparse solve,
only when its limit is violated, and a typical outage takes a few pivots.

Each variable has a convex piecewise linear cost with three segments between four breakpoints.
The variables, in index order, and their breakpoints are:

    bus injections    minimum output | initial value | maximum output | all load shed
    branch flows      -limit | -soft limit | soft limit | limit
    island balances   0 | 0 | 0 | 0

Shedding has slope 1. The other slopes are tiny, and break ties in favor of minimum redispatch.
"""

from typing import NamedTuple

import numpy as np

from gridplug.common.arrays import Bools, Floats, Ints
from gridplug.common.jit import compile_allocating, compile_inline, compile_nonallocating
from gridplug.grid.screening.incremental_outages import (
    IncrementalNetwork,
    compute_flows_into,
    compute_sensitivities_into,
)

FEASIBILITY_TOLERANCE_MW = 1e-7

_REDISPATCH_COST = 1e-10
_SOFT_LIMIT_COST = 1e-8
_MIN_PIVOT = 1e-8
_MAX_DRIFT_MW = 1e-5
_MAX_TABLEAU_ROWS = 1024


class SimplexState(NamedTuple):
    """The data, basis and solution of one LP. The arrays are reused across outages."""

    breakpoints: Floats
    """Shape (variables, 4)."""
    slopes: Floats
    """Shape (variables, 3)."""
    value: Floats
    position: Ints
    """The segment of a basic variable, or the breakpoint of a nonbasic variable."""
    nonbasic: Ints
    """The variable of each tableau column."""
    marginal_cost: Floats
    """Change in the cost of the basic variables per MW of each column."""
    basic: Ints
    """The bus of each tableau row."""
    tableau: Floats
    pivot_row: Floats
    ratios: Floats
    branch_weights: Floats
    """Scratch array that is zero between uses."""


def allocate_simplex(bus_count: int, branch_count: int) -> SimplexState:
    variable_count, row_count = 2 * bus_count + branch_count, min(bus_count, _MAX_TABLEAU_ROWS)
    # Distinct costs prevent ties between columns, and therefore cycling.
    tie_break = _REDISPATCH_COST * (1 + np.arange(bus_count) * 0.6180339887 % 1)
    slopes = np.tile([-_SOFT_LIMIT_COST, 0.0, _SOFT_LIMIT_COST], (variable_count, 1))
    slopes[:bus_count] = np.column_stack([-tie_break, tie_break, 1 + tie_break])
    return SimplexState(
        breakpoints=np.zeros((variable_count, 4)),
        slopes=slopes,
        value=np.zeros(variable_count),
        position=np.zeros(variable_count, np.int64),
        nonbasic=np.zeros(bus_count, np.int64),
        marginal_cost=np.zeros(bus_count),
        basic=np.zeros(row_count, np.int64),
        tableau=np.empty((row_count, bus_count)),
        pivot_row=np.zeros(bus_count),
        ratios=np.zeros(bus_count),
        branch_weights=np.zeros(branch_count),
    )


@compile_allocating
def minimize_shedding(
    lp: SimplexState, network: IncrementalNetwork, depth: int, island_count: int
) -> float:
    """Write the solution to `lp.value` and return a lower bound on shedding, or NaN on failure.

    The bound depends only on the final duals, so it is valid despite rounding in the tableau.
    """
    breakpoints, value, position, island = lp.breakpoints, lp.value, lp.position, network.island
    nonbasic, marginal_cost, pivot_row = lp.nonbasic, lp.marginal_cost, lp.pivot_row
    bus_count, branch_count = len(nonbasic), len(lp.branch_weights)
    first_island = bus_count + branch_count
    flows_mw = value[bus_count:first_island]
    for variable in range(len(position)):
        position[variable] = 1
    for bus in range(bus_count):
        nonbasic[bus], marginal_cost[bus], value[bus] = bus, 0.0, breakpoints[bus, 1]
    # Used only for flows, island balances and the buses in the tableau.
    is_nonbasic = np.zeros(first_island + island_count, np.bool_)
    row_count = 0 * depth  # a literal 0 would compile each callee twice

    for _ in range(200 + 4 * first_island):
        compute_flows_into(flows_mw, value, network, depth, 1.0)
        if branch_count and np.isnan(flows_mw[0]):
            return np.nan
        for variable in range(first_island, len(is_nonbasic)):
            value[variable] = 0.0
        for bus in range(bus_count):
            value[first_island + island[bus]] += value[bus]

        leaving, leaving_row, violation_mw = _select_leaving_variable(lp, is_nonbasic, row_count)
        if leaving < 0:
            return _compute_dual_bound(lp, network, depth)
        sign = 1 if value[leaving] > breakpoints[leaving, position[leaving] + 1] else -1
        violated_breakpoint = position[leaving] + (sign > 0)
        next_segment = _find_next_segment(breakpoints, leaving, violated_breakpoint, sign)
        max_step = np.inf
        if next_segment >= 0:
            max_step = abs(lp.slopes[leaving, next_segment] - lp.slopes[leaving, position[leaving]])

        _compute_pivot_row(lp, network, depth, leaving, leaving_row, row_count)
        step, column, segment = _run_ratio_test(lp, sign, violation_mw, max_step, row_count)
        if step == np.inf:
            return np.nan
        for j in range(bus_count):
            marginal_cost[j] += sign * step * pivot_row[j]
        if column < 0:  # the variable stays basic, in its next segment
            position[leaving] = next_segment
            continue

        entering = nonbasic[column]
        row_count = _pivot_tableau(lp, leaving, leaving_row, column, row_count)
        if row_count < 0:
            return np.nan
        marginal_cost[column] = -(lp.slopes[leaving, position[leaving]] + sign * step)
        nonbasic[column] = leaving
        position[leaving], position[entering] = violated_breakpoint, segment
        is_nonbasic[leaving], is_nonbasic[entering] = True, False
    return np.nan


@compile_nonallocating
def _select_leaving_variable(
    lp: SimplexState, is_nonbasic: Bools, row_count: int
) -> tuple[int, int, float]:
    """Pricing: return the basic variable furthest outside its segment, or -1 if none is.

    Also returns its tableau row (meaningful only for a bus) and its violation in MW.
    """
    breakpoints, value, position, basic = lp.breakpoints, lp.value, lp.position, lp.basic
    bus_count = len(lp.nonbasic)
    leaving, leaving_row, max_violation_mw = -1, -1, FEASIBILITY_TOLERANCE_MW
    for row in range(row_count + len(is_nonbasic) - bus_count):
        variable = basic[row] if row < row_count else bus_count + row - row_count
        if not is_nonbasic[variable]:
            segment = position[variable]
            low, high = breakpoints[variable, segment], breakpoints[variable, segment + 1]
            violation_mw = max(low - value[variable], value[variable] - high)
            if violation_mw > max_violation_mw:
                leaving, leaving_row, max_violation_mw = variable, row, violation_mw
    return leaving, leaving_row, max_violation_mw


@compile_nonallocating
def _compute_pivot_row(
    lp: SimplexState,
    network: IncrementalNetwork,
    depth: int,
    leaving: int,
    leaving_row: int,
    row_count: int,
) -> None:
    """Write `leaving` as a linear function of the nonbasic variables to `lp.pivot_row`."""
    pivot_row, tableau, nonbasic = lp.pivot_row, lp.tableau, lp.nonbasic
    bus_count, branch_count = len(nonbasic), len(lp.branch_weights)
    if leaving < bus_count:
        for j in range(bus_count):
            pivot_row[j] = tableau[leaving_row, j]
        return
    by_bus = lp.ratios  # unused until the ratio test
    if leaving < bus_count + branch_count:
        lp.branch_weights[leaving - bus_count] = 1.0
        compute_sensitivities_into(by_bus, lp.branch_weights, network, depth)
    else:
        for bus in range(bus_count):
            by_bus[bus] = network.island[bus] == leaving - bus_count - branch_count
    for j in range(bus_count):
        pivot_row[j] = by_bus[nonbasic[j]] if nonbasic[j] < bus_count else 0.0
    for row in range(row_count):
        coefficient = by_bus[lp.basic[row]]
        for j in range(bus_count):
            pivot_row[j] += coefficient * tableau[row, j]


@compile_nonallocating
def _run_ratio_test(
    lp: SimplexState, sign: int, violation_mw: float, max_step: float, row_count: int
) -> tuple[float, int, int]:
    """Run the bound-flipping ratio test until the flips have removed `violation_mw`.

    Returns the dual step, the entering column and its segment. The column is -1 if the step
    reaches `max_step`, and an infinite step means that the LP is infeasible.
    """
    breakpoints, slopes, value, position = lp.breakpoints, lp.slopes, lp.value, lp.position
    pivot_row, ratios, marginal_cost = lp.pivot_row, lp.ratios, lp.marginal_cost
    nonbasic, basic, tableau = lp.nonbasic, lp.basic, lp.tableau
    for j in range(len(nonbasic)):
        ratios[j] = _compute_ratio(
            breakpoints, slopes, position, nonbasic[j], sign * pivot_row[j], marginal_cost[j]
        )
    while True:
        column = int(np.argmin(ratios))
        step = min(ratios[column], max_step)
        if step == max_step:
            return step, -1, -1
        variable, pivot = nonbasic[column], pivot_row[column]
        direction = -1 if sign * pivot > 0 else 1
        segment = _find_next_segment(breakpoints, variable, position[variable], direction)
        length_mw = breakpoints[variable, segment + 1] - breakpoints[variable, segment]
        change_mw = min(length_mw, violation_mw / abs(pivot))
        value[variable] += direction * change_mw
        for row in range(row_count):
            value[basic[row]] += tableau[row, column] * direction * change_mw
        violation_mw -= abs(pivot) * change_mw
        if change_mw < length_mw or violation_mw < FEASIBILITY_TOLERANCE_MW / 2:
            return step, column, segment
        position[variable] = segment + (direction > 0)
        ratios[column] = _compute_ratio(
            breakpoints, slopes, position, variable, sign * pivot, marginal_cost[column]
        )


@compile_nonallocating
def _pivot_tableau(
    lp: SimplexState, leaving: int, leaving_row: int, column: int, row_count: int
) -> int:
    """Exchange `leaving` with the variable of `column`. Return the row count, or -1 on overflow."""
    pivot_row, tableau, basic = lp.pivot_row, lp.tableau, lp.basic
    bus_count, entering, pivot = len(pivot_row), lp.nonbasic[column], pivot_row[column]
    for j in range(bus_count):
        pivot_row[j] /= -pivot
    pivot_row[column] = 1 / pivot
    if leaving < bus_count:
        row_count -= 1
        basic[leaving_row] = basic[row_count]
        for j in range(bus_count):
            tableau[leaving_row, j] = tableau[row_count, j]
    for row in range(row_count):
        coefficient, tableau[row, column] = tableau[row, column], 0.0
        for j in range(bus_count):
            tableau[row, j] += coefficient * pivot_row[j]
    if entering < bus_count:
        if row_count == len(basic):
            return -1
        basic[row_count] = entering
        for j in range(bus_count):
            tableau[row_count, j] = pivot_row[j]
        row_count += 1
    return row_count


@compile_inline
def _find_next_segment(breakpoints: Floats, variable: int, start: int, direction: int) -> int:
    """Return the first nonempty segment from breakpoint `start` in `direction`, or -1."""
    segment = start if direction > 0 else start - 1
    while 0 <= segment < 3 and breakpoints[variable, segment + 1] <= breakpoints[variable, segment]:
        segment += direction
    return segment if segment < 3 else -1


@compile_inline
def _compute_ratio(
    breakpoints: Floats,
    slopes: Floats,
    position: Ints,
    variable: int,
    coefficient: float,
    marginal_cost: float,
) -> float:
    """Return the dual step at which the reduced cost of the nonbasic `variable` reaches zero."""
    ratio = np.inf
    if abs(coefficient) > _MIN_PIVOT:
        direction = -1 if coefficient > 0 else 1
        segment = _find_next_segment(breakpoints, variable, position[variable], direction)
        if segment >= 0:
            reduced_cost = direction * (slopes[variable, segment] + marginal_cost)
            ratio = max(reduced_cost, 0.0) / abs(coefficient)
    return ratio


@compile_nonallocating
def _compute_dual_bound(lp: SimplexState, network: IncrementalNetwork, depth: int) -> float:
    """Return the Lagrangian lower bound on shedding, or NaN if an active limit has drifted."""
    breakpoints, congestion_price, island_price = lp.breakpoints, lp.pivot_row, lp.ratios
    bus_count, branch_count = len(congestion_price), len(lp.branch_weights)
    for island in range(bus_count):
        island_price[island] = 0.0
    bound_mw = 0.0
    for column in range(bus_count):
        variable, dual = lp.nonbasic[column], lp.marginal_cost[column]
        if variable >= bus_count:
            if abs(lp.value[variable]) > breakpoints[variable, 3] + _MAX_DRIFT_MW:
                return np.nan
            bound_mw -= dual * lp.value[variable] + abs(dual) * breakpoints[variable, 3]
            if variable < bus_count + branch_count:
                lp.branch_weights[variable - bus_count] = dual
            else:
                island_price[variable - bus_count - branch_count] = dual
    compute_sensitivities_into(congestion_price, lp.branch_weights, network, depth)
    for bus in range(bus_count):
        price = congestion_price[bus] + island_price[network.island[bus]]
        low, high, all_shed = breakpoints[bus, 0], breakpoints[bus, 2], breakpoints[bus, 3]
        minimum = min(-price * low, -price * high, all_shed - high - price * all_shed)
        bound_mw += price * lp.value[bus] + minimum
    return bound_mw
