import copy

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from pandapower.control import DiscreteTapControl

import gridplug
from gridplug import Dispatch, PluginError, Restore, SetPoint, ShedLoad, Trip, hookimpl
from tests.adapters.pandapower.cases import (
    make_all_elements_net,
    make_triangle_net,
    run_pandapower,
    solve_power_flow,
)
from tests.adapters.pandapower.time_series import (
    BATCH_VARIABLES,
    NO_NUMBA,
    RECYCLED_VARIABLES,
    add_profile,
    make_profiled_net,
    run_series,
)
from tests.helpers import StateObserver


class EqualSplitDispatch:
    @hookimpl
    def on_dispatch(self, state):
        return Dispatch(np.full(2, state.load_mw.sum() / 2))


@pytest.mark.parametrize(
    ("logged", "options"),
    [
        (BATCH_VARIABLES, {}),
        (RECYCLED_VARIABLES, {}),
        (RECYCLED_VARIABLES, {"recycle": False}),
        (BATCH_VARIABLES, {"run": pp.rundcpp}),
    ],
    ids=["batch", "recycled", "plain", "dc"],
)
def test_observer_receives_each_step_and_leaves_results_unchanged(logged, options):
    expected, net, observer = (
        run_series(make_profiled_net(), range(4), logged, **options),
        make_profiled_net(),
        StateObserver(),
    )
    with gridplug.attach(net, [observer], start="2026-03-01T00:00Z", step="15min") as run:
        output = run_series(net, range(4), logged, **options)
    for table, column in logged:
        key = f"{table}.{column}"
        assert output[key].to_numpy() == pytest.approx(expected[key].to_numpy(), nan_ok=True)
    loading = run.results["grid/loading_percent"]
    assert loading.to_numpy() == pytest.approx(expected["res_line.loading_percent"].to_numpy())
    assert str(loading.index[3]) == "2026-03-01 00:45:00+00:00"
    assert [state.load_mw[0] for state in observer.states] == [90, 60, 100, 80]
    assert len({id(state.grid) for state in observer.states}) == 1


@pytest.mark.parametrize("initial_run", [None, False, True])
def test_attach_preserves_power_flow_call_count(initial_run):
    call_counts = []
    for attached in (False, True):
        net, calls = make_triangle_net() if initial_run is None else make_profiled_net(), []
        net.controller["initial_run"] = bool(initial_run)

        def count_power_flow(net, calls=calls, **options):
            calls.append(pp.runpp(net, **options))

        if attached:
            with gridplug.attach(net, [EqualSplitDispatch()]):
                run_series(net, range(2), run=count_power_flow)
        else:
            run_series(net, range(2), run=count_power_flow)
        call_counts.append(len(calls))
    assert call_counts[1] == call_counts[0] >= 2


def test_observed_state_matches_builtin_power_flow():
    net = make_all_elements_net()
    with gridplug.attach(net) as run:
        observed = run.step(**NO_NUMBA)
    expected = solve_power_flow(net, slack="reference")
    for name in ("vm_pu", "va_deg", "p_mw", "q_mvar", "p_from_mw", "loading_percent", "load_mw"):
        assert getattr(observed, name) == pytest.approx(
            getattr(expected, name), abs=1e-4, nan_ok=True
        ), name


def test_state_includes_tap_controller_changes():
    def make_tap_controlled_net():
        net = make_all_elements_net()
        net.dcline = net.dcline.iloc[:0]
        net.trafo[["tap_min", "tap_max"]] = -9, 9
        net.switch["closed"] = True
        DiscreteTapControl(net, 0, 0.97, 0.985)
        add_profile(net, "load", "p_mw", [90.0, 130.0])
        return net

    expected, net, observer = (
        run_series(make_tap_controlled_net(), range(2)),
        make_tap_controlled_net(),
        StateObserver(),
    )
    with gridplug.attach(net, [observer]):
        output = run_series(net, range(2))
    assert net.trafo.tap_pos[0] != 2
    assert output["res_bus.vm_pu"].equals(expected["res_bus.vm_pu"])
    last_state = observer.states[-1]
    assert solve_power_flow(last_state, slack="reference").vm_pu == pytest.approx(
        last_state.vm_pu, nan_ok=True
    )


