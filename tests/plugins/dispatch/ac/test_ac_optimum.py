"""The AC dispatch against Ipopt, `runpp` and hand calculations."""

from dataclasses import replace

import numpy as np
import pytest

from gridplug import check_security
from gridplug.grid import Contingency
from gridplug.testing import make_grid
from gridplug_dispatch import solve, solve_batch
from gridplug_dispatch.ac.dispatcher import AcDispatcher
from tests.plugins.dispatch.ac.ac_grids import (
    add_losses,
    build_meshed_grid,
    build_state,
    list_unit_outages,
)
from tests.plugins.dispatch.ac.ipopt_reference import IpoptReference
from tests.plugins.dispatch.ac.runpp_reference import find_largest_excess


@pytest.mark.parametrize(("rating_mva", "angle_deg"), [(500, 60), (90, 60), (500, 4.5)])
def test_intact_cost_and_prices_match_ipopt(rating_mva, angle_deg):
    grid = build_meshed_grid(rating_mva)
    branches = replace(grid.branches, angle_min_deg=-angle_deg, angle_max_deg=angle_deg)
    state = build_state(grid.replace(branches=branches), [])
    reference = IpoptReference(state)
    expected, result = reference.solve(), solve(state, network="ac")
    assert result.status == "secure"
    assert result.energy_cost == pytest.approx(float(expected["f"]), rel=1e-5)
    np.testing.assert_allclose(result.lmp, reference.get_lmps(expected), rtol=1e-3)
    components = result.lmp_energy + result.lmp_loss + result.lmp_congestion
    np.testing.assert_allclose(components, result.lmp)
    assert len(result.binding) == (rating_mva == 90)


@pytest.mark.parametrize("has_unit_outages", [False, True])
def test_secure_cost_matches_extensive_form(has_unit_outages):
    grid = build_meshed_grid()
    outages = [*grid.contingencies, *list_unit_outages(grid)[1:] * has_unit_outages]
    state = build_state(grid, outages)
    reference = IpoptReference(state, range(len(outages)))
    expected = float(reference.solve()["f"])
    result = solve(state, network="ac")
    assert expected > 1.02 * solve(state, contingencies="none", network="ac").energy_cost
    assert result.status == check_security(result.state).status == "secure"
    assert result.energy_cost == pytest.approx(expected, rel=2e-3)
    increased = reference.solve(state.replace(load_mw=state.load_mw + 0.1 * (np.arange(4) == 1)))
    assert result.lmp["bus:3"] == pytest.approx((float(increased["f"]) - expected) / 0.1, rel=0.02)


def test_secure_dispatch_passes_runpp_after_every_outage():
    import pandapower.networks

    net = pandapower.networks.case9()
    result = solve(net, rating_scale=0.7, network="ac")
    assert result.status == "secure"
    assert (result.binding.outage != "none").any()
    assert -1e-3 < find_largest_excess(net, result.state, rating_scale=0.7) < 1e-5


def test_loss_component_on_one_line_matches_hand_calculation():
    # With both voltages near 1 pu, losses are r * P**2, so one more MW takes 1 + 2 * r * P.
    grid = make_grid([(1, 2, 0.01, 1000)], [(1, 500, 20), (2, 0, 0)], {1: 100, 2: 100})
    grid = add_losses(grid, r_per_x=1.0, q_per_p=0.0)
    grid = grid.replace(buses=replace(grid.buses, vm_max_pu=1.0))
    result = solve(grid, contingencies="none", network="ac")
    assert result.p_mw.sum() == pytest.approx(201.02, abs=0.01)
    np.testing.assert_allclose(result.lmp, [20, 20.41], atol=0.01)
    np.testing.assert_allclose(result.lmp_loss, [-0.206, 0.206], atol=0.005)
    np.testing.assert_allclose(result.lmp_congestion, 0, atol=0.005)


