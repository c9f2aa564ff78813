"""Finds the columns of a table that hold its times."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridplug.io.tabular.text_table import (
    Column,
    TextTable,
    match_cells,
    normalize_name,
    replace_patterns,
)

_BOUND = r"(?:beginning|begin|starting|start|from|(?P<end>ending|end|to))"
_SPAN = "interval|period|hour"
_ZONE = "utc|gmt|local|cetcest|[ecmp][psd]t|[cew]es?t"
_UNIT = "s|sec|seconds|ms|us|ns|ticks"
# Normalized names of time columns, in order of preference.
_TIME_NAMES = [
    re.compile(rf"(?P<prefix>utc|gmt|local)?(?:{stem})(?P<label>{labels})?")
    for stem, labels in (
        *((f"{word}{_BOUND}?", f"{_ZONE}|{_UNIT}") for word in ("time", "timestamp", "datetime")),
        ("t|ts|epoch|unixtime|snapshot", f"utc|local|{_UNIT}"),
        (f"(?:{_SPAN})?{_BOUND}(?:time|timestamp|datetime)", _ZONE),
        (f"(?:{_SPAN}){_BOUND}|mtu|he", _ZONE),
        (f"(?:time|timestamp|datetime)(?:at|{_SPAN}){_BOUND}(?:of(?:{_SPAN}))?", _ZONE),
        ("(?=utc$|seconds$|ticks$)", "utc|seconds|ticks"),
        ("soc", "utc"),
    )
]
_DATE_KEYS = (
    *("date", "dateutc", "utcdate", "localdate", "operday", "operatingday", "operatingdate"),
    *("oprdt", "deliverydate", "deliveryday", "settlementdate", "tradedate", "tradingdate"),
    *("marketday", "datum"),
)
_HOUR_KEYS = ("hour", "hr", "deliveryhour", "oprhr", "operatinghour", "tradinghour")
_PERIOD_KEYS = (
    *("period", "settlementperiod", "tradingperiod"),
    *("interval", "deliveryinterval", "oprinterval"),
)
_ZONE_KEYS = ("offset", "utcoffset", "timezone", "tz")
_REPEAT_KEYS = ("dstflag", "dst", "repeatedhourflag", "repeatedhour")
_FRACTION_KEYS = ("fracsec", "fractionofsecond", "fos")
_PART_KEYS = frozenset(
    ("year", "month", "day", "minute", *_DATE_KEYS, *_HOUR_KEYS, *_PERIOD_KEYS, *_FRACTION_KEYS)
)
_BOUND_LABEL = re.compile(
    rf"(?:(?:{_SPAN})[- _]?|\b){_BOUND.replace('|to', '')}\b(?: of (?:{_SPAN}))?|\b(?P<he>he)\b",
    re.I,
)
_ZONE_WORD = re.compile(r"\b((?i:utc|gmt|eastern|central|mountain|pacific)|[A-Z]{2,3}T)\b")
_SUMMARY_LABEL = re.compile(
    r"(grand )?(totals?|sum|summe|mean|average|avg|min|max|minimum|maximum|count)\b", re.IGNORECASE
)
REPEAT_MARKER_PATTERN = r"(?i)\s*(\(?dst\)?|\*|x)\s*$"
"""Matches the suffix that marks the second pass through a repeated hour."""
HOUR_NUMBER_PATTERN = r"(?i)^\s*(?:he ?)?(\d+)(?:\.0|:00|:00:00)?\s*(?:\(?dst\)?|\*|x)?\s*$"


@dataclass(frozen=True, eq=False)
class TimeColumns:
    """The columns that together give the time of each row."""

    main: Column
    """The timestamp, or the date if there is an hour or period number. `unit` is its label."""
    is_interval_end: bool
    """Whether the header states that `main` or `hour` is the end of each interval."""
    hour: Column | None
    minute: Column | None
    period: Column | None
    """The one-based period of the day or, with `hour`, of the hour."""
    zone: Column | None
    repeat_flag: Column | None
    fraction: Column | None
    """The fraction of a second, as in the FRACSEC of IEEE C37.118."""
    value_columns: list[Column]
    """The columns that are no part of the time."""

    @property
    def display(self) -> Column:
        """The time as one column, for messages."""
        parts = [part.cells for part in (self.main, self.hour, self.minute, self.period) if part]
        return self.main._replace(cells=_join_cells(parts))


def is_time_name(name: str) -> bool:
    """Return whether a column called `name` holds a time or a part of one."""
    key = normalize_name(name)
    return key in _PART_KEYS or _match_time_name(key) is not None


def select_data_rows(table: TextTable, add_note: Callable[[str], None]) -> TextTable:
    """Drop a leading row of units and trailing summary rows."""
    is_data = np.ones(len(table), bool)
    if not any(re.search(r"\d", column.get_text(0)) for column in table.columns):
        is_data[0] = False
        columns = (c._replace(unit=c.unit or c.get_text(0).strip("()[]")) for c in table.columns)
        table = replace(table, columns=tuple(columns))
    labels = [table.columns[0], *(column for column in table.columns if is_time_name(column.name))]
    for index in range(len(table) - 1, 0, -1):
        if not any(_SUMMARY_LABEL.match(column.get_text(index)) for column in labels):
            break
        is_data[index] = False
        add_note(f"{table.path.name}: {table.format_location(index)} is a summary and is ignored.")
    if not is_data.any():
        raise table.build_error(None, None, "there are no rows of data below this header.")
    table = table.select_rows(is_data)
    if table.is_truncated.any():
        cause = "this row has fewer cells than the header. Is the file truncated?"
        raise table.build_error(int(table.is_truncated.argmax()), None, cause)
    return table


def find_time_columns(
    table: TextTable, names: list[str], value_keys: Collection[str] = ()
) -> TimeColumns:
    """Return the time columns of `table`. `names` is the `time_column` setting.

    The columns with the normalized names `value_keys` hold values, even if one is called "day".
    """
    reserved = [column for column in table.columns if column.key in value_keys]
    table = replace(table, columns=tuple(c for c in table.columns if c.key not in value_keys))
    named = [table.require_column(name, "time_column") for name in names]
    zone, repeat_flag = table.find_column(_ZONE_KEYS), table.find_column(_REPEAT_KEYS)
    excluded = {id(column) for column in (zone, repeat_flag, *named)}
    others = [c for c in table.columns if id(c) not in excluded and not is_time_name(c.name)]
    date: Column | None
    time: Column | None
    if len(named) == 2:
        date, time = named
    else:
        date, time = _find_date_column(table), named[0] if named else _find_time_column(table)
        if date and time and date.cells is time.cells:
            time = None
    if others and not others[0].name:
        # pandas writes an unnamed index, of either timestamps or row numbers.
        if not (date or time):
            time = others.pop(0)
        elif others[0] is table.columns[0] and match_cells(others[0].cells, r"^\d+$").all():
            others.pop(0)
    main = time or date
    if main is None:
        name = (others or reserved or table.columns)[0].name
        cause = (
            f"no column is named 'time'. If '{name}' is the time, set "
            f'time_column = "{name}" next to the file name.'
        )
        raise table.build_error(None, None, cause)
    table.raise_if_unnamed(others)

    label, is_end = _parse_time_header(main)
    hour = period = None
    if date and not (time and _is_date_or_epoch(time)):
        has_clock = match_cells(date.cells[:100], r"[ T]\d\d?:\d\d").any()
        has_clock &= not match_cells(
            date.cells[:100], r"[ T](00:00(:00)?|12:00(:00)? ?am)\s*$"
        ).all()
        date_label = _parse_time_header(date)[0]
        if has_clock:  # AEMO's SETTLEMENTDATE is the end of the interval.
            main, label, is_end = date, date_label, date.key == "settlementdate"
        else:
            days = replace_patterns(date.cells, (r"(?i)[T ](00:00(:00)?|12:00(:00)? ?am)\s*$", ""))
            label, main = label or date_label, date._replace(cells=days)
            hour, period = table.find_column(_HOUR_KEYS), table.find_column(_PERIOD_KEYS)
            if time and not _is_numbered(time, is_end):
                main, hour, period = (
                    time._replace(cells=_join_cells([days, time.cells])),
                    None,
                    None,
                )
            elif time and re.search("hour|^h[er]$", time.key):
                hour = time
            elif time:
                hour, period = None, time
    return TimeColumns(
        main=main._replace(unit=label),
        is_interval_end=is_end,
        hour=hour,
        minute=table.find_column(["minute"]) if hour else None,
        period=period,
        zone=zone,
        repeat_flag=repeat_flag,
        fraction=table.find_column(_FRACTION_KEYS),
        value_columns=others + reserved,
    )


def _join_cells(parts: list[pa.ChunkedArray], separator: str = " ") -> pa.ChunkedArray:
    return pc.binary_join_element_wise(*map(pc.utf8_trim_whitespace, parts), separator)


def _match_time_name(key: str) -> tuple[int, dict[str, str | None]] | None:
    """Return the rank of the normalized name `key` among the time names, and its groups."""
    for rank, pattern in enumerate(_TIME_NAMES):
        if match := pattern.fullmatch(key):
            return rank, match.groupdict()
    return None


def _parse_time_header(column: Column) -> tuple[str, bool]:
    """Return the zone or unit in the header of `column`, and whether it marks interval ends."""
    _, groups = _match_time_name(column.key) or (0, {})
    label = groups.get("label") or groups.get("prefix") or ("utc" if "utc" in column.key else "")
    text = column.unit
    if not groups:  # A name from `time_column` may state both in words.
        text = column.title.replace("_", " ")
        zone_word = _ZONE_WORD.search(text)
        label = zone_word[1] if zone_word else label or ("local" if "local" in column.key else "")
    bound = _BOUND_LABEL.search(text)
    is_end = bool(
        groups.get("end") or column.key == "he" or (bound and (bound["end"] or bound["he"]))
    )
    return _BOUND_LABEL.sub("", column.unit).strip(" ,;") or label, is_end


def _find_time_column(table: TextTable) -> Column | None:
    """Return the preferred time column: UTC before local time, and starts before ends."""
    ranks = {}
    for column in table.columns:
        if match := _match_time_name(column.key):
            label, is_end = _parse_time_header(column)
            is_local = label.lower() not in ("utc", "gmt", "", *_UNIT.split("|"))
            rank = (
                column.key == "soc",
                is_local,
                is_end,
                match[0],
                label.lower() not in ("utc", "gmt"),
            )
            ranks[column.key, column.unit] = rank, column
    if not ranks:
        return None
    _, best = min(ranks.values(), key=lambda entry: entry[0])
    if sum((column.key, column.unit) == (best.key, best.unit) for column in table.columns) > 1:
        raise table.build_error(None, best, "duplicate column name; remove one.")
    return best


def _find_date_column(table: TextTable) -> Column | None:
    """Return the date column, or one that is joined from the year, month and day."""
    if date := table.find_column(_DATE_KEYS):
        return date
    year, month, day = (table.find_column([key]) for key in ("year", "month", "day"))
    if year and month and day:
        return Column(day.name, "", _join_cells([year.cells, month.cells, day.cells], "-"))
    return day if day and _is_date_or_epoch(day) else None


def _is_date_or_epoch(column: Column) -> bool:
    return bool(re.search(r"\w[-/. ]\w+[-/., ]+\d|^\d{8}", column.get_text(0).partition(":")[0]))


def _is_numbered(column: Column, is_interval_end: bool) -> bool:
    """Return whether `column` numbers the hours or periods of a day, and is no time of day."""
    is_number = match_cells(column.cells, HOUR_NUMBER_PATTERN).mean() > 0.9
    is_hour_ending = is_interval_end and bool(re.search("hour|^he$", column.key))
    return bool(is_number and (is_hour_ending or ":" not in column.get_text(0)))
