"""`RawRecording`: the output of a file source, before cleaning."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from gridplug.common.arrays import Bools, Floats, Ints
from gridplug.errors import InputError
from gridplug.io.recordings.channels import Channel

MAX_VALUES = 100_000_000
TIME_CHANNEL = Channel("time", "")
"""Denotes the timestamps in a call of `RawRecording.format_location`."""


@dataclass(frozen=True, eq=False)
class RawRecording:
    """Every array has one entry for each record, in file order."""

    path: Path
    time_ns: Ints
    values: dict[Channel, Floats]
    """Values in the unit of the channel's quantity, with NaN where missing."""
    record_pmu_ids: list[str]
    """The PMUs if each record belongs to one PMU; otherwise empty."""
    record_pmu_indices: Ints
    """The index of each record's PMU in `record_pmu_ids`, or zeros."""
    format_location: Callable[[int | None, Channel | None], str]
    """Describes the position of a record index (None for the header) and a channel in the file."""
    flags: dict[str, Bools] = field(default_factory=dict)
    """By PMU id, the mask of the records that its status flags as invalid. "" flags all PMUs."""
    nominal_hz: float | None = None
    """The nominal frequency, if the file states it."""

    def build_error(self, index: int | None, channel: Channel | None, cause: str) -> InputError:
        return InputError(f"{self.path}, {self.format_location(index, channel)}: {cause}")
