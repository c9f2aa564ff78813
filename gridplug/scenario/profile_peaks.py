"""The values of a profile within steps that are longer than its intervals."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from gridplug.common.arrays import Floats, Ints
from gridplug.common.timebase import TimeGrid, format_timestamp
from gridplug.grid import Grid, State
from gridplug.io.time_series import TimeSeries
from gridplug.scenario.profile_mapping import ProfileBlock, build_profile_block

_MAX_BLOCK_VALUES = 2**19
_MIN_EXCESS_MW = 1e-3


class SubintervalBlock(NamedTuple):
    """The inputs in each interval of the profiles, for a range of steps."""

    time_ns: Ints
    """The start of each interval. Every step starts one."""
    values: ProfileBlock


class _Peak(NamedTuple):
    rank_mw: float
    peak_mw: float
    mean_mw: float
    time_ns: int
    column: int


class Subintervals:
    """Divides the steps of `time_grid` at each timestamp of `columns`."""

    def __init__(self, grid: Grid, columns: Mapping[str, TimeSeries], time_grid: TimeGrid) -> None:
        self._base_state, self._columns, self._time_grid = State.of(grid), columns, time_grid
        start_ns, step_ns, _ = time_grid
        inside_ns = np.empty(0, np.int64)
        for time_ns in {id(series.time_ns): series.time_ns for series in columns.values()}.values():
            time_ns = time_ns[slice(*time_ns.searchsorted([start_ns, time_grid.end_ns]))]
            inside_ns = np.union1d(inside_ns, time_ns[(time_ns - start_ns) % step_ns != 0])
        self._inside_ns = inside_ns
        self.is_empty = not len(inside_ns)
        """Whether no step contains a timestamp, so that nothing is averaged."""
        row_count = _MAX_BLOCK_VALUES // (len(grid.loads) + len(grid.units) + 1)
        self._steps_per_block = max(row_count // (len(inside_ns) // time_grid.step_count + 1), 1)
        self._cached_block: tuple[int, SubintervalBlock] | None = None

    def get_step_block(self, step: int) -> SubintervalBlock:
        """Return the intervals of the step with index `step`."""
        first_step = step - step % self._steps_per_block
        if self._cached_block is None or self._cached_block[0] != first_step:
            self._cached_block = first_step, self._build_block(first_step)
        time_ns, values = self._cached_block[1]
        start_ns, step_ns, _ = self._time_grid
        rows = slice(*time_ns.searchsorted([start_ns + n * step_ns for n in (step, step + 1)]))
        return SubintervalBlock(time_ns[rows], ProfileBlock(*(array[rows] for array in values)))

    def iter_blocks(self) -> Iterator[SubintervalBlock]:
        """Yield the intervals of the whole run, in blocks of bounded size."""
        return map(self._build_block, range(0, self._time_grid.step_count, self._steps_per_block))

    def _build_block(self, first_step: int) -> SubintervalBlock:
        start_ns, step_ns, step_count = self._time_grid
        end_step = min(first_step + self._steps_per_block, step_count)
        edges_ns = start_ns + step_ns * np.arange(first_step, end_step + 1)
        inside_ns = self._inside_ns[slice(*self._inside_ns.searchsorted(edges_ns[[0, -1]]))]
        time_ns = np.union1d(edges_ns[:-1], inside_ns)
        # On an axis of row numbers with a step of 1, resampling returns each value unchanged.
        rows, indices_by_axis, columns = np.arange(len(time_ns)), dict[int, Ints](), {}
        for key, series in self._columns.items():
            if (axis := id(series.time_ns)) not in indices_by_axis:
                indices_by_axis[axis] = (series.time_ns.searchsorted(time_ns, "right") - 1).clip(0)
            columns[key] = TimeSeries(rows, series.values[indices_by_axis[axis]], (), series.scale)
        values = build_profile_block(self._base_state, columns, 0, 1, len(rows))
        return SubintervalBlock(time_ns, values)


def describe_averaged_peaks(
    grid: Grid, columns: Mapping[str, TimeSeries], time_grid: TimeGrid
) -> str | None:
    """Return a note on the peaks that the steps average away, or None if there are none."""
    subintervals = Subintervals(grid, columns, time_grid)
    if subintervals.is_empty:
        return None
    totals, elements, highest_mean_mw = [], [], -np.inf
    for time_ns, values in subintervals.iter_blocks():
        is_first = (time_ns - time_grid.start_ns) % time_grid.step_ns == 0
        end_ns = time_ns[is_first][-1] + time_grid.step_ns
        weights = np.diff(time_ns, append=end_ns)[:, None] / time_grid.step_ns
        p_mw = np.column_stack([values.load_mw, values.p_set_mw, values.load_mw.sum(axis=1)])
        mean_mw = np.add.reduceat(p_mw * weights, np.flatnonzero(is_first))[is_first.cumsum() - 1]
        highest_mean_mw = max(highest_mean_mw, mean_mw[:, -1].max())
        totals.append(_find_peak(p_mw[:, -1:], p_mw[:, -1:], mean_mw[:, -1:], time_ns))
        elements.append(_find_peak((p_mw - mean_mw)[:, :-1], p_mw, mean_mw, time_ns))
    total, element = (max(peaks, key=lambda peak: peak.rank_mw) for peaks in (totals, elements))
    if element.rank_mw < _MIN_EXCESS_MW:
        return None
    text = "The steps average a finer profile."
    if total.peak_mw - highest_mean_mw >= _MIN_EXCESS_MW:
        text += (
            f" Total load peaks at {total.peak_mw:,.6g} MW at {format_timestamp(total.time_ns)}, "
            f"against {highest_mean_mw:,.6g} MW in the highest step."
        )
    return (
        f"{text} The largest peak above a step's mean is that of "
        f"{(*grid.loads.ids, *grid.units.ids)[element.column]}: {element.peak_mw:,.6g} MW at "
        f"{format_timestamp(element.time_ns)}, against {element.mean_mw:,.6g} MW."
    )


def _find_peak(rank_mw: Floats, p_mw: Floats, mean_mw: Floats, time_ns: Ints) -> _Peak:
    """Return the entry with the highest `rank_mw`, of arrays with shape (interval, column)."""
    row, column = index = np.unravel_index(rank_mw.argmax(), rank_mw.shape)
    return _Peak(rank_mw[index], p_mw[index], mean_mw[index], int(time_ns[row]), int(column))
