"""Identifies PMU channels by their names or by `[recording.channels]`, and converts their units."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gridplug.common.arrays import Floats
from gridplug.io.recordings.voltages import UNBALANCE_PATTERN, find_base_kv, select_base_value
from gridplug.io.settings import RecordingSettings
from gridplug.io.tabular.numbers import Quantity
from gridplug.io.tabular.text_table import normalize_name

DEFAULT_PMU_ID = "pmu"
MAPPING_HINT = "To state the channels and their units, use [recording.channels]."

_SEPARATOR = r"[\s_/.:|-]"
_QUANTITY_PATTERNS = {
    "f_hz": "f|freq|frequency",
    "va_deg": f"va|vang|vp?h?a|((voltage|v|phase){_SEPARATOR})?ang(le)?",
    "vm_pu": f"vm|v|vmag|vph?m|((voltage|v){_SEPARATOR})?mag(nitude)?|voltage",
    "stat": f"stat|status({_SEPARATOR}?(word|flags))?|flags",
}
_UNIT_PATTERN = rf"(?:{_SEPARATOR}?(?P<unit>m?hz|pu|k?v|deg(?:rees)?|rad))?"
# The PMU id may precede or follow the quantity.
_CHANNEL_PATTERNS = [
    (quantity, re.compile(template.format(names, _UNIT_PATTERN, _SEPARATOR), re.IGNORECASE))
    for template in (r"(?:(?P<pmu>.+?){2}+)??(?:{0}){1}", r"(?:{0}){1}(?:{2}+|(?=\d))(?P<pmu>.+)")
    for quantity, names in _QUANTITY_PATTERNS.items()
]
_DEVIATION_NAME = re.compile(r"f(?P<nominal>50|60)_(?P<pmu>.+)", re.IGNORECASE)
"""The name of a deviation in mHz in the Power-Grid Frequency Database."""
_SYSTEM_LABEL = re.compile(r"(coi|system|sys|grid)?(hz)?")
_UNSUPPORTED_QUANTITY = re.compile(
    r"(?<![a-z])(cur|curr|currents?|amps?|i([abcnglprsty]|ab|bc|ca|pos|neg|ph)?p?[ma]?|rocof|df|"
    r"dfdt|dfreq|dev|deviation|delta|diff|difference|error|nominal|nom|rotor|quality|change|rate|"
    r"power|pf|impedance)(?![a-z])",
    re.IGNORECASE,
)
_VOLTS = {"V": 1, "kV": 1e3}
_QUANTITIES = {
    "f_hz": Quantity(
        {"Hz": 1, "mHz": 1e-3, "pu": 1, "Hz deviation": 1, "mHz deviation": 1e-3}, 999
    ),
    "vm_pu": Quantity({"pu": 1, "%": 0.01}, 999),
    "va_deg": Quantity(
        {"deg": 1, "degrees": 1, "°": 1, "rad": 180 / np.pi, "radians": 180 / np.pi}, 999
    ),
}


class Channel(NamedTuple):
    quantity: str
    """One of "f_hz", "vm_pu", "va_deg" and "stat"."""
    pmu_id: str
    """Empty for a system-wide channel, and if each record identifies its PMU."""


def parse_channel_name(name: str) -> tuple[Channel, str] | None:
    """Return the channel and the unit in the column `name`, or None if it is not a channel."""
    if match := _DEVIATION_NAME.fullmatch(name):
        return Channel("f_hz", match["pmu"]), ""
    if _UNSUPPORTED_QUANTITY.search(name) or UNBALANCE_PATTERN.search(name):
        return None
    for quantity, pattern in _CHANNEL_PATTERNS:
        if match := pattern.fullmatch(name):
            label = match["pmu"] or ""
            pmu_id = "" if _SYSTEM_LABEL.fullmatch(normalize_name(label)) else parse_pmu_id(label)
            return Channel(quantity, pmu_id), match["unit"] or ""
    return None


def parse_pmu_id(label: str) -> str:
    """Convert a label such as "Bus 4" to "bus:4". Return any other `label` unchanged."""
    match = re.fullmatch(rf"bus{_SEPARATOR}*(\d+)", label, re.IGNORECASE)
    return f"bus:{match[1]}" if match else label


def iter_mapped_channels(settings: RecordingSettings) -> Iterator[tuple[Channel, str, str, str]]:
    """Yield each channel of `settings.channels`, its source name, its unit or "", and its key."""
    for label, entry in settings.channels.items():
        pmu_id = "" if label in ("system", "*") else label
        for quantity, key in zip(
            _QUANTITY_PATTERNS, ("frequency", "angle", "magnitude", "status"), strict=True
        ):
            if name := getattr(entry, key):
                unit = getattr(entry, f"{key}_unit", None) or ""
                yield Channel(quantity, pmu_id), name, unit, f'channels."{label}".{key}'


def is_in_volts(unit: str) -> bool:
    return normalize_name(unit) in ("v", "kv")


def get_quantity(channel: Channel, unit: str) -> Quantity:
    """Return the accepted units of `channel`, whose source states `unit`."""
    return (
        Quantity(_VOLTS, 2e6)
        if channel.quantity == "vm_pu" and is_in_volts(unit)
        else _QUANTITIES[channel.quantity]
    )


def convert_frequency(values: Floats, name: str, unit: str, nominal_hz: float | None) -> Floats:
    """Return the absolute frequency in Hz. `values` are already scaled by the prefix of `unit`."""
    if not unit and (match := _DEVIATION_NAME.fullmatch(name)):
        nominal_hz = float(match["nominal"])
        is_absolute = np.mean(np.abs(values - nominal_hz) < 1) > 0.9 * np.isfinite(values).mean()
        return values if is_absolute else nominal_hz + values / 1000
    is_deviation = "deviation" in unit.lower()
    if not is_deviation and normalize_name(unit) != "pu":
        return values
    if nominal_hz is None:
        raise ValueError(f"the unit '{unit}' needs f_hz, the nominal frequency.")
    return nominal_hz + values if is_deviation else nominal_hz * values


def convert_magnitude(
    values: Floats, unit: str, settings: RecordingSettings, pmu_id: str, name: str
) -> Floats | None:
    """Return magnitudes in pu, or None if they are in volts and the nominal voltage is unknown."""
    measured = values[values > 0]
    if not is_in_volts(unit) and not (len(measured) and np.median(measured) > 3):
        return values
    base_kv = find_base_kv(settings, pmu_id or DEFAULT_PMU_ID, name)
    return values / select_base_value(values, base_kv, is_in_volts(unit)) if base_kv else None
