"""Small grids and states for the dispatch tests."""

import numpy as np

from gridplug import State
from gridplug.grid import Costs
from gridplug.testing import make_grid
from tests.grid.networks import make_random_grid


def replace_columns(grid, table, **columns):
    arrays = {k: v if isinstance(v, Costs | tuple) else np.array(v) for k, v in columns.items()}
    return grid.replace(**{table: getattr(grid, table).replace(**arrays)})


def build_corridor(load=150.0, rating=100.0):
    """Return two parallel circuits from a 10 $/MWh unit to the load and a 30 $/MWh unit."""
    return make_grid([(1, 2, 0.1, rating)] * 2, [(1, 200, 10), (2, 200, 30)], {2: load})


def build_single_bus(costs, load):
    return make_grid([], [(1, 100, cost) for cost in costs], {1: load})


def build_state_with(grid, **fields):
    return State.of(grid).replace(**{k: np.array(v, float) for k, v in fields.items()})


def build_meshed_grid(seed, **options):
    grid = make_random_grid(seed, buses=10, loops=12, units=6, rating=(35, 110), **options)
    return grid.replace(branches=grid.branches.replace(shift_deg=grid.branches.shift_deg / 2))
