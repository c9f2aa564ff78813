"""The physics of a window, against hand calculations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gridplug import Fault, Trip
from gridplug.testing import make_grid
from tests.adapters.andes.helpers import (
    build_ring_grid,
    replace_columns,
    simulate_window,
    solve_power_flow,
)

TRIP_50_MW = (0.5, Trip("gen:3"))
REHEAT_MODELS = {"exciter": "ieeet1", "governor": "reheat"}
STEADY_STATE = {"seconds": 40, "step": "200ms"}


@pytest.mark.parametrize(
    "settings", [{}, REHEAT_MODELS, {"machine": "gencls", "load_model": "current"}]
)
def test_undisturbed_window_stays_in_equilibrium(state, settings):
    result = simulate_window(state, seconds=15, **settings)
    assert (result.outcome, result.detail) == ("stable", "")
    assert np.abs(result.vm_pu - state.vm_pu).max() < 1e-5
    assert np.abs(np.radians(result.va_deg - state.va_deg)).max() < 1e-5
    assert np.abs(result.speed_pu - 1).max() < 1e-5


@pytest.mark.parametrize("f_hz", [50.0, 60.0])
def test_initial_rocof_matches_swing_equation(f_hz):
    state = solve_power_flow(
        build_ring_grid(sn_mva=[500, 600, 100], inertia_s=[3, 5, 9]).replace(f_hz=f_hz)
    )
    result = simulate_window(state, TRIP_50_MW, seconds=0.6, fps=240)
    assert_allclose(result.stream.inertia_mws, [1500, 3000, 900])
    slope = (result.f_coi_hz[126] - result.f_coi_hz[120]) * 40
    assert slope == pytest.approx(-50 * f_hz / (2 * 4500), rel=1e-3)


@pytest.mark.parametrize("settings", [{}, REHEAT_MODELS])
def test_steady_state_frequency_matches_droops(settings):
    state = solve_power_flow(build_ring_grid(sn_mva=[500, 500, 100], droop_pu=[0.04, 0.1, 0.05]))
    result = simulate_window(state, TRIP_50_MW, **STEADY_STATE, **settings)
    assert_allclose(result.stream.gain_mw_per_hz, np.array([12500, 5000, 2000]) / 60)
    assert result.f_coi_hz[-1] == pytest.approx(60 - 50 * 60 / 17500, abs=1e-3)


@pytest.mark.parametrize("settings", [{}, REHEAT_MODELS])
@pytest.mark.parametrize(("p_max_mw", "headroom_mw"), [(190, 0), (200, 0), (210, 10)])
def test_governor_is_limited_to_headroom(settings, p_max_mw, headroom_mw):
    state = solve_power_flow(build_ring_grid(sn_mva=[500, 500, 100], p_max_mw=[450, p_max_mw, 90]))
    result = simulate_window(state, TRIP_50_MW, **STEADY_STATE, **settings)
    assert_allclose(result.stream.headroom_mw, [200, headroom_mw, 40], atol=1e-6)
    assert result.f_coi_hz[-1] == pytest.approx(60 - (250 - p_max_mw) * 60 / 10000, abs=3e-3)


def test_unit_settings_disable_controllers_and_override_parameters(state):
    uncontrolled = {"gen:2": {"exciter": "none", "governor": "None"}}
    result = simulate_window(state, TRIP_50_MW, **STEADY_STATE, **REHEAT_MODELS, units=uncontrolled)
    assert result.stream.gain_mw_per_hz[1] == result.stream.headroom_mw[1] == 0
    assert result.f_coi_hz[-1] == pytest.approx(60 - 50 * 60 / 10000, abs=3e-3)

    def simulate_nadir_hz(**settings):
        return simulate_window(
            state, TRIP_50_MW, seconds=6, step="100ms", **settings
        ).f_coi_hz.min()

    fast = {"t1": 0.1, "T2": 7}
    single_fast_hz = simulate_nadir_hz(units={"gen:1": {"governor": fast}})
    assert simulate_nadir_hz() + 0.05 < single_fast_hz < simulate_nadir_hz(governor=fast) - 0.02


def test_constant_power_load_gives_lowest_nadir():
    state = solve_power_flow(replace_columns(build_ring_grid(), loads={"q_mvar": [150, 150]}))
    nadirs = [
        simulate_window(state, TRIP_50_MW, seconds=4, **settings).f_coi_hz.min()
        for settings in ({}, {"load_model": "current"}, {"load_model": "impedance"})
    ]
    assert np.all(np.diff(nadirs) > 0.02)


@pytest.mark.parametrize("load_model", ["power", "impedance"])
def test_converter_has_constant_power_for_each_load_model(load_model):
    # Without load, the machine absorbs exactly the wind farm's output.
    grid = make_grid([(1, 2, 0.2, 0), (1, 2, 0.2, 0)], [(1, 200, 1), (2, 100, 0)], {})
    units = {"synchronous": [True, False], "vm_set_pu": [1, np.nan], "p_mw": [0, 100]}
    state = solve_power_flow(replace_columns(grid, units=units))
    result = simulate_window(
        state, (0.1, Trip("branch:1")), seconds=10, load_model=load_model, governor="none"
    )
    assert result.stream.machine_ids == ("gen:1",)
    assert np.abs(result.vm_pu[:, 1] - state.vm_pu[1]).max() > 0.015
    assert np.ptp(result.f_coi_hz[-150:]) < 1e-4


def test_converter_or_load_trip_matches_swing_equation():
    state = solve_power_flow(build_ring_grid(synchronous=[True, True, False]))
    for element, lost_mw in {"gen:3": 50, "load:5": -200}.items():
        result = simulate_window(state, (0.1, Trip(element)), seconds=0.125, fps=240)
        assert (result.f_coi_hz[-1] - 60) * 40 == pytest.approx(-lost_mw * 60 / 8000, rel=2e-3)


@pytest.mark.parametrize(("factor", "outcome"), [(0.97, "stable"), (1.03, "unstable")])
def test_critical_clearing_time_matches_equal_area_criterion(factor, outcome):
    grid = make_grid([(1, 2, 0.2, 0)], [(2, 1e7, 1), (1, 100, 1)], {2: 80})
    state = solve_power_flow(
        replace_columns(grid, units={"p_mw": [0, 80], "sn_mva": [1e7, 100], "inertia_s": 4})
    )
    v = state.vm_pu[0] * np.exp(1j * np.radians(state.va_deg[0]))
    initial_rad = np.angle(v + 0.3j * (v - 1) / 0.2j)
    clearing_rad = np.arccos((np.pi - 2 * initial_rad) * np.sin(initial_rad) - np.cos(initial_rad))
    critical_s = np.sqrt(4 * 4 * (clearing_rad - initial_rad) / (2 * np.pi * 60 * 0.8))
    fault = Fault("bus:1", critical_s * factor)
    result = simulate_window(
        state, (0.1, fault), seconds=2, machine="gencls", governor="none", step="10ms"
    )
    assert result.outcome == outcome
    assert result.detail == ("gen:2 lost synchronism" if outcome == "unstable" else "")
    assert result.lost_units == (("gen:2",) if outcome == "unstable" else ())
    assert np.nanmin(result.vm_pu) > 0


def test_voltage_recovers_after_fault_at_constant_power_load(state):
    result = simulate_window(state, (0.5, Fault("bus:4", 0.1)), seconds=20)
    assert result.outcome == "stable"
    assert result.vm_pu[16:19, 3].max() < 0.01
    assert result.vm_pu[19, 3] > 0.85
    assert_allclose(result.vm_pu[-1], state.vm_pu, atol=2e-3)


@pytest.mark.parametrize("fault", [Fault("branch:1"), Fault("bus:1", clear="branch:1")])
def test_fault_clearing_opens_branch(state, fault):
    result = simulate_window(state, (0.5, fault), seconds=15, step="100ms")
    assert result.vm_pu[17, 0] < 0.01
    # Bus 4 then receives all 300 MW from bus 2.
    vm, angle = result.vm_pu[-1], np.radians(result.va_deg[-1, 1] - result.va_deg[-1, 3])
    assert vm[1] * vm[3] * np.sin(angle) / 0.02 == pytest.approx(3.0, rel=1e-3)
