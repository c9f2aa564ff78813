"""Decimal separator inference, missing values and unit conversion."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridplug.common.arrays import Floats
from gridplug.io.tabular.text_table import (
    Column,
    TextTable,
    match_cells,
    normalize_name,
    replace_patterns,
)

_MISSING_VALUES = pa.array(
    [
        *("", "-", "--", "?", "nan", "-nan", "na", "n/a", "n.a.", "n/e", "null", "none", "missing"),
        *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "#nv", "#wert!"),
        *("#" * width for width in range(1, 256)),
    ]
)
_SENTINELS = [
    -99,
    *(
        sign * float("9" * digit_count + fraction)
        for sign, min_digit_count in ((-1, 3), (1, 4))
        for digit_count in range(min_digit_count, 10)
        for fraction in ("", ".9", ".99", ".999")
    ),
]
_THOUSANDS_SEPARATORS = {"point": "[, ]", "comma": "[. ]"}
_NUMBER_PATTERNS = {
    name: rf"^[-+]?((\d+|[1-9]\d{{0,2}}({thousands}\d{{3}})+)({mark}\d*)?|{mark}\d+)(e[-+]?\d+)?$"
    for (name, thousands), mark in zip(_THOUSANDS_SEPARATORS.items(), (r"\.", ","), strict=True)
}


class Quantity(NamedTuple):
    units: Mapping[str, float]
    """The conversion factor of each accepted unit. The first unit is the default."""
    max_value: float = np.inf
    """The largest plausible magnitude, which shows that 59.998 Hz does not mean 59,998 Hz."""
    missing_values: Sequence[float] | None = None
    """Numbers that mark missing data, besides the usual sentinels. None keeps every number."""

    def get_factor(self, unit: str) -> float | None:
        unit = normalize_name(unit) or unit.strip("-()[] ")
        factors = {normalize_name(name) or name: factor for name, factor in self.units.items()}
        return factors.get(unit) if unit else 1.0


def read_quantities(
    table: TextTable, columns: Sequence[tuple[Column, Quantity]], decimal: str | None = None
) -> list[Floats]:
    """Convert each column to its quantity's default unit, with NaN for missing values.

    `decimal` is "point", "comma", or None to infer one separator for all `columns`.
    """
    columns = [(_extract_unit(table, column, quantity), quantity) for column, quantity in columns]
    arrays = [None if decimal == "comma" else _cast_to_float(column.cells) for column, _ in columns]
    evidence = ", as `decimal` specifies"
    if decimal is None and (not table.points_are_decimal or any(a is None for a in arrays)):
        decimal, evidence = _infer_decimal(table, columns)
    results = []
    for (column, quantity), values in zip(columns, arrays, strict=True):
        if values is None or decimal == "comma":
            values = parse_numbers(table, column, decimal or "point", evidence)
        table.raise_if_invalid(np.isinf(values), column, "is not a finite number")
        if (factor := quantity.get_factor(column.unit)) is None:
            cause = f"the unit '{column.unit}' is not one of {', '.join(quantity.units)}."
            raise table.build_error(None, column, cause)
        if quantity.missing_values is not None:
            values = _mask_sentinels(values, quantity.missing_values)
        results.append(values if factor == 1 else values * factor)
    return results


def parse_numbers(
    table: TextTable, column: Column, decimal: str = "point", evidence: str = ""
) -> Floats:
    """Convert `column`, with NaN for missing values. Its unit is ignored.

    `evidence` explains the choice of `decimal` in the error for a cell with the other separator.
    """
    cells = _swap_separators(column.cells) if decimal == "comma" else column.cells
    values = _cast_to_float(cells)
    if values is None and (values := _cast_to_float(_mask_missing(cells))) is None:
        cells = _normalize_numbers(column.cells)
        is_invalid = ~match_cells(cells.fill_null("0"), _NUMBER_PATTERNS[decimal])
        cause = "is not a number"
        first_invalid = cells.filter(is_invalid)[:1]
        if match_cells(first_invalid, "|".join(_NUMBER_PATTERNS.values())).any():
            cause += f" with a decimal {decimal}{evidence}"
        table.raise_if_invalid(is_invalid, column, cause)
        cells = replace_patterns(cells, (_THOUSANDS_SEPARATORS[decimal], ""), (",", "."))
        values = np.asarray(cells.cast(pa.float64()))
    return values


def has_numbers(column: Column) -> bool:
    pattern = r"^[^\pL]*\d[^\pL]*(e[-+]?\d+|[kmg]?(w|var))?\s*$"
    return bool(match_cells(column.cells, pattern).any())


def _mask_sentinels(values: Floats, missing_values: Sequence[float]) -> Floats:
    """Replace `missing_values` by NaN, and each sentinel that is far from all other values."""
    if missing_values:
        values = np.where(np.isin(values, missing_values), np.nan, values)
    if not (values.min(initial=0) > -99 and values.max(initial=0) < 9999):
        is_candidate = np.isin(values, _SENTINELS) | (np.abs(values) >= 1e20)
        others = values[~is_candidate & ~np.isnan(values)]
        is_outlier = (values < 3 * others.min(initial=0)) | (values > 3 * others.max(initial=0))
        is_outlier &= (values != -99) | (others.min(initial=0) == 0 < len(others))
        values = np.where(is_candidate & is_outlier, np.nan, values)
    return values


def _extract_unit(table: TextTable, column: Column, quantity: Quantity) -> Column:
    """Move a unit suffix of the cells, as in "85%", to `Column.unit`."""
    matches = (re.search(r"\d\s*([^\W\d]+|%|°)\s*$", text) for text in column.cells[:3].to_pylist())
    unit = next((match[1] for match in matches if match), None)
    if unit is None or quantity.get_factor(unit) is None:
        return column
    suffix = rf"[\s\pZ]*{unit}\s*$"
    lacks_unit = match_cells(column.cells, r"\d") & ~match_cells(column.cells, suffix)
    table.raise_if_invalid(lacks_unit, column, f"lacks the '{unit}' of the other cells")
    return Column(column.name, unit, replace_patterns(column.cells, (suffix, "")))


def _cast_to_float(cells: pa.ChunkedArray) -> Floats | None:
    try:
        cells[:20].cast(pa.float64())  # A failing cast is slow, so test a prefix first.
        return np.asarray(cells.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def _swap_separators(cells: pa.ChunkedArray) -> pa.Array:
    """Exchange points and commas in the data buffer, which is faster than any string kernel."""
    array = cells.combine_chunks()
    *buffers, data = array.buffers()
    buffers.append(pa.py_buffer(data.to_pybytes().translate(bytes.maketrans(b".,", b",."))))
    return pa.Array.from_buffers(array.type, len(array), buffers, offset=array.offset)


def _mask_missing(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    cells = pc.ascii_lower(pc.utf8_trim_whitespace(cells))
    return pc.if_else(pc.is_in(cells, _MISSING_VALUES), None, cells)


def _normalize_numbers(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert to ASCII digits, a leading minus sign, and spaces in place of apostrophes."""
    symbols = ("[\u2212\u2013\u2014]", "-"), ("['\u2019]", " ")
    negatives = (r"^\s*\((.*)\)\s*$", r"-\1"), (r"^(.*\d)-\s*$", r"-\1")
    return _mask_missing(replace_patterns(pc.utf8_normalize(cells, "NFKC"), *symbols, *negatives))


