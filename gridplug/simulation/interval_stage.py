"""Calls `on_interval`, and applies the returned actions from the next step."""

from typing import Any

from gridplug.contract.actions import Action
from gridplug.contract.forecast import Forecast
from gridplug.grid import State
from gridplug.host.manager import PluginManager
from gridplug.host.output_validation import convert_action_list
from gridplug.host.run_context import RecordPosition, RunContext
from gridplug.simulation.action_validation import apply_actions
from gridplug.simulation.applied_controls import AppliedControls


def call_interval_hooks(
    manager: PluginManager, state: State, forecast: Forecast | None, controls: AppliedControls
) -> list[Action]:
    """Pass the solved `state` to every plugin. Returns the actions added to `controls`."""
    applied: list[Action] = []
    load_mw = state.load_mw

    def handle_actions(run: RunContext, is_shadow: bool, result: Any) -> None:
        nonlocal load_mw
        actions = convert_action_list(result)
        target = controls.copy() if is_shadow else controls
        records, remaining_mw = apply_actions(actions, target, state, load_mw, run.power_flow)
        for record in records:
            run.record("actions", [record])
        if not is_shadow:
            load_mw = remaining_mw
            applied.extend(actions)

    position = RecordPosition(state.time_ns, state.grid)
    manager.call_all("on_interval", position, handle_actions, state=state, forecast=forecast)
    return applied
