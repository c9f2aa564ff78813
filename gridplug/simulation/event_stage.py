"""Applies a scenario's events, and groups its disturbances into dynamic windows."""

from collections.abc import Callable, Iterator
from itertools import compress, islice
from typing import NamedTuple

import numpy as np

from gridplug.common.text import format_id_list
from gridplug.common.timebase import SECOND_NS, format_timestamp
from gridplug.contract.actions import Action, Trip
from gridplug.contract.disturbances import LoadStep
from gridplug.contract.pmu import COMPLETE_OUTCOMES, Outcome, PmuSample, Stream
from gridplug.dynamics.backend import Termination, WindowControls
from gridplug.dynamics.window import WindowSimulator
from gridplug.errors import InputError, prefix_errors
from gridplug.grid import Grid, State
from gridplug.host.manager import PluginManager
from gridplug.io.c37118.server import FrameServer
from gridplug.powerflow.settings import PowerFlowSettings
from gridplug.results.storage.recorder import Recorder
from gridplug.scenario.events import Event
from gridplug.scenario.timeline import Timeline
from gridplug.simulation.action_validation import apply_actions
from gridplug.simulation.applied_controls import AppliedControls, resolve_ids
from gridplug.simulation.frame_stage import FrameListener, FrameStage, WindowContext
from gridplug.simulation.loop_state import LoopState
from gridplug.simulation.pmu_channel import PmuChannel

# Frames start a random time before a disturbance, so that a plugin must detect the onset.
_LEAD_RANGE_S = (0.75, 1.5)


class WindowResult(NamedTuple):
    outcome: Outcome
    actions: list[Action]
    """The actions that plugins applied in the window."""


