"""The finite-sample coverage guarantee of the split conformal quantile."""

import math

import numpy as np
import pytest

from gridplug.learning import compute_conformal_quantile

TRIAL_COUNT = 4000


@pytest.mark.parametrize(
    ("sample_count", "coverage"), [(1, 0.5), (4, 0.7), (9, 0.9), (12, 0.8), (15, 0.9), (25, 0.95)]
)
def test_conformal_quantile_has_guaranteed_coverage_on_small_samples(sample_count, coverage):
    scores = np.random.default_rng(sample_count).exponential(size=(TRIAL_COUNT, sample_count))
    bounds = np.array([compute_conformal_quantile(trial, coverage) for trial in scores])
    assert np.isfinite(bounds).all()
    # The exponential CDF is the exact coverage of each bound on a new score.
    coverages = 1 - np.exp(-bounds)
    tolerance = 4 * coverages.std() / math.sqrt(TRIAL_COUNT)
    assert coverage - tolerance <= coverages.mean() < coverage + 1 / (sample_count + 1)
    if sample_count > 1:
        plain_coverage = np.mean(1 - np.exp(-np.quantile(scores, coverage, axis=1)))
        assert plain_coverage < coverage - tolerance


@pytest.mark.parametrize(("sample_count", "coverage"), [(0, 0.5), (8, 0.9), (18, 0.95)])
def test_conformal_quantile_is_infinite_with_too_few_scores(sample_count, coverage):
    assert compute_conformal_quantile(np.ones(sample_count), coverage) == math.inf
