"""Conversion of the tap changers of a pandapower net to `Taps`, without their controllers."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from gridplug.common.arrays import Bools, Complexes, Floats, Ints
from gridplug.grid.control_tables import LazyArray, Taps
from gridplug.grid.tables import TAPPED_COLUMNS
from gridplug.io.cases.table_builder import TableColumns, build_ids, concatenate_tables
from gridplug_pandapower.conversion.branches import compute_pi_model, read_transformer_terminals
from gridplug_pandapower.conversion.element_table import BusMap, ElementTable
from gridplug_pandapower.private_api import Net, copy_transformer_data, replace_table

_MAX_TAP_POSITIONS = 1000
_DEFAULT_STEP_COUNT = 32
"""The steps on each side of the neutral position, if `tap_min` or `tap_max` is missing."""


class _TransformerTable(NamedTuple):
    """The inputs for tabulating the tap changers of one table."""

    name: str
    terminals: TableColumns
    min_position: Floats
    """By transformer. Without a tap changer, both limits are the stored position."""
    max_position: Floats
    model_indices: Ints
    """The index in pandapower's model of each controlled branch."""


def read_tap_changers(
    net: Net, buses: BusMap, branch_sources: Iterable[tuple[ElementTable, slice, Ints]]
) -> Taps | None:
    """Return each tap changer that has an effect in `runpp`, or None if there is none."""
    columns, tables, branch_indices, changer_indices = list[TableColumns](), [], [], []
    for table, span, source_index in branch_sources:
        if table.name not in ("trafo", "trafo3w"):
            continue
        position, min_position, max_position = _read_positions(table)
        has_changer = _find_tap_changers(table) & (max_position - min_position < _MAX_TAP_POSITIONS)
        if not has_changer.any():
            continue
        offsets = np.flatnonzero(has_changer[source_index])
        changer_index = np.cumsum(has_changer) - 1 + sum(len(entry["ids"]) for entry in columns)
        branch_indices.append(span.start + offsets)
        changer_indices.append(changer_index[source_index[offsets]])
        columns.append(
            {
                "ids": build_ids(table.name, table.frame.index[has_changer].tolist()),
                "position": position[has_changer],
                "min_position": min_position[has_changer],
                "max_position": max_position[has_changer],
            }
        )
        tables.append(
            _TransformerTable(
                table.name,
                read_transformer_terminals(table, buses),
                np.where(has_changer, min_position, position),
                np.where(has_changer, max_position, position),
                offsets if table.name == "trafo3w" else source_index[offsets],
            )
        )
    if not tables:
        return None
    tabulate = partial(_tabulate_branches, copy_transformer_data(net), tables, buses.vn_kv)
    return concatenate_tables(
        Taps,
        columns,
        branch=np.concatenate(branch_indices),
        tap_changer=np.concatenate(changer_indices),
        lazy_values=LazyArray(tabulate),
    )


def _find_tap_changers(table: ElementTable) -> Bools:
    changer_type = table.read_strings("tap_changer_type")
    has_step = table.read_floats("tap_step_percent", 0.0) != 0
    has_step |= (changer_type == "Ideal") & (table.read_floats("tap_step_degree", 0.0) != 0)
    has_step &= np.isin(changer_type, ("Ratio", "Symmetrical", "Ideal"))
    has_step &= ~np.isnan(table.read_floats("tap_neutral", np.nan))
    has_side = np.isin(table.read_strings("tap_side"), ("hv", "mv", "lv"))
    return has_side & (has_step | table.read_bools("tap_dependency_table"))


def _read_positions(table: ElementTable) -> tuple[Floats, Floats, Floats]:
    """Return the stored position, and limits that include it."""
    neutral = table.read_floats("tap_neutral", 0.0)
    position = table.read_floats("tap_pos", neutral)
    # The default range changes the ratio by at most 50%.
    step_percent = np.maximum(np.abs(table.read_floats("tap_step_percent", 0.0)), 1e-9)
    step_count = np.clip(50 // step_percent, 1, _DEFAULT_STEP_COUNT)
    min_position = np.minimum(table.read_floats("tap_min", neutral - step_count), position // 1)
    max_position = np.maximum(table.read_floats("tap_max", neutral + step_count), np.ceil(position))
    return position, min_position, max_position


def _tabulate_branches(net: Net, tables: list[_TransformerTable], vn_kv: Floats) -> Complexes:
    """Return `Taps.values`, by evaluating pandapower's transformer model at each position."""
    max_range = max((table.max_position - table.min_position).max() for table in tables)
    offsets = np.arange(max(int(np.ceil(max_range)) + 1, 3))
    values = []
    for table in tables:
        positions = np.minimum(table.min_position + offsets[:, None], np.ceil(table.max_position))
        # pandapower finds only one position of each characteristic in one call.
        has_characteristic = ElementTable(net, table.name).read_bools("tap_dependency_table").any()
        batches = np.split(positions, len(offsets) if has_characteristic else 1)
        columns = np.concatenate([_evaluate_model(net, table, x, vn_kv) for x in batches], axis=1)
        values.append(columns[table.model_indices])
    return np.concatenate(values)


def _evaluate_model(
    net: Net, table: _TransformerTable, positions: Floats, vn_kv: Floats
) -> Complexes:
    """Return shape (branches, offsets, columns), for `positions` of (offsets, transformers)."""
    offset_count, transformer_count = positions.shape
    indices = np.tile(np.arange(transformer_count), offset_count)
    frame = net[table.name].iloc[indices].reset_index(drop=True)
    overrides = {
        name: np.broadcast_to(column, transformer_count)[indices]
        for name, column in table.terminals.items()
    }
    overrides["tap_pos"] = positions.ravel()
    model = compute_pi_model(replace_table(net, table.name, frame), table.name, overrides, vn_kv)
    columns = np.column_stack([model[name] for name in TAPPED_COLUMNS])
    by_winding = columns.reshape(-1, offset_count, transformer_count, len(TAPPED_COLUMNS))
    return by_winding.swapaxes(1, 2).reshape(-1, offset_count, len(TAPPED_COLUMNS))
