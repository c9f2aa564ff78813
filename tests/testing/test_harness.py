import numpy as np
import pytest

from gridplug import Dispatch, PluginError, Reserve, ShedLoad, Trip, hookimpl
from gridplug.testing import (
    DAY,
    Harness,
    five_bus,
    frequency_dip,
    make_forecast,
    make_frames,
    make_grid,
    make_state,
    triangle,
)


class Relay:
    acted = False

    @hookimpl
    def on_pmu_sample(self, sample):
        if sample.f_coi_hz < 59.5 and not self.acted:
            self.acted = True
            return [ShedLoad(fraction=0.2)]


class AllHooks:
    def __init__(self):
        self.calls = []

    @hookimpl
    def on_start(self):
        self.calls.append("start")

    @hookimpl
    def on_reserve(self, forecast):
        self.calls.append(forecast.reason)
        return Reserve(up_mw={"gen:2": 20})

    @hookimpl
    def on_dispatch(self, state):
        self.calls.append("dispatch")
        return Dispatch([state.demand_mw.sum(), 0])

    @hookimpl
    def on_interval(self):
        self.calls.append("interval")
        return [Trip("branch:1")]

    @hookimpl
    def on_finish(self):
        self.calls.append("finish")


def test_step_returns_decisions_and_applies_actions_to_next_step():
    plugin = AllHooks()
    harness = Harness(plugin, grid=triangle(), step="30min")
    first, second = harness.step(), harness.step(load_scale=0.5)
    results = harness.finish()

    assert plugin.calls == ["start", "day", *["dispatch", "interval"] * 2, "finish"]
    assert first.reserve.up_mw == pytest.approx([0, 20])
    assert second.reserve is None
    assert first.dispatch.p_mw == pytest.approx([150, 0])
    assert first.actions == [Trip("branch:1")]
    assert first.state.p_from_mw == pytest.approx([50, 100, 50])
    assert second.state.p_from_mw == pytest.approx([0, 75, 0])
    assert list(results["all_hooks/energy_cost"]) == pytest.approx([1500, 750])
    assert results.status == "finished"


def test_invalid_dispatch_raises_plugin_error():
    class DeficitDispatch:
        @hookimpl
        def on_dispatch(self):
            return Dispatch([100, 0])

    with pytest.raises(PluginError, match="50 MW below"):
        Harness(DeficitDispatch(), grid=triangle()).step()


def test_shadow_results_are_only_recorded():
    harness = Harness({"mine": {"use": AllHooks, "shadow": True}}, grid=triangle())
    step = harness.step()
    assert (step.dispatch, step.reserve, step.actions) == (None, None, [])
    assert "mine/p_mw" in harness.results


def test_outage_applies_at_once_and_trip_in_next_step():
    harness = Harness()
    assert not harness.step(outage="branch:2").state.branch_on[1]
    assert harness.step(trip="gen:4").state.unit_on[3]
    assert not harness.step(restore="branch:2").state.unit_on[3]
    assert harness.step().state.branch_on.all()


def test_shedding_raises_nadir_and_persists():
    baseline, relayed = Harness(), Harness(Relay)
    baseline.step(trip="gen:2")
    assert relayed.step(trip="gen:2").actions == [ShedLoad(fraction=0.2)]
    without, with_relay = (h.results["pmu/0/f_coi_hz"].min() for h in (baseline, relayed))
    assert without + 0.3 < with_relay < 59.5
    assert relayed.step().state.unserved_mw.sum() == pytest.approx(100)


def test_swing_model_matches_analytic_rocof_and_settling_frequency():
    grid = make_grid([(1, 2, 0.1, 900)], [(1, 1000, 10), (2, 100, 10)], {2: 550})
    harness = Harness(grid=grid, dynamics={"window": "60s"})
    lost_mw = harness.step(trip="gen:2").state.p_mw[1]
    f_hz = harness.results["pmu/0/f_coi_hz"]
    slope = np.polyfit(f_hz.loc[0.03:0.15].index, f_hz.loc[0.03:0.15], 1)[0]
    assert slope == pytest.approx(-60 * lost_mw / (2 * 4 * 1000), rel=0.02)
    assert f_hz.iloc[-1] == pytest.approx(60 * (1 - lost_mw / (1000 / 0.05 + 550)), abs=1e-3)


@pytest.mark.filterwarnings("error")
def test_loss_of_all_inertia_is_collapse():
    harness = Harness(grid=make_grid([(1, 2, 0.1, 900)], [(1, 100, 10), (2, 0, 10)], {2: 50}))
    harness.step(trip="gen:1")
    assert list(harness.results["pmu/windows"].outcome) == ["collapsed"]


def test_run_simulate_does_not_change_state():
    class WhatIfCaller:
        @hookimpl
        def on_interval(self, state, run):
            run.record("nadir_hz", run.simulate(state, Trip("gen:4")).f_coi_hz.min())

    harness = Harness(WhatIfCaller)
    assert harness.step().state.unit_on.all()
    assert 59 < harness.results["what_if_caller/nadir_hz"].iloc[0] < 59.95


def test_each_play_opens_new_window():
    harness = Harness(Relay)
    assert harness.play(frequency_dip(59.6)) == []
    assert harness.play(frequency_dip(59.2)) == [ShedLoad(fraction=0.2)]
    assert harness.results["pmu/1/f_coi_hz"].min() == pytest.approx(59.2)
    assert "relay/1/actions" in harness.results


def test_make_frames_integrates_angle_and_counts_missed():
    frames = make_frames([49.9, 49.9, np.nan, np.nan, 49.9], fps=10, f_nominal_hz=50)
    assert [frame.missed for frame in frames] == [0, 0, 2]
    assert frames[2].seconds_since(frames[0].time_ns) == pytest.approx(0.4)
    assert frames[2].va_deg - frames[0].va_deg == pytest.approx(-0.1 * 360 * 0.4)


def test_make_state_scales_disconnects_and_solves():
    assert make_state(triangle(), 0.5).status == "unsolved"
    state = make_state(triangle(), 0.5, out=["branch:2", "gen:2"], power_flow="dc")
    assert state.p_from_mw == pytest.approx([75, 0, 75])


def test_make_forecast_follows_profile_and_has_history():
    forecast = make_forecast(make_state(five_bus(), out="gen:2"))
    assert forecast.load_mw.sum(axis=1) == pytest.approx(500 * np.array(DAY * 2))
    assert not forecast.available[:, 1].any()
    errors_mw = forecast.past_actual_mw - forecast.past_forecast_mw
    assert len(errors_mw) == 14 * 24
    assert errors_mw.std() == pytest.approx(0.02 * 425, rel=0.2)
