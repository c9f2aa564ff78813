"""Dispatch on 10,000 buses, and training time.

PGLib 10000_goc, with its original ratings and costs, runs in a separate process as a 96-step
scenario with DC power flow. The load follows a daily curve from 80% to 100%, with independent 2%
noise on each load in each step. Memory is the peak of that process.

`gridplug train` runs from the command line with its defaults on PGLib 118_ieee at 1.4 times its
ratings. The time is wall-clock, from start to exit.
"""

import resource
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import gridplug
from benchmarks.common import format_table, get_pglib_path, measure_seconds, write_page
from benchmarks.dispatch_cases import write_profile

STEP_COUNT = 96


def run_command(*arguments: object) -> None:
    program = Path(sys.executable).with_name("gridplug")
    subprocess.run([program, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def write_scenario(path: Path, case: str, *lines: str) -> Path:
    header = [
        "[plugins.dispatch]",
        'network = "dc"',
        "[grid]",
        f"case = '{get_pglib_path(case)}'",
        "power_flow = 'dc'",
    ]
    path.write_text("\n".join([*header, *lines]), encoding="utf-8")
    return path


def measure_large_grid(directory: Path) -> list[list[object]]:
    grid = gridplug.read_grid(get_pglib_path("10000_goc"))
    daily = 0.9 - 0.1 * np.cos(2 * np.pi * np.arange(STEP_COUNT) / STEP_COUNT)
    noise = np.random.default_rng(0).normal(1.0, 0.02, (STEP_COUNT, len(grid.loads)))
    write_profile(directory / "day.csv", grid, (grid.loads.p_mw * daily[:, None] * noise).round(3))
    day = write_scenario(directory / "day.toml", "10000_goc", "[profiles]", "actual = 'day.csv'")
    run_command("run", day, "-o", directory / "day.h5")
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    results = gridplug.open_results(directory / "day.h5")
    ms, statuses = 1e3 * results["timing/dispatch"].to_numpy(), results["dispatch/status"]
    return [
        ["Peak memory (GB)", peak / (1e9 if sys.platform == "darwin" else 1e6), "under 2"],
        ["First step, with set-up (s)", ms[0] / 1e3, ""],
        ["Later steps, mean (ms)", ms[1:].mean(), 100],
        ["Later steps, slowest (ms)", ms[1:].max(), ""],
        ["Steps", ", ".join(f"{n} {name}" for name, n in statuses.value_counts().items()), ""],
    ]


def main() -> None:
    with TemporaryDirectory() as name:
        directory = Path(name)
        rows = measure_large_grid(directory)
        scenario_path = write_scenario(directory / "train.toml", "118_ieee", "rating_scale = 1.4")
        training_s = measure_seconds(
            lambda: run_command("train", scenario_path, "dispatch", "-o", directory / "model.h5")
        )
    rows.append(["`gridplug train` on 118 buses (s)", training_s, "at most 180"])
    write_page(format_table(["", "Measured", "Target"], rows), libraries=("numba", "torch"))


if __name__ == "__main__":
    main()
