from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from gridplug.common.timebase import to_timestamp_ns
from tests.io.files import ProfileFile


def format_table(*timestamps, header="time"):
    return f"{header};gen:1\n" + "".join(
        f"{timestamp};{row}\n" for row, timestamp in enumerate(timestamps)
    )


def read_times_ns(directory, *timestamps, header="time", **settings):
    series = ProfileFile(directory).read_series(
        format_table(*timestamps, header=header), **settings
    )["gen:1"]
    return series.time_ns.tolist()


@pytest.mark.parametrize(
    "timestamp",
    [
        "2026-07-13T18:00:00Z",
        "2026-07-13 18:00",
        "2026-07-13T18",
        "2026-07-13 18:00:00.000",
        "2026-07-13 18:00:00 UTC",
        "2026-07-13T23:30:00+05:30",
        "2026-07-13 14:00:00 -0400",
        "2026-07-13 20:00 GMT+2",
        "2026/7/13 18:00",
        "2026.07.13 18:00",
        "13.07.2026 18:00",
        "13.07.2026 18:00 - 13.07.2026 19:00",
        "13/07/2026 18:00:00,000",
        "7/13/2026 6:00 PM",
        "7/13/2026 6:00:00\u202fpm",
        "7/13/26 18:00",
        "13-Jul-2026 18:00:00",
        "13-Jul-26 18:00",
        "July 13, 2026, 6 PM",
        "Mon, 13 Jul 2026 18:00:00 GMT",
        "20260713T180000Z",
        "202607131800",
        "2026071318",
        "20260713 18:00",
        "2026-07-13 14:00 EDT",
        "2026-07-13 13:00:00 EST",
        "2026-07-13T20:00+02:00[Europe/Berlin]",
        "13.07.2026 20:00 - 13.07.2026 21:00 (CET/CEST)",
        "1783965600",
        "1783965600000",
    ],
)
def test_timestamp_formats_parse_to_same_instant(tmp_path, timestamp):
    assert read_times_ns(tmp_path, timestamp) == [to_timestamp_ns("2026-07-13T18:00")]


@pytest.mark.parametrize(
    "timestamp", ["2026-07-14", "14.07.2026", "2026-07-13 24:00", "7/14/2026 12:00 AM", "20260714"]
)
def test_midnight_formats_parse_to_same_instant(tmp_path, timestamp):
    assert read_times_ns(tmp_path, timestamp) == [to_timestamp_ns("2026-07-14")]


@pytest.mark.parametrize(
    ("header", "timestamp"),
    [
        ("date;time", "13/07/2026;18:00"),
        ("Time;Date", "6:00 PM;2026-07-13"),
        ("date;time;utc_offset", "2026-07-13;20:00;+02:00"),
        ("time;offset", "2026-07-13 20:00;2"),
        ("time;offset", "2026-07-13 23:30;5.5"),
        ("time;tz", "2026-07-13 13:00;-5"),
        ("time_local;time_utc", "2026-07-13 20:00;2026-07-13 18:00"),
        ("date;Hour Ending", "2026-07-13;19"),
        ("time (UTC+2)", "2026-07-13 20:00"),
        ("time [Europe/Berlin]", "2026-07-13 20:00"),
        ("time (EDT)", "2026-07-13 14:00"),
        ("datetime_beginning_ept", "7/13/2026 2:00:00 PM"),
        ("Interval End;Interval Start", "2026-07-13 19:00;2026-07-13 18:00"),
        ("Timestamp (Hour Ending)", "2026-07-13 19:00"),
        ("Hour Ending (CPT)", "2026-07-13 14:00"),
        ("Year;Month;Day;Hour;Minute", "2026;7;13;18;0"),
        ("time;Month;Hour", "2026-07-13 18:00;7;18"),
    ],
)
def test_timestamp_is_joined_from_several_columns(tmp_path, header, timestamp):
    assert read_times_ns(tmp_path, timestamp, header=header) == [
        to_timestamp_ns("2026-07-13T18:00")
    ]


@pytest.mark.parametrize("hours", [range(24), range(1, 25)])
def test_hour_column_is_zero_based_or_hour_ending(tmp_path, hours):
    timestamps = [f"2026-07-13;{hour}" for hour in hours]
    actual = read_times_ns(tmp_path, *timestamps, header="Date;Hour")
    assert (actual[0], actual[-1]) == (
        to_timestamp_ns("2026-07-13"),
        to_timestamp_ns("2026-07-13T23:00"),
    )
    assert "from 0 to 23" in ProfileFile(tmp_path).read_error(
        format_table(*timestamps[5:9], header="date;hour")
    )


def test_ambiguous_date_order_requires_dates_setting(tmp_path):
    timestamps = ["01/02/2026 00:00", "01/02/2026 01:00"]
    message = ProfileFile(tmp_path).read_error(format_table(*timestamps))
    assert "line 2, column 'time': '01/02/2026 00:00'" in message
    assert 'dates = "day-first" or "month-first"' in message
    assert read_times_ns(tmp_path, *timestamps, dates="day-first")[0] == to_timestamp_ns(
        "2026-02-01"
    )
    assert read_times_ns(tmp_path, *timestamps, dates="month-first")[0] == to_timestamp_ns(
        "2026-01-02"
    )


