"""One field of a MATPOWER case struct, as the text of a literal or as its value."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gridplug.common.arrays import Bools, Floats
from gridplug.errors import InputError
from gridplug.io.cases.matpower_expressions import MAX_ELEMENT_COUNT, Evaluator

STRING_PATTERN = r"""'(?:[^'\n]|'')*+'|"[^"\n]*+\""""


@dataclass(frozen=True)
class CaseField:
    """The last value of `mpc.NAME`."""

    path: Path
    name: str
    content: str | Floats | list[list[str]]
    """The text of a literal, a matrix, or the rows of a cell array of strings."""
    line_number: int | None = None

    @property
    def is_empty(self) -> bool:
        content = self.content
        return not (content.strip("[] \n\t") if isinstance(content, str) else np.size(content))

    def build_error(self, cause: str, index: int | None = None) -> InputError:
        """Return an error for the matrix row with the zero-based `index`, or for the field."""
        location = f"mpc.{self.name}" + ("" if index is None else f" row {index + 1}")
        line = f" (table at line {self.line_number})" if self.line_number else ""
        return InputError(f"{self.path}: {location}{line}: {cause}.")

    def raise_if_any(self, invalid: Bools, cause: str) -> None:
        """Raise `InputError` for the first matrix row that is `invalid`."""
        if invalid.any():
            raise self.build_error(cause, int(invalid.argmax()))

    def parse_matrix(self, min_columns: int, allow_ragged: bool = False) -> Floats:
        """Return a matrix of at least `min_columns`. `allow_ragged` pads short rows with NaN."""
        if isinstance(self.content, list):
            raise self.build_error("the value is not a numeric matrix")
        if isinstance(self.content, str):
            return self._parse_literal(self.content, min_columns, allow_ragged)
        if self.is_empty:
            return np.empty((0, min_columns))
        if (column_count := self.content.shape[1]) < min_columns:
            cause = f"the table has {column_count} columns; the minimum is {min_columns}"
            raise self.build_error(cause)
        return self.content

    def _parse_literal(self, literal: str, min_columns: int, allow_ragged: bool) -> Floats:
        lines = literal.strip("[]").replace(",", " ").replace(";", "\n").split("\n")
        rows = [cells for line in lines if (cells := line.split())]
        column_count = max(map(len, rows), default=min_columns)
        for index, cells in enumerate(rows):
            if len(cells) < min_columns:
                raise self.build_error(
                    f"the row has {len(cells)} columns; the minimum is {min_columns}", index
                )
            if len(cells) != len(rows[0]) and not allow_ragged:
                raise self.build_error(
                    f"the row has {len(cells)} columns, but row 1 has {len(rows[0])}", index
                )
        if len(rows) * column_count > MAX_ELEMENT_COUNT:
            raise self.build_error(f"the table has more than {MAX_ELEMENT_COUNT:,} elements")
        matrix = np.full((len(rows), column_count), np.nan)
        for index, cells in enumerate(rows):
            try:
                matrix[index, : len(cells)] = cells
            except ValueError:
                matrix[index, : len(cells)] = [self._evaluate_cell(cell, index) for cell in cells]
        return matrix

    def _evaluate_cell(self, cell: str, index: int) -> float:
        """Return the value of an expression without variables, such as `12/sqrt(3)`."""
        try:
            return Evaluator(lambda _: None).evaluate_expression(cell).item()
        except ValueError:
            raise self.build_error(f"{cell[:40]!r} is not a numeric constant", index) from None

    def parse_cell_array(self) -> list[list[str]]:
        """Return the strings of a cell array, by row."""
        if not isinstance(self.content, str):
            return self.content if isinstance(self.content, list) else []
        rows: list[list[str]] = [[]]
        for token in re.findall(rf"{STRING_PATTERN}|[;\n]", self.content):
            if token in ";\n":
                rows.append([])
            else:
                rows[-1].append(token[1:-1].replace("''", "'").strip())
        return [row for row in rows if row]


CaseFields = dict[str, CaseField]
