"""Cases, load series and timers that the AC dispatch benchmarks share."""

from collections.abc import Callable
from time import process_time
from typing import TypeVar

import numpy as np

from benchmarks.common import get_pglib_path
from gridplug import State
from gridplug.io.state_builder import build_state

Result = TypeVar("Result")


def load_pglib_state(name: str, contingencies: str, rating_scale: float = 1.0) -> State:
    path = str(get_pglib_path(name))
    state = build_state(path, contingencies=contingencies, rating_scale=rating_scale)
    return state.drop_deenergized_islands()


def build_noisy_day(state: State, step_count: int = 96) -> list[State]:
    """Return 15-minute steps between 80% and 100% of the load, with AR(1) noise of 2% by load."""
    rng, noise, states = np.random.default_rng(0), np.zeros(len(state.load_mw)), []
    for step in range(step_count):
        noise = 0.9 * noise + 0.02 * np.sqrt(1 - 0.9**2) * rng.standard_normal(len(noise))
        states.append(state.scale_loads((0.9 + 0.1 * np.cos(2 * np.pi * step / 96)) * (1 + noise)))
    return states


def time_call(function: Callable[..., Result], *arguments: object) -> tuple[Result, float]:
    """Return the result of `function(*arguments)` and its CPU time in seconds."""
    start_s = process_time()
    return function(*arguments), process_time() - start_s
