"""The effect of profiles, events, actions and reserve on steps."""

import numpy as np
import pytest

import gridplug
from gridplug import (
    Dispatch,
    InputError,
    PluginError,
    Reserve,
    Restore,
    SetPoint,
    ShedLoad,
    Trip,
    hookimpl,
)
from tests.helpers import (
    FixedDispatch,
    MeritOrderDispatch,
    StateObserver,
    make_scenario,
    make_timestamp,
    write_profile,
)


def test_outage_precedes_step_and_trip_follows_it():
    events = [
        {"at": make_timestamp("01:00:00"), "trip": "gen:1"},
        {"at": make_timestamp("01:00:00"), "outage": "Branch: 2", "duration": "2h"},
        {"at": make_timestamp("03:30:00"), "restore": "gen:1"},
    ]
    observer = StateObserver()
    results = gridplug.run(
        make_scenario(5, events=events), plugins=[MeritOrderDispatch(), observer]
    )
    assert [state.branch_on[1] for state in observer.states] == [True, False, False, True, True]
    assert results["grid/p_mw"]["gen:1"].tolist() == [150, 150, 0, 0, 150]
    assert results["grid/events"]["event"].tolist() == ["outage", "trip", "restore", "restore"]


def test_shed_load_compounds_and_persists_until_restore(tmp_path):
    profile = write_profile(tmp_path / "p.csv", load_scale=[1, 1, 0.5, 1, 1])
    first = StateObserver({0: [ShedLoad(fraction=0.1)], 3: [Restore("loads")]})
    second = StateObserver({0: [ShedLoad(mw=15)]})
    results = gridplug.run(
        make_scenario(5, profiles={"actual": profile}),
        plugins=[MeritOrderDispatch(), first, second],
    )
    assert results["grid/unserved_mw"].tolist() == pytest.approx([0, 30, 15, 30, 0])
    assert results["merit_order_dispatch/p_mw"]["gen:1"].tolist() == pytest.approx(
        [150, 120, 60, 120, 150]
    )


def test_set_point_pins_one_dispatch_and_persists_without_dispatch():
    actions = {0: [SetPoint("gen:1", 40)]}
    results = gridplug.run(make_scenario(), plugins=[MeritOrderDispatch(), StateObserver(actions)])
    assert results["grid/p_mw"]["gen:1"].tolist() == [150, 40, 150]
    actions = {0: [SetPoint("gen:1", 40), SetPoint("gen:2", 110)]}
    results = gridplug.run(make_scenario(), plugins=[StateObserver(actions)])
    assert results["grid/p_mw"]["gen:1"].tolist() == pytest.approx([75, 40, 40])


def test_isolated_load_is_unserved():
    results = gridplug.run(
        make_scenario(2),
        plugins=[MeritOrderDispatch(), StateObserver({0: [Trip("branch:2"), Trip("branch:3")]})],
    )
    assert results["grid/unserved_mw"].tolist() == [0, 150]
    assert results["grid/p_mw"].iloc[1].tolist() == [0, 0]


def test_action_with_unknown_id_raises_plugin_error():
    with pytest.raises(PluginError, match=r"on_interval.*no element 'gen:9'"):
        gridplug.run(make_scenario(), plugins=[StateObserver({0: [Trip("gen:9")]})])


def test_undispatched_step_sheds_or_spills_beyond_limits(tmp_path):
    profile = write_profile(tmp_path / "p.csv", load_scale=[1, 3, 0.2, 1])
    units = {"gen:1": {"p_min_mw": 50}}
    results = gridplug.run(make_scenario(4, grid={"units": units}, profiles={"actual": profile}))
    assert results["grid/unserved_mw"].tolist() == pytest.approx([0, 50, 0, 0])
    p_mw = results["grid/p_mw"].to_numpy()
    assert p_mw[1:3] == pytest.approx(np.array([[200, 200], [30, 0]]))
    assert p_mw[3].tolist() == p_mw[0].tolist()


def test_dispatch_shedding_applies_to_one_step():
    plugin = FixedDispatch(
        lambda s: Dispatch([100, 0], shed_mw=[50]) if s.time.hour == 1 else Dispatch([150, 0])
    )
    assert gridplug.run(make_scenario(), plugins=[plugin])[
        "grid/unserved_mw"
    ].tolist() == pytest.approx([0, 50, 0])


def test_wind_follows_profile_and_previous_mw_is_last_set_point(tmp_path):
    profile = write_profile(tmp_path / "p.csv", wind_0=[10, 40, 0], load_3=[100, 110, 120])
    grid, observer = {"wind": [{"bus": "bus:3", "capacity_mw": 50}]}, StateObserver()
    events = [{"at": make_timestamp("00:00:00"), "outage": "gen:2", "duration": "1h"}]
    tables = make_scenario(grid=grid, profiles={"actual": profile}, events=events)
    gridplug.run(tables, plugins=[MeritOrderDispatch(), observer])
    assert [state.p_max_mw[2] for state in observer.states] == [10, 40, 0]
    assert np.array_equal(observer.states[1].previous_mw, [100, np.nan, 0], equal_nan=True)


