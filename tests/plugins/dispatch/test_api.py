"""Tests of `solve` against hand calculations."""

import numpy as np
import pytest

from gridplug import GridplugError, InputError
from gridplug.grid import Buses, Contingency, CostCurve, Costs
from gridplug.testing import make_grid, triangle
from gridplug_dispatch import solve
from tests.plugins.dispatch.grids import (
    build_corridor,
    build_single_bus,
    build_state_with,
    replace_columns,
)

INF = np.inf


def test_solve_limits_transfer_to_one_circuit():
    result = solve(build_corridor())
    assert result.status == "secure"
    assert result.p_mw.to_dict() == pytest.approx({"gen:1": 100, "gen:2": 50})
    assert result.lmp.to_dict() == pytest.approx({"bus:1": 10, "bus:2": 30})
    assert result.lmp_congestion.tolist() == pytest.approx([-20, 0], abs=1e-5)
    assert result.energy_cost == pytest.approx(2500)
    assert result.binding.shadow_price.tolist() == pytest.approx([10, 10])
    assert result.overloads.empty


def test_solve_applies_scales_and_contingencies():
    assert solve(build_corridor(), rating_scale=1.2).p_mw.tolist() == pytest.approx([120, 30])
    assert solve(build_corridor(), load_scale=0.5).p_mw.tolist() == pytest.approx([75, 0])
    assert solve(build_corridor(), contingencies="none").p_mw.tolist() == pytest.approx([150, 0])
    with pytest.raises(InputError, match="rating_scale"):
        solve(build_corridor(), rating_scale=0)


def test_solve_applies_normal_and_emergency_ratings():
    grid = replace_columns(build_corridor(190), "branches", emergency_mva=[130.0, 130.0])
    assert solve(grid).p_mw["gen:1"] == pytest.approx(130)
    assert solve(replace_columns(grid, "branches", rating_mva=[60.0, 60.0])).p_mw[
        "gen:1"
    ] == pytest.approx(120)


def test_solve_ignores_unrated_branch():
    assert solve(build_corridor(rating=INF)).p_mw.tolist() == pytest.approx([150, 0])


def test_solve_lists_overloads_when_insecure():
    result = solve(triangle())
    assert result.status == "insecure"
    overload_by_pair = result.overloads.set_index(["branch", "outage"]).overload_mw.to_dict()
    assert overload_by_pair == pytest.approx(
        {("branch:2", "branch:3"): 50, ("branch:3", "branch:2"): 50}
    )
    assert result.p_mw.tolist() == pytest.approx([100, 50])


def test_solve_prefers_secure_dispatch_at_any_shadow_price():
    # The weak line carries 0.0001 of the transfer, so 0.0001 MW of its rating is worth 20 $/h.
    lines = [(1, 2, 1e-4, INF), (1, 2, 1 - 1e-4, 0.01)]
    result = solve(make_grid(lines, [(1, 200, 10), (2, 200, 30)], {2: 150}), contingencies="none")
    assert result.status == "secure"
    assert result.p_mw.tolist() == pytest.approx([100, 50])
    assert result.binding.shadow_price.tolist() == pytest.approx([200_000])


def test_solve_accepts_unordered_bus_numbers():
    lines = [(10, 7, 0.1, 100.0), (10, 9533, 0.1, 100.0), (7, 9533, 0.1, 100.0)]
    grid = make_grid(lines, [(10, 200.0, 10.0), (7, 200.0, 30.0)], {9533: 180.0})
    result = solve(grid, contingencies="none")
    assert result.p_mw.tolist() == pytest.approx([120, 60])
    assert result.lmp.to_dict() == pytest.approx({"bus:10": 10, "bus:7": 30, "bus:9533": 50})


def test_solve_excludes_islanding_outage():
    lines = [(1, 2, 0.1, 100), (1, 2, 0.1, 100), (2, 3, 0.1, 60)]
    result = solve(make_grid(lines, [(1, 200, 10)], {3: 50}))
    assert (result.status, result.left_out) == ("secure", ["branch:3"])


def test_solve_balances_islands_and_sheds_disconnected_load():
    lines = [(1, 2, 0.1, 99), (2, 3, 0.1, 99), (3, 4, 0.1, 99), (4, 5, 0.1, 99)]
    grid = make_grid(lines, [(1, 200, 10), (3, 200, 30)], {2: 10, 4: 20, 5: 5})
    result = solve(replace_columns(grid, "branches", in_service=[True, False, True, False]))
    assert result.status == "short"
    assert result.p_mw.tolist() == pytest.approx([10, 20])
    assert result.shed_mw.tolist() == pytest.approx([0, 0, 5])
    assert result.lmp.tolist() == pytest.approx([10, 10, 30, 30, np.nan], nan_ok=True)


