import subprocess
import sys

import numpy as np
import pytest

import gridplug
from gridplug import InputError, ShedLoad, hookimpl
from gridplug.grid import Contingency
from gridplug.testing import Harness, check, make_state
from gridplug_risk import RiskPlugin, rate, telemetry
from gridplug_risk.ratings import compute_rating
from tests.plugins.risk.helpers import build_feeder, replace_columns

# Shedding after each next outage of the feeder: two lines, the spur and two units.
SHEDS_MW = np.array([50, 50, 20, 40, 40])
FIRST_HOUR = {"start": "2000-01-01T00:00:00Z", "end": "2000-01-01T01:00:00Z"}
SOLAR = {"p_mw": 0, "renewable": True, "synchronous": False}


def compute_probabilities(*per_year):
    return 1 - np.exp(-np.array(per_year) / 8760)


def compute_k_next(*per_year):
    return (
        compute_probabilities(*per_year) @ SHEDS_MW / compute_probabilities(*per_year).sum() / 120
    )


def run_plugin(steps=1, grid=None, **settings):
    harness = Harness({"risk": settings}, grid=grid or build_feeder())
    harness.run(steps)
    return harness.results


def test_compute_rating_uses_paper_thresholds():
    loss_fractions = [0, 0.0699, 0.07, 0.0999, 1 - 0.9, 0.2999, 0.3, 1]
    assert compute_rating(loss_fractions).tolist() == [1, 1, 2, 2, 3, 3, 4, 4]


def test_plugin_matches_hand_calculation():
    results, p = run_plugin(), compute_probabilities(0.5, 0.5, 0.5, 8, 8)
    first = {
        name: results[f"risk/{name}"].iloc[0] for name in ("rating", "shed_mw", "worst_outage")
    }
    assert first == {"rating": 4, "shed_mw": 0, "worst_outage": "branch:1"}
    assert results["risk/k_next"].iloc[0] == pytest.approx(compute_k_next(0.5, 0.5, 0.5, 8, 8))
    assert results["risk/worst_mw"].iloc[0] == pytest.approx(50)
    assert results["risk/eens_mwh"].iloc[0] == pytest.approx(p @ SHEDS_MW)
    assert results["risk/outages"]["outage"].tolist() == ["gen:1", "gen:2", "branch:1"]
    assert results["risk/buses"]["shed_mw"].sum() == pytest.approx(p @ SHEDS_MW / p.sum())


def test_rate_precedence_is_settings_case_defaults():
    grid = replace_columns(build_feeder(), "units", mttf_h=[876, np.nan])
    grid = replace_columns(grid, "branches", outages_per_year=[3, 3, np.nan], transformer=[0, 0, 1])
    results = run_plugin(grid=grid, rates={"branch:2": 7}, transformer_rate=0.1, unit_rate=2)
    assert results["risk/k_next"].iloc[0] == pytest.approx(compute_k_next(3, 7, 0.1, 10, 2))


def test_weather_scales_line_rates_during_period():
    storm = {"start": "2000-01-01T01:00:00Z", "end": "2000-01-01T02:30:00Z", "factor": 41}
    heat = FIRST_HOUR | {"factor": 2, "elements": ["gen:2"]}
    results = run_plugin(4, weather=[storm, heat])
    expected = [
        compute_k_next(*[line] * 3, 8, unit)
        for line, unit in [(0.5, 16), (20.5, 8), (10.5, 8), (0.5, 8)]
    ]
    assert results["risk/k_next"].tolist() == pytest.approx(expected)
    assert results["risk/eens_mwh"].iloc[1] > 4 * results["risk/eens_mwh"].iloc[3]


def test_contingency_list_replaces_default_outages():
    contingencies = Contingency("tower", (0, 1)), Contingency("spur", (2,))
    results = run_plugin(
        grid=build_feeder().replace(listed_contingencies=contingencies), rates={"tower": 0.1}
    )
    p = compute_probabilities(0.1, 0.5)
    assert results["risk/k_next"].iloc[0] == pytest.approx(p @ [120, 20] / p.sum() / 120)


def test_plugin_rates_base_case_without_contingencies():
    harness = Harness("risk", grid=build_feeder().replace(listed_contingencies=()))
    harness.step(outage="branch:3")
    assert harness.results["risk/k_next"].iloc[0] == pytest.approx(20 / 120)


def test_plugin_counts_disconnected_load_and_skips_outaged_branch():
    harness = Harness("risk", grid=build_feeder())
    harness.step(outage="branch:3")
    p = compute_probabilities(0.5, 0.5, 8, 8)
    assert harness.results["risk/shed_mw"].iloc[0] == 20
    assert harness.results["risk/k_next"].iloc[0] == pytest.approx(
        p @ [50, 50, 40, 40] / p.sum() / 120
    )


def test_plugin_counts_intentional_shedding():
    class Shedder:
        @hookimpl
        def on_interval(self, state):
            return [] if state.unserved_mw.any() else [ShedLoad(fraction=0.5)]

    harness = Harness(Shedder(), "risk", grid=build_feeder())
    harness.run(2)
    assert harness.results["risk/shed_mw"].tolist() == [0, 60]
    assert harness.results["risk/worst_mw"].iloc[1] == pytest.approx(70)


def test_plugin_gives_zero_risk_without_load():
    harness = Harness("risk", grid=build_feeder())
    harness.step(0.0)
    assert harness.results["risk/k_next"].iloc[0] == 0


