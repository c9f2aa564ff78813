"""Compiled DC flows with additional branches opened on top of an existing factorization.

The susceptance matrix is never refactorized. Each opened branch pushes one column of line outage
distribution factors (LODF) on a stack, and `depth` is the number of columns in effect. A bridge
pushes none: its flow is zero once the islands on both sides are balanced.
"""

from typing import NamedTuple

import numpy as np

from gridplug.common.arrays import Bools, Floats, Ints
from gridplug.common.jit import compile_nonallocating
from gridplug.grid.dc_model import DcModel
from gridplug.grid.graph import label_components_into
from gridplug.grid.triangular_solve import TriangularFactors, substitute_vector

# The self-PTDF of a bridge is 1. Within this distance of 1, a graph search decides.
_BRIDGE_PTDF_TOLERANCE = 1e-3


class IncrementalNetwork(NamedTuple):
    """A `DcModel` as arrays for kernels. The fields from `work` onward are mutable."""

    from_bus: Ints
    to_bus: Ints
    mw_per_rad: Floats
    flow_offset_mw: Floats
    """Flows at zero injection, caused by phase shifters."""
    factors: TriangularFactors
    work: Floats
    """Scratch vector of the triangular solve."""
    closed: Bools
    """Branch status. `open_branch` clears an entry, and the caller restores it."""
    island: Ints
    """Island of each bus, as of the last call of `label_islands`."""
    energized: Bools
    """Whether each bus is energized. Written only by the caller, which defines the criterion."""
    opened_branches: Ints
    """Branch index of each stack level."""
    lodf: Floats
    """Shape (stack levels, branches)."""

    def reserve_depth(self, max_depth: int) -> "IncrementalNetwork":
        """Return a network with at least `max_depth` stack levels. A larger stack starts empty."""
        if max_depth <= len(self.opened_branches):
            return self
        return self._replace(
            opened_branches=np.zeros(max_depth, np.int64),
            lodf=np.zeros((max_depth, len(self.closed))),
        )


def build_incremental_network(dc: DcModel, max_depth: int) -> IncrementalNetwork:
    """Return a network that shares the factors of `dc` and has `max_depth` stack levels."""
    bus_count, branch_count = len(dc.node), len(dc.branch_on)
    return IncrementalNetwork(
        from_bus=dc.from_bus.astype(np.int64),
        to_bus=dc.to_bus.astype(np.int64),
        mw_per_rad=dc.mw_per_rad.copy(),
        flow_offset_mw=dc.flows_mw(np.zeros(bus_count)),
        factors=dc.factors,
        work=np.zeros(bus_count + 1),
        closed=dc.branch_on.copy(),
        island=np.zeros(bus_count, np.int64),
        energized=np.ones(bus_count, bool),
        opened_branches=np.zeros(max_depth, np.int64),
        lodf=np.zeros((max_depth, branch_count)),
    )


@compile_nonallocating
def compute_flows_into(
    flows_mw: Floats,
    injection_mw: Floats,
    network: IncrementalNetwork,
    depth: int,
    offset_scale: float,
) -> None:
    """Write the branch flows for the bus injections `injection_mw` to `flows_mw`.

    `offset_scale` multiplies `network.flow_offset_mw`: 1 gives flows, and 0 gives flow changes.
    """
    work, positions, lodf = network.work, network.factors.positions, network.lodf
    from_bus, to_bus = network.from_bus, network.to_bus
    for position in range(len(work)):
        work[position] = 0.0
    for bus in range(positions.shape[1]):
        work[positions[0, bus]] += injection_mw[bus]
    substitute_vector(network.factors, work)
    for branch in range(len(flows_mw)):
        difference_rad = work[positions[1, from_bus[branch]]] - work[positions[1, to_bus[branch]]]
        offset_mw = offset_scale * network.flow_offset_mw[branch]
        flows_mw[branch] = network.mw_per_rad[branch] * difference_rad + offset_mw
    for level in range(depth):
        outaged_flow_mw = flows_mw[network.opened_branches[level]]
        for branch in range(len(flows_mw)):
            flows_mw[branch] += lodf[level, branch] * outaged_flow_mw


@compile_nonallocating
def compute_sensitivities_into(
    by_bus: Floats, weights: Floats, network: IncrementalNetwork, depth: int
) -> None:
    """Write the gradient of `weights @ flows` by bus injection to `by_bus`, and zero `weights`."""
    work, positions = network.work, network.factors.positions
    for level in range(depth - 1, -1, -1):
        total = 0.0
        for branch in range(len(weights)):
            if weights[branch] != 0:
                total += network.lodf[level, branch] * weights[branch]
        weights[network.opened_branches[level]] += total
    for position in range(len(work)):
        work[position] = 0.0
    for branch in range(len(weights)):
        if weights[branch] != 0:
            scaled_weight = weights[branch] * network.mw_per_rad[branch]
            work[positions[0, network.from_bus[branch]]] += scaled_weight
            work[positions[0, network.to_bus[branch]]] -= scaled_weight
            weights[branch] = 0.0
    substitute_vector(network.factors, work)  # the matrix is symmetric
    for bus in range(positions.shape[1]):
        by_bus[bus] = work[positions[1, bus]]


@compile_nonallocating
def label_islands(network: IncrementalNetwork) -> int:
    """Update `network.island` from `network.closed` and return the island count."""
    return label_components_into(network.island, network.from_bus, network.to_bus, network.closed)


@compile_nonallocating
def open_branch(network: IncrementalNetwork, branch: int, depth: int, scratch: Floats) -> int:
    """Open the closed `branch` and return the new depth, which is unchanged for a bridge.

    `scratch` has one entry per bus. `depth` must be less than the number of stack levels.
    """
    network.closed[branch] = False
    from_bus, to_bus, lodf = network.from_bus[branch], network.to_bus[branch], network.lodf[depth]
    for bus in range(len(scratch)):
        scratch[bus] = (bus == from_bus) - (bus == to_bus)
    compute_flows_into(lodf, scratch, network, depth, 0.0)
    denominator = 1 - lodf[branch]
    if abs(denominator) < _BRIDGE_PTDF_TOLERANCE:
        label_islands(network)
        if network.island[from_bus] != network.island[to_bus]:
            return depth
    scale = 1 / denominator if denominator != 0 else np.nan
    for monitored in range(len(lodf)):
        lodf[monitored] *= scale
    lodf[branch], network.opened_branches[depth] = -1.0, branch
    return depth + 1
