"""The steps at which a study such as `[whatif]` or `[security]` runs."""

from typing import Annotated

from pydantic import Field

from gridplug.common.settings import DurationNs, InstantNs, ScalarAsList, Settings
from gridplug.common.timebase import TimeGrid, format_timestamp


class ScheduleSettings(Settings):
    """The `at` and `every` keys of a scheduled study."""

    at_ns: Annotated[list[InstantNs], ScalarAsList] = Field(default=[], alias="at")
    """Run at the steps that contain these instants."""
    every_ns: DurationNs | None = Field(default=None, alias="every", gt=0)
    """Run at this interval from the start. With neither `at` nor `every`, run at every step."""


class Schedule:
    """Selects steps of `time_grid`. Raises `ValueError` if an `at` instant is outside it."""

    def __init__(self, settings: ScheduleSettings, time_grid: TimeGrid) -> None:
        self._settings, self._time_grid = settings, time_grid
        for at_ns in settings.at_ns:
            if not time_grid.start_ns <= at_ns < time_grid.end_ns:
                raise ValueError(f"{format_timestamp(at_ns)} is outside the run")

    def is_due(self, time_ns: int) -> bool:
        """Return whether the study runs in the step that starts at `time_ns`."""
        settings, (start_ns, step_ns, _) = self._settings, self._time_grid
        if any(0 <= at_ns - time_ns < step_ns for at_ns in settings.at_ns):
            return True
        if settings.every_ns:
            return (start_ns - time_ns) % settings.every_ns < step_ns
        return not settings.at_ns
