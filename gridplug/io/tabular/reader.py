"""Header detection, and conversion of text files, workbooks and DataFrames to `TextTable`.

Cells stay text until the decimal separator is known. That excludes `pandas.read_csv`: its Arrow
engine converts "1.200" to 1.2 even with `dtype=str`, and its C engine is several times slower.
"""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile, is_zipfile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from python_calamine import CalamineError, CellError, SheetTypeEnum, SheetVisibleEnum, load_workbook

from gridplug.common.arrays import Bools, Ints
from gridplug.common.files import read_utf8_bytes
from gridplug.errors import InputError
from gridplug.io.tabular.text_table import (
    COMMENT_COLUMNS,
    NON_BLANK_PATTERN,
    Column,
    TextTable,
    match_cells,
    normalize_name,
    split_unit,
)

MAX_BYTES = 1_000_000_000
MAX_UNCOMPRESSED_BYTES = 500_000_000
MAX_ROWS = 10_000_000
MAX_COLUMNS = 50_000
MAX_CELLS = 100_000_000
MAX_HEADER_LINE = 100

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_ANNOTATION = re.compile(r"```|#+ |//|(source|note)s?\b", re.IGNORECASE)

ColumnPredicate = Callable[[str], bool]
Row = tuple[int, list[str]]
"""A line number and the cells that start on that line."""
Body = tuple[Sequence[pa.ChunkedArray], Ints, Bools]
"""Cells by column, then `TextTable.line_numbers` and `TextTable.is_truncated`."""


def read_text_table(
    path: Path, is_expected_column: ColumnPredicate, expected_header: str
) -> TextTable:
    """Read the table in a delimited text file or a workbook.

    The header is the row with the most names that satisfy `is_expected_column`.
    `expected_header` describes those names in the error for a file that has none.
    """
    is_workbook = path.suffix.lower() in _WORKBOOK_SUFFIXES
    try:
        _check_limit(path, path.stat().st_size, MAX_BYTES, "bytes")
        table = (_read_workbook if is_workbook else _read_delimited)(path, is_expected_column)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from None
    except (BadZipFile, CalamineError) as error:
        raise InputError(f"{path}: not a valid {path.suffix} workbook ({error}).") from None
    if table is None:
        raise InputError(
            f"{path}: no header in the first {MAX_HEADER_LINE} lines. It needs {expected_header}."
        )
    if not len(table):
        raise table.build_error(None, None, "there are no rows below this header.")
    return table


def convert_data_frame(frame: Any, is_time_column: ColumnPredicate) -> TextTable:
    """Convert `frame`. Its index becomes the column "time" unless it has a time column."""
    path = Path("DataFrame")
    _check_shape(path, *frame.shape)
    if not len(frame):
        raise InputError("the DataFrame has no rows.")
    items = [(split_unit(str(title)), values) for title, values in frame.items()]
    if not any(is_time_column(name) for (name, _), _ in items):
        if frame.index.dtype.kind in "iuf":
            raise InputError("the DataFrame needs timestamps as its index, or a column 'time'.")
        items.insert(0, (("time", ""), frame.index.to_series()))
    columns = []
    for (name, unit), values in items:
        if values.dtype.kind not in "iuf":
            values = values.astype(str).where(values.notna(), "")
        cells = pa.array(values).cast(pa.string()).fill_null("")
        columns.append(Column(name, unit, pa.chunked_array([cells])))
    positions = np.arange(len(frame))
    return TextTable(path, None, tuple(columns), positions, np.zeros(len(frame), bool), True)


def _check_limit(path: Path, count: int, max_count: int, noun: str) -> None:
    if count > max_count:
        raise InputError(f"{path}: the table exceeds the limit of {max_count:,} {noun}.")


def _check_shape(path: Path, row_count: int, column_count: int) -> None:
    _check_limit(path, row_count, MAX_ROWS, "rows")
    _check_limit(path, column_count, MAX_COLUMNS, "columns")
    _check_limit(path, row_count * column_count, MAX_CELLS, "cells")


