"""Converts a state, and a PMU frame inside a window, to an observation vector."""

from collections.abc import Callable, Sequence

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from gridplug.common.text import suggest_name
from gridplug.common.timebase import DAY_NS
from gridplug.contract.pmu import PmuSample
from gridplug.errors import InputError
from gridplug.grid import State
from gridplug.grid.storage import compute_final_energy_mwh
from gridplug.grid.tables import Table

MAX_MAGNITUDE = 100.0
DEFAULT_OBSERVATIONS = ("loading_percent", "vm_pu", "load_mw", "p_mw", "branch_on", "energy_mwh")
FRAME_OBSERVATIONS = ("f_hz", "in_window")


def _order_channel(table: Table, ids: Sequence[str], values: ArrayLike) -> ArrayLike:
    column = np.full(len(table), np.nan)
    column[[table.rows[element_id][0] for element_id in ids]] = values
    return column


def _observe_voltage(state: State, sample: PmuSample | None) -> ArrayLike:
    vm_pu = state.vm_pu
    if sample:
        vm_pu = np.asarray(_order_channel(state.grid.buses, sample.stream.bus_ids, sample.vm_pu))
    return (vm_pu - 1.0) * 10.0


def _observe_flow(state: State, sample: PmuSample | None) -> ArrayLike:
    p_mw: ArrayLike = state.p_from_mw
    if sample:
        p_mw = _order_channel(state.grid.branches, sample.stream.branch_ids, sample.p_from_mw)
    return np.divide(p_mw, _get_power_scale_mw(state))


def _observe_energy(state: State, sample: PmuSample | None) -> ArrayLike:
    units = state.grid.units
    if not len(units.storage_indices):
        return ()
    return (compute_final_energy_mwh(state) / units.energy_mwh)[units.storage_indices]


def _observe_time(state: State, sample: PmuSample | None) -> ArrayLike:
    angle_rad = 2 * np.pi * (state.time_ns % DAY_NS) / DAY_NS
    return np.sin(angle_rad), np.cos(angle_rad)


def _get_power_scale_mw(state: State) -> float:
    return 10.0 * state.grid.base_mva


_OBSERVERS: dict[str, Callable[[State, PmuSample | None], ArrayLike]] = {
    "loading_percent": lambda state, _: state.loading_percent * 0.01,
    "vm_pu": _observe_voltage,
    "p_from_mw": _observe_flow,
    "load_mw": lambda state, _: state.load_mw / _get_power_scale_mw(state),
    "p_mw": lambda state, _: state.p_mw / _get_power_scale_mw(state),
    "q_mvar": lambda state, _: state.q_mvar / _get_power_scale_mw(state),
    "branch_on": lambda state, _: state.branch_on,
    "unit_on": lambda state, _: state.unit_on,
    "energy_mwh": _observe_energy,
    "tap_position": lambda state, _: state.grid.taps.position * 0.1 if state.grid.taps else (),
    "shunt_step": lambda state, _: state.grid.shunts.step,
    "time_of_day": _observe_time,
    "f_hz": lambda state, sample: (sample.f_coi_hz - state.grid.f_hz if sample else 0.0,),
    "in_window": lambda _, sample: (sample is not None,),
}


class ObservationEncoder:
    def __init__(self, names: Sequence[str], state: State) -> None:
        """`state` is any state of the grid. It sets the length of each part."""
        self.slices: dict[str, slice] = {}
        """The position of each part in the vector."""
        size = 0
        for name in names:
            if name not in _OBSERVERS:
                hint = suggest_name(name, _OBSERVERS) or f" They are {', '.join(_OBSERVERS)}."
                raise InputError(f"observations: there is no observation '{name}'.{hint}")
            start, size = size, size + np.size(_OBSERVERS[name](state, None))
            self.slices[name] = slice(start, size)
        if not size:
            raise InputError(f"observations: {list(names)} have no values on {state.grid.name}")
        self._observers = [_OBSERVERS[name] for name in names]
        self.space = spaces.Box(-MAX_MAGNITUDE, MAX_MAGNITUDE, (size,), np.float32)

    def encode_observation(self, state: State, sample: PmuSample | None) -> NDArray[np.float32]:
        """Return the scaled values. A missing value, as after a diverged power flow, is 0."""
        vector = np.concatenate([f(state, sample) for f in self._observers], dtype=np.float32)
        vector[np.isnan(vector)] = 0.0
        np.minimum(vector, MAX_MAGNITUDE, out=vector)
        return np.maximum(vector, -MAX_MAGNITUDE, out=vector)
