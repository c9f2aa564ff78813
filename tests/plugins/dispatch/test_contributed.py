"""Tests of constraints from `on_constraints` in the dispatch."""

import numpy as np
import pytest

from gridplug import LinearConstraint, State, hookimpl
from gridplug.testing import Harness, make_grid
from gridplug_dispatch import Dispatcher
from tests.plugins.dispatch.grids import (
    build_corridor,
    build_meshed_grid,
    build_single_bus,
    build_state_with,
)
from tests.plugins.dispatch.reference import solve_full_lp


def solve_with(state, *constraints):
    return Dispatcher().solve(state, collect_constraints=lambda state, candidate: constraints)


class ExportLimit:
    @hookimpl
    def on_constraints(self):
        return [
            LinearConstraint("export", {"gen:1": 2.0}, upper=140),
            LinearConstraint("inactive", {"gen:2": 1.0}, lower=10),
        ]


def test_plugin_applies_constraint_and_reports_shadow_price():
    harness = Harness("dispatch", ExportLimit(), grid=build_corridor())
    dispatch = harness.step().dispatch
    assert dispatch.p_mw == pytest.approx([70, 80])
    assert dispatch.lmp == pytest.approx([30, 30])
    assert dispatch.shadow_prices == pytest.approx({"export": 10, "inactive": 0})
    assert harness.results["dispatch/constraints"].violation.tolist() == [0, 0]


def test_lazy_cuts_converge_to_nonlinear_limit():
    candidates = []

    def cut_circle(state, candidate):
        candidates.append(candidate)
        if candidate is None:
            return []
        first, second = candidate.p_mw[:2] / np.hypot(*candidate.p_mw[:2])
        return [LinearConstraint("radius", {"gen:1": first, "gen:2": second}, upper=50)]

    state = State.of(build_single_bus([10, 20, 50], 150))
    solution = Dispatcher().solve(state, collect_constraints=cut_circle)
    # The savings are 40 and 30 $/MWh, so the optimum on the circle is in that direction.
    assert solution.p_mw == pytest.approx([40, 30, 80], abs=0.1)
    assert solution.contributed_prices["radius"] == pytest.approx(50, rel=1e-3)
    assert solution.status == "secure"
    assert candidates[0] is None
    assert candidates[-1].p_mw.tolist() == solution.p_mw.tolist()


def test_callback_that_never_converges_gives_insecure_status():
    def tighten_constraints(state, candidate):
        upper = 100 if candidate is None else candidate.p_mw[0] - 0.01
        return [LinearConstraint("moving", {"gen:1": 1}, upper=upper)]

    solution = Dispatcher().solve(
        State.of(build_corridor()), collect_constraints=tighten_constraints
    )
    assert (solution.status, solution.violations) == ("insecure", pytest.approx({"moving": 0.01}))


def test_commitment_and_reserve_terms_are_constants():
    state = build_state_with(build_single_bus([10, 20], 100), reserve_up_mw=[0, 15])
    terms = {"gen:1": 1, ("gen:1", "committed"): -40, ("gen:2", "up_mw"): -1}
    assert solve_with(state, LinearConstraint("c", terms, 0, 0)).p_mw == pytest.approx([55, 45])
    solution = solve_with(state, LinearConstraint("c", {("gen:1", "committed"): 1}, lower=3))
    assert (solution.status, solution.violations) == ("insecure", {"c": 2})


def test_constraint_has_priority_over_reserve():
    state = build_state_with(build_single_bus([10, 20], 100), reserve_up_mw=[0, 80])
    solution = solve_with(state, LinearConstraint("c", {"gen:1": 1}, upper=50))
    assert (solution.status, solution.p_mw) == ("secure", pytest.approx([50, 50]))
    assert solution.contributed_prices == pytest.approx({"c": 10})


def test_branch_limit_has_priority_over_constraint():
    # The weak line carries only 0.0001 of the transfer, which no ratio of penalties would protect.
    lines = [(1, 2, 1e-4, np.inf), (1, 2, 1 - 1e-4, 0.01)]
    grid = make_grid(lines, [(1, 200, 10), (2, 200, 30)], {2: 150})
    state = State.of(grid.replace(listed_contingencies=()))
    solution = solve_with(state, LinearConstraint("c", {"gen:1": 1}, lower=130))
    assert solution.p_mw == pytest.approx([100, 50], abs=0.01)
    assert solution.violations == pytest.approx({"c": 30}, abs=0.01)
    assert (solution.status, solution.list_overloads()) == ("insecure", [])


def test_load_is_not_shed_for_constraint():
    state = State.of(build_single_bus([10, 20], 150))
    solution = solve_with(state, LinearConstraint("c", {"gen:1": 1}, upper=20))
    assert (solution.p_mw, solution.shed_mw) == (pytest.approx([50, 100]), None)
    assert solution.lmp == pytest.approx([20])


def test_solution_matches_full_lp_and_finite_differences():
    binding_count = 0
    for seed in range(8):
        rng, state = np.random.default_rng(seed), State.of(build_meshed_grid(seed)).scale_loads(0.5)
        p_mw, ids = Dispatcher().solve(state).p_mw, state.grid.units.ids
        rows = [(row, row @ p_mw - 2) for row in rng.normal(size=(2, len(ids)))]
        solution = solve_with(
            state,
            *(
                LinearConstraint(str(index), dict(zip(ids, row, strict=True)), upper=upper)
                for index, (row, upper) in enumerate(rows)
            ),
        )
        expected_cost = solve_full_lp(state, unit_rows=rows)
        assert solution.status == ("insecure" if expected_cost is None else "secure")
        if expected_cost is not None:
            slopes = state.grid.units.costs.slopes[:, 0]
            assert slopes @ solution.p_mw == pytest.approx(expected_cost, rel=1e-6)
            tightened = [(rows[0][0], rows[0][1] - 1e-3), rows[1]]
            expected_price = (solve_full_lp(state, unit_rows=tightened) - expected_cost) / 1e-3
            assert solution.contributed_prices["0"] == pytest.approx(expected_price, abs=1e-3)
            binding_count += expected_price > 0.01
    assert binding_count >= 2