def test_warm_solutions_match_cold_ones_through_outages():
    state, dispatcher = build_state(build_meshed_grid(170)), AcDispatcher()
    rng = np.random.default_rng(0)
    for step in range(8):
        loaded = state.scale_loads(rng.uniform(0.7, 1.0) * rng.normal(1, 0.03, 4))
        if step in (3, 4):
            loaded = loaded.replace(branch_on=np.arange(8) != 3)
        if step == 6:
            loaded = loaded.with_units_on(np.arange(4) != 3)
        warm, cold = dispatcher.solve(loaded), AcDispatcher().solve(loaded)
        assert warm.status == cold.status == "secure"
        assert warm.energy_cost == pytest.approx(cold.energy_cost, rel=1e-3)


def test_batch_matches_single_solves():
    grid, scales = build_meshed_grid(), np.array([1.0, 0.6, 0.9])
    batch = solve_batch(grid, scales[:, None] * grid.loads.p_mw, network="ac")
    expected = [solve(grid, load_scale=scale, network="ac") for scale in scales]
    assert list(batch.status) == [result.status for result in expected]
    np.testing.assert_allclose(batch.energy_cost, [r.energy_cost for r in expected], rtol=1e-3)
    np.testing.assert_allclose(batch.lmp, [result.lmp for result in expected], rtol=0.02)


def test_splitting_outage_limits_the_unit_that_it_disconnects():
    # When the spur opens, the cheap unit's output moves to the 80 MVA line.
    grid = make_grid(
        [(1, 2, 0.01, 80), (2, 3, 0.01, 500)],
        [(1, 1e4, 20), (2, 100, 50), (3, 100, 10)],
        {2: 150},
    )
    result = solve(grid, contingencies=[Contingency("spur", (1,))], network="ac")
    assert result.status == "secure"
    # The unit at bus 2 picks up 1% of the lost 80 MW.
    np.testing.assert_allclose(result.p_mw, [0, 69.2, 80.8], atol=0.1)


def test_unit_at_its_limit_is_backed_off_although_its_pickup_is_clipped():
    grid = make_grid([(1, 2, 0.1, 200)] * 2, [(2, 500, 50), (1, 300, 10)], {2: 400})
    result = solve(add_losses(grid, r_per_x=0.4), network="ac")
    assert result.status == "secure"
    assert 190 < result.p_mw["gen:2"] < 200


def test_unit_outage_beyond_remaining_capacity_is_insecure():
    grid = make_grid([(1, 2, 0.01, 5000)] * 2, [(1, 1000, 10), (2, 100, 50)], {2: 900})
    result = solve(grid, contingencies=list_unit_outages(grid)[:1], network="ac")
    assert result.status == "insecure"
    assert result.pickup_deficits.values.tolist() == [["gen:1", pytest.approx(800, abs=0.01)]]
    assert result.energy_cost == pytest.approx(9000, rel=1e-5)


def test_diverging_outage_is_avoided_by_reducing_the_transfer():
    # One line carries at most about 1.1**2 / (2 * x) = 151 MW to a bus without reactive supply.
    grid = make_grid([(1, 2, 0.4, 5000)] * 2, [(1, 500, 10), (2, 500, 50)], {2: 220})
    grid = grid.replace(units=replace(grid.units, q_min_mvar=[-500, 0], q_max_mvar=[500, 1e-3]))
    result = solve(grid, network="ac")
    assert result.status == "secure"
    # At the emergency limit of 0.85 pu, P = 0.85 * sqrt(1.1**2 - 0.85**2) / x.
    assert result.p_mw["gen:1"] == pytest.approx(148.4, abs=0.2)


def test_unavoidable_overload_is_minimized_listed_and_not_priced():
    grid = make_grid([(1, 2, 0.01, 60)] * 2, [(1, 500, 10), (2, 20, 50)], {2: 100})
    result = solve(grid, network="ac")
    assert result.status == "insecure"
    np.testing.assert_allclose(result.p_mw, [80, 20], atol=1e-3)
    assert sorted(result.violations.outage) == ["branch:1", "branch:2"]
    np.testing.assert_allclose(result.overloads.overload_mw, 20, atol=0.05)
    np.testing.assert_allclose(result.lmp, [10, 50], atol=0.1)


