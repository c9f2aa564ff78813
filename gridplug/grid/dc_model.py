"""The DC model of one switching state: sparse factorization, flows and sensitivities."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csc_array
from scipy.sparse.linalg import splu

from gridplug.common.arrays import Bools, Floats, Ints, set_read_only, sum_by_group
from gridplug.errors import InputError
from gridplug.grid.graph import find_bridges, label_components
from gridplug.grid.tables import Branches, Buses
from gridplug.grid.triangular_solve import (
    as_contiguous_float,
    flatten_factors,
    solve_angles,
    solve_flows,
)

# Replaces a zero reactance, so that the flow of a bus tie is still defined.
_MIN_REACTANCE_PU = 1e-6
_BLOCK_SIZE = 64

FixedAngles = tuple[tuple[int, float], ...]
"""Pairs of a bus and its angle in radians. Each such bus absorbs any power that flows to it."""


class DcModel:
    """Lossless DC flows, as MATPOWER defines them. `topology.dc` returns a shared instance.

    Injections have shape (..., buses), so a 2-D array is a batch of cases. The `reference` bus of
    an island absorbs the sum of its injections.
    """

    def __init__(
        self,
        buses: Buses,
        branches: Branches,
        base_mva: float,
        branch_on: Bools,
        island: Ints,
        fixed_angles: FixedAngles = (),
    ) -> None:
        node = buses.node
        self.bus_count, self.branch_count = len(node), len(branches)
        self.node, self.island, self.branch_on = node, island, branch_on
        self.from_bus, self.to_bus = node[branches.from_bus], node[branches.to_bus]
        x_pu = np.where(np.abs(branches.x_pu) < _MIN_REACTANCE_PU, _MIN_REACTANCE_PU, branches.x_pu)
        self.mw_per_rad: Floats = np.where(branch_on, base_mva / (x_pu * branches.tap), 0.0)
        """The susceptance of each branch: 0 if it is open."""
        self.reference: Ints = node[np.unique(island, return_index=True)[1]]
        """The reference bus of each island. Its angle is 0 unless `fixed_angles` sets it."""
        self.fixed_angle_buses: Ints = np.array([bus for bus, _ in fixed_angles], np.int64)
        self.reference[island[self.fixed_angle_buses]] = self.fixed_angle_buses
        self.secondary_slack_buses: Ints = np.setdiff1d(self.fixed_angle_buses, self.reference)
        """The secondary slack buses: the `fixed_angle_buses` that are not a `reference`."""
        grounded_buses = np.concatenate([self.reference, self.secondary_slack_buses])
        # Fixed-angle buses are connected through the external grid, so graph searches merge them.
        self._graph_node = np.where(
            np.isin(node, self.fixed_angle_buses), self.reference[island], node
        )

        self.lu = self._factorize_susceptance(grounded_buses)
        """The SuperLU object, in which grounded and fused buses have identity rows."""
        self.factors = flatten_factors(self.lu, node, grounded_buses)
        """The factors in the form that numba kernels use."""
        self._end_positions = self.factors.positions[1][np.stack([self.from_bus, self.to_bus])]

        self._shift_mw = self.mw_per_rad * np.radians(branches.shift_deg)
        self._angle_offset_rad = self.solve_susceptance(self._sum_outflows_mw(self._shift_mw))
        for bus, angle_rad in fixed_angles:
            self._angle_offset_rad += angle_rad * self._compute_angle_sensitivity(bus)
        self.flow_offset_mw: Floats = self.compute_flows_from_angles(self._angle_offset_rad)
        """The flows at zero injection, caused by phase shifters and fixed angles."""

    def _sum_outflows_mw(self, flows_mw: Floats) -> Floats:
        outflow_mw = sum_by_group(self.from_bus, flows_mw, self.bus_count)
        return outflow_mw - sum_by_group(self.to_bus, flows_mw, self.bus_count)

    def _compute_angle_sensitivity(self, fixed_angle_bus: int) -> Floats:
        """Return the derivative of each bus angle by the angle of `fixed_angle_bus`."""
        indicator = (self.node == fixed_angle_bus) * 1.0
        flows_mw = self.mw_per_rad * (indicator[self.from_bus] - indicator[self.to_bus])
        return indicator - self.solve_susceptance(self._sum_outflows_mw(flows_mw))

    @cached_property
    def secondary_slack_surplus(self) -> tuple[Floats, Floats]:
        """`(per_bus, offset_mw)`: secondary slacks absorb `per_bus @ injection_mw + offset_mw`."""
        per_bus = np.array(
            [self._compute_angle_sensitivity(bus) for bus in self.secondary_slack_buses]
        )
        offset_mw = -self._sum_outflows_mw(self.flow_offset_mw)[self.secondary_slack_buses]
        return per_bus.reshape(-1, self.bus_count), offset_mw

    def _factorize_susceptance(self, grounded_buses: Ints) -> Any:
        i, j, b = self.from_bus, self.to_bus, self.mw_per_rad
        is_free = self.node == np.arange(self.bus_count)
        is_free[grounded_buses] = False
        identity_rows = np.flatnonzero(~is_free)
        rows, columns = np.concatenate([i, j, i, j]), np.concatenate([i, j, j, i])
        selected = is_free[rows] & is_free[columns] & np.tile(self.branch_on, 4)
        values = np.concatenate([b, b, -b, -b])[selected]
        values = np.concatenate([values, np.ones(len(identity_rows))])
        rows, columns = (
            np.concatenate([axis[selected], identity_rows]) for axis in (rows, columns)
        )
        try:
            return splu(
                csc_array((values, (rows, columns)), shape=(self.bus_count, self.bus_count)),
                permc_spec="MMD_AT_PLUS_A",
                diag_pivot_thresh=0.01,
                relax=1,
                options={"SymmetricMode": True},
            )
        except RuntimeError:
            raise InputError(
                "The DC susceptance matrix is singular: negative reactances cancel the others "
                "in a loop."
            ) from None

    def solve_susceptance(self, rhs_mw: Floats) -> Floats:
        """Return the angles in radians for `rhs_mw` of shape (buses, ...), without offsets."""
        columns = as_contiguous_float(rhs_mw).reshape(self.bus_count, *(rhs_mw.shape[1:] or (1,)))
        return solve_angles(*self.factors, columns).reshape(rhs_mw.shape)

    def angles_rad(self, injection_mw: Floats) -> Floats:
        """Return the bus angles in radians for `injection_mw`. Both have shape (..., buses)."""
        return self.solve_susceptance(injection_mw.T).T + self._angle_offset_rad

    def compute_flows_from_angles(self, angles_rad: Floats) -> Floats:
        """Return the MW into each from end, for `angles_rad` of shape (..., buses)."""
        difference_rad = angles_rad.take(self.from_bus, -1) - angles_rad.take(self.to_bus, -1)
        return self.mw_per_rad * difference_rad - self._shift_mw

    def flows_mw(self, injection_mw: Floats) -> Floats:
        """Return the MW into the from end of each branch, shape (..., branches): 0 if it is open.

        `injection_mw` has shape (..., buses).
        """
        if injection_mw.shape[-1] != self.bus_count:
            raise ValueError(
                f"injection_mw has {injection_mw.shape[-1]} injections for {self.bus_count} buses"
            )
        cases_mw = as_contiguous_float(injection_mw).reshape(-1, self.bus_count)
        flows_mw = solve_flows(
            *self.factors, self._end_positions, self.mw_per_rad, self.flow_offset_mw, cases_mw
        )
        return flows_mw.reshape(*injection_mw.shape[:-1], self.branch_count)

    def flow_changes_mw(self, change_mw: Floats) -> Floats:
        """Return the change of each flow for the injection change `change_mw`, (..., buses)."""
        return self.flows_mw(change_mw) - self.flow_offset_mw

    def build_incidence(self, branches: Sequence[int] | Ints) -> Floats:
        """Return the dense incidence matrix, (buses, `branches`): 1 at from, -1 at to buses."""
        indices = np.asarray(branches, np.int64)
        incidence = np.zeros((self.bus_count, len(indices)))
        incidence[self.from_bus[indices], np.arange(len(indices))] = 1.0
        incidence[self.to_bus[indices], np.arange(len(indices))] -= 1.0
        return incidence

    def ptdf(self, branches: Sequence[int] | Ints) -> Floats:
        """Return the power transfer distribution factors, shape (`branches`, buses).

        Each is the MW on a branch for 1 MW transferred from a bus to its island's `reference`.
        """
        indices = np.asarray(branches, np.int64)
        factors = self.solve_susceptance(self.build_incidence(indices))
        factors *= self.mw_per_rad[indices]
        return factors.T

    def lodf(self, branches: Sequence[int] | Ints) -> Floats:
        """Return the line outage distribution factors, shape (all branches, `branches`).

        After the closed `branches` open together, the flows are
        `flows_mw + lodf(branches) @ flows_mw[branches]`. Raises `ValueError` if an island splits.
        """
        indices = np.asarray(branches, np.int64)
        if self.bridges[indices].any() or (len(indices) > 1 and self.cut_off(indices).size):
            raise ValueError(f"opening the branches {indices.tolist()} splits the grid")
        transfer_factors = self.flow_changes_mw(self.build_incidence(indices).T).T
        factors = transfer_factors @ np.linalg.inv(np.eye(len(indices)) - transfer_factors[indices])
        factors[indices] = -np.eye(len(indices))
        return factors

    @cached_property
    def self_ptdf(self) -> Floats:
        """The fraction of a transfer between each branch's ends that flows on that branch."""
        rad_per_mw = np.zeros(self.branch_count)
        for start in range(0, self.branch_count, _BLOCK_SIZE):
            block = np.arange(start, min(start + _BLOCK_SIZE, self.branch_count))
            angles_rad, columns = self.solve_susceptance(self.build_incidence(block)), block - start
            from_rad = angles_rad[self.from_bus[block], columns]
            rad_per_mw[block] = from_rad - angles_rad[self.to_bus[block], columns]
        return set_read_only(rad_per_mw * self.mw_per_rad)

    @cached_property
    def bridges(self) -> Bools:
        """Whether opening each branch alone splits its island."""
        from_node, to_node = self._graph_node[self.from_bus], self._graph_node[self.to_bus]
        return set_read_only(find_bridges(self.bus_count, from_node, to_node, self.branch_on))

    def label_islands_after_outage(self, branches: Sequence[int] | Ints) -> Ints:
        """Return the island of each bus after `branches` also open."""
        closed = self.branch_on.copy()
        closed[np.asarray(branches, np.int64)] = False
        return label_components(self._graph_node, self.from_bus[closed], self.to_bus[closed])

    def cut_off(self, branches: Sequence[int] | Ints) -> Ints:
        """Return the buses that opening `branches` separates from their island's largest part."""
        component = self.label_islands_after_outage(branches)
        largest_component = np.empty(len(self.reference), np.int64)
        order = np.lexsort((-component, np.bincount(component)[component]))
        largest_component[self.island[order]] = component[order]
        return np.flatnonzero(component != largest_component[self.island])
