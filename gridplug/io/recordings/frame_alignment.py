"""Reporting-rate estimation and jitter removal for PMU timestamps."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gridplug.common.arrays import Floats, Ints
from gridplug.common.timebase import SECOND_NS

_STANDARD_FPS = (1, 2, 5, 10, 12, 15, 20, 25, 30, 50, 60, 100, 120, 200, 240, 300, 500, 600, 1000)
_MAX_SAMPLE_SIZE = 1000
_MIN_COHERENCE = 0.35
"""The coherence of timestamps with uniform jitter of about ±0.35 frames."""


class FrameAlignment(NamedTuple):
    fps: float
    frame_numbers: Ints
    """The zero-based frame of each timestamp. Equal numbers mark duplicates."""
    time_ns: Ints
    """Each timestamp with its jitter removed."""
    has_constant_rate: bool
    """If false, `time_ns` is the unmodified input."""


def align_frames(time_ns: Ints) -> FrameAlignment:
    """Assign sorted timestamps, of which at least two differ, to frames."""
    origin_ns = time_ns[0] // SECOND_NS * SECOND_NS
    time_s = (time_ns - origin_ns) / SECOND_NS
    spacing_s = np.diff(time_s)
    period_s = _estimate_period_s(spacing_s)
    fps = _estimate_constant_fps(time_s, period_s)
    if fps is None:
        increments = np.maximum(np.rint(spacing_s / period_s), spacing_s > 0)
        frame_numbers = np.append(0, np.cumsum(increments)).astype(int)
        return FrameAlignment(1 / period_s, frame_numbers, time_ns, False)

    cycles = time_s * float(fps)
    phase = np.angle(_compute_mean_phasor(cycles)) / (2 * np.pi)
    ticks = np.rint(cycles - phase).astype(np.int64)
    residual = cycles - ticks
    # PMU frames are aligned to the second, so accept an offset only beyond 3 standard errors.
    threshold = 3 * residual.std() / np.sqrt(len(ticks))
    offset = residual.mean() if abs(residual.mean()) > threshold else 0.0
    offset_ns = round(offset / float(fps) * 1e6) * 1000
    seconds, remainder = np.divmod(ticks * fps.denominator, fps.numerator)
    fraction_ns = np.rint(remainder * (SECOND_NS / fps.numerator)).astype(np.int64)
    aligned_ns = origin_ns + offset_ns + seconds * SECOND_NS + fraction_ns
    return FrameAlignment(float(fps), ticks - ticks[0], aligned_ns, True)


def _estimate_period_s(spacing_s: Floats) -> float:
    """Return the mean spacing, excluding duplicates (short) and gaps (long)."""
    spacing_s = spacing_s[spacing_s > 0]
    spacing_s = spacing_s[spacing_s > np.quantile(spacing_s, 0.75, method="lower") / 8]
    median_s = np.quantile(spacing_s, 0.5, method="lower")
    return float(spacing_s[np.abs(spacing_s / median_s - 1) < 0.5].mean())


def _compute_mean_phasor(cycles: Floats) -> complex:
    """Return a phasor of magnitude 1 if all `cycles` have one phase, and near 0 if uniform."""
    return complex(np.exp(2j * np.pi * cycles).mean())


def _estimate_constant_fps(time_s: Floats, period_s: float) -> Fraction | None:
    """Return the round frame rate that is most coherent with `time_s`, or None if none is."""
    if len(time_s) > _MAX_SAMPLE_SIZE:  # A strided sample would also fit lower rates.
        time_s = np.random.default_rng(0).choice(time_s, _MAX_SAMPLE_SIZE)

    def compute_coherence(fps: Fraction) -> float:
        return abs(_compute_mean_phasor(time_s * float(fps)))

    # A short recording is coherent with many rates, so standard rates get a score bonus.
    noise_level = 1 / np.sqrt(len(time_s))
    bonus = 0.02 + noise_level / 2
    # Lost frames lengthen `period_s`, and jittered duplicates shorten it.
    for frames_per_period in (1, 2, 3, 0.5):
        rates = np.geomspace(0.72, 1.3, 400) * frames_per_period / period_s
        round_rates = {Fraction(round(float(f"{rate:.3g}"))) for rate in rates if rate >= 1}
        round_period_rates = {1 / Fraction(f"{1 / rate:.2g}") for rate in rates}
        best = max(
            sorted(round_rates | round_period_rates),
            key=lambda fps: compute_coherence(fps) + bonus * (fps in _STANDARD_FPS),
        )
        max_threshold = 0.7 if frames_per_period == 1 else 0.98
        if compute_coherence(best) > np.clip(3 * noise_level, _MIN_COHERENCE, max_threshold):
            # Timestamps that are coherent with a rate are also coherent with twice that rate.
            return best / 2 if compute_coherence(best / 2) >= compute_coherence(best) else best
    return None