def _score_header(row: Row, is_expected_column: ColumnPredicate) -> tuple[int, float, int]:
    """Return the count and the fraction of expected names in `row`, and a tie-breaker."""
    titles = [cell for cell in row[1][:40] if cell.strip()]
    words = (title for title in titles if len(title) < 200 and title.lower() != title.upper())
    count = sum(is_expected_column(split_unit(word)[0]) for word in words)
    # A single match may be metadata above the header; a complete header may be repeated below.
    return count, count / max(len(titles), 1), row[0] if count == 1 else -row[0]


def _read_delimited(path: Path, is_expected_column: ColumnPredicate) -> TextTable | None:
    data = read_utf8_bytes(path)
    candidates = []
    for number, line in enumerate(islice(io.BytesIO(data), MAX_HEADER_LINE), 1):
        _check_limit(path, len(line), 100 * MAX_COLUMNS, "bytes in a line")
        text = line.decode()
        for separator in [character for character in ",;\t|" if character in text] or [" "]:
            cells = next(csv.reader([text[:10_000]], delimiter=separator, skipinitialspace=True))
            score = _score_header((number, cells), is_expected_column)
            if score[0]:
                candidates.append(
                    (score[0], separator != " ", score, len(cells), number, separator)
                )
    if not candidates:
        return None
    *_, header_line, separator = max(candidates)
    line_numbers = range(header_line, data.count(b"\n") + (not data.endswith(b"\n")) + 1)
    rows = _split_rows(path, data, line_numbers, separator)
    _, titles = header = next(rows)
    _check_shape(path, len(line_numbers) - 1, len(titles))

    # Rows may have more or fewer trailing separators than the header.
    first_rows = list(islice(rows, 5))
    width = max((len(cells) for _, cells in first_rows), default=0)
    # Arrow neither merges runs of spaces nor removes a quote that follows a space.
    has_padding = separator == " " or f'{separator} "'.encode() in data[: 1 << 20]
    body = None
    if not has_padding and not any(titles[width:]):
        body = _read_rectangular_body(data, line_numbers[1:], width, separator)
    if body:
        header = header_line, (titles + [""] * width)[:width]
    body = body or _collect_body(path, titles, chain(first_rows, rows))
    table = _build_table(path, header, body, points_are_decimal=separator == ",")
    above = islice(io.BytesIO(data), header_line - 1)
    return replace(table, preamble=tuple(line.decode().split(separator) for line in above))


def _read_rectangular_body(data: bytes, lines: range, width: int, separator: str) -> Body | None:
    """Parse `lines` with Arrow, or return None unless each row is one line of `width` cells."""
    names = [str(index) for index in range(width)]
    skipped_lines = []

    def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        skipped_lines.append(row.number)
        is_annotation = _ANNOTATION.match(row.text) and row.actual_columns == 1
        return "skip" if is_annotation or not row.text.strip(f" {separator}") else "error"

    # Arrow reports line numbers only when it is single-threaded.
    for handler in (None, handle_invalid_row):
        with suppress(pa.ArrowInvalid):
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    use_threads=handler is None,
                    skip_rows=lines.start - 1,
                    column_names=names,
                    block_size=max(4 << 20, 4000 * width),
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=separator, ignore_empty_lines=False, invalid_row_handler=handler
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), check_utf8=False
                ),
            )
            line_numbers = np.setdiff1d(np.arange(lines.start, lines.stop), skipped_lines, True)
            body = table.columns, line_numbers, np.zeros(len(table), bool)
            return body if len(table) == len(line_numbers) else None
    return None


def _split_rows(path: Path, data: bytes, lines: range, separator: str) -> Iterator[Row]:
    # The appended line parses as an empty row unless it is inside an unterminated quote.
    texts = map(bytes.decode, islice(io.BytesIO(data), lines.start - 1, None))
    reader = csv.reader(chain(texts, ["\n"]), delimiter=separator, skipinitialspace=True)
    line_number = lines.start
    with suppress(csv.Error):
        for cells in reader:
            if reader.line_num <= len(lines):
                yield line_number, cells
                line_number = lines.start + reader.line_num
    if line_number in lines:
        raise InputError(f"{path}, line {line_number}: a quote opens here and is never closed.")


