"""The built-in power flow backend."""

from typing import TYPE_CHECKING

from gridplug.grid import State
from gridplug.powerflow.balance import relieve_storage
from gridplug.powerflow.bus_types import BusTypes
from gridplug.powerflow.dc import DcPowerFlow
from gridplug.powerflow.settings import PowerFlowSettings

if TYPE_CHECKING:
    from gridplug.powerflow.ac import AcPowerFlow

_MAX_STORAGE_ITERATIONS = 20


class PowerFlowSolver:
    """Solves a sequence of states, and updates its model when the topology or the units change."""

    def __init__(self, settings: PowerFlowSettings) -> None:
        self._settings = settings
        self.model: AcPowerFlow | DcPowerFlow | None = None
        """The model of the last state."""

    def solve_state(self, state: State) -> State:
        """Return `state` with its power flow results, or `state.mark_diverged()`.

        An island whose reference is a storage unit sheds or spills what exceeds that unit's limits.
        """
        model = self.model
        if model is None or not model.bus_types.is_valid_for(state):
            model = self.model = self._update_model(state)
        storage_units = model.bus_types.storage_references
        for _ in range(_MAX_STORAGE_ITERATIONS):
            solved = model.solve_state(state)
            if not storage_units.size or solved.status != "ok":
                return solved
            if (relieved := relieve_storage(solved, storage_units)) is None:
                return solved
            state = relieved
        return state.mark_diverged()

    def _update_model(self, state: State) -> "AcPowerFlow | DcPowerFlow":
        state.grid.raise_if_unmodeled("the built-in power flow")
        settings, model = self._settings, self.model
        bus_types = BusTypes(state, settings.slack)
        if settings.power_flow == "dc":
            return DcPowerFlow(bus_types)
        if model and not isinstance(model, DcPowerFlow) and model.builder.is_valid_for(state.grid):
            model.set_bus_types(state, bus_types)
            return model
        from gridplug.powerflow.ac import AcPowerFlow  # loads numba

        return AcPowerFlow(state, bus_types, settings.q_limits)
