"""Conversion of the `res_*` tables of a net to a solved `State`."""

import numpy as np

from gridplug import GridplugError, State
from gridplug.common.arrays import Floats
from gridplug.io.cases.table_builder import TableColumns
from gridplug_pandapower.conversion.branches import WINDINGS
from gridplug_pandapower.conversion.injections import open_injection_table
from gridplug_pandapower.conversion.reader import NetReader
from gridplug_pandapower.private_api import Net, get_column_array, get_winding_flows_mw


class _ResultTable:
    """The result columns of one table, in the order of its elements."""

    def __init__(self, net: Net, table_name: str) -> None:
        self._frame = frame = net[f"res_{table_name}"]
        labels = net[table_name].index
        if frame.index is not labels and not frame.index.equals(labels):
            if not labels.isin(frame.index).all():
                raise GridplugError(f"The power flow wrote no results to net.res_{table_name}.")
            self._frame = frame.reindex(labels)

    def __getitem__(self, column: str) -> Floats:
        return np.asarray(get_column_array(self._frame, column), float)


def read_solution(reader: NetReader, state: State) -> State:
    """Return `state` with the results of the last power flow on `reader.net`."""
    net, grid = reader.net, state.grid
    vm_pu, va_deg = _read_voltages(net)
    p_mw, q_mvar = _concatenate_pairs(
        [_read_outputs(net, name) for name in reader.converted["unit"]]
    )
    flows = [
        _read_flows(net, name, columns) for name, columns in reader.converted["branch"].items()
    ]
    # Parallel circuits have one result in common, which must not apply to a tripped circuit.
    connected = state.branch_on | grid.branches.from_connected | grid.branches.to_connected
    p_from_mw, loading_percent = _concatenate_pairs(flows) * connected
    if np.isnan(vm_pu.sum()):
        energized = ~np.isnan(va_deg)
        state = state.with_units_on(energized[grid.units.bus]).drop_deenergized_islands()
        vm_pu = np.where(np.isnan(vm_pu) & energized, 1.0, vm_pu)  # rundcpp computes only angles.
    return state.replace(
        status="ok",
        p_mw=p_mw,
        q_mvar=q_mvar,
        vm_pu=vm_pu,
        va_deg=va_deg,
        p_from_mw=p_from_mw,
        loading_percent=loading_percent,
    )


def _concatenate_pairs(pairs: list[tuple[Floats, Floats]]) -> Floats:
    """Return shape (2, elements), with 0 for pandapower's NaN at disconnected elements."""
    arrays = [pair[index] for index in (0, 1) for pair in pairs]
    values = np.concatenate(arrays or [np.empty(0)]).reshape(2, -1)
    values[~np.isfinite(values)] = 0.0
    return values


def _read_voltages(net: Net) -> tuple[Floats, Floats]:
    """Return the magnitudes in per unit and the angles in degrees, in the order of `BusMap`."""
    results = _ResultTable(net, "bus")
    vm_pu, va_deg = [results["vm_pu"]], [results["va_degree"]]
    for table_name in ("trafo3w", "xward"):
        if len(net[table_name].index):
            results = _ResultTable(net, table_name)
            vm_pu.append(results["vm_internal_pu"])
            va_deg.append(results["va_internal_degree"])
    return np.concatenate(vm_pu), np.concatenate(va_deg)


def _read_outputs(net: Net, table_name: str) -> tuple[Floats, Floats]:
    """Return the MW and Mvar that the units of one table inject."""
    if table_name == "xward":
        return np.zeros(len(net.xward)), _compute_xward_flows_mva(net)[1].imag
    results = _ResultTable(net, table_name)
    if table_name == "storage":
        table = open_injection_table(net, table_name, as_units=True)
        indices = table.get_net_indices(np.arange(len(table)))
        return -results["p_mw"][indices], -results["q_mvar"][indices]
    if table_name == "dcline":
        return (
            -np.concatenate([results["p_from_mw"], results["p_to_mw"]]),
            -np.concatenate([results["q_from_mvar"], results["q_to_mvar"]]),
        )
    return results["p_mw"], results["q_mvar"]


def _read_flows(net: Net, table_name: str, columns: TableColumns) -> tuple[Floats, Floats]:
    """Return the from-side MW and the loading in percent of the branches in `columns`."""
    if table_name == "xward":
        return _compute_xward_flows_mva(net)[0].real, np.zeros(len(net.xward))
    results = _ResultTable(net, table_name)
    if table_name == "trafo3w":
        frame = net.trafo3w
        flow_mva = [
            np.sqrt(3) * results[f"i_{side}_ka"] * frame[f"vn_{side}_kv"] for side in WINDINGS
        ]
        rating_mva = [frame[f"sn_{side}_mva"] for side in WINDINGS]
        return get_winding_flows_mw(net), 100 * np.concatenate(flow_mva) / np.concatenate(
            rating_mva
        )
    if table_name == "tcsc":
        return results["p_from_mw"], np.zeros(len(net.tcsc))
    if table_name == "impedance":
        from_mva = np.hypot(results["p_from_mw"], results["q_from_mvar"])
        to_mva = np.hypot(results["p_to_mw"], results["q_to_mvar"])
        sn_mva = net.impedance["sn_mva"].to_numpy(float)
        return results["p_from_mw"], 100 * np.fmax(from_mva, to_mva) / sn_mva
    p_mw = results["p_hv_mw" if table_name == "trafo" else "p_from_mw"]
    if (source_index := columns.get("source_index")) is None:
        return p_mw, results["loading_percent"]
    if table_name != "switch":
        p_mw = p_mw / net[table_name]["parallel"].to_numpy(float)
    return p_mw[source_index], results["loading_percent"][source_index]


def _compute_xward_flows_mva(net: Net) -> tuple[np.ndarray, np.ndarray]:
    """Return the power into each xward impedance, at the terminal and at the internal bus."""
    frame, results = net.xward, _ResultTable(net, "xward")
    vn_kv = net.bus["vn_kv"].loc[frame["bus"]].to_numpy(float)
    vm_pu, va_deg = net.res_bus.loc[frame["bus"], ["vm_pu", "va_degree"]].to_numpy().T
    terminal_kv = vn_kv * vm_pu * np.exp(1j * np.radians(va_deg))
    internal_kv = (
        vn_kv * results["vm_internal_pu"] * np.exp(1j * np.radians(results["va_internal_degree"]))
    )
    z_ohm = (frame["r_ohm"] + 1j * frame["x_ohm"]).to_numpy(complex)
    conjugate_current = np.conj((terminal_kv - internal_kv) / z_ohm)
    return terminal_kv * conjugate_current, -internal_kv * conjugate_current
