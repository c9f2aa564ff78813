"""Risk: speed of the surrogate against the exact method.

Both use `gridplug_risk.rate` on unseen sets of three branches at the case's load. The surrogate's
time includes loading the model and all exact fallbacks. "One step" is the plugin's median
`on_interval` in a run without outages. Training time is in CPU seconds and includes labeling. The
break-even count is the training time divided by the time saved per set.
"""

import json
import time

import numpy as np

import gridplug
from benchmarks.common import (
    format_table,
    get_model_directory,
    get_pglib_path,
    measure_best_seconds,
    write_page,
)
from gridplug.testing import Harness
from gridplug_risk import rate
from gridplug_risk.surrogate.training import assign_split

# Training samples, and sets to time.
SIZES = {"case39": (30_000, 4000), "118_ieee": (10_000, 1000), "1354_pegase": (4000, 60)}


def measure_training(case, samples, path):
    """Train the model unless it is cached, and return the CPU seconds of training."""
    timing_path = path.with_suffix(".json")
    if not timing_path.exists():
        start = time.process_time()
        scenario = {"grid": {"case": case}, "plugins": {"risk": {}}}
        gridplug.train(scenario, "risk", path, samples=samples, workers=1, force=True)
        timing_path.write_text(json.dumps(time.process_time() - start))
    return json.loads(timing_path.read_text())


def measure_step_seconds(grid, **settings):
    harness = Harness({"risk": settings}, grid=grid)
    for load_scale in np.linspace(0.97, 1.03, 15):
        harness.step(load_scale)
    return harness.results["timing/risk"].median()


def measure_grid(name, directory):
    case = name if name.startswith("case") else str(get_pglib_path(name))
    path = directory / f"{name}.h5"
    samples, count = SIZES[name]
    training_s = measure_training(case, samples, path)
    grid, rng, sets = gridplug.read_grid(case), np.random.default_rng(0), []
    while len(sets) < count:
        branches = rng.choice(len(grid.branches), 3, replace=False)
        if assign_split(branches) == 2:
            sets.append([grid.branches.ids[branch] for branch in branches])
    exact, guarded = rate(grid, sets), rate(grid, sets, model=path)
    exact_s, guarded_s = (
        seconds / count
        for seconds in measure_best_seconds(
            lambda: rate(grid, sets), lambda: rate(grid, sets, model=path), rounds=2
        )
    )
    return [
        grid.name,
        1e3 * exact_s,
        1e3 * guarded_s,
        exact_s / guarded_s,
        f"{(guarded['method'] == 'exact').mean():.1%}",
        f"{(guarded['rating'] == exact['rating']).mean():.2%}",
        f"{1e3 * measure_step_seconds(grid):.3g} and "
        f"{1e3 * measure_step_seconds(grid, model=path):.3g}",
        f"{training_s:,.0f} s on {samples:,} samples",
        training_s / (exact_s - guarded_s) if exact_s > guarded_s else "never",
    ]


if __name__ == "__main__":
    directory = get_model_directory("risk")
    header = ["Grid", "Exact (ms a set)", "Surrogate (ms a set)", "Times faster", "Handed over"]
    header += ["Right", "One step, exact and surrogate (ms)", "Training", "Sets to break even"]
    rows = [measure_grid(name, directory) for name in SIZES]
    write_page(format_table(header, rows), libraries=["numba", "torch"])
