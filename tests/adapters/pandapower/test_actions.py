"""Each action must equal the same change made by hand and solved by `runpp`."""

import copy
from functools import cache

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from pandapower.control import DiscreteTapControl

import gridplug
from gridplug import (
    Close,
    Restore,
    SetPoint,
    SetReactivePower,
    SetShunt,
    SetTap,
    SetVoltage,
    Trip,
    hookimpl,
)
from gridplug.grid.network_controls import apply_network_controls
from tests.adapters.pandapower.cases import (
    add_line,
    add_trafo3w,
    make_all_elements_net,
    make_triangle_net,
    run_pandapower,
)
from tests.adapters.pandapower.time_series import NO_NUMBA, add_profile, run_series

ELEMENT_TABLES = ("line", "trafo", "trafo3w", "switch", "shunt", "gen", "sgen", "storage")
PROFILE = pd.DataFrame({"load_scale": 1.0}, pd.date_range("2026-07-01", periods=2, freq="h"))


@cache
def build_substation_net():
    net = make_triangle_net()
    net.ext_grid = net.ext_grid.drop(columns=["min_p_mw", "max_p_mw"])
    busbar, mv_bus, spare_busbar = pp.create_buses(net, 3, [110, 20, 110])
    pp.create_switch(net, 2, busbar, "b")
    pp.create_switch(net, 1, spare_busbar, "b", closed=False)
    pp.create_switch(net, busbar, add_line(net, 0, busbar, parallel=2), "l")
    pp.create_switch(net, 2, add_line(net, 1, 2), "l", closed=False)
    add_line(net, 0, 1, in_service=False, parallel=2)
    add_line(net, 0, spare_busbar)
    pp.create_transformer(net, busbar, mv_bus, "40 MVA 110/20 kV", tap_pos=0)
    pp.create_transformer(net, 2, mv_bus, "40 MVA 110/20 kV", tap_pos=1)
    pp.create_switch(net, mv_bus, 1, "t")
    taps = {"tap_neutral": 0, "tap_step_percent": 1.2, "tap_changer_type": "Ratio", "tap_pos": 0}
    tertiary_buses = add_trafo3w(net, 2, tap_side="mv", **taps)
    pp.create_switch(net, tertiary_buses[1], 0, "t3")
    pp.create_loads(net, [mv_bus, spare_busbar, *tertiary_buses], [20, 15, 8, 5], [8, 5, 2, 1])
    pp.create_shunt(net, busbar, -5, 0.1, step=1, max_step=4)
    pp.create_ward(net, busbar, 0, 0, 1, 3)
    pp.create_sgen(net, mv_bus, 4, 1, scaling=0.5)
    pp.create_storage(net, mv_bus, 1, 5)
    pp.create_storage(net, busbar, 2, 100, soc_percent=50, controllable=True, sn_mva=10)
    return net


@pytest.fixture
def net():
    return copy.deepcopy(build_substation_net())


class ScriptedControl:
    """Returns one list of actions after each step."""

    def __init__(self, *actions_by_step):
        self.pending, self.states = list(actions_by_step), []

    @hookimpl
    def on_interval(self, state):
        self.states.append(state)
        return self.pending.pop(0) if self.pending else []


