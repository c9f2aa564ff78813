"""Rejects actions that cannot take effect, and applies the others to `AppliedControls`."""

from collections.abc import Sequence

import numpy as np

from gridplug.common.arrays import Floats
from gridplug.contract.actions import Action
from gridplug.contract.control_changes import (
    ActionRecord,
    ConnectedLoads,
    ControlChanges,
    convert_action,
)
from gridplug.contract.disturbances import LoadStep
from gridplug.errors import IneffectiveActionError
from gridplug.grid import State
from gridplug.grid.network_controls import (
    validate_closing,
    validate_shunt_step,
    validate_tap_position,
)
from gridplug.grid.switching import list_branch_switch_ids
from gridplug.powerflow.settings import PowerFlowSettings
from gridplug.simulation.applied_controls import AppliedControls, resolve_ids


def apply_actions(
    actions: Sequence[Action | LoadStep],
    controls: AppliedControls,
    state: State,
    load_mw: Floats,
    settings: PowerFlowSettings | None,
) -> tuple[list[ActionRecord], Floats]:
    """Validate `actions` in order, and add them to `controls`.

    `load_mw` is the connected load. Returns each action's record, and the load that remains.
    With `settings` of None, the ids are the only thing that is validated.
    """
    grid, records = state.grid, []
    for action in actions:
        loads = ConnectedLoads(grid.loads.ids, load_mw, grid.loads.fixed)
        changes, record = convert_action(action, loads)
        if settings:
            validate_changes(changes, state, controls)
            _validate_power_flow(changes, state, settings)
        controls.apply_changes(changes, grid, loads.ids)
        if changes.load_factors is not None:
            load_mw = load_mw * changes.load_factors
        records.append(record)
    return records, load_mw


def validate_changes(changes: ControlChanges, state: State, controls: AppliedControls) -> None:
    """Raise `IneffectiveActionError` if `changes` cannot affect `state` under `controls`.

    Repeating an action whose effect already holds is valid.
    """
    grid, units = state.grid, state.grid.units
    for element in changes.opened:
        if _is_out_in_case(element, state, controls):
            raise IneffectiveActionError(f"cannot trip {element}: it is out of service in the case")
    for element in changes.restored:
        if element not in ("all", "loads") and _is_out_in_case(element, state, controls):
            is_switchable = grid.find_element(element)[0] in ("branch", "switch")
            raise IneffectiveActionError(
                f"cannot restore {element}: it is out of service in the case, and no action "
                f"changed it.{' Use Close.' if is_switchable else ''}"
            )
    for element in changes.closed:
        if controls.outaged_ids.intersection(resolve_ids(grid, element, "branch", "switch")):
            raise IneffectiveActionError(f"cannot close {element}: it is in a planned outage")
        validate_closing(grid, element)
    for unit in changes.set_points_mw:
        if not units.dispatchable[_find_running_unit(unit, state, controls)]:
            raise IneffectiveActionError(
                f"cannot set the output of {unit}: it is not dispatchable. Set `dispatchable` and "
                "its limits in [grid.units], or `controllable` in the pandapower net."
            )
    for unit in changes.voltage_set_points_pu:
        if np.isnan(units.vm_set_pu[_find_running_unit(unit, state, controls)]):
            raise IneffectiveActionError(
                f"cannot set the voltage of {unit}: it does not control voltage. "
                "Use SetReactivePower."
            )
    for unit in changes.reactive_set_points_mvar:
        if not np.isnan(units.vm_set_pu[_find_running_unit(unit, state, controls)]):
            raise IneffectiveActionError(
                f"cannot set the reactive power of {unit}: it controls voltage. Use SetVoltage."
            )
    for element, position in changes.tap_positions.items():
        validate_tap_position(grid, element, position)
    for element, step in changes.shunt_steps.items():
        validate_shunt_step(grid, element, step)


def _validate_power_flow(
    changes: ControlChanges, state: State, settings: PowerFlowSettings
) -> None:
    if settings.power_flow == "dc":
        for element in (
            *changes.voltage_set_points_pu,
            *changes.reactive_set_points_mvar,
            *changes.shunt_steps,
        ):
            raise IneffectiveActionError(
                f"cannot control voltage or reactive power at {element}: the power flow is DC"
            )
    if settings.slack == "reference":
        for unit in changes.set_points_mw:
            if state.grid.units.reference[state.grid.find_element(unit, "unit")[1][0]]:
                raise IneffectiveActionError(
                    f"cannot set the output of {unit}: it is the slack, whose output the power "
                    "flow determines"
                )


def _is_out_in_case(element: str, state: State, controls: AppliedControls) -> bool:
    """Return whether the case has `element` out of service, and no action has switched it."""
    element_type, indices = state.grid.find_element(element)
    table = state.grid.tables[element_type]
    if element_type == "switch":
        is_closed = state.grid.switches.closed[indices].any()
        return not is_closed and table.ids[indices[0]] not in controls.switches_closed
    in_service = getattr(table, "in_service", None)
    if in_service is None or in_service[indices].any():
        return False
    if element_type == "branch" and controls.switches_closed.keys() & {
        *list_branch_switch_ids(state.grid, indices)
    }:
        return False
    return not (controls.opened | controls.closed).intersection(table.ids[i] for i in indices)


def _find_running_unit(unit: str, state: State, controls: AppliedControls) -> int:
    """Return the index of `unit`, which must be running or restored."""
    units = state.grid.units
    index = state.grid.find_element(unit, "unit")[1][0]
    if not units.in_service[index]:
        reason = "out of service in the case"
    elif units.ids[index] in controls.opened | controls.outaged_ids:
        reason = "tripped or in an outage"
    elif state.unit_available[index] and not state.unit_on[index]:
        reason = "not committed, or de-energized"
    else:
        return index
    raise IneffectiveActionError(f"cannot control {unit}: it is {reason}")
