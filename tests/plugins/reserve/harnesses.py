"""Small grids, and harnesses with the reserve and dispatch plugins."""

from dataclasses import replace

import numpy as np

from gridplug.testing import Harness, make_grid

NO_RESERVE = {"method": "requirements", "gap": 1e-7}
"""Settings of an exact deterministic commitment."""


def make_copper_plate(sizes_mw, prices, load_mw, **columns):
    """Build a grid with units and one load, connected by an unlimited line."""
    units = [(1, *unit) for unit in zip(sizes_mw, prices, strict=True)]
    grid = make_grid([(1, 2, 0.01, np.inf)], units, {2: load_mw})
    return grid.replace(units=replace(grid.units, **columns))


def make_harness(grid, settings=None, *plugins, **options):
    return Harness(
        {"reserve": {"horizon_h": 8} | (settings or {})}, "dispatch", *plugins, grid=grid, **options
    )
