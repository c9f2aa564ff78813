"""The learned rescheduler: an autoregression, and a Bayesian network for its residual.

    level ──> volatility
      └─────────┴──> residual

`level` is the expected net demand, and `volatility` the recent mean absolute change of the error.
The reserve of minimum expected cost is a quantile of the posterior of `residual`.
"""

import warnings
from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

import numpy as np

from gridplug.common.arrays import Floats, Ints
from gridplug.common.timebase import HOUR_NS
from gridplug.contract.forecast import ForecastHistory

Weights = Mapping[str, Floats]

_LEVEL_BINS, _VOLATILITY_BINS, _RESIDUAL_BINS = 3, 2, 200
_VOLATILITY_WINDOW_H = 6
# The Dirichlet prior is the pooled residual distribution, which fills in sparse tails.
_PRIOR_HOURS = 300
_RIDGE_PENALTY = 1.0
_VOLATILITY_EDGES_KEY = "unrest_edges"  # as stored in model files


def get_values_at(history: ForecastHistory, values: Floats, time_ns: Ints) -> Floats:
    """Return `values`, a series aligned with `history`, at `time_ns`. Missing hours give NaN."""
    indices = np.searchsorted(history.time_ns, time_ns).clip(max=len(history.time_ns) - 1)
    return np.where(history.time_ns[indices] == time_ns, values[indices], np.nan)


class Evidence(NamedTuple):
    """Predictors by hour. A value that was not observed is NaN."""

    inputs: Floats
    """The two latest errors, the forecast, its last three changes, and the time of day."""
    volatility_mw: Floats

    @property
    def latest_error_mw(self) -> Floats:
        return self.inputs[:, 0]

    @property
    def forecast_mw(self) -> Floats:
        return self.inputs[:, 2]


