"""Format-independent cleaning of PMU data: bad values, duplicates, gaps, frequency from angles."""

from collections.abc import Callable, Generator

import numpy as np

from gridplug.common.arrays import Floats, Ints, set_read_only
from gridplug.common.text import format_count
from gridplug.common.timebase import SECOND_NS, format_timestamp
from gridplug.contract.pmu import PmuSample, Stream
from gridplug.io.recordings.channels import DEFAULT_PMU_ID
from gridplug.io.recordings.frame_alignment import align_frames
from gridplug.io.recordings.plausibility import (
    MAX_FREQUENCY_DEVIATION_PU,
    SET_NOMINAL_HINT,
    check_frequency_channels,
    mask_flagged_values,
    mask_invalid_values,
)
from gridplug.io.recordings.raw_recording import MAX_VALUES, TIME_CHANNEL, RawRecording

MAX_FPS = 10_000

_QUANTITIES = ("f_hz", "vm_pu", "va_deg")
_NO_FREQUENCY = (
    "no record contains a frequency or an angle to derive one from, with a valid status."
)
_MAX_UNWRAP_INTERVAL_S = 0.1
"""Within this interval, an angle changes by less than 180° if the deviation is below 5 Hz."""


def build_samples(
    recording: RawRecording, nominal_hz: float | None, add_note: Callable[[str], None]
) -> tuple[Stream, Generator[PmuSample, None, None]]:
    """Convert `recording` to unique frames in time order. A None `nominal_hz` is inferred."""
    file_name = recording.path.name
    recording = mask_flagged_values(recording, add_note)
    if all(c.quantity == "vm_pu" or np.isnan(v).all() for c, v in recording.values.items()):
        raise recording.build_error(None, None, _NO_FREQUENCY)
    if recording.time_ns.min() == recording.time_ns.max():
        cause = "a recording needs at least two different times."
        raise recording.build_error(0, TIME_CHANNEL, cause)

    order = np.argsort(recording.time_ns, kind="stable")
    fps, frame_numbers, time_ns, has_constant_rate = align_frames(recording.time_ns[order])
    if fps > MAX_FPS:
        cause = f"the times imply {fps:,.0f} frames per second; the limit is {MAX_FPS:,}."
        raise recording.build_error(None, TIME_CHANNEL, f"{cause} Are they in seconds?")
    if not has_constant_rate:
        add_note(f"{file_name}: the timestamps have no constant rate and are replayed unchanged.")
    frame_numbers, first_indices, inverse = np.unique(frame_numbers, True, True)
    time_ns = time_ns[first_indices]
    frame_indices = np.empty_like(order)
    frame_indices[order] = inverse

    nominal_hz = check_frequency_channels(recording, nominal_hz or recording.nominal_hz)
    nominal_hz = nominal_hz or _infer_nominal_from_rate(recording, fps, add_note)
    recording = mask_invalid_values(recording, nominal_hz, add_note)
    pmu_ids, arrays, system_hz = _arrange_by_frame(recording, frame_indices, add_note)
    f_hz, vm_pu, va_deg = (arrays[quantity] for quantity in _QUANTITIES)
    # A frequency from angles has a spike at each phase jump, so measured ones have priority.
    f_coi_hz = np.where(np.isnan(system_hz), _compute_row_means(f_hz), system_hz)
    for pmu in np.flatnonzero(np.isnan(f_hz).all(axis=0)):
        deviation_hz = _compute_deviation_hz(va_deg[:, pmu], time_ns, fps)
        is_plausible = np.abs(deviation_hz) <= MAX_FREQUENCY_DEVIATION_PU * nominal_hz
        f_hz[:, pmu] = np.where(is_plausible, nominal_hz + deviation_hz, np.nan)
    np.subtract((va_deg + 180) % 360, 180, out=va_deg, where=np.abs(va_deg) > 180)

    f_coi_hz = np.where(np.isnan(f_coi_hz), _compute_row_means(f_hz), f_coi_hz)
    is_valid = np.isfinite(f_coi_hz)
    if not is_valid.any():
        raise recording.build_error(None, None, _NO_FREQUENCY)
    is_delivered = is_valid.copy()
    for mask in recording.flags.values():
        is_delivered[frame_indices[mask]] = True
    # A flagged frame repeats the latest valid frequency.
    f_coi_hz = np.append(nominal_hz, f_coi_hz[is_valid])[is_valid.cumsum()]
    delivered_indices = np.flatnonzero(is_delivered)
    missed_counts = np.diff(frame_numbers[delivered_indices], prepend=-1) - 1
    if missed_counts.any():
        add_note(
            f"{file_name}: no frequency for {format_count(missed_counts.sum(), 'frame')}, in "
            f"{format_count(int(np.count_nonzero(missed_counts)), 'gap')}."
        )

    no_machines = set_read_only(np.empty(0))
    stream = Stream.create_empty(nominal_hz, fps, pmu_ids)
    for array in arrays.values():
        set_read_only(array)
    return stream, (
        PmuSample(
            stream=stream,
            time_ns=time_ns.item(index),
            f_coi_hz=f_coi_hz.item(index),
            vm_pu=vm_pu[index],
            va_deg=va_deg[index],
            f_hz=f_hz[index],
            speed_pu=no_machines,
            rotor_angle_deg=no_machines,
            valid=is_valid.item(index),
            missed=missed_count,
        )
        for index, missed_count in zip(
            map(int, delivered_indices), map(int, missed_counts), strict=True
        )
    )


