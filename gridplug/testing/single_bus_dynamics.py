"""A test double for a dynamics backend: one swing equation and no network.

Its response to trips, load shedding and set-points has the correct sign and order of magnitude.
That is sufficient for plugin tests, but not for a study.
"""

from collections import deque
from collections.abc import Sequence

import numpy as np

from gridplug.common.arrays import Ints
from gridplug.common.timebase import SECOND_NS
from gridplug.contract.control_changes import ControlChanges
from gridplug.contract.disturbances import Disturbance, Fault
from gridplug.contract.pmu import PmuSample, Stream
from gridplug.dynamics.backend import OpenStream, Termination
from gridplug.dynamics.parameters import DEFAULT_DROOP_PU, DEFAULT_INERTIA_S
from gridplug.dynamics.step_control import MAX_FREQUENCY_DEVIATION_PU
from gridplug.grid import Grid, State

_GOVERNOR_TIME_CONSTANT_S = 4.0
_LOAD_DAMPING_PU = 1.0
_FAULT_VOLTAGE_FACTOR = 0.7


class SingleBusDynamics:
    """The default `DynamicsBackend` of a `Harness`. It uses one Euler step per frame."""

    def __init__(self, fps: float) -> None:
        self._fps = fps

    def validate_grid(self, grid: Grid) -> None:
        """Accept every grid: this backend has no settings."""

    def simulate_window(
        self,
        state: State,
        events: Sequence[tuple[int, Disturbance]],
        frames_ns: Ints,
        open_stream: OpenStream,
    ) -> Termination:
        """Simulate one window. `events` must be in time order."""
        system = _SwingSystem(state, self._fps)
        deliver_frame, pending_events = open_stream(system.stream, system), deque(events)
        for time_ns in frames_ns.tolist():
            while pending_events and pending_events[0][0] <= time_ns:
                system.apply_disturbance(*pending_events.popleft())
            deliver_frame(system.compute_frame(time_ns))
            if not system.running_inertia_mws > 0:
                return Termination("collapsed", "no machine is left", (), state.grid.buses.ids)
            system.integrate_step(time_ns, 1 / self._fps)
            if abs(system.speed_deviation_pu) > MAX_FREQUENCY_DEVIATION_PU:
                limit = f"{MAX_FREQUENCY_DEVIATION_PU:.0%}"
                detail = f"frequency is more than {limit} from nominal"
                return Termination("collapsed", detail, (), state.grid.buses.ids)
        return Termination("stable", "")


class _SwingSystem:
    """The dynamic state of one window. It implements `WindowControls`."""

    def __init__(self, state: State, fps: float) -> None:
        grid, units = state.grid, state.grid.units
        self._state, self._unit_on = state, state.unit_on.copy()
        self._machines = machines = np.flatnonzero(state.unit_on & units.synchronous)
        self._p_mw, self._p_set_mw = state.p_mw.copy(), state.p_mw.copy()
        p_max_mw = np.where(np.isinf(state.p_max_mw), state.load_mw.sum(), state.p_max_mw)
        self._p_max_mw = np.maximum(p_max_mw, state.p_mw)
        sn_mva = np.where(np.isnan(units.sn_mva), self._p_max_mw, units.sn_mva) * units.synchronous
        self._inertia_mws = sn_mva * np.nan_to_num(units.inertia_s, nan=DEFAULT_INERTIA_S)
        self._gain_mw_per_pu = sn_mva / np.nan_to_num(units.droop_pu, nan=DEFAULT_DROOP_PU)
        self._losses_mw = state.p_mw.sum() - state.load_mw.sum()
        self._served_fraction = np.ones(len(grid.loads))
        self.speed_deviation_pu = self._angle_deg = 0.0
        self._fault_clearing_ns = 0
        self.stream = Stream(
            f_nominal_hz=grid.f_hz,
            fps=fps,
            bus_ids=grid.buses.ids,
            machine_ids=tuple(units.ids[index] for index in machines),
            inertia_mws=self._inertia_mws[machines],
            p_mw=state.p_mw[machines],
            headroom_mw=(self._p_max_mw - state.p_mw)[machines],
            gain_mw_per_hz=self._gain_mw_per_pu[machines] / grid.f_hz,
            load_ids=grid.loads.ids,
            load_mw=state.load_mw,
            branch_ids=grid.branches.ids,
            state=state,
        )

    @property
    def running_inertia_mws(self) -> float:
        return self._inertia_mws @ self._unit_on

    def apply_changes(self, changes: ControlChanges) -> None:
        """Apply `changes` at the current time. With no network, only active power matters."""
        find_element = self._state.grid.find_element
        if changes.load_factors is not None:
            self._served_fraction *= changes.load_factors
        for element_id in changes.opened:
            element_type, indices = find_element(element_id, "unit", "branch", "load", "switch")
            if element_type == "unit":
                self._unit_on[indices] = False
            elif element_type == "load":
                self._served_fraction[indices] = 0.0
        for unit_id, p_mw in changes.set_points_mw.items():
            self._p_set_mw[find_element(unit_id, "unit")[1]] = p_mw

    def apply_disturbance(self, time_ns: int, event: Disturbance) -> None:
        if isinstance(event, Fault):
            self._state.grid.find_element(event.element, "bus", "branch")
            self._fault_clearing_ns = time_ns + round(event.duration_s * SECOND_NS)
        else:
            self.apply_changes(ControlChanges(opened=(event.element,)))

    def integrate_step(self, time_ns: int, step_s: float) -> None:
        load_mw = self._state.load_mw @ self._served_fraction
        damping_factor = 1 + _LOAD_DAMPING_PU * self.speed_deviation_pu
        load_mw *= self._get_voltage_factor(time_ns) ** 2 * damping_factor
        surplus_mw = self._p_mw @ self._unit_on - load_mw - self._losses_mw
        self.speed_deviation_pu += step_s * surplus_mw / (2 * self.running_inertia_mws)
        self._angle_deg += 360 * step_s * self.speed_deviation_pu * self.stream.f_nominal_hz
        target_mw = np.clip(
            self._p_set_mw - self._gain_mw_per_pu * self.speed_deviation_pu,
            np.minimum(self._state.p_mw, 0.0),
            self._p_max_mw,
        )
        self._p_mw += step_s * (target_mw - self._p_mw) / _GOVERNOR_TIME_CONSTANT_S

    def compute_frame(self, time_ns: int) -> PmuSample:
        state, speed_pu = self._state, 1 + float(self.speed_deviation_pu)
        f_hz, va_deg = self.stream.f_nominal_hz * speed_pu, state.va_deg + self._angle_deg
        is_running = self._unit_on[self._machines]
        machine_buses = state.grid.units.bus[self._machines]
        return PmuSample(
            stream=self.stream,
            time_ns=time_ns,
            f_coi_hz=f_hz,
            vm_pu=state.vm_pu * self._get_voltage_factor(time_ns),
            va_deg=(va_deg + 180) % 360 - 180,
            p_from_mw=state.p_from_mw,
            q_from_mvar=np.full(len(state.p_from_mw), np.nan),
            f_hz=np.where(state.energized, f_hz, np.nan),
            speed_pu=np.where(is_running, speed_pu, np.nan),
            rotor_angle_deg=np.where(is_running, va_deg[machine_buses], np.nan),
        )

    def _get_voltage_factor(self, time_ns: int) -> float:
        return _FAULT_VOLTAGE_FACTOR if time_ns < self._fault_clearing_ns else 1.0
