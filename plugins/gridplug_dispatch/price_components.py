"""The scarcity price, and the decomposition of LMPs. Both apply to DC and AC dispatch."""

from typing import NamedTuple

import numpy as np

from gridplug import State
from gridplug.common.arrays import Floats
from gridplug.grid import Units
from gridplug_dispatch.cost_segments import compute_penalties

_MIN_DEFAULT_SCARCITY_PRICE = 2000.0
_SCARCITY_PER_MARGINAL_COST = 10.0


class PriceComponents(NamedTuple):
    """Prices by bus in $/MWh, with `lmp = energy + loss + congestion`."""

    lmp: Floats
    energy: Floats
    """The demand-weighted mean LMP of the bus's island."""
    loss: Floats
    congestion: Floats


def select_scarcity_price(units: Units, configured_price: float | None) -> float:
    """Return `configured_price`, or else a default that exceeds every cost in any currency."""
    if configured_price is not None:
        return configured_price
    max_marginal_cost = compute_penalties(units).max_marginal_cost
    return max(_MIN_DEFAULT_SCARCITY_PRICE, _SCARCITY_PER_MARGINAL_COST * max_marginal_cost)


def split_lmps(
    state: State, lmp: Floats, scarcity_price: float, supply_factors: Floats | None = None
) -> PriceComponents:
    """Limit `lmp` to plus or minus `scarcity_price`, and split it into its components.

    `supply_factors` is the generation, at any one reference in each island, that supplies 1 MW of
    further demand at each bus. None means a lossless network. The components are relative to the
    demand-weighted mean, so they do not depend on the choice of that reference.
    """
    island, weight = state.topology.island, np.maximum(state.demand_mw, 1e-12)
    total_weight = np.bincount(island, weight)
    lmp = np.minimum(np.maximum(lmp, -scarcity_price), scarcity_price)
    energy = (np.bincount(island, weight * lmp) / total_weight)[island]
    if supply_factors is None:
        return PriceComponents(lmp, energy, 0.0 * np.abs(energy), lmp - energy)
    mean_factor = (np.bincount(island, weight * supply_factors) / total_weight)[island]
    loss = energy * (supply_factors / mean_factor - 1)
    return PriceComponents(lmp, energy, loss, lmp - energy - loss)