def test_plugin_accepts_infinite_ratings_and_limits():
    grid = replace_columns(
        build_feeder(), "branches", rating_mva=[np.inf] * 3, emergency_mva=[np.inf] * 3
    )
    grid = replace_columns(grid, "units", p_min_mw=[-np.inf] * 2, p_max_mw=[np.inf] * 2)
    assert run_plugin(grid=grid)["risk/outages"]["outage"].tolist() == ["branch:3"]


def test_rate_ignores_power_flow_divergence():
    state = make_state(build_feeder(), power_flow="dc")
    assert rate(state.mark_diverged()).equals(rate(state))


def test_plugin_imputes_telemetry_gap():
    gap = {"start": "2000-01-01T01:00:00Z", "end": "2000-01-01T03:00:00Z"}
    harness = Harness(
        {"risk": {"telemetry_gaps": [gap]}}, grid=build_feeder(), profile=[0.8, 1, 1.1, 1]
    )
    harness.run(4)
    k = harness.results["risk/k_next"]
    assert harness.results["risk/filled"].tolist() == [False, True, True, False]
    assert k.iloc[0] == k.iloc[1] == k.iloc[2] < k.iloc[3]


def test_plugin_imputes_profile_gap(tmp_path):
    rows = [f"2026-01-01T0{hour}:00Z,{scale}" for hour, scale in enumerate([1, "", 1.1])]
    (tmp_path / "day.csv").write_text("\n".join(["time,load_scale", *rows]))
    scenario = {"grid": {"case": "case39"}, "profiles": {"actual": str(tmp_path / "day.csv")}}
    results = gridplug.run(scenario, plugins=["risk"], overrides={"time.step": "30min"})
    assert results["risk/filled"].tolist() == [False, False, True, True, False, False]
    assert results["risk/k_next"].iloc[:4].nunique() == 1


def test_impute_readings_uses_last_value_or_case_value():
    state = make_state(build_feeder(), 0.5)
    last_mw = telemetry.get_default_readings_mw(state.grid)
    missing_state = state.replace(load_mw=np.array([np.nan, 10]), p_max_mw=np.array([80, np.nan]))
    for current_state, expected_mw in ((missing_state, 100), (state, 50), (missing_state, 50)):
        cases, last_mw, is_imputed = telemetry.impute_readings(current_state, last_mw, ())
        assert cases.load_mw.tolist() == [[expected_mw, 10]]
        assert cases.p_max_mw.tolist() == [[80, 80]]
        assert is_imputed.any() == (current_state is missing_state)


def test_plugin_rates_every_attached_step():
    import pandapower.networks

    network = pandapower.networks.case39()
    first_mvar = network.load.q_mvar.copy()
    with gridplug.attach(network, plugins=["risk"]) as run:
        for factor in (1, 100, 1):
            network.load.q_mvar = first_mvar * factor
            run.step()
        network.line.loc[26, "in_service"] = False
        run.step()
    assert run.results["grid/status"].tolist()[:3] == ["ok", "diverged", "ok"]
    expected = rate("case39", [[], [], [], ["line:26"]])["k_next"].tolist()
    assert run.results["risk/k_next"].tolist() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rates": {"gen:7": 1}}, "rates: feeder has no branch or unit 'gen:7'"),
        ({"rates": {"gen:1": -1}}, "greater than or equal to 0"),
        ({"index": "nodes"}, "nodal"),
        ({"weather": [FIRST_HOUR | {"factor": 2, "elements": ["load:2"]}]}, "weather: feeder"),
        ({"weather": [FIRST_HOUR | {"factor": 2, "end": "1999-01-01"}]}, "after start"),
        ({"telemetry_gaps": [FIRST_HOUR | {"elements": ["load:9"]}]}, "telemetry_gaps: feeder"),
        ({"model": "absent.h5"}, "no such model file"),
    ],
)
def test_plugin_rejects_invalid_settings(settings, message):
    with pytest.raises(InputError, match=message):
        run_plugin(**settings)


def test_plugin_state_is_serializable_with_periods():
    settings = {"weather": [FIRST_HOUR | {"factor": 2}], "telemetry_gaps": [FIRST_HOUR]}
    harness = Harness({"risk": settings}, grid=build_feeder())
    harness.step()
    assert harness.unsavable == {}


def test_plugin_passes_conformance_check():
    check(RiskPlugin)


def test_wind_risk_scenario_reaches_all_ratings_without_torch():
    code = (
        "import sys, gridplug; r = gridplug.run('ieee39-wind-risk'); "
        "print(len(r['risk/rating']), sorted(set(r['risk/rating'])), 'torch' in sys.modules)"
    )
    output = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert output.stdout.strip() == "96 [1, 2, 3, 4] False"


def test_plugin_excludes_solar_without_available_power():
    def rate_with_solar(p_max_mw):
        panels = {f"sgen:{n}": {"bus": "bus:1", "p_max_mw": p_max_mw} | SOLAR for n in range(20)}
        tables = {"grid": {"case": build_feeder(), "units": panels, "power_flow": "dc"}}
        return gridplug.run(tables, plugins=["risk"])["risk/k_next"].iloc[0]

    assert rate_with_solar(0) == pytest.approx(compute_k_next(0.5, 0.5, 0.5, 8, 8))
    assert rate_with_solar(0.01) == pytest.approx(rate_with_solar(0), rel=0.01)
