"""`TimeSeries`, and its resampling to the steps of a run."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gridplug.common.arrays import Floats, Ints


class Gap(NamedTuple):
    """A span with no data. A run may not overlap it."""

    start_ns: int
    end_ns: int
    description: str
    """The location in the source and the cause, for the error message."""


@dataclass(frozen=True, eq=False)
class TimeSeries:
    """One profile column. Each value is the mean from its timestamp to the next."""

    time_ns: Ints
    values: Floats
    imputed_indices: tuple[int, ...] = ()
    """The indices of missing values that were replaced by the mean of their neighbors."""
    scale: float = 1.0
    """A factor on `values`, so that several elements can use one array."""
    gaps: tuple[Gap, ...] = ()
    """The spans in which `values` are only placeholders."""

    @property
    def interval_ns(self) -> int | None:
        """The median spacing of the timestamps, or None for a single value."""
        return compute_median_spacing_ns(self.time_ns) if len(self.time_ns) > 1 else None

    @property
    def span_ns(self) -> tuple[int, int]:
        """The first timestamp and the end of the last interval. A single value has zero span."""
        return int(self.time_ns[0]), int(self.time_ns[-1]) + (self.interval_ns or 0)


@dataclass(frozen=True, eq=False, kw_only=True)
class MixedResolutionSeries(TimeSeries):
    """A series whose last interval differs from its median interval."""

    end_ns: int

    @property
    def span_ns(self) -> tuple[int, int]:
        return int(self.time_ns[0]), self.end_ns


def multiply_series(series: TimeSeries, factors: TimeSeries) -> TimeSeries:
    """Return the product of two series, in the span that both cover."""
    starts_ns, ends_ns = zip(series.span_ns, factors.span_ns, strict=True)
    end_ns = ends_ns[0] if len(factors.time_ns) == 1 else min(ends_ns)
    time_ns = np.union1d(series.time_ns, factors.time_ns)
    time_ns = time_ns[(time_ns >= max(starts_ns)) & (time_ns < max(end_ns, max(starts_ns) + 1))]
    indices, factor_indices = (
        s.time_ns.searchsorted(time_ns, "right") - 1 for s in (series, factors)
    )
    return MixedResolutionSeries(
        time_ns,
        series.values[indices] * factors.values[factor_indices],
        tuple(np.flatnonzero(np.isin(factor_indices, factors.imputed_indices)).tolist()),
        series.scale * factors.scale,
        end_ns=end_ns,
    )


def compute_median_spacing_ns(time_ns: Ints) -> int:
    """Return the lower median of the differences of at least two sorted timestamps."""
    middle = (len(time_ns) - 2) // 2
    return int(np.partition(np.diff(time_ns), middle)[middle])


def resample_series(series: TimeSeries, start_ns: int, step_ns: int, step_count: int) -> Floats:
    """Return the time-weighted mean of `series` in each step, with shape (step_count,).

    The first and last values extend beyond `series.span_ns`; the caller checks coverage.
    """
    first = max(int(series.time_ns.searchsorted(start_ns, "right")) - 1, 0)
    last = max(int(series.time_ns.searchsorted(start_ns + step_count * step_ns)), first + 1)
    values = series.values[first:last]
    change_steps, offset_ns = np.divmod(series.time_ns[first + 1 : last] - start_ns, step_ns)
    # Start from the value at the beginning of each step, and add each change within the step,
    # weighted by the remaining fraction. A step with no change reproduces its value exactly.
    repeat_counts = np.diff(change_steps + (offset_ns > 0), prepend=0, append=step_count)
    means = np.repeat(values, repeat_counts).astype(float, copy=False)
    if offset_ns.any():
        weights = np.where(offset_ns > 0, 1 - offset_ns / step_ns, 0.0)
        means += np.bincount(change_steps, np.diff(values) * weights, step_count)
        # Rounding error must not make a zero output negative.
        np.clip(means, values.min(), values.max(), out=means)
    return means * series.scale
