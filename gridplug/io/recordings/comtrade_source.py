"""Maps the channels of a COMTRADE record, which are waveforms or phasors, to PMU channels."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from gridplug.common.arrays import Bools, Floats, Ints
from gridplug.common.text import suggest_name
from gridplug.common.timebase import SECOND_NS, parse_time_zone
from gridplug.errors import InputError, prefix_errors
from gridplug.io.c37118.data_frames import STAT_INVALID_MASK
from gridplug.io.recordings.channels import (
    DEFAULT_PMU_ID,
    MAPPING_HINT,
    Channel,
    convert_frequency,
    convert_magnitude,
    get_quantity,
    is_in_volts,
    iter_mapped_channels,
    parse_pmu_id,
)
from gridplug.io.recordings.comtrade_file import AnalogChannel, ComtradeRecord, load_comtrade
from gridplug.io.recordings.phasor_estimation import estimate_phasors, list_frame_cycles
from gridplug.io.recordings.plausibility import SET_NOMINAL_HINT
from gridplug.io.recordings.raw_recording import MAX_VALUES, RawRecording
from gridplug.io.recordings.voltages import (
    UNBALANCE_PATTERN,
    check_base_ids,
    note_unknown_bases,
    select_voltage_index,
)
from gridplug.io.settings import RecordingSettings
from gridplug.io.tabular.text_table import normalize_name

_MIN_SAMPLES_PER_CYCLE = 3.99
_PHASE_NAME = re.compile(
    r"(?<![a-z])(?:[vu][_ ]?|ph(?:ase)?[_ ]?)?(?P<phase>[abcrst]|l[123])(?:[-_]?[nge])?(?![a-z])",
    re.I,
)
_PHASE_INDICES = {name: index % 3 for index, name in enumerate([*"abcrst", "l1", "l2", "l3"])}
# The digital channels of the STAT word in the phasor schema of IEEE C37.111.
_STAT_BIT_NAME = re.compile(r"(?:(?P<pmu>.*)[:_ ])?(?P<bit>DTVLD|PMUERR|SYNC)", re.I)


def read_comtrade_recording(
    path: Path, settings: RecordingSettings, add_note: Callable[[str], None]
) -> RawRecording:
    """Read a record of voltage waveforms, or of phasors and frequencies."""
    record = load_comtrade(path, parse_time_zone(settings.zone))
    nominal_hz = settings.f_hz or record.nominal_hz
    if not 10 < nominal_hz < 1000:
        raise InputError(f"{path}: the line frequency is {nominal_hz:g} Hz. {SET_NOMINAL_HINT}")
    flags: dict[str, Bools] = {}
    with prefix_errors(str(path)):
        if waveforms := _select_waveforms(record, settings):
            time_ns, sources = _estimate_channels(record, waveforms, nominal_hz)
            names = "; ".join(", ".join(c.name for c in group) for group in waveforms.values())
            add_note(f"{path.name}: estimated phasors once a cycle from the waveforms {names}.")
        else:
            time_ns = record.start_ns + np.rint(record.t_s * SECOND_NS).astype(np.int64)
            sources, flags = _select_phasor_channels(record, settings)
        check_base_ids(settings, (channel.pmu_id or DEFAULT_PMU_ID for channel in sources))

    values, unknown_bases = {}, []
    for channel, source in sources.items():
        with prefix_errors(f"{path}, channel '{source.name}'"):
            converted = _convert_unit(channel, source, settings, nominal_hz)
        if converted is None:
            unknown_bases.append(channel.pmu_id)
        else:
            values[channel] = converted
    note_unknown_bases(path.name, unknown_bases, add_note)

    def format_location(index: int | None, channel: Channel | None) -> str:
        location = "the configuration" if index is None else f"frame {index + 1}"
        return f"{location}, channel '{sources[channel].name}'" if channel in sources else location

    indices = np.zeros(len(time_ns), np.int64)
    return RawRecording(path, time_ns, values, [], indices, format_location, flags, nominal_hz)


def _require_channel(record: ComtradeRecord, name: str, setting: str) -> AnalogChannel:
    matches = [c for c in record.analogs if normalize_name(c.name) == normalize_name(name)]
    if len(matches) != 1:
        hint = "" if matches else suggest_name(name, (channel.name for channel in record.analogs))
        raise InputError(f"{setting}: {len(matches)} analog channels are named '{name}'.{hint}")
    return matches[0]


def _select_waveforms(
    record: ComtradeRecord, settings: RecordingSettings
) -> dict[str, list[AnalogChannel]]:
    """Return one or three voltage waveforms for each PMU id; none for a record of phasors."""
    if settings.channels:
        if len({bool(entry.phases) for entry in settings.channels.values()}) > 1:
            raise InputError("channels: either every PMU has phases, or none has.")
        return {
            pmu_id: [
                _require_channel(record, n, f'channels."{pmu_id}".phases') for n in entry.phases
            ]
            for pmu_id, entry in settings.channels.items()
            if entry.phases
        }
    groups: dict[tuple[str, str], dict[int, AnalogChannel]] = {}
    for channel in record.analogs:
        if _is_voltage_waveform(channel) and not UNBALANCE_PATTERN.search(channel.name):
            matches = list(_PHASE_NAME.finditer(channel.name))
            stated = _PHASE_NAME.fullmatch(channel.phase) or next(reversed(matches), None)
            label = channel.name
            if matches:
                label = (label[: matches[-1].start()] + label[matches[-1].end() :]).strip(" _-:.")
            elif stated:
                label = ""
            index = _PHASE_INDICES[stated["phase"].lower()] if stated else 0
            if (
                groups.setdefault((channel.circuit, label), {}).setdefault(index, channel)
                is not channel
            ):
                groups[channel.circuit, channel.name] = {index: channel}
    waveforms: dict[str, list[AnalogChannel]] = {}
    for (circuit, label), phases in groups.items():
        channels = [phases[index] for index in sorted(phases)]
        pmu_id = parse_pmu_id(circuit or label or record.station or DEFAULT_PMU_ID)
        if pmu_id in waveforms:
            pmu_id = f"{pmu_id} {channels[0].name}"
        waveforms[pmu_id] = channels if len(channels) == 3 else channels[:1]
    # An idle input has only noise, whose frequency would bias the mean.
    peaks = {pmu_id: _compute_peak_v(channels[0]) for pmu_id, channels in waveforms.items()}
    return {key: waveforms[key] for key in peaks if peaks[key] > 0.005 * max(peaks.values())}


def _compute_peak_v(channel: AnalogChannel) -> float:
    return np.fmax.reduce(np.abs(channel.values)) * (1e3 if channel.unit.lower() == "kv" else 1)


def _is_voltage_waveform(channel: AnalogChannel) -> bool:
    """Return whether `channel` is a voltage that alternates, unlike a magnitude or a DC supply."""
    low, high = np.fmin.reduce(channel.values), np.fmax.reduce(channel.values)
    is_rectangular_part = re.fullmatch(r".[ri]", channel.phase)  # Such as "Ar" and "Ai".
    return is_in_volts(channel.unit) and low < -0.2 * high < 0 and not is_rectangular_part


def _estimate_channels(
    record: ComtradeRecord, waveforms: dict[str, list[AnalogChannel]], nominal_hz: float
) -> tuple[Ints, dict[Channel, AnalogChannel]]:
    """Return the frame times, and the estimated magnitude, angle and frequency of each PMU."""
    # Synchrophasor angles refer to a cosine whose maximum is at the start of the UTC second.
    second, offset_ns = divmod(record.start_ns, SECOND_NS)
    t_s = record.t_s + offset_ns / SECOND_NS
    # A fault recorder may continue at a rate that is too low for a waveform.
    is_fast = np.diff(t_s) * nominal_hz * _MIN_SAMPLES_PER_CYCLE <= 1
    edges = np.flatnonzero(np.diff(is_fast, prepend=False, append=False)).reshape(-1, 2)
    first, last = max(edges, key=lambda edge: t_s[edge[1]] - t_s[edge[0]], default=(0, 0))
    rows = slice(first, last + 1)
    cycles = list_frame_cycles(t_s[rows], nominal_hz)
    if len(cycles) < 2 or len(cycles) * 512 > MAX_VALUES:
        raise InputError(
            f"the waveforms have {(t_s[last] - t_s[first]) * nominal_hz:,.1f} cycles with at least "
            f"4 samples each. Phasor estimation needs 5 to {MAX_VALUES // 512:,}."
        )
    sources = {}
    for pmu_id, channels in waveforms.items():
        samples = [(t_s[rows] + channel.skew_s, channel.values[rows]) for channel in channels]
        rms, angle_deg, f_hz = estimate_phasors(samples, cycles, nominal_hz)
        sources[Channel("vm_pu", pmu_id)] = channels[0]._replace(values=rms)
        sources[Channel("va_deg", pmu_id)] = channels[0]._replace(values=angle_deg, unit="deg")
        sources[Channel("f_hz", pmu_id)] = channels[0]._replace(values=f_hz, unit="Hz")
    return second * SECOND_NS + np.rint(cycles * SECOND_NS / nominal_hz).astype(np.int64), sources


def _select_phasor_channels(
    record: ComtradeRecord, settings: RecordingSettings
) -> tuple[dict[Channel, AnalogChannel], dict[str, Bools]]:
    """Return the source of each channel, and the flags as in `RawRecording`."""
    sources, flags = {}, dict[str, Bools]()
    for channel, name, unit, setting in iter_mapped_channels(settings):
        source = _require_channel(record, name, setting)
        if channel.quantity == "stat":
            words = np.nan_to_num(source.values).astype(np.int64)
            flags[channel.pmu_id] = words & STAT_INVALID_MASK > 0
        else:
            sources[channel] = source._replace(unit=unit or source.unit)
    sources = sources if settings.channels else _identify_phasor_channels(record)
    if all(channel.quantity == "vm_pu" for channel in sources):
        raise InputError(
            f"no channel is a voltage waveform, a frequency or an angle. {MAPPING_HINT}"
        )
    bits = [(_STAT_BIT_NAME.fullmatch(name), mask) for name, mask in record.digitals.items()]
    # A relay may have a channel SYNC with another meaning.
    if any(match and match["bit"].upper() == "DTVLD" for match, _ in bits):
        for match, mask in ((match, mask) for match, mask in bits if match):
            station = parse_pmu_id(match["pmu"] or "")
            for channel, source in sources.items():
                if station in ("", _get_station(record, source)):
                    flags[channel.pmu_id] = flags.get(channel.pmu_id, False) | mask
    return sources, flags


def _get_station(record: ComtradeRecord, channel: AnalogChannel) -> str:
    label = channel.name.rpartition(":")[0] or channel.circuit or record.station
    return parse_pmu_id(label.strip() or DEFAULT_PMU_ID)


def _identify_phasor_channels(record: ComtradeRecord) -> dict[Channel, AnalogChannel]:
    """Identify channels by unit. The second part of a phasor follows its first."""
    sources: dict[Channel, AnalogChannel] = {}
    phasors: dict[str, list[tuple[AnalogChannel, AnalogChannel | None]]] = {}
    for channel, following in zip(record.analogs, [*record.analogs[1:], None], strict=False):
        pmu_id = _get_station(record, channel)
        if channel.unit.lower() == "hz" and not re.search(
            "(?i)df|rocof", channel.name + channel.phase
        ):
            sources.setdefault(Channel("f_hz", pmu_id), channel)
        elif following and is_in_volts(channel.unit) and re.fullmatch(".r", channel.phase):
            phasor = channel.values + 1j * following.values
            angle = following._replace(values=np.angle(phasor), unit="rad")
            phasors.setdefault(pmu_id, []).append((channel._replace(values=np.abs(phasor)), angle))
        elif (is_in_volts(channel.unit) or channel.unit.lower() == "pu") and channel.phase[
            1:
        ] != "i":
            has_angle = following and following.unit.lower().startswith(("deg", "rad", "°"))
            phasors.setdefault(pmu_id, []).append((channel, following if has_angle else None))
    for pmu_id, pairs in phasors.items():
        pairs = [pair for pair in pairs if pair[1]] or pairs
        names = [
            "pos" if source.phase[:1] in ("+", "P", "1") else source.name.rpartition(":")[2]
            for source, _ in pairs
        ]
        sources[Channel("vm_pu", pmu_id)], selected_angle = pairs[select_voltage_index(names)]
        if selected_angle:
            sources[Channel("va_deg", pmu_id)] = selected_angle
    return sources


def _convert_unit(
    channel: Channel, source: AnalogChannel, settings: RecordingSettings, nominal_hz: float
) -> Floats | None:
    """Convert `source` to the unit of `channel`. Return None for volts with no known base."""
    quantity = get_quantity(channel, source.unit)
    if (factor := quantity.get_factor(source.unit)) is None:
        raise InputError(f"the unit '{source.unit}' is not one of {', '.join(quantity.units)}.")
    values = source.values * factor
    if channel.quantity == "f_hz":
        return convert_frequency(values, source.name, source.unit, nominal_hz)
    if channel.quantity == "va_deg":
        return values
    vm_pu = convert_magnitude(values, source.unit, settings, channel.pmu_id, source.name)
    if vm_pu is None and source.primary_rating and np.isfinite(values).any():
        # The transformer's rating is in V or kV, and line-to-line or line-to-neutral.
        bases_v = source.primary_rating * np.outer([1, 1e3], [1, 1 / np.sqrt(3)]).ravel()
        for base_v in bases_v[np.abs(np.nanquantile(values, 0.9) / bases_v - 1) < 0.15]:
            return values / base_v
    return vm_pu
