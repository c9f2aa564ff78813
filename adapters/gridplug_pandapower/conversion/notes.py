"""The differences between a converted grid and pandapower's own models of the net."""

from collections.abc import Iterable, Iterator

import numpy as np

from gridplug.common.text import format_id_list
from gridplug.grid import Grid
from gridplug.io.cases.table_builder import build_ids
from gridplug_pandapower.conversion.element_table import ElementTable
from gridplug_pandapower.private_api import Net

# The `user_pf_options` that change a power flow, each with the value that gridplug implements.
_ASSUMED_OPTIONS = {
    "calculate_voltage_angles": True,
    "enforce_p_lims": False,
    "enforce_q_lims": True,
    "neglect_open_switch_branches": False,
    "switch_rx_ratio": 2,
    "trafo3w_losses": "hv",
    "trafo_loading": "current",
}
_UNSUPPORTED_OPTIONS = ("consider_line_temperature", "distributed_slack", "tdpf")


def list_flagged_ids(net: Net, table_names: Iterable[str], column: str) -> list[str]:
    """Return the ids of the in-service elements of `table_names` whose `column` is true."""
    ids: list[str] = []
    for name in table_names:
        if len(net.get(name, ())):
            table = ElementTable(net, name)
            flagged = table.read_bools(column) & table.read_bools("in_service", True)
            ids += build_ids(name, table.frame.index[flagged])
    return ids


def list_unsupported_features(net: Net) -> list[str]:
    """Return the saved options and the capability curves that only `runpp` applies."""
    options = net.get("user_pf_options", {})
    curve_ids = list_flagged_ids(net, ("gen", "sgen"), "reactive_capability_curve")
    return [
        *(f"the option {name}" for name in _UNSUPPORTED_OPTIONS if options.get(name)),
        *(f"the capability curve of {unit_id}" for unit_id in curve_ids),
    ]


def iter_dispatch_notes(net: Net, grid: Grid) -> Iterator[str]:
    """Yield a note for each difference between `grid` and pandapower's OPF model of `net`."""
    units = grid.units
    has_cost = units.in_service & units.dispatchable & units.costs.has_cost
    if (unbounded := has_cost & np.isinf(units.p_max_mw) & ~units.reference).any():
        yield f"no max_p_mw, so no upper limit: {format_id_list(np.array(units.ids)[unbounded])}."
    controllable_ids = list_flagged_ids(net, ("load", "storage"), "controllable")
    if ids := [element_id for element_id in controllable_ids if element_id in grid.loads.rows]:
        yield f"controllable, but fixed at their set-points: {format_id_list(ids)}."


def iter_power_flow_notes(net: Net, grid: Grid) -> Iterator[str]:
    """Yield a note for each difference between the built-in power flow and `runpp`."""
    if ids := _list_averaged_zip_buses(grid):
        yield (
            f"runpp gives another result at {format_id_list(ids)}. It applies the unweighted mean "
            "of the const_z and const_i percentages to all demand and static generation of a bus, "
            "whereas the built-in solver applies them to each load."
        )
    for option, value in net.get("user_pf_options", {}).items():
        if _ASSUMED_OPTIONS.get(option, value) != value and value != "auto":
            yield f"the built-in solver ignores the saved power-flow option {option}={value!r}."


def _list_averaged_zip_buses(grid: Grid) -> list[str]:
    """Return the nodes at which a voltage-dependent load differs from another fixed injection."""
    loads, units = grid.loads, grid.units
    fractions = np.column_stack([loads.current_fraction, loads.impedance_fraction])
    is_dependent = fractions.any(axis=1) & loads.in_service
    if not is_dependent.any():
        return []
    node_fractions = np.zeros((len(grid.buses), 2), complex)
    node_fractions[loads.bus[is_dependent]] = fractions[is_dependent]
    differs = loads.in_service & (fractions != node_fractions[loads.bus]).any(axis=1)
    is_scaled = units.in_service & np.isnan(units.vm_set_pu) & node_fractions[units.bus].any(axis=1)
    return [grid.buses.ids[bus] for bus in np.union1d(loads.bus[differs], units.bus[is_scaled])]
