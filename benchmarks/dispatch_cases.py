"""Modified PGLib cases and sampled loads for the dispatch benchmarks."""

from pathlib import Path

import numpy as np
from matpowercaseframes import CaseFrames

from benchmarks.common import get_pglib_path
from gridplug import Grid, State
from gridplug.common.arrays import Floats

Tables = dict[str, Floats]


def read_case_tables(name: str, rating_scale: float, linear: bool = True) -> Tables:
    """Return a case with all ratings at RATE_A times `rating_scale`; `linear` drops other costs."""
    case = CaseFrames(str(get_pglib_path(name)))
    tables = {
        key: np.array(getattr(case, key), float) for key in ("bus", "gen", "branch", "gencost")
    }
    tables["branch"][:, 5:8] = tables["branch"][:, 5:6] * rating_scale
    if linear:
        tables["gencost"][:, [4, 6]] = 0.0
    return tables


def add_parallel_branch(tables: Tables, index: int) -> Tables:
    return tables | {"branch": np.vstack([tables["branch"], tables["branch"][index]])}


def add_load_bus(tables: Tables, *neighbors: int) -> Tables:
    """Return `tables` with a new bus of median load, connected to `neighbors` by median lines."""
    buses, branches = tables["bus"], tables["branch"]
    bus, line = buses[buses[:, 0] == neighbors[0]][0].copy(), np.median(branches, axis=0)
    bus[:6] = buses[:, 0].max() + 1, 1, np.median(buses[buses[:, 2] > 0, 2]), 0, 0, 0
    lines = [[bus[0], other, *line[2:]] for other in neighbors]
    return tables | {"bus": np.vstack([buses, bus]), "branch": np.vstack([branches, *lines])}


def write_case(path: Path, tables: Tables) -> Path:
    sections = [f"function mpc = {path.stem}", "mpc.version = '2';", "mpc.baseMVA = 100.0;"]
    for key, rows in tables.items():
        lines = ["\t" + "\t".join(f"{value:.12g}" for value in row) + ";" for row in rows]
        sections += [f"mpc.{key} = [", *lines, "];"]
    path.write_text("\n".join(sections) + "\n", encoding="utf-8")
    return path


def sample_load_cases(
    grid: Grid, count: int, seed: int, total: tuple[float, float] = (0.9, 1.1)
) -> Floats:
    """Return `count` load cases with 10% normal noise and a common uniform factor from `total`."""
    rng = np.random.default_rng(seed)
    noise = rng.normal(1.0, 0.1, (count, len(grid.loads))).clip(0.0)
    return grid.loads.p_mw * noise * rng.uniform(*total, (count, 1))


def build_states(grid: Grid, load_mw: Floats) -> list[State]:
    """Return states with demand and topology already cached, as they are in a run."""
    states = [State.of(grid, load_mw=case_load_mw) for case_load_mw in load_mw]
    for state in states:
        _ = state.demand_mw, state.topology
    return states


def write_profile(path: Path, grid: Grid, load_mw: Floats) -> Path:
    """Write `load_mw` as a profile with a five-minute step."""
    times = np.datetime64("2026-07-01T00:00") + np.timedelta64(5, "m") * np.arange(len(load_mw))
    rows = [
        ",".join([f"{t}:00Z", *map(repr, case_load_mw)])
        for t, case_load_mw in zip(times, load_mw.tolist(), strict=True)
    ]
    path.write_text("\n".join([",".join(["time", *grid.loads.ids]), *rows]), encoding="utf-8")
    return path
