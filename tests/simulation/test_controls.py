"""The persistence and validation of actions, planned outages and storage."""

import numpy as np
import pytest

import gridplug
from gridplug import (
    Close,
    Dispatch,
    InputError,
    PluginError,
    Restore,
    SetPoint,
    SetReactivePower,
    SetShunt,
    SetTap,
    SetVoltage,
    Simulation,
    Trip,
    hookimpl,
)
from gridplug.grid import Shunts
from gridplug.simulation import checkpoint
from gridplug.testing import Harness, five_bus, make_grid, triangle
from tests.helpers import FixedDispatch, MeritOrderDispatch, StateObserver, make_scenario
from tests.simulation.test_checkpoint import Stop, assert_same, stop_after

START = np.datetime64("2026-07-01T00:00")
BATTERY = {"bus": "bus:3", "p_max_mw": 40, "energy_mwh": 100, "round_trip_efficiency": 0.81}


def format_minute(minute):
    return f"{START + minute}Z"


def run_steps(scenario, actions_by_step, plugins=()):
    simulation = Simulation(scenario, plugins=plugins)
    simulation.reset()
    return [simulation.step(actions).state for actions in actions_by_step], simulation.finish()


def make_two_bus_grid():
    """A 0.1 pu line feeds a 50 Mvar load, a converter and a two-step capacitor."""
    grid = make_grid([(1, 2, 0.1, 500)], [(1, 200, 10), (2, 10, 20)], {2: 0})
    return grid.replace(
        units=grid.units.replace(
            vm_set_pu=np.array([1, np.nan]), synchronous=np.array([True, False])
        ),
        loads=grid.loads.replace(q_mvar=np.array([50.0])),
        shunts=Shunts(ids=("shunt:0",), bus=[1], q_mvar=-20, step=0, max_step=2),
    )


def compute_expected_status(events, actions, element, step):
    """The reference model: whether `element` is in service in `step`, for hourly steps."""
    start, changes = 60 * step, []
    for index, (minute, event_type, target, duration) in enumerate(events):
        if event_type == "trip":  # it follows the decisions of a step that starts then
            changes.append((minute + 0.25, index, "open", target))
        elif event_type == "restore":
            changes.append((minute, index, "restore", target))
        else:
            end = minute + duration
            changes += [(minute, index, "start", target), (end, index, "end", target)]
    for action_step, action in actions:
        change = "open" if isinstance(action, Trip) else "restore"
        changes.append((60 * action_step + 0.125, 0, change, action.element))
    causes = set()
    for minute, index, change, target in sorted(changes):
        if target != element and (change, target) != ("restore", "all"):
            continue
        if minute > start + 0.125:
            break
        if change == "restore":
            causes.clear()
        elif change == "end":
            causes.discard(index)
        else:
            causes.add(index if change == "start" else "trip")
    return not causes


@pytest.mark.parametrize("seed", range(25))
def test_element_status_matches_reference_model(seed):
    rng, step_count = np.random.default_rng(seed), 10
    elements = ["branch:1", "branch:3", "gen:2", "gen:3", "load:2"]
    events, actions = [], []
    for _ in range(10):
        event_type = rng.choice(["outage", "outage", "outage", "trip", "restore"])
        element = str(rng.choice(elements + ["all"] * (event_type == "restore")))
        # Planned events start on the hour here; a separate test covers outages inside a step.
        minute = 60 * int(rng.integers(step_count - 1))
        minute += int(rng.choice([0, 20])) if event_type == "trip" else 0
        events.append((minute, str(event_type), element, int(rng.choice([30, 60, 150, 240]))))
    for step in rng.choice(step_count, 4, replace=False):
        actions.append((int(step), rng.choice([Trip, Restore])(str(rng.choice(elements)))))
    tables = [
        {"at": format_minute(minute), event_type: element}
        | ({"duration": f"{duration}min"} if event_type == "outage" else {})
        for minute, event_type, element, duration in events
    ]
    scenario = make_scenario(step_count, grid={"case": five_bus()}, events=tables)
    by_step = [[action for k, action in actions if k == step] for step in range(step_count)]
    for step, state in enumerate(run_steps(scenario, by_step)[0]):
        status = [*state.branch_on[[0, 2]], *state.unit_available[[1, 2]], state.load_mw[0] > 0]
        expected = [compute_expected_status(events, actions, name, step) for name in elements]
        assert status == expected, step


