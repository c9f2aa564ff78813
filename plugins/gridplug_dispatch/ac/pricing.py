"""The pricing run of an AC dispatch, and marginal loss factors."""

from typing import NamedTuple

import numpy as np

from gridplug.common.arrays import Floats
from gridplug.powerflow.sensitivities import Quantity, SolvedCases, compute_sensitivities
from gridplug_dispatch.ac.formulation import Formulation
from gridplug_dispatch.ac.interior_point import Iterate, Strategy, solve_program
from gridplug_dispatch.ac.program import ANGLE_LIMIT, Program
from gridplug_dispatch.ac.subproblem import Optimum

# A relaxed limit is left this far (in per unit) beyond the dispatch, so that it has an interior.
_RELAXATION = 1e-4
_MIN_EXCESS = 1e-6
_STRATEGIES = ((True, Strategy(1e-2, 60)), (False, Strategy(10.0, 150, min_centering=0.2)))


class Duals(NamedTuple):
    """Prices in $/MWh."""

    lmp: Floats
    """By bus; NaN in an island where no unit with a cost can move, and nothing is shed."""
    branch_limits: Floats
    rows: Floats


def compute_duals(formulation: Formulation, optimum: Optimum, scarcity_price: float) -> Duals:
    """Return the duals of `optimum`, or those of a pricing run if a penalty may have set them."""
    state, model, variables = formulation.state, formulation.model, formulation.variables
    iterate: Iterate | None = optimum.iterate
    if _has_penalized_duals(formulation, optimum):
        iterate = _solve_pricing_run(formulation, optimum, scarcity_price / formulation.price_scale)
    x, duals = optimum.iterate.x * np.nan, optimum.iterate.pairs[1] * np.nan
    if iterate is not None:
        x, duals = iterate.x, iterate.pairs[1]
    rows = duals[len(duals) - len(optimum.rows.group) :]
    # Demand enters the post-contingency rows as well as the intact balance.
    lmp = x[2 : formulation.bus_entries : 4] - rows @ optimum.rows.by_injection.real
    lmp = lmp[state.grid.buses.node] - formulation.loss_price
    end, segment_count = formulation.reactive_end, len(formulation.is_priced)
    is_lost = optimum.x[formulation.bus_entries + end :] > _MIN_EXCESS
    buses = np.append(
        variables.bus[:segment_count][formulation.is_priced], variables.bus[end:][is_lost]
    )
    lmp[~state.topology.find_connected_buses(buses)] = np.nan
    scale = formulation.price_scale
    return Duals(lmp * scale, duals[: len(model.branches.limit)] * scale, rows * scale)


def _has_penalized_duals(formulation: Formulation, optimum: Optimum) -> bool:
    segments, variables, iterate = formulation.segments, formulation.variables, optimum.iterate
    if not formulation.is_priced.any() and not formulation.allows_shedding:
        return False
    count, values = len(segments.unit), iterate.x[formulation.bus_entries :]
    # A penalized segment at the bound on its unpenalized side does not affect prices.
    used = np.where(
        segments.penalty > 0,
        values[:count] - variables.low[:count],
        variables.high[:count] - values[:count],
    )
    return bool(
        formulation.surplus_price.any()
        or (used[segments.penalty != 0] > _MIN_EXCESS).any()
        or (values[formulation.reactive_end :] > _MIN_EXCESS).any()
        or iterate.pairs[2].max() > _MIN_EXCESS
    )


def _solve_pricing_run(
    formulation: Formulation, optimum: Optimum, scarcity: float
) -> Iterate | None:
    program = _build_pricing_program(formulation, optimum, scarcity)
    x = optimum.iterate.x.copy()
    x[len(optimum.x) :] = 0.0
    x[: formulation.bus_entries].reshape(-1, 4)[:, 2:] = 1.0, 0.0
    duals = np.zeros(len(program.penalty))
    duals[len(optimum.network_duals) : len(duals) - len(optimum.rows.group)] = np.nan
    for is_warm, strategy in _STRATEGIES:
        iterate = solve_program(program, x, duals if is_warm else None, strategy)
        if iterate.converged:
            return iterate
    return None


