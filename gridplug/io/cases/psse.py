"""PSS/E RAW files."""

from pathlib import Path

import numpy as np

from gridplug.grid import Branches, Buses, Costs, Grid, Loads, Units
from gridplug.grid.switching import sum_shunt_demand
from gridplug.io.cases.case import Case
from gridplug.io.cases.psse_branches import convert_branches
from gridplug.io.cases.psse_injections import convert_loads, convert_units
from gridplug.io.cases.psse_records import ISOLATED_BUS, RawFile, Row, transpose_rows
from gridplug.io.cases.psse_shunts import convert_shunts
from gridplug.io.cases.psse_taps import convert_tap_changers
from gridplug.io.cases.table_builder import concatenate_tables
from gridplug.powerflow.diagnostics import compare_with_stored, recover_shunt_set_points


def read_raw(path: Path) -> Case:
    """Read a RAW file. The first note compares its power flow with the stored voltages."""
    raw = RawFile(path)
    buses = _convert_buses(raw)
    branches, star_buses, windings = convert_branches(raw)
    units = convert_units(raw)
    grid = Grid(
        name=path.stem,
        base_mva=raw.base_mva,
        f_hz=raw.header["BASFRQ"] or 60.0,
        buses=concatenate_tables(Buses, transpose_rows(buses, star_buses)),
        branches=concatenate_tables(Branches, transpose_rows(branches)),
        units=concatenate_tables(
            Units, transpose_rows(units), costs=Costs.from_curves([None] * len(units))
        ),
        loads=concatenate_tables(Loads, transpose_rows(convert_loads(raw))),
        shunts=convert_shunts(raw),
        taps=convert_tap_changers(raw, windings),
    )
    if not (grid.units.in_service & grid.units.can_energize).any():
        raise raw.build_error("the case has no machine in service")
    grid, shunt_ids = recover_shunt_set_points(sum_shunt_demand(grid))
    for shunt_id in shunt_ids:
        raw.add_note(
            "the continuous shunt regulates to its stored voltage, because the solved case has it "
            "outside VSWLO to VSWHI with range left",
            shunt_id,
        )
    return Case(grid, notes=(f"{path.name}: {compare_with_stored(grid).text}", *raw.list_notes()))


def _convert_buses(raw: RawFile) -> list[Row]:
    for bus in raw.buses:
        if bus["IDE"] not in (1, 2, 3, 4):
            raise raw.build_error(f"IDE is {bus['IDE']}; it must be 1, 2, 3 or 4", bus)
    return [
        {
            "ids": raw.register_id(bus, "bus", bus["I"]),
            "names": bus["NAME"],
            "vn_kv": bus["BASKV"] or 1.0,
            "vm_start_pu": bus["VM"],
            "va_start_deg": bus["VA"],
            "vm_min_pu": bus["NVLO"],
            "vm_max_pu": bus["NVHI"],
            "emergency_min_pu": bus["EVLO"] or np.nan,
            "emergency_max_pu": bus["EVHI"] or np.nan,
            "in_service": bus["IDE"] != ISOLATED_BUS,
            "area": bus["AREA"],
            "zone": bus["ZONE"],
            "owner": bus["OWNER"],
        }
        for bus in raw.buses
    ]
