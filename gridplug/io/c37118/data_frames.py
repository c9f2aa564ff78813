"""Decodes and encodes the measurements in data frames."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gridplug.common.arrays import Floats, Ints
from gridplug.io.c37118.configuration import Configuration, DataFormat
from gridplug.io.c37118.frames import HEADER

STAT_INVALID_MASK = 0xE000
"""The STAT bits for a PMU error, test mode or absent data, and for lost time synchronization."""
STAT_ABSENT = 0x8000
STAT_DO_NOT_USE = 0xC000
STAT_CONFIGURATION_CHANGE = 0x0400
ENCODED_FORMAT = DataFormat(15)
"""The format of `encode_measurements`: polar and floating-point."""

_ABSENT_INTEGER = -0x8000
_ENCODED_BLOCK = np.dtype([("stat", ">u2"), ("values", ">f4", 4)])


class Measurements(NamedTuple):
    """One entry for each PMU. An absent value is NaN."""

    stat: Ints
    magnitude_v: Floats
    """The RMS magnitude of the selected phasor."""
    angle_deg: Floats
    f_hz: Floats


class DataDecoder:
    """Decodes the STAT word, one phasor and the frequency of every PMU at once."""

    def __init__(self, configuration: Configuration, phasor_indices: Sequence[int | None]) -> None:
        """`phasor_indices` selects a phasor of each PMU, or None."""
        offsets, scales, start = [], [], HEADER.size
        for pmu, index in zip(configuration.pmus, phasor_indices, strict=True):
            first = start + 2 + (index or 0) * pmu.phasor_bytes
            second = first if index is None else first + pmu.phasor_bytes // 2
            offsets.append((start, first, second, start + 2 + len(pmu.phasors) * pmu.phasor_bytes))
            scale = np.nan if index is None else pmu.phasors[index].scale
            scales.append((scale, 1e-4 if DataFormat.POLAR in pmu.data_format else scale, 1e-3))
            start += pmu.block_bytes
        formats = np.array([int(pmu.data_format) for pmu in configuration.pmus])
        float_flags = [DataFormat.FLOAT_PHASORS] * 2 + [DataFormat.FLOAT_FREQUENCY]
        # The rows of these arrays are the two parts of the phasor, and the frequency.
        self._stat_offsets, self._offsets = np.array(offsets)[:, 0], np.array(offsets).T[1:]
        self._is_float = (formats & np.array(float_flags)[:, None]) > 0
        self._scales = np.array(scales).T
        self._is_polar = (formats & DataFormat.POLAR) > 0
        self._has_phasor = np.array([index is not None for index in phasor_indices])
        self._nominal_hz = np.array([pmu.f_nominal_hz for pmu in configuration.pmus])

    def decode_frame(self, frame: bytes) -> Measurements:
        """Decode a data `frame` that has the configuration's size."""
        with np.errstate(invalid="ignore"):  # A frame may contain signaling NaNs.
            values = _read_values(frame, ">f4", self._offsets).astype(float)
        if not self._is_float.all():
            counts = _read_values(frame, ">i2", self._offsets).astype(float)
            is_absent = counts == _ABSENT_INTEGER
            # A polar magnitude is unsigned, so only its angle can mark it as absent.
            is_absent[0] = np.where(self._is_polar, is_absent[1], is_absent[0])
            counts[0, self._is_polar] %= 2**16
            scaled = np.where(is_absent, np.nan, counts * self._scales)
            scaled[2] += self._nominal_hz  # An integer frequency is a deviation in mHz.
            values = np.where(self._is_float, values, scaled)
        values[np.isinf(values)] = np.nan
        values[:2, ~self._has_phasor] = np.nan
        magnitude_v, angle_rad, f_hz = values
        if not self._is_polar.all():
            real, imaginary = values[:2]
            magnitude_v = np.where(self._is_polar, magnitude_v, np.hypot(real, imaginary))
            angle_rad = np.where(self._is_polar, angle_rad, np.arctan2(imaginary, real))
        stat = _read_values(frame, ">u2", self._stat_offsets).astype(np.int64)
        return Measurements(stat, magnitude_v, np.degrees(angle_rad), f_hz)


def encode_measurements(measurements: Measurements, rocof_hz_per_s: Floats) -> bytes:
    """Return the body of a data frame, for PMUs with one phasor in `ENCODED_FORMAT`."""
    stat, magnitude_v, angle_deg, f_hz = measurements
    blocks = np.empty(len(stat), _ENCODED_BLOCK)
    blocks["stat"] = stat
    blocks["values"] = np.column_stack([magnitude_v, np.radians(angle_deg), f_hz, rocof_hz_per_s])
    return blocks.tobytes()


def _read_values(frame: bytes, dtype: str, offsets: Ints) -> np.ndarray[Any, Any]:
    """Return the values of `dtype` at the byte `offsets`, which need no alignment."""
    count = len(frame) - np.dtype(dtype).itemsize + 1
    return np.ndarray(count, dtype, frame, strides=(1,))[offsets]
