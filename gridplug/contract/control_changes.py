"""`ControlChanges`: the form in which backends receive actions, and the conversion to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gridplug.common.arrays import Bools, Floats
from gridplug.common.text import suggest_name
from gridplug.contract.actions import (
    Action,
    Close,
    Restore,
    SetPoint,
    SetReactivePower,
    SetShunt,
    SetTap,
    SetVoltage,
    ShedLoad,
    Trip,
)
from gridplug.contract.disturbances import LoadStep
from gridplug.errors import InputError, UnknownElementError
from gridplug.grid.model import normalize_id

ActionRecord = dict[str, object]


class ConnectedLoads(NamedTuple):
    """The loads at the instant of an action."""

    ids: Sequence[str]
    p_mw: Floats
    fixed: Bools | None = None
    """Loads that `ShedLoad` skips unless it names them."""


@dataclass(frozen=True)
class ControlChanges:
    """What one action changes, keyed by element id. A backend applies it in `apply_changes`."""

    load_factors: Floats | None = None
    """A factor on the present value of each load, in the order of `ConnectedLoads.ids`."""
    changes_demand: bool = False
    """Whether `load_factors` is a change of demand, as opposed to unserved load."""
    opened: tuple[str, ...] = ()
    """The units, branches and switches to disconnect."""
    closed: tuple[str, ...] = ()
    """The branches and switches to close."""
    set_points_mw: Mapping[str, float] = field(default_factory=dict)
    voltage_set_points_pu: Mapping[str, float] = field(default_factory=dict)
    reactive_set_points_mvar: Mapping[str, float] = field(default_factory=dict)
    tap_positions: Mapping[str, float] = field(default_factory=dict)
    shunt_steps: Mapping[str, float] = field(default_factory=dict)
    restored: tuple[str, ...] = ()
    """Element ids, "loads" or "all". It takes effect in the next step, never inside a window."""


def convert_action(
    action: Action | LoadStep, loads: ConnectedLoads | None
) -> tuple[ControlChanges, ActionRecord]:
    """Return the changes that `action` makes, and its record in `INSTANCE/actions`.

    `loads` is None for a recording, where the amount of shed load is unknown.
    """
    match action:
        case ShedLoad():
            record = _build_record("shed", " ".join(action.loads or ["loads"]), mw=np.nan)
            if loads is None:
                return ControlChanges(), record
            selected = _select_loads(loads, action.loads)
            fraction = action.fraction
            if fraction is None:
                fraction = min((action.mw or 0.0) / max(loads.p_mw[selected].sum(), 1e-12), 1.0)
            factors = np.where(selected, 1.0 - fraction, 1.0)
            return ControlChanges(factors), record | {"mw": float(loads.p_mw @ (1 - factors))}
        case LoadStep(element, mw):
            assert loads is not None
            selected = _select_loads(loads, None if element == "loads" else [element])
            if not (total_mw := loads.p_mw[selected].sum()) > max(-mw - 1e-9, 0.0):
                raise InputError(f"a load step of {mw:g} MW exceeds {element} at {total_mw:g} MW")
            factors = np.where(selected, 1.0 + mw / total_mw, 1.0)
            changes = ControlChanges(factors, changes_demand=True)
            return changes, _build_record("load_step", element, mw=mw)
        case Trip(element):
            changes = ControlChanges(opened=(element,))
            if loads and (element in loads.ids or normalize_id(element) in loads.ids):
                load_id = element if element in loads.ids else normalize_id(element)
                changes = ControlChanges(np.array([other != load_id for other in loads.ids], float))
            return changes, _build_record("trip", element)
        case Close(element):
            return ControlChanges(closed=(element,)), _build_record("close", element)
        case Restore(element):
            return ControlChanges(restored=(element,)), _build_record("restore", element)
        case SetPoint(element, p_mw):
            changes = ControlChanges(set_points_mw={element: p_mw})
            return changes, _build_record("set_point", element, mw=p_mw)
        case SetVoltage(element, vm_pu):
            changes = ControlChanges(voltage_set_points_pu={element: vm_pu})
            return changes, _build_record("set_voltage", element, value=vm_pu)
        case SetReactivePower(element, q_mvar):
            changes = ControlChanges(reactive_set_points_mvar={element: q_mvar})
            return changes, _build_record("set_reactive_power", element, value=q_mvar)
        case SetTap(element, position):
            changes = ControlChanges(tap_positions={element: position})
            return changes, _build_record("set_tap", element, value=position)
        case SetShunt(element, step):
            changes = ControlChanges(shunt_steps={element: step})
            return changes, _build_record("set_shunt", element, value=step)


def _build_record(name: str, element: str, **values: float) -> ActionRecord:
    return {"action": name, "element": element, "mw": None, **values}


def _select_loads(loads: ConnectedLoads, load_ids: Sequence[str] | None) -> Bools:
    """Select the loads with positive demand among `load_ids`, or among all that are not fixed."""
    selected = loads.p_mw > 0
    if load_ids is not None:
        for unknown_id in set(load_ids).difference(loads.ids):
            raise UnknownElementError(
                f"there is no load '{unknown_id}'.{suggest_name(unknown_id, loads.ids)}"
            )
        selected &= np.isin(loads.ids, list(load_ids))
    elif loads.fixed is not None:
        selected &= ~loads.fixed
    return selected
