"""States and forecasts for tests, built by the same code as those of a scenario."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from gridplug.common.timebase import DAY_NS, DEFAULT_START_NS, HOUR_NS, TimeGrid
from gridplug.contract.actions import Trip
from gridplug.contract.forecast import Forecast, ForecastReason
from gridplug.grid import Grid, State
from gridplug.io.time_series import TimeSeries
from gridplug.powerflow.balance import balance_islands
from gridplug.powerflow.settings import PowerFlowSettings
from gridplug.powerflow.solver import PowerFlowSolver
from gridplug.scenario.timeline import Profiles, Timeline
from gridplug.simulation.action_validation import apply_actions
from gridplug.simulation.applied_controls import AppliedControls

DAY = tuple(np.round(0.85 - 0.15 * np.cos((np.arange(24) - 4) * np.pi / 12), 3).tolist())
"""A day of hourly load factors: 0.7 at 04:00 and 1.0 at 16:00."""

MAX_DAY_COUNT = 366
_PAST_HOURS = 14 * 24
_PAST_RELATIVE_ERROR = 0.02


def make_state(
    grid: Grid,
    load_scale: float = 1.0,
    *,
    out: Sequence[str] = (),
    power_flow: Literal["ac", "dc"] | None = None,
) -> State:
    """Return the state of `grid` with its loads scaled and the elements in `out` disconnected.

    It is unsolved, as `on_dispatch` sees it. With `power_flow` it is solved at the case's
    set-points, as `on_interval` sees it when no plugin dispatches.
    """
    state = State.of(grid, time_ns=DEFAULT_START_NS).scale_loads(load_scale)
    trips = [Trip(element) for element in ([out] if isinstance(out, str) else out)]
    controls = AppliedControls()
    apply_actions(trips, controls, state, state.load_mw, None)
    state = controls.update_state(state).drop_deenergized_islands()
    if power_flow is None:
        return state
    solver = PowerFlowSolver(PowerFlowSettings(power_flow=power_flow))
    return solver.solve_state(balance_islands(state))


def make_forecast(
    state: State, profile: Sequence[float] = DAY, reason: ForecastReason = "day"
) -> Forecast:
    """Return a forecast at `state`: 48 hours of `profile`, and two weeks of past errors."""
    time_grid = TimeGrid(state.time_ns, state.step_ns, 1)
    return build_periodic_timeline(state.grid, profile, time_grid).build_forecast(
        state, state, reason
    )


def build_periodic_timeline(grid: Grid, profile: Sequence[float], time_grid: TimeGrid) -> Timeline:
    """Return a timeline whose hourly load factors repeat from the midnight before its start.

    The forecast is exact from that midnight on. Earlier errors have a standard deviation of 2%.
    """
    hours = np.arange(-_PAST_HOURS, (MAX_DAY_COUNT + 3) * 24)
    time_ns = time_grid.start_ns // DAY_NS * DAY_NS + hours * HOUR_NS
    forecast = np.asarray(profile, float)[hours % len(profile)]
    actual = forecast.copy()
    actual[:_PAST_HOURS] *= np.random.default_rng(0).normal(1.0, _PAST_RELATIVE_ERROR, _PAST_HOURS)
    return Timeline(
        grid,
        time_grid,
        Profiles("actual", {"load_scale": TimeSeries(time_ns, actual)}),
        Profiles("forecast", {"load_scale": TimeSeries(time_ns, forecast)}),
    )
