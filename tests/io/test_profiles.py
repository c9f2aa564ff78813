from dataclasses import replace

import numpy as np
import pytest

from gridplug.common.timebase import HOUR_NS, to_timestamp_ns
from gridplug.io.time_series import TimeSeries, resample_series
from gridplug.testing import triangle
from tests.io.files import ProfileFile, format_hourly_csv

MINUTE_NS = HOUR_NS // 60


def make_series(minutes, values):
    return TimeSeries(np.array(minutes) * MINUTE_NS, np.array(values, float))


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("LOAD: 3", "load:3"),
        ("load:3/p_mw", "load:3"),
        ("load:3/q_mvar", "load:3/q_mvar"),
        ("Load 3 Q", "load:3/q_mvar"),
        ("load:3 (MVAr)", "load:3/q_mvar"),
        ("gen2", "gen:2"),
    ],
)
def test_column_name_resolves_to_canonical_key(tmp_path, name, key):
    assert ProfileFile(tmp_path).read_values(format_hourly_csv(name, 5)) == {key: [5]}


def test_column_name_resolves_to_element_name(tmp_path):
    grid = triangle()
    grid = grid.replace(units=replace(grid.units, names=("North Wind", "gen 1")))
    profiles = ProfileFile(tmp_path, grid)
    assert profiles.read_values(format_hourly_csv("north_wind", 5)) == {"gen:1": [5]}
    assert profiles.read_values(format_hourly_csv("gen 1", 5)) == {"gen:1": [5]}


@pytest.mark.parametrize(
    ("header", "row", "cause"),
    [
        (
            "laod:3",
            "1",
            "column 'laod:3': triangle has no such load or unit. Did you mean 'load:3'?",
        ),
        ("load_scale,lod_scale", "1,90%", "Did you mean 'load_scale'?"),
        ("load_scale,gen:9", "1,", "Did you mean 'gen:"),
        ("load_scale,gen1x", "1,2 GW", "Did you mean 'gen:1'?"),
        ("branch:1", "1", "no such load or unit"),
        ("gen:1,Gen 1", "1,2", "a second column for gen:1"),
        ("gen:1/q_mvar", "1", "only a load"),
        ("notes", "calm", "no column is 'load_scale'"),
        ("load_scale", "-1", "negative factor"),
    ],
)
def test_invalid_column_raises_with_cause(tmp_path, header, row, cause):
    assert cause in ProfileFile(tmp_path).read_error(format_hourly_csv(header, row))


@pytest.mark.parametrize("gap", ["", " ", "####", "########", "#N/A", "NaN", "n/a", "-"])
def test_isolated_missing_value_is_interpolated(tmp_path, gap):
    profiles = ProfileFile(tmp_path)
    assert profiles.read_values(format_hourly_csv("gen:1", 10, gap, 20, gap, 0)) == {
        "gen:1": [10, 15, 20, 10, 0]
    }
    assert profiles.notes == [
        "day.csv: interpolated 2 missing values, the first at line 3, column 'gen:1'."
    ]


def test_missing_end_value_copies_its_neighbor(tmp_path):
    assert ProfileFile(tmp_path).read_values(format_hourly_csv("gen:1", "", 10, 20, "")) == {
        "gen:1": [10, 10, 20, 20]
    }


def test_missing_row_is_interpolated_and_duplicate_row_dropped(tmp_path):
    profiles = ProfileFile(tmp_path)
    actual = profiles.read_series(
        format_hourly_csv("gen:1", 10, 20, None, 40, 50) + "2026-07-01 04:00,50\n"
    )["gen:1"]
    assert actual.values.tolist() == [10, 20, 30, 40, 50]
    assert np.diff(actual.time_ns).tolist() == [HOUR_NS] * 4
    assert "1 duplicate row" in profiles.notes[0]
    assert "1 missing row" in profiles.notes[1]
    assert "2026-07-01T02:00:00Z" in profiles.notes[1]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([1, "", "####", 4], "line 3, column 'gen:1': a gap of 2 values"),
        ([1, 2, None, "", 5, 6], "line 4, column 'gen:1': a gap of 2 values"),
        (["", "", 3], "line 2, column 'gen:1': a gap of 2 values"),
        ([""], "line 2, column 'gen:1': a gap of 1 value"),
        ([1, 2, None, None, 5, 6], "line 4, column 'time': 2 rows are missing"),
    ],
)
def test_long_gap_raises_with_location(tmp_path, rows, cause):
    assert cause in ProfileFile(tmp_path).read_error(format_hourly_csv("gen:1", *rows))


def test_time_series_span_and_interval(tmp_path):
    start_ns = to_timestamp_ns("2026-07-01")
    day = ProfileFile(tmp_path).read_series(format_hourly_csv("gen:1", 1, 2, 3))["gen:1"]
    assert (day.span_ns, day.interval_ns) == ((start_ns, start_ns + 3 * HOUR_NS), HOUR_NS)
    single = make_series([0], [1])
    assert (single.span_ns, single.interval_ns) == ((0, 0), None)


def test_resample_series_repeats_value_in_shorter_steps():
    steps = resample_series(make_series([0, 60], [0.1, 0.7]), 0, 5 * MINUTE_NS, 24)
    assert steps.tolist() == [0.1] * 12 + [0.7] * 12


def test_resample_series_averages_over_each_step():
    quarters = make_series([0, 15, 30, 45, 60], [4, 8, 0, 12, 1000])
    assert resample_series(quarters, 0, HOUR_NS, 1).tolist() == [6]
    assert resample_series(quarters, 10 * MINUTE_NS, 20 * MINUTE_NS, 2).tolist() == [7, 3]
    assert resample_series(make_series([0], [3]), 0, HOUR_NS, 1).tolist() == [3]


def test_resample_series_matches_per_minute_mean():
    rng = np.random.default_rng(2)
    for _ in range(300):
        minutes = np.cumsum(rng.integers(1, 20, rng.integers(1, 30)))
        values = rng.normal(size=len(minutes))
        start, step, steps = (int(n) for n in rng.integers([-20, 1, 1], [200, 40, 20]))
        indices = np.searchsorted(minutes, start + np.arange(step * steps), "right") - 1
        expected = values[indices.clip(0)].reshape(steps, step).mean(axis=1)
        actual = resample_series(
            make_series(minutes, values), start * MINUTE_NS, step * MINUTE_NS, steps
        )
        np.testing.assert_allclose(actual, expected, atol=1e-12)
