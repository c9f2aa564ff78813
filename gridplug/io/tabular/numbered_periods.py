"""Converts numbered hours and periods of a day to the time since midnight."""

from datetime import tzinfo

import numpy as np
import pyarrow as pa

from gridplug.common.arrays import Bools, Ints
from gridplug.common.timebase import DAY_NS, HOUR_NS
from gridplug.io.settings import ProfileLayout
from gridplug.io.tabular.text_table import Column, TextTable, match_cells, replace_patterns
from gridplug.io.tabular.time_columns import HOUR_NUMBER_PATTERN, TimeColumns
from gridplug.io.tabular.time_zones import NOT_A_TIME, compute_utc_candidates

_PERIODS_PER_DAY = (24, 48, 96, 144, 288, 1440)


def compute_period_starts_ns(table: TextTable, columns: TimeColumns, layout: ProfileLayout) -> Ints:
    """Return the start of each row's period since midnight. Hour 25 starts at 24 hours."""
    start_ns = np.zeros(len(table), np.int64)
    if columns.hour:
        hours = _parse_numbers(table, columns.hour, 25, "an hour")
        if columns.minute:
            minutes = _parse_numbers(table, columns.minute, 59, "a minute")
            return hours * HOUR_NS + minutes * (HOUR_NS // 60)
        is_one_based = columns.is_interval_end or hours.max() >= 24
        is_one_based |= columns.hour.key not in ("hour", "hr") and hours.min() > 0
        if layout.timestamps:
            is_one_based = layout.timestamps == "end"
        elif is_one_based == (hours.min() == 0):
            cause = (
                "hours must range from 0 to 23, or from 1 to 24. For part of a day, set "
                'timestamps = "start" or, for hour-ending data, "end".'
            )
            raise table.build_error(None, columns.hour, cause)
        start_ns = (hours - is_one_based) * HOUR_NS
    if columns.period:
        periods = _parse_numbers(table, columns.period, 1500, "a period")
        if columns.hour and not periods.any():  # CAISO's hourly files have the interval 0.
            return start_ns
        period_ns = layout.period_ns or _infer_period_ns(periods, bool(columns.hour))
        if period_ns is None:
            cause = (
                f"periods up to {periods.max()} do not determine their length. Next to the file "
                'name, set it, as in period = "15min".'
            )
            raise table.build_error(None, columns.period, cause)
        start_ns = start_ns + (periods - (periods.min() > 0)) * period_ns
        max_ns = HOUR_NS if columns.hour else DAY_NS + HOUR_NS
        cause = f"is beyond the last period of {period_ns / 6e10:g} minutes"
        table.raise_if_invalid((periods - 1) * period_ns >= max_ns, columns.period, cause)
    return start_ns


def localize_consecutive_days(
    day_ns: Ints, start_ns: Ints, zone: tzinfo, has_values: Bools
) -> Ints:
    """Return the instants of the days whose periods count on through a clock change.

    Such a day has 23 or 25 consecutive hours. The rows of other days are `NOT_A_TIME`.
    """
    days_ns, day_indices = np.unique(day_ns, return_inverse=True)
    # Noon always exists, unlike midnight.
    before_ns, after_ns = (
        compute_utc_candidates(days_ns + shift_ns, zone)[0] - shift_ns
        for shift_ns in (-DAY_NS // 2, DAY_NS // 2)
    )
    time_ns = np.full(len(day_ns), NOT_A_TIME)
    for day in np.flatnonzero(before_ns != after_ns):
        rows = np.flatnonzero((day_indices == day) & has_values)
        starts_ns = start_ns[rows]
        if not len(rows):
            continue
        if after_ns[day] < before_ns[day]:  # Clock hours would omit the skipped hour.
            is_skipped = compute_utc_candidates(days_ns[day] + starts_ns, zone)[0] == NOT_A_TIME
            is_consecutive = is_skipped.any() and starts_ns.max() < DAY_NS - HOUR_NS
        else:  # An hour 25 between the hours 2 and 3 is the repeated hour.
            is_monotonic = (np.diff(starts_ns) >= 0).all() or (np.diff(starts_ns) <= 0).all()
            is_consecutive = is_monotonic and starts_ns.max() >= DAY_NS
        if is_consecutive:
            time_ns[rows] = before_ns[day] + starts_ns
    return time_ns


def move_hour_25(day_ns: Ints, start_ns: Ints, zone: tzinfo) -> Ints:
    """Return `start_ns` with each hour 25 moved to its day's repeated hour, if there is one."""
    start_ns = start_ns.copy()
    for day in np.unique(day_ns[start_ns >= DAY_NS]):
        early_ns, late_ns = compute_utc_candidates(day + HOUR_NS * np.arange(24), zone)
        for hour in np.flatnonzero(early_ns != late_ns)[:1]:
            start_ns[(day_ns == day) & (start_ns >= DAY_NS)] -= DAY_NS - hour * HOUR_NS
    return start_ns


def _parse_numbers(table: TextTable, column: Column, max_number: int, noun: str) -> Ints:
    digits = replace_patterns(column.cells, (HOUR_NUMBER_PATTERN, r"\1"))
    table.raise_if_invalid(~match_cells(digits, r"^\d{1,4}$"), column, f"is not {noun}")
    numbers = np.asarray(digits.cast(pa.int64()))
    table.raise_if_invalid(numbers > max_number, column, f"is not {noun}")
    return numbers


def _infer_period_ns(periods: Ints, is_within_hour: bool) -> int | None:
    count = int(periods.max()) + (periods.min() == 0)
    if is_within_hour:
        return HOUR_NS // count if count in (1, 2, 4, 6, 12, 60) else None
    fitting = (n for n in _PERIODS_PER_DAY if abs(count - n) in (0, n // 24))
    return next((DAY_NS // n for n in fitting), None)
