"""Conversion of the branches of a pandapower net to per-unit columns.

If a table does not map one-to-one to branches, the extra column `source_index` has the table index
of each branch.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gridplug import InputError
from gridplug.common.arrays import Floats
from gridplug.grid.switching import compute_branch_status
from gridplug.io.cases.table_builder import TableColumns, build_ids
from gridplug_pandapower.conversion.element_table import BusMap, ElementTable
from gridplug_pandapower.private_api import Net, compute_transformer_model

WINDINGS = ("hv", "mv", "lv")
_SWITCH_RX_RATIO = 2.0  # The default of runpp.
_MAX_CIRCUITS = 1000
_LINE_ENDS = ("from_bus", "to_bus")


def read_branches(net: Net, table: ElementTable, buses: BusMap) -> TableColumns:
    """Return the `Branches` columns of `table`, which is one of `BRANCH_TABLES`."""
    return _READERS[table.name](net, table, buses)


def _read_lines(net: Net, table: ElementTable, buses: BusMap) -> TableColumns:
    from_bus, to_bus = buses.find_indices(table, "from_bus"), buses.find_indices(table, "to_bus")
    from_open, to_open = (buses.find_open_terminals(table, "l", end) for end in _LINE_ENDS)
    vn_kv = buses.vn_kv[from_bus]
    base_ohm, length_km = vn_kv**2 / net.sn_mva, table.read_floats("length_km")
    b_ns_per_km = 2 * np.pi * net.f_hz * table.read_floats("c_nf_per_km", 0.0)
    y_siemens_per_km = table.read_floats("g_us_per_km", 0.0) * 1e-6 + 1e-9j * b_ns_per_km
    shunt_pu = y_siemens_per_km * length_km * base_ohm / 2
    nameplate_mva = (
        np.sqrt(3) * vn_kv * table.read_floats("max_i_ka", np.inf) * table.read_floats("df", 1.0)
    )
    columns = {
        **buses.connect_branches(from_bus, to_bus),
        "r_pu": table.read_floats("r_ohm_per_km") * length_km / base_ohm,
        "x_pu": table.read_floats("x_ohm_per_km") * length_km / base_ohm,
        "shunt_from_pu": shunt_pu,
        "shunt_to_pu": shunt_pu,
        **_read_ratings(table, nameplate_mva, 1.0, vn_kv / buses.vn_kv[to_bus]),
        **compute_branch_status(
            table.read_bools("in_service", True),
            False,
            (buses.in_service[from_bus], buses.in_service[to_bus]),
            (from_open, to_open),
        ),
    }
    _validate_impedances(table, columns)
    return _expand_circuits(table, columns)


def _read_transformers(net: Net, table: ElementTable, buses: BusMap) -> TableColumns:
    terminals = read_transformer_terminals(table, buses)
    hv_bus, lv_bus = terminals["hv_bus"], terminals["lv_bus"]
    hv_open, lv_open = (buses.find_open_terminals(table, "t", end) for end in ("hv_bus", "lv_bus"))
    status = compute_branch_status(
        table.read_bools("in_service", True),
        True,
        (buses.in_service[hv_bus], buses.in_service[lv_bus]),
        (hv_open, lv_open),
    )
    columns = {
        **buses.connect_branches(hv_bus, lv_bus),
        "transformer": True,
        **compute_pi_model(net, table.name, terminals, buses.vn_kv),
        **_read_ratings(
            table,
            table.read_floats("sn_mva") * table.read_floats("df", 1.0),
            table.read_floats("vn_hv_kv") / buses.vn_kv[hv_bus],
            table.read_floats("vn_lv_kv") / buses.vn_kv[lv_bus],
        ),
        **status,
    }
    _validate_impedances(table, columns)
    return _expand_circuits(table, columns)


def _read_three_winding_transformers(net: Net, table: ElementTable, buses: BusMap) -> TableColumns:
    """Convert to star equivalents. The hv branch ends at the star point; the others start there."""
    terminals = read_transformer_terminals(table, buses)
    model = compute_pi_model(net, table.name, terminals, buses.vn_kv)
    count, windings = len(table), []
    for index, side in enumerate(WINDINGS):
        bus = terminals[f"{side}_bus"]
        is_open = buses.find_open_terminals(table, "t3", f"{side}_bus")
        voltage_ratio = table.read_floats(f"vn_{side}_kv") / buses.vn_kv[bus]
        terminal = bus, buses.in_service[bus], is_open, voltage_ratio
        star = buses.star_buses, np.ones(count, bool), np.zeros(count, bool), 0.0
        ends: Any = (terminal, star) if side == "hv" else (star, terminal)
        (from_bus, from_live, from_open, from_ratio), (to_bus, to_live, to_open, to_ratio) = ends
        enabled = table.read_bools("in_service", True)
        winding = {
            **table.read_identifiers(side),
            **buses.connect_branches(from_bus, to_bus),
            **{name: values[index * count : (index + 1) * count] for name, values in model.items()},
            **_read_ratings(table, table.read_floats(f"sn_{side}_mva"), from_ratio, to_ratio),
            **compute_branch_status(enabled, True, (from_live, to_live), (from_open, to_open)),
        }
        _validate_impedances(table, winding)
        windings.append(winding)
    columns: TableColumns = {
        name: np.concatenate([winding[name] for winding in windings]) for name in windings[0]
    }
    columns |= {name: columns[name].tolist() for name in ("ids", "names")}
    return columns | {"transformer": True, "source_index": np.tile(np.arange(count), 3)}


def _read_impedances(net: Net, table: ElementTable, buses: BusMap) -> TableColumns:
    from_bus, to_bus = buses.find_indices(table, "from_bus"), buses.find_indices(table, "to_bus")
    sn_mva = table.read_floats("sn_mva")
    table.raise_if_any(sn_mva <= 0, "sn_mva must be positive")
    base_ratio = net.sn_mva / sn_mva

    def read_complex(real: str, imaginary: str) -> np.ndarray:
        return table.read_floats(real, 0.0) + 1j * table.read_floats(imaginary, 0.0)

    z_pu = read_complex("rft_pu", "xft_pu") * base_ratio
    buses_in_service = buses.in_service[from_bus] & buses.in_service[to_bus]
    columns = {
        **table.read_identifiers(),
        **buses.connect_branches(from_bus, to_bus),
        "r_pu": z_pu.real,
        "x_pu": z_pu.imag,
        "asymmetry_pu": read_complex("rtf_pu", "xtf_pu") * base_ratio - z_pu,
        "shunt_from_pu": read_complex("gf_pu", "bf_pu") / base_ratio,
        "shunt_to_pu": read_complex("gt_pu", "bt_pu") / base_ratio,
        "rating_mva": sn_mva,
        "in_service": table.read_bools("in_service", True) & buses_in_service,
    }
    _validate_impedances(table, columns)
    return columns


def _read_switches(net: Net, table: ElementTable, buses: BusMap) -> TableColumns:
    """Convert the bus-to-bus switches that have an impedance."""
    z_ohm = table.read_floats("z_ohm", 0.0)
    couplers = buses.couplers
    has_impedance = z_ohm[couplers.switch_indices] > 0
    indices, closed = couplers.switch_indices[has_impedance], couplers.closed[has_impedance]
    from_bus, to_bus = couplers.from_bus[has_impedance], couplers.to_bus[has_impedance]
    vn_kv = buses.vn_kv[from_bus]
    x_pu = z_ohm[indices] * net.sn_mva / vn_kv**2 / np.hypot(1, _SWITCH_RX_RATIO)
    rating_mva = np.sqrt(3) * vn_kv * table.read_floats("in_ka", np.inf)[indices]
    return {
        "ids": build_ids("switch", table.frame.index[indices]),
        "source_index": indices,
        **buses.connect_branches(from_bus, to_bus),
        "r_pu": x_pu * _SWITCH_RX_RATIO,
        "x_pu": x_pu,
        "rating_mva": np.where(rating_mva > 0, rating_mva, np.inf),
        "by_current": True,
        "in_service": closed,
    }


def _read_xward_branches(net: Net, table: ElementTable, buses: BusMap) -> TableColumns:
    connection = buses.read_connection(table)
    base_ohm = buses.vn_kv[buses.xward_buses] ** 2 / net.sn_mva
    columns = {
        "ids": build_ids("xward_branch", table.frame.index),
        **buses.connect_branches(connection["terminal"], buses.xward_buses),
        "r_pu": table.read_floats("r_ohm") / base_ohm,
        "x_pu": table.read_floats("x_ohm") / base_ohm,
        "in_service": connection["in_service"],
    }
    _validate_impedances(table, columns)
    return columns


def _read_series_compensators(net: Net, table: ElementTable, buses: BusMap) -> TableColumns:
    """Convert each TCSC at its stored firing angle, so that the grid has the net's islands."""
    from_bus, to_bus = (buses.find_indices(table, end) for end in _LINE_ENDS)
    angle_rad = np.radians(table.read_floats("thyristor_firing_angle_degree"))
    conduction = (2 * (np.pi - angle_rad) + np.sin(2 * angle_rad)) / np.pi
    x_ohm = 1 / (conduction / table.read_floats("x_l_ohm") + 1 / table.read_floats("x_cvar_ohm"))
    buses_in_service = buses.in_service[from_bus] & buses.in_service[to_bus]
    return {
        **table.read_identifiers(),
        **buses.connect_branches(from_bus, to_bus),
        "x_pu": x_ohm * net.sn_mva / buses.vn_kv[from_bus] ** 2,
        "in_service": table.read_bools("in_service", True) & buses_in_service,
    }


