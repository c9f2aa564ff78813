"""Solves the power flow of a step with the selected backend."""

from collections.abc import Callable
from functools import cached_property

from gridplug.common.entry_points import load_entry_point
from gridplug.grid import State
from gridplug.powerflow.backend import PowerFlowBackend
from gridplug.powerflow.balance import balance_islands
from gridplug.powerflow.network_control import has_automatic_controls, solve_with_controls
from gridplug.powerflow.settings import PowerFlowSettings
from gridplug.powerflow.solver import PowerFlowSolver


class StepSolver:
    def __init__(self, settings: PowerFlowSettings, add_note: Callable[[str], None]) -> None:
        self.settings, self._add_note = settings, add_note
        self._has_limit_note = False

    @cached_property
    def backend(self) -> PowerFlowBackend:
        return _create_backend(self.settings)

    def discard_warm_start(self) -> None:
        """Make the next solution independent of earlier ones, down to rounding."""
        vars(self).pop("backend", None)

    def balance_state(self, state: State) -> State:
        """Prepare a state that no plugin dispatched for the power flow."""
        state = state.drop_deenergized_islands()
        return state if self.settings.slack == "reference" else balance_islands(state)

    def solve_state(self, state: State) -> State:
        """Solve a balanced `state`, with the grid's tap and shunt controllers."""
        solved = self._solve_with_controllers(state)
        if (
            solved.status == "diverged"
            and not self._has_limit_note
            and self._is_limited_by_reactive_power(state)
        ):
            self._has_limit_note = True
            self._add_note(
                "Some steps have a solution only beyond the reactive limits of their units, and "
                "count as diverged. q_limits = false in [grid] solves them without limits."
            )
        return solved

    def _is_limited_by_reactive_power(self, state: State) -> bool:
        """Return whether the built-in power flow converges only without reactive limits."""
        if not (self.settings.q_limits and isinstance(self.backend, PowerFlowSolver)):
            return False
        unlimited = PowerFlowSolver(self.settings.model_copy(update={"q_limits": False}))
        if unlimited.solve_state(state).status != "ok":
            return False
        return PowerFlowSolver(self.settings).solve_state(state).status != "ok"

    def _solve_with_controllers(self, state: State) -> State:
        if getattr(self.backend, "runs_controllers", False):
            return self.backend.solve_state(state)
        if not has_automatic_controls(state.grid):
            return self.backend.solve_state(state)
        if self.settings.power_flow == "dc":
            self._add_note(
                "In a DC power flow, tap controllers do not act, nor do switched shunts."
            )
            return self.backend.solve_state(state)
        solved, unsettled_ids = solve_with_controls(state, self.backend.solve_state)
        outcome = "was held outside its band" if solved.status == "ok" else "made the step diverge"
        for element_id in unsettled_ids:
            self._add_note(
                f"In some steps the controller of {element_id} had not settled, and {outcome}. "
                "Its deadband may be narrower than one step."
            )
        return solved

    def solve_initial_state(self, state: State) -> State:
        """Solve the AC operating point of a window, leaving the steps' warm start unchanged."""
        backend = _create_backend(self.settings.model_copy(update={"power_flow": "ac"}))
        return backend.solve_state(self.balance_state(state))


def _create_backend(settings: PowerFlowSettings) -> PowerFlowBackend:
    return load_entry_point("gridplug.power_flow", settings.backend)(settings)
