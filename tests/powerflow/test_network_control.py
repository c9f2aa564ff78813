import numpy as np
import pytest

from gridplug import State
from gridplug.grid import Shunts, Taps
from gridplug.grid.control_tables import LazyArray
from gridplug.grid.network_controls import apply_shunt_steps
from gridplug.powerflow.diagnostics import recover_shunt_set_points
from gridplug.powerflow.network_control import solve_with_controls
from gridplug.powerflow.settings import PowerFlowSettings
from gridplug.powerflow.solver import PowerFlowSolver
from gridplug.testing import make_grid


def solve_grid(grid):
    return solve_with_controls(State.of(grid), PowerFlowSolver(PowerFlowSettings()).solve_state)


def make_compensated_feeder(low_pu, high_pu, **columns):
    """Build an unloaded feeder with a capacitor of 5 Mvar steps behind a reactance of 0.2 pu."""
    grid = make_grid([(1, 2, 0.1, np.inf), (2, 3, 0.1, np.inf)], [(1, 100, 10)], {3: 0})
    columns = {"bus": 2, "q_mvar": -5, "step": 0, "max_step": 10, "automatic": True} | columns
    return grid.replace(
        shunts=Shunts(ids=("shunt:0",), vm_low_pu=low_pu, vm_high_pu=high_pu, **columns)
    )


# At step n, the end of the feeder is at 1 / (1 - 0.01 * n) pu, and its middle halfway to 1 pu.
@pytest.mark.parametrize(
    ("band_pu", "columns", "expected_step"),
    [
        ((1.035, 1.06), {}, 4),
        ((0.95, 1.05), {}, 0),
        ((1.2, 1.3), {}, 10),
        ((1.035, 1.06), {"automatic": False}, 0),
        ((1.02, 1.06), {"regulated_bus": 1}, 4),
        ((1.035, 1.06), {"continuous": True}, 100 * (1 - 1 / 1.035)),
        ((1.02, 1.02), {"continuous": True, "regulated_bus": 1}, 100 * (1 - 1 / 1.04)),
        ((1.2, 1.2), {"continuous": True}, 10),
        ((1.05, 1.05), {"continuous": True, "bus": 0}, 10),
    ],
)
def test_switched_shunt_reaches_hand_calculated_step(band_pu, columns, expected_step):
    solved, unsettled_ids = solve_grid(make_compensated_feeder(*band_pu, **columns))
    assert (solved.status, unsettled_ids) == ("ok", ())
    assert solved.grid.shunts.step[0] == pytest.approx(expected_step, abs=2e-3)


def test_switched_shunt_with_band_between_steps_is_held():
    solved, unsettled_ids = solve_grid(make_compensated_feeder(1.035, 1.036))
    assert (solved.status, unsettled_ids) == ("ok", ("shunt:0",))
    assert solved.grid.shunts.step[0] in (3, 4)


@pytest.mark.parametrize("is_solved", [True, False])
def test_recover_shunt_set_points_trusts_only_a_solved_case(is_solved):
    grid = apply_shunt_steps(make_compensated_feeder(1.05, 1.05, continuous=True), np.array([2.0]))
    grid = grid.replace(loads=grid.loads.replace(p_mw=np.array([10.0])))
    locked = PowerFlowSolver(PowerFlowSettings()).solve_state(State.of(grid))
    stored_pu = locked.vm_pu if is_solved else np.ones(3)
    buses = grid.buses.replace(vm_start_pu=stored_pu, va_start_deg=locked.va_deg)
    grid, ids = recover_shunt_set_points(grid.replace(buses=buses))
    assert ids == ["shunt:0"] * is_solved
    expected_pu = locked.vm_pu[2] if is_solved else 1.05
    assert solve_grid(grid).state.vm_pu[2] == pytest.approx(expected_pu, abs=2e-5)


def add_tap_changer(grid, ratios, shifts_deg, **columns):
    values = np.zeros((1, len(ratios), 6), complex)
    values[0, :, 2], values[0, :, 3] = ratios, shifts_deg
    return grid.replace(
        taps=Taps(
            ids=("branch:1",),
            min_position=0,
            max_position=len(ratios) - 1,
            automatic=True,
            direction=-1,
            branch=np.array([0]),
            tap_changer=np.array([0]),
            lazy_values=LazyArray(lambda: values),
            **columns,
        )
    )


def test_tap_changer_moves_from_fractional_to_integer_position():
    grid = make_grid([(1, 2, 0.1, np.inf)], [(1, 100, 10)], {2: 0})
    ratios = 1 + 0.01 * (np.arange(21) - 10.4)
    grid = add_tap_changer(grid, ratios, 0, position=10.4, bus=1, vm_low_pu=1.02, vm_high_pu=1.05)
    solved = solve_grid(grid).state
    assert solved.grid.taps.position[0] == 8
    assert solved.vm_pu[1] == pytest.approx(1 / 0.976)


def test_phase_shifter_moves_flow_to_edge_of_band():
    grid = make_grid([(1, 2, 0.1, np.inf)] * 2, [(1, 500, 10), (2, 0, 10)], {2: 100})
    shifts_deg = np.arange(-10.0, 11)
    grid = add_tap_changer(
        grid, np.ones(21), shifts_deg, position=10, flow_low_mw=10, flow_high_mw=20
    )
    solved = solve_grid(grid).state
    assert solved.p_from_mw == pytest.approx([20, 80], abs=0.011)
    expected_deg = np.degrees(np.arcsin(0.08) - np.arcsin(0.02))
    assert solved.grid.branches.shift_deg[0] == pytest.approx(expected_deg, abs=2e-3)
