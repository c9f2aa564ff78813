"""Random grids, and a DC power flow that is independent of the implementation under test."""

import numpy as np

from gridplug.grid import CostCurve
from gridplug.testing import make_grid


def make_random_grid(
    seed, buses=12, loops=8, units=5, rating=(40, 160), quadratic=0.0, irregular=True
):
    """Build a tree with `loops` extra branches. `odd` adds taps, shifts and a negative x_pu."""
    rng = np.random.default_rng(seed)
    ends = [(int(rng.integers(bus)), bus) for bus in range(1, buses)]
    ends += [tuple(rng.choice(buses, 2, replace=False)) for _ in range(loops)]
    lines = [(i, j, rng.uniform(0.05, 0.3), rng.uniform(*rating)) for i, j in ends]
    unit_specs = [
        (
            int(rng.integers(buses)),
            rng.uniform(60, 200),
            CostCurve(
                (rng.uniform(10, 50),),
                quadratic=rng.uniform(0.01, 0.1) * (rng.random() < quadratic),
            ),
        )
        for _ in range(units)
    ]
    loads = {bus: rng.uniform(20, 70) * units / buses for bus in range(buses)}
    grid = make_grid(lines, unit_specs, loads)
    if not irregular:
        return grid
    branches, n = grid.branches, len(lines)
    return grid.replace(
        branches=branches.replace(
            tap=np.where(rng.random(n) < 0.2, 1.05, 1.0),
            shift_deg=np.where(rng.random(n) < 0.15, 2.0, 0.0),
            x_pu=np.where(np.arange(n) == 1, -0.01, branches.x_pu),
            emergency_mva=branches.rating_mva * rng.choice([1.0, 1.2], n),
        )
    )


def solve_dense_flows(grid, injection_mw, opened=()):
    """Return least-squares flows from the dense matrix, or None if an island is unbalanced."""
    branches = grid.branches
    on = branches.in_service.copy()
    on[list(opened)] = False
    incidence = (
        np.eye(len(grid.buses))[branches.from_bus] - np.eye(len(grid.buses))[branches.to_bus]
    )
    b = on * grid.base_mva / (branches.x_pu * branches.tap)
    shift = b * np.radians(branches.shift_deg)
    matrix = incidence.T @ (b[:, None] * incidence)
    angles = np.linalg.lstsq(matrix, injection_mw + incidence.T @ shift, rcond=1e-11)[0]
    flows = b * (incidence @ angles) - shift
    return flows if np.allclose(incidence.T @ flows, injection_mw, atol=1e-6) else None


def sample_balanced_outputs(grid, seed):
    """Return random unit outputs whose sum equals the load."""
    weights = np.random.default_rng(seed).random(len(grid.units))
    return weights / weights.sum() * grid.loads.p_mw.sum()
