import zipfile
from datetime import datetime, time

import openpyxl
import pytest

from gridplug.common.timebase import HOUR_NS, to_timestamp_ns
from gridplug.io.tabular import reader
from tests.io.files import ProfileFile, format_hourly_csv

CLEAN = format_hourly_csv("load_scale,gen:1", "0.9,120.5", "1.1,80", "1,0.25")
HEADER, *ROWS = CLEAN.splitlines()
VALUES = {"load_scale": [0.9, 1.1, 1.0], "gen:1": [120.5, 80.0, 0.25]}
TIMES = [to_timestamp_ns("2026-07-01") + hour * HOUR_NS for hour in range(3)]


def map_lines(transform):
    return "\n".join(transform(line) for line in CLEAN.splitlines()) + "\n"


def quote_cells(line, separator):
    return separator.join(f'"{cell}"' for cell in line.split(","))


VARIANTS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "byte-order mark and title": "\ufeffJuly\n" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": "July\r\r" + CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(" ", "T").replace(",", "  "),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Load over time, July\n\n" + CLEAN,
    "title with a stray quote": 'The "July day\n' + CLEAN,
    "export details": "Date,2026-06-30\nTime,12:00\nSource,SCADA\n,,\n" + CLEAN,
    "group names": ",System,Units\n" + CLEAN,
    "units row": "\n".join([HEADER, "UTC,[-],MW", *ROWS]),
    "empty rows": "\n".join([HEADER, "", ROWS[0], ",,", ROWS[1], "  ", ROWS[2], ",,", "", ""]),
    "empty first column": map_lines(lambda line: "," + line),
    "empty middle column": map_lines(lambda line: line.replace(",", ",,", 1)),
    "trailing separators": map_lines(lambda line: line + ",,"),
    "trailing separators on rows only": "\n".join([HEADER, *(row + "," for row in ROWS)]),
    "trailing separator on header only": "\n".join([HEADER + ",", *ROWS]),
    "quotes": map_lines(lambda line: quote_cells(line, ",")),
    "quotes after spaces": map_lines(lambda line: quote_cells(line, ", ")),
    "padded cells": map_lines(lambda line: " " + line.replace(",", " , ")),
    "names as words": "\n".join([" Time ,Load Scale,GEN 1", *ROWS]),
    "names with units": "\n".join(["Timestamp (UTC),load-scale [pu],gen_1 (MW)", *ROWS]),
    "wrapped name": "\n".join(['time,load_scale,"gen:1\n(MW)"', *ROWS]),
    "wrapped first name": "\n".join(['"time\n(UTC)",load_scale,gen:1', *ROWS]),
    "time last": map_lines(lambda line: ",".join(reversed(line.split(",")))),
    "newest first": "\n".join([HEADER, *reversed(ROWS)]),
    "pandas time index": CLEAN.removeprefix("time"),
    "pandas row index": "\n".join(["," + HEADER, *(f"{n},{r}" for n, r in enumerate(ROWS))]),
    "two files joined": "\n".join([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "details in one row": "Date,2026-06-30,Time,12:00\n" + CLEAN,
    "totals": CLEAN + "Total,3,200.75\nAverage,1,66.9\n",
    "footer": CLEAN + "\nSource: the operator\n",
    "comments": "\n".join(["# a day", HEADER, ROWS[0], "# dawn, wind, cloud, rain", *ROWS[1:]]),
    "code fence": f"```csv\n{CLEAN}```\n",
    "comment column": "\n".join([HEADER + ",Notes", *(row + ',"two\nlines"' for row in ROWS)]),
    "comment column on one row": "\n".join([HEADER + ",Notes", ROWS[0] + ",calm", *ROWS[1:]]),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_layout_variant_reads_like_clean_file(tmp_path, variant):
    profiles = ProfileFile(tmp_path).read_series(VARIANTS[variant])
    assert {key: series.values.tolist() for key, series in profiles.items()} == VALUES
    assert profiles["gen:1"].time_ns.tolist() == TIMES


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (f"Title\n\n{HEADER}\n\n{ROWS[0]}\n,,\n2026-07-01 01:00,1,oops\n", 7),
        (f"Title\n{HEADER}\n,\n# a comment\n{ROWS[0]}\n2026-07-01 01:00,1,oops\n```\n", 6),
        (f"Title\r\n{HEADER}\r\n \r\n{ROWS[0]}\r\n2026-07-01 01:00,1,oops", 5),
        (f'{HEADER},note\n{ROWS[0]},"a\nb"\n2026-07-01 01:00,1,oops,c\n', 4),
    ],
)
def test_errors_report_source_line_numbers(tmp_path, text, line):
    assert f"line {line}, column 'gen:1': 'oops'" in ProfileFile(tmp_path).read_error(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header"),
        ("\n".join(ROWS), "no header"),
        (HEADER, "no rows"),
        (CLEAN[:-6], "line 4: this row has fewer cells"),
        (format_hourly_csv("gen:1", "120,5", "80"), "line 2: '5' is beyond"),
        (format_hourly_csv("gen:1,", "120,5", "80,"), "line 2: '5' is in a column with no name"),
        (format_hourly_csv("gen:1,note", '1,"open', "2,b", "3,c"), "line 2: a quote opens here"),
        (CLEAN.replace("time", "when"), "no column is named 'time'"),
        (format_hourly_csv("time,gen:1", "2026-07-01,1"), "duplicate column name"),
    ],
)
def test_malformed_table_raises_with_cause(tmp_path, text, cause):
    assert cause in ProfileFile(tmp_path).read_error(text)


