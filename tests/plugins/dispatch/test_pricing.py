"""Tests of the pricing run and of the price components."""

import numpy as np
import pytest

from gridplug import InputError, State
from gridplug.grid import CostCurve, Costs
from gridplug.testing import make_grid, triangle
from gridplug_dispatch import solve, solve_batch
from gridplug_dispatch.price_components import split_lmps
from tests.plugins.dispatch.grids import (
    build_corridor,
    build_single_bus,
    build_state_with,
    replace_columns,
)


@pytest.mark.parametrize(
    ("load_mw", "reserve", "expected"),
    [
        (190, {"reserve_up_mw": [30, 30]}, 20),
        (140, {"reserve_up_mw": [30, 30]}, 20),
        (20, {"reserve_down_mw": [30, 30]}, 10),
    ],
)
def test_lmp_excludes_reserve_penalty(load_mw, reserve, expected):
    state = build_state_with(build_single_bus([10, 20], load_mw), **reserve)
    assert solve(state).lmp.tolist() == pytest.approx([expected])
    assert solve_batch(state, np.array([[load_mw]])).lmp["bus:1"][0] == pytest.approx(expected)


def test_congestion_price_excludes_reserve_penalty():
    result = solve(build_state_with(build_corridor(), reserve_up_mw=[0, 180]))
    assert result.lmp.tolist() == pytest.approx([10, 30])
    assert result.binding.shadow_price.tolist() == pytest.approx([10, 10])


def test_lmp_excludes_overload_penalty():
    assert solve(triangle()).lmp.tolist() == pytest.approx([10, 30, 30])
    grid = make_grid([(1, 2, 0.1, 60)], [(1, 200, 10), (2, 20, 30)], {2: 100})
    assert solve(grid).lmp.tolist() == pytest.approx([10, 30])


def test_lmp_excludes_schedule_penalty():
    costs = Costs.from_curves([CostCurve((10.0,)), None])
    grid = replace_columns(build_single_bus([0, 0], 150), "units", costs=costs)
    assert solve(grid).lmp.tolist() == pytest.approx([10])


def test_shedding_has_scarcity_price_and_spill_has_zero_price():
    grid = build_single_bus([10], 150)
    assert solve(grid).lmp.tolist() == pytest.approx([2000])
    assert solve(grid, scarcity_price=50_000).lmp.tolist() == pytest.approx([50_000])
    assert solve(build_single_bus([9000], 150)).lmp.tolist() == pytest.approx([90_000])
    surplus = replace_columns(build_single_bus([10], 50), "units", p_min_mw=[80.0])
    assert solve(surplus).lmp.tolist() == pytest.approx([0], abs=1e-5)


def test_scarcity_price_limits_congestion_prices():
    lines = [(1, 2, 0.1, 999), (1, 3, 0.1, 100), (2, 3, 0.1, 999)]
    grid = make_grid(lines, [(1, 200, 10), (2, 200, 30)], {3: 180})
    options = {"contingencies": "none", "scarcity_price": 40}
    assert solve(grid, **options).lmp.tolist() == pytest.approx([10, 30, 40])
    assert solve_batch(grid, np.array([[180.0]]), **options).lmp["bus:3"][0] == 40
    with pytest.raises(InputError, match="scarcity_price"):
        solve(grid, scarcity_price=-1)


def test_components_sum_to_lmp():
    result = solve(build_corridor())
    assert result.lmp_energy.tolist() == pytest.approx([30, 30])
    assert result.lmp_loss.tolist() == [0, 0]
    supply_factors = np.array([1.0, 1.25])
    prices = split_lmps(State.of(build_corridor()), 20 * supply_factors, 2000, supply_factors)
    assert prices.loss == pytest.approx([-5, 0], abs=1e-9)
    assert prices.congestion == pytest.approx([0, 0], abs=1e-9)