def test_set_points_include_previous_losses_in_recycled_power_flow():
    net = make_profiled_net((90.0, 90.0, 60.0))
    with gridplug.attach(net, [EqualSplitDispatch()]) as run:
        gen_mw = run_series(net, range(3))["res_gen.p_mw"][0]
    losses_mw = run.results["grid/p_mw"].sum(axis=1).to_numpy() - [90, 90, 60]
    assert gen_mw.tolist() == pytest.approx([45, 45 + losses_mw[0] / 2, 30 + losses_mw[1] / 2])
    assert net.gen.p_mw[0] == pytest.approx(gen_mw[2])


@pytest.mark.parametrize("logged", [BATCH_VARIABLES, RECYCLED_VARIABLES], ids=["batch", "recycled"])
def test_trip_remains_in_effect_until_restored(logged):
    net = make_profiled_net()
    with gridplug.attach(net, [StateObserver({0: [Trip("line:1")], 2: [Restore()]})]):
        loading = run_series(net, range(4), logged)["res_line.loading_percent"][1]
    assert (loading > 0).tolist() == [True, False, False, True]


def test_load_shedding_scales_profile_without_compounding():
    net = make_profiled_net()
    with gridplug.attach(
        net, [StateObserver({0: [ShedLoad(fraction=0.1)], 2: [Restore()]})]
    ) as run:
        load_mw = run_series(net, range(4))["res_load.p_mw"][0]
    assert load_mw.tolist() == pytest.approx([90, 54, 90, 80])
    assert run.results["grid/unserved_mw"].tolist() == pytest.approx([0, 6, 10, 0])


def test_step_preserves_user_edits_alongside_actions():
    net = make_triangle_net()
    net.load["scaling"] = 1
    actions = {0: [ShedLoad(fraction=0.5), SetPoint("gen:0", 5)], 2: [Restore()]}
    observed = []
    with gridplug.attach(net, [StateObserver(actions)]) as run:
        for _ in range(4):
            run.step(**NO_NUMBA)
            observed.append((net.res_load.p_mw[0], net.res_gen.p_mw[0]))
            net.load.p_mw *= 1.1
    assert np.array(observed) == pytest.approx(
        np.array([(90, 20), (49.5, 5), (54.45, 5), (119.79, 20)])
    )


def test_trip_of_one_circuit_keeps_parallel_circuit():
    net = make_triangle_net()
    net.line.loc[1, "parallel"] = 2
    with gridplug.attach(net, [StateObserver({0: [Trip("line:1#2")]})]) as run:
        first, _, third = (run.step(**NO_NUMBA) for _ in range(3))
    single_circuit_mw = run_pandapower(make_triangle_net()).res_line.p_from_mw
    assert third.p_from_mw == pytest.approx(
        [single_circuit_mw[0], single_circuit_mw[1], 0, single_circuit_mw[2]]
    )
    assert third.grid is first.grid


def test_trip_of_slack_selects_new_slack():
    net = make_triangle_net()
    with gridplug.attach(net, [StateObserver({0: [Trip("ext_grid:0")], 1: [Restore()]})]) as run:
        _, tripped, restored = (run.step(**NO_NUMBA) for _ in range(3))
    assert tripped.p_mw == pytest.approx([0, 90], abs=1)
    assert restored.p_mw[1] == 20
    assert not net.gen.slack[0]


def test_step_detects_net_changes_and_reuses_unchanged_tables():
    net = make_triangle_net()
    with gridplug.attach(net) as run:
        first = run.step(**NO_NUMBA)
        net.line.loc[0, "in_service"] = False
        run.step(**NO_NUMBA)
        net.gen.loc[0, "max_p_mw"] = 150
        outage = run.step(**NO_NUMBA)
        assert outage.grid is first.grid
        assert (outage.branch_on.tolist(), outage.p_max_mw[1]) == ([False, True, True], 150)

        net.poly_cost.loc[1, "cp1_eur_per_mw"] = 5
        repriced = run.step(**NO_NUMBA)
        assert repriced.grid.units.costs.slopes[1] == 5
        assert repriced.topology is outage.topology

        net.line["max_loading_percent"] = 50.0
        assert run.step(**NO_NUMBA).grid.branches.rating_mva == pytest.approx([50] * 3)

        pp.create_switch(net, 2, 1, "l", closed=False)
        islanded = run.step(**NO_NUMBA)
        assert (islanded.unserved_mw[0], islanded.unit_on[1]) == (90, False)
    assert net.load.scaling[0] == 1


def test_step_detects_in_place_edit_of_piecewise_cost():
    net = make_triangle_net()
    net.poly_cost = net.poly_cost.iloc[:1]
    pp.create_pwl_cost(net, 0, "gen", [[0, 200, 30]])
    with gridplug.attach(net) as run:
        net.pwl_cost.points[0][0][2] = 12
        assert run.step(run=pp.rundcpp, **NO_NUMBA).grid.units.costs.slopes[1] == 12


