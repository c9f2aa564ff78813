"""Configuration frames (CFG-1 and CFG-2), which describe the layout of data frames."""

import struct
from enum import IntFlag
from typing import Any, NamedTuple

from gridplug.errors import InputError
from gridplug.io.c37118.frames import HEADER, MAX_FRAME_BYTES, OVERHEAD_BYTES

_NAME_BYTES = 16
_PMU_HEADER = struct.Struct(">16sHHHHH")  # STN, IDCODE, FORMAT, PHNMR, ANNMR, DGNMR
MAX_SINGLE_PHASOR_PMUS = (MAX_FRAME_BYTES - OVERHEAD_BYTES - 8) // (_PMU_HEADER.size + 24)
"""The number of PMUs with one phasor each that fit in a configuration frame."""


class DataFormat(IntFlag):
    POLAR = 1
    FLOAT_PHASORS = 2
    FLOAT_ANALOGS = 4
    FLOAT_FREQUENCY = 8


class PhasorChannel(NamedTuple):
    name: str
    is_voltage: bool
    scale: float
    """Volts or amperes per count of an integer phasor."""


class PmuConfiguration(NamedTuple):
    station: str
    id_code: int
    data_format: DataFormat
    phasors: tuple[PhasorChannel, ...]
    f_nominal_hz: float
    analog_count: int = 0
    digital_word_count: int = 0

    @property
    def phasor_bytes(self) -> int:
        return 8 if DataFormat.FLOAT_PHASORS in self.data_format else 4

    @property
    def block_bytes(self) -> int:
        """The size of this PMU's block in a data frame."""
        frequency_bytes = 8 if DataFormat.FLOAT_FREQUENCY in self.data_format else 4
        analog_bytes = 4 if DataFormat.FLOAT_ANALOGS in self.data_format else 2
        value_bytes = len(self.phasors) * self.phasor_bytes + self.analog_count * analog_bytes
        return 2 + value_bytes + frequency_bytes + 2 * self.digital_word_count


class Configuration(NamedTuple):
    time_base: int
    """The counts per second of FRACSEC."""
    data_rate: int
    """Frames per second or, if negative, seconds per frame."""
    pmus: tuple[PmuConfiguration, ...]

    @property
    def fps(self) -> float:
        return float(self.data_rate) if self.data_rate > 0 else -1 / self.data_rate

    @property
    def data_frame_bytes(self) -> int:
        return OVERHEAD_BYTES + sum(pmu.block_bytes for pmu in self.pmus)


def parse_configuration(frame: bytes) -> Configuration:
    """Decode a CFG-1 or CFG-2 `frame`, or raise `InputError`."""
    offset = HEADER.size

    def read_fields(layout: str) -> tuple[Any, ...]:
        nonlocal offset
        start, offset = offset, offset + struct.calcsize(layout)
        if offset > len(frame) - 2:
            raise InputError(f"the configuration needs more than its {len(frame)} bytes")
        return struct.unpack_from(layout, frame, start)

    time_base, pmu_count = read_fields(">IH")
    pmus = []
    for _ in range(pmu_count):
        station, id_code, flags, phasor_count, analog_count, word_count = read_fields(
            _PMU_HEADER.format
        )
        (names,) = read_fields(f">{_NAME_BYTES * (phasor_count + analog_count + 16 * word_count)}s")
        units = read_fields(f">{phasor_count}I{4 * (analog_count + word_count)}x")
        nominal_code, _change_count = read_fields(">HH")
        phasors = tuple(
            PhasorChannel(_decode_name(names, index), unit >> 24 == 0, (unit & 0xFFFFFF) * 1e-5)
            for index, unit in enumerate(units)
        )
        f_nominal_hz, data_format = 50.0 if nominal_code & 1 else 60.0, DataFormat(flags & 15)
        station = _decode_name(station, 0)
        pmus.append(
            PmuConfiguration(
                station, id_code, data_format, phasors, f_nominal_hz, analog_count, word_count
            )
        )
    (data_rate,) = read_fields(">h")
    if excess_bytes := len(frame) - 2 - offset:
        raise InputError(f"the configuration has {excess_bytes} bytes after its last field")
    configuration = Configuration(time_base & 0xFFFFFF, data_rate, tuple(pmus))
    for field, value in zip(("TIME_BASE", "DATA_RATE", "NUM_PMU"), configuration, strict=True):
        if not value:
            raise InputError(f"the configuration's {field} is 0")
    return configuration


def encode_configuration(configuration: Configuration) -> bytes:
    """Return the body of a configuration frame, for PMUs with no analog or digital channels."""
    parts = [struct.pack(">IH", configuration.time_base, len(configuration.pmus))]
    for pmu in configuration.pmus:
        station, phasors = _encode_name(pmu.station), pmu.phasors
        parts.append(_PMU_HEADER.pack(station, pmu.id_code, pmu.data_format, len(phasors), 0, 0))
        parts += [_encode_name(phasor.name) for phasor in phasors]
        parts += [
            struct.pack(">I", (not p.is_voltage) << 24 | round(p.scale * 1e5)) for p in phasors
        ]
        parts.append(struct.pack(">HH", pmu.f_nominal_hz == 50, 0))
    return b"".join(parts) + struct.pack(">h", configuration.data_rate)


def _decode_name(names: bytes, index: int) -> str:
    text = names[_NAME_BYTES * index : _NAME_BYTES * (index + 1)].partition(b"\0")[0]
    return "".join(filter(str.isprintable, text.decode("latin-1"))).strip()


def _encode_name(name: str) -> bytes:
    return name.encode("ascii", "replace")[:_NAME_BYTES].ljust(_NAME_BYTES)
