"""Sparse outage factors for a list of contingencies of branches and units."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from gridplug.common.arrays import Bools, Floats, Ints, sum_by_group
from gridplug.grid.contingencies import Contingency
from gridplug.grid.dc_model import DcModel
from gridplug.grid.model import Grid
from gridplug.grid.screening.kernels import accumulate_outage_transfers

# Below this, the post-contingency network is singular: its reactances cancel.
_MIN_SINGULAR_VALUE = 1e-11
_UNBOUNDED_MW = 1e15


def compute_pickup_weights(grid: Grid, unit_on: Bools) -> Floats:
    """Return the weight of each unit in replacing lost generation: its capacity (equal droop).

    The weight is 0 for a unit that is off, renewable or not dispatchable. A unit without an upper
    limit has a weight that dominates all others.
    """
    units = grid.units
    has_governor = unit_on & units.dispatchable & ~units.renewable
    return np.where(has_governor, np.clip(units.p_max_mw, 0.0, _UNBOUNDED_MW), 0.0)


class OutageFactors:
    """The linear effect of each contingency on the branch flows.

    A contingency has one *term* for each outaged element: the pre-contingency MW of that branch or
    unit. A post-contingency flow is the base flow plus a factor times each term. The factor matrix
    is not stored: each branch's factors cost one sparse solve.
    """

    def __init__(
        self, grid: Grid, dc: DcModel, contingencies: Sequence[Contingency], pickup: Floats
    ) -> None:
        self.dc, self.contingencies, self.pickup = dc, contingencies, pickup
        self._unit_bus, self._is_unbounded_slack = grid.units.bus, grid.units.is_unbounded_slack
        self._has_injection = grid.buses.shunt_mw != 0
        self._has_injection[grid.units.bus] = self._has_injection[grid.loads.bus] = True
        # The virtual bus `bus_count + i` represents the governor response of island i.
        self._governor_weights = csr_array(
            (pickup, (dc.island[self._unit_bus], self._unit_bus)),
            shape=(len(dc.reference), dc.bus_count),
        )

        self.splitting: list[int] = []
        """The indices of the excluded contingencies. They split an island, leave no unit to
        replace the lost output, or remove a fixed-angle slack."""
        closed, is_bridge = dc.branch_on.tolist(), dc.bridges.tolist()
        elements: list[int] = []
        starts = [0]
        single_branch_terms: list[int] = []
        triplets: list[tuple[Ints, Ints, Floats]] = []
        for index, (_, branches, units) in enumerate(contingencies):
            outaged_branches = [branch for branch in dict.fromkeys(branches) if closed[branch]]
            if len(outaged_branches) == 1 and not units:
                (branch,) = outaged_branches
                if is_bridge[branch] or abs(1 - dc.self_ptdf[branch]) < _MIN_SINGULAR_VALUE:
                    self.splitting.append(index)
                else:
                    single_branch_terms.append(len(elements))
                    elements.append(branch)
            elif outaged_branches or units:
                equivalent = self._build_equivalent(outaged_branches, list(dict.fromkeys(units)))
                if equivalent is None:
                    self.splitting.append(index)
                else:
                    term_elements, injections = equivalent
                    buses, terms = np.nonzero(injections)
                    triplets.append((terms + len(elements), buses, injections[buses, terms]))
                    elements += term_elements
            starts.append(len(elements))

        self.term_starts: Ints = np.array(starts, np.int64)
        """Contingency `c` has the terms from `starts[c]` to `starts[c + 1]`."""
        self.term_elements: Ints = np.array(elements, np.int64)
        """The branch index of each term, or its unit index plus the number of branches."""
        self.has_units = bool((self.term_elements >= dc.branch_count).any())
        self._term_outage = np.repeat(np.arange(len(contingencies)), np.diff(self.term_starts))

        terms = np.array(single_branch_terms, np.int64)
        indices = self.term_elements[terms]
        gain = 1 / (1 - dc.self_ptdf[indices])
        triplets += [(terms, dc.from_bus[indices], gain), (terms, dc.to_bus[indices], -gain)]
        terms, buses, values = (np.concatenate(arrays) for arrays in zip(*triplets, strict=True))
        column_count = dc.bus_count + len(dc.reference) * self.has_units
        self._injections = csr_array((values, (terms, buses)), shape=(len(elements), column_count))

    def _build_equivalent(
        self, branches: list[int], units: list[int]
    ) -> tuple[list[int], Floats] | None:
        """Model the outage of `branches` and `units` as injections in the base network.

        Returns the element of each term and the injections per MW of it, with shape
        (buses + islands, terms), or None if the contingency must be excluded.
        """
        dc, unit_bus = self.dc, self._unit_bus
        if branches and (disconnected_buses := dc.cut_off(branches)).size:
            if self._has_injection[disconnected_buses].any():
                return None
            branches = self._exclude_stub_branches(branches)
        injections = np.zeros((dc.bus_count + len(dc.reference), len(branches) + len(units)))
        unit_island = dc.island[unit_bus]
        for term, unit in enumerate(units, len(branches)):
            responds = unit_island == unit_island[unit]
            lost_units = [other for other in units if responds[other]]
            responds[lost_units] = False
            total_weight, lost_weights = self.pickup[responds].sum(), self.pickup[lost_units]
            if total_weight <= 0 or (
                dc.node[unit_bus[unit]] in dc.fixed_angle_buses and self._is_unbounded_slack[unit]
            ):
                return None
            if lost_weights.sum() > total_weight:  # subtraction would cause cancellation error
                np.add.at(injections[:, term], unit_bus, self.pickup * responds / total_weight)
            else:
                injections[dc.bus_count + unit_island[unit], term] = 1 / total_weight
                np.add.at(injections[:, term], unit_bus[lost_units], -lost_weights / total_weight)
            injections[unit_bus[unit], term] -= 1.0
        if branches:
            # Opening a branch is equivalent to a transfer between its ends that equals its flow.
            incidence, ptdf = dc.build_incidence(branches), dc.ptdf(branches)
            coupling = np.eye(len(branches)) - ptdf @ incidence
            if np.linalg.svd(coupling, compute_uv=False)[-1] < _MIN_SINGULAR_VALUE:
                return None
            flows = np.hstack([ptdf, ptdf @ self._governor_weights.T]) @ injections
            flows[:, : len(branches)] = np.eye(len(branches))
            injections[: dc.bus_count] += incidence @ np.linalg.solve(coupling, flows)
        return branches + [dc.branch_count + unit for unit in units], injections

    def _exclude_stub_branches(self, branches: list[int]) -> list[int]:
        """Return `branches` without one branch to each passive component, such as a star point.

        That branch stays closed with zero flow, so the flows are equal and the network connected.
        """
        component, outaged_branches = self.dc.label_islands_after_outage(branches), []
        for branch in branches:
            from_component = component[self.dc.from_bus[branch]]
            to_component = component[self.dc.to_bus[branch]]
            if from_component == to_component:
                outaged_branches.append(branch)
            component[component == from_component] = to_component
        return outaged_branches

    def get_terms_mw(self, flows_mw: Floats, p_mw: Floats | None = None) -> Floats:
        """Return the value of each term. `p_mw` is required if a contingency includes a unit."""
        if self.has_units:
            if p_mw is None:
                raise ValueError("p_mw is required because a contingency includes a unit")
            flows_mw = np.concatenate([flows_mw, p_mw], axis=-1)
        return flows_mw.take(self.term_elements, -1)

    def compute_factors(self, branches: Ints) -> Floats:
        """Return the flow change per MW of each term, (terms, `branches`), which are distinct."""
        factors = self._injections @ self._compute_extended_ptdf(branches)
        for term in np.flatnonzero(np.isin(self.term_elements, branches, kind="table")):
            outage, column = (
                self._term_outage[term],
                np.argmax(branches == self.term_elements[term]),
            )
            factors[self.term_starts[outage] : self.term_starts[outage + 1], column] = 0.0
            factors[term, column] = -1.0
        return factors

    def flows_after(self, outage: int, flows_mw: Floats, p_mw: Floats | None = None) -> Floats:
        """Return the flow of each branch in MW after the contingency with index `outage`.

        `flows_mw` and `p_mw` are the base-case flows and unit outputs; `p_mw` is required if any
        contingency includes a unit. Raises `ValueError` if `outage` is in `splitting`.
        """
        if outage in self.splitting:
            raise ValueError(f"{self.contingencies[outage].name} splits the grid")
        (start, end), bus_count = self.term_starts[outage : outage + 2], self.dc.bus_count
        # Slicing the sparse array through SciPy would take several times as long as the solve.
        injections, indptr = self._injections, self._injections.indptr[start : end + 1]
        entries = slice(indptr[0], indptr[-1])
        terms_mw = self.get_terms_mw(flows_mw, p_mw)[start:end].repeat(np.diff(indptr))
        change_mw = sum_by_group(
            injections.indices[entries], injections.data[entries] * terms_mw, injections.shape[1]
        )
        if self.has_units:
            change_mw = change_mw[:bus_count] + change_mw[bus_count:] @ self._governor_weights
        post_mw = flows_mw + self.dc.flow_changes_mw(change_mw)
        post_mw[list(self.contingencies[outage].branches)] = 0.0
        return post_mw

    def sensitivities(self, branches: Ints, outages: Ints) -> tuple[Floats, Floats, Floats]:
        """Return `(per_bus, per_unit, offset_mw)` for each pair of `branches` and `outages`.

        The flow on `branches[i]` after `outages[i]` (negative for the base case), which must not
        open it, is `per_bus[i] @ injection_mw + per_unit[i] @ p_mw + offset_mw[i]`. `per_unit`
        has no columns unless a contingency includes a unit.
        """
        dc, injections = self.dc, self._injections
        ptdf = self._compute_extended_ptdf(branches)
        transfers = np.zeros((dc.bus_count, len(branches)))
        per_unit = np.zeros((len(branches), len(self.pickup) * self.has_units))
        offset_mw = accumulate_outage_transfers(
            ptdf,
            branches,
            np.maximum(outages, -1),
            self.term_starts,
            self.term_elements,
            injections.indptr,
            injections.indices,
            injections.data,
            dc.from_bus,
            dc.to_bus,
            dc.mw_per_rad,
            dc.flow_offset_mw,
            transfers,
            per_unit,
        )
        return (ptdf[: dc.bus_count] + dc.solve_susceptance(transfers)).T, per_unit, offset_mw

    def _compute_extended_ptdf(self, branches: Ints) -> Floats:
        """Return the transposed PTDF, with rows for the virtual governor buses if `has_units`."""
        ptdf = np.ascontiguousarray(self.dc.ptdf(branches).T)
        return np.vstack([ptdf, self._governor_weights @ ptdf]) if self.has_units else ptdf
