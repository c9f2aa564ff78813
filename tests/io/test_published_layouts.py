"""Profiles in the layouts of system operators. The headers are theirs; the values are made up."""

import numpy as np
import pytest

from gridplug.common.timebase import HOUR_NS, to_timestamp_ns
from tests.io.files import ProfileFile, format_hourly_csv

CHICAGO = {"zone": "America/Chicago", "dates": "month-first"}
NEW_YORK = {"zone": "America/New_York", "dates": "month-first"}
ENTSOE_LOAD = "Actual Total Load [MW] - BZN|DE-LU"


def map_column(column, **options):
    return {"columns": {"load:3": {"column": column, **options}}}


# Each layout holds the values 1, 2, 3 and so on, from `start` in UTC, every `minutes`.
LAYOUTS = {
    "ENTSO-E, empty rows in the skipped hour": (
        f'''"Time (CET/CEST)","Day-ahead Total Load Forecast [MW] - BZN|DE-LU","{ENTSOE_LOAD}"
"29.03.2026 01:00 - 29.03.2026 01:30","9","1"
"29.03.2026 01:30 - 29.03.2026 02:00","9","2"
"29.03.2026 02:00 - 29.03.2026 02:30","",""
"29.03.2026 02:30 - 29.03.2026 03:00","N/A","N/A"
"29.03.2026 03:00 - 29.03.2026 03:30","9","3"''',
        map_column(ENTSOE_LOAD),
        ("2026-03-29T00:00", 30, 3),
    ),
    "ENTSO-E, abbreviations at the clock change": (
        '''"MTU (CET/CEST)","Area","Actual Total Load (MW)"
"25/10/2026 01:00 - 25/10/2026 02:00 (CEST)","BZN|AT","1"
"25/10/2026 02:00 (CEST) - 25/10/2026 02:00 (CET)","BZN|AT","2"
"25/10/2026 02:00 (CET) - 25/10/2026 03:00","BZN|AT","3"
"25/10/2026 03:00 - 25/10/2026 04:00","BZN|AT","4"''',
        map_column("Actual Total Load (MW)"),
        ("2026-10-24T23:00", 60, 4),
    ),
    "ENTSO-E, label in the cells": (
        """Area,MTU,load:3
AT,25.10.2026 02:00 - 25.10.2026 03:00 (CET/CEST),1
AT,25.10.2026 02:00 - 25.10.2026 03:00 (CET/CEST),2
AT,25.10.2026 03:00 - 25.10.2026 04:00 (CET/CEST),3""",
        {},
        ("2026-10-25T00:00", 60, 3),
    ),
    "ERCOT, repeated hour": (
        "Hour Ending,COAST,ERCOT\n10/31/2026 24:00,1,9\n11/01/2026 01:00,2,9\n"
        "11/01/2026 02:00,3,9\n11/01/2026 02:00 DST,4,9\n11/01/2026 03:00,5,9",
        CHICAGO | map_column("COAST"),
        ("2026-11-01T04:00", 60, 5),
    ),
    "ERCOT, hour ending 3 skipped": (
        "HourEnding,load:3\n03/08/2026 01:00,1\n03/08/2026 02:00,2\n03/08/2026 04:00,3",
        CHICAGO,
        ("2026-03-08T06:00", 60, 3),
    ),
    "true local end times, spring": (
        "Hour_End,load:3\n03/08/2026 01:00,1\n03/08/2026 03:00,2\n03/08/2026 04:00,3",
        CHICAGO,
        ("2026-03-08T06:00", 60, 3),
    ),
    "true local end times, autumn": (
        "time,load:3\n11/01/2026 00:00,1\n11/01/2026 01:00,2\n11/01/2026 01:00,3\n"
        "11/01/2026 02:00,4\n11/01/2026 03:00,5",
        CHICAGO | {"timestamps": "end"},
        ("2026-11-01T04:00", 60, 5),
    ),
    "ERCOT, flag out of order": (
        "OperDay,HourEnding,TOTAL,DSTFlag\n11/01/2026,01:00,1,N\n11/01/2026,02:00,3,Y\n"
        "11/01/2026,02:00,2,N\n11/01/2026,03:00,4,N",
        CHICAGO | map_column("TOTAL"),
        ("2026-11-01T05:00", 60, 4),
    ),
    "ERCOT, hour and interval": (
        "DeliveryDate,DeliveryHour,DeliveryInterval,load:3\n"
        + "\n".join(f"07/14/2026,{1 + n // 4},{1 + n % 4},{n + 1}" for n in range(6)),
        CHICAGO,
        ("2026-07-14T05:00", 15, 6),
    ),
    "25 consecutive hours": (
        "date,hour,load:3\n" + "\n".join(f"2026-11-01,{n},{n}" for n in range(1, 26)),
        CHICAGO,
        ("2026-11-01T05:00", 60, 25),
    ),
    "23 consecutive hours": (
        "date,HE,load:3\n" + "\n".join(f"2026-03-08,{n},{n}" for n in range(1, 24)),
        CHICAGO,
        ("2026-03-08T06:00", 60, 23),
    ),
    "hour 25 as the repeated hour": (
        "OPR_DT,OPR_HR,load:3\n2026-11-01,1,1\n2026-11-01,2,2\n2026-11-01,25,3\n2026-11-01,3,4",
        CHICAGO,
        ("2026-11-01T05:00", 60, 4),
    ),
    "50 settlement periods": (
        "SETTLEMENT_DATE,SETTLEMENT_PERIOD,load:3\n"
        + "\n".join(f"25-OCT-2026,{n},{n}" for n in range(1, 51)),
        {"zone": "Europe/London"},
        ("2026-10-24T23:00", 30, 50),
    ),
    "days from 01:00 to 24:00": (
        "time,load:3\n" + "\n".join(f"2026-07-14 {n:02}:00,{n}" for n in range(1, 25)),
        {},
        ("2026-07-14T00:00", 60, 24),
    ),
    "PJM": (
        """datetime_beginning_utc,datetime_beginning_ept,zone,load_area,mw,is_verified
11/1/2026 5:00:00 AM,11/1/2026 1:00:00 AM,AE,AECO,1000,True
11/1/2026 5:00:00 AM,11/1/2026 1:00:00 AM,BC,BC,7,True
11/1/2026 6:00:00 AM,11/1/2026 1:00:00 AM,AE,AECO,2000,True
11/1/2026 6:00:00 AM,11/1/2026 1:00:00 AM,BC,BC,8,True""",
        {"dates": "month-first"} | map_column("mw", where={"load_area": "AECO"}, scale=1e-3),
        ("2026-11-01T05:00", 60, 2),
    ),
    "NYISO": (
        """"Time Stamp","Time Zone","Name","PTID","Load"
"11/01/2026 01:55:00","EDT","CAPITL",61757,1
"11/01/2026 01:55:00","EDT","N.Y.C.",61761,7
"11/01/2026 01:00:00","EST","CAPITL",61757,2
"11/01/2026 01:00:00","EST","N.Y.C.",61761,8""",
        {"dates": "month-first"} | map_column("Load", where={"PTID": 61757}),
        ("2026-11-01T05:55", 5, 2),
    ),
    "NREL, periods": (
        "Year,Month,Day,Period,1,2\n" + "\n".join(f"2020,1,2,{n},9,{n}" for n in range(1, 289)),
        map_column("2"),
        ("2020-01-02T00:00", 5, 288),
    ),
    "NREL, zone above the header and times at mid-interval": (
        "Source,Location ID,Time Zone,Local Time Zone\nNSRDB,1,-7,-7\n"
        "Year,Month,Day,Hour,Minute,GHI\n2020,7,1,0,30,1\n2020,7,1,1,30,2",
        {"timestamps": "middle"} | map_column("GHI"),
        ("2020-07-01T07:00", 60, 2),
    ),
    "named time column": (
        "Zeitpunkt,load:3\n2026-07-14 00:15,1\n2026-07-14 00:30,2",
        {"time_column": "Zeitpunkt", "timestamps": "end"},
        ("2026-07-14T00:00", 15, 2),
    ),
    "zone and interval end in words": (
        "Local Timestamp Eastern Time (Interval Ending),load:3\n"
        "2026-07-14 00:05,1\n2026-07-14 00:10,2",
        {"time_column": "Local Timestamp Eastern Time (Interval Ending)"},
        ("2026-07-14T04:00", 5, 2),
    ),
    "local and UTC ends": (
        "Local Time at End of Hour,UTC Time at End of Hour,Demand (MW)\n"
        "07/14/2026 1:00:00 AM,07/14/2026 5:00:00 AM,1\n"
        "07/14/2026 2:00:00 AM,07/14/2026 6:00:00 AM,2",
        map_column("Demand"),
        ("2026-07-14T04:00", 60, 2),
    ),
    "named date and period columns": (
        "Tag,Nr,load:3\n2026-07-14,5,1\n2026-07-14,6,2",
        {"time_column": ["Tag", "Nr"], "period": "15min"},
        ("2026-07-14T01:00", 15, 2),
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_published_layout_gives_expected_instants(tmp_path, name):
    text, settings, (start, minutes, count) = LAYOUTS[name]
    profiles = ProfileFile(tmp_path)
    series = profiles.read_series(text, **settings)["load:3"]
    expected_ns = to_timestamp_ns(start) + np.arange(count) * minutes * HOUR_NS // 60
    assert series.time_ns.tolist() == expected_ns.tolist()
    assert series.values.tolist() == list(range(1, count + 1))
    assert not any("interpolated" in note for note in profiles.notes)


@pytest.mark.parametrize(
    ("text", "settings", "cause"),
    [
        (LAYOUTS["NYISO"][0], {"dates": "month-first"} | map_column("Load"), '"Name" = "N.Y.C."'),
        (LAYOUTS["NYISO"][0], map_column("Load", where={"Name": "X"}), "are CAPITL, N.Y.C."),
        (LAYOUTS["NYISO"][0], map_column("Lod"), "no column 'Lod'. Did you mean 'Load'"),
        (LAYOUTS["NYISO"][0], {}, r"[profiles.columns]"),
        (LAYOUTS["25 consecutive hours"][0], {}, "'2026-11-01 25' is beyond the 24 hours"),
        (LAYOUTS["named time column"][0], {}, 'time_column = "Zeitpunkt"'),
        ("date,period,load:3\n2026-07-14,1,5\n2026-07-14,2,5", {}, 'period = "15min"'),
        ("time (EST),load:3\n2026-07-14 00:00,5", {}, "labeled 'EST'"),
        ("time,load:3\n2026-03-08 01:00,5\n2026-03-08 02:00,5", CHICAGO, "does not exist"),
    ],
)
def test_ambiguous_layout_names_the_setting(tmp_path, text, settings, cause):
    assert cause in ProfileFile(tmp_path).read_error(text, **settings)


@pytest.mark.parametrize("timestamps", ["start", "end"])
@pytest.mark.parametrize("lengths", [[60] * 5 + [15] * 3, [15] * 8 + [60] * 3, [30] * 3 + [5] * 30])
def test_change_of_resolution_is_not_a_gap(tmp_path, timestamps, lengths):
    edges = np.datetime64("2026-07-01T00:00") + np.cumsum([0, *lengths])
    labels = edges[:-1] if timestamps == "start" else edges[1:]
    text = "time,load:3\n" + "\n".join(f"{label},{n}" for n, label in enumerate(labels))
    series = ProfileFile(tmp_path).read_series(text, timestamps=timestamps)["load:3"]
    edges_ns = edges.astype("datetime64[ns]").astype(int).tolist()
    assert [*series.time_ns, series.span_ns[1]] == edges_ns
    assert series.values.tolist() == list(range(len(lengths)))


def test_shape_may_have_name_of_time_part(tmp_path):
    text = format_hourly_csv("day", 1, 2)
    assert ProfileFile(tmp_path).read_values(text, shapes={"day": "load:*"}) == {
        "shape/day": [1, 2]
    }


def test_extra_row_between_regular_rows_is_kept(tmp_path):
    times = ["00:00:00", "00:05:00", "00:07:34", "00:10:00", "00:15:00", "00:20:00"]
    text = "time,load:3\n" + "\n".join(f"2026-07-01 {time},{n}" for n, time in enumerate(times))
    assert ProfileFile(tmp_path).read_values(text) == {"load:3": [0, 1, 2, 3, 4, 5]}


@pytest.mark.parametrize("sentinel", [-99, -999, -9999, -999.9, -99999.0, 99999, 9.97e36])
def test_sentinel_is_missing_data(tmp_path, sentinel):
    text = format_hourly_csv("load:3 (kW)", 1000, sentinel, 3000)
    assert ProfileFile(tmp_path).read_values(text) == {"load:3": [1, 2, 3]}


def test_plausible_nines_are_values_unless_listed(tmp_path):
    text = format_hourly_csv("gen:1,load:3", "-900,9000", "-999,9999", "-800,9500")
    profiles = ProfileFile(tmp_path)
    assert profiles.read_values(text) == {"gen:1": [-900, -999, -800], "load:3": [9000, 9999, 9500]}
    assert profiles.read_values(missing_values=-999)["gen:1"] == [-900, -850, -800]
