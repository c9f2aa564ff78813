"""The untrained plugin, against curves that SciPy integrates."""

import numpy as np
import pytest
from scipy.signal import lfilter

from gridplug import InputError, Stream
from gridplug_trajectory import Forecaster, TrajectoryPlugin
from tests.plugins.trajectory.helpers import (
    EMPTY,
    Playback,
    make_frames,
    make_stream,
    simulate_response,
)

T = np.linspace(0, 15, 1501)


def simulate_trip(system, unit=1, **options):
    return simulate_response(system, lambda t: system.p_mw[unit], unit, **options)


@pytest.mark.parametrize(("f_hz", "fps"), [(60.0, 60), (50.0, 25), (60.0, 240)])
@pytest.mark.parametrize("tripped", [0, None])
def test_forecast_at_half_second_predicts_nadir_and_time(f_hz, fps, tripped):
    system = make_stream(f_hz, fps)
    true = simulate_response(system, lambda t: 100.0, tripped)
    plugin = TrajectoryPlugin(turbine={"opening_hz_per_s": 5.0})
    playback = Playback(plugin, make_frames(system, true, 0.5, tripped))
    dip_hz = f_hz - true(T).min()
    assert np.isnan(playback.get_latest("nadir_hz", 0))
    assert playback.get_latest("nadir_hz", 0.5) == pytest.approx(true(T).min(), abs=0.04 * dip_hz)
    assert 0.5 + playback.get_latest("extreme_in_s", 0.5) == pytest.approx(
        T[true(T).argmin()], abs=0.2
    )
    assert playback.get_latest("turns", 0.5)
    assert playback.get_latest("model", 0.5) == "physical"
    ((at_s, ago_s),) = playback.records["onset_ago_s"].items()
    assert at_s - ago_s == pytest.approx(0, abs=1.01 / min(fps, 60))


@pytest.mark.parametrize("reheat_s", [3.5, 7.0, 12.0])
def test_interval_covers_unknown_turbine_and_narrows(reheat_s):
    system = make_stream()
    true = simulate_trip(system, 0, reheat_s=reheat_s)
    playback = Playback(TrajectoryPlugin(), make_frames(system, true, 8, 0))
    widths = []
    for t_s in (0.5, 2, 8):
        low_hz = playback.get_latest("nadir_low_hz", t_s)
        high_hz = playback.get_latest("nadir_high_hz", t_s)
        assert low_hz - 0.001 < true(T).min() < high_hz + 0.001
        widths.append(high_hz - low_hz)
    assert widths[0] > widths[1] > widths[2]
    assert playback.get_latest("extreme_in_s", 8) < 0
    assert len(playback.records["curve"]) == 4
    at_s, points = list(playback.records["curve"].items())[2]
    assert points[4]["f_hz"] == pytest.approx(true(at_s + points[4]["ahead_s"]), abs=0.02)


def test_monotonic_decline_has_extremum_at_horizon():
    system = make_stream(headroom_mw=10.0)
    true = simulate_trip(system, 0)
    playback = Playback(TrajectoryPlugin(), make_frames(system, true, 0.5, 0))
    assert not playback.get_latest("turns", 0.5)
    assert 0.5 + playback.get_latest("extreme_in_s", 0.5) == pytest.approx(15, abs=0.02)
    assert (
        playback.get_latest("nadir_low_hz", 0.5)
        < true(15.0)
        < playback.get_latest("nadir_high_hz", 0.5)
        < 58.6
    )


def test_trip_with_initial_rise_is_forecast_to_dip():
    system = make_stream()
    true = simulate_response(system, lambda t: 300 * (0.55 - 0.7 * np.exp(-t / 1.2)), 1)
    playback = Playback(TrajectoryPlugin(), make_frames(system, true, 2, 1))
    assert true(0.3) > 60.01
    assert playback.get_latest("nadir_hz", 0.5) < 59.9
    assert playback.get_latest("nadir_hz", 2) == pytest.approx(true(T).min(), abs=0.06)


def test_load_loss_has_peak_as_extremum():
    system = make_stream()
    true = simulate_response(system, lambda t: -100.0)
    playback = Playback(TrajectoryPlugin(), make_frames(system, true, 0.5))
    assert playback.get_latest("extreme_hz", 0.5) == pytest.approx(true(T).max(), abs=0.03)
    assert playback.get_latest("nadir_hz", 0.5) == pytest.approx(60, abs=0.005)


