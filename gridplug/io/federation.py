"""The `[federation]` table and the protocol of a federation backend."""

from collections.abc import Mapping
from typing import Any, Protocol

from pydantic import Field

from gridplug.common.arrays import Floats
from gridplug.common.settings import DurationNs, Settings
from gridplug.common.timebase import SECOND_NS


class FederationSettings(Settings):
    """The HELICS federation to join. Federation time is in seconds since the first step."""

    name: str = "gridplug"
    """Name of this federate, unique within the federation."""
    broker: str = "tcp://127.0.0.1:23404"
    """Address of the broker."""
    core: str = "zmq"
    """HELICS core type."""
    core_options: str = ""
    """Additional arguments for the core's initialization string."""
    timeout_ns: DurationNs = Field(default=60 * SECOND_NS, alias="timeout", gt=0)
    """Maximum wall-clock time to wait for the broker or another federate."""
    hold_ns: DurationNs = Field(default=0, alias="hold")
    """Duration for which the values of a disconnected federate remain valid."""
    publish: dict[str, str] = {}
    """Maps a publication name to a result key, or to one column as in "grid/vm_pu[bus:4]"."""
    subscribe: dict[str, str] = {}
    """Maps a profile column name to a publication of another federate."""


class Federate(Protocol):
    """A context manager that joins the federation on entry and disconnects on exit."""

    def __init__(self, settings: FederationSettings, units: Mapping[str, str]) -> None:
        """Configure the federate. `units` maps each subscription to its required unit."""

    def __enter__(self) -> object: ...

    def __exit__(self, *exception_info: Any) -> None: ...

    def receive_values(self, time_s: float) -> dict[str, float]:
        """Advance to `time_s`, and return the latest value of each subscription that has one."""

    def publish_value(self, name: str, value: float | str | Floats) -> None:
        """Send `value` on the publication `name`."""