class EventStage:
    def __init__(
        self,
        timeline: Timeline,
        simulator: WindowSimulator | None,
        manager: PluginManager,
        recorder: Recorder,
        seed: int,
        power_flow: PowerFlowSettings,
        listener: FrameListener | None,
        server: FrameServer | None,
    ) -> None:
        """With no `simulator`, a disturbance has only its steady-state effect."""
        self._timeline, self._simulator = timeline, simulator
        self._manager, self._recorder, self._seed = manager, recorder, seed
        self._power_flow, self._listener, self._server = power_flow, listener, server

    def note_missing_dynamics(self) -> None:
        """Add notes for the hooks and events that need a `[dynamics]` table."""
        if self._simulator:
            return
        for plugin in self._manager.get_implementers("on_pmu_sample"):
            self._manager.contexts[plugin.name].note(
                "on_pmu_sample is not called, because the scenario has no [dynamics] table"
            )
        if any(event.event_type == "window" for event in self._timeline.events):
            raise InputError("A `window` event needs a [dynamics] table.")
        if any(event.event_type == "fault" for event in self._timeline.events):
            self._recorder.add_note(
                "With no [dynamics] table, a fault only opens the branch that clears it."
            )

    def apply_planned_events(self, state: State, loop: LoopState) -> None:
        """Apply the events that take effect before the decisions of the step of `state`."""
        for event in self._list_planned_events(state, loop):
            self._apply_event(event, state, loop.controls)

    def preview_planned_events(
        self, state: State, loop: LoopState, controls: AppliedControls
    ) -> None:
        """Add those events to `controls`, without recording them."""
        for event in self._list_planned_events(state, loop):
            self._update_controls(event, state, controls, validate=False)

    def _list_planned_events(self, state: State, loop: LoopState) -> Iterator[Event]:
        for event in islice(self._timeline.events, loop.event_index, None):
            if event.at_ns > state.time_ns:
                break
            if _is_before_step(event, state):
                yield event

    def process_step_events(self, state: State, loop: LoopState) -> list[WindowResult]:
        """Simulate and apply the events inside the step of the solved `state`.

        They are in effect from the next step. Returns the result of each window.
        """
        events, end_ns = self._timeline.events, state.time_ns + state.step_ns
        windows = []
        step_controls = None  # the changes since `state` was solved
        while loop.event_index < len(events) and events[loop.event_index].at_ns < end_ns:
            event = events[loop.event_index]
            if not _is_before_step(event, state):
                step_controls = step_controls or AppliedControls()
                is_simulated = loop.event_index < loop.simulated_event_count
                if self._simulator and event.opens_window and not is_simulated:
                    windows.append(
                        self._simulate_window(self._simulator, state, loop, step_controls)
                    )
                if event.disturbance and (event.at_ns, event.element) in loop.reversed_events:
                    event = event._replace(persistent_action=None)
                self._apply_event(event, state, loop.controls, step_controls)
            loop.event_index += 1
        return windows

    def _apply_event(self, event: Event, state: State, *targets: AppliedControls) -> None:
        """Record `event`, and add its persistent effect to `targets`, the loop's controls first."""
        record = {"event": event.event_type, "element": event.element}
        self._recorder.add_record("grid/events", event.at_ns, [record])
        for controls in targets:
            # Trips and restorations were validated against the case when they were read.
            validate = event.is_control and controls is targets[0]
            self._update_controls(event, state, controls, validate)

    def _update_controls(
        self, event: Event, state: State, controls: AppliedControls, validate: bool
    ) -> None:
        if event.outage_index is not None and event.event_type == "outage":
            controls.start_outage(event.outage_index, event.element, state.grid)
        elif event.outage_index is not None:
            controls.end_outage(event.outage_index)
        elif event.persistent_action:
            settings = self._power_flow if validate else None
            with prefix_errors(f"The {event.event_type} event at {format_timestamp(event.at_ns)}"):
                apply_actions([event.persistent_action], controls, state, state.load_mw, settings)

    def _apply_termination(
        self, termination: Termination, state: State, time_ns: int, *targets: AppliedControls
    ) -> list[str]:
        """Trip the units that lost synchronism or are in a collapsed island. Returns their ids."""
        buses, units = state.grid.buses, state.grid.units
        collapsed = [buses.rows[bus_id][0] for bus_id in termination.collapsed_buses]
        in_island = np.isin(units.bus, collapsed) & state.unit_available
        ids = [*dict.fromkeys([*termination.lost_units, *compress(units.ids, in_island)])]
        for unit_id in ids:
            self._apply_event(Event(time_ns, "trip", unit_id, None, Trip(unit_id)), state, *targets)
        return ids

    def _group_disturbances(self, loop: LoopState, window_ns: int) -> list[Event]:
        """Return the next disturbance, and the later ones and the actions inside its window."""
        events, first_index = self._timeline.events, loop.event_index
        end_ns, group = events[first_index].at_ns, []
        for index, event in enumerate(events[first_index:], first_index):
            if event.at_ns > end_ns or event.at_ns >= self._timeline.time_grid.end_ns:
                break
            if event.opens_window or event.is_control:
                group.append(event)
            if event.opens_window:
                end_ns, loop.simulated_event_count = event.at_ns + window_ns, index + 1
        return group

    def _simulate_window(
        self,
        simulator: WindowSimulator,
        state: State,
        loop: LoopState,
        step_controls: AppliedControls,
    ) -> WindowResult:
        settings, window_index = simulator.settings, loop.window_count
        loop.window_count += 1
        group = self._group_disturbances(loop, settings.window_ns)
        origin_ns = group[0].at_ns
        last_ns = max(event.at_ns for event in group if event.opens_window)
        scheduled = [
            (event.at_ns, event.persistent_action)
            for event in group
            if event.persistent_action
            and (event.is_control or isinstance(event.persistent_action, LoadStep))
        ]
        frames: FrameStage | None = None

        def open_stream(stream: Stream, backend: WindowControls) -> Callable[[PmuSample], None]:
            nonlocal frames
            controls = (loop.controls, step_controls)
            window = WindowContext(
                window_index,
                stream,
                state.grid,
                backend,
                controls,
                origin_ns,
                scheduled,
                self._listener,
                self._server,
            )
            channel = PmuChannel(settings, self._seed, window_index)
            frames = FrameStage(self._manager, self._recorder, channel, window)
            return frames.process_frame

        lead_s = np.random.default_rng([self._seed, window_index, 0]).uniform(*_LEAD_RANGE_S)
        frames_ns = simulator.compute_frame_times_ns(
            origin_ns - round(lead_s * SECOND_NS), last_ns + settings.window_ns
        )
        disturbances = [(event.at_ns, event.disturbance) for event in group if event.disturbance]
        termination = simulator.simulate_window(
            step_controls.update_state(state), disturbances, frames_ns, open_stream
        )
        for event in group:
            if frames and _is_reversed(event, frames.reconnections, state.grid):
                loop.reversed_events.add((event.at_ns, event.element))
        outcome, detail = termination.outcome, termination.detail
        is_complete = outcome in COMPLETE_OUTCOMES  # otherwise the extremes are not final
        record = {
            "window": window_index,
            "events": ", ".join(f"{event.event_type} {event.element}".strip() for event in group),
            "outcome": outcome,
            "detail": detail,
            "lowest_hz": frames.lowest_hz if frames and is_complete else np.nan,
            "highest_hz": frames.highest_hz if frames and is_complete else np.nan,
        }
        self._recorder.add_record("pmu/windows", origin_ns, [record])
        tripped = self._apply_termination(
            termination, state, origin_ns, loop.controls, step_controls
        )
        if outcome != "stable":
            effect = f" These units stay tripped until a restore: {format_id_list(tripped)}."
            self._recorder.add_note(
                f"Window {window_index} at {format_timestamp(origin_ns)} ended as '{outcome}': "
                f"{detail.rstrip('.')}.{effect if tripped else ''}"
            )
        return WindowResult(outcome, frames.actions if frames else [])


def _is_reversed(event: Event, reconnections: list[tuple[int, str]], grid: Grid) -> bool:
    """Return whether an action after `event` closed or restored the element that it tripped."""
    if not isinstance(trip := event.persistent_action, Trip):
        return False
    tripped_ids = set(resolve_ids(grid, trip.element))
    return any(
        element == "all"
        or tripped_ids <= set(grid.loads.ids if element == "loads" else resolve_ids(grid, element))
        for time_ns, element in reconnections
        if time_ns >= event.at_ns
    )


def _is_before_step(event: Event, state: State) -> bool:
    """A planned event at the start of a step precedes it. A disturbance there is inside it."""
    return event.at_ns < state.time_ns if event.opens_window else event.at_ns <= state.time_ns
