"""A three-bus scenario and small plugins, for tests of the host."""

import numpy as np

from gridplug import Dispatch, hookimpl
from gridplug.testing import triangle

START = "2026-07-01T00:00:00Z"

TRIANGLE_M = """function mpc = triangle
mpc.version = '2';
mpc.baseMVA = 100;
mpc.bus = [
1 3 0 0 0 0 1 1 0 230 1 1.1 0.9;
2 2 0 0 0 0 1 1 0 230 1 1.1 0.9;
3 1 90 10 0 0 1 1 0 230 1 1.1 0.9;
];
mpc.gen = [
1 60 0 300 -300 1 100 1 200 0;
2 30 0 300 -300 1 100 1 200 0;
];
mpc.branch = [
1 2 0.01 0.1 0 100 0 0 0 0 1 -360 360;
1 3 0.01 0.1 0 100 0 0 0 0 1 -360 360;
2 3 0.01 0.1 0 100 0 0 0 0 1 -360 360;
];
mpc.gencost = [
2 0 0 2 10 0;
2 0 0 2 30 0;
];
"""


def make_timestamp(time_of_day):
    return f"2026-07-01T{time_of_day}Z"


def make_scenario(steps=3, step="1h", grid=None, **tables):
    """The triangle (150 MW of load, units at 10 and 30 $/MWh) under a DC power flow."""
    return {
        "grid": {"case": triangle(), "power_flow": "dc"} | (grid or {}),
        "time": {"start": START, "step": step, "steps": steps},
        **tables,
    }


def write_scenario(directory, more="", steps=3):
    (directory / "triangle.m").write_text(TRIANGLE_M)
    path = directory / "day.toml"
    path.write_text(
        '[grid]\ncase = "triangle.m"\n'
        f'[time]\nstart = {START}\nstep = "1h"\nsteps = {steps}\n{more}'
    )
    return path


def write_profile(path, minutes=60, **columns):
    names = [name.replace("_", ":") if name != "load_scale" else name for name in columns]
    times = np.datetime64(START[:-1]) + np.arange(len(next(iter(columns.values())))) * minutes * 60
    rows = [[f"{t}Z", *map(str, row)] for t, *row in zip(times, *columns.values(), strict=True)]
    path.write_text("\n".join(",".join(row) for row in [["time", *names], *rows]))
    return str(path)


class MeritOrderDispatch:
    """Loads the units in table order, ignoring the network."""

    @hookimpl
    def on_dispatch(self, state):
        preceding_mw = np.cumsum(state.p_max_mw) - state.p_max_mw
        return Dispatch(np.clip(state.demand_mw.sum() - preceding_mw, 0, state.p_max_mw))


class StateObserver:
    """Stores each solved state, and returns the actions listed for its step."""

    def __init__(self, actions=None):
        self.actions, self.states = actions or {}, []

    @hookimpl
    def on_interval(self, state):
        self.states.append(state)
        return self.actions.get(len(self.states) - 1)


class FixedDispatch:
    def __init__(self, result):
        self.result = result

    @hookimpl
    def on_dispatch(self, state):
        return self.result(state) if callable(self.result) else self.result