def test_profile_outage_rebuilds_recycled_model():
    net = make_profiled_net()
    add_profile(net, "line", "in_service", [True, True, False, True], index=1)
    with gridplug.attach(net) as run:
        loading = run_series(net, range(4))["res_line.loading_percent"][1]
    assert (loading > 0).tolist() == [True, True, False, True]
    assert any("recycling" in note for note in run.results.notes)


@pytest.mark.parametrize("options", [{}, {"recycle": False}], ids=["recycled", "plain"])
def test_diverged_step_is_recorded_as_nan(options):
    net = make_profiled_net((90.0, 9000.0, 90.0))
    with gridplug.attach(net) as run:
        run_series(net, range(3), continue_on_divergence=True, **options)
    vm_pu = run.results["grid/vm_pu"].to_numpy()
    assert run.results["grid/status"].tolist() == ["ok", "diverged", "ok"]
    assert np.isnan(vm_pu[1]).all()
    assert vm_pu[2] == pytest.approx(vm_pu[0])


def test_divergence_that_aborts_series_is_recorded():
    net = make_profiled_net((90.0, 9000.0))
    with pytest.raises(pp.LoadflowNotConverged), gridplug.attach(net) as run:
        run_series(net, range(2))
    assert run.results["grid/status"].tolist() == ["ok", "diverged"]


def test_step_returns_diverged_state():
    net = make_triangle_net()
    net.load["scaling"] = 100.0
    with gridplug.attach(net) as run:
        assert run.step(**NO_NUMBA).status == "diverged"


def test_timestamps_follow_time_step_argument():
    net, timestamps = (
        make_profiled_net(),
        pd.date_range("2026-05-01", periods=2, freq="30min", tz="Europe/Oslo"),
    )
    with gridplug.attach(net, start="2026-01-01T00:00Z") as run:
        run_series(net, [1, 3])
        run.step(**NO_NUMBA)
        run.step(time_step=timestamps[1], **NO_NUMBA)
    assert run.results["grid/status"].index.strftime("%m %H:%M").tolist() == [
        "01 01:00",
        "01 03:00",
        "01 04:00",
        "04 22:30",
    ]


class FailingPlugin:
    @hookimpl
    def on_interval(self):
        raise ZeroDivisionError


def test_controllers_are_removed_after_plugin_error():
    net = make_profiled_net()
    before = net.controller.copy()
    with pytest.raises(PluginError), gridplug.attach(net, [EqualSplitDispatch(), FailingPlugin()]):
        run_series(net, range(2))
    pd.testing.assert_frame_equal(net.controller, before)
    assert "gridplug" not in pp.to_json(net)
    assert net.gen.p_mw[0] == 45


def test_last_set_points_are_restored_after_profile_error():
    net = make_profiled_net([90.0])
    with pytest.raises(KeyError), gridplug.attach(net, [EqualSplitDispatch()]):
        run_series(net, range(2))
    assert net.gen.p_mw[0] == 45


def test_curtailment_of_fixed_unit_preserves_profile():
    net = make_profiled_net([90.0] * 3)
    pp.create_sgen(net, 1, 0)
    add_profile(net, "sgen", "p_mw", [120.0, 90.0, 30.0])
    with gridplug.attach(net, ["dispatch"]) as run:
        run_series(net, range(3))
    assert run.results["grid/p_mw"]["sgen:0"].tolist() == pytest.approx([90, 90, 30], abs=1)
    assert (net.sgen.p_mw[0], net.sgen.scaling[0]) == (30, 1)


def test_controller_labels_are_preserved_and_copied_net_is_detached():
    net, observer = make_triangle_net(), StateObserver()
    with gridplug.attach(net, [observer]):
        add_profile(net, "load", "p_mw", [50.0, 60.0])
        assert run_series(copy.deepcopy(net), range(2))["res_load.p_mw"][0].tolist() == [50, 60]
    assert net.controller.index.tolist() == [0]
    assert not observer.states


def test_attach_notes_overridden_profile_and_missing_steps():
    net = make_triangle_net()
    add_profile(net, "gen", "p_mw", [10, 20])
    with gridplug.attach(net, [EqualSplitDispatch()]) as run:
        pp.runpp(net, **NO_NUMBA)
    profile_note, no_step_note = run.results.notes[-2:]
    assert profile_note.startswith("A profile sets p_mw of controllable units, such as gen:0")
    assert no_step_note.startswith("No step was run")
