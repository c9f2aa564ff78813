"""The paper's method: a recorded trajectory as a sequence of small neural ODEs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicHermiteSpline, PPoly

from gridplug import InputError
from gridplug.common.arrays import Floats
from gridplug_trajectory.curve_fitting import neural_ode
from gridplug_trajectory.curve_fitting.segmentation import (
    find_breakpoints,
    sample_segment_times,
    smooth_samples,
)

MIN_SAMPLES = 8
MAX_SEGMENTS = 1000
_TARGET_TIMES = np.linspace(0, 1, 97)
_FINE_NODES = (1 - np.cos(np.linspace(0, np.pi, 257))) / 2


@dataclass(frozen=True, eq=False)
class Segment:
    """dx/dt = scale f((x - x_start) / scale) / (t_end - t_start), from x(t_start) = x_start."""

    t_start: float
    t_end: float
    x_start: float
    scale: float
    weights: Floats

    def solve_spline(self) -> PPoly:
        x, slope = neural_ode.solve_ode(self.weights, _FINE_NODES)
        length = self.t_end - self.t_start
        t = self.t_start + length * _FINE_NODES
        return CubicHermiteSpline(t, self.x_start + self.scale * x, slope * self.scale / length)


@dataclass(frozen=True, eq=False)
class Fit:
    """A piecewise neural ODE, as returned by `fit`. `t` and `x` are the fitted samples."""

    segments: tuple[Segment, ...]
    t: Floats
    x: Floats

    def __call__(self, t: ArrayLike) -> Floats:
        """Return the fitted values at the times `t`; NaN outside the sampled interval."""
        return self._curve(t)

    def slope(self, t: ArrayLike) -> Floats:
        """Return dx/dt at the times `t`; NaN outside the sampled interval."""
        return self._curve(t, 1)

    @property
    def cuts(self) -> Floats:
        """The times of the boundaries between segments."""
        return np.array([segment.t_start for segment in self.segments[1:]])

    @cached_property
    def scaled_mae(self) -> float:
        """The mean absolute error on the samples, as a fraction of their range."""
        return float(np.mean(np.abs(self(self.t) - self.x)) / np.ptp(self.x))

    @cached_property
    def _curve(self) -> PPoly:
        # Ten times the training steps, so that the discretization error is negligible.
        splines = [segment.solve_spline() for segment in self.segments]
        breaks = np.concatenate([*(spline.x[:-1] for spline in splines), self.t[-1:]])
        return PPoly(np.hstack([spline.c for spline in splines]), breaks, extrapolate=False)


def fit(
    t: ArrayLike,
    x: ArrayLike,
    *,
    neurons: int | None = None,
    layers: int = 2,
    epochs: int = 1000,
    max_segments: int | None = None,
    slope_weight: float = 1.0,
    slope_start: bool = True,
    seed: int = 0,
) -> Fit:
    """Fit a piecewise neural ODE to the samples `x` at the times `t`, ignoring NaN samples.

    `neurons` is the width of a hidden layer, divided among the segments; the default is 8 for each.
    `layers` is the number of hidden layers, and `epochs` the number of Adam steps. `max_segments`
    limits the segment count, with priority for extrema over inflection points.

    `slope_weight` is lambda in MAE(x) + lambda MAE(dx/dt), with a segment's length as the unit of
    time. With `slope_start`, the first third of the epochs regresses the networks directly on the
    slopes of the data. `seed` determines the initial weights.

    Raises `InputError` for an invalid argument, a constant signal or fewer than 8 samples.
    """
    times, values = _validate_samples(t, x)
    counts = {"neurons": neurons, "layers": layers, "epochs": epochs, "max_segments": max_segments}
    for name, count in counts.items():
        if count is not None and count < 1:
            raise InputError(f"fit: {name} must be 1 or more, not {count}.")
    if not slope_weight >= 0:
        raise InputError(f"fit: slope_weight must be 0 or more, not {slope_weight}.")

    smoothed = smooth_samples(times, values)
    cuts = find_breakpoints(times, smoothed, max_segments)
    count = len(cuts) - 1
    if count > min(neurons or MAX_SEGMENTS, MAX_SEGMENTS):
        raise InputError(
            f"The trajectory has {count} segments, and the limit is {MAX_SEGMENTS}, with one "
            "neuron or more for each. Fit a shorter interval, or set max_segments or neurons."
        )
    rng = np.random.default_rng(seed)
    start_epochs = epochs // 3 if slope_start else 0
    segments = []
    for segment_times in sample_segment_times(cuts, _TARGET_TIMES):
        segment_values = smoothed.curve(segment_times)
        scale = np.copysign(np.ptp(segment_values), segment_values[-1] - segment_values[0])
        slope = smoothed.curve(segment_times, 1) * (segment_times[-1] - segment_times[0])
        target = np.array(
            [_TARGET_TIMES, (segment_values - segment_values[0]) / scale, slope / scale]
        )
        weights = neural_ode.initialize_weights(layers, neurons // count if neurons else 8, rng)
        weights = neural_ode.train_weights(weights, target, start_epochs, 0.1, None)
        weights = neural_ode.train_weights(
            weights, target, epochs - start_epochs, 0.02, slope_weight
        )
        segments.append(
            Segment(segment_times[0], segment_times[-1], segment_values[0], scale, weights)
        )
    return Fit(tuple(segments), times, values)


def _validate_samples(t: ArrayLike, x: ArrayLike) -> tuple[Floats, Floats]:
    """Return the finite samples in time order, without duplicate times."""
    times, values = np.asarray(t, float), np.asarray(x, float)
    if times.ndim != 1 or times.shape != values.shape:
        raise InputError(
            f"fit: t and x must be 1-D and of equal length, not shapes "
            f"{times.shape} and {values.shape}."
        )
    finite = np.isfinite(times) & np.isfinite(values)
    times, first = np.unique(times[finite], return_index=True)
    values = values[finite][first]
    if len(times) < MIN_SAMPLES:
        raise InputError(
            f"fit: t and x need {MIN_SAMPLES} finite samples or more, not {len(times)}."
        )
    if np.ptp(values) == 0:
        raise InputError(f"fit: x is constant at {values[0]:g}.")
    return times, values
