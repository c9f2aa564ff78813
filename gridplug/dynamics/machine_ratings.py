"""MVA ratings of units for which the power-flow case has none."""

from typing import NamedTuple

import numpy as np

from gridplug.common.arrays import Bools, Floats
from gridplug.grid import State

POWER_FACTOR = 0.9
_MAX_ABSORBED_Q_PU = 0.4
"""A typical machine that absorbs much more reactive power loses synchronism."""
_UNBOUNDED_MVAR = 1000.0


class MachineRatings(NamedTuple):
    """Arrays by unit."""

    sn_mva: Floats
    is_explicit: Bools
    """Whether `sn_mva` is from the case, as opposed to estimated."""
    q_mvar: Floats
    """The initial reactive output."""


def compute_machine_ratings(state: State, synchronous: Bools) -> MachineRatings:
    """Return the rating and the initial reactive output of each unit in a solved `state`.

    A power flow may assign all reactive power of a bus to its smallest unit. It is reallocated
    among the machines of that bus in proportion to rating, which leaves the injection unchanged.
    """
    units = state.grid.units
    p_mw, is_bounded = np.abs(state.p_mw), np.isfinite(units.p_max_mw)
    # An unbounded unit represents an external system that is larger than the modeled one.
    external_mw = 2 * np.maximum(np.abs(state.load_mw).sum(), p_mw)
    unbounded_mw = np.where(synchronous | units.reference, external_mw, p_mw)
    capacity_mw = np.where(is_bounded, np.abs(units.p_max_mw), unbounded_mw)
    can_charge = ~synchronous & np.isfinite(units.p_min_mw)
    capacity_mw = np.maximum(capacity_mw, np.where(can_charge, -units.p_min_mw, 0.0))
    q_limits_mvar = np.abs([units.q_min_mvar, units.q_max_mvar])
    max_q_mvar = np.where(q_limits_mvar < _UNBOUNDED_MVAR, q_limits_mvar, 0.0).max(axis=0)
    condenser_mva = max_q_mvar * (capacity_mw == 0)
    estimated_mva = np.maximum(capacity_mw / POWER_FACTOR, np.maximum(condenser_mva, 1e-3))

    # Many files use the system base as a placeholder for every unit's rating.
    is_plausible = units.sn_mva >= 0.8 * np.maximum(capacity_mw * is_bounded, p_mw)
    is_explicit = (units.sn_mva > 0) & (is_plausible | ~np.isnan(units.inertia_s))

    sn_mva = np.where(is_explicit, units.sn_mva, estimated_mva)
    is_machine = state.unit_on & synchronous
    bus_mvar = np.bincount(units.bus, np.where(is_machine, state.q_mvar, 0.0))[units.bus]
    bus_mva = np.bincount(units.bus, sn_mva * is_machine)[units.bus]
    q_mvar = np.divide(bus_mvar * sn_mva, bus_mva, np.nan_to_num(state.q_mvar), where=is_machine)

    required_mva = np.maximum(np.hypot(p_mw, q_mvar), -q_mvar * synchronous / _MAX_ABSORBED_Q_PU)
    sn_mva = np.where(is_explicit, sn_mva, np.maximum(sn_mva, required_mva))
    return MachineRatings(sn_mva, is_explicit, q_mvar)
