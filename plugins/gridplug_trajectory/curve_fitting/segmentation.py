"""Smoothing of a noisy trajectory, and its breakpoints: extrema and inflection points."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.interpolate import BSpline, make_lsq_spline
from scipy.signal import find_peaks

from gridplug.common.arrays import Floats

_MAX_SPLINE_INTERVALS = 512
_NOISE_SIGMAS = 7.0
"""The minimum prominence of a peak, in standard deviations of the smoothed noise."""
_MIN_EXTREMUM_PROMINENCE = 0.01
"""As a fraction of the range of the values."""
_MIN_INFLECTION_PROMINENCE = 0.02
"""As a fraction of the range of the slopes."""


@dataclass(frozen=True, eq=False)
class SmoothedSignal:
    curve: BSpline
    noise: BSpline
    """Realizations of white noise with the data's variance, fitted with the same knots."""


def smooth_samples(t: Floats, x: Floats) -> SmoothedSignal:
    """Fit a least-squares cubic spline, with the knot count that minimizes the BIC."""
    sample_count = len(t)
    max_intervals = min(max(sample_count // 4, 1), _MAX_SPLINE_INTERVALS)
    splines = [
        make_lsq_spline(t, x, _compute_knots(t, interval_count), method="norm-eq")
        for interval_count in np.unique(np.geomspace(1, max_intervals, 16).round().astype(int))
    ]
    # The variance floor limits a noise-free fit to five significant digits.
    variances = np.array([np.mean((s(t) - x) ** 2) for s in splines]) + (1e-5 * np.ptp(x)) ** 2
    sizes = np.array([len(spline.c) for spline in splines])
    best = np.argmin(sample_count * np.log(variances) + sizes * np.log(sample_count))
    draws = np.random.default_rng(0).normal(0, np.sqrt(variances[best]), (sample_count, 16))
    return SmoothedSignal(
        splines[best], make_lsq_spline(t, draws, splines[best].t, method="norm-eq")
    )


def find_breakpoints(
    t: Floats, smoothed: SmoothedSignal, max_segments: int | None = None
) -> Floats:
    """Return the times of both ends and of the significant extrema and inflection points.

    If `max_segments` limits their number, extrema have priority, then higher prominence.
    """
    extrema = _find_significant_peaks(t, smoothed, 0, _MIN_EXTREMUM_PROMINENCE)
    inflections = _find_significant_peaks(t, smoothed, 1, _MIN_INFLECTION_PROMINENCE)
    cuts = [0, len(t) - 1]
    for index in extrema + inflections:
        if len(cuts) - 1 != max_segments and min(abs(index - cut) for cut in cuts) >= 2:
            cuts.append(index)
    return t[np.sort(cuts)]


def sample_segment_times(cuts: Floats, fractions: Floats) -> Floats:
    """Return the time at each of `fractions` of each segment, shape (segments, fractions)."""
    return np.array([start + (end - start) * fractions for start, end in pairwise(cuts)])


def _compute_knots(t: Floats, interval_count: int) -> Floats:
    # Quantiles leave no knot interval empty, even if the samples have a gap.
    return np.pad(np.quantile(t, np.linspace(0, 1, interval_count + 1)), 3, mode="edge")


def _find_significant_peaks(
    t: Floats, smoothed: SmoothedSignal, derivative: int, min_prominence: float
) -> list[int]:
    """Return the indices of the significant extrema of `derivative`, by descending prominence."""
    values = smoothed.curve(t, derivative)
    sigma = np.sqrt(np.mean(smoothed.noise(t, derivative) ** 2, axis=1))
    significant = []
    for sign in (1, -1):
        indices, peaks = find_peaks(sign * values, prominence=min_prominence * np.ptp(values))
        for index, height, left, right in zip(
            indices, peaks["prominences"], peaks["left_bases"], peaks["right_bases"], strict=True
        ):
            # The spline's variance is largest at its ends, so each flank uses its local noise.
            drop = sign * (values[index] - values) / np.hypot(sigma[index], sigma)
            smaller_drop = min(drop[left:index].max(), drop[index : right + 1].max())
            if smaller_drop > _NOISE_SIGMAS / np.sqrt(2):
                significant.append((height, int(index)))
    return [index for _, index in sorted(significant, reverse=True)]
