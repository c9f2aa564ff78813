"""Converts the data frames of a live stream to `PmuSample`s, in constant memory."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from gridplug.common.arrays import set_read_only
from gridplug.common.text import format_id_list
from gridplug.common.timebase import SECOND_NS
from gridplug.contract.pmu import PmuSample, Stream
from gridplug.errors import InputError, prefix_errors
from gridplug.io.c37118.client import DataFrame
from gridplug.io.c37118.configuration import Configuration, PmuConfiguration
from gridplug.io.c37118.data_frames import STAT_CONFIGURATION_CHANGE, STAT_INVALID_MASK, DataDecoder
from gridplug.io.recordings.channels import parse_pmu_id
from gridplug.io.recordings.plausibility import MAX_FREQUENCY_DEVIATION_PU, MAX_VM_PU
from gridplug.io.recordings.voltages import (
    check_base_ids,
    find_base_kv,
    note_unknown_bases,
    select_base_value,
    select_voltage_index,
)
from gridplug.io.settings import RecordingSettings

_CLOCK_FAULT = 0xF
_MAX_REORDERING_S = 2.0
_MAX_GAP_S = 60.0
"""A longer gap, or a step back by more than `_MAX_REORDERING_S`, starts a new window."""
_NO_MACHINES = set_read_only(np.empty(0))


class SampleBuilder:
    """Selects channels, applies the STAT flags, and orders frames by their timestamps."""

    def __init__(self, settings: RecordingSettings, add_note: Callable[[str], None]) -> None:
        self._settings, self._add_note = settings, add_note
        self._configuration: Configuration | None = None
        self._stream: Stream | None = None
        self._previous: PmuSample | None = None
        self._after_jump: DataFrame | None = None
        self._change_flags = b""
        self.has_configuration_change = False
        """Set when a STAT word announces a new configuration. The caller resets it."""
        self.sample_count = self.missed_count = self.flagged_count = 0
        self.unordered_count = 0
        """The number of frames skipped as duplicates, as late, or for an isolated wrong time."""
        self.last_cause = ""
        """The reason why the latest frame with no plausible frequency was skipped."""

    def build_samples(self, frame: DataFrame) -> Iterator[PmuSample]:
        """Yield the sample of `frame`, if any. After a jump in time, it waits for the next."""
        previous, after_jump, self._after_jump = self._previous, self._after_jump, None
        time_ns = _compute_time_ns(frame)
        if previous is None or not _is_jump(previous.time_ns, time_ns, previous.stream.fps):
            self.unordered_count += after_jump is not None
            yield from self._convert_frame(frame, time_ns)
        elif after_jump and not _is_jump(
            jump_ns := _compute_time_ns(after_jump), time_ns, frame.configuration.fps
        ):
            yield from self._convert_frame(after_jump, jump_ns)
            yield from self._convert_frame(frame, time_ns)
        else:
            self.unordered_count += after_jump is not None
            self._after_jump = frame

    def _convert_frame(self, frame: DataFrame, time_ns: int) -> Iterator[PmuSample]:
        if frame.configuration is not self._configuration:
            self._apply_configuration(frame.configuration)
        stream, previous = self._stream, self._previous
        assert stream is not None
        window, missed_count = 0, 0
        if previous is not None:
            window = previous.window
            if stream is not previous.stream or _is_jump(previous.time_ns, time_ns, stream.fps):
                window += 1
            elif (missed_count := round(-previous.seconds_since(time_ns) * stream.fps) - 1) < 0:
                self.unordered_count += 1
                return

        stat, magnitude_v, va_deg, f_hz = (
            values[self._indices] for values in self._decoder.decode_frame(frame.data)
        )
        change_flags = (stat & STAT_CONFIGURATION_CHANGE > 0).tobytes()
        self.has_configuration_change |= self._change_flags not in (b"", change_flags)
        self._change_flags = change_flags
        is_flagged = (stat & STAT_INVALID_MASK > 0) | (
            frame.header.time_quality & 15 == _CLOCK_FAULT
        )
        is_usable = ~is_flagged & (
            np.abs(f_hz / stream.f_nominal_hz - 1) <= MAX_FREQUENCY_DEVIATION_PU
        )
        if usable_count := np.count_nonzero(is_usable):
            f_coi_hz = float(f_hz[is_usable].sum() / usable_count)
        elif is_flagged.any():
            f_coi_hz = previous.f_coi_hz if previous else stream.f_nominal_hz
            self.flagged_count += 1
        else:
            self.last_cause = (
                f"a frame has a frequency of {f_hz[0]:g} Hz, not near {stream.f_nominal_hz:g}"
            )
            return
        magnitude_v[is_flagged] = np.nan
        for index in np.flatnonzero(self._is_base_assumed & (magnitude_v > 0.25 * self._line_v)):
            # Some PMUs report line-to-line magnitudes, which the first energized frame reveals.
            with suppress(ValueError):
                base_kv = self._line_v[index] / 1e3
                self._base_v[index] = select_base_value(magnitude_v[[index]], base_kv, True)
            self._is_base_assumed[index] = False
        vm_pu = magnitude_v / self._base_v
        self._previous = PmuSample(
            stream=stream,
            time_ns=time_ns,
            f_coi_hz=f_coi_hz,
            vm_pu=np.where((vm_pu >= 0) & (vm_pu <= MAX_VM_PU), vm_pu, np.nan),
            va_deg=np.where(magnitude_v > 0, (va_deg + 180) % 360 - 180, np.nan),
            f_hz=np.where(is_usable, f_hz, np.nan),
            speed_pu=_NO_MACHINES,
            rotor_angle_deg=_NO_MACHINES,
            valid=bool(usable_count),
            window=window,
            missed=missed_count,
        )
        self.sample_count += 1
        self.missed_count += missed_count
        yield self._previous

    def _apply_configuration(self, configuration: Configuration) -> None:
        settings, pmus = self._settings, configuration.pmus
        index_by_id = _select_pmus(configuration, settings)
        check_base_ids(settings, index_by_id)
        phasor_indices: list[int | None] = [None] * len(pmus)
        line_v, unknown_bases = [], []
        for pmu_id, index in index_by_id.items():
            pmu, entry = pmus[index], settings.channels.get(pmu_id)
            with prefix_errors(f'channels."{pmu_id}".phasor'):
                phasor_index = _select_phasor(pmu, entry.phasor if entry else None)
            phasor_indices[index] = phasor_index
            name = "" if phasor_index is None else pmu.phasors[phasor_index].name
            line_v.append(1e3 * (find_base_kv(settings, pmu_id, name, pmu.station) or math.nan))
            if phasor_index is not None and math.isnan(line_v[-1]):
                unknown_bases.append(pmu_id)
        note_unknown_bases(str(settings.address), unknown_bases, self._add_note)
        nominals_hz = {pmus[index].f_nominal_hz for index in index_by_id.values()}
        if len(nominals_hz) > 1:
            raise InputError(
                "the stream has PMUs at 50 and 60 Hz. Select some in [recording.channels]."
            )
        self._configuration, self._decoder = (
            configuration,
            DataDecoder(configuration, phasor_indices),
        )
        self._indices, self._line_v = np.array([*index_by_id.values()]), np.array(line_v)
        self._base_v, self._is_base_assumed = self._line_v / np.sqrt(3), np.ones(len(line_v), bool)
        self._change_flags = b""
        layout = (settings.f_hz or nominals_hz.pop(), configuration.fps, tuple(index_by_id))
        stream = self._stream
        if stream is None or layout != (stream.f_nominal_hz, stream.fps, stream.bus_ids):
            self._stream = Stream.create_empty(*layout)


def _compute_time_ns(frame: DataFrame) -> int:
    """Return the frame's time, without the rounding of FRACSEC if it is a reporting instant."""
    (time_base, rate, _), fraction = frame.configuration, frame.header.fraction
    number = round(fraction * rate / time_base)
    if rate > 0 and abs(fraction - number * time_base / rate) <= 1.5:
        fraction, time_base = number, rate
    return frame.header.second * SECOND_NS + (fraction * SECOND_NS + time_base // 2) // time_base


def _is_jump(previous_ns: int, time_ns: int, fps: float) -> bool:
    return not -_MAX_REORDERING_S <= (time_ns - previous_ns) / SECOND_NS <= _MAX_GAP_S + 1 / fps


def _select_pmus(configuration: Configuration, settings: RecordingSettings) -> dict[str, int]:
    """Return the index in the configuration of each PMU to read, by its id in the results."""
    pmus, index_by_id = configuration.pmus, dict[str, int]()
    for pmu_id, entry in settings.channels.items():
        station = pmu_id if entry.station is None else entry.station
        indices = [index for index, pmu in enumerate(pmus) if station in (pmu.station, pmu.id_code)]
        if len(indices) != 1 or indices[0] in index_by_id.values():
            stations = format_id_list((f"'{pmu.station}' ({pmu.id_code})" for pmu in pmus), 20)
            raise InputError(
                f"channels.\"{pmu_id}\".station: '{station}' must be the name or ID code of one "
                f"PMU that no other entry selects. The stream has {stations}."
            )
        index_by_id[pmu_id] = indices[0]
    for index, pmu in enumerate(() if settings.channels else pmus):
        pmu_id = parse_pmu_id(pmu.station) or f"pmu:{pmu.id_code}"
        while pmu_id in index_by_id:
            pmu_id += f"#{index + 1}"
        index_by_id[pmu_id] = index
    return index_by_id


def _select_phasor(pmu: PmuConfiguration, name: str | None) -> int | None:
    """Return the index of the voltage phasor `name`, or of the default; None if there is none."""
    indices = [index for index, phasor in enumerate(pmu.phasors) if phasor.is_voltage]
    names = [pmu.phasors[index].name for index in indices]
    if name is None:
        return indices[select_voltage_index(names)] if indices else None
    if name not in names:
        raise InputError(f"'{pmu.station}' has no voltage '{name}', only: {format_id_list(names)}.")
    return indices[names.index(name)]
