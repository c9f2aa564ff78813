"""Downsampling of long series by buckets of consecutive samples."""

from typing import Literal

import numpy as np
import pandas as pd

from gridplug.common.arrays import Floats, Ints


def assign_buckets(length: int, max_buckets: int) -> Ints:
    """Return the index of the first sample in the bucket of each of `length` samples."""
    bucket_size = -(-length // max_buckets)
    return np.arange(length) // bucket_size * bucket_size


def aggregate_buckets(
    series: pd.Series, max_buckets: int, method: Literal["min", "max", "mean"]
) -> pd.Series:
    """Aggregate each bucket of `series`, ignoring NaN. A bucket has its first sample's label."""
    aggregates = series.astype(float).groupby(assign_buckets(len(series), max_buckets)).agg(method)
    return aggregates.set_axis(series.index[aggregates.index])


def find_peak_indices(values: Floats, max_buckets: int) -> Ints:
    """Return the index of each bucket's maximum, or of its first sample if all are NaN."""
    buckets = assign_buckets(len(values), max_buckets)
    return pd.Series(values).fillna(-np.inf).groupby(buckets).idxmax().to_numpy()


def downsample_min_max(series: pd.Series, max_points: int) -> pd.Series:
    """Reduce `series` to its end points and each bucket's minimum, maximum and first NaN.

    There are `max_points // 2` buckets. A series of at most `max_points` is returned unchanged.
    """
    if len(series) <= max_points:
        return series
    values, bucket_count = series.to_numpy(float), max_points // 2
    is_missing = np.isnan(values)
    gap_indices = find_peak_indices(is_missing.astype(float), bucket_count)
    indices = [
        find_peak_indices(values, bucket_count),
        find_peak_indices(-values, bucket_count),
        gap_indices[is_missing[gap_indices]],
        np.array([0, len(values) - 1]),
    ]
    return series.iloc[np.unique(np.concatenate(indices))]
