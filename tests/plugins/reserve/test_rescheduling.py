from datetime import date

import numpy as np
import pytest
from scipy.signal import lfilter

from gridplug import InputError
from gridplug.common.timebase import HOUR_NS, to_timestamp_ns
from gridplug.contract.forecast import ForecastHistory
from gridplug_reserve import forecast_errors
from gridplug_reserve.rescheduling import error_model, influence_diagram, training
from gridplug_reserve.settings import ReserveSettings, RuleSettings

MONDAY, SATURDAY = to_timestamp_ns("2026-01-05T12:00"), to_timestamp_ns("2026-01-10T12:00")
STEADY = (268, 268, 268)


def compute_adjustment(
    latest=(1000, 1000), reserves=STEADY, time_ns=MONDAY, load_fraction=0.5, **settings
):
    rule_settings = RuleSettings(**settings)
    return influence_diagram.select_adjustment(
        rule_settings,
        influence_diagram.collect_evidence(rule_settings, time_ns, load_fraction, latest, reserves),
    )


def make_history(hours, persistence=0.9, seed=0):
    """Build a history with AR(1) errors whose standard deviation is 100 MW."""
    noise = np.random.default_rng(seed).normal(0, 100 * np.sqrt(1 - persistence**2), hours)
    forecast = 3000 + 500 * np.sin(np.arange(hours) * np.pi / 12)
    errors = lfilter([1], [1, -persistence], noise)
    return ForecastHistory(HOUR_NS * np.arange(hours), forecast, forecast + errors)


def test_influence_diagram_matches_published_error_example():
    evidence = influence_diagram.collect_evidence(RuleSettings(), MONDAY, 0.5, (1328, 1467), STEADY)
    assert influence_diagram.compute_posterior(evidence).sum(axis=(0, 1, 3))[-1] == pytest.approx(
        0.8
    )
    assert round(268 * (1 + influence_diagram.select_adjustment(RuleSettings(), evidence))) == 295


def test_influence_diagram_matches_published_smoothing_example():
    evidence = influence_diagram.collect_evidence(
        RuleSettings(), MONDAY, 0.5, None, (232, 268, 256)
    )
    assert influence_diagram.compute_posterior(evidence).sum(axis=(0, 1, 2)) == pytest.approx(
        [0.2, 0.6, 0.2]
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, 0.0),
        ({"latest": None}, 0.0),
        ({"latest": (1000, 1050)}, 0.05),
        ({"latest": (1000, 950)}, -0.05),
        ({"latest": (1000, 850)}, -0.1),
        ({"latest": (-100, -50)}, 0.1),
        ({"reserves": (300, 268, 310)}, 0.05),
        ({"reserves": (230, 268, 240)}, -0.05),
        ({"load_fraction": 1.0}, 0.1),
        ({"load_fraction": 1.0, "peak": 5}, 0.05),
        ({"load_fraction": 1.0, "latest": (1000, 850)}, 0.0),
        ({"time_ns": SATURDAY}, 0.1),
        ({"time_ns": SATURDAY, "day": 0}, 0.0),
        ({"time_ns": MONDAY - 11 * HOUR_NS, "zone": "America/Chicago"}, 0.1),
        ({"holidays": [date(2026, 1, 5)], "latest": (1000, 850)}, 0.1),
    ],
)
def test_select_adjustment_responds_to_each_node(arguments, expected):
    assert compute_adjustment(**arguments) == expected


def test_collect_evidence_ignores_actuals_newer_than_age():
    history = make_history(50)
    changed = history._replace(actual_mw=np.where(np.arange(50) > 38, 0.0, history.actual_mw))
    same, other = (
        [
            np.c_[*error_model.collect_evidence(h, history.time_ns[[hour]], 2)]
            for h in (history, changed)
        ]
        for hour in (40, 41)
    )
    assert np.array_equal(*same)
    assert not np.array_equal(*other)


def test_train_rescheduler_recovers_known_autoregression():
    trained = training.train_rescheduler(make_history(6000), ReserveSettings(reserve_price=10))
    test_history = make_history(2000, seed=1)
    evidence = error_model.collect_evidence(test_history, test_history.time_ns[10:], 2)
    distribution = error_model.predict_errors(trained.weights, evidence)
    median, high = (
        error_model.compute_exceedance_mw(*distribution, probability)
        for probability in (0.5, 0.025)
    )
    assert np.abs(median - 0.81 * evidence.latest_error_mw).mean() < 10
    assert (high - median).mean() == pytest.approx(1.96 * 100 * np.sqrt(1 - 0.81**2), rel=0.07)
    assert trained.scores["saving_percent"] > 20
    assert trained.scores["within_95_band_percent"] == pytest.approx(95, abs=2.5)


def test_train_rescheduler_rejects_short_history():
    with pytest.raises(InputError, match=r"needs 336 hours .* there are 100"):
        training.train_rescheduler(make_history(100), ReserveSettings())


def test_exceedance_quantile_minimizes_expected_cost():
    rng = np.random.default_rng(0)
    arguments = rng.normal(0, 80, 30), rng.dirichlet(np.ones(30)), np.array([400.0, 90.0])
    values, probabilities = error_model.convolve_outages(*arguments, np.array([0.004, 0.02]))
    for price in (1, 10, 100):
        costs = price * values + 2000 * np.maximum(values - values[:, None], 0) @ probabilities
        assert (
            error_model.compute_exceedance_mw(values, probabilities, price / 2000)
            == values[costs.argmin()]
        )


def test_error_scenarios_converge_from_prior_to_history():
    def build_scenarios(hours):
        _, *series = make_history(max(hours, 1), persistence=0.0)
        return forecast_errors.build_error_scenarios(
            np.array([3000.0]), np.array([10.0]), *(x[:hours] for x in series)
        )[0]

    assert build_scenarios(0) == pytest.approx([-30, -20, -10, 0, 10, 20, 30])
    assert 50 < build_scenarios(48)[4] < 90
    assert build_scenarios(9000) == pytest.approx([-282, -185, -92, 0, 92, 185, 282], abs=25)


def test_error_scenarios_depend_on_forecast_level():
    forecast = np.repeat([1000.0, 2000.0, 3000.0], 600)
    actual = forecast + np.repeat([300.0, 0.0, -50.0], 600)
    scenarios_mw = forecast_errors.build_error_scenarios(
        np.array([900.0, 3100.0]), np.ones(2), forecast, actual
    )
    assert scenarios_mw == pytest.approx(np.outer([300, -50], np.ones(7)))