@pytest.mark.parametrize(
    ("events", "expected_hours"),
    [
        ([(0, {"duration": "6h"}), (60, {"duration": "1h"})], [0, 1, 2, 3, 4, 5]),
        ([(120, {"duration": "4h"}), (0, {"duration": "2h"})], [0, 1, 2, 3, 4, 5]),
        ([(65, {"duration": "50min"})], [1]),
        ([(65, {"duration": "1h"})], [2]),
        ([(65, {}), (100, {"outage": None, "restore": "all"})], [1]),
        ([(425, {})], [7]),
    ],
)
def test_each_outage_covers_at_least_one_step_and_ends_independently(events, expected_hours):
    tables = [{"at": format_minute(minute), "outage": "gen:2"} | keys for minute, keys in events]
    p_max_mw = gridplug.run(make_scenario(8, events=tables))["grid/p_max_mw"]["gen:2"]
    assert np.flatnonzero(p_max_mw == 0).tolist() == expected_hours


def test_forecast_keeps_tripped_unit_out_after_planned_outage_ends():
    forecasts = []

    class ForecastObserver:
        @hookimpl
        def on_interval(self, forecast):
            forecasts.append(forecast.available[:4].T.tolist())

    events = [
        {"at": format_minute(60), "outage": "gen:1", "duration": "1h"},
        {"at": format_minute(60), "outage": "gen:2", "duration": "2h"},
        {"at": format_minute(10), "trip": "gen:2"},
    ]
    grid = {"units": {"gen:3": {"bus": "bus:3", "p_max_mw": 200}}}
    gridplug.run(make_scenario(2, grid=grid, events=events), plugins=[ForecastObserver])
    assert forecasts[0][:2] == [[True, False, True, True], [True, False, False, True]]
    assert forecasts[1][:2] == [[False, True, True, True], [False] * 4]


@pytest.mark.parametrize(
    ("action", "source_pu", "q_pu", "b_pu"),
    [
        (SetVoltage("gen:1", 1.05), 1.05, 0.5, 0.0),
        (SetReactivePower("gen:2", 30), 1.0, 0.2, 0.0),
        (SetShunt("shunt:0", 2), 1.0, 0.5, 0.4),
    ],
)
def test_reactive_action_gives_analytic_voltage_until_restored(action, source_pu, q_pu, b_pu):
    scenario = make_scenario(4, grid={"case": make_two_bus_grid(), "power_flow": "ac"})
    states, _ = run_steps(scenario, [[], [action], [], [Restore(action.element)]])
    # With no active power, V (E - V) / X = Q - B V².
    expected_pu = np.roots([1 - 0.1 * b_pu, -source_pu, 0.1 * q_pu]).max()
    base_pu = np.roots([1, -1, 0.05]).max()
    vm_pu = [state.vm_pu[1] for state in states]
    assert vm_pu == pytest.approx([base_pu, expected_pu, expected_pu, base_pu], abs=1e-7)


def test_events_apply_the_same_actions():
    events = [
        {"at": format_minute(60), "set_voltage": "gen:1", "vm_pu": 1.05},
        {"at": format_minute(60), "set_shunt": "shunt:0", "step": 1},
        {"at": format_minute(60), "set_reactive_power": "gen:2", "q_mvar": 10},
    ]
    grid = {"case": make_two_bus_grid(), "power_flow": "ac"}
    actions = [SetVoltage("gen:1", 1.05), SetShunt("shunt:0", 1), SetReactivePower("gen:2", 10)]
    expected = run_steps(make_scenario(2, grid=grid), [[], actions])[1]["grid/vm_pu"]
    assert gridplug.run(make_scenario(2, grid=grid, events=events))["grid/vm_pu"].equals(expected)
    with pytest.raises(InputError, match="set_voltage needs vm_pu"):
        gridplug.run(make_scenario(events=[{"at": format_minute(0), "set_voltage": "gen:1"}]))


