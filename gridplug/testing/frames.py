"""Synthetic PMU frames without machines or loads, as from a recording."""

import numpy as np
from numpy.typing import ArrayLike

from gridplug.common.timebase import DEFAULT_START_NS, SECOND_NS
from gridplug.contract.pmu import PmuSample, Stream


def make_frames(
    f_hz: ArrayLike, *, fps: float = 30, f_nominal_hz: float = 60.0, buses: int = 1
) -> list[PmuSample]:
    """Return one frame for each value of `f_hz`, at `fps` frames per second. NaN is a lost frame.

    There are `buses` identical buses at 1 pu, whose angle is the integral of the deviation from
    `f_nominal_hz`.
    """
    f_hz, empty = np.asarray(f_hz, float), np.empty(0)
    bus_ids = tuple(f"bus:{index + 1}" for index in range(buses))
    stream = Stream.create_empty(f_nominal_hz, fps, bus_ids)
    indices = np.flatnonzero(~np.isnan(f_hz))
    missed_counts = np.diff(indices, prepend=-1) - 1
    deviation_hz = np.interp(np.arange(len(f_hz)), indices, f_hz[indices]) - f_nominal_hz
    va_deg = (360 * (np.cumsum(deviation_hz) - deviation_hz / 2) / fps + 180) % 360 - 180
    return [
        PmuSample(
            stream=stream,
            time_ns=DEFAULT_START_NS + round(index * SECOND_NS / fps),
            f_coi_hz=float(f_hz[index]),
            vm_pu=np.ones(buses),
            va_deg=np.full(buses, va_deg[index]),
            f_hz=np.full(buses, f_hz[index]),
            speed_pu=empty,
            rotor_angle_deg=empty,
            missed=missed_count,
        )
        for index, missed_count in zip(indices.tolist(), missed_counts.tolist(), strict=True)
    ]


def frequency_dip(
    nadir_hz: float, *, seconds: float = 12.0, fps: float = 30, f_nominal_hz: float = 60.0
) -> list[PmuSample]:
    """Return `seconds` of frames: nominal for 1 s, at `nadir_hz` 3 s later, and then recovering.

    A `nadir_hz` above `f_nominal_hz` gives an overfrequency. Actions do not affect the frames.
    """
    normalized_time = np.maximum(np.arange(round(seconds * fps)) / fps - 1.0, 0.0) / 3.0
    f_hz = f_nominal_hz + (nadir_hz - f_nominal_hz) * normalized_time * np.exp(1 - normalized_time)
    return make_frames(f_hz, fps=fps, f_nominal_hz=f_nominal_hz)
