"""Tests of start types in the commitment, and of the costs that the host records."""

import numpy as np
import pytest

from gridplug.grid import CostCurve
from gridplug.grid.production import ProductionData, WarmStart
from tests.plugins.reserve.harnesses import NO_RESERVE, make_copper_plate, make_harness


def run_peaks(gap_h, horizon_h):
    """Run two peak hours, `gap_h` apart. Running the second unit between them costs 400 $/h."""
    grid = make_copper_plate([100, 100], [10, 50], 100, p_min_mw=[0, 10], startup_cost=[0, 1000])
    production = {
        "gen:1": ProductionData("Coal", CostCurve((1.0,), (5.0,))),
        "gen:2": ProductionData("Gas", None, (WarmStart(2, 0.3), WarmStart(4, 0.65))),
    }
    profile = [1.5, *np.linspace(0.5, 0.6, gap_h), 1.5]
    settings = NO_RESERVE | {"horizon_h": horizon_h}
    harness = make_harness(grid.replace(production=production), settings, profile=profile)
    harness.run(gap_h + 2)
    return harness.results


@pytest.mark.parametrize(("gap_h", "expected"), [(1, 300), (2, 650), (3, 650), (4, 1000)])
@pytest.mark.parametrize("is_single_plan", [True, False])
def test_start_cost_depends_on_time_off(gap_h, expected, is_single_plan):
    results = run_peaks(gap_h, gap_h + 2 if is_single_plan else gap_h + 1)
    assert results["dispatch/startup_cost"].tolist() == [0] * (gap_h + 1) + [expected]
    total_cost = results["dispatch/total_cost"]
    assert total_cost.sum() == pytest.approx(results["dispatch/energy_cost"].sum() + expected)
    first_plan_h, *_ = results["reserve/plans"]["hours"]
    plan_costs = results["reserve/plans"]["cost"]
    assert plan_costs.iloc[0] == pytest.approx(total_cost.iloc[:first_plan_h].sum())
    if not is_single_plan and gap_h == 1:
        assert plan_costs.iloc[1] == pytest.approx(2 * 3500 + expected)


def test_fuel_mix_and_emissions_are_recorded():
    results = run_peaks(1, 3)
    assert results["dispatch/fuel_mw"].iloc[0].to_dict() == pytest.approx({"Coal": 100, "Gas": 50})
    assert results["dispatch/co2_t"].tolist() == pytest.approx([105, 55, 105])
