"""Converts an element of the action space to gridplug actions. Zero always does nothing."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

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
from gridplug.errors import InputError, InvalidHookResultError
from gridplug.grid import Grid, State
from gridplug.grid.model import ElementType
from gridplug.grid.network_controls import get_tap_changer_id
from gridplug.grid.selection import select_elements
from gridplug.host.output_validation import convert_action_list

ActionSource = Sequence[Action | Sequence[Action]] | Mapping[str, str | Sequence[str]] | None

MAX_VOLTAGE_CHANGE_PU = 0.02
MAX_SHED_FRACTION = 0.2
_THRESHOLD = 0.5  # a discrete control acts beyond this magnitude


def _change_output(state: State, unit: str, value: float) -> Action | None:
    index, units = state.grid.find_element(unit, "unit")[1][0], state.grid.units
    range_mw = min(units.p_max_mw[index] - units.p_min_mw[index], np.abs(state.load_mw).sum())
    return SetPoint(unit, float(state.p_set_mw[index] + value * range_mw))


def _change_voltage(state: State, unit: str, value: float) -> Action | None:
    index, buses = state.grid.find_element(unit, "unit")[1][0], state.grid.buses
    bus, vm_pu = state.grid.units.bus[index], np.nan_to_num(state.vm_set_pu[index], nan=1.0)
    limits_pu = max(buses.vm_min_pu[bus], 0.5), min(buses.vm_max_pu[bus], 1.5)
    return SetVoltage(unit, float(np.clip(vm_pu + value * MAX_VOLTAGE_CHANGE_PU, *limits_pu)))


def _change_reactive_power(state: State, unit: str, value: float) -> Action | None:
    index, units = state.grid.find_element(unit, "unit")[1][0], state.grid.units
    range_mvar = min(units.q_max_mvar[index] - units.q_min_mvar[index], state.grid.base_mva)
    return SetReactivePower(unit, float(state.q_set_mvar[index] + value * range_mvar))


def _change_tap(state: State, transformer: str, value: float) -> Action | None:
    changer_id, taps = get_tap_changer_id(state.grid, transformer), state.grid.taps
    if taps is None or abs(value) <= _THRESHOLD:
        return None
    return SetTap(transformer, float(taps.position[taps.ids.index(changer_id)] + np.sign(value)))


def _change_shunt(state: State, shunt: str, value: float) -> Action | None:
    step = state.grid.shunts.step[state.grid.find_element(shunt, "shunt")[1][0]]
    return SetShunt(shunt, round(step + np.sign(value))) if abs(value) > _THRESHOLD else None


def _change_switch(state: State, element: str, value: float) -> Action | None:
    if abs(value) <= _THRESHOLD:
        return None
    return Close(element) if value > 0 else Trip(element)


def _change_shedding(state: State, load: str, value: float) -> Action | None:
    if value > 0:
        loads = None if load == "loads" else [load]
        return ShedLoad(fraction=value * MAX_SHED_FRACTION, loads=loads)
    return Restore(load) if value < -_THRESHOLD else None


_Decoder = Callable[[State, str, float], Action | None]
_CONTROLS: dict[str, tuple[_Decoder, tuple[ElementType, ...]]] = {
    "set_point": (_change_output, ("unit",)),
    "set_voltage": (_change_voltage, ("unit",)),
    "set_reactive_power": (_change_reactive_power, ("unit",)),
    "set_tap": (_change_tap, ("branch",)),
    "set_shunt": (_change_shunt, ("shunt",)),
    "switch": (_change_switch, ("branch", "switch")),
    "shed": (_change_shedding, ("load",)),
}


class ActionDecoder:
    def __init__(self, source: ActionSource, grid: Grid) -> None:
        self._choices: list[Sequence[Action]] | None = None
        self._controls: list[tuple[_Decoder, str]] = []
        self.space: spaces.Space[Any]
        if source is None:
            self.space = spaces.Discrete(len(grid.branches) + 1)
        elif isinstance(source, Mapping):
            for name, patterns in source.items():
                self._controls += _resolve_controls(grid, name, patterns)
            if not self._controls:
                raise InputError("actions: the mapping selects no element")
            self.space = spaces.Box(-1.0, 1.0, (len(self._controls),), np.float32)
        else:
            try:
                self._choices = [(), *map(convert_action_list, source)]
            except InvalidHookResultError as error:
                raise InputError(f"actions: {error}") from None
            self.space = spaces.Discrete(len(self._choices))

    def decode_action(self, action: Any, get_state: Callable[[], State]) -> Sequence[Action]:
        """`get_state` returns the grid with the controls that are in effect."""
        if isinstance(self.space, spaces.Discrete):
            if not 0 <= (index := int(action)) < self.space.n:
                raise InputError(f"the action {index} is outside 0 to {self.space.n - 1}")
            if self._choices is not None or not index:
                return self._choices[index] if self._choices else ()
            state = get_state()
            branch_id = state.grid.branches.ids[index - 1]
            return [Trip(branch_id) if state.branch_on[index - 1] else Close(branch_id)]
        values = np.asarray(action, float)
        if values.shape != self.space.shape or np.isnan(values).any():
            raise InputError(
                f"the action must be {len(self._controls)} numbers, not {action!r:.80}"
            )
        if not values.any():
            return ()
        state, values = get_state(), values.clip(-1.0, 1.0).tolist()
        pairs = zip(self._controls, values, strict=True)
        decoded = (decode(state, element, value) for (decode, element), value in pairs if value)
        return [entry for entry in decoded if entry]


def _resolve_controls(
    grid: Grid, name: str, patterns: str | Sequence[str]
) -> list[tuple[_Decoder, str]]:
    if name not in _CONTROLS:
        hint = suggest_name(name, _CONTROLS) or f" They are {', '.join(_CONTROLS)}."
        raise InputError(f"actions: there is no control type '{name}'.{hint}")
    decode, element_types = _CONTROLS[name]
    ids: list[str] = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        is_all_loads = name == "shed" and pattern == "loads"
        ids += [pattern] if is_all_loads else select_elements(grid, pattern, *element_types)
    if name == "set_tap":
        ids = [get_tap_changer_id(grid, element) for element in ids]
    return [(decode, element) for element in dict.fromkeys(ids)]
