"""Converts the time columns of a table to instants."""

import re
from collections.abc import Callable
from datetime import tzinfo
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridplug.common.arrays import Bools, Ints
from gridplug.common.timebase import DAY_NS, HOUR_NS, parse_time_zone
from gridplug.io.settings import ProfileLayout, RecordingSettings, TableSettings
from gridplug.io.tabular import time_zones
from gridplug.io.tabular.intervals import infer_preceding_interval_ns, round_drift
from gridplug.io.tabular.numbered_periods import (
    compute_period_starts_ns,
    localize_consecutive_days,
    move_hour_25,
)
from gridplug.io.tabular.numeric_times import parse_fractions_ns, parse_numeric_times
from gridplug.io.tabular.text_table import TextTable, match_cells, normalize_name, replace_patterns
from gridplug.io.tabular.time_columns import REPEAT_MARKER_PATTERN, TimeColumns
from gridplug.io.tabular.time_zones import NOT_A_TIME, SET_ZONE_HINT
from gridplug.io.tabular.timestamps import ParsedTimes, is_numeric_time, parse_timestamps

_REPEAT_LABELS = ("dst", "*")
_DECIMAL_HOURS = (r"^(\d)", r"+\1"), (r"[.,]0+$", ""), (r"[.,]50*$", ":30"), (r"[.,]75$", ":45")


class IntervalStarts(NamedTuple):
    time_ns: Ints
    """The start of each row's interval. `NOT_A_TIME` for an empty row in a skipped hour."""
    interval_ns: Ints | None
    """The length of each interval, if the table states it."""


