"""The protocols that an adapter implements, and the entry-point groups that select it.

| Group | Selected by | Object |
|---|---|---|
| `gridplug.power_flow` | `[grid] backend` | A `PowerFlowBackend` class |
| `gridplug.dynamics` | `[dynamics] backend` | A `DynamicsBackend` class |
| `gridplug.case_readers` | The type of `[grid] case` | A function that returns a `Case` |
| `gridplug.federation` | The `[federation]` table | A `Federate` class |
| `gridplug.attach` | The package of the attached object | An `AttachAdapter` |
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from gridplug.common.arrays import Floats
from gridplug.common.entry_points import list_entry_points, load_entry_point
from gridplug.contract.control_changes import ControlChanges
from gridplug.contract.pmu import PmuSample, Stream
from gridplug.dynamics.backend import (
    BatchBackend,
    DynamicsBackend,
    Termination,
    WhatIfBatch,
    WindowControls,
)
from gridplug.errors import InputError
from gridplug.grid import Grid, State
from gridplug.io.cases.case import Case
from gridplug.io.federation import Federate
from gridplug.powerflow.backend import PowerFlowBackend

__all__ = [
    "AttachAdapter",
    "BatchBackend",
    "Case",
    "ControlChanges",
    "Driver",
    "DynamicsBackend",
    "Federate",
    "PowerFlowBackend",
    "Termination",
    "WhatIfBatch",
    "WindowControls",
]


class Driver(Protocol):
    """The host's side of `attach`. An adapter calls `begin_step` and `end_step` around each power
    flow, or `open_stream` before a dynamic simulation."""

    @property
    def hooks(self) -> frozenset[str]:
        """The hooks that at least one plugin implements."""

    @property
    def start_ns(self) -> int: ...

    @property
    def step_ns(self) -> int: ...

    @property
    def fps(self) -> int: ...

    def start_run(self, grid: Grid | None) -> None:
        """Open the results and call `on_start`. The adapter calls this once, on entering."""

    def add_note(self, text: str) -> None:
        """Add `text` to the notes of the run, once."""

    def begin_step(self, state: State) -> tuple[State, Floats]:
        """Apply the actions in effect to the user's `state`, then call reserve and dispatch.

        Returns the state to solve, which is `state` itself if nothing changes, and the set-point
        in MW to write for each unit. It includes losses, and is NaN for an unchanged unit.
        """

    def end_step(self, state: State) -> None:
        """Record a solved or diverged state, and call `on_interval`."""

    def open_stream(self, stream: Stream, controls: WindowControls) -> Callable[[PmuSample], None]:
        """Start a window, and return the function that receives each of its frames."""


AttachAdapter = Callable[[Any, Driver], AbstractContextManager[Callable[..., State] | None]]
"""Instruments the user's object while entered. It yields the implementation of `run.step()`."""


def load_attach_adapter(simulation: Any) -> AttachAdapter:
    """Return the adapter of the package that defines the class of `simulation`."""
    packages = list_entry_points("gridplug.attach")
    for cls in type(simulation).__mro__:
        if (package := cls.__module__.partition(".")[0]) in packages:
            return load_entry_point("gridplug.attach", package)
    raise InputError(
        f"attach takes a simulation of {' or '.join(sorted(packages))}, "
        f"not a {type(simulation).__name__}"
    )
