"""The damping of the dominant electromechanical mode, by the matrix pencil method."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gridplug.common.arrays import Floats

_MODE_RANGE_HZ = (0.1, 3.0)
_SAMPLE_RATE_HZ = 10.0
_DURATION_RANGE_S = (3.0, 20.0)
_MAX_SIGNALS = 8
_MAX_LAGS = 40
_MAX_ORDER = 20
_RELATIVE_ENERGY_TOLERANCE = 1e-6
_MIN_AMPLITUDE_PU = 1e-7


def estimate_damping_ratio(speed_pu: Floats, inertia_mws: Floats, fps: float) -> float:
    """Return the damping ratio of the mode from 0.1 to 3 Hz with the most kinetic energy, or NaN.

    `speed_pu` is a free response of shape (frames, machines), with NaN for a tripped machine.
    """
    stride = max(int(fps / _SAMPLE_RATE_HZ), 1)
    step_s, speed_pu = stride / fps, speed_pu[: round(_DURATION_RANGE_S[1] * fps) : stride]
    if len(speed_pu) * step_s < _DURATION_RANGE_S[0]:
        return np.nan
    is_running = ~np.isnan(speed_pu[-1])
    if is_running.sum() < 2:
        return np.nan
    speed_pu, weights = speed_pu[:, is_running], inertia_mws[is_running] / inertia_mws.sum()
    relative_pu = speed_pu - (speed_pu @ weights / weights.sum())[:, None]
    if not np.abs(relative_pu).max() > _MIN_AMPLITUDE_PU:
        return np.nan
    signals = relative_pu * np.sqrt(weights)
    signals = signals[:, np.argsort((signals**2).sum(axis=0))[-_MAX_SIGNALS:]]

    lag_count = min(len(signals) // 3, _MAX_LAGS)
    hankel = sliding_window_view(signals, lag_count, axis=0).reshape(-1, lag_count)
    energies, vectors = np.linalg.eigh(hankel.T @ hankel)
    order = int((energies > _RELATIVE_ENERGY_TOLERANCE * energies[-1]).sum())
    basis = vectors[:, -min(order, _MAX_ORDER, lag_count - 2) :]
    poles = np.linalg.eigvals(np.linalg.lstsq(basis[:-1], basis[1:])[0]).astype(complex)
    poles = poles[np.abs(poles) > 1e-3]

    rates = np.log(poles) / step_s
    responses = np.exp(np.arange(len(signals))[:, None] * step_s * rates)
    responses /= np.linalg.norm(responses, axis=0)
    mode_energies = (np.abs(np.linalg.lstsq(responses, signals)[0]) ** 2).sum(axis=1)
    f_hz = rates.imag / (2 * np.pi)
    mode_energies *= (f_hz >= _MODE_RANGE_HZ[0]) & (f_hz <= _MODE_RANGE_HZ[1])
    if not mode_energies.any():
        return np.nan
    rate = rates[mode_energies.argmax()]
    return float(-rate.real / abs(rate))
