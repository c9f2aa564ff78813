"""The upward reserve requirement of the current hour, from the plan and the latest evidence."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gridplug import Forecast
from gridplug.common.arrays import Bools, Floats
from gridplug.common.timebase import HOUR_NS
from gridplug.contract.forecast import ForecastHistory
from gridplug_reserve.control_area import ControlArea
from gridplug_reserve.plan import Plan
from gridplug_reserve.rescheduling import error_model, influence_diagram
from gridplug_reserve.rescheduling.training import TAIL_PROBABILITY

if TYPE_CHECKING:
    from gridplug.learning import Model

# The accepted extrapolation of an input, as a fraction of its training range.
_RANGE_MARGIN = 0.25
_RECENT_H = 48


class Adjustment(NamedTuple):
    reserve_mw: float
    fallback: bool
    interval_mw: Floats
    """Lower bound, median and upper bound of the predicted error. NaN in a fallback."""


def reschedule_by_rules(area: ControlArea, plan: Plan, hour: int) -> float:
    """Return the planned reserve of `hour` in MW, adjusted by the influence diagram."""
    settings, now_ns = area.settings, int(plan.time_ns[hour])
    history = _get_recent_history(area.forecast, area.net_mw[0])
    evidence_ns = np.array(now_ns - settings.evidence_age_h * HOUR_NS)
    forecast_mw, actual_mw = (
        float(error_model.get_values_at(history, x, evidence_ns)) for x in history[1:]
    )
    totals_mw = plan.up_mw.sum(axis=1)
    evidence = influence_diagram.collect_evidence(
        settings.rules,
        now_ns,
        0.0 if area.has_flat_forecast else plan.load_mw[hour] / max(plan.load_mw[:24].max(), 1e-9),
        None if np.isnan(actual_mw) else (forecast_mw, actual_mw),
        totals_mw.take([hour - 1, hour, hour + 1], mode="clip"),
    )
    return totals_mw[hour] * (1 + influence_diagram.select_adjustment(settings.rules, evidence))


def reschedule_by_model(area: ControlArea, plan: Plan, hour: int, model: "Model") -> Adjustment:
    """Return the reserve of minimum expected cost for the predicted error and one outage."""
    settings, scheduled_mw = area.settings, plan.up_mw[hour].sum()
    history = _get_recent_history(area.forecast, area.net_mw[0])
    evidence = error_model.collect_evidence(history, history.time_ns[-1:], settings.evidence_age_h)
    # After replanning, the planned net demand already includes some of the error.
    planned_error_mw = plan.net_mw[hour] - area.net_mw[0]
    if not is_in_training_range(model, evidence)[0]:
        extra_mw = np.fmax(evidence.latest_error_mw[0] - planned_error_mw, 0.0)
        return Adjustment(scheduled_mw + extra_mw, True, np.full(3, np.nan))

    errors_mw, probabilities = (x[0] for x in error_model.predict_errors(model.weights, evidence))
    interval_mw = [
        error_model.compute_exceedance_mw(errors_mw, probabilities, p)
        for p in (1 - TAIL_PROBABILITY, 0.5, TAIL_PROBABILITY)
    ]
    internal = area.internal & plan.on[hour]
    outages = (plan.p_mw + plan.up_mw)[hour, internal], area.outage_probability[internal]
    combined = error_model.convolve_outages(errors_mw - planned_error_mw, probabilities, *outages)
    # Headroom from a surplus may ramp slowly, so outages are covered regardless of the error.
    outages_only = error_model.convolve_outages(np.zeros(1), np.ones(1), *outages)
    reserve_mw = max(
        float(error_model.compute_exceedance_mw(*case, settings.accepted_lolp))
        for case in (combined, outages_only)
    )
    return Adjustment(max(reserve_mw, 0.0), False, np.array(interval_mw))


def is_in_training_range(model: "Model", evidence: error_model.Evidence) -> Bools:
    """Return, by hour, whether `evidence` is complete and within the training range."""
    return model.covers("inputs", evidence.inputs, _RANGE_MARGIN)


def _get_recent_history(forecast: Forecast, current_forecast_mw: float) -> ForecastHistory:
    """Return the last `_RECENT_H` hours and the current hour, whose actual is NaN."""
    recent = slice(-_RECENT_H, None)
    return ForecastHistory(
        np.append(forecast.past_time_ns[recent], forecast.time_ns[0]),
        np.append(forecast.past_forecast_mw[recent], current_forecast_mw),
        np.append(forecast.past_actual_mw[recent], np.nan),
    )