def _compute_row_means(values: Floats) -> Floats:
    """Return the mean of the finite values of each row, or NaN."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=1) / np.isfinite(values).sum(axis=1)


def _infer_nominal_from_rate(
    recording: RawRecording, fps: float, add_note: Callable[[str], None]
) -> float:
    """Return the nominal frequency, 50 or 60 Hz, that is a multiple or a divisor of `fps`."""
    candidates_hz = [hz for hz in (50.0, 60.0) if hz % fps == 0 or fps % hz == 0]
    if len(candidates_hz) != 1:
        cause = f"angles at {fps:.4g} frames per second do not distinguish 50 Hz from 60 Hz."
        raise recording.build_error(None, None, f"{cause} {SET_NOMINAL_HINT}")
    add_note(
        f"{recording.path.name}: inferred {candidates_hz[0]:g} Hz from {fps:g} frames per second."
    )
    return candidates_hz[0]


def _arrange_by_frame(
    recording: RawRecording, frame_indices: Ints, add_note: Callable[[str], None]
) -> tuple[tuple[str, ...], dict[str, Floats], Floats]:
    """Return the PMU ids, a (frame, PMU) array for each quantity, and the system frequency."""
    is_long_format = bool(recording.record_pmu_ids)
    channel_pmu_ids = [pmu_id for _, pmu_id in recording.values if pmu_id]
    has_default_pmu = any(name != "f_hz" and not pmu_id for name, pmu_id in recording.values)
    if has_default_pmu:
        channel_pmu_ids.append(DEFAULT_PMU_ID)
    pmu_ids = recording.record_pmu_ids or list(dict.fromkeys(channel_pmu_ids))
    frame_count, pmu_count = int(frame_indices.max()) + 1, len(pmu_ids)
    if frame_count * pmu_count > MAX_VALUES // len(_QUANTITIES):
        size = f"{frame_count:,} frames of {pmu_count:,} PMUs"
        raise recording.build_error(
            None, None, f"{size} exceed the limit of {MAX_VALUES:,} values."
        )
    arrays = {quantity: np.full((frame_count, pmu_count), np.nan) for quantity in _QUANTITIES}
    system_hz = np.full(frame_count, np.nan)

    record_keys = frame_indices * max(pmu_count, 1) + recording.record_pmu_indices
    _, originals = np.unique(record_keys, return_index=True)
    duplicates = np.setdiff1d(np.arange(len(record_keys)), originals, assume_unique=True)
    has_conflict = np.zeros(len(duplicates), bool)
    for (quantity, pmu_id), values in recording.values.items():
        array, pmu_indices = arrays[quantity], recording.record_pmu_indices
        if not is_long_format and quantity == "f_hz" and not pmu_id:
            array = system_hz[:, None]
        elif not is_long_format:
            pmu_indices = pmu_indices + pmu_ids.index(pmu_id or DEFAULT_PMU_ID)
        array[frame_indices[originals], pmu_indices[originals]] = values[originals]
        # The first record of a frame has priority; a duplicate only supplies missing values.
        existing = array[frame_indices[duplicates], pmu_indices[duplicates]]
        supplements = duplicates[np.isnan(existing) & ~np.isnan(values[duplicates])]
        array[frame_indices[supplements], pmu_indices[supplements]] = values[supplements]
        has_conflict |= np.abs(existing - values[duplicates]) > 0
    if has_default_pmu and not is_long_format:
        arrays["f_hz"][:, pmu_ids.index(DEFAULT_PMU_ID)] = system_hz
    _report_duplicates(recording, duplicates, duplicates[has_conflict], add_note)
    return tuple(pmu_ids), arrays, system_hz


def _report_duplicates(
    recording: RawRecording, duplicates: Ints, conflicts: Ints, add_note: Callable[[str], None]
) -> None:
    """Add a note on `duplicates`, or raise if too many of them are `conflicts`."""
    if len(conflicts) > max(2, len(recording.time_ns) // 5):
        time = format_timestamp(recording.time_ns[conflicts[0]])
        raise recording.build_error(
            conflicts[0],
            TIME_CHANNEL,
            f"{len(conflicts)} records repeat a time such as {time} with other values. Have the "
            "times lost their fractions of a second? If the records are from several PMUs, "
            "identify each in a column 'pmu'.",
        )
    if len(duplicates):
        add_note(
            f"{recording.path.name}: ignored {format_count(len(duplicates), 'duplicate record')}, "
            f"{len(conflicts)} with other values, the first at "
            f"{recording.format_location(duplicates[0], None)}."
        )


def _compute_deviation_hz(va_deg: Floats, time_ns: Ints, fps: float) -> Floats:
    """Return frequency minus nominal, from the backward difference of the angle `va_deg`."""
    indices = np.flatnonzero(~np.isnan(va_deg))
    deviation_hz = np.full(len(va_deg), np.nan)
    if len(indices) > 1:
        interval_s = np.diff(time_ns[indices]) / SECOND_NS
        cycles = (np.diff(va_deg[indices]) / 360 + 0.5) % 1 - 0.5
        can_unwrap = interval_s <= max(_MAX_UNWRAP_INTERVAL_S, 1.5 / fps) + 1e-6
        backward_hz = np.append(np.nan, np.where(can_unwrap, cycles / interval_s, np.nan))
        # The first frame, and the first after a long gap, have only a forward difference.
        forward_hz = np.append(backward_hz[1:], np.nan)
        deviation_hz[indices] = np.where(np.isnan(backward_hz), forward_hz, backward_hz)
    return deviation_hz