def _infer_decimal(table: TextTable, columns: Sequence[tuple[Column, Quantity]]) -> tuple[str, str]:
    """Return the separator of the first unambiguous number, and that number's location."""
    ambiguous_cell = None
    for column, quantity in columns:
        if not match_cells(column.cells, "[.,\uff0e\uff0c]").any():
            continue
        cells = _normalize_numbers(column.cells).fill_null("")
        fits_point, fits_comma = (match_cells(cells, regex) for regex in _NUMBER_PATTERNS.values())
        ambiguous = np.flatnonzero(match_cells(cells, r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"))
        integers = replace_patterns(cells.take(ambiguous), ("[.,]", "")).cast(pa.float64())
        too_large = np.abs(integers) * (quantity.get_factor(column.unit) or 1) > quantity.max_value
        has_point = match_cells(cells.take(ambiguous), r"\.")
        fits_comma[ambiguous[too_large & has_point]] = False
        fits_point[ambiguous[too_large & ~has_point]] = False
        for index in np.flatnonzero(fits_point != fits_comma)[:1].tolist():
            evidence = f", as in '{column.get_text(index)}' on {table.format_location(index)}"
            return "point" if fits_point[index] else "comma", evidence
        unresolved = ambiguous[~has_point] if table.points_are_decimal else ambiguous
        if ambiguous_cell is None and len(unresolved):
            ambiguous_cell = int(unresolved[0]), column
    if ambiguous_cell is not None:
        text = ambiguous_cell[1].get_text(ambiguous_cell[0])
        raise table.build_error(
            *ambiguous_cell,
            f"'{text}' could be {re.sub('[.,]', '', text)} or {text.replace(',', '.')}, and no "
            'other number resolves it. Next to the file name, set decimal = "point" or "comma".',
        )
    return "point", ""
