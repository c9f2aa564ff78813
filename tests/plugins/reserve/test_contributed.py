"""Tests of constraints from `on_constraints` in the commitment."""

import numpy as np
import pytest

from gridplug import LinearConstraint, hookimpl
from gridplug_reserve import ReservePlugin
from tests.plugins.reserve.harnesses import NO_RESERVE, make_copper_plate, make_harness


class Contributor:
    def __init__(self, generate):
        self.generate = generate

    @hookimpl
    def on_constraints(self, state, candidate):
        return self.generate(state, candidate)


def make_constrained_harness(generate, settings=NO_RESERVE, **options):
    grid = make_copper_plate(
        [200, 100, 100], [10, 30, 50], 150, p_min_mw=[0, 10, 10], startup_cost=[0, 50, 50]
    )
    return make_harness(grid, settings, Contributor(generate), **options)


def test_output_constraint_has_shadow_price():
    harness = make_constrained_harness(lambda *_: [LinearConstraint("c", {"gen:1": 2}, upper=200)])
    reserve = harness.step().reserve
    assert reserve.p_mw == pytest.approx([100, 50, 0])
    assert reserve.shadow_prices == pytest.approx({"c": 10})
    assert harness.results["reserve/constraints"].violation.tolist() == [0]


def test_commitment_constraint_is_exact_and_applies_by_hour():
    def require_inertia(state, candidate):
        terms = {("gen:2", "committed"): 4200.0, ("gen:3", "committed"): 4200.0}
        return [LinearConstraint("inertia", terms, lower=4200.1)] * int(state.load_mw.sum() < 100)

    harness = make_constrained_harness(require_inertia, profile=[1.0, 0.5, 1.0])
    assert [step.reserve.committed.sum() for step in harness.run(3)] == [1, 3, 1]
    assert harness.results["reserve/plans"]["why"].tolist() == ["day"]


@pytest.mark.parametrize(("variable", "price"), [("up_mw", 5), ("down_mw", 22)])
def test_reserve_constraint_is_applied(variable, price):
    harness = make_constrained_harness(
        lambda *_: [LinearConstraint("c", {("gen:2", variable): 1}, lower=25)]
    )
    reserve = harness.step().reserve
    assert getattr(reserve, variable)[1] == pytest.approx(25)
    assert reserve.shadow_prices == pytest.approx({"c": price})


def test_reserve_constraint_has_priority_over_rescheduling(monkeypatch):
    monkeypatch.setattr(ReservePlugin, "_compute_requirement_mw", lambda *_: 60.0)
    settings = {"mttf_h": 100}
    terms = {(f"gen:{number}", "up_mw"): 1 for number in (1, 2, 3)}
    harness = make_constrained_harness(
        lambda *_: [LinearConstraint("c", terms, upper=40)], settings
    )
    assert harness.step().reserve.up_mw.sum() == pytest.approx(40)


@pytest.mark.parametrize("settings", [NO_RESERVE, {"gap": 1e-6}])
def test_lazy_cuts_converge_in_each_hour(settings):
    def cut_circle(state, candidate):
        if candidate is None or np.hypot(*candidate.p_mw[:2]) <= 100 + 1e-3:
            return []
        first, second = candidate.p_mw[:2] / np.hypot(*candidate.p_mw[:2])
        return [LinearConstraint("radius", {"gen:1": first, "gen:2": second}, upper=100)]

    harness = make_constrained_harness(cut_circle, settings | {"horizon_h": 2}, profile=[1, 1.2])
    for step in harness.run(2):
        assert np.hypot(*step.reserve.p_mw[:2]) == pytest.approx(100, abs=2e-3)
        if settings is NO_RESERVE:  # the savings over the third unit are 40 and 20 $/MWh
            assert step.reserve.p_mw[0] == pytest.approx(200 / np.sqrt(5), abs=0.5)


def test_infeasible_constraint_is_relaxed_without_shedding():
    terms = {"gen:1": 1, "gen:2": 1, "gen:3": 1}
    harness = make_constrained_harness(lambda *_: [LinearConstraint("c", terms, upper=100)])
    assert harness.step().reserve.p_mw == pytest.approx([150, 0, 0])
    assert harness.results["reserve/constraints"].violation.tolist() == pytest.approx([50])
    assert any("contributed constraints" in note for note in harness.results.notes)


def test_constraint_of_actual_state_causes_replanning():
    def require_unit(state, candidate):
        constraint = LinearConstraint("c", {("gen:3", "committed"): 1}, lower=1)
        return [constraint] * int(state.load_mw.sum() > 155)

    harness = make_constrained_harness(require_unit, profile=[1.0, 1.01])
    assert [harness.step(scale).reserve.committed[2] for scale in (1, 1.05)] == [False, True]
    assert harness.results["reserve/plans"]["why"].tolist() == ["day", "constraint"]


def test_constraint_on_renewable_curtails_it():
    grid = make_copper_plate([200, 100], [30, 0], 150, renewable=[False, True])
    contributor = Contributor(lambda *_: [LinearConstraint("c", {"gen:2": 1}, upper=60)])
    reserve = make_harness(grid, NO_RESERVE, contributor).step().reserve
    assert reserve.p_mw == pytest.approx([90, 60])
    assert reserve.shadow_prices == pytest.approx({"c": 30})
