"""The protocol of a power flow backend."""

from typing import Protocol

from gridplug.grid import State
from gridplug.powerflow.settings import PowerFlowSettings


class PowerFlowBackend(Protocol):
    """A class registered in the entry-point group `gridplug.power_flow`."""

    def __init__(self, settings: PowerFlowSettings) -> None: ...

    def solve_state(self, state: State) -> State:
        """Return `state` with its power flow results, or `state.mark_diverged()`.

        De-energized islands of `state` have no load or generation. In every other island, the sum
        of `p_set_mw` equals that of `demand_mw`.
        """