def test_close_connects_branch_that_is_open_in_the_case():
    scenario = make_scenario(grid={"branches": {"branch:1": {"in_service": False}}})
    states, _ = run_steps(
        scenario, [[], [Close("branch:1")], [Trip("branch:1")]], [MeritOrderDispatch]
    )
    assert [state.p_from_mw[0] for state in states] == pytest.approx([0, 50, 0])


@pytest.mark.parametrize(
    ("actions", "power_flow", "message"),
    [
        ([SetPoint("gen:fixed", 5)], "dc", "gen:fixed: it is not dispatchable"),
        ([Trip("gen:2"), SetPoint("gen:2", 5)], "dc", "gen:2: it is tripped"),
        ([Restore("branch:1")], "dc", "branch:1: it is out of service in the case.* Use Close"),
        ([Trip("branch:1")], "dc", "branch:1: it is out of service in the case"),
        ([Close("gen:1")], "dc", "no branch or switch 'gen:1'"),
        ([Close("branch:3")], "dc", "branch:3: it is in a planned outage"),
        ([SetVoltage("gen:1", 1.02)], "dc", "gen:1: the power flow is DC"),
        ([SetVoltage("wind:0", 1.02)], "ac", "wind:0: it does not control voltage"),
        ([SetReactivePower("gen:1", 5)], "ac", "gen:1: it controls voltage"),
        ([SetTap("branch:2", 1)], "ac", "branch:2: it has no tap changer"),
    ],
)
def test_ineffective_action_raises_with_element_and_reason(actions, power_flow, message):
    grid = {
        "power_flow": power_flow,
        "branches": {"branch:1": {"in_service": False}},
        "units": {"gen:fixed": {"bus": "bus:1", "p_max_mw": 9, "dispatchable": False}},
        "wind": [{"bus": "bus:3", "capacity_mw": 5}],
    }
    events = [{"at": format_minute(0), "outage": "branch:3", "duration": "5h"}] * (
        "outage" in message
    )
    scenario = make_scenario(grid=grid, events=events)
    with pytest.raises(InputError, match=message):
        run_steps(scenario, [actions])
    with pytest.raises(PluginError, match=message):
        gridplug.run(scenario, plugins=[StateObserver({0: actions})])


def test_window_set_point_ends_at_next_dispatch():
    class SingleCommand:
        @hookimpl
        def on_pmu_sample(self):
            return [SetPoint("gen:1", 20)]

    harness = Harness(SingleCommand, MeritOrderDispatch, grid=triangle(), dynamics={"window": "1s"})
    harness.step(window=True)
    assert harness.step().state.p_mw == pytest.approx([150, 0])


def test_load_step_lowers_frequency_and_persists_as_demand():
    harness = Harness(grid=triangle(), dynamics={"window": "60s"})
    harness.step(load_step="load:3", p_mw=30)
    # Two 200 MVA machines with 5% droop, and a load damping of 1.
    expected_hz = 60 * (1 - 30 / (400 / 0.05 + 180))
    assert harness.results["pmu/0/f_coi_hz"].iloc[-1] == pytest.approx(expected_hz, abs=1e-3)
    state = harness.step().state
    assert (state.load_mw.sum(), state.unserved_mw.sum()) == pytest.approx((180, 0))


def test_collapsed_island_stays_deenergized_until_restore():
    grid = make_grid([(1, 2, 0.1, 900)], [(1, 400, 10), (2, 40, 10)], {2: 400})
    harness = Harness(grid=grid)
    assert harness.step(trip="gen:1").outcomes == ["collapsed"]
    state = harness.step().state
    assert (state.unserved_mw.sum(), state.unit_on.any()) == (400, False)
    assert harness.step(restore="all").state.unserved_mw.sum() == 0


