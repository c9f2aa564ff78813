"""Maps the columns of a profile table to loads, units and shapes."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from gridplug.common.text import suggest_name
from gridplug.grid import Grid
from gridplug.io.settings import ProfileLayout
from gridplug.io.tabular.numbers import Quantity, has_numbers
from gridplug.io.tabular.text_table import COMMENT_COLUMNS, Column, TextTable, normalize_name

SHAPE_PREFIX = "shape/"
REACTIVE_SUFFIX = "/q_mvar"

_SCALE = Quantity({"pu": 1, "factor": 1, "x": 1, "%": 0.01}, 999)
_ACTIVE_UNITS = {"MW": 1, "kW": 1e-3, "GW": 1e3, "W": 1e-6}
_REACTIVE_UNITS = {"Mvar": 1, "kvar": 1e-3, "var": 1e-6}
# The suffixes that may follow an id in a normalized column name, with the unit of each.
_UNIT_BY_SUFFIX = {"": "", "p": "", "q": "Mvar"} | {
    normalize_name(prefix + unit): unit
    for symbol, units in (("p", _ACTIVE_UNITS), ("q", _REACTIVE_UNITS))
    for unit in units
    for prefix in (symbol, "")
}
_MAPPING_HINT = "To use other column names, map them in [profiles.columns]."
_EMBEDDED_UNIT = re.compile(r"[(\[]([kmg]?(?:w|var))[)\]]", re.IGNORECASE)


class ProfileColumn(NamedTuple):
    """The source of one profile."""

    column: Column
    quantity: Quantity
    row_filter: tuple[tuple[str, str], ...] = ()
    """Pairs of a column name and the value that selects a row."""
    scale: float = 1.0


class ColumnResolver:
    """Resolves a column name to a shape, an element id, or an element's unique name."""

    def __init__(self, grid: Grid, shapes: Iterable[str]) -> None:
        self.grid = grid
        self.shape_by_key = {normalize_name(shape): shape for shape in shapes}
        self.ids = ["load_scale", *grid.loads.ids, *grid.units.ids]
        ids_by_name: dict[str, list[str]] = {}
        for elements in (grid.loads, grid.units):
            for name, element_id in zip(elements.names, elements.ids, strict=False):
                ids_by_name.setdefault(normalize_name(name), []).append(element_id)
        # A name such as "7" or "Load 3" could be a number or the id of another element.
        id_prefixes = {normalize_name(element_id.partition(":")[0]) for element_id in self.ids}
        self._id_by_key = {
            key: ids[0]
            for key, ids in ids_by_name.items()
            if len(ids) == 1 and (stem := key.rstrip("0123456789x")) and stem not in id_prefixes
        } | {normalize_name(element_id): element_id for element_id in self.ids}

    def resolve_name(self, name: str) -> tuple[str, str] | None:
        """Return the profile key and the unit that the column `name` specifies, or None."""
        key = normalize_name(name)
        if key in self.shape_by_key:
            return SHAPE_PREFIX + self.shape_by_key[key], ""
        for suffix, unit in _UNIT_BY_SUFFIX.items():
            if key.endswith(suffix) and (element := self._id_by_key.get(key.removesuffix(suffix))):
                return element, unit
        return None

    def describe_unknown(self, name: str) -> str:
        """Return the error cause for a `name` that does not resolve."""
        hint = suggest_name(name, self.ids) or f" Expected a name such as '{self.ids[-1]}'."
        return f"{self.grid.name} has no such load or unit.{hint}"


def map_value_columns(
    table: TextTable,
    value_columns: list[Column],
    resolver: ColumnResolver,
    layout: ProfileLayout,
    add_note: Callable[[str], None],
) -> dict[str, ProfileColumn]:
    """Return the source of each profile key: from `layout.columns`, then by column name."""
    grid = resolver.grid
    max_mw = 10 * float(np.abs(grid.loads.p_mw).sum()) or np.inf
    profiles: dict[str, ProfileColumn] = {}

    def add_profile(key: str, unit: str, column: Column) -> str:
        quantity = Quantity(_ACTIVE_UNITS, max_mw)
        if _is_factor(key):
            quantity = _SCALE
        elif unit in _REACTIVE_UNITS or normalize_name(column.unit).endswith("var"):
            if key not in grid.loads.rows:
                raise table.build_error(None, column, "only a load can have a reactive profile.")
            key, quantity = key + REACTIVE_SUFFIX, Quantity(_REACTIVE_UNITS, max_mw)
        if key in profiles:
            raise table.build_error(None, column, f"a second column for {key}; remove one.")
        quantity = quantity._replace(missing_values=layout.missing_values)
        profiles[key] = ProfileColumn(column._replace(unit=column.unit or unit), quantity)
        return key

    mapped_ids = set()
    for name, mapping in layout.columns.items():
        setting = f'columns."{name}"'
        column = table.require_column(mapping.column, setting)
        mapped_ids.add(id(column))
        if (resolved := resolver.resolve_name(name)) is None:
            raise table.build_error(None, None, f"{setting}: {resolver.describe_unknown(name)}")
        is_scaled = "scale" in mapping.model_fields_set
        if _is_factor(resolved[0]) and is_scaled and _SCALE.get_factor(column.unit) is None:
            column = column._replace(unit="")  # `scale` converts MW to a factor.
        elif not column.unit and (match := _EMBEDDED_UNIT.search(column.name)):
            column = column._replace(unit="" if _is_factor(resolved[0]) and is_scaled else match[1])
        key = add_profile(*resolved, column)
        quantity = profiles[key].quantity
        profiles[key] = profiles[key]._replace(
            quantity=quantity._replace(max_value=quantity.max_value / abs(mapping.scale or 1)),
            row_filter=tuple((title, str(value)) for title, value in mapping.where.items()),
            scale=mapping.scale,
        )

    unused_shapes: list[str] = []
    for column in (column for column in value_columns if id(column) not in mapped_ids):
        if resolved := resolver.resolve_name(column.name):
            add_profile(*resolved, column)
        elif layout.columns and ":" not in column.name:
            continue
        elif column.key in COMMENT_COLUMNS or not (":" in column.name or has_numbers(column)):
            add_note(f"{table.path.name}: the text column '{column.name}' is ignored.")
        elif resolver.shape_by_key and ":" not in column.name:
            unused_shapes.append(column.name)
        else:
            cause = f"{resolver.describe_unknown(column.name)} {_MAPPING_HINT}"
            raise table.build_error(None, column, cause)
    if unused_shapes:
        add_note(f"{table.path.name}: profiles.shapes does not use {', '.join(unused_shapes)}.")
    if not profiles:
        cause = f"no column is 'load_scale' or the id of a load or unit. {_MAPPING_HINT}"
        raise table.build_error(None, None, cause)
    return profiles


def _is_factor(key: str) -> bool:
    return key == "load_scale" or key.startswith(SHAPE_PREFIX)
