"""Dispatch of many load cases on one grid."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridplug import State
from gridplug.common.arrays import Bools, Floats, Ints
from gridplug.grid.screening.dispatch_limits import compute_overload_mw
from gridplug_dispatch.cost_segments import build_cost_segments
from gridplug_dispatch.dispatcher import Dispatcher, DualInitializer, LoadCases
from gridplug_dispatch.pricing import compute_lmps, detect_penalized_duals
from gridplug_dispatch.qp.warm_start_cache import WarmStartCache
from gridplug_dispatch.solution import OVERLOAD_TOLERANCE_MW, Solution
from gridplug_dispatch.surrogate.predictor import DispatchPredictor, build_features
from gridplug_dispatch.surrogate.warm_start import estimate_duals

# Keeps the flow matrix of one block within the CPU cache.
_MAX_BLOCK_VALUES = 100_000


class BatchSolution(NamedTuple):
    """Dispatch arrays with one row per load case."""

    p_mw: Floats
    lmp_blocks: list[tuple[slice | Ints, Callable[[], Floats]]]
    """Case indices, each with a function that computes their LMPs on demand. A later entry
    overrides an earlier one."""
    energy_cost: Floats
    status: NDArray[np.str_]
    overload_mw: Floats
    """Largest overload."""
    shed_mw: Floats
    certified: Bools
    """Whether the initial active set was optimal without a pivot."""


def solve_load_cases(
    state: State,
    load_mw: Floats,
    predictor: DispatchPredictor | None = None,
    scarcity_price: float | None = None,
) -> BatchSolution:
    """Dispatch `state` once for each row of `load_mw` (cases by loads).

    Each case starts from a predicted active set. `predictor` supplies it for the first block, and
    the cached duals of solved cases, which are more accurate, for all later blocks.
    """
    grid = state.grid
    case_count = len(load_mw)
    dispatcher = Dispatcher(scarcity_price)
    segments = build_cost_segments(state)
    batch = BatchSolution(
        p_mw=np.empty((case_count, len(grid.units))),
        lmp_blocks=[],
        energy_cost=np.empty(case_count),
        status=np.full(case_count, "secure", "U8"),
        overload_mw=np.zeros(case_count),
        shed_mw=np.zeros(case_count),
        certified=np.zeros(case_count, bool),
    )
    if predictor:
        training_constraints = predictor.get_training_constraints(state)[0]
        dispatcher.reset_constraints(
            training_constraints.select_subset(np.ones(len(training_constraints), bool))
        )
    constraints = dispatcher.prepare_constraints(state)
    cache = WarmStartCache()
    screen = constraints.screen
    needs_single_solve, needs_pricing_run = np.zeros((2, case_count), bool)
    max_block_size = _MAX_BLOCK_VALUES // max(len(grid.branches), 400)
    for block in _iter_blocks(case_count, 32 if predictor else 1, max_block_size):
        injection_mw, required_mw, deficit_mw = segments.compute_balance(
            state, _compute_bus_demands(state, load_mw[block])
        )
        case_indices: slice | Ints = block
        if deficit_mw.any():
            needs_single_solve[block] = deficit_mw.any(axis=1)
            balanced_cases = np.flatnonzero(~needs_single_solve[block])
            case_indices = block.start + balanced_cases
            injection_mw = injection_mw[balanced_cases]
            required_mw = required_mw[balanced_cases]
            if not len(balanced_cases):
                continue
        initialize_duals: DualInitializer | None = cache.select_duals if cache else None
        if predictor and not cache:
            initialize_duals = partial(
                estimate_duals,
                predictor.predict_outputs(build_features(state, load_mw[case_indices])),
                segments,
            )
        result = dispatcher.solve_stage(
            LoadCases(state, segments, injection_mw, required_mw), initialize_duals
        )
        certified = result.qp_solution.pivot_counts == 0
        cache.add_duals(
            result.problem, result.warm_start_y[~certified] if cache else result.warm_start_y
        )
        batch.p_mw[case_indices], batch.certified[case_indices] = result.p_mw, certified
        compute_block_lmps = partial(
            compute_lmps,
            state,
            screen.outages.dc,
            constraints.rows.per_bus,
            segments,
            result.qp_solution.y,
        )
        needs_pricing_run[case_indices] = detect_penalized_duals(state, segments, result)
        batch.lmp_blocks.append((case_indices, compute_block_lmps))
        batch.energy_cost[case_indices] = grid.units.costs.per_hour(result.p_mw) @ state.unit_on
        overload_mw = np.zeros(len(required_mw))
        np.maximum.at(
            overload_mw, result.overloads.case, compute_overload_mw(screen, result.overloads)
        )
        batch.overload_mw[case_indices] = np.where(
            overload_mw > OVERLOAD_TOLERANCE_MW, overload_mw, 0.0
        )
    batch.status[batch.overload_mw > 0] = "insecure"

    def solve_case(case_load_mw: Floats) -> Solution:
        return dispatcher.solve(state.replace(load_mw=case_load_mw))

    # These cases need shedding segments, unit outage rows, or lexicographic minimization.
    if screen.unit_outages is not None or segments.penalty.any():
        needs_single_solve |= batch.overload_mw > 0
    if screen.unit_outages is not None:
        for case in np.flatnonzero(~needs_single_solve):
            limits_mw = state.p_min_mw, state.p_max_mw
            pickup = screen.unit_outages.compute_pickup(batch.p_mw[case], *limits_mw)
            needs_single_solve[case] = pickup.deficit_mw.max() > OVERLOAD_TOLERANCE_MW
    needs_pricing_run = (needs_pricing_run | (batch.overload_mw > 0)) & ~needs_single_solve
    if needs_pricing_run.any():
        pricing_load_mw = load_mw[needs_pricing_run]
        batch.lmp_blocks.append(
            (
                np.flatnonzero(needs_pricing_run),
                lambda: np.array([solve_case(values_mw).lmp for values_mw in pricing_load_mw]),
            )
        )
    for case in np.flatnonzero(needs_single_solve):
        solution = solve_case(load_mw[case].copy())
        batch.p_mw[case], batch.certified[case] = solution.p_mw, False
        batch.lmp_blocks.append((slice(case, case + 1), solution.lmp.copy))
        batch.energy_cost[case], batch.status[case] = solution.energy_cost, solution.status
        batch.overload_mw[case] = max(
            (record["overload_mw"] for record in solution.list_overloads(1)), default=0.0
        )
        batch.shed_mw[case] = 0.0 if solution.shed_mw is None else solution.shed_mw.sum()
    return batch


def _iter_blocks(case_count: int, initial_size: int, max_size: int) -> Iterator[slice]:
    """Yield slices of doubling size. Early blocks generate most constraints and are re-solved."""
    start, size = 0, initial_size
    while start < case_count:
        yield slice(start, min(start + size, case_count))
        start, size = start + size, min(2 * size, max(max_size, 16))


def _compute_bus_demands(state: State, load_mw: Floats) -> Floats:
    """Return `state.demand_mw` for each row of `load_mw`, as cases by buses."""
    grid = state.grid
    bus_count, shunt_mw = len(grid.buses), grid.buses.shunt_mw * state.energized
    flat_indices = grid.loads.bus + bus_count * np.arange(len(load_mw))[:, None]
    return (
        np.bincount(flat_indices.ravel(), load_mw.ravel(), bus_count * len(load_mw)).reshape(
            -1, bus_count
        )
        + shunt_mw
    )
