"""Reference selection, and distribution of each island's active power mismatch to its units."""

from weakref import WeakKeyDictionary

import numpy as np

from gridplug.common.arrays import Floats, Ints, sum_by_group
from gridplug.grid.state import State
from gridplug.grid.tables import Units

_UNBOUNDED_MW = 1e30

_reference_rankings: WeakKeyDictionary[Units, Ints] = WeakKeyDictionary()


def select_reference_units(state: State) -> Ints:
    """Return the index of each island's reference unit, or -1 if no unit can energize it.

    The order of preference is: unbounded slack, reference of the case, dispatchable, not storage,
    voltage-controlling, largest.
    """
    units, topology = state.grid.units, state.topology
    ranked = _reference_rankings.get(units)
    if ranked is None:
        ranked = _reference_rankings[units] = _rank_reference_candidates(units)
    ranked = ranked[state.unit_on[ranked]]
    best_rank = np.full(topology.n_islands, len(ranked))
    np.minimum.at(best_rank, topology.island[units.bus[ranked]], np.arange(len(ranked)))
    return np.concatenate([ranked, [-1]])[best_rank]


def _rank_reference_candidates(units: Units) -> Ints:
    candidates = np.flatnonzero(units.can_energize)
    sort_keys = (
        np.where(units.reference, 0.0, units.p_max_mw),
        ~np.isnan(units.vm_set_pu),
        np.isnan(units.energy_mwh),
        units.dispatchable,
        units.reference,
        units.is_unbounded_slack,
    )
    return candidates[np.lexsort([-1.0 * key[candidates] for key in sort_keys])]


def compute_island_mismatch_mw(state: State, p_mw: Floats) -> Floats:
    """Return each island's demand minus its generation at the outputs `p_mw`, without losses."""
    topology = state.topology
    return -sum_by_group(topology.island, state.injection_mw(p_mw), topology.n_islands)


def distribute_mismatch(state: State, p_mw: Floats, mismatch_mw: Floats) -> Floats:
    """Return the unit outputs `p_mw` with each island's `mismatch_mw` added.

    A deficit is distributed in proportion to upward margin, and a surplus to downward margin. If
    some margins are infinite, those units (or the references among them) get equal fractions of
    all of it. Storage takes only what exceeds the margins of all other units. Any excess over the
    total margin goes to the reference unit, beyond its limit.
    """
    units, island_count = state.grid.units, len(mismatch_mw)
    unit_island = state.topology.island[units.bus]
    is_deficit = mismatch_mw[unit_island] >= 0
    margin_mw = np.maximum(np.where(is_deficit, state.p_max_mw - p_mw, p_mw - state.p_min_mw), 0.0)
    if margin_mw.max() == np.inf:
        margin_mw = np.where(np.isinf(margin_mw), _UNBOUNDED_MW ** (1 + units.reference), margin_mw)
    tiers_mw = [margin_mw]
    if units.storage_indices.size:
        is_storage = ~np.isnan(units.energy_mwh)
        tiers_mw = [margin_mw * ~is_storage, margin_mw * is_storage]
    for tier_mw in tiers_mw:
        total_mw = np.bincount(unit_island, tier_mw, island_count)
        assigned_mw = np.minimum(np.maximum(mismatch_mw, -total_mw), total_mw)
        p_mw = p_mw + tier_mw * (assigned_mw / np.maximum(total_mw, 1 / _UNBOUNDED_MW))[unit_island]
        mismatch_mw = mismatch_mw - assigned_mw
    if mismatch_mw.any():
        reference_units = select_reference_units(state)
        p_mw[reference_units[reference_units >= 0]] += mismatch_mw[reference_units >= 0]
    return p_mw
