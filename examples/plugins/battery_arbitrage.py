"""Charge a battery in the hours of lowest forecast load, and discharge it in the highest."""

import numpy as np

from gridplug import Forecast, Run, SetPoint, State, hookimpl


class BatteryArbitrage:
    """Load stands in for price. The host keeps each set-point within the stored energy."""

    def __init__(self, unit: str = "gen:battery", hours: int = 4) -> None:
        self.unit, self.hours = unit, hours

    @hookimpl
    def on_interval(self, state: State, forecast: Forecast, run: Run) -> list[SetPoint]:
        units = state.grid.units
        index = units.rows[self.unit][0]
        # An action applies to the next step, so rank that step's hour within the coming day.
        hour = int(np.searchsorted(forecast.time_ns, state.time_ns + state.step_ns, "right")) - 1
        load_mw = forecast.load_mw[hour : hour + 24].sum(axis=1)
        if not state.unit_on[index] or len(load_mw) < 2 * self.hours:
            return []
        ranked_mw = np.sort(load_mw)
        if load_mw[0] <= ranked_mw[self.hours - 1]:
            p_mw = units.p_min_mw[index]
        elif load_mw[0] >= ranked_mw[-self.hours]:
            p_mw = units.p_max_mw[index]
        else:
            p_mw = 0.0
        run.record("schedule_mw", float(p_mw), "MW")
        return [SetPoint(self.unit, float(p_mw))]