def test_unreadable_file_raises_with_cause(tmp_path):
    profiles = ProfileFile(tmp_path)
    assert "No such file" in profiles.read_error()
    profiles.path.write_bytes(b"time,gen:1\n\x81\x8d")
    assert "not UTF-8" in profiles.read_error()
    profiles.path = tmp_path / "day.xls"
    assert "not a valid .xls workbook" in profiles.read_error(CLEAN)
    profiles.path = tmp_path / "day.xlsx"
    assert "not a valid .xlsx" in profiles.read_error(CLEAN)
    with zipfile.ZipFile(profiles.path, "w") as archive:
        archive.writestr("other.txt", "")
    assert "not a valid .xlsx" in profiles.read_error()


def write_workbook(directory, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    profiles = ProfileFile(directory)
    profiles.path = directory / "day.XLSX"
    book.save(profiles.path)
    return profiles


CELLS = [
    [datetime(2026, 7, 1, hour), scale, mw]
    for hour, (scale, mw) in enumerate(zip(*VALUES.values(), strict=True))
]
TABLE = [["Time", "Load scale", "gen:1"], *CELLS]


def test_workbook_sheet_is_selected_by_header(tmp_path):
    indented = [["July"], [], *([None, *row] for row in TABLE)]
    profiles = write_workbook(tmp_path, About=[["Date", "June"], ["By", "us"]], Data=indented)
    assert profiles.read_values() == VALUES
    assert profiles.read_series()["gen:1"].time_ns.tolist() == TIMES


def test_workbook_supports_split_date_time_and_error_cells(tmp_path):
    rows = [
        [datetime(2026, 7, 1), time(hour), mw] for hour, mw in enumerate([1.125, "#N/A", 2.125])
    ]
    series = write_workbook(tmp_path, Data=[["Date", "Time", "gen:1"], *rows]).read_series()[
        "gen:1"
    ]
    assert (series.time_ns.tolist(), series.values.tolist()) == (TIMES, [1.125, 1.625, 2.125])


def test_workbook_with_two_matching_sheets_raises(tmp_path):
    assert (
        "'Winter' and 'Summer'" in write_workbook(tmp_path, Winter=TABLE, Summer=TABLE).read_error()
    )


@pytest.mark.parametrize(
    ("limit", "max_count", "description"),
    [
        ("MAX_BYTES", 50, "50 bytes"),
        ("MAX_ROWS", 2, "2 rows"),
        ("MAX_COLUMNS", 2, "2 columns"),
        ("MAX_CELLS", 8, "8 cells"),
    ],
)
def test_size_above_limit_raises(tmp_path, monkeypatch, limit, max_count, description):
    book = write_workbook(tmp_path, Data=TABLE)
    monkeypatch.setattr(reader, limit, max_count)
    assert f"limit of {description}" in ProfileFile(tmp_path).read_error(CLEAN)
    assert f"limit of {description}" in book.read_error()


def test_workbook_limit_applies_to_uncompressed_size(tmp_path, monkeypatch):
    book = write_workbook(tmp_path, Data=TABLE)
    monkeypatch.setattr(reader, "MAX_UNCOMPRESSED_BYTES", book.path.stat().st_size)
    assert "uncompressed bytes" in book.read_error()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["Süd", "a°b", "€\u2013“x”", "µ§±÷¤¦¬" * 5])
def test_supported_encodings_decode_exactly(tmp_path, encoding, name):
    path = tmp_path / "names.csv"
    path.write_bytes(f"n\r\n{name}\r\n".encode(encoding))
    (column,) = reader.read_text_table(path, lambda title: title == "n", "").columns
    assert column.list_texts() == [name]


def test_workbook_errors_report_sheet_row_numbers(tmp_path):
    rows = [[], [], *([None, *row] for row in TABLE), [None, datetime(2026, 7, 1, 3), 1, "oops"]]
    message = write_workbook(tmp_path, Empty=[], Data=rows).read_error()
    assert "line 7, column 'gen:1': 'oops'" in message


def test_workbook_supports_integer_hours_and_ignores_hidden_sheets(tmp_path):
    rows = [["Date", "Hour ending", "gen:1"], *([datetime(2026, 7, 1), h, 5] for h in (1, 2, 3))]
    profiles = write_workbook(tmp_path, Data=rows, Old=TABLE)
    book = openpyxl.load_workbook(profiles.path)
    book["Old"].sheet_state = "hidden"
    book.save(profiles.path)
    series = profiles.read_series()["gen:1"]
    assert (series.time_ns.tolist(), series.values.tolist()) == (TIMES, [5, 5, 5])


def test_encoding_named_in_the_text_does_not_override_utf8(tmp_path):
    path = tmp_path / "names.csv"
    path.write_text("# encoding: cp1252\nn\n¼\n", encoding="utf-8")
    (column,) = reader.read_text_table(path, lambda title: title == "n", "").columns
    assert column.list_texts() == ["¼"]
