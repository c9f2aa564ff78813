"""Selects the models and parameters of each unit from the settings, the DYR file and the grid.

The result is independent of the operating point.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from gridplug import Grid, InputError
from gridplug.dynamics.parameters import DEFAULT_DROOP_PU, DEFAULT_INERTIA_S, select_models
from gridplug.io.cases.psse_dyr import format_unit_id
from gridplug_andes.dyr_mapping import read_dyr
from gridplug_andes.model_catalog import DyrModel, find_violated_requirement, get_parameter_specs

if TYPE_CHECKING:
    from gridplug.dynamics.settings import DynamicsSettings

_MACHINE_COMPONENTS = ("machine", "exciter", "governor")
_GAIN_PARAMETERS = {"IEEEG1": "K", "IEESGO": "K1"}
"""The reciprocal of droop, in the governors that have no parameter R."""
_MIN_SOURCE_REACTANCE_PU = 1e-5


@dataclass
class UnitDevice:
    """One model of one unit."""

    model: str
    unit: int
    parameters: dict[str, float]
    links: dict[str, int] = field(default_factory=dict)
    """The grid index of each bus, machine or `branch` that is not the unit's own."""
    is_from_file: bool = False
    assumptions: list[str] = field(default_factory=list)
    """Descriptions of the typical values in `parameters`."""


