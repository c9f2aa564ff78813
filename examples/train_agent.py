"""Train a voltage controller with Stable-Baselines3, and compare it with doing nothing.

On IEEE 9 with a narrow voltage band, the case's set-points are too low at peak load and too high
at night. The agent trains on 20 days, and is tested on the 8 that follow, with other seeds.

Run `pip install ".[gymnasium]" stable-baselines3`, then `python examples/train_agent.py`.
"""

import numpy as np
import pandas as pd
from stable_baselines3 import PPO

import gridplug

HOUR_COUNT, TRAINING_HOURS, EPISODE_HOURS = 28 * 24, 20 * 24, 24


def make_environment(start_steps):
    hours, rng = np.arange(HOUR_COUNT), np.random.default_rng(0)
    daily_level = rng.uniform(0.9, 1.1, HOUR_COUNT // 24).repeat(24)
    load_scale = daily_level * (1.0 - 0.45 * np.cos((hours - 4) * np.pi / 12))
    index = pd.date_range("2026-07-01", periods=HOUR_COUNT, freq="h")
    grid = gridplug.read_grid("case9")
    buses = grid.buses.replace(vm_min_pu=np.full(9, 0.97), vm_max_pu=np.full(9, 1.05))
    scenario = {
        "grid": {"case": grid.replace(buses=buses)},
        "profiles": {"actual": pd.DataFrame({"load_scale": load_scale}, index)},
    }
    return gridplug.make_env(
        scenario,
        observations=["vm_pu", "time_of_day"],
        actions={"set_voltage": ["ext_grid:0", "gen:*"]},
        reward={"cost": 0, "load_at_risk": 0, "voltage": 1e6},
        episode_steps=EPISODE_HOURS,
        start_steps=start_steps,
        load_noise=0.03,
    )


def compute_returns(policy):
    """Return the total reward of each held-out day."""
    start_steps = range(TRAINING_HOURS, HOUR_COUNT, EPISODE_HOURS)
    environment, returns = make_environment(start_steps), []
    for start_step in start_steps:
        observation, _ = environment.reset(seed=start_step, options={"start_step": start_step})
        total, is_over = 0.0, False
        while not is_over:
            observation, reward, terminated, truncated, _ = environment.step(policy(observation))
            total, is_over = total + reward, terminated or truncated
        returns.append(total)
    return np.array(returns)


def main():
    training = make_environment(range(TRAINING_HOURS - EPISODE_HOURS + 1))
    agent = PPO("MlpPolicy", training, n_steps=512, gamma=0.9, seed=0, device="cpu").learn(10_000)
    trained = compute_returns(lambda x: agent.predict(x, deterministic=True)[0])
    baseline = compute_returns(lambda _: np.zeros(3))
    print(
        f"Mean return on held-out days: {trained.mean():.2f}; doing nothing: {baseline.mean():.2f}"
    )
    print(f"The agent is better on {(trained > baseline).sum()} of {len(trained)} days.")


if __name__ == "__main__":
    main()
