"""Converts a HELICS value of any type and unit to one number in a profile's unit."""

import math
import re

_PREFIX_FACTORS = {"": 1e-6, "k": 1e-3, "K": 1e-3, "M": 1.0, "G": 1e3}
_PREFIX_FACTORS |= {"kilo": 1e-3, "mega": 1.0, "giga": 1e3}
_POWER_UNIT = re.compile(rf"({'|'.join(_PREFIX_FACTORS)})(?i:w|watts?|va|vars?)")
_SCALE_FACTORS = {"": 1.0, "1": 1.0, "pu": 1.0, "p.u.": 1.0, "%": 0.01, "percent": 0.01}
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_TEXT_VALUE = re.compile(rf"\s*([-+]?{_NUMBER})\s*(?:([-+]{_NUMBER})[ij])?\s*([A-Za-z%.]*)\s*")


def convert_value(
    data_type: str, numbers: list[float], text: str, unit: str, target_unit: str
) -> float:
    """Return a value in `target_unit`: "MW", "MVAR", or "" for a factor.

    `numbers` and `text` are the value as HELICS converts it, and `unit` is the publication's. A
    complex power gives its real part for "MW" and its imaginary part for "MVAR".
    """
    is_complex = data_type == "complex"
    match = _TEXT_VALUE.fullmatch(text)
    # HELICS drops the unit of a string, and misreads the exponent of its imaginary part.
    if match and (match[2] or match[3]):
        is_complex, unit = bool(match[2]), match[3] or unit
        numbers = [float(number) for number in match.groups()[:2] if number]
    if not numbers:
        return math.nan
    if len(numbers) > 1 and not (is_complex and target_unit):
        raise ValueError(
            f"the value {text:.60} of type {data_type} has several numbers. Publish one number, "
            "or a power with the type complex"
        )
    if not numbers[0] > -1e48:  # HELICS converts a non-numeric value to -1e49.
        return math.nan
    if is_complex and target_unit == "MVAR" and (len(numbers) > 1 or "var" not in unit.lower()):
        numbers = [*numbers, 0.0][1:]  # HELICS omits an imaginary part of 0.
    return numbers[0] * _get_unit_factor(unit.strip(), target_unit)


def _get_unit_factor(unit: str, target_unit: str) -> float:
    if not target_unit and unit.lower() in _SCALE_FACTORS:
        return _SCALE_FACTORS[unit.lower()]
    if target_unit and unit.lower() in ("", "mvar", "mva"):
        return 1.0
    if target_unit and (match := _POWER_UNIT.fullmatch(unit)):
        return _PREFIX_FACTORS[match[1]]
    raise ValueError(f"its unit '{unit}' cannot be converted to {target_unit or 'a factor'}")
