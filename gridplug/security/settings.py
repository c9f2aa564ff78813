"""The `[security]` table."""

from gridplug.common.schedule import ScheduleSettings


class SecuritySettings(ScheduleSettings):
    """The AC contingency analysis at the scheduled steps."""

    q_limits: bool = True
    """Whether to enforce the reactive limits of units."""
    repeats: bool = False
    """Whether to list a base-case violation again for contingencies that do not worsen it."""
