import itertools

import numpy as np
import pytest

import gridplug
from gridplug import InputError
from gridplug.testing import make_state
from gridplug_risk import api, rate, rate_plans
from tests.plugins.risk.helpers import build_feeder, build_irregular_grid

METRICS = ["rating", "k_next", "shed_mw", "worst_mw", "eens_mwh"]


def test_rate_batch_matches_single_sets(monkeypatch):
    monkeypatch.setattr(api, "_MAX_BLOCK_VALUES", 200)
    grid = build_irregular_grid(3)
    sets = list(itertools.combinations([*grid.branches.ids[:5], "gen:1", "gen:4"], 2))
    expected = [rate(make_state(grid, out=elements))[METRICS].iloc[0] for elements in sets]
    np.testing.assert_allclose(rate(grid, sets)[METRICS], expected, atol=1e-5)


def test_rate_accepts_labeled_sets_and_one_state_per_set():
    states = [make_state(build_feeder()), make_state(build_feeder(), 0.5)]
    with pytest.raises(InputError, match="share one grid"):
        rate(states, ["branch:3"] * 2)
    states[1] = make_state(states[0].grid, 0.5)
    table = rate(states, {"full": "branch:3", "half": ["branch:3"]})
    assert table["shed_mw"].to_dict() == {"full": 20, "half": 10}


@pytest.mark.parametrize(
    ("sets", "settings", "message"),
    [
        ([["brunch:1"]], {}, "Did you mean 'branch:1'"),
        ([], {}, "no outage set"),
        ([[]], {"unit_rate": -1}, "unit_rate"),
        ([[]], {"colour": 1}, "colour"),
    ],
)
def test_rate_rejects_invalid_input(sets, settings, message):
    with pytest.raises(InputError, match=message):
        rate(build_feeder(), sets, **settings)


def test_rate_plans_matches_run_with_same_outage():
    start, end = "2026-07-01T14:00:00Z", "2026-07-01T16:00:00Z"
    base_overrides = {"time.start": "2026-07-01T13:00:00Z", "time.steps": 16, "events": []}
    plans = {"none": [], "work": [{"elements": ["line:21"], "start": start, "end": end}]}
    table = rate_plans("ieee39-wind-risk", plans | {"all day": "line:21"}, overrides=base_overrides)
    outage = {"at": start, "outage": "line:21", "duration": "2h"}
    for plan, events in (("none", []), ("work", [outage])):
        overrides = base_overrides | {"events": events, "plugins.risk.telemetry_gaps": []}
        results = gridplug.run("ieee39-wind-risk", overrides=overrides)
        for name in METRICS:
            np.testing.assert_allclose(table.loc[plan, name], results[f"risk/{name}"], atol=1e-6)
    energy = table["eens_mwh"].groupby("plan").sum()
    assert energy["none"] < energy["work"] < energy["all day"]


def test_rate_plans_error_names_invalid_plan():
    with pytest.raises(InputError, match=r"plan 'A'.*end"):
        rate_plans("ieee39-wind-risk", {"A": [{"elements": [], "start": "2026-07-01"}]})
