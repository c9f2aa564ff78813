"""Conversion of the shunts of a pandapower net, and of the shunt part of its wards."""

from typing import NamedTuple

import numpy as np

from gridplug import InputError
from gridplug.common.arrays import Complexes, Floats
from gridplug.grid.control_tables import Shunts, tabulate_steps
from gridplug_pandapower.conversion.element_table import BusMap, ElementTable
from gridplug_pandapower.private_api import Net

SHUNT_TABLES = ("shunt", "ward", "xward")
_MAX_STEP = 10_000


class _StepTable(NamedTuple):
    step: Floats
    demand_mva: Complexes


def read_shunts(net: Net, table: ElementTable, buses: BusMap) -> Shunts | Complexes:
    """Convert the shunt table. For wards, return the MVA that they consume at 1 pu, by bus."""
    connection = buses.read_connection(table)
    if table.name != "shunt":
        total_mva = np.zeros(len(buses.vn_kv), complex)
        demand_mva = table.read_floats("pz_mw") + 1j * table.read_floats("qz_mvar")
        np.add.at(total_mva, connection["terminal"], demand_mva * connection["in_service"])
        return total_mva
    step = table.read_floats("step", 1.0)
    max_step = np.maximum(table.read_floats("max_step", 1.0), np.maximum(step, 0.0))
    table.raise_if_any(max_step > _MAX_STEP, f"step or max_step is above {_MAX_STEP}")
    step_mva = table.read_floats("p_mw", 0.0) + 1j * table.read_floats("q_mvar")
    steps = tabulate_steps(max_step)
    levels_mva = steps * step_mva[:, None]
    for index in np.flatnonzero(table.read_bools("step_dependency_table")).tolist():
        levels_mva[index] = np.interp(steps[index], *_read_step_table(net, table, index))
        step_mva[index] = levels_mva[index, -1] / max(steps[index, -1], 1)
    vn_kv = buses.vn_kv[connection["terminal"]]
    factor = (vn_kv / table.read_floats("vn_kv", vn_kv)) ** 2
    identifiers = table.read_identifiers()
    return Shunts(
        ids=identifiers["ids"],
        names=tuple(identifiers["names"]) if any(identifiers["names"]) else (),
        **connection,
        p_mw=step_mva.real * factor,
        q_mvar=step_mva.imag * factor,
        levels_mw=levels_mva.real * factor[:, None],
        levels_mvar=levels_mva.imag * factor[:, None],
        step=step,
        max_step=max_step,
    )


def _read_step_table(net: Net, shunts: ElementTable, index: int) -> _StepTable:
    """Return the characteristic of the shunt at `index`. Step 0 is off, unless it is listed."""
    demand_by_step: dict[float, complex] = {}
    if "shunt_characteristic_table" in net:
        table = ElementTable(net, "shunt_characteristic_table")
        characteristic = shunts.read_floats("id_characteristic_table", -1)[index]
        selected = table.read_floats("id_characteristic") == characteristic
        demand_mva = table.read_floats("p_mw", 0.0) + 1j * table.read_floats("q_mvar", 0.0)
        demand_by_step.update(
            zip(table.read_floats("step")[selected], demand_mva[selected], strict=True)
        )
    demand_by_step.setdefault(0.0, 0j)
    if (step := shunts.read_floats("step", 1.0)[index]) not in demand_by_step:
        raise InputError(
            f"shunt:{shunts.frame.index[index]}: shunt_characteristic_table has no step {step:g}."
        )
    return _StepTable(*map(np.array, zip(*sorted(demand_by_step.items()), strict=True)))
