import numpy as np
import pandas as pd

from gridplug.report.downsampling import aggregate_buckets, downsample_min_max, find_peak_indices


def test_downsample_min_max_preserves_extremes_of_every_bucket():
    rng = np.random.default_rng(1)
    for length in rng.integers(1, 3000, 50):
        values = np.where(rng.random(length) < 0.1, np.nan, rng.normal(size=length))
        samples = downsample_min_max(pd.Series(values), 100)
        assert len(samples) <= 152
        retained = samples.reindex(range(length)).to_numpy()
        starts = np.arange(0, length, int(np.ceil(length / 50)))
        for reduce in (np.fmin.reduceat, np.fmax.reduceat):
            assert np.array_equal(reduce(retained, starts), reduce(values, starts), equal_nan=True)


def test_find_peak_indices_returns_first_index_of_all_nan_bucket():
    values = np.array([1, 3, np.nan, np.nan, np.nan, -2, 5])
    assert find_peak_indices(values, 4).tolist() == [1, 2, 5, 6]


def test_aggregate_buckets_ignores_nan_and_uses_first_label():
    series = pd.Series([1, 3, np.nan, 4, 6], list("abcde"))
    assert aggregate_buckets(series, 3, "mean").to_dict() == {"a": 2, "c": 4, "e": 6}
