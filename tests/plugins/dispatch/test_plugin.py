import tomllib
from importlib.resources import files

import numpy as np
import pytest

import gridplug
from gridplug.grid import Costs, Screen
from gridplug.testing import Harness, make_grid, triangle
from gridplug_dispatch import DispatchPlugin


def build_three_circuits():
    lines = [(1, 2, 0.1, 50)] * 3 + [(2, 3, 0.1, 999)]
    return make_grid(lines, [(1, 200, 10), (2, 200, 30)], {3: 150})


def test_plugin_records_prices_constraints_and_excluded_outages():
    harness = Harness("dispatch", grid=build_three_circuits())
    harness.step()
    harness.step(0.9)
    harness.step(outage="branch:1")
    results = harness.results
    assert results["dispatch/p_mw"]["gen:1"].tolist() == pytest.approx([100, 100, 50])
    assert results["dispatch/iterations"].tolist() == [2, 1, 2]
    assert results["dispatch/lmp_congestion"]["bus:1"].tolist() == pytest.approx([-20] * 3)
    assert set(results["dispatch/binding"].limit_mw) == {50}
    assert any("split the grid: branch:4" in note for note in results.notes)
    assert not harness.unsavable


def test_plugin_recovers_after_capacity_deficit():
    harness = Harness("dispatch", grid=build_three_circuits())
    for scale in (1, 100, 1):
        harness.step(scale)
    results = harness.results
    assert results["dispatch/status"].tolist() == ["secure", "short", "secure"]
    assert results["dispatch/shed_mw"].tolist() == pytest.approx([0, 14_600, 0])
    for key in ("dispatch/p_mw", "dispatch/lmp"):
        assert results[key].iloc[2].tolist() == pytest.approx(results[key].iloc[0].tolist())


def test_plugin_records_overloads_when_insecure():
    harness = Harness("dispatch", grid=triangle())
    harness.step()
    records = harness.results["dispatch/overloads"]
    assert sorted(
        zip(records.branch, records.outage, records.overload_mw.round(4), strict=True)
    ) == [
        ("branch:2", "branch:3", 50),
        ("branch:3", "branch:2", 50),
    ]


def test_plugin_applies_ramps_between_steps():
    grid = build_three_circuits()
    units = grid.units.replace(ramp_mw_per_min=np.array([1.0, np.inf]))
    harness = Harness("dispatch", grid=grid.replace(units=units), step="15min")
    for scale in (0.4, 1, 1, 1):
        harness.step(scale)
    assert harness.results["dispatch/p_mw"]["gen:1"].tolist() == pytest.approx([60, 75, 90, 100])


def test_plugin_notes_units_without_costs():
    grid = build_three_circuits()
    harness = Harness(
        "dispatch", grid=grid.replace(units=grid.units.replace(costs=Costs.from_curves([None] * 2)))
    )
    harness.step()
    assert any("no known cost" in note and "gen:2" in note for note in harness.results.notes)


def test_plugin_instance_is_reusable_across_runs():
    plugin = DispatchPlugin()
    for grid, status in ((build_three_circuits(), "secure"), (triangle(), "insecure")):
        harness = Harness(plugin, grid=grid)
        harness.step()
        assert harness.results["dispatch/status"].tolist() == [status]


def test_screening_scenario_gives_equal_dispatch_for_all_starts():
    results = gridplug.run("ieee118-screening")
    assert set(results["dispatch/status"]) == {"secure"}
    for name in ("cold", "learned"):
        assert np.allclose(results[f"{name}/p_mw"], results["dispatch/p_mw"], atol=1e-5)
    assert set(results["learned/start"]) == {"learned"}
    assert (results["learned/iterations"] == 1).all()
    assert results["cold/iterations"].mean() > 2


def test_screening_scenario_ratings_follow_documented_rule():
    state = gridplug.State.of(gridplug.read_grid("case118"))
    capacity_mw, outages = state.p_max_mw, Screen.of(state).outages
    p_mw = capacity_mw * state.demand_mw.sum() / capacity_mw.sum()
    flows = state.topology.dc.flows_mw(state.injection_mw(p_mw))
    non_islanding = set(range(len(outages.contingencies))) - set(outages.splitting)
    max_flows_mw = np.abs([flows, *(outages.flows_after(k, flows) for k in non_islanding)]).max(
        axis=0
    )
    text = (files("gridplug_scenarios") / "ieee118-screening.toml").read_text(encoding="utf-8")
    branch_settings = tomllib.loads(text)["grid"]["branches"]
    ratings = [branch_settings[name]["rating_mva"] for name in state.grid.branches.ids]
    expected = np.maximum(100, np.ceil(1.5 * max_flows_mw / 10) * 10)
    expected[state.grid.branches.ids.index("trafo:12")] = (
        300  # the exception documented in the file
    )
    assert ratings == expected.tolist()