class SingleUnitCommitment:
    def __init__(self):
        self.forecasts = []

    @hookimpl
    def on_reserve(self, state, forecast):
        self.forecasts.append((state.time.strftime("%H:%M"), forecast))
        committed = np.array([state.unit_on[0], not state.unit_on[0]])
        return Reserve(committed * 20.0, committed=committed)


def test_on_reserve_is_called_each_day_each_hour_and_after_unit_loss():
    tables = make_scenario(6, "30min", events=[{"at": "2026-07-02T00:10:00Z", "trip": "gen:1"}])
    tables["time"]["start"] = make_timestamp("22:30:00")
    commitment, observer = SingleUnitCommitment(), StateObserver()
    gridplug.run(tables, plugins=[commitment, MeritOrderDispatch(), observer])
    assert [(time, forecast.reason) for time, forecast in commitment.forecasts] == [
        *(
            ("22:30", "day"),
            ("23:00", "hour"),
            ("00:00", "day"),
            ("00:30", "loss"),
            ("01:00", "hour"),
        )
    ]
    assert observer.states[2].p_max_mw.tolist() == [200, 0]
    assert observer.states[2].reserve_up_mw.tolist() == [20, 0]
    assert observer.states[4].p_mw.tolist() == [0, 150]


def test_forecast_includes_planned_outages_and_no_future_actuals(tmp_path):
    actual = write_profile(tmp_path / "a.csv", load_scale=[1.0, 1.1, 1.2, 1.3])
    forecast = write_profile(tmp_path / "f.csv", load_scale=[0.9, 0.8, 0.7, 0.6])
    events = [
        {"at": make_timestamp("03:00:00"), "outage": "gen:2"},
        {"at": make_timestamp("02:30:00"), "trip": "gen:1"},
    ]
    commitment = SingleUnitCommitment()
    gridplug.run(
        make_scenario(2, profiles={"actual": actual, "forecast": forecast}, events=events),
        plugins=[commitment],
    )
    received = commitment.forecasts[1][1]
    assert received.load_mw[:, 0] == pytest.approx([120, 105, 90])
    assert received.available.tolist() == [[True, True], [True, True], [True, False]]
    assert (received.past_forecast_mw.tolist(), received.past_actual_mw.tolist()) == ([135], [150])

    commitment = SingleUnitCommitment()
    gridplug.run(make_scenario(2, profiles={"actual": actual}), plugins=[commitment])
    assert commitment.forecasts[1][1].load_mw == pytest.approx(165)


def test_reserve_beyond_unit_range_raises():
    class ExcessiveReserve:
        @hookimpl
        def on_reserve(self):
            return Reserve([150, 0], [100, 0])

    with pytest.raises(PluginError, match="down_mw of gen:1 is 100, outside its limits of 0 to 50"):
        gridplug.run(make_scenario(), plugins=[ExcessiveReserve()])


def test_time_grid_defaults_to_profile_span(tmp_path):
    profile = write_profile(tmp_path / "p.csv", 30, load_scale=[1, 0.5, 0.2, 0.4])
    tables = make_scenario(profiles={"actual": profile}) | {"time": {}}
    assert gridplug.run(tables)["grid/load_mw"]["load:3"].tolist() == [150, 75, 30, 60]
    hourly = gridplug.run(tables, overrides={"time.step": "1h"})
    assert hourly["grid/load_mw"]["load:3"].tolist() == pytest.approx([112.5, 45])
    with pytest.raises(InputError, match=r"p\.csv: the series is shorter than the run"):
        gridplug.run(tables, overrides={"time.steps": 5})


def test_overrides_change_costs_and_ratings_and_add_units():
    grid = {
        "rating_scale": 2,
        "branches": {"branch:1": {"rating_mva": 0}, "branch:2": {"rating_mva": 30}},
        "units": {
            "gen:1": {"cost": [[0, 0], [100, 1000], [200, 4000]]},
            "gen:new": {"bus": "bus:3", "p_max_mw": 20, "cost": [5, 1, 0.5]},
        },
    }
    observer = StateObserver()
    results = gridplug.run(
        make_scenario(1, grid=grid), plugins=[FixedDispatch(Dispatch([140, 0, 10])), observer]
    )
    assert results["fixed_dispatch/energy_cost"].iloc[0] == pytest.approx(
        1000 + 40 * 30 + 5 + 10 + 50
    )
    branches = observer.states[0].grid.branches
    assert branches.rating_mva.tolist() == branches.emergency_mva.tolist() == [np.inf, 60, 200]