def _read_workbook(path: Path, is_expected_column: ColumnPredicate) -> TextTable | None:
    if is_zipfile(path):
        with ZipFile(path) as archive:
            size_bytes = sum(entry.file_size for entry in archive.infolist())
        _check_limit(path, size_bytes, MAX_UNCOMPRESSED_BYTES, "uncompressed bytes")
    candidates = []
    with load_workbook(path) as workbook:
        for entry in workbook.sheets_metadata:
            if entry.visible != SheetVisibleEnum.Visible or entry.typ != SheetTypeEnum.WorkSheet:
                continue
            sheet = workbook.get_sheet_by_name(entry.name, load_merged_cells=False)
            values = sheet.iter_rows(preserve_errors=True) if sheet.height else iter(())
            rows = enumerate(([*map(_format_cell, row)] for row in values), 1)
            head = list(islice(rows, MAX_HEADER_LINE))
            scores = [(*_score_header(row, is_expected_column), row[0]) for row in head]
            count, *_, number = max(scores, default=(0, 0.0, 0, 0))
            if count:
                candidates.append((count, entry.name, head[number - 1], chain(head[number:], rows)))
    # A single expected name may be a coincidence on a cover sheet.
    best = [candidate for candidate in candidates if candidate[0] > 1] or candidates[:1]
    if len(best) > 1:
        raise InputError(
            f"{path}: the sheets '{best[0][1]}' and '{best[1][1]}' both contain a matching table. "
            "Hide all but one, or save that one as a separate file."
        )
    if not best:
        return None
    _, _, (header_line, titles), body_rows = best[0]
    body = _collect_body(path, titles, body_rows)
    return _build_table(path, (header_line, titles), body, points_are_decimal=True)


def _format_cell(value: object) -> str:
    """Format a workbook value. Calamine returns integers as floats."""
    if isinstance(value, CellError):
        return value.value
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _collect_body(path: Path, titles: list[str], rows: Iterator[Row]) -> Body:
    """Transpose `rows` of any length to the columns of `titles`, in batches to limit memory."""
    width = len(titles)
    is_required = [normalize_name(title) not in ("", *COMMENT_COLUMNS) for title in titles]
    min_cell_count = width - is_required[::-1].index(True)
    chunks: list[list[pa.Array]] = [[] for _ in titles]
    line_numbers: list[int] = []
    is_truncated: list[bool] = []
    while batch := list(islice(rows, max(1, 200_000 // width))):
        _check_shape(path, len(line_numbers) + len(batch), width)
        for line_number, cells in batch:
            if cells and cells[0].startswith("# "):
                cells.clear()
            if excess := "".join(cells[width:]).strip():
                raise InputError(
                    f"{path}, line {line_number}: '{excess[:40]}' is beyond the header's last "
                    "column. A cell that contains the separator must be quoted."
                )
            line_numbers.append(line_number)
            is_truncated.append(len(cells) < min_cell_count)
            cells += [""] * (width - len(cells))
        columns = zip(*(cells for _, cells in batch), strict=False)
        for chunk, column in zip(chunks, columns, strict=False):
            chunk.append(pa.array(column, pa.string()))
    arrays = [pa.chunked_array(chunk, pa.string()) for chunk in chunks]
    return arrays, np.array(line_numbers, np.int64), np.array(is_truncated, bool)


def _build_table(path: Path, header: Row, body: Body, points_are_decimal: bool) -> TextTable:
    """Name the columns, and drop empty rows, comments, annotations and repeated headers."""
    (header_line, titles), (arrays, line_numbers, is_truncated) = header, body
    columns = tuple(
        Column(*split_unit(title), cells)
        for title, cells in zip(titles, arrays, strict=True)
        if title.strip() or match_cells(cells, NON_BLANK_PATTERN).any()
    )
    # Later columns are searched only in the rows that are still blank.
    blank = np.flatnonzero(match_cells(columns[0].cells, rf"^[\s\pZ]*$|^({_ANNOTATION.pattern})"))
    for column in columns[1:]:
        if len(blank):
            blank = blank[~match_cells(column.cells.take(blank), NON_BLANK_PATTERN)]
    named = [(title, cells) for title, cells in zip(titles, arrays, strict=True) if title.strip()]
    is_header = np.all([np.asarray(pc.equal(cells, title), bool) for title, cells in named[:2]], 0)
    is_data = ~is_header & ~match_cells(columns[0].cells, "^# ")
    is_data[blank] = False
    table = TextTable(path, header_line, columns, line_numbers, is_truncated, points_are_decimal)
    return table.select_rows(is_data)
