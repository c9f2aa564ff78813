"""The paper's influence diagram, which adjusts an hour's reserve by 0, 5 or 10%."""

import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from gridplug.common.arrays import Floats
from gridplug.common.timebase import to_datetime
from gridplug_reserve.settings import RuleSettings

ACTIONS = np.array([0.0, 0.05, -0.05, 0.1, -0.1])
"""Relative adjustments by ascending magnitude, so that a tie keeps the schedule."""
NODE_STATES = {
    "peak": (0.0, 0.1),
    "day": (0.0, 0.1, 0.2),
    "error": (-0.1, -0.05, 0.0, 0.05, 0.1),
    "smoothing": (-0.05, 0.0, 0.05),
}
"""The states of each chance node, as relative reserve adjustments."""


class Evidence(NamedTuple):
    """The observed state of each node, or None if it was not observed."""

    peak: float | None = 0.0
    day: float | None = 0.0
    error: float | None = 0.0
    smoothing: float | None = 0.0


def collect_evidence(
    rules: RuleSettings,
    time_ns: int,
    load_fraction: float,
    forecast_and_actual_mw: tuple[float, float] | None,
    reserves_mw: Sequence[float] | Floats,
) -> Evidence:
    """Return the evidence for the hour that starts at `time_ns`.

    `load_fraction` is its load over the daily peak. `forecast_and_actual_mw` is the latest known
    net demand. `reserves_mw` is the scheduled reserve of the previous, current and next hour.
    """
    day = to_datetime(time_ns).astimezone(ZoneInfo(rules.zone)).date()
    error = None
    if forecast_and_actual_mw is not None:
        forecast_mw, actual_mw = forecast_and_actual_mw
        is_large = abs(actual_mw - forecast_mw) > rules.big_error * abs(forecast_mw)
        error = float(np.sign(round(actual_mw - forecast_mw, 6))) * (0.1 if is_large else 0.05)
    before, current, after = reserves_mw
    return Evidence(
        peak=0.1 * (load_fraction >= rules.peak_share),
        day=0.2 if day in rules.holidays else 0.1 * (day.weekday() >= 5),
        error=error,
        smoothing=0.05
        * (int(min(before, after) > 1.1 * current) - int(max(before, after) < 0.9 * current)),
    )


def select_adjustment(rules: RuleSettings, evidence: Evidence) -> float:
    """Return the member of `ACTIONS` with the maximum expected utility.

    Utility is 10 at the weighted sum of the node states, and falls linearly to 0 at a distance of
    0.2.
    """
    weighted = [
        np.array(states) * getattr(rules, node) / 10 for node, states in NODE_STATES.items()
    ]
    recommended = sum(np.ix_(*weighted), np.zeros(())).clip(ACTIONS.min(), ACTIONS.max())
    utility = 10 - 50 * np.abs(recommended[..., None] - ACTIONS)
    expected = np.tensordot(
        compute_posterior(evidence, rules.confidence), utility, len(NODE_STATES)
    )
    return float(ACTIONS[expected.round(9).argmax()])


@cache
def compute_posterior(evidence: Evidence, confidence: float = 0.8) -> Floats:
    """Return the joint distribution of the nodes, with one axis for each of `NODE_STATES`."""
    observed = {
        f"{node} observed": NODE_STATES[node].index(state)
        for node, state in evidence._asdict().items()
        if state is not None
    }
    joint = _build_inference(confidence).query(list(NODE_STATES), observed, show_progress=False)
    return joint.values.transpose([joint.variables.index(node) for node in NODE_STATES])


@cache
def _build_inference(confidence: float) -> Any:
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # from pgmpy's imports
        from pgmpy.factors.discrete import TabularCPD
        from pgmpy.inference import VariableElimination
        from pgmpy.models import DiscreteBayesianNetwork

    complement = 1 - confidence
    error = confidence * np.eye(5)
    error[2] += complement
    smoothing = [
        [confidence, complement, 0],
        [complement, 1 - 2 * complement, complement],
        [0, complement, confidence],
    ]
    # For each node: the prior of its observation, and P(state | observation).
    tables = {
        "peak": ([0.75, 0.25], np.eye(2)),
        "day": ([0.69, 0.28, 0.03], np.eye(3)),
        "error": ([0.125, 0.25, 0.25, 0.25, 0.125], error),
        "smoothing": ([0.1, 0.8, 0.1], np.array(smoothing)),
    }
    network = DiscreteBayesianNetwork([(f"{node} observed", node) for node in tables])
    for node, (prior, conditional) in tables.items():
        observed, state_count = f"{node} observed", len(prior)
        network.add_cpds(
            TabularCPD(observed, state_count, np.c_[prior]),
            TabularCPD(node, state_count, conditional, [observed], [state_count]),
        )
    return VariableElimination(network)