def test_simulate_starts_from_replaced_outputs():
    class WhatIfCaller:
        @hookimpl
        def on_interval(self, state, run):
            window = run.simulate(state.replace(p_mw=[140, 10]), Trip("gen:2"))
            run.record("p_mw", window.stream.p_mw)

    harness = Harness(WhatIfCaller, grid=triangle(), dynamics={"window": "1s"})
    harness.step()
    assert harness.results["what_if_caller/p_mw"].iloc[0].tolist() == pytest.approx([140, 10])


def test_storage_energy_matches_hand_calculation_and_limits_output():
    scenario = make_scenario(6, grid={"units": {"gen:battery": BATTERY}})
    actions = [[SetPoint("gen:battery", p_mw)] for p_mw in (40, 40, -40, -40, -40, -40)]
    _, results = run_steps(scenario, actions)
    # Each direction has an efficiency of 0.9, and the store starts with 50 MWh.
    p_mw, energy_mwh = results["grid/p_mw"]["gen:battery"], results["grid/energy_mwh"]
    assert p_mw.tolist() == pytest.approx([40, 5, -40, -40, -28 / 0.9, 0], abs=1e-9)
    assert energy_mwh["gen:battery"].tolist() == pytest.approx([50 / 9, 0, 36, 72, 100, 100])


@pytest.mark.parametrize(
    ("converter", "unserved_mw"), [("grid-forming", 0), ("grid-following", 20)]
)
def test_island_with_grid_forming_storage_stays_energized(converter, unserved_mw):
    case = make_grid([(1, 2, 0.1, 99), (2, 3, 0.1, 99)], [(1, 300, 10)], {2: 100, 3: 20})
    scenario = make_scenario(
        1,
        grid={"case": case, "power_flow": "ac", "units": {"gen:battery": BATTERY}},
        events=[{"at": format_minute(0), "outage": "branch:2"}],
        dynamics={"units": {"gen:battery": {"converter": converter}}},
    )
    results = gridplug.run(scenario)
    assert results["grid/unserved_mw"].tolist() == [unserved_mw]
    assert results["grid/p_mw"]["gen:battery"].tolist() == pytest.approx([20 - unserved_mw])


def test_dispatch_beyond_stored_energy_raises():
    scenario = make_scenario(grid={"units": {"gen:battery": BATTERY}})
    with pytest.raises(
        PluginError, match=r"T01:00.*gen:battery is 40, outside its limits of -40 to 5 "
    ):
        gridplug.run(scenario, plugins=[FixedDispatch(Dispatch([110, 0, 40]))])


def test_resume_restores_storage_and_controls(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "MIN_INTERVAL_S", 0.0)
    monkeypatch.setattr(checkpoint, "MAX_TIME_FRACTION", np.inf)

    class Controller:
        @hookimpl
        def on_interval(self, state):
            if state.time.hour == 0:
                return [
                    SetPoint("gen:battery", -10),
                    SetVoltage("gen:1", 1.04),
                    SetReactivePower("gen:2", 15),
                    SetShunt("shunt:0", 1),
                ]

    units = {"gen:battery": BATTERY | {"bus": "bus:2"}}
    grid = {"case": make_two_bus_grid(), "power_flow": "ac", "units": units}
    events = [{"at": format_minute(60), "outage": "load:2", "duration": "3h"}]
    scenario, path = make_scenario(6, grid=grid, events=events), tmp_path / "out.h5"
    with pytest.raises(Stop):
        gridplug.run(scenario, path, plugins=[Controller], progress=stop_after(3))
    completed = []
    resumed = gridplug.run(
        scenario, path, plugins=[Controller], resume=True, progress=lambda n, _: completed.append(n)
    )
    assert completed == [4, 5, 6]
    assert_same(resumed, gridplug.run(scenario, plugins=[Controller]))
