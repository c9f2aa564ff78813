"""Delivers the frames of one window to `on_pmu_sample`, and applies the returned actions."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gridplug.contract.actions import Action
from gridplug.contract.control_changes import (
    ActionRecord,
    ConnectedLoads,
    convert_action,
)
from gridplug.contract.disturbances import LoadStep
from gridplug.contract.pmu import PmuSample, Stream
from gridplug.dynamics.backend import WindowControls
from gridplug.errors import InputError
from gridplug.grid import Grid
from gridplug.host.contributions import convert_sample
from gridplug.host.manager import PluginManager
from gridplug.host.output_validation import convert_action_list
from gridplug.host.run_context import RecordPosition, RunContext
from gridplug.io.c37118.server import FrameServer
from gridplug.results.storage.recorder import Recorder
from gridplug.simulation.action_validation import validate_changes
from gridplug.simulation.applied_controls import AppliedControls
from gridplug.simulation.pmu_channel import PmuChannel
from gridplug.simulation.state_recording import record_frame

FrameListener = Callable[[PmuSample, Callable[[Action], None]], None]
"""Receives each frame after the plugins, with a function that applies an action at once."""


class WindowContext(NamedTuple):
    """Identifies a window, and the receivers of its actions."""

    window_index: int
    stream: Stream
    grid: Grid | None
    backend: WindowControls | None
    """The running simulation. None for a recording, whose actions are only recorded."""
    persistent_controls: Sequence[AppliedControls] = ()
    """The controls that keep an action in effect after the window."""
    origin_ns: int | None = None
    """The time of the disturbance. The default is that of the first frame."""
    scheduled: Sequence[tuple[int, Action | LoadStep]] = ()
    """The scenario's actions and load steps in this window. Each applies at the next frame."""
    listener: FrameListener | None = None
    server: FrameServer | None = None
    """Publishes each frame as the plugins receive it."""


class FrameStage:
    def __init__(
        self, manager: PluginManager, recorder: Recorder, channel: PmuChannel, window: WindowContext
    ) -> None:
        self._manager, self._recorder, self._channel = manager, recorder, channel
        self._window, self._origin_ns = window, window.origin_ns
        stream = window.stream
        self._served_fraction = np.ones(len(stream.load_ids))
        self._scheduled = deque(window.scheduled)
        self._fixed_loads = None
        if stream.state is not None:
            loads = stream.state.grid.loads
            self._fixed_loads = np.isin(stream.load_ids, np.array(loads.ids)[loads.fixed])
        self.actions: list[Action] = []
        """The actions of active plugins so far."""
        self.reconnections: list[tuple[int, str]] = []
        """The time and element of each `Close` and `Restore` that lasts beyond the window."""
        self._time_ns = 0
        self.lowest_hz, self.highest_hz = np.inf, -np.inf
        """The extremes of the true frequency, without noise."""

    def process_frame(self, true_sample: PmuSample) -> None:
        """Measure and record `true_sample`, and deliver the frames that are due."""
        window, time_ns, f_hz = self._window, true_sample.time_ns, true_sample.f_coi_hz
        if self._origin_ns is None:
            self._origin_ns = time_ns
        offset_ns, self._time_ns = time_ns - self._origin_ns, time_ns
        if true_sample.valid:
            self.lowest_hz, self.highest_hz = min(self.lowest_hz, f_hz), max(self.highest_hz, f_hz)
        if not self._channel.is_exact:
            key = f"pmu/{window.window_index}/true_f_coi_hz"
            self._recorder.add_record(key, offset_ns, f_hz, "Hz", axis="t_s")
        if measured := self._channel.send_frame(true_sample):
            record_frame(self._recorder, measured, offset_ns)
        position = RecordPosition(time_ns, window.grid, window.window_index, offset_ns)
        for sample in self._channel.receive_frames(time_ns):
            sample = self._manager.call_chained(
                "on_measurement", position, "sample", convert_sample, sample=sample
            )
            if window.server:
                window.server.send_frame(sample)
            self._manager.call_all("on_pmu_sample", position, self._handle_actions, sample=sample)
            if window.listener:
                window.listener(sample, partial(self._apply_caller_action, time_ns))
        # Frame times are rounded, so the comparison has a tolerance of 1 ns.
        while self._scheduled and self._scheduled[0][0] <= time_ns + 1:
            self._apply_action(self._scheduled.popleft()[1], is_shadow=False, targets=())

    def _handle_actions(self, run: RunContext, is_shadow: bool, result: Any) -> None:
        for action in convert_action_list(result):
            record = self._apply_action(action, is_shadow, self._window.persistent_controls)
            run.record("actions", [record])
            if not is_shadow:
                self.actions.append(action)

    def _apply_caller_action(self, time_ns: int, action: Action) -> None:
        record = self._apply_action(action, False, self._window.persistent_controls)
        self._recorder.add_record("grid/actions", time_ns, [record])

    def _apply_action(
        self, action: Action | LoadStep, is_shadow: bool, targets: Sequence[AppliedControls]
    ) -> ActionRecord:
        """Validate `action`, and unless it is a shadow's, apply it to the backend and `targets`."""
        stream, backend = self._window.stream, self._window.backend
        load_mw = stream.load_mw * self._served_fraction
        loads = ConnectedLoads(stream.load_ids, load_mw, self._fixed_loads)
        changes, record = convert_action(action, loads if backend else None)
        if backend is None:
            return record
        if stream.state is not None:
            persistent = self._window.persistent_controls
            validate_changes(
                changes, stream.state, persistent[0] if persistent else AppliedControls()
            )
        elif changes.restored and not is_shadow:
            raise InputError("Restore takes effect in the next step, and this run has no steps")
        if not (is_shadow or changes.restored):
            backend.apply_changes(changes)
            if changes.load_factors is not None:
                self._served_fraction = self._served_fraction * changes.load_factors
        if stream.state is not None and not is_shadow:  # only once the backend has accepted it
            for controls in targets:
                controls.apply_changes(changes, stream.state.grid, stream.load_ids, in_window=True)
            if targets:
                self.reconnections += [
                    (self._time_ns, x) for x in changes.closed + changes.restored
                ]
        return record
