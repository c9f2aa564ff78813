"""The Gymnasium environment."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env

import gridplug
from gridplug import InputError, ShedLoad, Trip, make_env
from gridplug.scenario.loader import load_scenario
from gridplug.testing import five_bus
from tests.helpers import MeritOrderDispatch, make_scenario
from tests.simulation.test_windows import make_three_unit_scenario

CONTROLS = {"set_point": "gen:*", "set_voltage": "gen:1", "switch": "branch:2", "shed": "loads"}


def make_five_bus_scenario():
    return make_scenario(8, grid={"case": five_bus(), "power_flow": "ac"})


def run_episode(environment, policy, **reset_arguments):
    observation, info = environment.reset(**reset_arguments)
    transitions, is_over = [], False
    while not is_over:
        observation, reward, terminated, truncated, info = environment.step(
            policy(observation, info)
        )
        transitions.append((observation, reward, info))
        is_over = terminated or truncated
    return transitions


@pytest.mark.parametrize("actions", [None, CONTROLS, [Trip("branch:1"), [ShedLoad(mw=5)]]])
def test_check_env_passes(actions):
    options = {"actions": actions, "episode_steps": 4, "load_noise": 0.05}
    check_env(make_env(make_five_bus_scenario(), **options), skip_render_check=True)


def test_check_env_passes_by_frame():
    scenario = make_three_unit_scenario(noise_hz=0.001)
    check_env(make_env(scenario, actions=[ShedLoad(mw=5)], step_by="frame"), skip_render_check=True)


def test_default_reward_matches_hand_calculation():
    environment = make_env(make_scenario(2), plugins=[MeritOrderDispatch])
    environment.reset(seed=0)
    scale = 100 * 150
    assert environment.step(0)[1] == pytest.approx(-1500 / scale)
    # With branch:1 open, branch:2 carries 150 MW on its 100 MW, and its outage disconnects no load
    # from the larger part of the grid.
    observation, reward, terminated, truncated, _ = environment.step(1)
    assert reward == pytest.approx(-(1500 + 1000 * 50) / scale)
    assert observation[environment.observation_slices["branch_on"]].tolist() == [0, 1, 1]
    assert (terminated, truncated) == (False, True)


def test_default_reward_penalizes_switching_that_hides_contingencies():
    grid = load_scenario("ieee39-day").tables["grid"] | {"power_flow": "dc"}
    profiles = {
        "actual": pd.DataFrame(
            {"load_scale": [0.6] * 2}, index=pd.date_range("2026-07-01", periods=2, freq="h")
        )
    }
    scenario = make_scenario(1, grid=grid, profiles=profiles, plugins={"dispatch": {}})
    environment = make_env(scenario, actions=[Trip("line:32")], record=True)
    rewards, costs = [], []
    for action in (0, 1):
        environment.reset(seed=0)
        rewards.append(environment.step(action)[1])
        costs.append(environment.simulation.results["dispatch/energy_cost"].iloc[0])
    assert costs[1] < 0.98 * costs[0]
    assert rewards[1] < rewards[0]


def test_ineffective_action_is_skipped_and_reported():
    environment = make_env(make_scenario(), actions={"set_voltage": "gen:1", "switch": "branch:1"})
    environment.reset(seed=0)
    info = environment.step([1, -1])[4]
    assert "gen:1: the power flow is DC" in info["rejected"]
    assert not environment.state.branch_on[0]


def test_episode_spans_intervals_and_frames():
    def shed_once_below_threshold(observation, info):
        is_low = observation[environment.observation_slices["f_hz"]][0] < -0.02
        should_shed = bool(is_low and not shed_times)
        shed_times.extend([info["time_ns"]] * should_shed)
        return int(should_shed)

    shed_times = []
    options = {"actions": [ShedLoad(fraction=0.1)], "step_by": "frame", "record": True}
    environment = make_env(make_three_unit_scenario(), frames_per_step=3, **options)
    transitions = run_episode(environment, shed_once_below_threshold, seed=0)
    results = environment.simulation.results
    in_window = [info["in_window"] for _, _, info in transitions]
    assert in_window == [True] * (len(results["pmu/0/f_coi_hz"]) // 3) + [False, False]
    assert results["grid/unserved_mw"].tolist() == pytest.approx([0, 42])
    uncontrolled_hz = gridplug.run(make_three_unit_scenario())["pmu/0/f_coi_hz"].min()
    assert results["pmu/0/f_coi_hz"].min() > uncontrolled_hz + 0.03


def test_seed_selects_reproducible_start_and_noise():
    environment = make_env(
        make_five_bus_scenario(), episode_steps=2, start_steps=[1, 5], load_noise=0.1
    )
    episodes = [run_episode(environment, lambda *_: 0, seed=seed) for seed in (3, 4, 3)]
    rewards = [[reward for _, reward, _ in episode] for episode in episodes]
    assert rewards[0] == rewards[2] != rewards[1]
    hours = {
        environment.reset(seed=seed)[1]["time_ns"] // 3600_000_000_000 % 24 for seed in range(9)
    }
    assert hours == {1, 5}


@pytest.mark.parametrize("vector_class", ["SyncVectorEnv", "AsyncVectorEnv"])
def test_vector_environment_resets_automatically(vector_class):
    def create_environment():
        return make_env(make_scenario(2), load_noise=0.05)

    environments = getattr(gymnasium.vector, vector_class)([create_environment] * 2)
    environments.reset(seed=0)
    steps = [environments.step(np.zeros(2, int)) for _ in range(4)]
    environments.close()
    assert [step[3].all() for step in steps] == [False, True, False, False]
    assert steps[0][1][0] != steps[0][1][1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observations": ["vm"]}, "no observation 'vm'"),
        ({"actions": {"set_volts": "gen:1"}}, "Did you mean 'set_voltage'"),
        ({"reward": {"overlaod": 1}}, "Did you mean 'overload'"),
        ({"step_by": "frame"}, r"needs a \[dynamics\] table"),
        ({"episode_steps": 9}, "outside the scenario's 3 steps"),
    ],
)
def test_invalid_option_raises(options, message):
    with pytest.raises(InputError, match=message):
        make_env(make_scenario(), **options)
