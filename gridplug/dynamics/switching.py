"""Converts disturbances to a sequence of switching operations."""

from collections.abc import Sequence
from typing import NamedTuple

from gridplug.common.timebase import SECOND_NS
from gridplug.contract.control_changes import ControlChanges
from gridplug.contract.disturbances import Disturbance, Fault
from gridplug.grid import Grid


class FaultSwitch(NamedTuple):
    """The inception or the clearing of a fault."""

    fault_index: int
    """The position among the window's faults, in event order."""
    is_active: bool
    bus: int
    x_pu: float


class Switching(NamedTuple):
    offset_ns: int
    """The time since the start of the window."""
    operation: ControlChanges | FaultSwitch


def find_fault_bus(grid: Grid, fault: Fault) -> int:
    """Return the index of the faulted bus, which for a branch is its from bus."""
    element_type, indices = grid.find_element(fault.element, "bus", "branch")
    return indices[0] if element_type == "bus" else int(grid.branches.from_bus[indices[0]])


def build_switching_sequence(
    grid: Grid, events: Sequence[tuple[int, Disturbance]], start_ns: int
) -> list[Switching]:
    """Return the operations of `events` in time order. One before `start_ns` gets offset 0.

    Raises `InputError` if an event names an element that `grid` does not have.
    """
    sequence, fault_count = [], 0
    for time_ns, event in events:
        offset_ns = max(int(time_ns) - start_ns, 0)
        if not isinstance(event, Fault):
            grid.find_element(event.element, "unit", "branch", "load", "switch")
            sequence.append(Switching(offset_ns, ControlChanges(opened=(event.element,))))
            continue
        clearing_ns = offset_ns + round(event.duration_s * SECOND_NS)
        inception = FaultSwitch(fault_count, True, find_fault_bus(grid, event), event.x_pu)
        sequence.append(Switching(offset_ns, inception))
        sequence.append(Switching(clearing_ns, inception._replace(is_active=False)))
        fault_count += 1
        is_on_branch = grid.find_element(event.element, "bus", "branch")[0] == "branch"
        for branch_id in filter(None, [event.element if is_on_branch else None, event.clear]):
            grid.find_element(branch_id, "branch")
            sequence.append(Switching(clearing_ns, ControlChanges(opened=(branch_id,))))
    return sorted(sequence, key=lambda switching: switching.offset_ns)
