"""The significance of each next outage, which keeps small elements from diluting `k_next`."""

from collections.abc import Sequence

import numpy as np

from gridplug import Grid
from gridplug.common.arrays import Floats, sum_by_group
from gridplug.grid import Contingency
from gridplug_risk.cases import OperatingPoints, pack_ragged

SIGNIFICANT_FRACTION = 0.01
"""An element that can carry this fraction of the load has its full weight."""

# The solver skips outages of weight 0, but a condenser can be an island's only voltage source.
_MIN_SIGNIFICANCE = 1e-12
_BLOCK_SIZE = 64


def compute_significance(load_fraction: Floats) -> Floats:
    """Return the weight factor, up to 1, of an element that carries `load_fraction`.

    It is quadratic, so that the total weight of equal elements vanishes as they are subdivided.
    """
    return np.clip(np.square(load_fraction / SIGNIFICANT_FRACTION), _MIN_SIGNIFICANCE, 1.0)


class OutageSizes:
    """The power that the elements of each next outage can carry, as a fraction of the load."""

    def __init__(self, grid: Grid, outages: Sequence[Contingency]) -> None:
        branch_fractions = _compute_branch_fractions(grid).tolist()
        self._branch_fraction = np.array(
            [sum(branch_fractions[branch] for branch in outage.branches) for outage in outages]
        )
        starts, self._units = pack_ragged(outage.units for outage in outages)
        self._unit_outages = np.flatnonzero(np.diff(starts))
        self._unit_starts = starts[self._unit_outages]

    def compute_fractions(self, cases: OperatingPoints) -> Floats:
        """Return the sizes as cases by outages. A unit's size is its available power."""
        fractions = np.tile(self._branch_fraction.astype(float), (cases.case_count, 1))
        if len(self._units):
            available_mw = np.where(cases.unit_on, np.maximum(cases.p_max_mw, 0.0), 0.0)
            lost_mw = np.add.reduceat(available_mw[:, self._units], self._unit_starts, axis=1)
            fractions[:, self._unit_outages] += lost_mw / cases.total_load_mw[:, None].clip(1e-9)
        return fractions


def _compute_branch_fractions(grid: Grid) -> Floats:
    """Return a bound on each branch's flow, for any injections within the case's sizes.

    Injections balance, so subtracting a constant from a branch's PTDF does not change its flow.
    The size-weighted mean makes the bound independent of the reference bus.
    """
    branches, units, loads, bus_count = grid.branches, grid.units, grid.loads, len(grid.buses)
    total_load_mw = np.maximum(loads.p_mw, 0.0) @ loads.in_service
    if not total_load_mw > 0:
        return np.ones(len(branches))
    capacity_mw = np.where(units.dispatchable, np.fmax(units.p_max_mw, -units.p_min_mw), units.p_mw)
    size_mw = sum_by_group(loads.bus, np.abs(loads.p_mw), bus_count)
    size_mw += sum_by_group(units.bus, np.fmin(np.abs(capacity_mw), total_load_mw), bus_count)
    dc, bound_mw = grid.get_topology(branches.in_service).dc, branches.limits_mva[1].copy()
    branch_island = np.where(branches.in_service, dc.island[dc.from_bus], -1)
    for island in np.unique(branch_island[branches.in_service]):
        indices = np.flatnonzero(branch_island == island)
        island_mw = size_mw * (dc.island == island)
        for block in np.array_split(indices, len(indices) // _BLOCK_SIZE + 1):
            ptdf = dc.ptdf(block)
            ptdf -= (ptdf @ island_mw / max(island_mw.sum(), 1e-9))[:, None]
            bound_mw[block] = np.minimum(bound_mw[block], np.abs(ptdf, out=ptdf) @ island_mw)
    return bound_mw / total_load_mw
