"""Correct the load forecast with its latest error, which decays over the horizon."""

import numpy as np

from gridplug import Forecast, Run, State, hookimpl


class LoadForecaster:
    """The decay is the lag-one autocorrelation of past hourly errors, so it needs no training."""

    def __init__(self, min_history_hours: int = 24) -> None:
        self.min_history_hours = min_history_hours

    @hookimpl
    def on_forecast(self, state: State, forecast: Forecast, run: Run) -> Forecast | None:
        errors_mw = forecast.past_actual_mw - forecast.past_forecast_mw
        total_mw = forecast.load_mw.sum(axis=1)
        if len(errors_mw) < self.min_history_hours or not errors_mw[:-1].any():
            return None
        decay = np.clip(errors_mw[1:] @ errors_mw[:-1] / (errors_mw[:-1] @ errors_mw[:-1]), 0, 1)
        # The first hour of the forecast is the current one, whose load is measured.
        error_mw = state.load_mw.sum() - total_mw[0]
        correction_mw = error_mw * decay ** np.arange(len(total_mw))
        factors = 1 + np.divide(correction_mw, total_mw, out=0 * total_mw, where=total_mw > 0)
        run.record("decay", float(decay))
        return forecast.replace(load_mw=forecast.load_mw * factors[:, None])
