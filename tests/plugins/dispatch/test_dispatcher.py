"""Tests of `Dispatcher` against the full LP on random grids."""

import numpy as np
import pytest

from gridplug import State
from gridplug.grid import Contingency, CostCurve, Costs, Screen
from gridplug.testing import make_grid
from gridplug_dispatch import Dispatcher, dispatcher
from gridplug_dispatch.constraint_set import ConstraintSet
from gridplug_dispatch.cost_segments import compute_penalties
from gridplug_dispatch.qp import active_set, solver
from tests.grid.networks import make_random_grid
from tests.plugins.dispatch.grids import build_meshed_grid
from tests.plugins.dispatch.reference import compute_branch_overloads, solve_full_lp


def assert_optimal(state, solution):
    """Check first-order optimality with one LP, which is sufficient for any convex cost."""
    costs, p_mw = state.grid.units.costs, solution.p_mw
    slopes = costs.slopes[:, 0] + 2 * costs.quadratic * p_mw
    assert p_mw.sum() == pytest.approx(state.demand_mw.sum(), abs=1e-6)
    assert (p_mw >= state.p_min_mw - 1e-9).all()
    assert (p_mw <= state.p_max_mw + 1e-9).all()
    overload_mw, secure_cost = compute_branch_overloads(state, p_mw), solve_full_lp(state, slopes)
    assert solution.status == ("insecure" if secure_cost is None else "secure")
    if secure_cost is not None:
        assert overload_mw.max() < 1e-5
        assert slopes @ p_mw == pytest.approx(secure_cost, rel=1e-6)
    else:
        prices = compute_penalties(state.grid.units)
        penalties = prices.overload, prices.contingency_overload
        min_cost = solve_full_lp(state, slopes, penalties)
        assert slopes @ p_mw + overload_mw.sum(axis=1) @ penalties == pytest.approx(
            min_cost, rel=1e-6
        )


def sample_states(grid, seed, count):
    rng = np.random.default_rng(seed)
    shape = count, len(grid.loads)
    factors = rng.uniform(0.5, 1.3, (count, 1)) * rng.uniform(0.6, 1.4, shape)
    return [State.of(grid, load_mw=load_mw) for load_mw in grid.loads.p_mw * factors]


@pytest.mark.parametrize("quadratic", [0.0, 0.5, 1.0])
def test_solve_is_optimal_with_warm_start(quadratic):
    statuses = set()
    for seed in range(5):
        warm = Dispatcher()
        for state in sample_states(build_meshed_grid(seed, quadratic=quadratic), seed, 3):
            solution = warm.solve(state)
            assert_optimal(state, solution)
            statuses.add(solution.status)
    assert statuses == {"secure", "insecure"}


@pytest.mark.parametrize("seed", range(4))
def test_solve_is_optimal_with_double_and_unit_outages(seed):
    contingencies = [Contingency(f"pair {k}", (k, k + 9)) for k in range(8)]
    contingencies += [Contingency(f"unit {k}", (), (k,)) for k in range(6)]
    contingencies += [Contingency("unit and line", (12,), (0,))]
    grid = build_meshed_grid(seed).replace(listed_contingencies=tuple(contingencies))
    # No unit reaches its limit during pickup, so the problem is an LP.
    state = State.of(grid.replace(units=grid.units.replace(p_max_mw=100 * grid.units.p_max_mw)))
    model = Dispatcher()
    assert_optimal(state, model.solve(state))


@pytest.mark.parametrize("seed", range(6))
def test_solve_breaks_cost_ties_independently_of_warm_start(seed, monkeypatch):
    monkeypatch.setattr(dispatcher, "_MIN_PRUNE_THRESHOLD", 2)  # also exercises pruning
    grid = build_meshed_grid(seed)
    costs = Costs.from_curves([CostCurve((20.0 + 10 * (unit % 2),)) for unit in range(6)])
    warm = Dispatcher()
    for state in sample_states(grid.replace(units=grid.units.replace(costs=costs)), seed, 30):
        assert warm.solve(state).p_mw == pytest.approx(Dispatcher().solve(state).p_mw, abs=2e-3)


def test_shadow_prices_of_degenerate_constraints_are_equal():
    # Two series lines with no injection between them, in parallel with a third.
    lines = [(1, 2, 0.1, 100), (2, 3, 0.1, 100), (1, 3, 0.2, 100)]
    grid = make_grid(lines, [(1, 200, 10), (3, 200, 30)], {3: 150})
    state, solutions = State.of(grid), []
    active = Screen.of(state).overloads(Dispatcher().solve(state).flows_mw, share=0.99)
    keys = ConstraintSet(Screen.of(state)).find_missing_keys(active)
    assert len(keys) == 4
    for key in keys:
        constraints, model = ConstraintSet(Screen.of(state)), Dispatcher()
        constraints.add_keys([key])
        model.reset_constraints(constraints)
        solutions.append(model.solve(state))
    for solution in solutions:
        assert solution.lmp == pytest.approx([10, 20, 30])
        assert [
            record["shadow_price"] for record in solution.list_binding_constraints()
        ] == pytest.approx([5] * 4)


def test_solve_is_optimal_with_factorization_updates():
    grid = make_random_grid(
        3, buses=45, loops=25, units=40, rating=(8, 30), quadratic=0.3, irregular=False
    )
    state = State.of(grid)
    solution = Dispatcher().solve(state)
    assert np.count_nonzero(solution.shadow_prices) > 2 * active_set._MIN_ROWS_FOR_UPDATE
    assert_optimal(state, solution)


@pytest.mark.parametrize("seed", range(4))
def test_lmp_equals_finite_difference_of_cost(seed):
    grid = build_meshed_grid(seed, quadratic=0.5)
    states = (State.of(grid, load_mw=grid.loads.p_mw * k) for k in np.linspace(1.3, 0.1, 13))
    state = next(
        candidate for candidate in states if Dispatcher().solve(candidate).status == "secure"
    )
    solution = Dispatcher().solve(state)
    for bus, increment_mw in enumerate(1e-3 * np.eye(len(grid.buses))):
        perturbed = Dispatcher().solve(State.of(grid, load_mw=state.load_mw + increment_mw))
        marginal_cost = (perturbed.energy_cost - solution.energy_cost) / 1e-3
        assert solution.lmp[bus] == pytest.approx(marginal_cost, abs=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_solve_falls_back_to_piqp_at_pivot_limit(seed, monkeypatch):
    monkeypatch.setattr(solver, "_MAX_PIVOTS_PER_ROW", 0)
    state, model = State.of(build_meshed_grid(seed, quadratic=0.5)), Dispatcher()
    assert_optimal(state, model.solve(state))


@pytest.mark.parametrize("seed", [0, 2, 3])
def test_solve_is_optimal_after_smoothing(seed, monkeypatch):
    monkeypatch.setattr(solver, "MAX_DIRECT_PIVOTS", 0)
    monkeypatch.setattr(solver, "_solve_with_piqp", None)
    monkeypatch.setattr(dispatcher, "_MAX_NEW_CONSTRAINTS", 1)
    state = State.of(build_meshed_grid(seed)).scale_loads(1.2)
    solution = Dispatcher().solve(state)
    assert solution.iterations > len(solver.SMOOTHING_WIDTHS_MW)
    assert_optimal(state, solution)
