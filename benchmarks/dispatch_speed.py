"""Dispatch against Egret.

Both read the same file: a PGLib case with linear costs and all ratings at RATE_A times a scale.
Both secure every branch outage that does not split the grid, and Egret receives that list. Egret
runs `solve_scopf` with CBC, adding 5 (its default) or 50 violations per iteration, whichever is
faster. Its loop rejects Pyomo's HiGHS, which when forced is within 10% of CBC on 118 and 500 buses.

A first solve uses the case's load and is timed from the parsed case to the solution, including all
factorizations; for gridplug it is `gridplug_dispatch.solve`. Imports and kernel loading are
excluded. An interval is one step of a scenario whose loads each vary by 5%, and whose total varies
from 85% to 100%. gridplug's time is the mean in the plugin over 287 steps, including recording.
Egret rebuilds its model for each solve, so it is timed on the first few secure steps, best of two.
"""

import copy
import logging
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from egret.models.scopf import solve_scopf
from egret.parsers.matpower_parser import create_ModelData

import gridplug
from benchmarks.common import format_table, measure_best_seconds, measure_seconds, write_page
from benchmarks.dispatch_cases import read_case_tables, write_case, write_profile
from gridplug import Grid, State
from gridplug.common.arrays import Floats
from gridplug_dispatch import solve

CASES = (("118_ieee", 1.5, 10), ("500_goc", 1.3, 5), ("2869_pegase", 2.0, 2))
STEP_COUNT = 288


class EgretDispatch:
    def __init__(self, path: Path, grid: Grid) -> None:
        self.data, self.grid, self.violations = create_ModelData(str(path)), grid, 5
        elements, state = self.data.data["elements"], State.of(grid)
        for unit in elements["generator"].values():
            unit["p_cost"]["values"].pop(2, None)  # even a zero coefficient makes it a QP
        outages = np.flatnonzero(state.branch_on & ~state.topology.dc.bridges) + 1
        elements["contingency"] = {f"c{row}": {"branch_contingency": str(row)} for row in outages}

    def replace_loads(self, load_mw: Floats) -> Any:
        data, by_id = copy.deepcopy(self.data), dict(zip(self.grid.loads.ids, load_mw, strict=True))
        for load in data.data["elements"]["load"].values():
            load["p_load"] = float(by_id.get(f"load:{load['bus']}", 0.0))
        return data

    def solve_case(self, data: Any) -> None:
        options = {"max_violations_per_iteration": self.violations}
        result = solve_scopf(data, "cbc", solver_tee=False, ptdf_options=options)
        self.cost = result.data["system"]["total_cost"]


def compare_speed(directory: Path, name: str, scale: float, peer_steps: int) -> list[list[object]]:
    path = write_case(directory / f"case{name}.m", read_case_tables(name, scale))
    grid, label = gridplug.read_grid(path), f"{name} ({scale:g})"
    egret, cost = EgretDispatch(path, grid), solve(grid).energy_cost
    seconds_by_setting = {}
    for egret.violations in (5, 50):
        seconds_by_setting[egret.violations] = measure_best_seconds(
            lambda: egret.solve_case(egret.data), rounds=2
        )[0]
    egret.violations = min(seconds_by_setting, key=seconds_by_setting.__getitem__)
    uncached_grids = [gridplug.read_grid(path) for _ in range(3)]
    gridplug_s = measure_best_seconds(lambda: solve(uncached_grids.pop()).p_mw)[0]
    egret_s = min(seconds_by_setting.values())
    rows = [
        [
            label,
            "first solve",
            1e3 * gridplug_s,
            1e3 * egret_s,
            egret_s / gridplug_s,
            5,
            f"{abs(egret.cost / cost - 1):.0e}",
        ]
    ]

    rng = np.random.default_rng(0)
    total = 0.925 + 0.075 * np.cos(2 * np.pi * np.arange(STEP_COUNT) / 96)
    load_mw = (
        grid.loads.p_mw * total[:, None] * rng.normal(1.0, 0.05, (STEP_COUNT, len(grid.loads)))
    )
    scenario = {
        "grid": {"case": str(path), "power_flow": "dc"},
        "profiles": {"actual": str(write_profile(directory / "day.csv", grid, load_mw))},
        "plugins": {"dispatch": {"network": "dc"}},
    }
    runs = [gridplug.run(scenario) for _ in range(2)]
    gridplug_s = min(results["timing/dispatch"].iloc[1:].mean() for results in runs)
    times, gaps = [], []
    for step in np.flatnonzero(runs[0]["dispatch/status"] == "secure")[1 : 1 + peer_steps]:
        data = egret.replace_loads(load_mw[step])
        times.append(
            min(measure_seconds(lambda data=data: egret.solve_case(data)) for _ in range(2))
        )
        gaps.append(abs(egret.cost / runs[0]["dispatch/energy_cost"].iloc[step] - 1))
    egret_s = float(np.mean(times))
    return [
        *rows,
        [
            label,
            "interval",
            1e3 * gridplug_s,
            1e3 * egret_s,
            egret_s / gridplug_s,
            300,
            f"{max(gaps):.0e}",
        ],
    ]


def main() -> None:
    logging.getLogger("egret").setLevel(logging.ERROR)
    with TemporaryDirectory() as directory:
        rows = [row for case in CASES for row in compare_speed(Path(directory), *case)]
    header = [
        "Case (scale)",
        "",
        "gridplug (ms)",
        "Egret (ms)",
        "Times faster",
        "Target",
        "Cost gap",
    ]
    write_page(format_table(header, rows), libraries=("gridx-egret", "numba"))


if __name__ == "__main__":
    main()
