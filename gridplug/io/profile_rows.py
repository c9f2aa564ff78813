"""Orders the rows of a profile in time, and handles duplicates, gaps and missing values."""

from collections.abc import Callable

import numpy as np

from gridplug.common.arrays import Floats, Ints, set_read_only
from gridplug.common.text import format_count
from gridplug.common.timebase import format_timestamp
from gridplug.io.tabular.intervals import infer_resolution_ns, round_drift
from gridplug.io.tabular.numbers import has_numbers
from gridplug.io.tabular.text_table import Column, TextTable
from gridplug.io.tabular.time_columns import TimeColumns
from gridplug.io.tabular.time_index import IntervalStarts
from gridplug.io.tabular.time_zones import NOT_A_TIME, SET_ZONE_HINT
from gridplug.io.time_series import Gap, MixedResolutionSeries, TimeSeries

_LOCAL_TIME_HINT = f"Is the file in local time? {SET_ZONE_HINT}."


class TimeAxis:
    """The sorted, unique timestamps of a table, with one more at the start of each gap."""

    def __init__(
        self,
        table: TextTable,
        columns: TimeColumns,
        starts: IntervalStarts,
        arrays: list[Floats],
        add_note: Callable[[str], None],
    ) -> None:
        """`arrays` are the values by row, which decide whether a repeated time is a duplicate."""
        self._table, self._columns, self._add_note = table, columns, add_note
        rows = np.argsort(starts.time_ns, kind="stable")
        rows = rows[starts.time_ns[rows] != NOT_A_TIME]
        if not len(rows):
            raise table.build_error(None, None, "there are no rows of data below this header.")
        rows, time_ns = self._drop_duplicates(rows, round_drift(starts.time_ns[rows]), arrays)
        if starts.interval_ns is not None:
            interval_ns = starts.interval_ns[rows]
        else:
            resolution_ns = infer_resolution_ns(time_ns) if len(rows) > 1 else np.zeros(1, int)
            interval_ns = np.append(resolution_ns, resolution_ns[-1])[: len(rows)]
        for index in np.flatnonzero(np.diff(interval_ns))[:1]:
            before, after = (f"{ns / 6e10:g}" for ns in interval_ns[index : index + 2])
            add_note(
                f"{table.path.name}: the resolution changes from {before} to {after} minutes at "
                f"{table.format_location(rows[index + 1])}."
            )
        self._end_ns = int(time_ns[-1] + interval_ns[-1])
        self._gaps: list[Gap] = []
        self._time_ns, self._rows = self._insert_missing_rows(rows, time_ns, interval_ns[:-1])
        """`_rows` has the table row of each timestamp, or -1."""
        self._is_identity = np.array_equal(self._rows, np.arange(len(table)))
        self._is_regular = TimeSeries(self._time_ns, time_ns * 0.0).span_ns[1] == self._end_ns

    def build_series(self, column: Column, values: Floats) -> tuple[TimeSeries, Ints]:
        """Return the series of `values`, which are by row, and the rows that it interpolates."""
        gaps, imputed = list(self._gaps), np.empty(0, np.int64)
        if not self._is_identity:
            values = np.where(self._rows < 0, np.nan, values[self._rows])
        if (is_missing := np.isnan(values)).any():
            edges = np.flatnonzero(np.diff(is_missing, prepend=False, append=False))
            firsts, ends = edges[::2], edges[1::2]
            is_isolated = (ends - firsts == 1) & (len(values) > 1)
            gaps += self._describe_value_gaps(column, firsts[~is_isolated], ends[~is_isolated])
            imputed = firsts[is_isolated]
            imputed = imputed[~np.isin(self._time_ns[imputed], [g.start_ns for g in self._gaps])]
            known = np.flatnonzero(~is_missing)
            indices = np.arange(len(values))
            values = np.interp(indices, known, values[known]) if len(known) else indices * 0.0
        fields = (self._time_ns, set_read_only(values), tuple(imputed.tolist()), 1.0)
        series = (
            TimeSeries(*fields, tuple(sorted(gaps)))
            if self._is_regular
            else MixedResolutionSeries(*fields, tuple(sorted(gaps)), end_ns=self._end_ns)
        )
        rows = self._rows[imputed]
        return series, rows[rows >= 0]

    def _describe_value_gaps(self, column: Column, firsts: Ints, ends: Ints) -> list[Gap]:
        edges_ns = np.append(self._time_ns, max(self._end_ns, self._time_ns[-1] + 1))
        gaps = []
        for first, end in zip(firsts.tolist(), ends.tolist(), strict=True):
            row = self._rows[first + (self._rows[first] < 0)]
            description = (
                f"{self._table.format_location(row, column)}: a gap of "
                f"{format_count(end - first, 'value')} starts here. Only an isolated missing value "
                "next to known values is interpolated."
            )
            gaps.append(Gap(int(edges_ns[first]), int(edges_ns[end]), description))
        return gaps

    def _drop_duplicates(
        self, rows: Ints, time_ns: Ints, arrays: list[Floats]
    ) -> tuple[Ints, Ints]:
        """Drop each row that repeats the previous one, or raise if only its time is the same."""
        table, duplicates = self._table, np.flatnonzero(np.diff(time_ns) == 0) + 1
        if not len(duplicates):
            return rows, time_ns
        originals, copies = rows[duplicates - 1], rows[duplicates]
        differs = np.zeros(len(duplicates), bool)
        for values in arrays:
            differs |= ~np.isclose(values[copies], values[originals], 0, 0, equal_nan=True)
        if differs.any():
            original, row, hint = originals[differs][0], copies[differs][0], _LOCAL_TIME_HINT
            for label in reversed(self._columns.value_columns):
                if label.get_text(row) != label.get_text(original) and not has_numbers(label):
                    hint = (
                        "If the file has several series, select one in [profiles.columns], with "
                        f'where = {{"{label.name}" = "{label.get_text(row)}"}}.'
                    )
            column, location = self._columns.display, table.format_location(original)
            cause = f"'{column.get_text(row)}' is also on {location}, with other values."
            raise table.build_error(row, column, f"{cause} {hint}")
        self._add_note(
            f"{table.path.name}: ignored {format_count(len(duplicates), 'duplicate row')}, "
            f"the first at {table.format_location(copies[0])}."
        )
        return np.delete(rows, duplicates), np.delete(time_ns, duplicates)

    def _insert_missing_rows(
        self, rows: Ints, time_ns: Ints, interval_ns: Ints
    ) -> tuple[Ints, Ints]:
        """Insert a timestamp with the row -1 where each gap starts, and list the long gaps."""
        table, spacing_ns = self._table, np.diff(time_ns)
        missing_counts = np.rint(spacing_ns / interval_ns).astype(np.int64) - 1
        before = np.flatnonzero(missing_counts > 0)
        inserted_ns = time_ns[before] + spacing_ns[before] // (missing_counts[before] + 1)
        is_isolated = missing_counts[before] == 1
        column = self._columns.display
        for index, start_ns in zip(before[~is_isolated], inserted_ns[~is_isolated], strict=True):
            description = (
                f"{table.format_location(rows[index + 1], column)}: {missing_counts[index]} rows "
                f"are missing between '{column.get_text(rows[index])}' and "
                f"'{column.get_text(rows[index + 1])}'. Only an isolated missing row is "
                f"interpolated. {_LOCAL_TIME_HINT}"
            )
            self._gaps.append(Gap(int(start_ns), int(time_ns[index + 1]), description))
        if is_isolated.any():
            count = format_count(is_isolated.sum(), "missing row")
            self._add_note(
                f"{table.path.name}: interpolated {count}, "
                f"the first at {format_timestamp(inserted_ns[is_isolated][0])}, before "
                f"{table.format_location(rows[before[is_isolated][0] + 1])}."
            )
        time_ns = set_read_only(np.insert(time_ns, before + 1, inserted_ns))
        return time_ns, np.insert(rows, before + 1, -1)
