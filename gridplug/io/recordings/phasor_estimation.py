"""Estimates synchrophasors and frequency from sampled waveforms.

The filter is the triangular two-cycle window of the P class in IEEE C37.118.1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.signal import oaconvolve

from gridplug.common.arrays import Complexes, Floats, Ints

_MARGIN_CYCLES = 1.5
"""The reach of a frequency estimate: one cycle of the window and half of the difference."""
_MIN_RELATIVE_MAGNITUDE = 0.05


class PhasorEstimates(NamedTuple):
    """One entry for each frame."""

    rms: Floats
    angle_deg: Floats
    f_hz: Floats


def list_frame_cycles(t_s: Floats, nominal_hz: float) -> Ints:
    """Return the nominal cycles since `t_s` = 0 at which the samples cover a complete window."""
    first, last = t_s[0] * nominal_hz + _MARGIN_CYCLES, t_s[-1] * nominal_hz - _MARGIN_CYCLES
    return np.arange(np.ceil(first - 1e-9), np.floor(last + 1e-9) + 1).astype(np.int64)


def estimate_phasors(
    waveforms: Sequence[tuple[Floats, Floats]], cycles: Ints, nominal_hz: float
) -> PhasorEstimates:
    """Estimate the phasor of one waveform, or the positive sequence of three, at `cycles`.

    A waveform is its times in seconds and its values, with NaN where a sample is missing.
    """
    min_spacing_s = np.quantile(np.diff(waveforms[0][0]), 0.05)
    half_cycle = int(np.clip(np.ceil(0.5 / (nominal_hz * min_spacing_s) - 1e-6), 4, 256))
    phases = [
        _demodulate_waveforms(*waveform, cycles, nominal_hz, 2 * half_cycle)
        for waveform in waveforms
    ]
    phasors = phases[0]
    if len(phases) == 3:
        rotation = np.exp(2j * np.pi / 3 * np.arange(3))
        sequences = [np.tensordot(r, phases, 1) / 3 for r in (rotation, rotation.conj())]
        # The larger sequence is the positive one, whether the phases rotate ABC or ACB.
        phasors = max(sequences, key=lambda values: np.nansum(np.abs(values)))
    else:  # Off nominal, the window passes part of the negative-frequency image of one phase.
        deviation_pu = _compute_deviation_pu(phasors)
        phasors = phasors - (deviation_pu / (2 + deviation_pu)) ** 2 * phasors.conj()
    center, deviation_pu = phasors[1], _compute_deviation_pu(phasors)
    smallest = np.abs(phasors).min(axis=0)
    is_energized = smallest > _MIN_RELATIVE_MAGNITUDE * np.fmax.reduce(smallest)
    window_gain = np.sinc(np.where(is_energized, deviation_pu, 0.0)) ** 2
    return PhasorEstimates(
        np.abs(center) / window_gain,
        np.where(is_energized, np.angle(center, deg=True), np.nan),
        np.where(is_energized, nominal_hz * (1 + deviation_pu), np.nan),
    )


def _compute_deviation_pu(phasors: Complexes) -> Floats:
    """Return the relative frequency deviation, from the phasors of `_demodulate_waveforms`."""
    return np.angle(phasors[2] * phasors[0].conj()) / (2 * np.pi)


def _demodulate_waveforms(
    t_s: Floats, values: Floats, cycles: Ints, nominal_hz: float, cycle_length: int
) -> Complexes:
    """Return the RMS phasors half a cycle before, at, and half a cycle after each of `cycles`."""
    is_known = np.isfinite(values)
    if is_known.sum() < 2:
        return np.full((3, len(cycles)), np.nan, complex)
    margin = round(_MARGIN_CYCLES * cycle_length)
    ticks = np.arange(cycles[0] * cycle_length - margin, cycles[-1] * cycle_length + margin + 1)
    uniform = CubicSpline(t_s[is_known], values[is_known])(ticks / (cycle_length * nominal_hz))
    window = np.bartlett(2 * cycle_length + 1) * np.sqrt(2) / cycle_length
    baseband = uniform * np.exp(-2j * np.pi * (ticks % cycle_length) / cycle_length)
    halves = oaconvolve(baseband, window, "valid")[:: cycle_length // 2]
    phasors = np.array([halves[:-2:2], halves[1::2], halves[2::2]])
    # The spline bridges an isolated missing sample. A longer gap invalidates its frames.
    gap_cycles = t_s[1:][~is_known[1:] & ~is_known[:-1]] * nominal_hz
    first, end = (gap_cycles.searchsorted(cycles + sign * _MARGIN_CYCLES) for sign in (-1, 1))
    return np.where(end > first, np.nan, phasors)
