"""Converters and loads in a window, against hand calculations on a lossless grid."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gridplug import InputError, Trip
from tests.adapters.andes.helpers import (
    build_ring_grid,
    replace_columns,
    simulate_window,
    solve_power_flow,
)

NAN = np.nan
TRIP_200_MW = (0.1, Trip("gen:2"))
STEADY_STATE = {"seconds": 25, "step": "100ms", "governor": {"T3": 2.1}}
GRID_FORMING = {"gen:3": {"converter": "grid-forming"}}


def build_battery_state(p_max_mw=200.0, energy_mwh=100.0, **columns):
    """Machines of 2,000 and 500 MVA, and at bus 3 an idle 200 MVA battery that is half full."""
    units = {
        "p_mw": [300, 200, 0],
        "p_min_mw": [0, 0, -p_max_mw],
        "p_max_mw": [1800, 450, p_max_mw],
        "sn_mva": [2000, 500, 200],
        "synchronous": [1, 1, 0],
        "energy_mwh": [NAN, NAN, energy_mwh],
        "droop_pu": [0.05, 0.05, 0.01],
    }
    return solve_power_flow(build_ring_grid(**(units | columns)))


@pytest.mark.parametrize("units", [{}, GRID_FORMING])
@pytest.mark.parametrize(
    ("limits", "battery_mw"),
    [({}, 200 / 3), ({"p_max_mw": 30.0}, 30), ({"energy_mwh": 0.1}, 0)],
    ids=["droop", "power limit", "energy limit"],
)
def test_battery_follows_droop_within_power_and_energy_limits(units, limits, battery_mw):
    """The machine has 40,000 MW per unit of frequency, and the battery 20,000."""
    result = simulate_window(
        build_battery_state(**limits), TRIP_200_MW, units=units, **STEADY_STATE
    )
    assert result.outcome == "stable"
    assert result.f_coi_hz[-1] == pytest.approx(60 - 60 * (200 - battery_mw) / 40000, abs=3e-3)


def test_battery_delivers_its_stored_energy():
    """The integral of the droop machine's output is the lost energy less the battery's 180 MWs."""
    deficits_mws = []
    for energy_mwh in (0.0, 0.1):
        state = build_battery_state(energy_mwh=energy_mwh, round_trip_efficiency=0.81)
        result = simulate_window(state, TRIP_200_MW, **STEADY_STATE)
        deficits_mws.append(np.trapezoid(1 - result.f_coi_hz / 60, result.t_s) * 40000)
    assert deficits_mws[0] - deficits_mws[1] == pytest.approx(0.9 * 180, rel=0.02)


def test_synthetic_inertia_adds_to_machine_inertia():
    state = build_battery_state(droop_pu=NAN, inertia_s=[4, 4, 10])
    result = simulate_window(state, TRIP_200_MW, governor="none")
    rocof_hz_per_s = result.f_coi_hz[90] - result.f_coi_hz[60]
    assert rocof_hz_per_s == pytest.approx(-60 * 200 / (2 * (8000 + 2000)), rel=0.02)


def test_grid_forming_unit_keeps_its_island_energized():
    grid = build_ring_grid(synchronous=[1, 1, 0], sn_mva=[500, 500, 100], droop_pu=0.02)
    grid = replace_columns(grid, loads={"bus": [3, 2], "p_mw": [430, 70]})
    state, event = solve_power_flow(grid), (0.1, Trip("branch:5"))
    forming = simulate_window(state, event, units=GRID_FORMING)
    assert forming.vm_pu[-1, 2] == pytest.approx(1.02, abs=0.01)
    assert forming.f_hz[-1, 2] == pytest.approx(60 * (1 - 0.02 * 20 / 100), abs=1e-3)
    assert np.isnan(simulate_window(state, event, seconds=0.5).vm_pu[-1, 2])


def test_frequency_dependent_load_adds_to_droop(state):
    result = simulate_window(state, (0.1, Trip("gen:3")), load_p_frequency_pu=2, **STEADY_STATE)
    assert_allclose(result.f_coi_hz[-1], 60 - 60 * 50 / (20000 + 2 * 500), atol=1e-3)


@pytest.mark.parametrize(
    ("units", "message"),
    [
        ({"gen:1": {"converter": "grid-forming"}}, "because the unit is a synchronous machine"),
        ({"gen:3": {"governor": "reheat"}}, "because the unit is not synchronous"),
        ({"gen:3": {"converter": {"H": 3}}}, "set inertia_s"),
    ],
)
def test_setting_without_effect_raises(units, message):
    with pytest.raises(InputError, match=message):
        simulate_window(build_battery_state(), units=units)
