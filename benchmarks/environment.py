"""The Gymnasium environment against Grid2Op.

Both step Grid2Op's 118-bus grid `l2rpn_wcci_2022_dev` with an AC power flow, and return an
observation and a reward. gridplug reads that grid's pandapower file, and follows the same load and
generation series. Grid2Op uses lightsim2grid, its own interface without the Gymnasium
conversion, no opponent, no forecasts and no overflow disconnection. gridplug has its default
observations and reward, and enforces reactive limits. "Switching" opens a line in one step and
closes it in the next, over 40 lines. Times are the best CPU time of alternating rounds.
"""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
import pandas as pd

import gridplug
from benchmarks.common import format_table, write_page

STEP_COUNT, ROUND_COUNT, LINE_COUNT = 240, 7, 40


def create_peer() -> Any:
    import grid2op
    from grid2op.Opponent import get_kwargs_no_opponent
    from grid2op.Parameters import Parameters
    from lightsim2grid import LightSimBackend

    parameters = Parameters()
    parameters.NO_OVERFLOW_DISCONNECTION = True
    parameters.NB_TIMESTEP_COOLDOWN_LINE = parameters.NB_TIMESTEP_RECONNECTION = 0
    peer = grid2op.make(
        "l2rpn_wcci_2022_dev",
        test=True,
        backend=LightSimBackend(),
        param=parameters,
        **get_kwargs_no_opponent(),
    )
    peer.deactivate_forecast()
    return peer


def create_environment(peer: Any) -> Any:
    """Build the same grid, with the loads and outputs of the peer's first scenario."""
    import pandapower

    net = pandapower.from_json(str(Path(peer.get_path_env(), "grid.json")))
    observation, rows = peer.reset(seed=0, options={"time serie id": 0}), []
    net.gen["controllable"], net.gen["min_p_mw"] = True, 0.0
    net.gen["max_p_mw"], net.gen["p_mw"] = peer.gen_pmax, observation.gen_p
    for _ in range(STEP_COUNT):
        rows.append(np.concatenate([observation.load_p, observation.load_q, observation.gen_p]))
        observation = peer.step(peer.action_space())[0]
    load_ids = [f"load:{index}" for index in net.load.index]
    columns = [*load_ids, *(f"{load}/q_mvar" for load in load_ids)]
    columns += [f"gen:{index}" for index in net.gen.index]
    index = pd.date_range("2026-07-01", periods=STEP_COUNT, freq="5min")
    profile = pd.DataFrame(rows, index, columns).astype(float)
    return gridplug.make_env({"grid": {"case": net}, "profiles": {"actual": profile}})


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    start_s = process_time()
    function()
    return process_time() - start_s


def main() -> None:
    warnings.simplefilter("ignore")
    peer = create_peer()
    environment = create_environment(peer)
    environment.reset(seed=0)
    lines = np.flatnonzero(~environment.state.topology.dc.bridges)[:LINE_COUNT].tolist()
    toggles = [lines[step // 2 % LINE_COUNT] for step in range(STEP_COUNT)]
    peer_toggles = [
        peer.action_space({"set_line_status": [(line, 1 if step % 2 else -1)]})
        for step, line in enumerate(toggles)
    ]
    tasks = {
        "No action": ([0] * STEP_COUNT, [peer.action_space()] * STEP_COUNT),
        "Switching": ([line + 1 for line in toggles], peer_toggles),
    }

    def run_steps(target: Any, actions: list[Any]) -> None:
        for action in actions:
            if target.step(action)[2]:
                raise RuntimeError("the episode was terminated")

    rows, reset_s = [], []
    for name, (actions, peer_actions) in tasks.items():
        times_s = []
        for _ in range(ROUND_COUNT):
            reset_s.append(measure_cpu_seconds(partial(environment.reset, seed=0)))
            peer.reset(seed=0, options={"time serie id": 0})
            pairs = (environment, actions), (peer, peer_actions)
            times_s.append([measure_cpu_seconds(partial(run_steps, *pair)) for pair in pairs])
        rate, peer_rate = STEP_COUNT / np.min(times_s, axis=0)
        rows.append((name, rate, peer_rate, rate / peer_rate))
    write_page(
        format_table(["Task", "gridplug, steps/s", "Grid2Op, steps/s", "Times faster"], rows),
        f"A reset takes as long as {min(reset_s) * rows[0][1]:.1f} steps with no action.",
        libraries=["grid2op", "lightsim2grid"],
    )


if __name__ == "__main__":
    main()