class UnitDevices:
    """The devices of all units. Raises `InputError` if the settings or the DYR file are invalid."""

    def __init__(self, grid: Grid, settings: "DynamicsSettings") -> None:
        self._grid = grid
        self._selections = select_models(settings, grid, get_parameter_specs)
        dyr = read_dyr(settings.data, grid) if settings.data else None
        self._records = dyr.units if dyr else {}
        self.synchronous = grid.units.synchronous.copy()
        """Whether each unit is a machine. A DYR record overrides the unit table."""
        for index, records in self._records.items():
            self.synchronous[index] = "machine" in records
        self._overridden = self._find_overridden_components(settings)
        self._ids_by_warning: dict[str, list[str]] = defaultdict(list)
        self.devices = [
            device
            for index, is_machine in enumerate(self.synchronous)
            for device in (self._build_machine if is_machine else self._build_converter)(index)
        ]
        self.notes = dyr.list_notes(grid) if dyr else []
        self.notes += [
            f"{dyr.file_name}: {warning}: {', '.join(unit_ids)}."
            for warning, unit_ids in self._ids_by_warning.items()
            if dyr
        ]

    def _find_overridden_components(self, settings: "DynamicsSettings") -> dict[int, set[str]]:
        overridden: dict[int, set[str]] = defaultdict(set)
        for unit_id, tables in settings.units.items():
            for index in self._grid.find_element(unit_id, "unit")[1]:
                overridden[index] = tables.model_fields_set
                is_machine = self.synchronous[index]
                valid = _MACHINE_COMPONENTS if is_machine else ("converter",)
                for component in sorted(tables.model_fields_set.difference(valid)):
                    raise InputError(
                        f'dynamics.units."{unit_id}".{component} has no effect, because the unit '
                        f"is {'a synchronous machine' if is_machine else 'not synchronous'}. Its "
                        "type comes from its DYR record, or from synchronous in [grid.units]."
                    )
        return overridden

    def _get_record(self, index: int, component: str) -> DyrModel | None:
        """Return the supported record of `component`, unless `[dynamics.units]` replaces it."""
        record = self._records.get(index, {}).get(component)
        return (
            record if record and record.model and component not in self._overridden[index] else None
        )

    def _build_device(self, index: int, component: str) -> UnitDevice | None:
        """Return the device from the file or the settings. The file may omit a controller."""
        if record := self._get_record(index, component):
            device = UnitDevice(
                str(record.model), index, dict(record.parameters), is_from_file=True
            )
            self._link_buses(device, record.ids)
            return device
        is_listed = index not in self._records or component in self._records[index]
        selection = self._selections[index].get(component)
        if not (
            selection and selection.model and (is_listed or component in self._overridden[index])
        ):
            return None
        if requirement := find_violated_requirement(selection.model, selection.parameters):
            unit_id = self._grid.units.ids[index]
            raise InputError(f"dynamics: in the {component} of {unit_id}, {requirement}.")
        device = UnitDevice(selection.model, index, selection.parameters)
        if selection.has_default_parameters:
            name = "grid-following converter" if device.model == "GFLFFR" else device.model
            device.assumptions.append(f"{name} parameters")
        return device

    def _add_warning(self, device: UnitDevice, warning: str) -> None:
        self._ids_by_warning[warning].append(self._grid.units.ids[device.unit])

    def _link_buses(self, device: UnitDevice, ids: dict[str, str]) -> None:
        for link in ("remote1", "remote2"):
            number = _format_bus_number(ids.get(f"{link}_id", "0"))
            if rows := self._grid.buses.rows.get(f"bus:{number}"):
                device.links[link] = rows[0]
            elif number != "0":
                self._add_warning(device, f"{device.model}'s remote bus is unknown, so it is local")
        ends = [_format_bus_number(ids.get(name, "0")) for name in ("from_id", "to_id")]
        if "0" not in ends:
            self._link_branch(device, ends, "".join(ids["circuit_id"].split()).lower())

    def _link_branch(self, device: UnitDevice, ends: list[str], circuit: str) -> None:
        grid = self._grid
        for branch_id, rows in grid.branches.rows.items():
            *numbers, name = branch_id.partition(":")[2].split("-")
            if name == circuit and numbers in (ends, ends[::-1]):
                near, far = (grid.buses.node[grid.buses.rows[f"bus:{end}"][0]] for end in ends)
                device.model = "REPCA1B"
                device.links |= {"branch": rows[0], "near": near, "far": far}
                return
        self._add_warning(device, "REPCA1's branch is unknown, so it measures the unit's output")

    def _build_machine(self, index: int) -> Iterator[UnitDevice]:
        units, machine = self._grid.units, self._build_device(index, "machine")
        assert machine is not None
        if units.inertia_s[index] > 0:
            machine.parameters["H"] = units.inertia_s[index]
        elif not machine.is_from_file:
            machine.parameters["H"] = DEFAULT_INERTIA_S
            machine.assumptions.insert(0, f"H = {DEFAULT_INERTIA_S:g} s")
        machine.parameters["divides_by_speed"] = float(machine.is_from_file)
        if machine.is_from_file and not np.isnan(source_pu := units.source_pu[index]):
            machine.parameters["ra"] = source_pu.real
            if machine.model == "GENCLS":
                machine.parameters["xd1"] = max(source_pu.imag, _MIN_SOURCE_REACTANCE_PU)
        yield machine
        if machine.model != "GENCLS" and (exciter := self._build_device(index, "exciter")):
            yield exciter
            if stabilizer := self._build_device(index, "stabilizer"):
                yield stabilizer
        if governor := self._build_device(index, "governor"):
            self._set_droop(governor)
            if governor.model == "IEEEG1" and (record := self._get_record(index, "governor")):
                self._link_second_shaft(governor, record.ids)
            yield governor

    def _set_droop(self, governor: UnitDevice) -> None:
        droop_pu = self._grid.units.droop_pu[governor.unit]
        if not droop_pu > 0:
            if governor.is_from_file:
                return
            record = self._records.get(governor.unit, {}).get("governor")
            droop_pu = record.parameters.get("R", 0.0) if record else 0.0
        if not droop_pu > 0:
            droop_pu = DEFAULT_DROOP_PU
            governor.assumptions.insert(0, f"{DEFAULT_DROOP_PU:.0%} droop")
        if gain_name := _GAIN_PARAMETERS.get(governor.model):
            governor.parameters[gain_name] = 1 / droop_pu
        else:
            governor.parameters["R"] = droop_pu

    def _link_second_shaft(self, governor: UnitDevice, ids: dict[str, str]) -> None:
        number = _format_bus_number(ids["bus_id"])
        rows = self._grid.units.rows.get(format_unit_id(number, ids["machine_id"]))
        if rows and self.synchronous[rows[0]]:
            governor.model, governor.links["machine2"] = "IEEEG1CC", rows[0]
        elif number != "0":
            self._add_warning(governor, "IEEEG1's second machine is unknown, so it has one shaft")

    def _build_converter(self, index: int) -> Iterator[UnitDevice]:
        units = self._grid.units
        droop_pu, inertia_s = np.nan_to_num([units.droop_pu[index], units.inertia_s[index]])
        has_response = droop_pu > 0 or inertia_s > 0 or not np.isnan(units.energy_mwh[index])
        if has_response and self._get_record(index, "converter"):
            self._overridden[index] = {"converter"}
            self._ids_by_warning[
                "droop_pu, inertia_s or energy_mwh is set, so the typical converter is used"
            ].append(units.ids[index])
        converter = self._build_device(index, "converter")
        assert converter is not None
        parameters = converter.parameters
        if converter.model == "REGFMA1":
            parameters |= {"mp": droop_pu or DEFAULT_DROOP_PU, "H": inertia_s}
            if not droop_pu:
                converter.assumptions.append(f"{DEFAULT_DROOP_PU:.0%} droop")
        elif converter.model == "GFLFFR" and has_response:
            parameters |= {"p_gain": 1 / droop_pu if droop_pu else 0.0, "H": inertia_s}
        elif converter.model == "GFLFFR":
            converter.model = "GFL"
        yield converter
        if converter.is_from_file:
            for component in ("electrical controller", "plant controller"):
                if controller := self._build_device(index, component):
                    yield controller


def _format_bus_number(text: str) -> str:
    """Normalize a bus number that may be written as a real, such as "101.0"."""
    return text.partition(".")[0].lstrip("+-0") or "0"
