"""The `[whatif]` table."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from gridplug.common.schedule import ScheduleSettings
from gridplug.common.settings import DurationNs, ScalarAsList
from gridplug.common.timebase import SECOND_NS
from gridplug.dynamics.relay import RelaySettings


def _expand_boolean(value: Any) -> Any:
    return ({} if value else None) if isinstance(value, bool) else value


class WhatIfSettings(ScheduleSettings):
    """Disturbances that are simulated from the scheduled steps, without affecting the run."""

    trip: Annotated[list[str], ScalarAsList] = []
    """The elements to trip, one at a time: ids, "units" or "contingencies"."""
    fault: Annotated[list[str], ScalarAsList] = []
    """The ids of the fault locations, simulated one at a time."""
    duration_ns: DurationNs = Field(default=SECOND_NS // 10, alias="duration", gt=0)
    """The duration of each fault, such as "100ms"."""
    clearing_time: bool = False
    """Whether to find the critical clearing time of each fault, with about ten more windows."""
    relay: Annotated[RelaySettings | None, BeforeValidator(_expand_boolean)] = None
    """An under-frequency relay that acts in each case: true, or the keys of `[plugins.relay]`."""

    @model_validator(mode="after")
    def _require_disturbance(self) -> Self:
        if not (self.trip or self.fault):
            raise ValueError('trip or fault is required, as in trip = "units" or fault = ["bus:4"]')
        if self.clearing_time and not self.fault:
            raise ValueError('clearing_time needs a fault, as in fault = ["bus:4"]')
        return self
