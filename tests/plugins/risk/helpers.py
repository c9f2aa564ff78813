"""Grids and cases shared by the risk tests."""

import numpy as np

from gridplug import State
from gridplug.grid import Contingency
from gridplug.testing import make_grid
from gridplug_risk.cases import OperatingPoints, list_next_outages
from gridplug_risk.load_shedding.solver import SheddingSolver
from tests.grid.networks import make_random_grid


def build_feeder():
    """Return two 80 MW units, two 70 MW lines to a 100 MW load, and a spur to a 20 MW load."""
    lines = [(1, 2, 0.1, 70.0), (1, 2, 0.1, 70.0), (2, 3, 0.1, 70.0)]
    return make_grid(lines, [(1, 80.0, 10.0), (1, 80.0, 20.0)], {2: 100.0, 3: 20.0}, "feeder")


def replace_columns(grid, table, **columns):
    """Return `grid` with `columns` of `table` replaced."""
    original = getattr(grid, table)
    arrays = {
        name: np.array(values, getattr(original, name).dtype) for name, values in columns.items()
    }
    return grid.replace(**{table: original.replace(**arrays)})


def build_irregular_grid(seed):
    """Return a grid with shifters, shunts, negative loads, unusual units and group outages."""
    rng = np.random.default_rng(seed)
    grid = make_random_grid(seed, buses=10, loops=5, rating=(25, 120))
    grid = replace_columns(grid, "buses", shunt_mw=rng.choice([0, 0, 0, 1.5], 10))
    grid = replace_columns(
        grid, "loads", p_mw=grid.loads.p_mw * rng.choice([1.5, 1.5, 2, -0.5], 10)
    )
    grid = replace_columns(
        grid,
        "units",
        p_min_mw=[20, 0, 0, -30, 0],
        p_max_mw=np.where(np.arange(5) == seed % 10, np.inf, grid.units.p_max_mw),
        synchronous=[True, True, False, True, True],
        vm_set_pu=[1, 1, np.nan, 1, 1],
    )
    groups = Contingency("tower", (0, 3, 9)), Contingency("station", (5,), (0, 1))
    return grid.replace(listed_contingencies=(*list_next_outages(grid), *groups))


def sample_cases(grid, count, rng, max_branches=4):
    """Return cases with load factors from 0.7 to 1.3 and random branch and unit outages."""
    cases = OperatingPoints.from_states([State.of(grid)]).select_cases(np.zeros(count, int))
    cases.load_mw[:] *= rng.uniform(0.7, 1.3, (count, 1))
    for case in range(count):
        size = rng.integers(max_branches + 1)
        cases.branch_on[case, rng.choice(len(grid.branches), size, replace=False)] = False
        cases.unit_on[case, rng.integers(len(grid.units), size=rng.integers(2))] = False
    return cases


def solve_next_outages(grid, cases=None, screen=True):
    """Solve all next outages with equal weights."""
    cases = cases or OperatingPoints.from_states([State.of(grid)])
    outages = list_next_outages(grid)
    weights = np.full((cases.case_count, len(outages)), 1 / max(len(outages), 1))
    return SheddingSolver(grid, grid.branches.in_service, outages).solve_cases(
        cases, weights, screen
    )
