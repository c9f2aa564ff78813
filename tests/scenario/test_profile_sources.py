"""Profiles from files and from the case, gaps outside the run, and averaged peaks."""

import pandas as pd
import pytest

from gridplug import InputError
from gridplug.scenario import load_scenario
from gridplug.scenario.builder import build_timeline
from gridplug.testing import triangle
from tests.io.cases.test_rts_gmlc import case_directory  # noqa: F401

START = "2020-02-28 23:00"


def make_frame(freq="h", **columns):
    frame = pd.DataFrame({name.replace("__", ":"): values for name, values in columns.items()})
    return frame.set_axis(pd.date_range(START, periods=len(frame), freq=freq))


def build_with_notes(case, time=None, **profiles):
    tables, notes = {"grid": {"case": case}, "time": time or {}, "profiles": profiles}, []
    return build_timeline(load_scenario(tables), notes.append), notes


def list_states(timeline):
    return [timeline.build_state(step) for step in range(timeline.time_grid.step_count)]


def build_first_forecast(timeline):
    state = timeline.build_state(0)
    return timeline.build_forecast(state, state, "day")


@pytest.fixture
def rts_case(case_directory):  # noqa: F811
    """Total load is 90 MW in both hours. Wind `gen:3` is 17 and 11 MW, forecast at 20 and 25."""
    return str(case_directory)


def test_file_column_replaces_only_its_own_case_series(rts_case):
    timeline, _ = build_with_notes(rts_case, actual=make_frame(gen__3=[1, 2]))
    states, forecast = list_states(timeline), build_first_forecast(timeline)
    assert [state.load_mw.tolist() for state in states] == [[60, 20, 10], [45, 15, 30]]
    assert [state.p_max_mw[1:3].tolist() for state in states] == [[4, 1], [6, 2]]
    assert forecast.p_max_mw[:, 2].tolist() == [20, 25]


def test_forecast_file_merges_and_leaves_actual_series(rts_case):
    timeline, _ = build_with_notes(rts_case, {"step": "1h"}, forecast=make_frame(gen__3=[1, 2]))
    forecast = build_first_forecast(timeline)
    assert forecast.p_max_mw[:, 1:3].tolist() == [[4, 1], [6, 2]]
    assert forecast.load_mw.sum(axis=1).tolist() == [90, 90]
    assert [state.p_max_mw[2] for state in list_states(timeline)] == [17, 11]


def test_load_scale_multiplies_case_series_and_shape_replaces_it(rts_case):
    frame = make_frame("30min", load_scale=[1, 2, 1, 0.5], homes=[1, 1, 2, 2])
    timeline, _ = build_with_notes(rts_case, actual=frame, shapes={"homes": "load:201"})
    states = list_states(timeline)
    assert [state.load_mw[0] for state in states] == [60, 120, 45, 22.5]
    assert [state.load_mvar[0] for state in states] == pytest.approx([12, 24, 9, 4.5])
    assert [state.load_mw[2] for state in states] == [20, 20, 40, 40]


def test_use_forecast_as_actual_runs_day_ahead_series(rts_case):
    timeline, _ = build_with_notes(rts_case, use_forecast_as_actual=True)
    assert [state.p_max_mw[2] for state in list_states(timeline)] == [20, 25]
    actual, forecast = make_frame(load__3=[1, 2], gen__1=[5, 6]), make_frame(load_scale=[0.5, 1])
    timeline, _ = build_with_notes(
        triangle(), actual=actual, forecast=forecast, use_forecast_as_actual=True
    )
    assert [(s.load_mw[0], s.p_max_mw[0]) for s in list_states(timeline)] == [(75, 5), (150, 6)]
    with pytest.raises(InputError, match="there is no forecast"):
        build_with_notes(triangle(), actual=actual, use_forecast_as_actual=True)


def test_each_file_may_have_its_own_layout():
    frame = make_frame(measured=[10, 20], predicted=[11, 21])
    timeline, _ = build_with_notes(
        triangle(),
        columns={"load:3": "measured"},
        actual=frame,
        forecast={"file": frame, "columns": {"load:3": "predicted"}},
    )
    assert [state.load_mw[0] for state in list_states(timeline)] == [10, 20]
    assert build_first_forecast(timeline).load_mw[:, 0].tolist() == [11, 21]


@pytest.mark.parametrize("drops_rows", [False, True])
def test_gap_matters_only_inside_run(drops_rows):
    frame = make_frame(load__3=[10, 20, 30, None, None, 60, 70, 80])
    profiles = dict.fromkeys(("actual", "forecast"), frame.dropna() if drops_rows else frame)
    before, _ = build_with_notes(triangle(), {"steps": 3}, **profiles)
    assert [state.load_mw[0] for state in list_states(before)] == [10, 20, 30]
    assert build_first_forecast(before).load_mw[:, 0].tolist() == [10, 20, 30]
    after, _ = build_with_notes(triangle(), {"start": "2020-02-29 04:00"}, **profiles)
    assert [state.load_mw[0] for state in list_states(after)] == [60, 70, 80]
    assert after.history.actual_mw.tolist() == [10, 20, 30, 60, 70, 80]
    with pytest.raises(InputError, match="without 2020-02-29T02:00:00Z to 2020-02-29T04:00:00Z"):
        build_with_notes(triangle(), {"steps": 4}, **profiles)


def test_averaged_peak_is_noted_with_its_time():
    frame = make_frame("15min", load__3=[60, 60, 210, 70, 120, 120, 120, 120])
    _, (note,) = build_with_notes(triangle(), {"step": "1h"}, actual=frame)
    assert "Total load peaks at 210 MW at 2020-02-28T23:30:00Z, against 120 MW" in note
    assert "load:3: 210 MW at 2020-02-28T23:30:00Z, against 100 MW" in note
    assert build_with_notes(triangle(), actual=frame)[1] == []
