"""Profile shapes, and DataFrames as profile sources."""

import numpy as np
import pandas as pd
import pytest

import gridplug
from gridplug import InputError
from gridplug.testing import make_grid
from tests.helpers import StateObserver

HOURS = pd.date_range("2026-07-01", periods=2, freq="h")


def collect_states(frame, **profiles):
    lines = [(1, bus, 0.01, np.inf) for bus in (11, 12, 21)]
    grid = make_grid(lines, [(1, 500, 10)], {11: 10, 12: 20, 21: 40})
    grid = grid.replace(loads=grid.loads.replace(q_mvar=np.array([1.0, 2.0, 4.0])))
    wind = [{"bus": "bus:21", "capacity_mw": 30}]
    observer = StateObserver()
    tables = {"grid": {"case": grid, "wind": wind}, "profiles": {"actual": frame} | profiles}
    gridplug.run(tables, plugins=[observer])
    return observer.states


def test_shape_scales_base_value_of_each_element():
    frame = pd.DataFrame(
        {"Homes": [0.5, 2], "homes q": [-1, 0], "gusts": [0.1, 1], "unused": 1, "load:12": 7}, HOURS
    )
    shapes = {"homes": "load:1?", "homes_q": ["load:11/q_mvar"], "gusts": "wind:*"}
    first, second = collect_states(frame, shapes=shapes)
    np.testing.assert_allclose([first.load_mw, second.load_mw], [[5, 7, 40], [20, 7, 40]])
    np.testing.assert_allclose(first.load_mvar, [-1, 0.7, 4])
    assert [first.p_max_mw[1], second.p_max_mw[1]] == pytest.approx([3, 30])


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"homes": "load:9*"}, "homes: no load or unit of test grid matches 'load:9"),
        ({"homes": "load:*", "shops": "load:21"}, "shops: load:21 already has the shape 'homes'"),
        ({"homes": "load:11", "shops": "load:21"}, "no profile has a column 'shops'"),
    ],
)
def test_invalid_shape_assignment_raises(shapes, message):
    with pytest.raises(InputError, match=message):
        collect_states(pd.DataFrame({"homes": [1, 1]}, HOURS), shapes=shapes)


def test_data_frame_preserves_precision_and_interpolates_gap():
    values = [np.pi, np.nan, 1 / 3]
    index = pd.date_range("2026-07-01", periods=3, freq="h", tz="Asia/Tokyo")
    states = collect_states(pd.DataFrame({"load:11": values}, index))
    assert [state.load_mw[0] for state in states] == [np.pi, (np.pi + 1 / 3) / 2, 1 / 3]
    assert states[0].time == index[0]


def test_data_frame_time_column_resolves_repeated_hour():
    timestamps = ["30.10.2016 01:00", "30.10.2016 02:00", "30.10.2016 02:00", "30.10.2016 03:00"]
    frame = pd.DataFrame({"time": timestamps, "load:11": [1, 2, 3, 4]})
    states = collect_states(frame, zone="Europe/Berlin")
    assert [(state.time.hour, state.load_mw[0]) for state in states] == [
        *((23, 1), (0, 2), (1, 3), (2, 4))
    ]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"load:11": [1, 2]}), "needs timestamps as its index"),
        (pd.DataFrame({"load:11": [1, "two"]}, HOURS), "DataFrame, row 1, column 'load:11'"),
        (pd.DataFrame({"load:13": [1, 2]}, HOURS), "the header, column 'load:13'"),
        ([1, 2], "must be the path of a file or a DataFrame"),
    ],
)
def test_invalid_data_frame_raises(frame, message):
    with pytest.raises(InputError, match=message):
        collect_states(frame)
