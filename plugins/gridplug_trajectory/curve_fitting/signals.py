"""Selection of the signals to fit, and conversion of their fits to result records."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gridplug import InputError, PmuSample, Stream
from gridplug.common.text import suggest_name

FREQUENCY = "f_coi_hz"
MAX_FIT_S = 30.0
"""The maximum fitted duration, from a window's first onset."""

Records = list[dict[str, Any]]


def build_signal_reader(signal: str, stream: Stream) -> Callable[[PmuSample], float]:
    """Return a getter for "f_coi_hz", or for "A - B": the rotor angle of A minus that of B."""
    if signal == FREQUENCY:
        return lambda sample: sample.f_coi_hz
    machines = [name.strip() for name in signal.split(" - ")]
    if len(machines) != 2:
        raise InputError(
            f'fit: \'{signal}\' is neither "{FREQUENCY}" nor two machines, as in "gen:1 - gen:0".'
        )
    for name in machines:
        if name not in stream.machine_ids:
            raise InputError(
                f"fit: the frames have no machine '{name}'.{suggest_name(name, stream.machine_ids)}"
            )
    first, second = map(stream.machine_ids.index, machines)
    return lambda sample: float(sample.rotor_angle_deg[first] - sample.rotor_angle_deg[second])


def fit_window(window: int, signals: Sequence[str], frames: Any) -> tuple[Records, Records]:
    """Return a summary record for each signal that can be fitted, and a record for each frame.

    Each of `frames` contains the seconds since the onset, then the value of each of `signals`.
    """
    # Deferred, because it imports scipy.signal.
    from gridplug_trajectory.curve_fitting.api import MIN_SAMPLES, fit

    t_s, *columns = np.array(frames, float).T
    summaries: Records = []
    points: Records = []
    for signal, values in zip(signals, columns, strict=True):
        if len(np.unique(values[np.isfinite(values)])) < MIN_SAMPLES:
            continue
        curve, key = fit(t_s, values), {"window": window, "signal": signal}
        summaries.append(key | {"segments": len(curve.segments), "scaled_mae": curve.scaled_mae})
        segments = np.searchsorted(curve.cuts, curve.t, side="right")
        points += [
            key | {"since_onset_s": t, "measured": x, "fitted": fitted, "segment": segment}
            for t, x, fitted, segment in zip(
                curve.t, curve.x, curve(curve.t), segments, strict=True
            )
        ]
    return summaries, points
