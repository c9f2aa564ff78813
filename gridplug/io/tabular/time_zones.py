"""Time zone labels, and the conversion of local times to UTC."""

import re
from datetime import datetime, timedelta, timezone, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd

from gridplug.common.arrays import Bools, Ints
from gridplug.common.timebase import DAY_NS, HOUR_NS, SECOND_NS, UTC_OFFSET_PATTERN, parse_time_zone

SET_ZONE_HINT = 'Next to the file name, set its zone, as in zone = "Europe/Berlin"'
NOT_A_TIME = np.iinfo(np.int64).min


class _Region(NamedTuple):
    zone: str
    standard_offset_h: float
    standard_names: str
    daylight_names: str
    prevailing_names: str
    """The labels of the local time that follows daylight saving."""


_REGIONS = (
    _Region("America/Halifax", -4, "ast", "adt", "atlantic"),
    _Region("America/New_York", -5, "est", "edt", "ept et eastern"),
    _Region("America/Chicago", -6, "cst", "cdt", "cpt ct central"),
    _Region("America/Denver", -7, "mst", "mdt", "mpt mt mountain"),
    _Region("America/Los_Angeles", -8, "pst", "pdt", "ppt pt pacific"),
    _Region("America/Anchorage", -9, "akst", "akdt", ""),
    _Region("Pacific/Honolulu", -10, "hst", "", ""),
    _Region("Europe/Lisbon", 0, "wet", "west bst", "gmtbst"),
    _Region("Europe/Brussels", 1, "cet mez", "cest mesz", "mezmesz"),
    _Region("Europe/Helsinki", 2, "eet", "eest", ""),
    _Region("Australia/Perth", 8, "awst", "", ""),
    _Region("Asia/Tokyo", 9, "jst kst", "", ""),
    _Region("Australia/Adelaide", 9.5, "acst", "acdt", ""),
    _Region("Australia/Sydney", 10, "aest", "aedt", ""),
    _Region("Pacific/Auckland", 12, "nzst", "nzdt", ""),
)
_ABBREVIATIONS = {
    name: (region.zone, timedelta(hours=region.standard_offset_h + is_daylight))
    for region in _REGIONS
    for is_daylight, names in enumerate((region.standard_names, region.daylight_names))
    for name in names.split()
}
_PREVAILING_ZONES = {
    name: region.zone
    for region in _REGIONS
    for standard in region.standard_names.split()[:1]
    for daylight in region.daylight_names.split()[:1]
    for name in (*region.prevailing_names.split(), standard + daylight, daylight + standard)
}
# These also name zones in Arabia and China, unless the file has the daylight-saving name too.
_DAYLIGHT_BY_AMBIGUOUS_NAME = {"ast": "adt", "cst": "cdt"}


def parse_zone_label(label: str) -> tzinfo | None:
    """Return the zone of an offset, a zone name or a label such as "CET/CEST"; else None."""
    text = label.strip().lower()
    if text and re.fullmatch(UTC_OFFSET_PATTERN, text):
        return parse_time_zone(text)
    if zone := _PREVAILING_ZONES.get(re.sub(r"prevailing|time$|[^a-z]", "", text)):
        return ZoneInfo(zone)
    names = (name for name in available_timezones() if name.lower() == text) if "/" in text else ()
    return next(map(ZoneInfo, names), None)


def parse_abbreviation(name: str, zone: tzinfo | None, file_names: list[str]) -> tzinfo | None:
    """Return the fixed offset of the lowercase `name`, or None if it is unknown or ambiguous.

    The configured `zone` defines its own abbreviations. `file_names` are all those in the file.
    """
    for month in (1, 7) if zone else ():
        sample = datetime(2020, month, 15, tzinfo=zone)
        if str(sample.tzname()).lower() == name:
            return timezone(sample.utcoffset() or timedelta())
    is_ambiguous = zone is None and _DAYLIGHT_BY_AMBIGUOUS_NAME.get(name, name) not in file_names
    return None if is_ambiguous or name not in _ABBREVIATIONS else timezone(_ABBREVIATIONS[name][1])


def parse_header_abbreviation(label: str, local_ns: Ints) -> tzinfo | None:
    """Return the offset of a header label such as "EST", if it holds at all times `local_ns`.

    Otherwise the label may mean either the fixed offset or the region's prevailing time.
    """
    name = label.lower()
    if (zone := parse_abbreviation(name, None, [name])) is None:
        return None
    region_ns, fixed_ns = (
        compute_utc_candidates(local_ns, candidate)[0]
        for candidate in (ZoneInfo(_ABBREVIATIONS[name][0]), zone)
    )
    return zone if np.array_equal(region_ns, fixed_ns) else None


def compute_utc_candidates(local_ns: Ints, zone: tzinfo) -> tuple[Ints, Ints]:
    """Return the earlier and the later instant of each local time; `NOT_A_TIME` if skipped."""
    local = pd.DatetimeIndex(local_ns.view("datetime64[ns]"))
    dst_ns, standard_ns = (
        local.tz_localize(zone, ambiguous=np.full(len(local), is_dst), nonexistent="NaT").asi8
        for is_dst in (True, False)
    )
    return np.minimum(dst_ns, standard_ns), np.maximum(dst_ns, standard_ns)


def localize_times(local_ns: Ints, zone: tzinfo, is_marked: Bools, is_recording: bool) -> Ints:
    """Convert `local_ns` from `zone` to UTC. A skipped or undecidable time gives `NOT_A_TIME`.

    `is_marked` is the mask of rows that are flagged as the second pass through a repeated hour.
    Without flags, row order decides.
    """
    early_ns, late_ns = compute_utc_candidates(local_ns, zone)
    is_ambiguous = early_ns != late_ns
    # A flag that is set outside the repeated hour means that daylight saving is in effect.
    if is_marked.any() and is_ambiguous[is_marked].all():
        return np.where(is_marked, late_ns, early_ns)

    # ambiguous="infer" fails on descending rows, on rows sorted as text and on a 24-row day.
    order = np.arange(len(local_ns))[:: 1 if local_ns[0] <= local_ns[-1] else -1]
    ambiguous = order[is_ambiguous[order]]
    transitions = (local_ns[ambiguous] + 12 * HOUR_NS) // DAY_NS
    is_late = np.zeros(len(local_ns), bool)
    for indices in (ambiguous[transitions == day] for day in np.unique(transitions)):
        steps_back = np.diff(local_ns[indices], prepend=local_ns[indices[0]]) < -600 * SECOND_NS
        is_duplicate = pd.Index(local_ns[indices]).duplicated()
        if steps_back.any():
            is_late[indices] = np.cumsum(steps_back) > 0
        elif is_duplicate.any() and not is_recording:
            is_late[indices] = is_duplicate
        elif len(indices) == len(local_ns):
            return np.full(len(local_ns), NOT_A_TIME)
        else:
            is_late[indices] = indices[0] == order[0]
    return np.where(is_late, late_ns, early_ns)
