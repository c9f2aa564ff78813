"""Selects a PMU's voltage channel, and converts its magnitude to per unit."""

import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from gridplug.common.arrays import Floats
from gridplug.common.text import format_id_list, suggest_name
from gridplug.errors import InputError
from gridplug.io.settings import RecordingSettings

_BASE_IN_NAME = re.compile(r"(\d+(?:\.\d+)?) ?kv", re.IGNORECASE)
_POSITIVE_SEQUENCE = re.compile(r"[vu][_ ]?(1(?!\d)|\+|p(?![a-z]))|pos", re.IGNORECASE)
UNBALANCE_PATTERN = re.compile(
    r"(?<![a-z])(3?[vu][_ ]?[0n](?![\da-z])|zero|neg|resid)", re.IGNORECASE
)
"""Matches the name of a zero-sequence, negative-sequence or neutral voltage."""


def select_voltage_index(names: Sequence[str]) -> int:
    """Return the index of the positive-sequence voltage in `names`, else of the first phase."""
    ranks = [(not _POSITIVE_SEQUENCE.search(n), bool(UNBALANCE_PATTERN.search(n))) for n in names]
    return ranks.index(min(ranks))


def find_base_kv(settings: RecordingSettings, pmu_id: str, *names: str) -> float | None:
    """Return the nominal line-to-line voltage from `base_kv`, or from a name such as "V1 345kV"."""
    base_kv = settings.base_kv
    if base_kv := base_kv.get(pmu_id) if isinstance(base_kv, dict) else base_kv:
        return base_kv
    matches = filter(None, map(_BASE_IN_NAME.search, (*names, pmu_id)))
    return next((float(match[1]) for match in matches), None) or None


def check_base_ids(settings: RecordingSettings, pmu_ids: Iterable[str]) -> None:
    """Raise if `base_kv` has a key that is not one of `pmu_ids`."""
    known_ids = list(pmu_ids)
    for key in settings.base_kv if isinstance(settings.base_kv, dict) else ():
        if key not in known_ids:
            raise InputError(f"base_kv: there is no PMU '{key}'.{suggest_name(key, known_ids)}")


def select_base_value(magnitudes: Floats, base_kv: float, is_in_volts: bool) -> float:
    """Return the value of `magnitudes` at 1 pu: line-to-neutral or line-to-line, in V or kV.

    Raises `ValueError` if no reading puts the magnitudes near nominal.
    """
    measured = magnitudes[magnitudes > 0]
    typical = float(np.quantile(measured, 0.9)) if len(measured) else 0.0
    for line_value in (base_kv * 1e3, base_kv)[: 1 if is_in_volts else 2]:
        if 0.25 < typical / line_value < 1.5 or not typical:
            return line_value if typical / line_value > 0.8 else line_value / np.sqrt(3)
    raise ValueError(
        f"magnitudes near {typical:g}{' V' if is_in_volts else ''} do not fit a nominal voltage of "
        f"{base_kv:g} kV. Set base_kv to the line-to-line voltage."
    )


def note_unknown_bases(label: str, names: Sequence[str], add_note: Callable[[str], None]) -> None:
    if names:
        add_note(
            f"{label}: vm_pu is NaN for {format_id_list(names)}, whose nominal voltage is unknown. "
            "To convert volts, set base_kv."
        )
