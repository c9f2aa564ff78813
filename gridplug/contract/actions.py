"""The actions with which a plugin controls the grid. They apply in plugin order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass


def validate_element_id(owner: object, element: object) -> None:
    if not isinstance(element, str):
        raise TypeError(
            f"{type(owner).__name__} takes an id such as 'line:7' or grid.units.ids[index], "
            f"not {element!r:.60}"
        )


@dataclass(frozen=True, kw_only=True)
class ShedLoad:
    """Shed a `fraction` of the connected load, or an amount `mw`, in proportion to demand.

    It applies to every load with positive demand, or to those in `loads`, until `Restore`.
    """

    fraction: float | None = None
    mw: float | None = None
    loads: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if (self.fraction is None) == (self.mw is None):
            raise ValueError("ShedLoad takes either fraction or mw")
        if self.fraction is not None and not 0 <= self.fraction <= 1:
            raise ValueError(f"ShedLoad's fraction must be from 0 to 1, not {self.fraction}")
        if self.mw is not None and not self.mw >= 0:
            raise ValueError(f"ShedLoad's mw must be 0 or more, not {self.mw}")
        if isinstance(self.loads, str):
            object.__setattr__(self, "loads", (self.loads,))
        for load in () if self.loads is None else self.loads:
            validate_element_id(self, load)


@dataclass(frozen=True)
class Trip:
    """Disconnect a unit, a branch, a switch or a load until `Restore`."""

    element: str

    def __post_init__(self) -> None:
        validate_element_id(self, self.element)


@dataclass(frozen=True)
class SetPoint:
    """Move a unit to `p_mw`, clipped to its limits.

    The unit is fixed there in the next step. Afterwards it stays there unless it is dispatched.
    From `on_pmu_sample`, it applies at once and lasts until the next dispatch.
    """

    unit: str
    p_mw: float

    def __post_init__(self) -> None:
        validate_element_id(self, self.unit)
        _validate_finite(self, "p_mw", self.p_mw)


@dataclass(frozen=True)
class Restore:
    """From the next step, undo the actions on one element, on all "loads", or on "all"."""

    element: str = "all"

    def __post_init__(self) -> None:
        validate_element_id(self, self.element)


@dataclass(frozen=True)
class Close:
    """Close a branch or a switch, including one that is open in the case."""

    element: str

    def __post_init__(self) -> None:
        validate_element_id(self, self.element)


@dataclass(frozen=True)
class SetVoltage:
    """Set the voltage set-point of a unit, and of the other units that control its bus.

    In a window it sets the reference of the exciter or converter. It lasts as `SetPoint` does.
    """

    element: str
    vm_pu: float

    def __post_init__(self) -> None:
        validate_element_id(self, self.element)
        if not 0.5 <= self.vm_pu <= 1.5:
            raise ValueError(f"SetVoltage's vm_pu must be from 0.5 to 1.5, not {self.vm_pu}")


@dataclass(frozen=True)
class SetReactivePower:
    """Set the reactive output of a unit that does not control voltage, clipped to its limits.

    It lasts as `SetPoint` does.
    """

    element: str
    q_mvar: float

    def __post_init__(self) -> None:
        validate_element_id(self, self.element)
        _validate_finite(self, "q_mvar", self.q_mvar)


@dataclass(frozen=True)
class SetTap:
    """Move a transformer's tap changer to `position`. Its controller is off until `Restore`."""

    element: str
    position: float

    def __post_init__(self) -> None:
        validate_element_id(self, self.element)
        _validate_finite(self, "position", self.position)


@dataclass(frozen=True)
class SetShunt:
    """Switch a shunt to `step`, from 0 to its `max_step`, until `Restore`."""

    element: str
    step: int

    def __post_init__(self) -> None:
        validate_element_id(self, self.element)
        if not float(self.step).is_integer():
            raise ValueError(f"SetShunt's step must be an integer, not {self.step}")


def _validate_finite(action: object, name: str, value: float) -> None:
    if not math.isfinite(value):
        raise ValueError(f"{type(action).__name__}'s {name} must be finite, not {value}")


Action = (
    ShedLoad | Trip | Close | Restore | SetPoint | SetVoltage | SetReactivePower | SetTap | SetShunt
)
