"""The protocols of a dynamics backend."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from gridplug.common.arrays import Ints
from gridplug.contract.control_changes import ControlChanges
from gridplug.contract.disturbances import Disturbance
from gridplug.contract.pmu import Outcome, PmuSample, Stream, Window
from gridplug.dynamics.relay import RelaySettings
from gridplug.dynamics.settings import DynamicsSettings
from gridplug.grid.model import Grid
from gridplug.grid.state import State


class Termination(NamedTuple):
    """How a window ended."""

    outcome: Outcome
    detail: str = ""
    lost_units: tuple[str, ...] = ()
    """The ids of the units that lost synchronism. They stay tripped after the window."""
    collapsed_buses: tuple[str, ...] = ()
    """The ids of the buses of collapsed islands. They stay de-energized after the window."""


class WindowControls(Protocol):
    """The control interface of a running time-domain simulation."""

    def apply_changes(self, changes: ControlChanges) -> None:
        """Apply `changes` at the current time. An unknown id raises `UnknownElementError`.

        `load_factors` is ordered as the stream's `load_ids`. `restored` is always empty.
        """


OpenStream = Callable[[Stream, WindowControls], Callable[[PmuSample], None]]
"""Called once before the first frame. Returns the callback that receives each noise-free frame."""


class WhatIfBatch(NamedTuple):
    """Independent windows from one operating point."""

    cases: Sequence[Sequence[Disturbance]]
    """The disturbances of each window, which all occur at `event_ns`."""
    event_ns: int
    frames_ns: Ints
    relay: RelaySettings | None = None
    """An under-frequency relay that acts in every window."""


class DynamicsBackend(Protocol):
    """A time-domain simulator in the entry-point group `gridplug.dynamics`."""

    def __init__(self, settings: DynamicsSettings, add_note: Callable[[str], None]) -> None: ...

    def validate_grid(self, grid: Grid) -> None:
        """Raise `InputError` if the settings are invalid for `grid`."""

    def simulate_window(
        self,
        state: State,
        events: Sequence[tuple[int, Disturbance]],
        frames_ns: Ints,
        open_stream: OpenStream,
    ) -> Termination:
        """Simulate from an AC-solved `state`, in equilibrium at `frames_ns[0]`, to `frames_ns[-1]`.

        `events` are `(time_ns, disturbance)` pairs. All times are nanoseconds since 1970. While
        the outcome is undecided, frames continue for up to the settings' `max_extension_ns`.
        """


@runtime_checkable
class BatchBackend(Protocol):
    """The optional part of a `DynamicsBackend`. Without it, cases use `simulate_window`."""

    def simulate_batch(self, state: State, batch: WhatIfBatch) -> Iterator[Window]:
        """Yield the window of each of `batch.cases` from the AC-solved `state`, in order."""