def collect_evidence(history: ForecastHistory, time_ns: Ints, age_h: int) -> Evidence:
    """Return the predictors for `time_ns`, using only actuals at least `age_h` hours old."""

    def get_lagged_values(values: Floats, first_lag: int, count: int) -> Floats:
        return get_values_at(
            history, values, time_ns[:, None] - HOUR_NS * np.arange(first_lag, first_lag + count)
        )

    errors = get_lagged_values(
        history.actual_mw - history.forecast_mw, age_h, _VOLATILITY_WINDOW_H + 1
    )
    forecasts = get_lagged_values(history.forecast_mw, 0, 4)
    angles = np.outer(time_ns // HOUR_NS % 24, [1, 2, 3]) * (2 * np.pi / 24)
    columns = (errors[:, :2], forecasts[:, :1], -np.diff(forecasts), np.sin(angles), np.cos(angles))
    return Evidence(np.hstack(columns), np.abs(np.diff(errors)).mean(axis=1))


def fit_error_model(evidence: Evidence, errors_mw: Floats) -> dict[str, Floats]:
    """Fit on hours with complete `evidence`. Posteriors are tabulated, so runs need no pgmpy."""
    import pandas as pd
    from sklearn.linear_model import Ridge

    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # from pgmpy's imports
        from pgmpy.inference import VariableElimination
        from pgmpy.models import DiscreteBayesianNetwork
        from pgmpy.parameter_estimator import DiscreteBayesianEstimator

    mean, scale = evidence.inputs.mean(axis=0), evidence.inputs.std(axis=0) + 1e-9
    x = (evidence.inputs - mean) / scale
    slopes = Ridge(alpha=_RIDGE_PENALTY).fit(x, errors_mw).coef_ / scale
    offset = errors_mw.mean() - mean @ slopes
    expected_mw = evidence.inputs @ slopes + offset
    residuals_mw = errors_mw - expected_mw
    pooled, edges = np.histogram(residuals_mw, _RESIDUAL_BINS)
    weights = {
        "slopes": slopes,
        "offset": np.array([offset]),
        "level_edges": _compute_bin_edges(evidence.forecast_mw + expected_mw, _LEVEL_BINS),
        _VOLATILITY_EDGES_KEY: _compute_bin_edges(evidence.volatility_mw, _VOLATILITY_BINS),
        "residual_mw": (edges[:-1] + edges[1:]) / 2,
    }

    level, volatility = _discretize_evidence(weights, evidence, expected_mw)
    residual = np.digitize(residuals_mw, edges[1:-1])
    sizes = {"level": _LEVEL_BINS, "volatility": _VOLATILITY_BINS, "residual": _RESIDUAL_BINS}
    prior = np.tile(_PRIOR_HOURS * pooled[:, None] / pooled.sum(), _LEVEL_BINS * _VOLATILITY_BINS)
    estimator = DiscreteBayesianEstimator(
        state_names={node: list(range(size)) for node, size in sizes.items()},
        prior_type="dirichlet",
        pseudo_counts={"level": 1, "volatility": 1, "residual": prior},
    )
    links = [("level", "volatility"), ("level", "residual"), ("volatility", "residual")]
    data = pd.DataFrame({"level": level, "volatility": volatility, "residual": residual})
    inference = VariableElimination(DiscreteBayesianNetwork(links).fit(data, estimator))
    posterior = np.empty((_LEVEL_BINS, _VOLATILITY_BINS + 1, _RESIDUAL_BINS))
    for level_bin, volatility_bin in product(range(_LEVEL_BINS), range(_VOLATILITY_BINS + 1)):
        observed = {"level": level_bin} | (
            {"volatility": volatility_bin} if volatility_bin < _VOLATILITY_BINS else {}
        )
        posterior[level_bin, volatility_bin] = inference.query(
            ["residual"], observed, show_progress=False
        ).values
    return weights | {"posterior": posterior}


def predict_errors(weights: Weights, evidence: Evidence) -> tuple[Floats, Floats]:
    """Return ascending errors in MW and their probabilities, each of shape (hours, bins)."""
    expected_mw = evidence.inputs @ weights["slopes"] + weights["offset"]
    probabilities = weights["posterior"][_discretize_evidence(weights, evidence, expected_mw)]
    return expected_mw[:, None] + weights["residual_mw"], probabilities


def compute_exceedance_mw(
    values_mw: Floats, probabilities: Floats, exceedance_probability: float
) -> Floats:
    """Return the smallest value exceeded with at most `exceedance_probability`, on the last axis.

    At a probability of price / VOLL, it is the reserve of minimum expected cost.
    """
    order = np.argsort(values_mw, axis=-1)
    cumulative = np.take_along_axis(probabilities, order, -1).cumsum(axis=-1)
    first = (cumulative >= cumulative[..., -1:] - exceedance_probability - 1e-12).argmax(axis=-1)[
        ..., None
    ]
    return np.take_along_axis(values_mw, np.take_along_axis(order, first, -1), -1)[..., 0]


def convolve_outages(
    errors_mw: Floats, probabilities: Floats, loss_mw: Floats, outage_probability: Floats
) -> tuple[Floats, Floats]:
    """Return the distribution of one hour's error plus the outage of at most one unit."""
    odds = np.append(outage_probability / (1 - outage_probability), 1.0)
    sums = np.add.outer(np.append(loss_mw, 0.0), errors_mw)
    return sums.ravel(), np.outer(odds / odds.sum(), probabilities).ravel()


def _discretize_evidence(
    weights: Weights, evidence: Evidence, expected_mw: Floats
) -> tuple[Ints, Ints]:
    level = np.digitize(evidence.forecast_mw + expected_mw, weights["level_edges"])
    volatility = np.digitize(evidence.volatility_mw, weights[_VOLATILITY_EDGES_KEY])
    return level, np.where(np.isnan(evidence.volatility_mw), _VOLATILITY_BINS, volatility)


def _compute_bin_edges(values: Floats, bin_count: int) -> Floats:
    return np.quantile(values, np.arange(1, bin_count) / bin_count)