def test_solve_excludes_out_of_service_elements():
    units = [(1, 200, CostCurve.from_polynomial(500, 1)), (1, 200, 10), (2, 200, 30)]
    grid = make_grid([(1, 2, 0.1, 40)] * 3, units, {2: 100})
    grid = replace_columns(grid, "units", in_service=[False, True, True])
    result = solve(replace_columns(grid, "branches", in_service=[False, True, True]))
    assert result.p_mw.tolist() == pytest.approx([0, 40, 60])
    assert result.energy_cost == pytest.approx(2200)


def test_solve_gives_joined_buses_equal_lmp():
    grid = make_grid([(1, 2, 0.1, 100)] * 2, [(1, 200, 10), (2, 200, 30)], {2: 100, 3: 50})
    result = solve(grid.replace(buses=Buses(ids=grid.buses.ids, node=np.array([0, 1, 1]))))
    assert result.p_mw.tolist() == pytest.approx([100, 50])
    assert result.lmp.tolist() == pytest.approx([10, 30, 30])


def test_solve_outages_one_circuit_of_double_line():
    result = solve(replace_columns(build_corridor(), "branches", ids=("line:0#1", "line:0#2")))
    assert result.p_mw.tolist() == pytest.approx([100, 50])


def test_solve_includes_phase_shifter_loop_flow():
    grid = replace_columns(build_corridor(), "branches", shift_deg=[0.0, 10.0])
    loop_mw = 100 * np.radians(10) / 0.2
    assert solve(grid).p_mw["gen:1"] == pytest.approx(2 * (100 - loop_mw))


def test_solve_secures_double_and_unit_outages():
    grid = make_grid([(1, 2, 0.1, 60)] * 3, [(1, 200, 10), (2, 200, 30), (2, 100, 18)], {2: 150})
    double = Contingency("tower", (0, 1))
    assert solve(grid, contingencies=[double]).p_mw.tolist() == pytest.approx([60, 0, 90])
    # Units 1 and 2 each replace half of unit 3, so p1 + p3 / 2 <= 3 * 40.
    result = solve(grid, rating_scale=2 / 3, contingencies=[Contingency("unit", (), (2,))])
    assert result.p_mw.tolist() == pytest.approx([90, 0, 60])


def test_solve_equalizes_quadratic_marginal_costs():
    result = solve(
        build_single_bus(
            [CostCurve.from_polynomial(7, 10, 0.1), CostCurve.from_polynomial(0, 14, 0.05)], 100
        )
    )
    assert result.p_mw.tolist() == pytest.approx([140 / 3, 160 / 3])
    assert result.lmp["bus:1"] == pytest.approx(10 + 28 / 3)


def test_solve_accepts_mixed_cost_curves():
    four_points = CostCurve.from_points(
        [0, 20, 60, 100], [0, 200, 1000, 2600]
    )  # 10, 20, then 40 $/MWh
    two_points = CostCurve.from_points([0, 100], [50, 3050])
    result = solve(
        build_single_bus([four_points, two_points, CostCurve.from_polynomial(0, 25, 0.1, 0)], 110)
    )
    assert result.p_mw.tolist() == pytest.approx([60, 25, 25])
    assert result.energy_cost == pytest.approx(1000 + 800 + 687.5)


def test_solve_loads_equal_cost_units_in_proportion_to_range():
    grid = replace_columns(
        build_single_bus([20, 20, 50], 120), "units", p_max_mw=[100.0, 300.0, 100.0]
    )
    assert solve(grid).p_mw.tolist() == pytest.approx([30, 90, 0])


def test_solve_includes_negative_loads_negative_minimums_and_shunts():
    grid = make_grid([(1, 2, -0.1, 999)], [(1, 100, 10), (2, 0, 40)], {1: -20, 2: 50})
    grid = replace_columns(
        replace_columns(grid, "units", p_min_mw=[0.0, -30.0]), "buses", shunt_mw=[0.0, 4.0]
    )
    assert solve(grid).p_mw.tolist() == pytest.approx([64, -30])


def test_solve_applies_ramps_except_to_starting_unit():
    grid = replace_columns(
        build_single_bus([10, 20, 30], 150), "units", ramp_mw_per_min=[0.25, 0.25, 0.25]
    )
    assert solve(
        build_state_with(grid, previous_mw=[40, np.nan, 50])
    ).p_mw.tolist() == pytest.approx([55, 60, 35])


def test_solve_prioritizes_output_limit_over_ramp():
    grid = replace_columns(build_single_bus([0, 20], 100), "units", ramp_mw_per_min=[0.1, INF])
    state = build_state_with(grid, previous_mw=[90, 10], p_max_mw=[30, 100])
    assert solve(state).p_mw.tolist() == pytest.approx([30, 70])


