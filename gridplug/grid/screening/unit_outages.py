"""DC flows after the outage of units, whose output is replaced within the other units' limits."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gridplug.common.arrays import Bools, Floats, Ints
from gridplug.grid.screening.outage_factors import OutageFactors


class Pickup(NamedTuple):
    """The governor response to each loss of `UnitOutages`. Matrices are losses by units."""

    change_mw: Floats
    saturated: Bools
    """Whether a responding unit ends at its limit."""
    limit_mw: Floats
    """The limit that each unit moves towards."""
    direction: Floats
    """1 if the responding units increase their output, and -1 after the loss of a consumer."""
    deficit_mw: Floats
    """The lost power that exceeds the total margin. `change_mw` assigns it beyond the limits."""


class UnitOutages:
    """The contingencies that include a unit. Each has one *loss* for each island that it affects.

    Units respond in proportion to their weights. The remainder of a unit that reaches its limit
    goes to the others, so post-contingency flows are piecewise linear in the outputs.
    """

    def __init__(self, outages: OutageFactors, unit_bus: Ints) -> None:
        self._outages, self._unit_bus = outages, unit_bus
        unit_island, unit_count = outages.dc.island[unit_bus], len(unit_bus)
        has_terms = np.diff(outages.term_starts) > 0
        self._has_units = has_terms & [bool(entry.units) for entry in outages.contingencies]
        self.outage_indices: Ints = np.flatnonzero(self._has_units)
        self.term_indices: Ints = np.flatnonzero(
            self._has_units.repeat(np.diff(outages.term_starts))
        )
        losses = [
            (index, island)
            for index in self.outage_indices.tolist()
            for island in np.unique(unit_island[list(outages.contingencies[index].units)])
        ]
        self.loss_outage, self._loss_island = np.array(losses, np.int64).T
        in_island = unit_island == self._loss_island[:, None]
        self.lost: Bools = np.zeros((len(losses), unit_count), bool)
        for loss, index in enumerate(self.loss_outage):
            self.lost[loss, list(outages.contingencies[index].units)] = True
        self.lost &= in_island
        self.weights: Floats = outages.pickup * (in_island & ~self.lost)
        self._first_losses = np.searchsorted(self.loss_outage, self.outage_indices)
        self._unit_to_bus = csr_array(
            (np.ones(unit_count), (unit_bus, np.arange(unit_count))),
            shape=(outages.dc.bus_count, unit_count),
        )

    def select_unit_outages(self, outages: Ints) -> Bools:
        """Return whether each of `outages`, which is negative for the base case, has a unit."""
        return (outages >= 0) & self._has_units[np.maximum(outages, 0)]

    def compute_pickup(self, p_mw: Floats, p_min_mw: Floats, p_max_mw: Floats) -> Pickup:
        """Return the response to each loss from the outputs `p_mw`."""
        lost_mw = self.lost @ p_mw
        direction, required_mw = np.where(lost_mw < 0, -1.0, 1.0), np.abs(lost_mw)
        limit_mw = np.where(lost_mw[:, None] < 0, p_min_mw, p_max_mw)
        responds = self.weights > 0
        margin_mw = np.where(responds, np.maximum(direction[:, None] * (limit_mw - p_mw), 0.0), 0.0)
        saturated = responds & (margin_mw == 0)
        while True:
            saturated_mw = np.where(saturated, margin_mw, 0.0)
            remaining_mw = required_mw - saturated_mw.sum(axis=1)
            response_mw = saturated_mw + remaining_mw[:, None] * self._compute_fractions(saturated)
            newly_saturated = (response_mw > margin_mw) & ~saturated
            if not newly_saturated.any():
                break
            saturated |= newly_saturated
        change_mw = direction[:, None] * response_mw - self.lost * p_mw
        deficit_mw = np.maximum(required_mw - margin_mw.sum(axis=1), 0.0)
        return Pickup(change_mw, saturated, limit_mw, direction, deficit_mw)

    def compute_post_flows_mw(self, flows_mw: Floats, pickup: Pickup) -> Floats:
        """Return the flows after each of `outage_indices`, as contingencies by branches."""
        outages = self._outages
        change_mw = np.add.reduceat(pickup.change_mw, self._first_losses)
        post_mw = flows_mw + outages.dc.flow_changes_mw((self._unit_to_bus @ change_mw.T).T)
        no_output_mw = np.zeros(len(self._unit_bus))  # the unit terms are already applied
        for position, index in enumerate(self.outage_indices.tolist()):
            if outages.contingencies[index].branches:
                post_mw[position] = outages.flows_after(index, post_mw[position], no_output_mw)
        return post_mw

    def linearize_flows(
        self, branches: Ints, outages: Ints, pickup: Pickup
    ) -> tuple[Floats, Floats, Floats]:
        """Like `OutageFactors.sensitivities`, valid while the units of `pickup` stay saturated."""
        per_bus, _, offset_mw = self._outages.sensitivities(branches, outages)
        dc, fractions = self._outages.dc, self._compute_fractions(pickup.saturated)
        per_unit = np.zeros((len(branches), len(self._unit_bus)))
        for pair, (branch, outage) in enumerate(zip(branches, outages, strict=True)):
            in_island = self._loss_island == dc.island[dc.from_bus[branch]]
            for loss in np.flatnonzero((self.loss_outage == outage) & in_island):
                factors, saturated = per_bus[pair, self._unit_bus], pickup.saturated[loss]
                transfer_factors = fractions[loss] @ factors - factors
                per_unit[pair] = transfer_factors * (self.lost[loss] | saturated)
                offset_mw[pair] -= transfer_factors[saturated] @ pickup.limit_mw[loss, saturated]
        return per_bus, per_unit, offset_mw

    def _compute_fractions(self, saturated: Bools) -> Floats:
        """Return each unit's fraction of a further MW. If all are saturated, all participate."""
        weights = np.where(saturated, 0.0, self.weights)
        weights = np.where(weights.any(axis=1, keepdims=True), weights, self.weights)
        return weights / weights.sum(axis=1, keepdims=True)
