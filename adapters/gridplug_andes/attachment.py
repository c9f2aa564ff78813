"""Runs plugins inside a user's `TDS.run()`."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from gridplug import InputError, Stream
from gridplug.adapters import Driver
from gridplug.common.timebase import SECOND_NS
from gridplug.dynamics.pmu_estimator import PmuEstimator
from gridplug_andes.attached_controls import AttachedSystemControls
from gridplug_andes.machines import Machines
from gridplug_andes.private_api import System, get_replaced_mask, mark_switching_event

_EVENT_STEP_S = 1e-4
"""The short step in which ANDES solves the network after an event."""
_TIME_TOLERANCE_S = 1e-9
_WRAPPED_METHODS = ("itm_step", "do_switch", "calc_h", "check_criteria")


@contextmanager
def attach(system: System, driver: Driver) -> Iterator[None]:
    """Send frames to `driver` from every `system.TDS.run()` inside the context."""
    if not hasattr(system, "TDS"):
        raise InputError(f"Attach to an ANDES System, not to its {type(system).__name__}.")
    driver.start_run(None)
    wrapper, attributes = _TdsWrapper(system, driver), vars(system.TDS)
    # The user may also have wrapped these methods on the instance.
    originals = {name: attributes[name] for name in _WRAPPED_METHODS if name in attributes}
    attributes.update({name: getattr(wrapper, name) for name in _WRAPPED_METHODS})
    try:
        yield None
    finally:
        for name in _WRAPPED_METHODS:
            attributes.pop(name, None)
        attributes.update(originals)


class _AttachedStream:
    """The frames and controls of one continuous interval of simulated time, from `t_s`."""

    def __init__(self, system: System, driver: Driver, t_s: float) -> None:
        self._system, self._driver = system, driver
        self.machines = machines = Machines(system)
        self.controls = controls = AttachedSystemControls(system, machines)
        is_connected = (system.PQ.ue.v != 0) | get_replaced_mask(system.PQ)
        stream = Stream(
            f_nominal_hz=machines.f_nominal_hz,
            fps=driver.fps,
            bus_ids=tuple(f"bus:{idx}" for idx in system.Bus.idx.v),
            machine_ids=tuple(f"gen:{idx}" for idx in machines.idx),
            inertia_mws=machines.inertia_mws * machines.islands.running,
            p_mw=machines.p_mw,
            headroom_mw=machines.headroom_mw,
            gain_mw_per_hz=machines.gain_mw_per_hz,
            load_ids=tuple(f"load:{idx}" for idx in system.PQ.idx.v),
            load_mw=np.asarray(system.PQ.Ppf.v, float) * is_connected * system.config.mva,
            branch_ids=tuple(f"line:{idx}" for idx in system.Line.idx.v),
        )
        if machines.has_mixed_frequencies:
            driver.add_note(
                "The machines differ in their rated frequency fn. Frames use "
                f"{machines.f_nominal_hz:g} Hz, that of the machine with the most inertia."
            )
        self._estimator = PmuEstimator(
            stream, machines.addresses, np.arange(system.Bus.n), machines.inertia_mws
        )
        self._reset_estimator(t_s)
        self._deliver_frame = driver.open_stream(stream, controls)
        self._frame_index = math.ceil((t_s - _TIME_TOLERANCE_S) * driver.fps)
        self.t_s = t_s

    def add_step(self, t_s: float, follows_event: bool) -> None:
        """Record the step that ends at `t_s`, and deliver the frames up to that time."""
        step_s, self.t_s = t_s - self.t_s, t_s
        is_event_step = follows_event and step_s < 2 * _EVENT_STEP_S
        if self.machines.update_islands() or step_s < _TIME_TOLERANCE_S or is_event_step:
            self._reset_estimator(t_s)
        else:
            self._estimator.add_step(t_s, self._system.dae.xy)
        fps, start_ns = self._driver.fps, self._driver.start_ns
        while (frame_s := self._frame_index / fps) < t_s + _TIME_TOLERANCE_S:
            self._frame_index += 1
            time_ns = start_ns + round(frame_s * SECOND_NS)
            self._deliver_frame(self._estimator.compute_frame(frame_s, time_ns))

    def _reset_estimator(self, t_s: float) -> None:
        # Converters may energize an island of a user's system, so only isolated buses are masked.
        islands = self.machines.islands
        energized = np.bincount(islands.bus_island)[islands.bus_island] > 1
        self._estimator.set_islands(islands._replace(energized=energized))
        line = self._system.Line
        y_series = line.ghk.v + 1j * line.bhk.v
        y_ff = (y_series + line.gh.v + 1j * line.bh.v) * line.itap2.v
        y_ft = -y_series * line.itap.v * np.exp(1j * line.phi.v)
        self._estimator.set_branches(
            np.column_stack([line.a1.a, line.a2.a]),
            np.column_stack([y_ff, y_ft]) * (line.ue.v * self._system.config.mva)[:, None],
        )
        self._estimator.reset_history(t_s, self._system.dae.xy)


class _TdsWrapper:
    """Wraps four methods of `TDS`. It does not affect the simulation until a plugin acts."""

    def __init__(self, system: System, driver: Driver) -> None:
        self._system, self._driver, self._tds = system, driver, system.TDS
        self._itm_step, self._do_switch = self._tds.itm_step, self._tds.do_switch
        self._calc_h, self._check_criteria = self._tds.calc_h, self._tds.check_criteria
        self._stream: _AttachedStream | None = None
        self._needs_event_step = self._has_applied_action = self._follows_event = False

    def itm_step(self) -> bool:
        """Open a stream at the first step, and again whenever the user rewinds the time."""
        # `dae.t` is already the end of the step, except in the first step of a run, where it is 0.
        start_s = max(float(self._system.dae.t) - self._tds.h, 0.0)
        if self._stream is None or start_s < self._stream.t_s - _TIME_TOLERANCE_S:
            if self._tds.test_ok is False:
                self._driver.add_note(
                    "ANDES's initialization failed, so the frames do not start in equilibrium."
                )
            self._stream = _AttachedStream(self._system, self._driver, start_s)
            self._follows_event = False
        return self._itm_step()

    def do_switch(self) -> bool:
        """Deliver frames. ANDES calls this after each accepted step, to process its events."""
        if self._stream is None:  # A replay from a CSV file does not call `itm_step`.
            return self._do_switch()
        self._stream.add_step(float(self._system.dae.t), self._follows_event)
        controls = self._stream.controls
        has_action, controls.has_pending_changes = controls.has_pending_changes, False
        if has_action:
            mark_switching_event(self._system)
            self._needs_event_step = self._has_applied_action = True
        has_user_event = self._do_switch()
        self._follows_event = has_user_event or has_action
        return has_user_event

    def calc_h(self, resume: bool = False) -> float:
        """Return the next step size in seconds, which is short after an action."""
        step_s = self._calc_h(resume=resume)
        if self._needs_event_step and step_s > 0:
            step_s, self._needs_event_step = min(step_s, _EVENT_STEP_S), False
        if self._has_applied_action:
            # The event step shifts all later steps, and ANDES fails on a final step of 1e-14 s.
            t_s = float(self._system.dae.t)
            for stop_s in (self._tds.config.tf, *self._system.switch_times):
                if step_s > 0 and 0 < stop_s - (t_s + step_s) < _TIME_TOLERANCE_S:
                    step_s = stop_s - t_s
            self._tds.h = step_s
        return step_s

    def check_criteria(self) -> bool:
        """Check the angle spread. ANDES's check includes the frozen angles of tripped machines."""
        if self._stream is None or not self._stream.controls.has_tripped_machine:
            return self._check_criteria()
        if not self._tds.config.criteria:
            return True
        machines = self._stream.machines
        angle_rad = self._system.dae.x[machines.addresses.rotor_angle]
        limit_rad = math.radians(self._tds.config.ddelta_limit)
        main_island = machines.islands.machine_groups[:1]
        return all(np.ptp(angle_rad[group]) < limit_rad for group in main_island)