def test_solve_preserves_reserve_when_feasible():
    state = build_state_with(
        build_single_bus([10, 20, 30], 150), reserve_up_mw=[25, 0, 0], reserve_down_mw=[0, 0, 15]
    )
    assert solve(state).p_mw.tolist() == pytest.approx([75, 60, 15])


def test_solve_uses_reserve_before_shedding_or_overloading():
    low_capacity = solve(build_state_with(build_single_bus([10, 20], 190), reserve_up_mw=[30, 30]))
    assert (low_capacity.status, low_capacity.p_mw.tolist()) == ("secure", pytest.approx([100, 90]))
    congested = solve(build_state_with(build_corridor(), reserve_up_mw=[0, 180]))
    assert (congested.status, congested.p_mw.tolist()) == ("secure", pytest.approx([100, 50]))


def test_solve_uses_only_effective_reserve_when_insecure():
    # Each MW of unit 2 relieves the weak line by 0.01 MW, which cannot remove the overload.
    lines = [(1, 2, 0.01, INF), (1, 2, 0.99, 0.5)]
    grid = make_grid(lines, [(1, 100, 10), (2, 50, 30), (1, 100, 20)], {2: 150})
    result = solve(build_state_with(grid, reserve_up_mw=[40, 20, 0]), contingencies="none")
    assert result.status == "insecure"
    assert result.p_mw.tolist() == pytest.approx([60, 50, 40], abs=1e-4)


def test_solve_sheds_minimum_of_positive_loads():
    lines = [(1, 2, 0.1, 999), (2, 3, 0.1, 999)]
    result = solve(make_grid(lines, [(1, 100, 10)], {1: -20, 2: 50, 3: 100}))
    assert (result.status, result.p_mw["gen:1"]) == ("short", 100)
    assert result.shed_mw.tolist() == pytest.approx([0, 10, 20])


def test_solve_places_shedding_to_relieve_overload():
    result = solve(make_grid([(1, 2, 0.1, 60)], [(1, 100, 10)], {1: 50, 2: 100}))
    assert result.shed_mw.tolist() == pytest.approx([10, 40])
    assert result.overloads.empty


def test_solve_does_not_shed_for_overload():
    result = solve(make_grid([(1, 2, 0.1, 60)], [(1, 200, 10)], {2: 100}))
    assert (result.status, result.shed_mw.sum()) == ("insecure", 0)
    assert result.overloads.to_numpy().tolist() == [
        ["branch:1", "none", pytest.approx(100), 60, pytest.approx(40)]
    ]


def test_solve_spills_excess_minimum_output():
    result = solve(replace_columns(build_corridor(50), "units", p_min_mw=[60.0, 20.0]))
    assert result.status == "short"
    assert result.p_mw.tolist() == pytest.approx([60, 20])
    assert result.spill_mw.tolist() == pytest.approx([22.5, 7.5])


def test_solve_rejects_island_that_cannot_balance():
    with pytest.raises(GridplugError, match="bus:1 cannot balance"):
        solve(replace_columns(build_single_bus([10], 5), "buses", shunt_mw=[150.0]))


def test_solve_keeps_fixed_unit_output():
    grid = replace_columns(
        build_single_bus([10, 1], 80), "units", dispatchable=[True, False], p_mw=[0.0, 15.0]
    )
    assert solve(grid).p_mw.tolist() == pytest.approx([65, 15])


def test_solve_keeps_schedule_of_unit_without_cost():
    costs = Costs.from_curves([CostCurve((10.0,)), None])
    grid = replace_columns(build_corridor(), "units", costs=costs, p_mw=[0.0, 70.0])
    assert solve(grid).p_mw.tolist() == pytest.approx([80, 70])
    assert solve(grid, rating_scale=0.6).p_mw.tolist() == pytest.approx([60, 90])


def test_solve_redispatches_grid_without_costs():
    grid = replace_columns(
        build_corridor(), "units", costs=Costs.from_curves([None, None]), p_mw=[0.0, 30.0]
    )
    grid = replace_columns(grid, "units", p_min_mw=[-INF, 0.0], p_max_mw=[INF, 200.0])
    assert solve(grid, rating_scale=2).p_mw.tolist() == pytest.approx([120, 30])
    assert solve(grid).p_mw.tolist() == pytest.approx([100, 50])
    assert solve(grid).lmp.isna().all()


def test_solve_limits_unbounded_units_by_branch_ratings():
    grid = replace_columns(build_corridor(20), "units", p_min_mw=[-INF, -INF], p_max_mw=[INF, INF])
    assert solve(grid).p_mw.tolist() == pytest.approx([100, -80])
    with pytest.raises(InputError, match="gen:1 and gen:2"):
        solve(grid, rating_scale=INF)
