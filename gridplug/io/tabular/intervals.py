"""Infers the resolution of timestamps, which may change within a table and may have gaps."""

import numpy as np

from gridplug.common.arrays import Ints
from gridplug.common.timebase import HOUR_NS, SECOND_NS
from gridplug.io.time_series import compute_median_spacing_ns

_MIN_INTERIOR_RUN = 12
"""Fewer equal spacings between two runs of one resolution are missing or extra rows."""


def round_drift(time_ns: Ints) -> Ints:
    """Round times that are far apart to seconds: spreadsheet autofill gives 00:59:59.997."""
    unique_ns = np.unique(time_ns)
    if len(unique_ns) > 1 and compute_median_spacing_ns(unique_ns) > 30 * SECOND_NS:
        return (time_ns + SECOND_NS // 2) // SECOND_NS * SECOND_NS
    return time_ns


def infer_resolution_ns(time_ns: Ints) -> Ints:
    """Return the nominal length of each spacing of at least two sorted, unique timestamps."""
    spacing_ns = np.diff(time_ns)
    starts = np.flatnonzero(np.diff(spacing_ns, prepend=-1))
    run_ns, lengths = spacing_ns[starts], np.diff(starts, append=len(spacing_ns))
    padded_ns = np.concatenate([[-1], run_ns, [-2]])
    is_transition = padded_ns[:-2] != padded_ns[2:]
    is_resolution = (HOUR_NS % run_ns == 0) & (lengths >= 2)
    is_resolution &= is_transition | (lengths >= _MIN_INTERIOR_RUN)
    is_resolution |= run_ns == compute_median_spacing_ns(time_ns)
    # Any other run has the preceding resolution or, if it is shorter than that, the following.
    known, runs = np.flatnonzero(is_resolution), np.arange(len(starts))
    preceding_ns = run_ns[known[(known.searchsorted(runs, "right") - 1).clip(0)]]
    following_ns = run_ns[known[known.searchsorted(runs).clip(max=len(known) - 1)]]
    return np.repeat(np.where(run_ns < preceding_ns, following_ns, preceding_ns), lengths)


def infer_preceding_interval_ns(time_ns: Ints) -> Ints:
    """Return the length of the interval that ends at each of `time_ns`; one hour for one time."""
    unique_ns, inverse = np.unique(time_ns, return_inverse=True)
    if len(unique_ns) == 1:
        return np.full(len(time_ns), HOUR_NS)
    resolution_ns = infer_resolution_ns(unique_ns)
    # An extra row between two regular ones ends a shorter interval.
    return np.append(resolution_ns[0], np.minimum(resolution_ns, np.diff(unique_ns)))[inverse]