_READERS: dict[str, Callable[[Net, ElementTable, BusMap], TableColumns]] = {
    "line": _read_lines,
    "trafo": _read_transformers,
    "trafo3w": _read_three_winding_transformers,
    "impedance": _read_impedances,
    "switch": _read_switches,
    "xward": _read_xward_branches,
    "tcsc": _read_series_compensators,
}
BRANCH_TABLES = tuple(_READERS)


def read_transformer_terminals(table: ElementTable, buses: BusMap) -> TableColumns:
    """Return the `overrides` of `compute_transformer_model` for one circuit of each transformer."""
    sides = WINDINGS if table.name == "trafo3w" else ("hv", "lv")
    terminals = {f"{side}_bus": buses.find_indices(table, f"{side}_bus") for side in sides}
    return terminals | ({"star": buses.star_buses} if table.name == "trafo3w" else {"parallel": 1})


def compute_pi_model(
    net: Net, table_name: str, overrides: TableColumns, vn_kv: Floats
) -> TableColumns:
    """Call `compute_transformer_model`, and convert its exceptions to `InputError`."""
    try:
        return compute_transformer_model(net, table_name, overrides, vn_kv)
    except (UserWarning, ValueError, KeyError, TypeError, AttributeError, ArithmeticError) as error:
        raise InputError(f"pandapower cannot model the table {table_name}: {error}") from None


