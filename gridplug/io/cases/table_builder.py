"""Construction of one grid table from several source tables."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np

from gridplug.common.arrays import Bools, Floats
from gridplug.grid.control_tables import Shunts
from gridplug.grid.tables import Table

TableT = TypeVar("TableT", bound=Table)

TableColumns = dict[str, Any]
"""The columns that one source table adds to a grid table. A scalar applies to every element."""


def build_ids(table_name: str, keys: Iterable[Any], suffix: str = "") -> tuple[str, ...]:
    """Return "table_name:key", or "table_name:key#suffix", for each of `keys`."""
    ending = f"#{suffix}" if suffix else ""
    return tuple(f"{table_name}:{key}{ending}" for key in keys)


def build_bus_shunts(
    bus_numbers: np.ndarray, g_mw: Floats, b_mvar: Floats, in_service: Bools
) -> Shunts:
    """Return a one-step shunt, with its bus number as id, at each bus with a shunt admittance."""
    buses = np.flatnonzero((g_mw != 0) | (b_mvar != 0))
    return Shunts(
        ids=build_ids("shunt", bus_numbers[buses]),
        bus=buses,
        p_mw=g_mw[buses],
        q_mvar=-b_mvar[buses],
        in_service=in_service[buses],
    )


def concatenate_tables(
    table_class: type[TableT], tables: Sequence[Mapping[str, Any]], **complete_columns: Any
) -> TableT:
    """Concatenate `tables`, which are mappings of columns, into one `table_class`.

    A missing column gets the field's default, and a key that is not a field is ignored.
    `complete_columns` already cover all elements.
    """
    columns: TableColumns = {"ids": [element_id for table in tables for element_id in table["ids"]]}
    if any(any(table.get("names", ())) for table in tables):
        columns["names"] = tuple(
            name for table in tables for name in table.get("names") or [""] * len(table["ids"])
        )
    for field in fields(table_class):
        if "dtype" in field.metadata:
            arrays = [
                np.broadcast_to(table.get(field.name, field.default), len(table["ids"]))
                for table in tables
            ]
            columns[field.name] = np.concatenate(arrays) if tables else ()
    return table_class(**columns | complete_columns)
