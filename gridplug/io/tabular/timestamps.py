"""Parses dates and times that are written as text."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gridplug.common.arrays import Bools, Ints
from gridplug.common.timebase import HOUR_NS, SECOND_NS, UTC_OFFSET_PATTERN
from gridplug.io.tabular.text_table import Column, TextTable, match_cells, replace_patterns

_LABEL_PATTERN = r"[a-z]{2,4}|[a-z]+/[a-z_/]+|\*"
# Arrow requires every capturing group to be named, so the others are made non-capturing.
_TIMESTAMP_PATTERN = re.sub(
    r"(?<!\\)\((?!\?)",
    "(?:",
    r"^((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<date>(\d{1,4}|[a-z]+)[-/. ]+(\d\d?|[a-z]+)[-/., ]+\d{1,4})\.?"
    r"([t ,_]+(?P<hour>\d\d?)(:(?P<minute>\d\d)(:(?P<second>\d\d)([.,](?P<fraction>\d+))?)?)?"
    rf" ?(?P<meridiem>[ap]m)? ?\(?{UTC_OFFSET_PATTERN}"
    rf" ?[(\[]?(?P<label>{_LABEL_PATTERN})?[)\]]?)?$",
)
# The end of an interval such as "14.07.2026 00:00 - 14.07.2026 01:00 (CET/CEST)".
_INTERVAL_END_PATTERN = (
    r" - (?:\d+[-/.]\d+[-/.]\d+ ?)?(?:(?P<hour>\d\d?):(?P<minute>\d\d)(?::00)?)?"
)
_COMPACT_DATE_PATTERN = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])([0-2]\d|3[01])"
_UNAMBIGUOUS_FORMATS = ("%Y %m %d", "%Y %b %d", "%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y")
_DATE_FORMATS = {
    "day-first": ("%d %m %Y", "%d %m %y", *_UNAMBIGUOUS_FORMATS),
    "month-first": ("%m %d %Y", "%m %d %y", *_UNAMBIGUOUS_FORMATS),
}


class ParsedTimes(NamedTuple):
    """One entry for each row."""

    time_ns: Ints
    """UTC if the row has an offset; otherwise its local time."""
    is_naive: Bools
    """Mask of the rows that have no offset."""
    labels: pa.ChunkedArray | None = None
    """The lowercase zone abbreviation or daylight-saving marker, or ""."""
    interval_ns: Ints | None = None
    """The length of each interval, if every row states its end."""


def is_numeric_time(cells: pa.ChunkedArray) -> bool:
    """Return whether `cells` are epoch or elapsed times, and not dates such as 20260713."""
    is_number = match_cells(cells[:100], r"^[-+]?[\d.,]+(e[-+]?\d+)?$")
    date_pattern = _COMPACT_DATE_PATTERN + r"(\d\d){0,3}$|^\d\d?\.\d\d?\.\d+$|^\d{4}\.\d\d\."
    return bool(is_number.mean() > 0.5 and not match_cells(cells[:100], date_pattern).all())


def parse_timestamps(
    table: TextTable, column: Column, cells: pa.ChunkedArray, date_order: str | None
) -> ParsedTimes:
    """Parse `cells`, whose format may vary by row. Errors quote the cells of `column`."""
    if parsed := _cast_iso(cells):
        return parsed
    cells = replace_patterns(
        pc.utf8_lower(pc.utf8_normalize(cells, "NFKC")),
        (r"\s+", " "),
        (_COMPACT_DATE_PATTERN + r"[t _]?(\d\d)(\d\d)(\d\d)", r"\1-\2-\3 \4:\5:\6"),
        (_COMPACT_DATE_PATTERN + r"[t _]?(\d\d)(\d\d)", r"\1-\2-\3 \4:\5"),
        (_COMPACT_DATE_PATTERN + r"[t _]?", r"\1-\2-\3 "),
    )
    end_fields = None
    if match_cells(cells, " - ").any():
        end_fields = pc.extract_regex(cells, _INTERVAL_END_PATTERN)
        # A label after the end applies to the start too, unless that has its own.
        end_pattern = re.sub(r"\?P<\w+>", "?:", _INTERVAL_END_PATTERN)
        cells = replace_patterns(
            cells, (rf"([a-z)]|[-+]\d\d:\d\d){end_pattern}.*", r"\1"), (end_pattern, "")
        )
    groups = pc.extract_regex(pc.utf8_trim_whitespace(cells), _TIMESTAMP_PATTERN)
    cause = "is not a date and time such as 2026-07-01 18:00+02:00"
    table.raise_if_invalid(np.asarray(groups.is_null(), bool), column, cause)
    fields = pa.Table.from_struct_array(groups)
    dates = _parse_dates(table, column, fields["date"], date_order)
    hour, minute, second, zone_h, zone_min = (
        _cast_to_int(fields[name]) for name in ("hour", "minute", "second", "zone_h", "zone_min")
    )
    is_12_hour = match_cells(fields["meridiem"], "m")
    is_valid = (dates.year >= 1700) & (dates.year <= 2200) & (minute < 60) & (second <= 60)
    is_valid &= (hour * 3600 + minute * 60 + second <= 24 * 3600) & (zone_h <= 14)
    order = f', with dates = "{date_order}"' if date_order else ""
    cause = f"is not a valid date and time in the years 1700 to 2200{order}"
    table.raise_if_invalid(~is_valid | (is_12_hour & (hour > 12)), column, cause)

    hour = np.where(is_12_hour, hour % 12 + 12 * match_cells(fields["meridiem"], "p"), hour)
    offset_min = (zone_h * 60 + zone_min) * np.where(match_cells(fields["sign"], "-"), -1, 1)
    time_s = hour * 3600 + (minute - offset_min) * 60 + second
    fraction = pc.utf8_slice_codeunits(pc.utf8_rpad(fields["fraction"], 9, "0"), 0, 9)
    return ParsedTimes(
        time_ns=dates.as_unit("ns").asi8 + time_s * SECOND_NS + _cast_to_int(fraction),
        is_naive=~(match_cells(fields["utc"], ".") | match_cells(fields["sign"], ".")),
        labels=fields["label"],
        interval_ns=_compute_interval_ns(hour * 60 + minute, end_fields),
    )


def _cast_to_int(digits: pa.ChunkedArray) -> Ints:
    return np.asarray(pc.utf8_lpad(digits, 1, "0").cast(pa.int64()))


def _cast_iso(cells: pa.ChunkedArray) -> ParsedTimes | None:
    """Parse ISO 8601 `cells` of which all or none have an offset; otherwise return None."""
    for zone in ("UTC", None):
        try:
            cells[:1].cast(pa.timestamp("ns", zone))  # A failing cast is slow.
            time_ns = np.asarray(cells.cast(pa.timestamp("ns", zone)).cast(pa.int64()))
        except pa.ArrowInvalid:
            continue
        return ParsedTimes(time_ns, np.full(len(time_ns), zone is None))
    return None


def _compute_interval_ns(start_minute: Ints, end_fields: pa.ChunkedArray | None) -> Ints | None:
    """Return the stated interval lengths, if all rows have one and they are at most an hour."""
    if end_fields is None or end_fields.null_count:
        return None
    fields = pa.Table.from_struct_array(end_fields)
    minutes = _cast_to_int(fields["hour"]) * 60 + _cast_to_int(fields["minute"]) - start_minute
    if not 0 < np.median(minutes % 1440) <= 60:
        return None
    # A clock change within an interval adds or removes a whole hour.
    return ((minutes - 1) % 60 + 1) * (HOUR_NS // 60)


def _parse_dates(
    table: TextTable, column: Column, cells: pa.ChunkedArray, order: str | None
) -> pd.DatetimeIndex:
    """Parse dates, with NaT for invalid ones. The first unambiguous row decides a None `order`."""
    encoded = cells.combine_chunks().dictionary_encode()
    texts = replace_patterns(encoded.dictionary, ("[-/., ]+", " "), ("([a-z]{3})[a-z]+", r"\1"))
    by_order = {}
    for name, formats in _DATE_FORMATS.items():
        parsed = [pd.to_datetime(texts.to_pylist(), format=f, errors="coerce") for f in formats]
        # At most one format matches each text, and `max` skips NaT.
        by_order[name] = pd.DatetimeIndex(pd.DataFrame(dict(enumerate(parsed))).max(axis=1))
    day_first, month_first = (dates[np.asarray(encoded.indices)] for dates in by_order.values())
    if order is None:
        has_short_year = match_cells(cells, r"^\d{1,3}[/. ]*-[-/. ]*\d+\D+\d\d?$")
        cause = "could start or end with its year; write the year in full"
        table.raise_if_invalid(has_short_year, column, cause)
        for index in np.flatnonzero(day_first.isna() != month_first.isna())[:1]:
            return month_first if pd.isna(day_first[index]) else day_first
        cause = (
            "could be day-first or month-first, and no other row resolves it. "
            'Next to the file name, set dates = "day-first" or "month-first"'
        )
        table.raise_if_invalid(day_first.asi8 != month_first.asi8, column, cause)
    return day_first if order == "day-first" else month_first
