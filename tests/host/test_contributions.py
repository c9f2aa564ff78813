"""The composition hooks, and plugin failures that are not ordinary exceptions."""

import sys

import numpy as np
import pytest

import gridplug
from gridplug import Candidate, Dispatch, LinearConstraint, PluginError, hookimpl
from gridplug.testing import Harness, check, five_bus, frequency_dip, make_state, triangle
from tests.helpers import MeritOrderDispatch, make_scenario


class LazyLimit:
    @hookimpl
    def on_constraints(self, candidate):
        if candidate is not None and candidate.p_mw[0] > 120:
            return [LinearConstraint("cap", {"gen:1": 1.0}, upper=120)]


class CompliantDispatch:
    @hookimpl
    def on_dispatch(self, state, run):
        p_mw = np.array([150.0, 0.0])
        for constraint in run.collect_constraints(state, Candidate.from_dispatch(state, p_mw)):
            p_mw = np.array([constraint.upper, 150 - constraint.upper])
        return Dispatch(p_mw, shadow_prices={"cap": 20.0})


def test_host_records_price_and_violation_of_contributed_constraint():
    plugins = {"limit": LazyLimit, "a": CompliantDispatch}
    plugins["b"] = {"use": MeritOrderDispatch, "shadow": True}
    results = gridplug.run(make_scenario(1), plugins=plugins)
    assert results["a/constraints"].to_numpy().tolist() == [["cap", 20.0, 0.0]]
    assert results["b/constraints"]["violation"].tolist() == [30]


def test_constraint_without_dispatch_is_scored_on_the_power_flow():
    scenario = make_scenario(1, grid={"units": {"gen:1": {"p_mw": 150}}})
    assert gridplug.run(scenario, plugins=[LazyLimit])["grid/constraints"].violation.tolist() == [
        30
    ]


def test_shadow_constraint_is_scored_but_not_collected():
    plugins = {"limit": {"use": LazyLimit, "shadow": True}, "a": CompliantDispatch}
    results = gridplug.run(make_scenario(1), plugins=plugins)
    assert results["a/p_mw"]["gen:1"].tolist() == [150]
    assert results["limit/contributed_constraints"]["violation"].tolist() == [30]


def test_build_dispatch_row_moves_decided_variables_to_bounds():
    state = make_state(triangle(), out="gen:2").replace(reserve_up_mw=np.array([7.0, 0.0]))
    terms = {
        "gen:1": 2,
        ("gen:1", "up_mw"): 1,
        ("gen:1", "committed"): 3,
        ("gen:2", "committed"): 5,
    }
    row = LinearConstraint("c", terms, lower=0, upper=100).build_dispatch_row(state)
    assert (row.coefficients.tolist(), row.lower, row.upper) == ([2, 0], -10, 90)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"coefficients": {"gen:1": 1}}, "needs a finite bound"),
        ({"coefficients": {"gen:1": 1}, "lower": 2, "upper": 1}, "lower <= upper"),
        ({"coefficients": {("gen:1", "on"): 1}, "upper": 1}, "one of p_mw, committed"),
        ({"coefficients": {"gen:1": np.nan}, "upper": 1}, "coefficient of 'gen:1' is nan"),
    ],
)
def test_invalid_constraint_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        LinearConstraint("c", **arguments)


class FrequencyOffset:
    def __init__(self, scale=1.0, offset_hz=0.0):
        self.scale, self.offset_hz = scale, offset_hz

    @hookimpl
    def on_measurement(self, sample):
        return sample.replace(f_coi_hz=self.scale * sample.f_coi_hz + self.offset_hz)

    @hookimpl
    def on_pmu_sample(self, sample, run):
        run.record("f_hz", sample.f_coi_hz)


def test_on_measurement_chains_active_plugins_and_keeps_true_records():
    shadow = {"use": FrequencyOffset(offset_hz=9), "shadow": True}
    harness = Harness({"a": FrequencyOffset(offset_hz=1), "s": shadow, "b": FrequencyOffset(2)})
    harness.play(frequency_dip(59.5))
    true_hz = harness.results["pmu/0/f_coi_hz"].to_numpy()
    assert true_hz.min() == pytest.approx(59.5)
    assert harness.results["a/0/f_hz"].to_numpy() == pytest.approx(2 * (true_hz + 1))


def test_on_forecast_reaches_reserve_dispatch_and_interval_hooks():
    received = []

    class Doubler:
        @hookimpl
        def on_forecast(self, forecast):
            return forecast.replace(load_mw=2 * forecast.load_mw)

    class Consumer:
        @hookimpl
        def on_reserve(self, forecast):
            received.append(("reserve", forecast.reason, forecast.load_mw[1].sum()))

        @hookimpl
        def on_dispatch(self, forecast):
            received.append(("dispatch", forecast.reason, forecast.load_mw[1].sum()))

    gridplug.run(make_scenario(2, "30min"), plugins=[Consumer, Doubler])
    assert received == [
        ("reserve", "day", 300),
        ("dispatch", "day", 300),
        ("dispatch", "step", 300),
    ]


class WrongShapeForecast:
    @hookimpl
    def on_forecast(self, forecast):
        return forecast.replace(load_mw=forecast.load_mw[:1])


class WrongShapeMeasurement:
    @hookimpl
    def on_measurement(self, sample):
        return sample.replace(vm_pu=np.ones(99))


class UnknownUnitConstraint:
    @hookimpl
    def on_constraints(self):
        return [LinearConstraint("c", {"gen:99": 1}, upper=1)]


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        (WrongShapeForecast, r"on_forecast.*load_mw has the shape \(1, 4\)"),
        (WrongShapeMeasurement, r"on_measurement.*vm_pu has the shape \(99,\)"),
        (UnknownUnitConstraint, "on_constraints.*no unit 'gen:99'"),
    ],
)
def test_check_detects_invalid_result_of_composition_hook(plugin, message):
    with pytest.raises(PluginError, match=message):
        check(plugin)


def test_load_at_risk_counts_load_that_switching_makes_radial():
    harness = Harness("dispatch", grid=five_bus())
    harness.step()
    harness.step(outage="branch:4")
    # branch:6 alone feeds 50 MW. With branch:4 open, branch:5 alone feeds another 150 MW.
    assert harness.results["dispatch/load_at_risk_mw"].tolist() == [50, 200]
    assert harness.results["dispatch/total_load_at_risk_mw"].tolist() == [50, 250]


class ExitingPlugin:
    @hookimpl
    def on_interval(self):
        sys.exit()


def test_sys_exit_in_plugin_is_a_plugin_failure():
    with pytest.raises(PluginError, match=r"on_interval at .*, called sys\.exit\(\)"):
        gridplug.run(make_scenario(), plugins=[ExitingPlugin])
    results = gridplug.run(make_scenario(), plugins={"p": {"use": ExitingPlugin, "shadow": True}})
    assert (results.status, len(results["p/failures"])) == ("finished", 3)


def test_interrupt_inside_compiled_kernel_stops_run_with_shadow(tmp_path):
    class InterruptedKernel:
        @hookimpl
        def on_interval(self):
            raise SystemError("returned a result with an exception set") from KeyboardInterrupt()

    plugins = {"p": {"use": InterruptedKernel, "shadow": True}}
    with pytest.raises(KeyboardInterrupt):
        gridplug.run(make_scenario(), tmp_path / "out.h5", plugins=plugins)
    assert gridplug.open_results(tmp_path / "out.h5").status == "interrupted"
