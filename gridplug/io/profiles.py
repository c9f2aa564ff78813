"""Reads load and generation profiles from a table."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gridplug.common.text import format_count, format_id_list
from gridplug.grid import Grid
from gridplug.io.profile_columns import ColumnResolver, ProfileColumn, map_value_columns
from gridplug.io.profile_rows import TimeAxis
from gridplug.io.settings import ProfileSettings
from gridplug.io.tabular.numbers import read_quantities
from gridplug.io.tabular.reader import convert_data_frame, read_text_table
from gridplug.io.tabular.text_table import Column, TextTable, build_name_matcher, normalize_name
from gridplug.io.tabular.time_columns import (
    TimeColumns,
    find_time_columns,
    is_time_name,
    select_data_rows,
)
from gridplug.io.tabular.time_index import parse_interval_starts
from gridplug.io.time_series import TimeSeries


def read_profiles(
    source: Any, grid: Grid, settings: ProfileSettings, add_note: Callable[[str], None]
) -> dict[str, TimeSeries]:
    """Read the columns of `source`, a path or a DataFrame.

    The keys are "load_scale", an element id (MW), "ID/q_mvar" (Mvar) or "shape/NAME".
    """
    resolver = ColumnResolver(grid, settings.shapes)
    is_time_setting = build_name_matcher(settings.time_column)
    is_mapped = build_name_matcher(mapping.column for mapping in settings.columns.values())

    def is_time_column(name: str) -> bool:
        return is_time_name(name) or is_time_setting(name)

    if isinstance(source, Path):
        table = read_text_table(
            source,
            lambda name: (
                is_time_column(name) or is_mapped(name) or bool(resolver.resolve_name(name))
            ),
            "a column 'time', then 'load_scale' or ids such as 'load:5'. For other names, set "
            "time_column and [profiles.columns]",
        )
    else:
        table = convert_data_frame(source, is_time_column)
    table = select_data_rows(table, add_note)
    value_columns = _find_time_columns(table, settings).value_columns
    columns = map_value_columns(table, value_columns, resolver, settings, add_note)
    profiles: dict[str, TimeSeries] = {}
    for row_filter in dict.fromkeys(entry.row_filter for entry in columns.values()):
        group = {key: entry for key, entry in columns.items() if entry.row_filter == row_filter}
        profiles |= _read_series(*_filter_rows(table, group, row_filter), settings, add_note)
    return profiles


def _find_time_columns(table: TextTable, settings: ProfileSettings) -> TimeColumns:
    names = [*settings.shapes, *(mapping.column for mapping in settings.columns.values())]
    return find_time_columns(table, settings.time_column, {*map(normalize_name, names)})


def _filter_rows(
    table: TextTable, columns: dict[str, ProfileColumn], row_filter: tuple[tuple[str, str], ...]
) -> tuple[TextTable, dict[str, ProfileColumn]]:
    """Return `table` and `columns` with only the rows that match `row_filter`."""
    mask = np.ones(len(table), bool)
    for name, value in row_filter:
        column = table.require_column(name, "where")
        texts = pc.unique(column.cells.filter(mask)).to_pylist()
        matching = [text for text in texts if normalize_name(text) == normalize_name(value)]
        if not matching:
            cause = f"where: no row has '{value}'. The values are {format_id_list(texts, 12)}."
            raise table.build_error(None, column, cause)
        mask &= np.asarray(pc.is_in(column.cells, pa.array(matching)), bool)
    if not row_filter:
        return table, columns
    return table.select_rows(mask), {
        key: entry._replace(column=entry.column._replace(cells=entry.column.cells.filter(mask)))
        for key, entry in columns.items()
    }


def _read_series(
    table: TextTable,
    columns: dict[str, ProfileColumn],
    settings: ProfileSettings,
    add_note: Callable[[str], None],
) -> dict[str, TimeSeries]:
    """Convert `columns`, which have the rows of `table`, to series on one time axis."""
    quantities = [(entry.column, entry.quantity) for entry in columns.values()]
    arrays = read_quantities(table, quantities, settings.decimal)
    has_values = np.zeros(len(table), bool)
    for values in arrays:
        has_values |= ~np.isnan(values)
    time_columns = _find_time_columns(table, settings)
    starts = parse_interval_starts(table, time_columns, settings, has_values, add_note)
    axis = TimeAxis(table, time_columns, starts, arrays, add_note)

    profiles = {}
    imputed_cells: list[tuple[int, Column]] = []
    for (key, (column, _, _, scale)), values in zip(columns.items(), arrays, strict=True):
        values = values if scale == 1 else values * scale
        if key == "load_scale":
            table.raise_if_invalid(values < 0, column, "is a negative factor")
        profiles[key], imputed_rows = axis.build_series(column, values)
        imputed_cells += [(row, column) for row in imputed_rows.tolist()]
    if imputed_cells:
        location = table.format_location(*min(imputed_cells, key=lambda cell: cell[0]))
        add_note(
            f"{table.path.name}: interpolated {format_count(len(imputed_cells), 'missing value')}, "
            f"the first at {location}."
        )
    return profiles
