import numpy as np
import pytest
from scipy.optimize import brentq

from gridplug import InputError, Stream
from gridplug_trajectory import TrajectoryPlugin, UnderFrequencyRelay
from tests.plugins.trajectory.helpers import Playback, make_frames, make_stream, simulate_response

T = np.linspace(0, 15, 1501)
TURBINE = {"opening_hz_per_s": 5.0}


def simulate_closed_loop(system, unit, lag_s=0.1, **settings):
    """Resimulate the trip after each new action. Return the nadir in Hz and the shed MW."""
    applied = []

    def compute_shed_mw(t):
        return 2200 * (1 - np.prod([1 - o.fraction for at_s, o in applied if t > at_s + lag_s]))

    while True:
        true = simulate_response(system, lambda t: system.p_mw[unit] - compute_shed_mw(t), unit)
        actions = Playback(TrajectoryPlugin(**settings), make_frames(system, true, 8, unit)).actions
        if len(actions) == len(applied):
            return true(T).min(), compute_shed_mw(99)
        applied = actions[: len(applied) + 1]


@pytest.mark.parametrize(("unit", "headroom_mw"), [(2, 400.0), (1, 30.0)])
def test_shedding_meets_floor_with_near_minimum_load(unit, headroom_mw):
    system = make_stream(headroom_mw=headroom_mw)

    def compute_nadir_hz(shed_mw):
        f_hz = simulate_response(
            system, lambda t: system.p_mw[unit] - shed_mw * (t > 0.5), unit, seconds=30
        )
        return f_hz(2 * T).min()

    def compute_min_shed_mw(floor_hz):
        return brentq(lambda mw: compute_nadir_hz(mw) - floor_hz, 0, 700, xtol=0.5)

    lowest_hz, shed_mw = simulate_closed_loop(system, unit, floor_hz=59.2, turbine=TURBINE)
    assert lowest_hz >= 59.2
    # The target is 10 mHz above the floor for the lower bound, about 50 mHz below the mean.
    assert (
        0.97 * compute_min_shed_mw(59.2)
        < shed_mw
        < max(1.15 * compute_min_shed_mw(59.2), compute_min_shed_mw(59.26))
    )


def test_shedding_compensates_unknown_turbine_and_slow_breaker():
    lowest_hz, shed_mw = simulate_closed_loop(make_stream(), 2, lag_s=0.2, floor_hz=59.2)
    assert lowest_hz > 59.19
    assert shed_mw < 350


def test_no_shedding_without_floor_or_violation():
    assert simulate_closed_loop(make_stream(), 4)[1] == 0
    assert simulate_closed_loop(make_stream(), 0, floor_hz=59.3)[1] == 0


def test_measurement_step_sheds_no_load():
    samples = make_frames(make_stream(), lambda t: 60 - 0.2 * (t > 0), 3)
    assert Playback(TrajectoryPlugin(floor_hz=59.3), samples).actions == []


@pytest.mark.parametrize("nominal_hz", [50.0, 60.0])
def test_relay_sheds_equal_blocks_after_delay(nominal_hz):
    samples = make_frames(
        Stream.create_empty(nominal_hz, 100), lambda t: nominal_hz * (1 - t / 60), 2, noise_hz=0
    )
    playback = Playback(UnderFrequencyRelay(), samples)
    assert [t for t, _ in playback.actions] == pytest.approx([0.8, 1.2, 1.6], abs=0.011)
    served_fraction = np.cumprod([1 - action.fraction for _, action in playback.actions])
    assert served_fraction == pytest.approx([0.9, 0.8, 0.7])
    assert playback.get_latest("shed_fraction", 2) == pytest.approx(0.3)


def test_relay_ignores_short_dips_and_rearms_in_new_window():
    system = Stream.create_empty(60.0, 100)
    relay = UnderFrequencyRelay(stages_hz=[59.0], fraction=0.25)
    flicker = make_frames(system, lambda t: 60 - 2.0 * (t % 0.2 < 0.08), 1)
    assert Playback(relay, flicker).actions == []
    for window in (1, 2):
        playback = Playback(
            relay, make_frames(system, lambda t: 60 - 2.0 * (t > 0), 1, window=window)
        )
        assert [action.fraction for _, action in playback.actions] == [0.25]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fraction": [0.1]}, "3 stages_hz and 1 fractions"),
        ({"fraction": 10}, "sum to at most 1"),
        ({"delay_s": -1}, "delay_s"),
        ({"stages_hz": [49.0]}, "stages_hz is 49 Hz; on a 60 Hz grid"),
    ],
)
def test_invalid_relay_settings_raise_input_error(settings, message):
    with pytest.raises(InputError, match=message):
        Playback(
            UnderFrequencyRelay(**settings), make_frames(make_stream(), lambda t: 60 + 0 * t, 0)
        )


@pytest.mark.parametrize("plugin", [UnderFrequencyRelay(), TrajectoryPlugin(floor_hz=59.3)])
def test_invalid_frames_shed_no_load(plugin):
    samples = make_frames(make_stream(), lambda t: 60 - 0.6 * t.clip(0), 3)
    flagged = [sample.replace(valid=sample.f_coi_hz > 59.99, window=1) for sample in samples]
    assert Playback(plugin, samples).actions
    assert Playback(plugin, flagged).actions == []


def test_turbine_with_trained_model_raises_input_error():
    with pytest.raises(InputError, match="turbine has no effect with model"):
        TrajectoryPlugin(model="trajectory.h5", turbine={"reheat_s": 5})
