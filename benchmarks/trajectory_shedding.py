"""Predictive load shedding against a staged relay.

Each event is a random unit's trip at a new operating point of `ieee39-generation-loss`, drawn as in
training but from another seed. It is simulated in closed loop for 30 s, once with each scheme, with
1 mHz of noise. The relay sheds 10% after 0.1 s below 59.3, 58.9 and 58.5 Hz. Predictive shedding
gets its frames 0.1 s late, and has a floor of 59.3 Hz, which the relay passes before it acts. An
event is excluded if machines lose synchronism or the solver fails under every scheme.
"""

import tomllib
from dataclasses import replace

import numpy as np

import gridplug
from benchmarks.common import format_table, write_page
from benchmarks.trajectory_data import MODEL, SCENARIO
from gridplug import State, hookimpl
from gridplug_trajectory.training.dataset import LOAD_RANGE, randomize_dispatch

EVENTS = 120
FLOOR_HZ = 59.3
SCHEMES = {
    "Staged relay": ({"use": "relay"}, "0ms"),
    "Predictive, trained": ({"use": "trajectory", "floor_hz": FLOOR_HZ, "model": MODEL}, "100ms"),
    "Predictive, untrained": ({"use": "trajectory", "floor_hz": FLOOR_HZ}, "100ms"),
}


class GridReader:
    @hookimpl
    def on_start(self, run):
        self.grid = run.grid


def sample_operating_point(grid, rng):
    factor = rng.uniform(*LOAD_RANGE) * rng.normal(1, 0.1, len(grid.loads))
    state = randomize_dispatch(State.of(grid, load_mw=grid.loads.p_mw * factor), rng)
    return grid.replace(
        units=replace(grid.units, p_mw=state.p_set_mw, in_service=state.unit_on),
        loads=replace(grid.loads, p_mw=state.load_mw, q_mvar=state.load_mvar),
    )


def simulate_scheme(tables, plugin, delay):
    """Return whether the system is stable, the minimum and final frequency, and the shed MW."""
    overrides = {"dynamics.window": "30s", "dynamics.delay": delay}
    results = gridplug.run(tables | {"plugins": {"scheme": plugin}}, overrides=overrides)
    if "pmu/0/true_f_coi_hz" not in results:
        return False, np.nan, np.nan, np.nan
    f_hz, actions = results["pmu/0/true_f_coi_hz"], results.get("scheme/0/actions")
    stable = results["pmu/windows"]["outcome"].iloc[0] == "stable"
    return stable, f_hz.min(), f_hz.iloc[-1], 0.0 if actions is None else actions["mw"].sum()


def simulate_events(events, seed):
    """Return the results of `simulate_scheme`, shape (events, schemes, 4)."""
    tables, reader = tomllib.loads(SCENARIO.read_text()), GridReader()
    gridplug.run(tables | {"events": [], "plugins": {}}, plugins=[reader])
    rng, outcomes = np.random.default_rng(seed), []
    for number in range(events):
        grid = sample_operating_point(reader.grid, rng)
        unit = grid.units.ids[rng.choice(np.flatnonzero(grid.units.in_service))]
        trip = tables["events"][0] | {"trip": unit}
        event = tables | {"seed": number, "grid": {"case": grid}, "events": [trip]}
        outcomes.append([simulate_scheme(event, *scheme) for scheme in SCHEMES.values()])
    return np.array(outcomes, float)


def main():
    outcomes = simulate_events(EVENTS, seed=2027)
    stable, lowest_hz, last_hz, shed_mw = outcomes[outcomes[:, :, 0].any(axis=1)].T
    acted = shed_mw[0] > 0
    rows = [
        (
            name,
            int((1 - stable[n]).sum()),
            int((shed_mw[n] > 0).sum()),
            f"{lowest_hz[n].min():.3f}",
            int((lowest_hz[n] < FLOOR_HZ).sum()),
            int((lowest_hz[n] < np.minimum(lowest_hz[0], FLOOR_HZ)).sum()) if n else "",
            f"{last_hz[n, acted].mean():.2f}",
            shed_mw[n].sum(),
            f"{1 - shed_mw[n].sum() / shed_mw[0].sum():.0%} (target 25%)" if n else "",
        )
        for n, name in enumerate(SCHEMES)
    ]
    header = ["Scheme", "Not stable", "Events with shedding", "Lowest Hz", "Events below 59.3 Hz"]
    header += ["Of those, lower than with the relay", "Mean Hz at 30 s where the relay acts"]
    write_page(
        f"Of {EVENTS} events, {len(acted)} count.",
        format_table([*header, "MW shed in all", "Less than the relay"], rows),
        libraries=["andes"],
    )


if __name__ == "__main__":
    main()