def test_forecast_adapts_to_second_disturbance():
    system = make_stream()
    true = simulate_response(system, lambda t: 100.0 if t < 2 else 250.0)
    playback = Playback(TrajectoryPlugin(), make_frames(system, true, 2.7))
    assert playback.get_latest("nadir_hz", 1.9) > 59.8
    assert playback.get_latest("nadir_hz", 2.7) == pytest.approx(true(T).min(), abs=0.06)


def test_forecast_tolerates_lost_repeated_and_outlier_frames():
    system = make_stream()
    samples = make_frames(system, simulate_trip(system, 0), 1, 0)
    rng = np.random.default_rng(3)
    degraded = [s for s in samples if rng.random() > 0.3]
    degraded[-15] = degraded[-15].replace(f_coi_hz=58.0)
    degraded[-8:-8] = degraded[-11:-8]
    clean_hz, degraded_hz = (
        Playback(TrajectoryPlugin(), s).get_latest("nadir_hz", 1) for s in (samples, degraded)
    )
    assert degraded_hz == pytest.approx(clean_hz, abs=0.02)


def test_each_event_is_detected_without_machine_data():
    system = make_stream()
    true = simulate_trip(system, 0, seconds=60)
    recording = Stream.create_empty(60.0, 30)
    playback = Playback(
        TrajectoryPlugin(), make_frames(recording, lambda t: true(t) + true(t - 50) - 60, 53)
    )
    assert [round(t) for t in playback.records["onset_ago_s"]] == [0, 50]
    assert playback.get_latest("nadir_hz", 2) == pytest.approx(true(T).min(), rel=0, abs=0.05)
    assert playback.get_latest("nadir_hz", 49) == pytest.approx(true(T).min(), abs=0.003)
    assert any("no machine data" in note for note in playback.notes)


def test_new_window_resets_forecast():
    system = make_stream()
    quiet = make_frames(system, lambda t: np.full(len(t), 60.0), 0.5, window=1)
    playback = Playback(
        TrajectoryPlugin(), make_frames(system, simulate_trip(system), 0.5, 1) + quiet
    )
    assert np.isnan(playback.get_latest("nadir_hz", 0.5))


@pytest.mark.parametrize("noise_hz", [0.0, 0.001, 0.01])
def test_noise_drift_and_spikes_trigger_no_onset(noise_hz):
    rng, n = np.random.default_rng(4), 9000
    drift_hz = lfilter([1], np.poly([1 - 1 / 1800, 1 - 1 / 150]), rng.normal(size=n))
    f_hz = 60 + 0.015 * drift_hz / drift_hz.std() + rng.normal(0, noise_hz, n)
    f_hz[500::500] += 0.3
    forecaster = Forecaster(Stream.create_empty(60.0, 30))
    assert not any(forecaster.push_frame(i / 30, f, EMPTY) for i, f in enumerate(f_hz.tolist()))


def test_failed_channel_is_not_treated_as_trip():
    system = make_stream()
    true = simulate_response(system, lambda t: 100.0)
    samples = make_frames(system, lambda t: true(t - 3), 3.5, tripped=4)
    playback = Playback(TrajectoryPlugin(), samples)
    assert np.isnan(playback.get_latest("nadir_hz", 3))
    assert playback.get_latest("nadir_hz", 3.5) == pytest.approx(true(T).min(), abs=0.03)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"turbine": {"reheat": 5.0}}, "Did you mean 'reheat_s'"),
        ({"turbine": {"valve_s": 0.0}}, "turbine.valve_s: must be greater than 0"),
        ({"horizon_s": 0.0}, "horizon_s: must be greater than or equal to 1"),
        ({"floor_hz": 59.3}, "floor_hz is 59.3 Hz; on a 50 Hz grid"),
        ({"fit": ["gen:1 - gen:7"]}, "no machine 'gen:7'"),
        ({"fit": ["speed"]}, "neither"),
    ],
)
def test_invalid_settings_raise_input_error(settings, message):
    with pytest.raises(InputError, match=message):
        Playback(
            TrajectoryPlugin(**settings), make_frames(make_stream(50.0), lambda t: 50 + 0 * t, 0)
        )
