"""Export of results to CSV and Parquet files."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from pathvalidate import sanitize_filename

from gridplug.common.outputs import (
    convert_write_errors,
    flush_to_disk,
    lock_output,
    raise_if_exists,
)
from gridplug.errors import InputError
from gridplug.results.mapping import Results

ExportFormat = Literal["csv", "parquet"]

_MAX_STEM_BYTES = 200
# A spreadsheet may split a line at a semicolon or tab, even inside quotes.
_FORMULA_PATTERN = r"(^|[;\t\r\n])(\pZ*[-+=@\x{ff0b}\x{ff0d}\x{ff1d}\x{ff20}])"


def export(
    results: Results, folder: str | Path, format: ExportFormat = "csv", force: bool = False
) -> list[Path]:
    """Write each result to a file in the directory `folder`, and return the file paths.

    `format` is "csv" or "parquet". The result "dispatch/p_mw" becomes `dispatch.p_mw.csv`. The
    first path is `units.csv`, which lists the unit and file name of each result. Raises
    `InputError` if one of the files exists, unless `force` is true.
    """
    if format not in ("csv", "parquet"):
        raise InputError(f"format must be 'csv' or 'parquet', not '{format}'")
    output_directory, keys = Path(folder), list(results)
    stems = _make_unique(["units", *map(_build_file_stem, keys)])
    file_names = [f"{stem}.{format}" for stem in stems]
    paths = [output_directory / name for name in file_names]
    write_table = write_csv if format == "csv" else _write_parquet
    unit_table = pd.DataFrame(
        {"unit": [results.units[key] for key in keys], "file": file_names[1:]},
        pd.Index(keys, name="result"),
    )
    with _stage_files(output_directory, paths, force) as staging_directory:
        for key, path in zip([None, *keys], paths, strict=True):
            table = unit_table if key is None else _normalize_table(results[key], key)
            with convert_write_errors(path), (staging_directory / path.name).open("xb") as file:
                write_table(table, file)
                flush_to_disk(file)
    return paths


def write_csv(table: pd.DataFrame, file: IO[bytes]) -> None:
    """Write `table` and its index to `file`, escaping text that a spreadsheet would evaluate."""
    index = table.index
    if isinstance(index, pd.DatetimeIndex) and not (index.asi8 % 10**9).any():
        index = index.as_unit("s")
    columns = [
        pa.array(index),
        *(pa.array(values, from_pandas=True) for _, values in table.items()),
    ]
    columns = [_escape_formulas(column) if _is_text(column) else column for column in columns]
    header = _escape_formulas(pa.array([index.name, *table.columns], pa.string()))
    text_columns = [header, *filter(_is_text, columns)]
    if any(pc.all(pc.string_is_ascii(column)).as_py() is False for column in text_columns):
        file.write("\ufeff".encode())  # Excel detects UTF-8 only by the byte-order mark.
    pyarrow.csv.write_csv(pa.table(columns, names=header.to_pylist()), file)


def _write_parquet(table: pd.DataFrame, file: IO[bytes]) -> None:
    # Measurements rarely repeat, so dictionary encoding only costs time.
    arrow_table = pa.Table.from_pandas(table, preserve_index=True)
    pyarrow.parquet.write_table(arrow_table, file, use_dictionary=False)


@contextmanager
def _stage_files(output_directory: Path, paths: list[Path], force: bool) -> Iterator[Path]:
    """Yield a directory whose files then replace `paths`: all of them, or none after an error."""
    if output_directory.exists() and not output_directory.is_dir():
        raise InputError(f"{output_directory}: cannot export to this directory: it is a file")
    is_new = not output_directory.exists()
    staging_directory = output_directory / ".export"
    try:
        with lock_output(paths[0]), convert_write_errors(output_directory):
            for path in paths:
                raise_if_exists(path, force)
                if path.is_dir() and not path.is_symlink():
                    raise InputError(f"{path}: cannot write the file: it is a directory")
            shutil.rmtree(staging_directory, ignore_errors=True)  # left by a killed export
            try:
                (staging_directory / "previous").mkdir(parents=True)
                yield staging_directory
                _replace_files(staging_directory, paths)
            finally:
                shutil.rmtree(staging_directory, ignore_errors=True)
    finally:
        if is_new:
            with suppress(OSError):  # It is empty only after an error.
                output_directory.rmdir()


def _replace_files(staging_directory: Path, paths: list[Path]) -> None:
    completed_renames = []
    try:
        for path in paths:
            renames = [(path, staging_directory / "previous" / path.name)] * os.path.lexists(path)
            for source, target in [*renames, (staging_directory / path.name, path)]:
                source.replace(target)
                completed_renames.append((source, target))
    except BaseException:
        for source, target in reversed(completed_renames):
            target.replace(source)
        raise


def _build_file_stem(key: str) -> str:
    """Convert `key` to a file stem that is valid on every platform and needs no shell quoting."""
    stem = ".".join(re.sub(r"[^\w-]", "_", segment) or "_" for segment in key.split("/"))
    return sanitize_filename(stem, "_", max_len=_MAX_STEM_BYTES)


def _make_unique(names: Iterable[str]) -> list[str]:
    """Append "-2", "-3" and so on to duplicate `names`, compared case-insensitively."""
    used_names: dict[str, str] = {}
    for name in names:
        candidate, suffix = name, 1
        while candidate.casefold() in used_names:
            suffix += 1
            candidate = f"{name}-{suffix}"
        used_names[candidate.casefold()] = candidate
    return list(used_names.values())


def _normalize_table(result: pd.DataFrame | pd.Series, key: str) -> pd.DataFrame:
    """Return `result` as a DataFrame with unique column names and one type in each column."""
    table = result.to_frame(key.rpartition("/")[2]) if isinstance(result, pd.Series) else result
    table = table.set_axis(_make_unique([str(table.index.name), *map(str, table)])[1:], axis=1)
    for name in table.columns[table.dtypes == np.dtype(object)]:
        if pd.api.types.infer_dtype(table[name]) not in ("string", "boolean"):
            table[name] = table[name].map(_convert_to_text, na_action="ignore")
    return table


def _convert_to_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _is_text(column: pa.Array) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def _escape_formulas(column: pa.Array) -> pa.Array:
    """Insert an apostrophe before any text that a spreadsheet would parse as a formula."""
    return pc.replace_substring_regex(column, _FORMULA_PATTERN, r"\1'\2")
