"""Timed subprocess calls of `gridplug`, and the scenario files that several benchmarks use."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryFile
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.common import get_pglib_path

GRIDPLUG_COMMAND = (sys.executable, "-m", "gridplug")


class CommandResult(NamedTuple):
    seconds: float
    peak_mb: float
    status: int
    output: str


def time_command(*arguments: object, check: bool = True, **options: Any) -> CommandResult:
    """Run a command to completion. `peak_mb` is the peak memory of its largest process."""
    start_s = perf_counter()
    with TemporaryFile("w+") as log:
        process = subprocess.Popen([*map(str, arguments)], stdout=log, stderr=log, **options)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        result = CommandResult(
            perf_counter() - start_s, usage.ru_maxrss / 1024, process.returncode, log.read()
        )
    if check and result.status:
        raise RuntimeError(result.output)
    return result


def generate_load_factors(steps: int) -> np.ndarray:
    """Return five-minute load factors with daily, weekly and seasonal cycles, and noise."""
    days = np.arange(steps) / 288
    cycles = 0.12 * np.sin(2 * np.pi * days) + 0.03 * np.sin(2 * np.pi * days / 7)
    cycles += 0.06 * np.cos(2 * np.pi * days / 365)
    return 0.78 + cycles + np.random.default_rng(0).normal(0, 0.005, steps)


def write_scenario(
    directory: Path, case: str, rating_scale: float, steps: int, plugins: str
) -> Path:
    """Write a scenario of five-minute steps on a PGLib `case`, and its profile. Return its path."""
    times = pd.date_range("2026-01-01", periods=steps, freq="5min", tz="UTC", name="time")
    path = directory / f"{case}-{steps}.toml"
    pd.Series(generate_load_factors(steps).round(5), times, name="load_scale").to_csv(
        path.with_suffix(".csv")
    )
    path.write_text(
        f"[grid]\ncase = '{get_pglib_path(case)}'\nrating_scale = {rating_scale}\n"
        f"[profiles]\nactual = '{path.stem}.csv'\n"
        + "".join(f"[plugins.{name}]\n" for name in plugins.split()).replace(
            "[plugins.dispatch]\n", '[plugins.dispatch]\nnetwork = "dc"\n'
        )
    )
    return path
