"""The duals that price a DC dispatch, and locational marginal prices."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from gridplug import State
from gridplug.common.arrays import Bools, Floats
from gridplug.grid import DcModel, Overloads
from gridplug.grid.screening.dispatch_limits import (
    compute_overload_mw,
    find_dispatch_overloads,
)
from gridplug_dispatch.constraint_set import ConstraintSet
from gridplug_dispatch.cost_segments import CostSegments, compute_penalties, select_priced_units
from gridplug_dispatch.qp.active_set import QuadraticProgram
from gridplug_dispatch.qp.builder import Rows, build_qp
from gridplug_dispatch.qp.pricing_run import select_minimum_norm_duals, solve_pricing_run
from gridplug_dispatch.qp.solver import QpSolution

_ACTIVE_TOLERANCE_MW = 1e-6
_MAX_DEGENERATE_OUTAGES = 8


class StageResult(NamedTuple):
    """The output of one constraint-generation loop. Arrays have one row per case."""

    problem: QuadraticProgram
    warm_start_y: Floats
    """Duals with overloads penalized, a better warm start than the final duals."""
    qp_solution: QpSolution
    slack_mw: dict[int, float]
    """Nonzero slack variables of the first case, by key."""
    flows_mw: Floats
    p_mw: Floats
    overloads: Overloads
    iterations: int
    state_rows: Rows | None
    """The rows of the `StateConstraints`, which are the last of `problem`."""


class PricingDuals(NamedTuple):
    constraints: ConstraintSet
    rows: Rows
    """The rows of `constraints`, then those of the `StateConstraints`."""
    y: Floats
    """The duals of the balances, then of `rows`."""


def compute_lmps(
    state: State, dc: DcModel, per_bus: Floats, segments: CostSegments, y: Floats
) -> Floats:
    """Return LMPs in $/MWh (cases by buses) from the duals `y` (cases by rows).

    The LMP is NaN in an island with no shedding, spill or adjustable priced unit.
    """
    island_count, is_priced = len(dc.reference), select_priced_units(state.grid.units)
    equality_count = island_count + len(dc.secondary_slack_buses)
    lmp = y.take(dc.island, 1) - y[:, equality_count:] @ per_bus
    if equality_count > island_count:
        lmp += y[:, island_count:equality_count] @ dc.secondary_slack_surplus[0]
    if island_count > 1 or not (len(segments.bus) and is_priced.all()):
        has_price = np.zeros(island_count, bool)
        has_price[dc.island[segments.bus[is_priced[segments.unit] | (segments.unit < 0)]]] = True
        lmp[:, ~has_price[dc.island]] = np.nan
    return lmp


def detect_penalized_duals(state: State, segments: CostSegments, result: StageResult) -> Bools:
    """Return for each case whether a penalty of `segments` may have determined its duals."""
    y = result.qp_solution.y
    if not segments.penalty.any():
        return np.zeros(len(y), bool)
    max_price = np.abs(y @ result.problem.matrix[:, : len(segments.bus)]).max(axis=1)
    return max_price > compute_penalties(state.grid.units).max_marginal_cost * (1 + 1e-6)


def compute_pricing_duals(
    state: State,
    constraints: ConstraintSet,
    segments: CostSegments,
    result: StageResult,
    scarcity_price: float,
) -> PricingDuals:
    """Return duals that contain no penalty and are independent of the warm start.

    Shed load is priced at `scarcity_price`, and spill at 0.
    """
    x, y = result.qp_solution.x[0], result.qp_solution.y[0]
    state_rows, segment_count = result.state_rows, len(segments.bus)
    equality_count, state_row_count = constraints.equality_count, 0
    if state_rows is not None:
        state_row_count = len(state_rows.rhs_mw)
    # Later solves may have appended constraints.
    solved_count = len(y) - equality_count - state_row_count
    if missing_count := len(constraints) - solved_count:
        y = np.insert(y, equality_count + solved_count, np.zeros(missing_count))
    has_penalties = bool(
        result.slack_mw
        or (segment_count and segments.unit[-1] < 0)
        or detect_penalized_duals(state, segments, result)[0]
    )
    balance_y, flow_y = y[:equality_count], y[equality_count : equality_count + len(constraints)]
    binding_keys = list(compress(constraints.keys, (flow_y > 0).tolist()))
    degenerate_keys = []
    if has_penalties or binding_keys:
        active_keys = constraints.list_keys(_find_active_limits(state, constraints, result))
        degenerate_keys = sorted(set(active_keys).difference(binding_keys))
    if not (has_penalties or degenerate_keys):
        return PricingDuals(constraints, constraints.rows.append_rows(state_rows), y)

    active = constraints.get_related_set((*binding_keys, *degenerate_keys))
    state_y = y[len(y) - state_row_count :]
    y = np.concatenate([balance_y, flow_y[flow_y > 0], np.zeros(len(degenerate_keys)), state_y])
    rows, dc = active.rows.append_rows(state_rows), constraints.screen.outages.dc
    is_active = np.concatenate([np.ones(len(y) - state_row_count, bool), state_y > 0])
    matrix = build_qp(dc, rows, segments, compute_penalties(state.grid.units))[0].matrix
    problem = QuadraticProgram(
        np.ascontiguousarray(matrix[is_active, :segment_count]),
        equality_count,
        segments.low,
        segments.high,
        segments.cost,
        segments.inverse_curvature,
    )
    if has_penalties:
        is_imbalance = segments.unit < 0
        # Shedding keeps a penalty sign although its price may exceed the penalty.
        price = np.where(segments.cost > 0, scarcity_price, 0.0)
        cost = np.where(is_imbalance, price + segments.cost, segments.cost)
        penalty = np.where(is_imbalance, segments.cost, segments.penalty)
        is_priced = is_imbalance | select_priced_units(state.grid.units)[segments.unit]
        y[is_active] = solve_pricing_run(
            problem._replace(cost=cost), x[:segment_count], penalty, is_priced
        )
    else:
        y[is_active] = select_minimum_norm_duals(problem, x[:segment_count], y[is_active])
    return PricingDuals(active, rows, y)


def _find_active_limits(state: State, constraints: ConstraintSet, result: StageResult) -> Overloads:
    """Return the limits that are reached, or that determine the overload of their branch."""
    screen = constraints.screen
    candidates = find_dispatch_overloads(
        screen, state, result.flows_mw[0], result.p_mw[0], 1 - 1e-5, _MAX_DEGENERATE_OUTAGES
    )
    excess_mw = compute_overload_mw(screen, candidates)
    if result.slack_mw:
        slack_keys = 2 * candidates.branch + (candidates.outage >= 0)
        max_excess_mw = np.zeros(2 * len(screen.normal_mw))
        np.maximum.at(max_excess_mw, slack_keys, excess_mw)
        excess_mw -= max_excess_mw[slack_keys]
    is_active = excess_mw > -_ACTIVE_TOLERANCE_MW
    if is_active.all():
        return candidates
    return Overloads._make([column[is_active] for column in candidates])
