"""Small commitment problems."""

from dataclasses import replace

import numpy as np

from gridplug_reserve.commitment.problem import CommitmentProblem, CommitmentUnits, Tie
from gridplug_reserve.forecast_errors import SCENARIO_SIGMAS
from gridplug_reserve.outage_table import CapacityTable


def make_problem(demand_mw, p_max_mw, price, *, sigma_mw=0.0, options=None, **columns):
    """Build a problem with linear costs and no commitment limits, except those in `columns`."""
    hours, unit_count = len(demand_mw), len(p_max_mw)
    by_hour = {
        "p_min_mw": 0.0,
        "p_max_mw": np.array(p_max_mw, float),
        "may_run": True,
        "must_run": False,
    }
    by_unit = {
        "startup_cost": 0.0,
        "min_up_h": 0,
        "min_down_h": 0,
        "ramp_mw_per_min": np.inf,
        "outage_probability": 0.0,
        "up_price": 5.0,
        "down_price": 2.0,
        "was_on": True,
        "previous_mw": np.nan,
    }
    units = CommitmentUnits(
        slopes=np.c_[price] * 1.0,
        intercepts=np.broadcast_to(columns.get("fixed", 0.0), unit_count)[:, None],
        **{k: np.broadcast_to(columns.get(k, v), (hours, unit_count)) for k, v in by_hour.items()},
        **{k: np.broadcast_to(columns.get(k, v), unit_count) for k, v in by_unit.items()},
    )
    return CommitmentProblem(
        units=units,
        demand_mw=np.array(demand_mw, float),
        curtailable_mw=np.zeros((hours, 0)),
        errors_mw=np.outer(np.full(hours, sigma_mw), SCENARIO_SIGMAS),
        **(options or {}),
    )


def make_random_problem(seed, hours=3, unit_count=4, outages=1):
    """Build a problem with piecewise costs, equal-size units, ramps, minimum times and a tie."""
    rng = np.random.default_rng(seed)
    size = np.append(rng.uniform(40, 200, unit_count - 1), 0)
    size[-1] = size[0]
    export_capacity = CapacityTable(np.array([0.0, 25.0, 60.0]), np.array([0.1, 0.2, 0.7]))
    tie = Tie(np.full(hours, 60.0), rng.uniform(1, 8), rng.uniform(20, 150), export_capacity)
    problem = make_problem(
        rng.uniform(0.25, 0.8, hours) * size.sum(),
        size,
        rng.uniform(5, 80, unit_count),
        sigma_mw=rng.uniform(5, 25),
        options={"ties": (tie,), "outages": outages},
        p_min_mw=0.3 * size,
        fixed=rng.uniform(50, 600, unit_count),
        startup_cost=rng.uniform(0, 1500, unit_count),
        min_up_h=rng.integers(1, 4, unit_count),
        min_down_h=rng.integers(1, 4, unit_count),
        ramp_mw_per_min=rng.uniform(0.7, 6, unit_count),
        outage_probability=rng.uniform(0.001, 0.02, unit_count),
        up_price=rng.uniform(1, 10, unit_count),
        was_on=rng.random(unit_count) < 0.6,
    )
    units, slope_increase = problem.units, rng.uniform(0, 10, unit_count)
    piecewise = replace(
        units,
        slopes=units.slopes + np.c_[0 * slope_increase, slope_increase],
        intercepts=units.intercepts - np.c_[0 * slope_increase, 0.6 * size * slope_increase],
    )
    return replace(problem, units=piecewise, curtailable_mw=rng.uniform(0, 30, (hours, 1)))
