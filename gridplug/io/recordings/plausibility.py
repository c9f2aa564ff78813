"""Rejects channels whose values cannot be what their names say, and masks single bad values."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gridplug.common.arrays import Floats
from gridplug.common.text import format_count
from gridplug.io.recordings.channels import MAPPING_HINT, Channel
from gridplug.io.recordings.raw_recording import RawRecording

SET_NOMINAL_HINT = "Next to the file name, set f_hz to the nominal frequency."
MAX_FREQUENCY_DEVIATION_PU = 0.5
"""A larger deviation from nominal is a PMU's sentinel for an invalid measurement."""
MAX_VM_PU = 3.0
_MAX_TYPICAL_STEP_HZ = 0.5


def check_frequency_channels(recording: RawRecording, configured_hz: float | None) -> float | None:
    """Check that each frequency is near nominal. Return the nominal frequency, if it is known."""
    nominal_hz = configured_hz
    for channel, values in recording.values.items():
        measured = values[np.isfinite(values) & (values != 0)]
        if channel.quantity != "f_hz" or not len(measured):
            continue
        is_plausible = np.abs(measured / (configured_hz or 55.0) - 1) < MAX_FREQUENCY_DEVIATION_PU
        # Sentinels have few distinct values, unlike measurements in another unit.
        has_other_unit = is_plausible.mean() < 0.5 and len(np.unique(measured[~is_plausible])) > 3
        if is_plausible.any() and not has_other_unit:
            measured = measured[is_plausible]
        # Under-frequency excursions are the larger ones, so a high quantile is nearest to nominal.
        typical_hz = float(np.quantile(measured, 0.9, method="lower"))
        nominal_hz = nominal_hz or (50.0 if typical_hz < 54 else 60.0)
        if not 0.88 < typical_hz / nominal_hz < 1.1:
            expected = f"{nominal_hz:g}" if configured_hz or 44 < typical_hz < 66 else "50 or 60"
            cause = f"the values are near {typical_hz:g}, not {expected} Hz"
        elif has_other_unit or (not recording.record_pmu_ids and _is_erratic(measured)):
            cause = (
                f"the values range from {measured.min():g} to {measured.max():g}, and change "
                "faster than a grid's frequency"
            )
        else:
            continue
        raise recording.build_error(
            None,
            channel,
            f"{cause}. Expected the absolute frequency in Hz, not a deviation or a per-unit value. "
            f'{SET_NOMINAL_HINT} {MAPPING_HINT} It accepts frequency_unit = "mHz deviation".',
        )
    return nominal_hz


def _is_erratic(f_hz: Floats) -> bool:
    return len(f_hz) > 5 and bool(np.median(np.abs(np.diff(f_hz))) > _MAX_TYPICAL_STEP_HZ)


def check_angle_unit(va_deg: Floats) -> None:
    """Raise `ValueError` if angles with no stated unit wrap at pi or 2 pi, as radians do."""
    measured = va_deg[np.isfinite(va_deg)]
    if len(measured) > 2 and np.ptp(measured) < 2.001 * np.pi and np.abs(measured).max() < 6.3:
        steps = np.abs(np.diff(measured))
        if steps.max() > 1.8 * np.pi and np.median(steps) < 1:
            cause = "the angles wrap after 6.28, so they are not in degrees."
            raise ValueError(f'{cause} {MAPPING_HINT} It accepts angle_unit = "rad".')


def mask_flagged_values(recording: RawRecording, add_note: Callable[[str], None]) -> RawRecording:
    """Replace the values of each record that a status channel flags by NaN."""
    masked, is_flagged = dict(recording.values), np.zeros(len(recording.time_ns), bool)
    for pmu_id, mask in recording.flags.items():
        is_flagged |= mask
        for channel in [channel for channel in masked if pmu_id in ("", channel.pmu_id)]:
            masked[channel] = np.where(mask, np.nan, masked[channel])
    if is_flagged.any():
        add_note(
            f"{recording.path.name}: the status flags {format_count(is_flagged.sum(), 'record')} "
            f"as invalid, the first at {recording.format_location(int(is_flagged.argmax()), None)}."
        )
    return replace(recording, values=masked)


def mask_invalid_values(
    recording: RawRecording, nominal_hz: float, add_note: Callable[[str], None]
) -> RawRecording:
    """Replace sentinels such as 0 Hz by NaN, so that plugins do not detect them as events."""
    masked = dict(recording.values)
    invalid_count, location = 0, ""
    for channel, values in recording.values.items():
        if channel.quantity == "f_hz":
            is_invalid = np.abs(values / nominal_hz - 1) > MAX_FREQUENCY_DEVIATION_PU
        elif channel.quantity == "vm_pu":
            is_invalid = (values < 0) | (values > MAX_VM_PU)
        else:  # The angle of a zero phasor is undefined.
            vm_pu = masked.get(Channel("vm_pu", channel.pmu_id), 1.0)
            is_invalid = ~np.isnan(values) & (vm_pu == 0)
        if is_invalid.any():
            masked[channel] = np.where(is_invalid, np.nan, values)
            invalid_count += int(is_invalid.sum())
            location = location or recording.format_location(int(is_invalid.argmax()), channel)
    if invalid_count:
        count = format_count(invalid_count, "invalid value")
        add_note(f"{recording.path.name}: ignored {count}, the first at {location}.")
    return replace(recording, values=masked)
