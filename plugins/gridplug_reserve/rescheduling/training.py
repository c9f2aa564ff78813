"""Training and held-out scoring of the learned rescheduler."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gridplug import InputError
from gridplug.common.arrays import Bools, Floats
from gridplug.contract.forecast import ForecastHistory
from gridplug_reserve.rescheduling import error_model
from gridplug_reserve.rescheduling.error_model import Evidence
from gridplug_reserve.settings import ReserveSettings

MIN_HOURS = 14 * 24
TAIL_PROBABILITY = 0.025
"""The probability of an error above the prediction interval, and of one below it."""

_TEST_FRACTION = 0.25


class TrainingResult(NamedTuple):
    weights: Mapping[str, Floats]
    inputs: Floats
    scores: dict[str, Any]
    last_ns: int
    """The start of the last hour in the training data."""


def train_rescheduler(history: ForecastHistory, settings: ReserveSettings) -> TrainingResult:
    """Score a fit on the last quarter of `history`, then refit on all of it."""
    if (hour_count := len(history.time_ns)) < MIN_HOURS:
        raise InputError(
            f"Training the reserve rescheduler needs {MIN_HOURS} hours "
            f"with both a forecast and an actual in [profiles], and there are {hour_count}."
        )
    evidence = error_model.collect_evidence(history, history.time_ns, settings.evidence_age_h)
    errors_mw = history.actual_mw - history.forecast_mw
    complete = np.isfinite(evidence.inputs).all(axis=1) & np.isfinite(
        evidence.volatility_mw + errors_mw
    )
    is_training = np.arange(hour_count) < round((1 - _TEST_FRACTION) * hour_count)

    def select_hours(mask: Bools) -> tuple[Evidence, Floats]:
        return Evidence(*(x[mask & complete] for x in evidence)), errors_mw[mask & complete]

    scores = _compute_scores(select_hours(is_training), select_hours(~is_training), settings)
    weights = error_model.fit_error_model(*select_hours(complete))
    return TrainingResult(weights, evidence.inputs[complete], scores, int(history.time_ns[-1]))


def _compute_scores(
    training_set: tuple[Evidence, Floats],
    test_set: tuple[Evidence, Floats],
    settings: ReserveSettings,
) -> dict[str, Any]:
    """Compare the model on `test_set` with the optimal fixed reserve of `training_set`."""
    (_, training_errors_mw), (evidence, test_errors_mw) = training_set, test_set
    price, voll = settings.reserve_price, settings.voll
    values, probabilities = error_model.predict_errors(
        error_model.fit_error_model(*training_set), evidence
    )
    low, high, rescheduled = (
        error_model.compute_exceedance_mw(values, probabilities, probability)
        for probability in (1 - TAIL_PROBABILITY, TAIL_PROBABILITY, settings.accepted_lolp)
    )
    fixed = np.full(
        len(test_errors_mw), np.quantile(training_errors_mw, max(1 - price / voll, 0.0))
    )
    cost, lost_mwh = _compute_realized_cost(rescheduled, test_errors_mw, price, voll)
    fixed_cost, fixed_lost_mwh = _compute_realized_cost(fixed, test_errors_mw, price, voll)
    return {
        "held_out_hours": len(test_errors_mw),
        "saving_percent": 100 * (fixed_cost - cost) / max(fixed_cost, 1.0),
        "cost": cost,
        "fixed_reserve_cost": fixed_cost,
        "lost_mwh": lost_mwh,
        "fixed_reserve_lost_mwh": fixed_lost_mwh,
        "within_95_band_percent": 100
        * float(np.mean((test_errors_mw >= low) & (test_errors_mw <= high))),
    }


def _compute_realized_cost(
    reserve_mw: Floats, errors_mw: Floats, price: float, voll: float
) -> tuple[float, float]:
    """Return the cost in $ of `reserve_mw` plus lost load, and the lost energy in MWh."""
    reserve_mw = np.maximum(reserve_mw, 0.0)
    lost_mwh = float(np.maximum(errors_mw - reserve_mw, 0.0).sum())
    return float(price * reserve_mw.sum() + voll * lost_mwh), lost_mwh
