"""Validates a scenario's `[[events]]` against its grid."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain, islice, takewhile
from typing import NamedTuple

from gridplug.common.timebase import SECOND_NS, TimeGrid
from gridplug.contract.actions import (
    Action,
    Close,
    Restore,
    SetPoint,
    SetReactivePower,
    SetShunt,
    SetTap,
    SetVoltage,
    Trip,
)
from gridplug.contract.disturbances import Disturbance, Fault, LoadStep
from gridplug.errors import prefix_errors
from gridplug.grid import Grid
from gridplug.grid.model import ElementType
from gridplug.scenario.schema import EVENT_VALUE_KEYS, EventSettings

_CONTROL_EVENTS: dict[str, tuple[Callable[..., Action], tuple[ElementType, ...]]] = {
    "close": (Close, ("branch", "switch")),
    "set_point": (SetPoint, ("unit",)),
    "set_voltage": (SetVoltage, ("unit",)),
    "set_reactive_power": (SetReactivePower, ("unit",)),
    "set_tap": (SetTap, ("branch",)),
    "set_shunt": (SetShunt, ("shunt",)),
}


class Event(NamedTuple):
    at_ns: int
    event_type: str
    """A key of `EVENT_VALUE_KEYS`."""
    element: str
    disturbance: Disturbance | None
    """The input to the dynamics backend."""
    persistent_action: Action | LoadStep | None
    """The action that remains in effect in later steps."""
    outage_index: int | None = None
    """Pairs the start and the end of an outage that has a duration."""

    @property
    def opens_window(self) -> bool:
        """Whether the event is unplanned: it falls inside its step, and starts a window."""
        return self.disturbance is not None or self.event_type in ("load_step", "window")

    @property
    def is_control(self) -> bool:
        """Whether the event is a scheduled action, which also applies inside an open window."""
        return self.event_type in _CONTROL_EVENTS


def build_events(
    entries: Sequence[EventSettings], grid: Grid, label: str, first_index: int = 0
) -> tuple[Event, ...]:
    """Convert `entries` to events in time order, with canonical ids. `label` prefixes errors.

    Outages are numbered from `first_index`.
    """
    by_entry = []
    for index, settings in enumerate(entries):
        with prefix_errors(f"{label}: events[{index + 1}]"):
            by_entry.append(_expand_event(settings, grid, first_index + index))
    closed_ids = {events[0].element for events in by_entry if events[0].event_type == "close"}
    for number, events in enumerate(by_entry, 1):
        with prefix_errors(f"{label}: events[{number}]"):
            _validate_in_service(events[0], grid, closed_ids)
    return sort_events(chain.from_iterable(by_entry))


def sort_events(events: Iterable[Event]) -> tuple[Event, ...]:
    return tuple(sorted(events, key=lambda event: event.at_ns))


def extend_short_outages(events: Sequence[Event], time_grid: TimeGrid) -> tuple[Event, ...]:
    """Start each outage that covers no step's start at the start of the step that contains it.

    A step has the elements that are in service at its start, so it would miss such an outage.
    """
    extended = list(events)
    for index, event in enumerate(events):
        offset_ns = (event.at_ns - time_grid.start_ns) % time_grid.step_ns
        is_in_run = time_grid.start_ns <= event.at_ns < time_grid.end_ns
        if event.event_type != "outage" or not offset_ns or not is_in_run:
            continue
        step_end_ns = event.at_ns - offset_ns + time_grid.step_ns
        later = takewhile(partial(_is_not_after, step_end_ns), islice(events, index + 1, None))
        if step_end_ns == time_grid.end_ns or any(_ends_outage(other, event) for other in later):
            extended[index] = event._replace(at_ns=event.at_ns - offset_ns)
    return sort_events(extended)


def _is_not_after(time_ns: int, event: Event) -> bool:
    return event.at_ns <= time_ns


def _ends_outage(event: Event, outage: Event) -> bool:
    if event.outage_index is not None:
        return event.outage_index == outage.outage_index
    return event.event_type == "restore" and event.element in (outage.element, "all")


def _expand_event(settings: EventSettings, grid: Grid, index: int) -> list[Event]:
    at_ns, event_type = settings.at_ns, settings.event_type
    target, value_key = getattr(settings, event_type), EVENT_VALUE_KEYS[event_type]
    values = [getattr(settings, value_key)] if value_key else []
    match event_type:
        case "trip":
            element = _get_switchable_id(grid, target)
            return [Event(at_ns, "trip", element, Trip(element), Trip(element))]
        case "outage":
            element = _get_switchable_id(grid, target)
            if not settings.duration_ns:
                return [Event(at_ns, "outage", element, None, Trip(element))]
            if grid.find_element(element)[0] == "switch":
                raise ValueError("an outage with a duration applies to a unit, branch or load")
            return [
                Event(at_ns, "outage", element, None, None, index),
                Event(at_ns + settings.duration_ns, "restore", element, None, None, index),
            ]
        case "restore":
            element = target.strip().lower()
            if element not in ("all", "loads"):
                element = _get_switchable_id(grid, target, "shunt")
            return [Event(at_ns, "restore", element, None, Restore(element))]
        case "fault":
            return [_build_fault_event(settings, grid)]
        case "load_step":
            element = target.strip().lower()
            if element != "loads":
                element = _get_canonical_id(grid, target, "load")[1]
            return [Event(at_ns, "load_step", element, None, LoadStep(element, *values))]
        case "window":
            return [Event(at_ns, "window", "", None, None)]
    action_class, element_types = _CONTROL_EVENTS[event_type]
    element = _get_canonical_id(grid, target, *element_types)[1]
    return [Event(at_ns, event_type, element, None, action_class(element, *values))]


def _build_fault_event(settings: EventSettings, grid: Grid) -> Event:
    element_type, element = _get_canonical_id(grid, str(settings.fault), "bus", "branch")
    if element_type == "branch" and settings.clear:
        raise ValueError("a faulted branch clears itself; `clear` is for a fault on a bus")
    clear = _get_canonical_id(grid, settings.clear, "branch")[1] if settings.clear else None
    duration_s = settings.duration_ns / SECOND_NS if settings.duration_ns else Fault.duration_s
    fault = Fault(element, duration_s, settings.x_pu or Fault.x_pu, clear)
    tripped_branch = element if element_type == "branch" else clear
    action = Trip(tripped_branch) if tripped_branch else None
    return Event(settings.at_ns, "fault", element, fault, action)


def _get_switchable_id(grid: Grid, element: str, *other_types: ElementType) -> str:
    return _get_canonical_id(grid, element, "unit", "branch", "load", "switch", *other_types)[1]


def _validate_in_service(event: Event, grid: Grid, closed_ids: set[str]) -> None:
    """Raise if `event` trips or restores an element that the case has out and no event closes."""
    if event.event_type not in ("trip", "outage", "restore") or event.element in {
        "all",
        "loads",
        *closed_ids,
    }:
        return
    element_type, indices = grid.find_element(event.element)
    table = grid.tables[element_type]
    if not getattr(table, "closed" if element_type == "switch" else "in_service")[indices].any():
        raise ValueError(
            f"{event.element} is out of service in the case, "
            f"so a {event.event_type} event has no effect"
        )


def _get_canonical_id(grid: Grid, element: str, *types: ElementType) -> tuple[ElementType, str]:
    element_type, indices = grid.find_element(element, *types)
    first_id = grid.tables[element_type].ids[indices[0]]
    return element_type, first_id.partition("#")[0] if len(indices) > 1 else first_id
