import copy

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from pandapower.control import DiscreteTapControl
from pandapower.control.basic_controller import Controller

import gridplug
from gridplug import InputError, SetTap, ShedLoad
from tests.adapters.pandapower.cases import make_triangle_net, write_matpower_case
from tests.adapters.pandapower.test_actions import (
    CONTROL_CASES,
    ScriptedControl,
    build_substation_net,
    combine_cases,
)
from tests.adapters.pandapower.time_series import add_profile, make_profiled_net, run_series

START = "2026-07-01T00:00:00Z"
LOGGED = [("res_bus", "vm_pu"), ("res_line", "loading_percent"), ("res_ext_grid", "p_mw")]


class IntegralVarControl(Controller):
    """Has a state that persists between steps, and iterates within each one."""

    output_mvar = 0.0

    def time_step(self, net, time):
        self.is_applied = False

    def is_converged(self, net):
        return self.is_applied

    def control_step(self, net):
        self.output_mvar += 100 * (1.0 - net.res_bus.vm_pu.at[4])
        net.sgen["q_mvar"], self.is_applied = self.output_mvar, True


def make_scenario(case, step_count=3, **grid):
    return {
        "grid": {"case": case, **grid},
        "time": {"start": START, "step": "1h", "steps": step_count},
    }


def make_controlled_net():
    net = copy.deepcopy(build_substation_net())
    pp.create_svc(net, 2, 40, -200, 0.995, 145)
    add_profile(net, "load", "p_mw", [90.0, 130.0, 60.0])
    IntegralVarControl(net)
    DiscreteTapControl(net, 0, 1.02, 1.04, side="mv", element="trafo3w", level=1)
    net.trafo3w[["tap_min", "tap_max"]] = -9, 9
    return net


def test_net_with_svc_and_custom_controller_matches_run_timeseries():
    net = make_controlled_net()
    expected = run_series(copy.deepcopy(net), range(3), LOGGED, recycle=False)
    simulation = gridplug.Simulation(make_scenario(net))
    simulation.reset()
    simulation.step()
    simulation.reset()  # It must also reset the controllers.
    vm_pu = [simulation.step().state.vm_pu[: len(net.bus)] for _ in range(3)]
    np.testing.assert_allclose(vm_pu, expected["res_bus.vm_pu"], atol=1e-7)
    results = simulation.finish()
    np.testing.assert_allclose(
        results["grid/p_mw"]["ext_grid:0"], expected["res_ext_grid.p_mw"][0], atol=1e-4
    )
    assert results["grid/load_mw"]["load:0"].tolist() == [90, 130, 60]
    assert results["grid/tap_pos"]["trafo3w:0"].iloc[0] > 0
    assert any("lacks svc:0, controller:0" in note for note in results.notes)
    assert net.trafo3w.tap_pos[0] == 0


def test_backend_matches_builtin_with_profiles_overrides_and_actions():
    actions, _ = combine_cases(
        *CONTROL_CASES, "split busbar", "join busbars", "open branch switches"
    )
    profile = pd.DataFrame(
        {"load_scale": [1.0, 0.8, 1.1], "sgen:0": [2.0, 0.0, 5.0]},
        pd.date_range(START, periods=3, freq="h"),
    )
    overrides = {
        "units": {"gen:new": {"bus": "bus:2", "p_mw": 9, "p_max_mw": 9, "vm_set_pu": 0.99}},
        "wind": [{"bus": "bus:4", "capacity_mw": 3}],
        "branches": {"line:1": {"rating_mva": 50}},
        "slack": "reference",
    }
    builtin, pandapower = (
        gridplug.run(
            make_scenario(build_substation_net(), backend=backend, **overrides)
            | {"profiles": {"actual": profile}},
            plugins=[ScriptedControl([ShedLoad(fraction=0.1)], actions)],
        )
        for backend in ("builtin", "pandapower")
    )
    for key in ("vm_pu", "p_mw", "q_mvar", "loading_percent", "load_mw", "unserved_mw"):
        np.testing.assert_allclose(
            pandapower[f"grid/{key}"], builtin[f"grid/{key}"], atol=1e-4, err_msg=key
        )


def test_set_tap_overrides_controller():
    control = ScriptedControl([SetTap("trafo3w:0", -2)])
    results = gridplug.run(make_scenario(make_controlled_net(), 2), plugins=[control])
    assert results["grid/tap_pos"]["trafo3w:0"].iloc[1] == -2


def test_saved_profile_controller_runs(tmp_path):
    pp.to_json(make_profiled_net(), tmp_path / "net.json")
    results = gridplug.run(make_scenario(tmp_path / "net.json", 2, power_flow="dc"))
    assert results["grid/p_mw"]["ext_grid:0"].tolist() == pytest.approx([70, 40])


def test_series_compensator_connects_its_buses():
    net = make_triangle_net()
    bus = pp.create_bus(net, 110)
    pp.create_load(net, bus, 10)
    pp.create_tcsc(net, 2, bus, 1, -10, 10, 170, controllable=False)
    results = gridplug.run(make_scenario(net, 1))
    assert results["grid/unserved_mw"].item() == 0
    assert results["grid/p_from_mw"]["tcsc:0"].item() == pytest.approx(10)


def test_diverged_step_does_not_affect_next_step():
    results = gridplug.run(make_scenario(make_profiled_net([90.0, 9000.0, 90.0])))
    assert results["grid/status"].tolist() == ["ok", "diverged", "ok"]


@pytest.mark.parametrize(
    ("grid", "tables", "message"),
    [
        ({"backend": "builtin"}, {}, "has no model of svc:0"),
        ({"slack": "shared"}, {}, "cannot take effect"),
        ({"branches": {"line:0": {"x_pu": 0.3}}}, {}, "line:0: .*override of x_pu"),
        ({}, {"security": {}}, "has no model of svc:0"),
        ({"step_count": 4}, {}, "no data for time step 3"),
    ],
)
def test_unsupported_combination_raises(grid, tables, message):
    net = make_profiled_net([90.0] * 3)
    pp.create_svc(net, 2, 40, -200, 0.995, 145)
    with pytest.raises(InputError, match=message):
        gridplug.run(make_scenario(net, **grid) | tables)


def test_load_set_by_scenario_and_controller_raises():
    profile = pd.DataFrame({"load_scale": 0.5}, pd.date_range(START, periods=3, freq="h"))
    with pytest.raises(InputError, match=r"both the scenario and a controller .* load:0"):
        gridplug.run(make_scenario(make_profiled_net()) | {"profiles": {"actual": profile}})


def test_case_that_is_not_a_net_raises(tmp_path):
    with pytest.raises(InputError, match="needs a pandapower net"):
        gridplug.run(make_scenario(write_matpower_case(tmp_path), backend="pandapower"))
