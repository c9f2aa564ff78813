"""The paper's nodal risk index and its sampling scheme."""

from math import comb
from typing import NamedTuple

import numpy as np

from gridplug import Grid, InputError, State
from gridplug.common.arrays import Floats
from gridplug_risk.cases import OperatingPoints, sum_rows_by_group

WIND_LEVELS = np.linspace(0.2, 1.0, 9)
LOAD_LEVELS = np.linspace(0.8, 1.2, 9)
BRANCHES_OUT = 3

# Finite substitute for an infinite unit limit; any load is negligible in comparison.
_UNBOUNDED_MW = 1e9
# The minimum size of a bus, as a fraction of the load. Without it, the isolation of a negligible
# bus would give the highest rating.
_MIN_BUS_FRACTION = 1e-3


class NodalData(NamedTuple):
    """Inputs of the nodal index, with one row per case."""

    supply_mw: Floats
    """By bus: capacity of running units, available wind power and negative loads."""
    load_mw: Floats
    failure: Floats
    """By branch: failure probability within the interval, or 1 if it is out of service."""

    @classmethod
    def from_cases(cls, grid: Grid, cases: OperatingPoints, probability: Floats) -> "NodalData":
        node = grid.buses.node
        capacity = np.where(cases.unit_on, np.minimum(cases.p_max_mw, _UNBOUNDED_MW), 0.0)
        signed = np.concatenate([capacity, -cases.load_mw], axis=1)
        bus = node[np.r_[grid.units.bus, grid.loads.bus]]
        supply, load = (
            sum_rows_by_group(bus, np.maximum(mw, 0.0), len(node)) for mw in (signed, -signed)
        )
        return cls(supply, load, np.where(cases.branch_on, probability, 1.0))

    @property
    def injection_mw(self) -> Floats:
        return self.supply_mw - self.load_mw


def compute_nodal_index(grid: Grid, nodal: NodalData) -> Floats:
    """Return the paper's K (cases by buses): isolation probability times fraction lost."""
    node, branches = grid.buses.node, grid.branches
    ends = node[np.r_[branches.from_bus, branches.to_bus]]
    with np.errstate(divide="ignore"):
        logs = np.log(nodal.failure)
    isolation_probability = np.exp(sum_rows_by_group(ends, np.tile(logs, 2), len(node)))
    isolation_probability[:, np.bincount(ends, minlength=len(node)) == 0] = 0.0
    min_size_mw = _MIN_BUS_FRACTION * nodal.load_mw.sum(axis=1, keepdims=True)
    normalizer_mw = np.maximum(np.maximum(nodal.supply_mw, nodal.load_mw), min_size_mw)
    return (
        isolation_probability
        * np.abs(nodal.injection_mw)
        / np.where(normalizer_mw > 0, normalizer_mw, 1.0)
    )


def sample_paper_cases(grid: Grid, count: int, rng: np.random.Generator) -> OperatingPoints:
    """Sample `count` distinct combinations of wind level, load level and three outaged branches."""
    closed, wind = np.flatnonzero(grid.branches.in_service), grid.units.renewable
    wind_levels = WIND_LEVELS if wind.any() else WIND_LEVELS[-1:]
    # Sampling ranks in the combinatorial number system avoids enumerating the sets.
    set_count = comb(len(closed), BRANCHES_OUT)
    shape = set_count, len(wind_levels), len(LOAD_LEVELS)
    if count > (total := set_count * shape[1] * shape[2]):
        raise InputError(f"the paper's sampling has {total:,} cases on {grid.name}, not {count:,}")
    rank, wind_level, load_level = np.unravel_index(rng.choice(total, count, replace=False), shape)
    cases = OperatingPoints.from_states([State.of(grid)]).select_cases(np.zeros(count, np.int64))
    for size in range(BRANCHES_OUT, 0, -1):
        binomials = np.array([comb(n, size) for n in range(len(closed))])
        highest = binomials.searchsorted(rank, "right") - 1
        cases.branch_on[np.arange(count), closed[highest]] = False
        rank = rank - binomials[highest]
    cases.load_mw[:, ~grid.loads.fixed] *= LOAD_LEVELS[load_level, None]
    cases.p_max_mw[:, wind] *= wind_levels[wind_level, None]
    return cases
