"""Conversion of the machines, DC terminals, compensators and loads of a RAW file."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from gridplug.io.cases.psse_dc_lines import convert_lcc_terminals, convert_vsc_terminals
from gridplug.io.cases.psse_parser import Record
from gridplug.io.cases.psse_records import PQ_BUS, SWING_BUS, RawFile, Row

_UNBOUNDED_LIMIT = 9999.0
_MIN_ZIP_TOTAL = 1e-6
"""The MW or Mvar of a load whose components cancel at 1 pu, so that they remain fractions of it."""
_UNIT_DEFAULTS: Row = {
    **dict.fromkeys(("p_mw", "p_min_mw", "p_max_mw", "q_mvar", "va_set_deg"), 0.0),
    **dict.fromkeys(("vm_set_pu", "sn_mva", "source_pu"), np.nan),
    **dict.fromkeys(("reference", "dispatchable", "renewable", "synchronous"), False),
    "q_min_mvar": -np.inf,
    "q_max_mvar": np.inf,
    "regulated_bus": -1,
    "reactive_percent": 100.0,
}


def convert_units(raw: RawFile) -> list[Row]:
    """Return the rows of `Units`. At each bus, machines have priority in voltage control."""
    units = list(_convert_machines(raw))
    regulated_buses = {
        unit["bus"] for unit in units if unit["in_service"] and unit["vm_set_pu"] > 0
    }
    for row in (*_convert_dc_terminals(raw), *_convert_compensators(raw)):
        unit = _UNIT_DEFAULTS | row
        unit |= {name: _parse_limit(unit[name]) for name in ("q_min_mvar", "q_max_mvar")}
        if unit["bus"] in regulated_buses:
            unit |= {"vm_set_pu": np.nan, "regulated_bus": -1}
        units.append(unit)
    return units


def _parse_limit(value: float) -> float:
    """Convert a limit of magnitude 9999 or more to an infinity of the same sign."""
    return value if abs(value) < _UNBOUNDED_LIMIT else math.copysign(np.inf, value)


def _compute_reactive_limits(record: Record) -> tuple[float, float]:
    """Return the limits in Mvar. WPF sets them if WMOD is 2, and fixes the output if it is 3."""
    if record["WMOD"] not in (2, 3):
        return _parse_limit(record["QB"]), _parse_limit(record["QT"])
    power_factor = record["WPF"] or 1.0
    q_mvar = record["PG"] * np.tan(np.arccos(min(abs(power_factor), 1.0)))
    if record["WMOD"] == 2:
        return -abs(q_mvar), abs(q_mvar)
    q_mvar *= np.sign(power_factor)
    return q_mvar, q_mvar


def _convert_machines(raw: RawFile) -> Iterator[Row]:
    buses_with_slack: set[int] = set()
    for record in raw.sections["generator"]:
        element_id = raw.register_id(record, "gen", record["I"], record["ID"])
        bus_index, p_mw, q_mvar = raw.find_bus(record), record["PG"], record["QG"]
        bus = raw.buses[bus_index]
        in_service = record["STAT"] > 0 and raw.is_connected(bus_index)
        renewable = record["WMOD"] > 0
        p_min_mw, p_max_mw = _parse_limit(record["PB"]), _parse_limit(record["PT"])
        if not np.isfinite(p_min_mw):
            p_min_mw = min(p_mw, 0.0)
        if in_service and not p_min_mw <= p_mw <= p_max_mw:
            raw.add_note("PB and PT are widened to include PG", element_id)
            p_min_mw, p_max_mw = min(p_min_mw, p_mw), max(p_max_mw, p_mw)
        if renewable:  # The available power of a wind or solar unit is its present output.
            p_min_mw, p_max_mw = min(p_mw, 0.0), max(p_mw, 0.0)
        q_min_mvar, q_max_mvar = _compute_reactive_limits(record)
        if q_min_mvar > q_max_mvar:
            cause = f"{element_id} has QB = {q_min_mvar:g} above QT = {q_max_mvar:g}"
            raise raw.build_error(cause, record)

        is_reference = in_service and bus["IDE"] == SWING_BUS and bus_index not in buses_with_slack
        if is_reference:
            buses_with_slack.add(bus_index)
        vm_set_pu, regulated_bus = record["VS"], -1
        if bus["IDE"] == SWING_BUS:
            vm_set_pu = bus["VM"]  # PSS/E ignores VS at a swing bus.
        elif q_min_mvar == q_max_mvar:
            vm_set_pu, q_mvar = np.nan, q_min_mvar
        elif bus["IDE"] == PQ_BUS:
            vm_set_pu = np.nan
        else:
            regulated_bus = raw.find_remote_bus(record, "IREG", bus_index)
        if in_service and vm_set_pu <= 0:
            cause = f"{element_id} has a voltage set-point of {vm_set_pu:g} pu; it must be positive"
            raise raw.build_error(cause, record)
        if record["XT"]:
            raw.add_note("the step-up transformer in the machine record is ignored", element_id)
        yield _UNIT_DEFAULTS | {
            "ids": element_id,
            "bus": bus_index,
            "in_service": in_service,
            "p_mw": p_mw,
            "p_min_mw": p_min_mw,
            "p_max_mw": p_max_mw,
            "q_mvar": q_mvar,
            "q_min_mvar": q_min_mvar,
            "q_max_mvar": q_max_mvar,
            "vm_set_pu": vm_set_pu,
            "regulated_bus": regulated_bus,
            "reactive_percent": record["RMPCT"],
            "reference": is_reference,
            "va_set_deg": bus["VA"],
            "dispatchable": True,
            "renewable": renewable,
            "synchronous": not renewable,
            "sn_mva": record["MBASE"] if record["MBASE"] > 0 else raw.base_mva,
            "source_pu": complex(record["ZR"], record["ZX"]),
        }


def _convert_dc_terminals(raw: RawFile) -> Iterator[Row]:
    circuit_counts: dict[tuple[int, ...], int] = defaultdict(int)
    for section, bus_field, convert_terminals in (
        ("two-terminal DC", "IP", convert_lcc_terminals),
        ("VSC DC", "IBUS", convert_vsc_terminals),
    ):
        for record in raw.sections[section]:
            numbers = tuple(converter[bus_field] for converter in record["converters"])
            buses = [raw.find_bus(converter, bus_field) for converter in record["converters"]]
            circuit_counts[numbers] += 1
            element_id = raw.register_id(record, "dcline", *numbers, circuit_counts[numbers])
            raw.add_note(
                "the DC line is fixed at its scheduled power, without its controls", element_id
            )
            terminals = convert_terminals(raw, record, buses)
            for end, bus, terminal in zip(("from", "to"), buses, terminals, strict=True):
                yield terminal | {
                    **dict.fromkeys(("p_min_mw", "p_max_mw"), terminal["p_mw"]),
                    "ids": f"{element_id}#{end}",
                    "bus": bus,
                    "in_service": terminal["in_service"] and raw.is_connected(*buses),
                }


def _convert_compensators(raw: RawFile) -> Iterator[Row]:
    for record in raw.sections["FACTS"]:
        element_id = raw.register_id(record, "facts", record["I"], record["NAME"])
        if record["TERMINAL"]:
            raw.add_note("the series FACTS device is omitted", element_id)
            continue
        bus = raw.find_bus(record)
        yield {
            "ids": element_id,
            "bus": bus,
            "in_service": record["MODE"] > 0 and raw.is_connected(bus),
            "vm_set_pu": record["VSET"],
            "regulated_bus": raw.find_remote_bus(record, "REMOT", bus),
            "reactive_percent": record["RMPCT"],
            "q_min_mvar": -record["SHMX"],
            "q_max_mvar": record["SHMX"],
        }


def convert_loads(raw: RawFile) -> list[Row]:
    """Return the rows of `Loads`."""
    loads = []
    for record in raw.sections["load"]:
        element_id = raw.register_id(record, "load", record["I"], record["ID"])
        p_mw, q_mvar = record["PL"], record["QL"]
        if record["DGENM"] and (record["DGENP"] or record["DGENQ"]):
            raw.add_note("distributed generation is subtracted from the load", element_id)
            p_mw, q_mvar = p_mw - record["DGENP"], q_mvar - record["DGENQ"]
        p_mw, *p_fractions = _split_zip_components(p_mw, record["IPL"], record["YP"])
        # YQ is an admittance, so it is negative for an inductive load.
        q_mvar, *q_fractions = _split_zip_components(q_mvar, record["IQ"], -record["YQ"])
        bus = raw.find_bus(record)
        loads.append(
            {
                "ids": element_id,
                "bus": bus,
                "p_mw": p_mw,
                "q_mvar": q_mvar,
                "in_service": record["STAT"] > 0 and raw.is_connected(bus),
                "fixed": record["SCALE"] == 0,
                "current_fraction": complex(p_fractions[0], q_fractions[0]),
                "impedance_fraction": complex(p_fractions[1], q_fractions[1]),
            }
        )
    if loads and all(load["fixed"] for load in loads):
        text = "SCALE is 0 for every load, so load_scale and an unnamed ShedLoad skip them"
        for load in loads:
            raw.add_note(text, load["ids"])
    return loads


def _split_zip_components(power: float, current: float, impedance: float) -> tuple[float, ...]:
    """Return the total at 1 pu, and its constant-current and constant-impedance fractions."""
    total = power + current + impedance
    if not (current or impedance):
        return total, 0.0, 0.0
    total = total if abs(total) >= _MIN_ZIP_TOTAL else _MIN_ZIP_TOTAL
    return total, current / total, impedance / total
