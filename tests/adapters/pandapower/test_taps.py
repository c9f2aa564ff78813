import copy

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from pandapower.control import ConstControl, ContinuousTapControl, DiscreteTapControl

import gridplug
from tests.simulation.test_checkpoint import Stop, stop_after

LOAD_SCALES = [1.0, 0.2, 0.6, 1.3, 0.6]
PROFILE = pd.DataFrame(
    {"load_scale": LOAD_SCALES}, pd.date_range("2026-07-01", periods=5, freq="h")
)


@pytest.fixture(scope="module")
def substation():
    net = pp.create_empty_network()
    hv_bus, *secondary_buses = pp.create_buses(net, 5, [110, 20, 20, 20, 10])
    pp.create_ext_grid(net, hv_bus)
    for bus in secondary_buses[:2]:
        pp.create_transformer(net, hv_bus, bus, "40 MVA 110/20 kV", tap_pos=0)
    net.trafo.loc[1, "tap_side"] = "lv"
    pp.create_transformer3w(
        net, hv_bus, *secondary_buses[2:], "63/25/38 MVA 110/20/10 kV", tap_pos=0
    )
    pp.create_loads(net, secondary_buses, [25, 25, 20, 15], [12, 12, 10, 5])
    return net


@pytest.fixture
def net(substation):
    return copy.deepcopy(substation)


def run_scenario(case, **options):
    return gridplug.run({"grid": {"case": case}, "profiles": {"actual": PROFILE}}, **options)


@pytest.mark.parametrize("from_json", [False, True])
def test_tap_positions_and_voltages_match_pandapower(net, from_json, tmp_path):
    DiscreteTapControl(net, 0, 0.99, 1.02)
    ContinuousTapControl(net, [1], 1.01, tol=1e-4)
    DiscreteTapControl(net, 0, 1.0, 1.03, side="mv", element="trafo3w", level=1)
    pp.to_json(net, str(tmp_path / "net.json"))
    results = run_scenario(tmp_path / "net.json" if from_json else net)
    base_loads = net.load[["p_mw", "q_mvar"]].copy()
    positions, voltages = [], []
    for scale in LOAD_SCALES:
        net.load[["p_mw", "q_mvar"]] = base_loads * scale
        pp.runpp(net, run_control=True, numba=False)
        positions.append([*net.trafo.tap_pos, *net.trafo3w.tap_pos])
        voltages.append(net.res_bus.vm_pu.to_numpy())
    assert positions[2][0] != positions[4][0], (
        "the position at equal load must depend on the previous step"
    )
    np.testing.assert_allclose(results["grid/tap_pos"], positions, atol=1e-3)
    np.testing.assert_allclose(results["grid/vm_pu"].iloc[:, :5], voltages, atol=1e-6)


def test_tap_position_is_limited_to_its_range(net):
    DiscreteTapControl(net, 0, 1.3, 1.4)
    results = run_scenario(net)
    assert set(results["grid/tap_pos"]["trafo:0"]) == {net.trafo.tap_min[0]}
    assert set(results["grid/status"]) == {"ok"}


def test_oscillating_tap_changer_marks_step_diverged(net):
    DiscreteTapControl(net, 0, 1.0, 1.00001)
    results = run_scenario(net)
    assert set(results["grid/status"]) == {"diverged"}
    assert any("had not settled" in note for note in results.notes)


def test_resume_restores_tap_positions(net, tmp_path, monkeypatch):
    monkeypatch.setattr("gridplug.simulation.checkpoint.MIN_INTERVAL_S", 0.0)
    monkeypatch.setattr("gridplug.simulation.checkpoint.MAX_TIME_FRACTION", np.inf)
    DiscreteTapControl(net, 0, 0.99, 1.02)
    with pytest.raises(Stop):
        run_scenario(net, output=tmp_path / "run.h5", progress=stop_after(4))
    resumed = run_scenario(net, output=tmp_path / "run.h5", resume=True)
    np.testing.assert_allclose(resumed["grid/vm_pu"], run_scenario(net)["grid/vm_pu"], atol=1e-9)


def test_controller_that_builtin_solver_lacks_requires_pandapower(net):
    ConstControl(net, "load", "p_mw", [0])
    DiscreteTapControl(net, 1, 0.99, 1.02)
    assert gridplug.read_grid(net).source_model is None
    ContinuousTapControl(net, 0, 1.0, check_tap_bounds=False)
    assert gridplug.read_grid(net).source_model.required_for == ("controller:2",)
