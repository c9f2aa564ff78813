"""The cases and models of the screening benchmark, cached in a directory."""

import json
from pathlib import Path
from time import process_time
from typing import NamedTuple

import numpy as np

import gridplug
from benchmarks.dispatch_cases import (
    Tables,
    add_load_bus,
    add_parallel_branch,
    read_case_tables,
    write_case,
)
from gridplug_dispatch import solve


class TrainedCase(NamedTuple):
    name: str
    case: Path
    model: Path
    seconds: float
    """CPU time of training, including labeling."""


def train_case(
    directory: Path, name: str, tables: Tables, base: TrainedCase | None = None
) -> TrainedCase:
    stem = "case_" + "_".join("".join(c if c.isalnum() else " " for c in name).split())
    case, model, timing = (directory / f"{stem}.{suffix}" for suffix in ("m", "h5", "json"))
    write_case(case, tables)
    if not timing.exists():
        start = process_time()
        scenario = {
            "seed": 1,
            "grid": {"case": str(case)},
            "plugins": {"dispatch": {"network": "dc"}},
        }
        gridplug.train(scenario, "dispatch", model, base=base and base.model, workers=1, force=True)
        timing.write_text(json.dumps(process_time() - start))
    return TrainedCase(name, case, model, json.loads(timing.read_text()))


def train_all_models(directory: Path) -> tuple[list[TrainedCase], list[TrainedCase]]:
    """Return three trained cases, and two topology changes of each of the first two."""
    small, large = read_case_tables("118_ieee", 1.4), read_case_tables("500_goc", 1.3)
    cases = [
        train_case(directory, "118", small),
        train_case(directory, "500", large),
        train_case(directory, "500, quadratic", read_case_tables("500_goc", 1.3, linear=False)),
    ]
    tie = np.flatnonzero((np.sort(small["branch"][:, :2]) == [80, 81]).all(axis=1))[0]
    binding = solve(cases[1].case).binding
    most_congested = int(binding.branch[binding.shadow_price.idxmax()].partition(":")[2]) - 1
    ends = int(large["bus"][-1, 0]), int(large["branch"][most_congested, 0])
    changes = [
        train_case(directory, "118 + branch", add_parallel_branch(small, tie), cases[0]),
        train_case(directory, "118 + bus", add_load_bus(small, 118, 40), cases[0]),
        train_case(directory, "500 + branch", add_parallel_branch(large, most_congested), cases[1]),
        train_case(directory, "500 + bus", add_load_bus(large, *ends), cases[1]),
    ]
    return cases, changes
