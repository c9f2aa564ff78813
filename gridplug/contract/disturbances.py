"""The disturbances of a dynamic window."""

from dataclasses import dataclass

from gridplug.contract.actions import Trip, validate_element_id


@dataclass(frozen=True)
class Fault:
    """A three-phase fault on a bus, or at the from end of a branch, which opens to clear it."""

    element: str
    duration_s: float = 0.1
    x_pu: float = 1e-4
    """The reactance to ground, on the grid's base."""
    clear: str | None = None
    """A branch that opens when a fault on a bus ends."""

    def __post_init__(self) -> None:
        validate_element_id(self, self.element)


@dataclass(frozen=True)
class LoadStep:
    """A change of demand by `mw` at one load, or at all "loads", at constant power factor."""

    element: str
    mw: float


Disturbance = Trip | Fault
