"""`backend = "pandapower"`: solves each step as `run_timeseries` does, on a copy of the net."""

from gridplug import InputError, State
from gridplug.powerflow.settings import PowerFlowSettings
from gridplug_pandapower.backend.session import NetSession


class PandapowerSolver:
    """Implements `PowerFlowBackend`. The controllers of the net keep their state between steps."""

    runs_controllers = True
    """Disables the host's own tap and shunt control."""

    def __init__(self, settings: PowerFlowSettings) -> None:
        self._settings = settings
        self._session: NetSession | None = None

    def solve_state(self, state: State) -> State:
        """Return `state` with the results of `runpp`, or `state.mark_diverged()`."""
        source = state.grid.source_model
        if source is None or source.backend != "pandapower":
            raise InputError(
                f'backend = "pandapower" needs a pandapower net as the case, and {state.grid.name} '
                "is not one. Pass the net, its name or its file."
            )
        if self._session is None or not self._session.can_continue(state):
            self._session = NetSession(state, source, self._settings)
        return self._session.solve_state(state)