# The actions, and the equivalent (table, label, column, value) assignments.
CASES = {
    "voltage": ([SetVoltage("gen:0", 1.03)], [("gen", 0, "vm_pu", 1.03)]),
    "slack voltage": ([SetVoltage("ext_grid:0", 1.02)], [("ext_grid", 0, "vm_pu", 1.02)]),
    "reactive": ([SetReactivePower("sgen:0", 3)], [("sgen", 0, "q_mvar", 6.0)]),
    "storage": (
        [SetPoint("storage:1", 7), SetReactivePower("storage:1", 4)],
        [("storage", 1, "p_mw", -7.0), ("storage", 1, "q_mvar", -4.0)],
    ),
    "taps": (
        [SetTap("trafo:1", -3), SetTap("trafo3w:0", 4)],
        [("trafo", 1, "tap_pos", -3), ("trafo3w", 0, "tap_pos", 4)],
    ),
    "shunt": ([SetShunt("shunt:0", 3)], [("shunt", 0, "step", 3)]),
    "split busbar": (
        [Trip("switch:0"), SetShunt("shunt:0", 2)],
        [("switch", 0, "closed", False), ("shunt", 0, "step", 2)],
    ),
    "join busbars": ([Close("switch:1")], [("switch", 1, "closed", True)]),
    "open branch switches": (
        [Trip("switch:2"), Trip("switch:4"), Trip("switch:5")],
        [("switch", label, "closed", False) for label in (2, 4, 5)],
    ),
    "close line switch": ([Close("switch:3")], [("switch", 3, "closed", True)]),
    "close through switch": ([Close("line:4")], [("switch", 3, "closed", True)]),
    "close one circuit": (
        [Close("line:5#2")],
        [("line", 5, "in_service", True), ("line", 5, "parallel", 1)],
    ),
    "trip behind switch": (
        [Trip("line:3"), Trip("switch:2")],
        [("line", 3, "in_service", False), ("switch", 2, "closed", False)],
    ),
}


def combine_cases(*names):
    return [[entry for name in names for entry in CASES[name][side]] for side in (0, 1)]


# Independent actions share one run. The comparison is exact, so each must have its full effect.
CONTROL_CASES = ("voltage", "slack voltage", "reactive", "storage", "taps")
CASE_GROUPS = [
    (*CONTROL_CASES, "shunt"),
    ("split busbar", "close line switch"),
    ("join busbars", "open branch switches"),
    ("close through switch", "close one circuit", "trip behind switch"),
]


def solve_by_hand(assignments):
    net = copy.deepcopy(build_substation_net())
    for table, label, column, value in assignments:
        net[table].loc[label, column] = value
    return run_pandapower(net)


def assert_matches_net(state, net):
    bus_count = len(net.bus)
    assert state.vm_pu[:bus_count] == pytest.approx(net.res_bus.vm_pu.array, abs=1e-7, nan_ok=True)
    assert state.p_mw[0] == pytest.approx(net.res_ext_grid.p_mw[0], abs=1e-4)
    assert state.q_mvar[0] == pytest.approx(net.res_ext_grid.q_mvar[0], abs=1e-4)


def assert_tables_equal(net, expected):
    for name in ELEMENT_TABLES:
        pd.testing.assert_frame_equal(net[name], expected[name], obj=name)


@pytest.mark.parametrize("case_names", CASE_GROUPS, ids=lambda names: names[0])
def test_action_matches_runpp_under_attach_and_in_scenario(net, case_names):
    actions, assignments = combine_cases(*case_names)
    expected, original = solve_by_hand(assignments), copy.deepcopy(net)
    control = ScriptedControl(actions)
    gridplug.run({"grid": {"case": net}, "profiles": {"actual": PROFILE}}, plugins=[control])
    assert_matches_net(control.states[1], expected)
    assert abs(control.states[1].q_mvar[0] - control.states[0].q_mvar[0]) > 0.01

    with gridplug.attach(net, [ScriptedControl(actions, [Restore("all")])]) as run:
        run.step(**NO_NUMBA)
        assert_matches_net(run.step(**NO_NUMBA), expected)
        assert_tables_equal(net, expected)
        run.step(**NO_NUMBA)
    assert_tables_equal(net, original)


def test_shadow_actions_change_nothing(net):
    actions, _ = combine_cases(*list(CASES)[:-1])
    original, expected = copy.deepcopy(net), solve_by_hand([])
    plugins = {"control": {"use": ScriptedControl(actions), "shadow": True}}
    with gridplug.attach(net, plugins) as run:
        run.step(**NO_NUMBA)
        assert_matches_net(run.step(**NO_NUMBA), expected)
    assert len(run.results["control/actions"]) == len(actions)
    assert_tables_equal(net, original)


