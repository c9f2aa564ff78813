"""Applies `ControlChanges` to a user's ANDES system."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gridplug.common.arrays import Floats
from gridplug.common.text import suggest_name
from gridplug.contract.control_changes import ControlChanges
from gridplug.errors import IneffectiveActionError, UnknownElementError
from gridplug_andes.machines import Machines
from gridplug_andes.private_api import System

TAP_STEP_PU = 0.00625
"""ANDES stores only a ratio, so a transformer gets the usual tap changer around its initial one."""
MAX_TAP_POSITION = 16

# The coefficients in each load model's equations. They do not include a PQ's `p0` and `q0`.
_LOAD_COEFFICIENTS = {
    "PQ": ("Ppf", "Qpf", "Ipeq", "Iqeq", "Req", "Xeq"),
    "ZIP": ("pp0", "pi0", "pz0", "qp0", "qi0", "qz0"),
    "FLoad": ("pv0", "qv0"),
}
_ID_PREFIXES = {
    "SynGen": "gen",
    "RenGen": "gen",
    "DG": "gen",
    "Line": "line",
    "PQ": "load",
    "Shunt": "shunt",
}
_UNIT_GROUPS = ("SynGen", "RenGen", "DG")


class AttachedSystemControls:
    """Implements `WindowControls`. An id is a prefix such as `gen:` and the ANDES `idx`."""

    def __init__(self, system: System, machines: Machines) -> None:
        self._system, self._machines = system, machines
        self._served_fraction = np.ones(system.PQ.n)
        self._unshed_coefficients: dict[tuple[str, str], Floats] = {}
        self._initial_values: dict[tuple[str, str, object], float] = {}
        self._initial_vm_pu = np.array(system.Bus.v.v)
        self._devices = {
            group: {f"{prefix}:{idx}": idx for idx in getattr(system, group).uid}
            for group, prefix in _ID_PREFIXES.items()
        }
        self.has_pending_changes = False
        """Set by every change. The integration loop clears it when it handles the event."""
        self.has_tripped_machine = False

    def apply_changes(self, changes: ControlChanges) -> None:
        """Apply `changes` at the current time. Opening a load scales it to zero."""
        system, base_mva = self._system, self._system.config.mva
        if changes.load_factors is not None:
            self._scale_loads(changes.load_factors)
        for element in changes.opened:
            group, idx = self._find_device(element, (*_UNIT_GROUPS, "Line", "PQ"))
            if group == "PQ":
                self._scale_loads(1.0 * (np.arange(system.PQ.n) != system.PQ.idx2uid(idx)))
            else:
                system.set_status(group, idx, 0)
                self.has_tripped_machine |= group == "SynGen"
        for element in changes.closed:
            self._close_line(element)
        for element, p_mw in changes.set_points_mw.items():
            group, idx = self._find_running_unit(element)
            if group != "SynGen":
                self._set_converter_power(element, group, idx, "p", p_mw / base_mva)
            elif not self._machines.try_set_power_reference(self._machines.idx.index(idx), p_mw):
                raise IneffectiveActionError(
                    f"cannot set the output of {element}: it has no governor"
                )
        for element, q_mvar in changes.reactive_set_points_mvar.items():
            self._set_converter_power(
                element, *self._find_running_unit(element), "q", q_mvar / base_mva
            )
        for element, vm_pu in changes.voltage_set_points_pu.items():
            self._set_voltage(element, vm_pu)
        for element, position in changes.tap_positions.items():
            self._set_tap(element, position)
        for element, step in changes.shunt_steps.items():
            group, idx = self._find_device(element, ("Shunt",))
            if step not in (0, 1):
                raise IneffectiveActionError(
                    f"cannot set {element} to step {step:g}: its range is 0 to 1"
                )
            system.set_status(group, idx, int(step))
        self.has_pending_changes = True

    def _find_device(self, element: str, groups: Sequence[str]) -> tuple[str, Any]:
        """Return the ANDES group and `idx` of `element`, or raise `UnknownElementError`."""
        for group in groups:
            if element in self._devices[group]:
                return group, self._devices[group][element]
        valid_ids = [valid for group in groups for valid in self._devices[group]]
        prefixes = " or ".join(dict.fromkeys(_ID_PREFIXES[group] for group in groups))
        raise UnknownElementError(
            f"The ANDES system has no {prefixes} '{element}'.{suggest_name(element, valid_ids)}"
        )

    def _find_running_unit(self, element: str) -> tuple[str, Any]:
        group, idx = self._find_device(element, _UNIT_GROUPS)
        if not self._system.groups[group].get("ue", idx):
            raise IneffectiveActionError(f"cannot control {element}: it is tripped or offline")
        return group, idx

    def _find_controller(self, group: str, link: str, idx: Any) -> tuple[Any, int] | None:
        """Return the model and position of the running device in `group` whose `link` is `idx`."""
        for model in self._system.groups[group].models.values():
            for uid in range(model.n):
                if getattr(model, link).v[uid] == idx and model.ue.v[uid]:
                    return model, uid
        return None

    def _get_initial_value(self, model: Any, name: str, uid: int) -> float:
        """Return a device's parameter as it was before the first action on it."""
        key = model.class_name, name, uid
        return self._initial_values.setdefault(key, float(getattr(model, name).v[uid]))

    def _set_voltage(self, element: str, vm_pu: float) -> None:
        group, idx = self._find_running_unit(element)
        exciter = self._find_controller("Exciter", "syn", idx) if group == "SynGen" else None
        if exciter is None:
            raise IneffectiveActionError(f"cannot set the voltage of {element}: it has no exciter")
        model, uid = exciter
        change_pu = vm_pu - self._initial_vm_pu[self._system.Bus.idx2uid(model.bus.v[uid])]
        model.vref0.v[uid] = self._get_initial_value(model, "vref0", uid) + change_pu

    def _set_converter_power(
        self, element: str, group: str, idx: Any, quantity: str, power_pu: float
    ) -> None:
        """Set the reference of `quantity`, "p" or "q", to `power_pu` on the system base."""
        if group == "SynGen":
            raise IneffectiveActionError(
                f"cannot set the reactive power of {element}: it is a synchronous machine. "
                "Use SetVoltage."
            )
        try:
            self._system.groups[group].set_setpoint(self._system, idx, f"{quantity}ref", power_pu)
        except KeyError:
            raise IneffectiveActionError(
                f"cannot control {element}: its ANDES models have no set-point {quantity}ref"
            ) from None

    def _close_line(self, element: str) -> None:
        line, idx = self._system.Line, self._find_device(element, ("Line",))[1]
        self._system.set_status("Line", idx, 1)
        # ANDES zeroes the series admittance of a line that is open at initialization.
        uid = line.idx2uid(idx)
        if not line.yhk.v[uid]:
            line.yhk.v[uid] = y_pu = 1 / complex(line.r.v[uid] + 1e-8, line.x.v[uid] + 1e-8)
            line.ghk.v[uid], line.bhk.v[uid] = y_pu.real, y_pu.imag

    def _set_tap(self, element: str, position: float) -> None:
        line = self._system.Line
        uid = line.idx2uid(self._find_device(element, ("Line",))[1])
        initial_ratio = self._get_initial_value(line, "tap", uid)
        if not line.trans.v[uid] and initial_ratio == 1 and line.Vn1.v[uid] == line.Vn2.v[uid]:
            raise IneffectiveActionError(
                f"cannot set the tap of {element}: it is not a transformer"
            )
        if abs(position) > MAX_TAP_POSITION:
            raise IneffectiveActionError(
                f"cannot set the tap of {element} to {position:g}: "
                f"its range is {-MAX_TAP_POSITION} to {MAX_TAP_POSITION}"
            )
        line.tap.v[uid] = ratio = initial_ratio + position * TAP_STEP_PU
        line.itap.v[uid], line.itap2.v[uid] = 1 / ratio, 1 / ratio**2

    def _scale_loads(self, factors: Floats) -> None:
        served_fraction = self._served_fraction * factors
        for model_name, coefficient_names in _LOAD_COEFFICIENTS.items():
            model = self._system.models[model_name]
            if not model.n:
                continue
            indices = self._system.PQ.idx2uid(model.idx.v if model_name == "PQ" else model.pq.v)
            previous_fraction = self._served_fraction[indices]
            for name in coefficient_names:
                # Derive the unshed values again, because the user's events may have changed them.
                values = getattr(model, name).v
                unshed = self._unshed_coefficients.setdefault((model_name, name), values.copy())
                np.divide(values, previous_fraction, out=unshed, where=previous_fraction != 0)
                values[:] = unshed * served_fraction[indices]
        self._served_fraction = served_fraction
