"""Parses times that are numbers: epoch times, elapsed times, ticks, and SOC with FRACSEC."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridplug.common.arrays import Floats, Ints
from gridplug.common.timebase import SECOND_NS
from gridplug.io.settings import RecordingSettings, TableSettings
from gridplug.io.tabular.numbers import Quantity, read_quantities
from gridplug.io.tabular.text_table import Column, TextTable, match_cells

_SECONDS = Quantity({"s": 1, "sec": 1, "seconds": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}, 999)
# 1970 in ticks of 100 ns: .NET counts from the year 1, and a Windows FILETIME from 1601.
_TICK_EPOCHS = (621_355_968 * 10**9, 116_444_736 * 10**9)
_TICK_SPAN = 130 * 365 * 86_400 * 10**7
_TIME_BASES = (10**6, 2**24, 10**3, 10**7, 10**9, 10**5, 10**4)


def parse_numeric_times(table: TextTable, column: Column, settings: TableSettings) -> Ints:
    """Parse epoch or elapsed times in s, ms, us, ns or ticks."""
    is_recording = isinstance(settings, RecordingSettings)
    unit = "" if column.unit.upper() in ("UTC", "GMT") else column.unit
    unit = getattr(settings, "time_unit", None) or unit
    is_ticks = unit.lower() == "ticks"
    numbers = column._replace(unit="" if is_ticks else unit)
    (time_s,) = read_quantities(table, [(numbers, _SECONDS)], settings.decimal)
    table.raise_if_invalid(np.isnan(time_s), column, "is not a time")
    # As nanoseconds, these ranges would be years before 1991.
    epoch = next((e for e in _TICK_EPOCHS if 0 <= np.median(time_s) - e < _TICK_SPAN), None)
    if is_ticks or (epoch and not unit):
        return _parse_ticks(table, column, time_s, epoch or 0)
    if not unit:  # For the years 1973 to 5000, the magnitude identifies the unit.
        time_s = time_s / 1000.0 ** np.searchsorted([1e11, 1e14, 1e17], np.median(time_s))
    if not is_recording:
        is_serial_date = (time_s > 30_000) & (time_s < 70_000) & (time_s[0] > 30_000)
        cause = "looks like a spreadsheet's day number; format the column as a date and time"
        table.raise_if_invalid(is_serial_date, column, cause)
        table.raise_if_invalid(time_s < 1e8, column, "is not a date such as 2026-07-01 18:00")
    elif not unit and time_s[0] < 1e8 and len(table) > 1 and np.median(np.diff(time_s[:100])) > 1.5:
        cause = (
            "the rows would be seconds apart. Name the column 'time_ms' or 'time_s', or set "
            "time_unit."
        )
        raise table.build_error(None, column, cause)
    table.raise_if_invalid(np.abs(time_s) > 9e9, column, "is too large for a time in seconds")
    integer_s = np.floor(time_s)
    # A float64 epoch time has only microsecond precision.
    fraction_s = np.round(time_s - integer_s, 6 if np.abs(integer_s).max() > 1e6 else 9)
    return integer_s.astype(np.int64) * SECOND_NS + np.rint(fraction_s * SECOND_NS).astype(np.int64)


def parse_fractions_ns(
    table: TextTable, column: Column, second_ns: Ints, settings: RecordingSettings
) -> Ints:
    """Convert a FRACSEC `column`, which counts from the whole seconds `second_ns`."""
    (counts,) = read_quantities(table, [(column._replace(unit=""), _SECONDS)], settings.decimal)
    table.raise_if_invalid(~(counts >= 0), column, "is not a fraction of a second")
    time_base: float | None = settings.time_base
    if time_base is None and (factor := _SECONDS.get_factor(column.unit or "?")):
        time_base = 1 / factor
    if (time_base or 1) <= 2**24 < counts.max() and (counts >= 2**24).mean() > 0.99:
        counts = counts % 2**24  # The high byte of the FRACSEC word is the time quality.
    time_base = time_base or _infer_time_base(second_ns, counts)
    if time_base is None:
        cause = "the counts per second are unknown. Next to the file name, set time_base."
        raise table.build_error(None, column, cause)
    table.raise_if_invalid(counts > time_base, column, f"exceeds the time_base of {time_base:,.0f}")
    return np.rint(counts * (SECOND_NS / time_base)).astype(np.int64)


def _parse_ticks(table: TextTable, column: Column, ticks: Floats, epoch: int) -> Ints:
    table.raise_if_invalid(np.abs(ticks - epoch) > _TICK_SPAN, column, "is not a time in ticks")
    cells = pc.utf8_trim_whitespace(column.cells)
    is_exact = match_cells(cells, r"^\d+$").all()  # A float64 resolves only 128 ticks.
    integers = np.asarray(cells.cast(pa.int64())) if is_exact else ticks.astype(np.int64)
    return (integers - epoch) * 100


def _infer_time_base(second_ns: Ints, counts: Floats) -> float | None:
    """Return the counts per second that space the frames evenly, or None if none is evident."""
    if counts.max() < 1:
        return 1.0
    seconds, counts = np.unique([second_ns // SECOND_NS, counts], axis=1)
    count_steps, second_steps = np.diff(counts), np.diff(seconds)
    if not (second_steps == 0).any():
        return None
    step = float(np.quantile(count_steps[second_steps == 0], 0.5, method="lower"))
    bases = [base for base in _TIME_BASES if base > counts.max()]
    if (second_steps == 1).any():
        estimate = float(np.median(step - count_steps[second_steps == 1]))
        # Frames that are lost at the end of a second reduce the estimate.
        nearby = (base for base in bases if -0.02 < 1 - estimate / base < 0.2)
        return next(nearby, estimate if step == 1 and estimate > counts.max() else None)
    rates = (10, 12, 15, 20, 25, 30, 50, 60, 100, 120, 200, 240)
    return next((b for b in bases[:2] if np.isclose(b / step, rates, rtol=2e-3).any()), None)