def test_date_order_is_inferred_from_any_row(tmp_path):
    assert read_times_ns(tmp_path, "12/02/2026", "13/02/2026")[0] == to_timestamp_ns("2026-02-12")
    assert read_times_ns(tmp_path, "02/12/2026", "02/13/2026")[0] == to_timestamp_ns("2026-02-12")
    assert read_times_ns(tmp_path, "01/01/2026") == [to_timestamp_ns("2026-01-01")]


@pytest.mark.parametrize(
    ("timestamps", "settings", "cause"),
    [
        (
            ["13/02/2026", "02/14/2026"],
            {},
            "line 3, column 'time': '02/14/2026' is not a valid date",
        ),
        (["13/02/2026"], {"dates": "month-first"}, 'with dates = "month-first"'),
        (["2026-02-30"], {}, "not a valid date"),
        (["2026-02-03 25:00"], {}, "not a valid date"),
        (["2026-02-03 10:00 IST"], {}, "unknown or ambiguous zone 'IST'"),
        (["2026-02-03 10:00 CST"], {}, "unknown or ambiguous zone 'CST'"),
        (["26-07-13"], {}, "year in full"),
        (["0001-01-01"], {}, "years 1700 to 2200"),
        (["0", "1"], {}, "'0' is not a date"),
        (["46216.75"], {}, "spreadsheet's day number"),
        (["18:00"], {}, "not a date and time"),
        (
            ["2026-07-13 00:00", "", "2026-07-13 02:00"],
            {},
            "line 3, column 'time': the cell is empty",
        ),
        (["2026-07-13 00:00+02:00", "2026-07-13 01:00"], {}, "has no offset"),
        (["2026-03-29 02:30"], {"zone": "Europe/Berlin"}, "does not exist in Europe/Berlin"),
        (["2026-10-25 02:30"], {"zone": "Europe/Berlin"}, "occurs twice"),
    ],
)
def test_invalid_timestamp_raises_with_cause(tmp_path, timestamps, settings, cause):
    assert cause in ProfileFile(tmp_path).read_error(format_table(*timestamps), **settings)


@pytest.mark.parametrize("header", ["time (CET)", "Local time", "time [Standard Time]"])
def test_local_time_header_requires_zone_setting(tmp_path, header):
    assert "set its zone" in ProfileFile(tmp_path).read_error(
        format_table("2026-07-13 20:00", header=header)
    )
    actual = read_times_ns(tmp_path, "2026-07-13 20:00", header=header, zone="Europe/Berlin")
    assert actual == [to_timestamp_ns("2026-07-13T18:00")]


def test_offset_overrides_zone_and_zone_accepts_offset(tmp_path):
    expected = [to_timestamp_ns("2026-07-13T18:00")]
    assert read_times_ns(tmp_path, "2026-07-13 18:00Z", zone="Asia/Tokyo") == expected
    assert read_times_ns(tmp_path, "2026-07-13 13:00", zone="-05:00") == expected


@pytest.mark.parametrize("minutes", [15, 60])
@pytest.mark.parametrize("offsets", [False, True])
@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("Europe/Berlin", "2026-03-28"),
        ("Europe/Berlin", "2026-10-24"),
        ("America/New_York", "2026-10-31"),
        ("America/Santiago", "2026-04-04"),
    ],
)
def test_daylight_saving_transition_is_resolved_in_any_row_order(
    tmp_path, zone, day, offsets, minutes
):
    start = datetime.fromisoformat(day).replace(tzinfo=UTC)
    expected = [start + timedelta(minutes=m) for m in range(0, 48 * 60, minutes)]
    time_format = "%d.%m.%Y %H:%M%z" if offsets else "%Y-%m-%d %H:%M"
    rows = [f"{t.astimezone(ZoneInfo(zone)):{time_format}};{row}" for row, t in enumerate(expected)]
    settings = {"dates": "day-first"} if offsets else {"zone": zone}
    for ordered in (rows, rows[::-1], sorted(rows, key=lambda row: row[:16])):
        profiles = ProfileFile(tmp_path)
        series = profiles.read_series("\n".join(["time;gen:1", *ordered]), **settings)["gen:1"]
        assert series.time_ns.tolist() == [to_timestamp_ns(t) for t in expected]
        assert series.values.tolist() == list(range(len(expected)))
        assert not profiles.notes


def test_repeated_hour_without_zone_raises(tmp_path):
    text = format_table(*(f"2026-10-25 0{hour}:00" for hour in (1, 2, 2, 3)))
    message = ProfileFile(tmp_path).read_error(text)
    assert "line 4, column 'time': '2026-10-25 02:00' is also on line 3" in message
    assert "zone" in message


def test_24_row_file_for_25_hour_day_has_one_missing_row(tmp_path):
    profiles = ProfileFile(tmp_path)
    text = format_table(*(f"2026-10-25 0{hour}:00" for hour in (1, 2, 3, 4)))
    assert profiles.read_values(text, zone="Europe/Berlin") == {"gen:1": [0, 1, 1.5, 2, 3]}
    assert "1 missing row" in profiles.notes[0]


def test_spreadsheet_time_drift_is_rounded(tmp_path):
    actual = read_times_ns(tmp_path, "2026-07-13 00:00:00", "2026-07-13 00:59:59.997")
    assert actual[1] == to_timestamp_ns("2026-07-13T01:00")