def _build_pricing_program(formulation: Formulation, optimum: Optimum, scarcity: float) -> Program:
    """Return the program without penalties, in which the dispatch's violations are allowed.

    Reserve and schedules may be used only as far as in the dispatch. Shed load and further
    violations cost `scarcity`, and spill is free.
    """
    program, (x, pairs, _, _), start = optimum.program, optimum.iterate, formulation.bus_entries
    terms, segments, branches, rows = (
        program.terms,
        formulation.segments,
        program.branches,
        program.rows,
    )
    count, limit_count = len(segments.unit), len(branches.limit)
    allowance = np.where(pairs[2] > _MIN_EXCESS, pairs[2] + _RELAXATION, 0.0)
    bound = terms.bound + allowance[limit_count : limit_count + len(terms.bound)]
    limit = branches.limit + allowance[:limit_count]
    is_flow = branches.limit_type != ANGLE_LIMIT
    limit[is_flow] = np.sqrt(branches.limit * (2 * limit - branches.limit))[is_flow]

    cost, direction = terms.cost.copy(), np.zeros(len(x))
    cost[start : start + count] -= segments.penalty / formulation.price_scale
    cost[start : len(optimum.x)] -= formulation.surplus_price
    direction[start : start + count] = np.sign(segments.penalty)
    imbalance = slice(start + formulation.reactive_end, len(optimum.x))
    is_shed = formulation.variables.injection[formulation.reactive_end :].real > 0
    cost[imbalance], direction[imbalance] = (
        np.where(is_shed, scarcity + formulation.loss_price, 0.0),
        1.0,
    )
    index, sign = terms.bound_index, terms.bound_sign
    is_limited = direction[index] == sign
    bound[is_limited] = np.minimum(bound, sign * x[index] + _RELAXATION)[is_limited]
    # An unpriced unit stays where it is.
    is_held = np.zeros(len(x), bool)
    is_held[start : start + count] = ~formulation.is_priced
    bound[is_held[index]] = np.minimum(bound, sign * x[index] + _RELAXATION / 100)[is_held[index]]

    excess = np.zeros(len(x))
    excess[len(optimum.x) :] = np.where(x > _MIN_EXCESS, x + _RELAXATION, 0.0)[len(optimum.x) :]
    ratio = scarcity / formulation.penalty
    cost[len(optimum.x) :] *= ratio
    penalty = program.penalty.copy()
    penalty[: len(optimum.network_duals)] *= ratio
    # The rows hold only near the dispatch, but the proximal terms must not carry penalties.
    proximal, model = terms.proximal.copy(), formulation.model
    ends = x[:start].reshape(-1, 4)[branches.buses, :2]
    proximal[:, 1::2] = ends[:, 0] - ends[:, 1]
    proximal[:, ::2] = np.minimum(proximal[:, ::2], 0.01 * model.series_admittance[:, None])
    return program._replace(
        branches=branches._replace(limit=limit),
        terms=terms._replace(cost=cost, bound=bound, proximal=proximal),
        rows=rows._replace(bound=rows.bound - rows.matrix @ excess[rows.columns]),
        penalty=penalty,
    )


def compute_supply_factors(formulation: Formulation, x: Floats) -> Floats:
    """Return the generation at each island's reference that supplies 1 MW more at each bus."""
    model, state = formulation.model, formulation.state
    grid, bus_count = state.grid, len(model.shunt)
    vm_pu, is_regulated = np.full(bus_count, np.nan), np.zeros(bus_count, bool)
    vm_pu[model.live_buses], is_regulated[model.regulating_buses] = (
        x[4 * model.live_buses + 1],
        True,
    )
    references = model.bus_types.reference_bus[model.bus_types.reference_bus >= 0]
    columns = (
        np.zeros(len(grid.branches), bool),
        vm_pu,
        x[: formulation.bus_entries : 4],
        state.topology.island,
        is_regulated,
        np.zeros(bus_count, bool),
        np.zeros(bus_count),
        np.zeros(bus_count, bool),
    )
    requests = np.array([(0, Quantity.IMBALANCE, bus) for bus in references], np.int64)
    by_injection, _ = compute_sensitivities(
        model.pattern,
        model.network,
        grid.branches,
        formulation.load * (model.base_mva / grid.base_mva),
        SolvedCases._make(column[None] for column in columns),
        requests.reshape(-1, 3),
    )
    return np.where(state.energized, -by_injection.real.sum(axis=0)[grid.buses.node], 1.0)
