"""Tests of angle-difference limits, pickup within unit limits, and storage."""

import numpy as np
import pytest

from gridplug import State
from gridplug.grid import Contingency
from gridplug.testing import Harness, make_grid
from gridplug_dispatch import solve, solve_batch
from tests.grid.networks import solve_dense_flows
from tests.plugins.dispatch.grids import (
    build_corridor,
    build_meshed_grid,
    build_single_bus,
    replace_columns,
)

MW_PER_DEGREE = 1000 * np.pi / 180


@pytest.mark.parametrize(
    ("branch", "shift_deg", "limits_deg", "expected_deg"),
    [
        ((1, 2, 0.1), 0, (-5, 5), 5),
        ((2, 1, 0.1), 0, (-3, 9), 3),
        ((1, 2, -0.1), 0, (-4, 9), 4),
        ((1, 2, 0.1), 7, (-5, 5), -2),
    ],
)
def test_angle_limit_restricts_transfer(branch, shift_deg, limits_deg, expected_deg):
    grid = make_grid([(*branch, 400)], [(1, 300, 10), (2, 300, 50)], {1: 100, 2: 200})
    lower, upper = limits_deg
    grid = replace_columns(
        grid, "branches", shift_deg=[shift_deg], angle_min_deg=[lower], angle_max_deg=[upper]
    )
    result, expected_mw = solve(grid), 100 + expected_deg * MW_PER_DEGREE
    assert (result.status, result.p_mw["gen:1"]) == ("secure", pytest.approx(expected_mw))
    assert result.lmp.tolist() == pytest.approx([10, 50])
    batch = solve_batch(grid, np.array([[100.0, 200.0]] * 20))
    assert batch.p_mw["gen:1"].tolist() == pytest.approx([expected_mw] * 20)


def test_unavoidable_angle_violation_is_an_overload():
    grid = make_grid([(1, 2, 0.1, 400)], [(1, 300, 10)], {2: 200})
    result = solve(replace_columns(grid, "branches", angle_max_deg=[5.0]))
    assert result.status == "insecure"
    assert result.overloads.overload_mw.tolist() == pytest.approx([200 - 5 * MW_PER_DEGREE])


def test_unit_outage_beyond_remaining_capacity_is_insecure():
    grid = make_grid([(1, 2, 0.1, 5000)] * 2, [(1, 1000, 10), (2, 100, 50)], {2: 900})
    outages = [Contingency("largest", (), (0,))]
    result = solve(grid, contingencies=outages)
    assert (result.status, result.p_mw.tolist()) == ("insecure", pytest.approx([900, 0]))
    assert result.pickup_deficits.to_numpy().tolist() == [["largest", pytest.approx(800)]]
    assert result.lmp.tolist() == pytest.approx([10, 10])
    batch = solve_batch(grid, np.array([[900.0], [90.0]]), contingencies=outages)
    assert batch.status.tolist() == ["insecure", "secure"]


def test_saturated_unit_leaves_pickup_to_remote_unit():
    # Unit 2 is at its maximum, so unit 1 replaces all of unit 3 through the 90 MW line, unless
    # unit 4 responds too. Units 1 and 4 then replace half each: p1 + p3 / 2 <= 90.
    units = [(1, 200, 10), (2, 100, 5), (2, 100, 18), (2, 200, 30)]
    grid = make_grid([(1, 2, 0.1, 90)], units, {2: 220})
    outages = [Contingency("unit", (), (2,))]
    result = solve(grid, contingencies=outages)
    assert (result.status, result.p_mw.tolist()) == ("secure", pytest.approx([60, 100, 60, 0]))
    assert result.binding.outage.tolist() == ["unit"]
    without_fourth = replace_columns(grid, "units", in_service=[True, True, True, False])
    result = solve(without_fourth, contingencies=outages)
    assert result.overloads.overload_mw.tolist() == pytest.approx([30])


def compute_pickup_by_bisection(state, p_mw, lost_units):
    weights = state.p_max_mw.copy()
    weights[list(lost_units)] = 0
    low, high = 0.0, 1.0
    for _ in range(50):
        middle = (low + high) / 2
        post_mw = np.minimum(p_mw + middle * weights, weights)
        low, high = (middle, high) if post_mw.sum() < p_mw.sum() else (low, middle)
    return post_mw


def test_overloads_after_unit_outages_match_power_flows():
    contingencies = [Contingency(f"unit {k}", (), (k,)) for k in range(6)]
    contingencies += [Contingency("pair", (), (1, 2)), Contingency("unit and line", (12,), (0,))]
    statuses, saturated_count = set(), 0
    for seed in range(12):
        grid = build_meshed_grid(seed).replace(listed_contingencies=tuple(contingencies))
        capacity_mw = grid.loads.p_mw.sum() * np.linspace(0.25, 0.4, 6)
        state = State.of(replace_columns(grid, "units", p_max_mw=capacity_mw))
        result, expected_mw = solve(state), {}
        for name, branches, units in contingencies:
            post_mw = compute_pickup_by_bisection(state, result.p_mw.to_numpy(), units)
            saturated_count += (post_mw == capacity_mw).any()
            flows_mw = solve_dense_flows(grid, state.injection_mw(post_mw), branches)
            if flows_mw is not None and np.abs(flows_mw - result.p_from_mw).max() > 1e-6:
                excess_mw = np.abs(flows_mw) - grid.branches.emergency_mva
                for index in np.flatnonzero(excess_mw > 1e-5):
                    expected_mw[grid.branches.ids[index], name] = excess_mw[index]
        actual_mw = result.overloads.set_index(["branch", "outage"]).overload_mw.to_dict()
        actual_mw = {key: mw for key, mw in actual_mw.items() if key[1] != "none"}
        assert actual_mw == pytest.approx(expected_mw, abs=1e-5)
        statuses.add(result.status)
    assert statuses == {"secure", "insecure"}
    assert saturated_count > 40


def add_storage(grid, schedule_mw=0.0):
    return replace_columns(
        grid,
        "units",
        energy_mwh=[np.nan, 400.0],
        p_min_mw=[0.0, -100.0],
        p_mw=[0.0, schedule_mw],
    )


@pytest.mark.parametrize("schedule_mw", [0.0, -20.0, 30.0])
def test_storage_keeps_its_schedule(schedule_mw):
    result = solve(add_storage(build_single_bus([20, 0], 50), schedule_mw))
    assert result.p_mw.tolist() == pytest.approx([50 - schedule_mw, schedule_mw])
    assert result.lmp.tolist() == pytest.approx([20])


def test_storage_discharges_for_security_until_empty():
    harness = Harness("dispatch", grid=add_storage(build_corridor(180)))
    harness.run(3)
    assert harness.results["dispatch/p_mw"]["gen:2"].tolist() == pytest.approx([80, 80, 40])
    assert harness.results["dispatch/status"].tolist() == ["secure", "secure", "insecure"]