def test_losses_beyond_capacity_shed_load_at_the_scarcity_price():
    grid = add_losses(make_grid([(1, 2, 0.1, 500)], [(1, 100, 10)], {2: 99.5}), q_per_p=0.0)
    result = solve(grid, contingencies="none", network="ac", scarcity_price=3000)
    assert result.status == "short"
    assert result.p_mw["gen:1"] == pytest.approx(100, abs=1e-3)
    assert result.shed_mw.sum() == pytest.approx(0.02 * (100 / 1.1) ** 2 / 100 - 0.5, abs=0.02)
    assert result.lmp["bus:2"] == pytest.approx(3000, rel=1e-3)


def test_surplus_is_spilled_and_not_dissipated():
    grid = add_losses(make_grid([(1, 2, 0.1, 500)], [(1, 100, 10), (2, 0, 0)], {2: 30}), 1.0)
    grid = grid.replace(units=replace(grid.units, p_min_mw=[50, 0]))
    result = solve(grid, contingencies="none", network="ac")
    assert result.status == "short"
    assert result.spill_mw.sum() == pytest.approx(20 - 100 * 0.1 * (0.31 / 1.1) ** 2, abs=0.05)


def test_reserve_ramps_and_fixed_voltage_are_respected():
    grid = build_meshed_grid(500)
    state = build_state(
        grid.replace(units=replace(grid.units, ramp_mw_per_min=[np.inf, 0.5, np.inf, np.inf])),
        [],
        reserve_up_mw=np.array([250.0, 0, 0, 0]),
        previous_mw=np.array([np.nan, 20, np.nan, np.nan]),
        reactive_fixed=np.arange(4) == 2,
    )
    result = solve(state, network="ac")
    assert result.status == "secure"
    np.testing.assert_allclose(result.p_mw[:2], [150, 50], atol=1e-3)
    assert result.vm_pu["bus:4"] == pytest.approx(1.0, abs=1e-6)
    assert result.lmp.max() < 60


def test_converter_absorbs_reactive_power_before_it_is_curtailed():
    def dispatch_feeder(q_mvar):
        grid = add_losses(make_grid([(1, 2, 1.0, 500)], [(1, 100, 30), (2, 10, 0)], {1: 5}), 1, 0)
        units = replace(
            grid.units,
            p_min_mw=[-np.inf, 0],
            p_max_mw=[np.inf, 10],
            vm_set_pu=[1.0, np.nan],
            synchronous=[True, False],
            q_min_mvar=[-np.inf, -q_mvar],
            q_max_mvar=[np.inf, q_mvar],
        )
        grid = grid.replace(units=units, buses=replace(grid.buses, vm_max_pu=1.05))
        return solve(grid, contingencies="none", network="ac")

    curtailed, absorbing = dispatch_feeder(0.0), dispatch_feeder(6.0)
    for result in (curtailed, absorbing):
        assert result.status == "secure"
        np.testing.assert_allclose(result.vm_pu, [1.0, 1.05], atol=1e-4)
    assert curtailed.p_mw["gen:2"] == pytest.approx(5.38, abs=0.02)
    assert absorbing.p_mw["gen:2"] == pytest.approx(10, abs=1e-3)
    # At 1.05 pu, (vm**2 - P - Q)**2 + (P - Q)**2 = vm**2 for r = x = 1.
    assert absorbing.q_mvar["gen:2"] == pytest.approx(-3.835, abs=0.01)


def test_dc_result_rejects_ac_quantities():
    with pytest.raises(AttributeError, match='network="ac"'):
        solve(build_meshed_grid()).vm_set_pu  # noqa: B018
