"""`TextTable`: cells as Arrow strings, with the source line number of each row."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridplug.common.arrays import Bools, Ints
from gridplug.common.text import suggest_name
from gridplug.errors import InputError

NON_BLANK_PATTERN = r"[^\s\pZ]"
COMMENT_COLUMNS = ("comment", "comments", "note", "notes", "remark", "remarks")

_NAME_AND_UNIT = re.compile(r"(.+?)\s*[(\[]([^()\[\]]*)[)\]]")


def match_cells(cells: pa.ChunkedArray, pattern: str) -> Bools:
    """Return the mask of `cells` that contain a case-insensitive match of the RE2 `pattern`."""
    return np.asarray(pc.match_substring_regex(cells, pattern, ignore_case=True), bool)


def replace_patterns(cells: pa.ChunkedArray, *replacements: tuple[str, str]) -> pa.ChunkedArray:
    """Apply each (RE2 pattern, replacement) pair to `cells`, in order."""
    for pattern, replacement in replacements:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def normalize_name(name: str) -> str:
    """Remove case, spacing and punctuation, so that "Load Scale" equals "load_scale"."""
    name = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\W_]+", "", re.sub(r"(?<=\d)[\W_]+(?=\d)", "x", name))


def build_name_matcher(titles: Iterable[str]) -> Callable[[str], bool]:
    """Return a predicate on column names that accepts `titles`, which may end with a unit."""
    keys = {normalize_name(name) for title in titles for name in (title, split_unit(title)[0])}
    return lambda name: normalize_name(name) in keys


def split_unit(title: str) -> tuple[str, str]:
    """Split a header cell such as "Load (MW)" into its name and its unit."""
    title = normalize_whitespace(title)
    match = _NAME_AND_UNIT.fullmatch(title) if title.endswith((")", "]")) else None
    return (match[1], match[2].strip()) if match else (title, "")


def normalize_whitespace(text: str) -> str:
    """Collapse whitespace and control characters to single spaces."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", unicodedata.normalize("NFC", text)).split())


class Column(NamedTuple):
    name: str
    unit: str
    """The bracketed suffix of the header cell, or ""."""
    cells: pa.ChunkedArray

    @property
    def key(self) -> str:
        return normalize_name(self.name)

    @property
    def title(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name

    def get_text(self, index: int) -> str:
        return normalize_whitespace(self.cells[int(index)].as_py())

    def list_texts(self) -> list[str]:
        return [cell.strip() for cell in self.cells.to_pylist()]


@dataclass(frozen=True, eq=False)
class TextTable:
    """The non-empty rows below a header. Columns with neither a name nor text are omitted."""

    path: Path
    header_line: int | None
    """None for a DataFrame, whose `line_numbers` are row positions."""
    columns: tuple[Column, ...]
    line_numbers: Ints
    is_truncated: Bools
    """Mask of the rows that have fewer cells than the header has names."""
    points_are_decimal: bool
    """Whether the format excludes 1.000 for a thousand, as CSV with commas and workbooks do."""
    preamble: tuple[list[str], ...] = ()
    """The cells of the rows above the header."""

    def __len__(self) -> int:
        return len(self.line_numbers)

    def format_location(self, index: int | None, column: Column | None = None) -> str:
        """Return "line 3, column 'a'" for row `index`, or for the header if `index` is None."""
        if self.header_line is None:
            location = "the header" if index is None else f"row {self.line_numbers[index]}"
        else:
            location = f"line {self.header_line if index is None else self.line_numbers[index]}"
        return f"{location}, column '{column.name}'" if column and column.name else location

    def build_error(self, index: int | None, column: Column | None, cause: str) -> InputError:
        return InputError(f"{self.path}, {self.format_location(index, column)}: {cause}")

    def raise_if_invalid(self, is_invalid: Bools, column: Column, cause: str) -> None:
        """Raise for the first cell of `column` in the mask `is_invalid`: "'<cell>' <cause>."."""
        if is_invalid.any():
            index = int(is_invalid.argmax())
            text = column.get_text(index)[:60]
            message = f"'{text}' {cause}." if text else "the cell is empty."
            raise self.build_error(index, column, message)

    def raise_if_unnamed(self, columns: Iterable[Column]) -> None:
        for column in columns:
            if not column.name:
                has_text = match_cells(column.cells, NON_BLANK_PATTERN)
                self.raise_if_invalid(has_text, column, "is in a column with no name")

    def find_column(self, keys: Iterable[str]) -> Column | None:
        """Return the column for the first of the normalized names `keys` that the table has."""
        for key in keys:
            candidates = [column for column in self.columns if column.key == key]
            if len(candidates) > 1:
                raise self.build_error(None, candidates[1], "duplicate column name; remove one.")
            if candidates:
                return candidates[0]
        return None

    def require_column(self, name: str, setting: str) -> Column:
        """Return the column called `name`, with or without its unit, which `setting` refers to."""
        key = normalize_name(name)
        titled = [column for column in self.columns if normalize_name(column.title) == key]
        if column := titled[0] if len(titled) == 1 else self.find_column([key]):
            return column
        hint = suggest_name(name, (column.title for column in self.columns))
        raise self.build_error(None, None, f"{setting}: there is no column '{name}'.{hint}")

    def select_rows(self, mask: Bools) -> "TextTable":
        if mask.all():
            return self
        start, count = int(mask.argmax()), int(mask.sum())
        is_contiguous = mask[start : start + count].all()  # A slice avoids copying the cells.
        columns = tuple(
            Column(name, unit, cells.slice(start, count) if is_contiguous else cells.filter(mask))
            for name, unit, cells in self.columns
        )
        line_numbers, is_truncated = self.line_numbers[mask], self.is_truncated[mask]
        return replace(self, columns=columns, line_numbers=line_numbers, is_truncated=is_truncated)
