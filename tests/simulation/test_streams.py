"""Averaged peaks, live recordings and served frames in complete runs."""

import socket
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import gridplug
from gridplug import InputError
from gridplug.simulation import setup
from gridplug.testing import five_bus, make_grid
from gridplug.testing.single_bus_dynamics import SingleBusDynamics
from tests.helpers import START, make_scenario, write_profile
from tests.io.c37118.device import ID_CODE, pack_configuration, pack_data, run_device


def test_averaged_peak_records_its_loading(tmp_path):
    grid = {"case": make_grid([(1, 2, 0.1, 100.0)], [(1, 300.0, 10.0)], {2: 50.0})}
    profile = write_profile(tmp_path / "day.csv", 15, load_2=[60, 140, 60, 60, 70, 70, 70, 70])
    peaks = gridplug.run(make_scenario(2, grid=grid, profiles={"actual": profile}))[
        "grid/averaged_peak"
    ]
    (peak,) = peaks.itertuples()
    assert (peak.load_mw, peak.loading_percent, peak.mean_loading_percent) == pytest.approx(
        (140, 140, 80)
    )
    assert (peak.branch, peak.loading_at[-6:]) == ("branch:1", "15:00Z")


@pytest.mark.parametrize("slack", ["shared", "reference"])
def test_averaged_peak_equals_highest_loading_of_short_steps(tmp_path, slack):
    rng, case = np.random.default_rng(0), five_bus()
    columns = {
        load_id.replace(":", "_"): p_mw * rng.uniform(0.6, 1.3, 24)
        for load_id, p_mw in zip(case.loads.ids, case.loads.p_mw, strict=True)
    }
    profiles = {
        "actual": write_profile(tmp_path / "day.csv", 15, gen_5=rng.uniform(0, 60, 24), **columns)
    }
    grid = {"case": case, "slack": slack}
    hourly = gridplug.run(make_scenario(6, grid=grid, profiles=profiles))
    exact = gridplug.run(make_scenario(24, "15min", grid=grid, profiles=profiles))
    expected = exact["grid/loading_percent"].max(axis=1).resample("h").max()
    np.testing.assert_allclose(hourly["grid/averaged_peak"].loading_percent, expected)


def test_live_recording_opens_window_for_each_configuration(tmp_path):
    sessions = (
        [pack_configuration([0]), pack_data([0], 0), pack_data([0], 1, stats=[0x4000])],
        [pack_configuration([15, 15]), pack_data([15, 15], 2)],
    )
    with run_device(*sessions) as address:
        recording = {"address": address, "id_code": ID_CODE, "duration": "60ms"}
        results = gridplug.run({"recording": recording}, tmp_path / "live.h5")
    assert results.status == "finished"
    assert results["pmu/0/invalid"].to_dict() == {0.02: True}
    assert list(results["pmu/1/f_hz"]) == ["bus:0", "bus:1"]
    assert "3 frames, 0 missed, 1 flagged invalid" in results.notes[-1]


def test_served_frames_equal_recorded_frames(monkeypatch):
    monkeypatch.setattr(
        setup, "Backends", partial(setup.Backends, dynamics_class=lambda *_: SingleBusDynamics(30))
    )
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    scenario = make_scenario(1, grid={"case": five_bus(), "power_flow": "ac"})
    scenario["dynamics"] = {"serve": address, "window": "100ms", "noise_hz": 0.01, "noise_deg": 5}
    with pytest.raises(InputError, match=r"dynamics\.serve: no event opens a window"):
        gridplug.run(scenario)
    scenario["events"] = [{"at": START, "trip": "gen:3"}]
    recording = {"address": address, "id_code": 1, "duration": "700ms", "timeout": "30s"}
    with ThreadPoolExecutor() as executor:
        future = executor.submit(gridplug.run, {"recording": recording})
        simulated, received = gridplug.run(scenario), future.result()
    for key in ("pmu/0/f_hz", "pmu/0/vm_pu", "pmu/0/va_deg"):
        assert received[key].shape == (21, 5)
        assert list(received[key]) == list(simulated[key])
        np.testing.assert_allclose(received[key], simulated[key].iloc[:21], rtol=1e-6, atol=1e-6)