def test_actions_reach_recycled_time_series(net):
    actions, assignments = combine_cases(*CONTROL_CASES, "split busbar", "join busbars")
    add_profile(net, "load", "p_mw", [90.0] * 3)
    with gridplug.attach(net, [ScriptedControl(actions)]):
        vm_pu = run_series(net, range(3))["res_bus.vm_pu"]
    assert vm_pu.loc[2].array == pytest.approx(solve_by_hand(assignments).res_bus.vm_pu.array)


def test_state_has_actions_and_user_controller_changes(net):
    DiscreteTapControl(net, 0, 1.02, 1.04)
    control = ScriptedControl([SetShunt("shunt:0", 4), SetTap("trafo:1", -1), Close("line:5")])
    with gridplug.attach(net, [control]):
        run_series(net, range(2))
    state = control.states[1]
    assert state.grid.taps.position[:2].tolist() == net.trafo.tap_pos.tolist() != [0, -1]
    assert state.grid.shunts.step.tolist() == [4]
    assert state.branch_on[state.grid.branches.rows["line:5"]].all()


def test_state_has_current_voltage_and_reactive_set_points(net):
    with gridplug.attach(net) as run:
        grid = run.step(**NO_NUMBA).grid
        net.sgen["q_mvar"], net.storage["q_mvar"] = 3.0, 2.0
        state = run.step(**NO_NUMBA)
        assert (state.q_set_mvar[2:].tolist(), state.grid) == ([1.5, -2], grid)
        net.gen["vm_pu"] = 1.01
        assert run.step(**NO_NUMBA).vm_set_pu[1] == 1.01


@pytest.mark.parametrize("seed", range(4))
def test_random_switching_equals_reading_the_switched_net(seed):
    rng = np.random.default_rng(seed)
    net = make_all_elements_net() if seed % 2 else copy.deepcopy(build_substation_net())
    net.bus.loc[rng.choice(net.bus.index[3:]), "in_service"] = False
    grid = gridplug.read_grid(net)
    closed = {switch_id: bool(rng.random() < 0.5) for switch_id in grid.switches.ids}
    for switch_id, is_closed in closed.items():
        net.switch.loc[int(switch_id.partition(":")[2]), "closed"] = is_closed
    derived, expected = apply_network_controls(grid, {}, {}, closed), gridplug.read_grid(net)
    assert derived.fingerprint == expected.fingerprint
    assert derived.buses.shunt_mvar == pytest.approx(expected.buses.shunt_mvar)
    for name in ("in_service", "from_connected", "to_connected"):
        assert getattr(derived.branches, name).tolist() == getattr(expected.branches, name).tolist()


def test_storage_sign_limits_energy_and_cost(net):
    net.storage.loc[1, ["min_p_mw", "max_p_mw", "min_e_mwh"]] = -8, 6, 10
    pp.create_poly_cost(net, 1, "storage", -20)
    grid = gridplug.read_grid(net)
    units, [index] = grid.units, grid.units.storage_indices
    assert (units.ids[index], grid.loads.rows["storage:0"]) == ("storage:1", [5])
    assert [units.p_mw[index], units.p_min_mw[index], units.p_max_mw[index]] == [-2, -6, 8]
    assert [units.energy_mwh[index], units.initial_energy_mwh[index]] == [90, 40]
    assert units.costs.per_hour(np.full(len(units), 5.0))[index] == 100


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (SetTap("trafo:0", 10), "range is -9 to 9"),
        (SetTap("trafo:1", 1), "no tap changer"),
        (SetShunt("shunt:0", 5), "range is 0 to 4"),
        (Close("switch:1"), "bus:5 is out of service"),
    ],
)
def test_ineffective_action_raises(net, action, message):
    net.trafo.loc[1, "tap_changer_type"], net.bus.loc[5, "in_service"] = None, False
    simulation = gridplug.Simulation({"grid": {"case": net}})
    simulation.reset()
    with pytest.raises(gridplug.InputError, match=message):
        simulation.step([action])
