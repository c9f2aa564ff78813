"""Every control inside a window, against the power flow of the changed grid."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gridplug import Fault, Trip
from gridplug.contract.control_changes import ControlChanges
from gridplug.errors import IneffectiveActionError
from gridplug.grid import Shunts, Switches, Taps
from gridplug.grid.control_tables import LazyArray
from gridplug.testing import make_grid
from tests.adapters.andes.helpers import (
    build_ring_grid,
    replace_columns,
    schedule_changes,
    simulate_window,
    solve_power_flow,
)

# A source this large holds the voltage of bus 1, so a window has the power flow's solution.
INFINITE_BUS = {"machine": "gencls", "governor": "none", "seconds": 0.3}


def build_radial_grid(in_service=(True, True)):
    """Build two parallel branches to a load, with a tap changer, a switch and a capacitor."""
    grid = make_grid([(1, 2, 0.2, 0), (1, 2, 0.3, 0)], [(1, 1e8, 1)], {2: 100})
    grid = replace_columns(grid, branches={"in_service": in_service, "r_pu": 0.02})
    values = np.array([[[0.02, 0.2, tap, 0, 0, 0] for tap in (0.95, 1.0, 1.05)]], complex)
    indices = {"branch": np.zeros(1, int), "tap_changer": np.zeros(1, int)}
    positions = {"position": 0, "min_position": -1, "max_position": 1}
    taps = Taps(ids=["branch:1"], lazy_values=LazyArray(lambda: values), **positions, **indices)
    return grid.replace(
        taps=taps,
        shunts=Shunts(ids=["shunt:0"], bus=1, q_mvar=-10, step=0, max_step=3),
        switches=Switches(ids=["switch:0"], bus=0, branch=1, closed=in_service[1]),
    )


RADIAL, ONE_OPEN = build_radial_grid(), build_radial_grid((True, False))


@pytest.mark.parametrize(
    ("grid", "changes", "changed_grid"),
    [
        (RADIAL, {"opened": ("switch:0",)}, ONE_OPEN),
        (ONE_OPEN, {"closed": ("switch:0",)}, RADIAL),
        (ONE_OPEN, {"closed": ("branch:2",)}, RADIAL),
        (
            RADIAL,
            {"tap_positions": {"branch:1": 1}},
            replace_columns(RADIAL, branches={"tap": [1.05, 1]}),
        ),
        (
            RADIAL,
            {"shunt_steps": {"shunt:0": 2}},
            replace_columns(RADIAL, buses={"shunt_mvar": [0, -20]}),
        ),
        (RADIAL, {"load_factors": np.array([1.5])}, replace_columns(RADIAL, loads={"p_mw": 150})),
    ],
)
def test_network_change_gives_power_flow_of_changed_grid(grid, changes, changed_grid):
    before, after = solve_power_flow(grid), solve_power_flow(changed_grid)
    result = simulate_window(before, on_frame=schedule_changes(0.1, **changes), **INFINITE_BUS)
    assert abs(after.vm_pu[1] - before.vm_pu[1]) > 0.01
    assert_allclose(result.vm_pu[[3, -1]], [before.vm_pu, after.vm_pu], atol=1e-5)
    voltage_pu = after.vm_pu * np.exp(1j * np.radians(after.va_deg))
    y_ff, y_ft, _, _ = changed_grid.branches.compute_admittances(after.branch_on)
    flows_mva = 100 * voltage_pu[0] * np.conj(y_ff * voltage_pu[0] + y_ft * voltage_pu[1])
    assert result.stream.branch_ids == ("branch:1", "branch:2")
    assert_allclose(result.p_from_mw[-1] + 1j * result.q_from_mvar[-1], flows_mva, atol=5e-3)


def test_reclosing_energizes_load_that_a_fault_disconnected():
    grid = make_grid([(1, 2, 0.2, 0), (1, 3, 0.2, 0)], [(1, 1e8, 1)], {2: 100, 3: 50})
    state, callback = solve_power_flow(grid), schedule_changes(0.5, closed=("branch:2",))
    options = INFINITE_BUS | {"seconds": 1, "on_frame": callback}
    result = simulate_window(state, (0.1, Fault("branch:2", x_pu=0.01)), **options)
    assert np.isnan(result.vm_pu[7:16, 2]).all()
    assert_allclose(result.p_from_mw[7:16, 1], 0)
    assert_allclose(result.vm_pu[-1], state.vm_pu, atol=1e-5)
    assert (result.outcome, result.detail, result.collapsed_buses) == ("stable", "", ())


def test_closing_a_branch_energizes_a_bus_that_starts_without_voltage():
    grid = make_grid([(1, 2, 0.2, 0), (1, 3, 0.2, 0)], [(1, 1e8, 1)], {2: 100})
    state = solve_power_flow(replace_columns(grid, branches={"in_service": [True, False]}))
    callback = schedule_changes(0.1, closed=("branch:2",))
    result = simulate_window(state, on_frame=callback, **INFINITE_BUS)
    assert np.isnan(result.vm_pu[3, 2])
    assert result.vm_pu[-1, 2] == pytest.approx(1, abs=1e-5)


def test_voltage_set_point_moves_terminal_voltage():
    state = solve_power_flow(make_grid([(1, 2, 0.1, 0)], [(1, 500, 1)], {2: 50}))
    callback = schedule_changes(0.1, voltage_set_points_pu={"gen:1": 1.04})
    result = simulate_window(state, on_frame=callback, seconds=30, step="100ms")
    # The field voltage rises by about 0.04 pu, which leaves an error of 0.04 / K.
    assert result.vm_pu[-1, 0] == pytest.approx(1.04 - 0.04 / 100, abs=1e-4)


def test_reactive_set_point_of_converter_changes_branch_flow():
    units = {"synchronous": [True, True, False], "vm_set_pu": [1.02, 1.02, np.nan]}
    callback = schedule_changes(0.1, reactive_set_points_mvar={"gen:3": 20.0})
    result = simulate_window(solve_power_flow(build_ring_grid(**units)), on_frame=callback)
    assert_allclose(result.q_from_mvar[[0, -1], 4], [0, 20], atol=0.01)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"set_points_mw": {"gen:2": 210}}, "output of gen:2 in a window: it has no governor"),
        ({"voltage_set_points_pu": {"gen:2": 1}}, "gen:2 in a window: it has no exciter"),
        ({"reactive_set_points_mvar": {"gen:1": 1}}, "gen:1 in a window: it has no converter"),
        ({"set_points_mw": {"gen:3": 10}}, "gen:3 in a window: it is tripped"),
        ({"tap_positions": {"branch:1": 1}}, "branch:1: it has no tap changer"),
    ],
)
def test_ineffective_change_raises_with_element_and_reason(state, changes, message):
    options = {"units": {"gen:2": {"exciter": "none", "governor": "none"}}}
    with pytest.raises(IneffectiveActionError, match=message):
        simulate_window(
            state, (0.05, Trip("gen:3")), on_frame=schedule_changes(0.1, **changes), **options
        )


def test_repeating_a_set_point_on_every_frame_equals_setting_it_once(state):
    changes = {"set_points_mw": {"gen:3": 70.0}, "voltage_set_points_pu": {"gen:1": 1.03}}

    def repeat_changes(t_s, sample, controls):
        controls.apply_changes(ControlChanges(**changes))

    once = simulate_window(state, on_frame=schedule_changes(0, **changes), fps=50)
    repeated = simulate_window(state, on_frame=repeat_changes, fps=50)
    assert np.ptp(once.f_coi_hz) > 0.05
    assert_allclose(repeated.f_coi_hz, once.f_coi_hz, atol=1e-4, rtol=0)
    assert_allclose(repeated.vm_pu, once.vm_pu, atol=1e-4, rtol=0)
