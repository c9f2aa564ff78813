"""Timestamps in integer nanoseconds since 1970-01-01 UTC, durations and time zones."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from fractions import Fraction
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from gridplug.common.text import suggest_name

SECOND_NS = 10**9
HOUR_NS = 3600 * SECOND_NS
DAY_NS = 24 * HOUR_NS
UTC_OFFSET_PATTERN = r"(?P<utc>z|utc|gmt)? ?((?P<sign>[-+])(?P<zone_h>\d\d?):?(?P<zone_min>\d\d)?)?"
"""Regular expression for a lowercase UTC offset."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_NS_PER_UNIT = {
    name: ns
    for names, ns in {
        "ms": 10**6,
        "s sec second seconds": SECOND_NS,
        "m min mins minute minutes": 60 * SECOND_NS,
        "h hr hour hours": HOUR_NS,
        "d day days": DAY_NS,
    }.items()
    for name in names.split()
}


def to_timestamp_ns(instant: datetime | str) -> int:
    """Convert a datetime or an ISO 8601 string to nanoseconds. A naive `instant` is UTC."""
    if isinstance(instant, str):
        instant = datetime.fromisoformat(instant)
    if instant.tzinfo is None:
        instant = instant.replace(tzinfo=UTC)
    return (instant - _EPOCH) // _MICROSECOND * 1000


def to_datetime(time_ns: int) -> datetime:
    """Convert `time_ns` to a UTC datetime, truncated to microseconds."""
    return _EPOCH + timedelta(microseconds=int(time_ns) // 1000)


def format_timestamp(time_ns: int) -> str:
    """Format `time_ns` as ISO 8601 in UTC, such as "2026-07-01T18:05:00Z"."""
    return to_datetime(time_ns).isoformat().replace("+00:00", "Z")


def parse_time_zone(name: str) -> tzinfo:
    """Parse a zone such as "Europe/Berlin", or a fixed offset such as "-05:00" or "UTC+1"."""
    if match := re.fullmatch(UTC_OFFSET_PATTERN, name.strip().lower()):
        offset = timedelta(hours=int(match["zone_h"] or 0), minutes=int(match["zone_min"] or 0))
        if offset <= timedelta(hours=14):
            return timezone(-offset if match["sign"] == "-" else offset)
    try:
        return ZoneInfo(name.strip())
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(
            f"'{name}' is no time zone.{suggest_name(name, available_timezones())}"
        ) from None


def parse_duration_ns(duration: str | timedelta) -> int:
    """Convert a duration such as "15min", "70ms" or "1h" to nanoseconds."""
    # pandas.Timedelta is unsuitable: it parses "1,5s" as 15 s, and rejects ".5s" and "2mins".
    if isinstance(duration, timedelta):
        return duration // _MICROSECOND * 1000
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]+)\s*", str(duration).lower())
    if not match or match[2] not in _NS_PER_UNIT:
        raise ValueError(f'{duration!r} is not a duration; write one like "70ms", "15s" or "5min"')
    return round(Fraction(match[1]) * _NS_PER_UNIT[match[2]])


DEFAULT_START_NS = to_timestamp_ns("2000-01-01T00:00:00Z")


class TimeGrid(NamedTuple):
    """The equally spaced steps of a run."""

    start_ns: int
    step_ns: int
    step_count: int

    @property
    def end_ns(self) -> int:
        return self.start_ns + self.step_count * self.step_ns
