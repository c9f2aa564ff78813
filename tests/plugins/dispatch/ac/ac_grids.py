"""Small lossy grids for the AC dispatch tests."""

from dataclasses import replace

import numpy as np

from gridplug import State
from gridplug.grid import Contingency, CostCurve
from gridplug.testing import make_grid


def add_losses(grid, r_per_x=0.2, q_per_p=0.3):
    return grid.replace(
        branches=replace(grid.branches, r_pu=r_per_x * grid.branches.x_pu),
        loads=replace(grid.loads, q_mvar=q_per_p * grid.loads.p_mw),
    )


def build_meshed_grid(rating_mva=130.0):
    """Return six buses with a phase-shifting transformer. Bus 6 and its unit hang on one line."""
    lines = [(1, 2, 0.08), (1, 3, 0.1), (1, 4, 0.12), (2, 3, 0.09), (2, 5, 0.11), (3, 4, 0.07)]
    grid = make_grid(
        [(*line, rating_mva) for line in [*lines, (4, 5, 0.1), (5, 6, 0.04)]],
        [
            (1, 400, CostCurve((10.0,), quadratic=0.01)),
            (2, 200, CostCurve((25.0,), quadratic=0.03)),
            (4, 150, CostCurve((40.0,), quadratic=0.02)),
            (6, 60, CostCurve((18.0,), quadratic=0.1)),
        ],
        {2: 40, 3: 120, 4: 70, 5: 90},
    )
    grid = add_losses(grid)
    is_transformer = np.arange(8) == 3
    return grid.replace(
        buses=replace(
            grid.buses, vm_min_pu=0.95, vm_max_pu=1.05, emergency_min_pu=0.92, emergency_max_pu=1.1
        ),
        branches=replace(
            grid.branches,
            tap=np.where(is_transformer, 0.98, 1.0),
            shift_deg=2.0 * is_transformer,
            shunt_from_pu=0.02j,
            shunt_to_pu=0.02j,
        ),
        units=replace(grid.units, q_min_mvar=[-100, -30, -40, -20], q_max_mvar=[150, 50, 80, 30]),
    )


def build_state(grid, contingencies=None, **changes):
    """Return the state of `grid`. `contingencies` is a list, or None for N-1."""
    listed = None if contingencies is None else tuple(contingencies)
    return State.of(grid.replace(listed_contingencies=listed)).replace(**changes)


def list_unit_outages(grid):
    return [Contingency(name, (), (index,)) for index, name in enumerate(grid.units.ids)]
