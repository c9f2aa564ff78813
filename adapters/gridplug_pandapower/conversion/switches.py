"""Conversion of the switches of a pandapower net that have no impedance."""

from collections.abc import Iterable

import numpy as np

from gridplug.common.arrays import Ints
from gridplug.grid import Branches, Switches
from gridplug.io.cases.table_builder import build_ids
from gridplug_pandapower.conversion.element_table import BusMap, ElementTable
from gridplug_pandapower.private_api import Net

_SWITCH_TYPES = {"line": "l", "trafo": "t", "trafo3w": "t3"}


def read_switches(
    net: Net,
    buses: BusMap,
    branches: Branches,
    branch_sources: Iterable[tuple[ElementTable, slice, Ints]],
) -> Switches:
    """Return the switches, without those whose element is missing or is not at their bus."""
    table = ElementTable(net, "switch")
    switch_types, bus = table.read_strings("et"), buses.find_indices(table)
    other_bus, branch = np.full((2, len(table)), -1)
    circuit_count, enabled = np.ones(len(table), np.int64), np.ones(len(table), bool)
    other_bus[buses.couplers.switch_indices] = buses.couplers.to_bus
    other_bus[table.read_floats("z_ohm", 0.0) > 0] = -1  # These are branches.
    for elements, span, source_index in branch_sources:
        is_selected = switch_types == _SWITCH_TYPES.get(elements.name)
        if not is_selected.any():
            continue
        element = table.resolve_labels("element", elements, required=False)
        selected = np.flatnonzero(is_selected & (element >= 0))
        element = element[selected]
        enabled[selected] = elements.read_bools("in_service", True)[element]
        if elements.name == "trafo3w":
            candidates = [element + winding * len(elements) for winding in range(3)]
        else:
            candidates = [np.searchsorted(source_index, element)]
            circuit_count[selected] = np.bincount(source_index)[element]
        for offsets in candidates:
            indices = span.start + offsets
            ends = branches.from_terminal[indices], branches.to_terminal[indices]
            is_at_bus = (ends[0] == bus[selected]) | (ends[1] == bus[selected])
            branch[selected[is_at_bus]] = indices[is_at_bus]
    valid = (other_bus >= 0) | (branch >= 0)
    names = table.read_strings("name")[valid].tolist()
    return Switches(
        ids=build_ids("switch", table.frame.index[valid].tolist()),
        names=tuple(names) if any(names) else (),
        bus=bus[valid],
        other_bus=other_bus[valid],
        branch=branch[valid],
        circuit_count=circuit_count[valid],
        branch_enabled=enabled[valid],
        closed=table.read_bools("closed", True)[valid],
    )