def parse_recording_times(
    table: TextTable, columns: TimeColumns, settings: RecordingSettings
) -> Ints:
    """Return the time of each row. Times may repeat, and may count from zero."""
    cells = pc.utf8_trim_whitespace(columns.main.cells)
    if match_cells(cells[:1], r"^\d\d?:\d\d:\d\d")[0]:
        cells = pc.binary_join_element_wise("1970-01-01", cells, " ")
        time_ns = np.array(parse_timestamps(table, columns.main, cells, None).time_ns)
        time_ns[1:] += DAY_NS * np.cumsum(np.diff(time_ns) < -DAY_NS // 2)
    else:
        clock = _LocalClock(table, columns, settings)
        time_ns = clock.convert_to_utc(clock.parsed.time_ns)
        clock.raise_if_unlocalized(clock.parsed.time_ns, time_ns == NOT_A_TIME)
    if columns.fraction:
        return time_ns + parse_fractions_ns(table, columns.fraction, time_ns, settings)
    return time_ns


def parse_interval_starts(
    table: TextTable,
    columns: TimeColumns,
    layout: ProfileLayout,
    has_values: Bools,
    add_note: Callable[[str], None],
) -> IntervalStarts:
    """Return the interval of each row of a profile. `has_values` is false for an empty row."""
    clock = _LocalClock(table, columns, layout)
    local_ns, position = clock.parsed.time_ns, layout.timestamps
    time_ns = np.full(len(table), NOT_A_TIME)
    if layout.period_ns and not columns.period:
        raise table.build_error(None, None, "period is set, but no column numbers the periods.")
    if columns.hour or columns.period:
        day_ns, start_ns = local_ns, compute_period_starts_ns(table, columns, layout)
        if columns.minute is None:
            time_ns = localize_consecutive_days(day_ns, start_ns, clock.zone, has_values)
            time_ns[~clock.is_naive] = NOT_A_TIME
            clock.is_marked |= start_ns >= DAY_NS
            start_ns, position = move_hour_25(day_ns, start_ns, clock.zone), "start"
            cause = f"is beyond the 24 hours of its day in {clock.zone}. {SET_ZONE_HINT}"
            table.raise_if_invalid((start_ns >= DAY_NS) & has_values, columns.display, cause)
            clock.is_marked &= start_ns < DAY_NS
            clock.is_excluded = start_ns >= DAY_NS
        local_ns = day_ns + start_ns
    elif clock.parsed.interval_ns is not None:
        position = "start"
    elif position is None and not columns.is_interval_end and _has_ending_times(columns):
        position = "end"
        add_note(f"{table.path.name}: days run to 24:00, so each time is the end of its interval.")
    position = position or ("end" if columns.is_interval_end else "start")

    if position == "start":
        time_ns = np.where(time_ns == NOT_A_TIME, clock.convert_to_utc(local_ns), time_ns)
    else:
        is_hourly = "hour" in normalize_name(columns.main.name) and columns.is_interval_end
        time_ns = _shift_to_starts(clock, round_drift(local_ns), position, is_hourly, has_values)
    clock.raise_if_unlocalized(local_ns, (time_ns == NOT_A_TIME) & has_values)
    return IntervalStarts(time_ns, clock.parsed.interval_ns)


class _LocalClock:
    """The parsed times of a table, and the rules that convert them to UTC."""

    def __init__(self, table: TextTable, columns: TimeColumns, settings: TableSettings) -> None:
        self._table, self._columns, self._settings = table, columns, settings
        self._configured_zone = None
        if "zone" in settings.model_fields_set:
            self._configured_zone = parse_time_zone(settings.zone)
        self.parsed = self._parse_cells()
        self.is_naive = self.parsed.is_naive.copy()
        """Mask of the rows that have neither an offset nor a zone label."""
        self.is_marked = np.zeros(len(table), bool)
        """Mask of the rows that are flagged as the second pass through a repeated hour."""
        self.is_excluded = np.zeros(len(table), bool)
        """Mask of the rows that have no time."""
        if columns.repeat_flag:
            self.is_marked |= match_cells(columns.repeat_flag.cells, r"^\s*(y|yes|true|1)\s*$")
        if columns.hour:
            self.is_marked |= match_cells(columns.hour.cells, REPEAT_MARKER_PATTERN)
        self._labeled_rows = self._resolve_labels()
        self.zone = self._select_zone()
        """The zone of the rows in `is_naive`."""

    def convert_to_utc(self, local_ns: Ints) -> Ints:
        """Convert one local time for each row to UTC, with `NOT_A_TIME` where that fails."""
        time_ns, is_recording = local_ns.copy(), isinstance(self._settings, RecordingSettings)
        for zone, mask in [(self.zone, self.is_naive), *self._labeled_rows]:
            if mask.any():
                time_ns[mask] = time_zones.localize_times(
                    local_ns[mask], zone, self.is_marked[mask], is_recording
                )
        time_ns[self.is_excluded] = NOT_A_TIME
        return time_ns

    def raise_if_unlocalized(self, local_ns: Ints, is_invalid: Bools) -> None:
        """Raise for the first row in `is_invalid`, which `convert_to_utc` could not convert."""
        for zone, mask in [(self.zone, self.is_naive), *self._labeled_rows]:
            if (rows := is_invalid & mask).any():
                early_ns, late_ns = time_zones.compute_utc_candidates(local_ns[rows][:1], zone)
                cause = f"does not exist in {zone}: a daylight-saving transition skips it"
                if early_ns != late_ns:
                    cause = f"occurs twice in {zone}; add its UTC offset"
                self._table.raise_if_invalid(rows, self._columns.display, cause)

    def _parse_cells(self) -> ParsedTimes:
        table, columns = self._table, self._columns
        cells, is_date = pc.utf8_trim_whitespace(columns.main.cells), columns.hour or columns.period
        if not is_date and is_numeric_time(cells):
            time_ns = parse_numeric_times(table, columns.main, self._settings)
            return ParsedTimes(time_ns, np.zeros(len(table), bool))
        if columns.zone:
            zones = replace_patterns(pc.utf8_trim_whitespace(columns.zone.cells), *_DECIMAL_HOURS)
            cells = pc.binary_join_element_wise(cells, *(["00:00"] if is_date else []), zones, " ")
        column = columns.main._replace(cells=cells) if columns.zone else columns.main
        return parse_timestamps(table, column, cells, self._settings.dates)

    def _resolve_labels(self) -> list[tuple[tzinfo, Bools]]:
        """Return the zone and the row mask of each label, and remove those rows from `is_naive`."""
        labels, groups = self.parsed.labels, []
        names = [] if labels is None else pc.unique(labels).to_pylist()
        for name in filter(None, names):
            mask = np.asarray(pc.equal(labels, pa.scalar(name)), bool) & self.is_naive
            if name in _REPEAT_LABELS:
                self.is_marked |= mask
                continue
            zone = time_zones.parse_zone_label(name)
            zone = zone or time_zones.parse_abbreviation(name, self._configured_zone, names)
            if zone is None:
                cause = f"has the unknown or ambiguous zone '{name.upper()}'. {SET_ZONE_HINT}"
                self._table.raise_if_invalid(mask, self._columns.display, cause)
            else:
                groups.append((zone, mask))
                self.is_naive &= ~mask
        return groups

    def _select_zone(self) -> tzinfo:
        """Return the zone that the header states, else the configured one, else the preamble's."""
        table, column = self._table, self._columns.display
        label, default = column.unit, parse_time_zone(self._settings.zone)
        if not self.is_naive.any():
            return default
        if not (label or self._configured_zone):
            label = _find_preamble_zone(table)
        try:
            zone = time_zones.parse_zone_label(label) or self._configured_zone
        except ValueError as error:
            raise table.build_error(None, column, str(error)) from None
        if zone := zone or time_zones.parse_header_abbreviation(label, self.parsed.time_ns):
            return zone
        if re.search(
            r"(?i:local|standard|daylight|^[cemwp][a-z]?[sde]t$)|\b[A-Z]{1,4}[TZ]\b|/[A-Z][a-z]",
            label,
        ):
            cause = f"the times are labeled '{label}'. {SET_ZONE_HINT}."
            raise table.build_error(None, column, cause)
        if not self.is_naive.all():
            cause = f"has no offset, unlike other rows. {SET_ZONE_HINT}"
            table.raise_if_invalid(self.is_naive, column, cause)
        return default


def _find_preamble_zone(table: TextTable) -> str:
    """Return the value beside or below a cell "Time Zone" above the header, as NREL writes it."""
    for row, below in zip(table.preamble, [*table.preamble[1:], []], strict=False):
        keys = [normalize_name(cell) for cell in row]
        if "timezone" in keys:
            index = keys.index("timezone")
            is_pair = index == 0 and not any(keys[2:])
            value = "".join(row[1:2] if is_pair else below[index : index + 1]).strip(' "\n')
            for pattern, replacement in _DECIMAL_HOURS:
                value = re.sub(pattern, replacement, value)
            return value
    return ""


def _has_ending_times(columns: TimeColumns) -> bool:
    """Return whether the days run from after 00:00 to 24:00, and the first has all its rows."""
    cells = columns.main.cells
    return bool(
        match_cells(cells[:1], r"[ T](0?1:00|0?0:[0-3][05])(:00)?\b")[0]
        and match_cells(cells, r"[ T]24:00").any()
        and not match_cells(cells, r"[ T]0?0:00").any()
    )


def _shift_to_starts(
    clock: _LocalClock, local_ns: Ints, position: str, is_hourly: bool, has_values: Bools
) -> Ints:
    """Convert times at the middle or the end of their intervals to the starts, in UTC.

    At a clock change, a publisher writes either the start plus the interval or the true local
    time of the end. The reading that gives the more regular series is used.
    """

    def compute_shift_ns(time_ns: Ints) -> Ints:
        interval_ns = infer_preceding_interval_ns(time_ns)
        if is_hourly:
            interval_ns = np.minimum(interval_ns, HOUR_NS)
        return interval_ns if position == "end" else interval_ns // 2

    def count_irregularities(time_ns: Ints) -> tuple[int, int]:
        is_known = time_ns != NOT_A_TIME
        spacing_changes = np.count_nonzero(np.diff(np.sort(time_ns[is_known]), 2))
        return int(np.count_nonzero(has_values & ~is_known)), int(spacing_changes)

    shifted_first_ns = clock.convert_to_utc(local_ns - compute_shift_ns(local_ns))
    localized_first_ns = clock.convert_to_utc(local_ns)
    if (is_known := localized_first_ns != NOT_A_TIME).any():
        localized_first_ns[is_known] -= compute_shift_ns(localized_first_ns[is_known])
    return min(shifted_first_ns, localized_first_ns, key=count_irregularities)