def _read_ratings(
    table: ElementTable, nameplate_mva: Floats, from_ratio: Floats | float, to_ratio: Floats | float
) -> TableColumns:
    """Return the limit columns. As in pandapower, loading is a percentage of `nameplate_mva`.

    `from_ratio` and `to_ratio` are the rated voltage over the bus voltage, or 0 to ignore a side.
    """
    normal_fraction = table.read_floats("max_loading_percent", 100.0) / 100
    emergency_fraction = table.read_floats("max_loading_percent_nminus1", 0.0) / 100
    table.raise_if_any(
        (nameplate_mva < 0) | (normal_fraction < 0) | (emergency_fraction < 0),
        "a rating is negative",
    )
    nameplate_mva = np.where(nameplate_mva > 0, nameplate_mva, np.inf)
    # A limit of 0% is no limit, but runpp still reports the loading of the nameplate rating.
    is_unlimited = (normal_fraction == 0) & (emergency_fraction == 0)
    normal_fraction = np.where(is_unlimited, 1.0, normal_fraction)
    return {
        "rating_mva": nameplate_mva * np.where(normal_fraction > 0, normal_fraction, np.inf),
        "emergency_mva": nameplate_mva
        * np.where(emergency_fraction > 0, emergency_fraction, np.nan),
        "by_current": np.ones(len(table), bool),
        "loading_from": normal_fraction * from_ratio,
        "loading_to": normal_fraction * to_ratio,
        "allowed_percent": 100 * np.where(normal_fraction > 0, normal_fraction, 1.0),
        "monitored": table.read_bools("monitored", True) & ~is_unlimited,
        "outages_per_year": table.read_floats("outages_per_year", np.nan),
    }


def _validate_impedances(table: ElementTable, columns: TableColumns) -> None:
    z_pu = columns["r_pu"] + 1j * columns["x_pu"]
    total = z_pu + sum(columns.get(name, 0) for name in ("tap", "shift_deg", "shunt_from_pu"))
    table.raise_if_any(~np.isfinite(total), "the impedance or the tap ratio is not finite")
    energized = (
        columns["in_service"]
        | columns.get("from_connected", False)
        | columns.get("to_connected", False)
    )
    table.raise_if_any(
        energized & (z_pu == 0), "the impedance is 0; connect the buses with a switch instead"
    )


def _expand_circuits(table: ElementTable, columns: TableColumns) -> TableColumns:
    """Repeat `columns` for each parallel circuit, and add ids and names."""
    parallel = table.read_floats("parallel", 1.0)
    table.raise_if_any(
        (parallel < 1) | (parallel > _MAX_CIRCUITS) | (parallel % 1 != 0),
        f"parallel must be an integer from 1 to {_MAX_CIRCUITS}",
    )
    identifiers = table.read_identifiers()
    if (parallel == 1).all():
        return columns | identifiers
    circuit_counts = parallel.astype(int)
    source_index = np.repeat(np.arange(len(table)), circuit_counts)
    return {
        **{
            name: np.broadcast_to(values, len(table))[source_index]
            for name, values in columns.items()
        },
        "ids": [
            element_id if count == 1 else f"{element_id}#{circuit + 1}"
            for element_id, count in zip(identifiers["ids"], circuit_counts, strict=True)
            for circuit in range(count)
        ],
        "names": [identifiers["names"][index] for index in source_index],
        "source_index": source_index,
    }
