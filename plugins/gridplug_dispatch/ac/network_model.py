"""The part of the program that depends only on the topology and the running units."""

import numpy as np

from gridplug import State
from gridplug.common.arrays import Floats, Ints
from gridplug.powerflow.admittance import build_network
from gridplug.powerflow.block_lu import SparsityPattern, analyze_sparsity
from gridplug.powerflow.bus_types import BusTypes
from gridplug_dispatch.ac.program import (
    ANGLE_LIMIT,
    CURRENT_LIMIT,
    FIXED,
    POWER_LIMIT,
    BranchArrays,
)

# Limits are tightened by this fraction, so that the solver's tolerance does not violate them.
LIMIT_MARGIN = 1e-6
PRIMAL_REGULARIZATION, _DUAL_REGULARIZATION = 1e-8, 1e-12


class NetworkModel:
    """Admittances and limits, in per unit of `base_mva`, which is near the mean load of a bus."""

    def __init__(self, state: State, slack: str, previous: "NetworkModel | None") -> None:
        grid, self.bus_types = state.grid, BusTypes(state, slack)
        buses, bus_count, energized = grid.buses, len(grid.buses), self.bus_types.energized
        self.network = network = build_network(state.topology, energized)
        self.pattern: SparsityPattern
        if (
            previous
            and all(map(np.array_equal, previous.network[:2], network[:2]))
            and (len(previous.pattern.order) == bus_count)
        ):
            self.pattern = previous.pattern
        else:
            self.pattern = analyze_sparsity(bus_count, network.from_bus, network.to_bus)
        total_mw = np.abs(grid.loads.p_mw).sum() or np.abs(grid.units.p_mw).sum()
        self.base_mva: float = 3 * total_mw / bus_count or grid.base_mva
        self.branch_indices: Ints = np.flatnonzero(
            state.branch_on & energized[network.from_bus] & (network.from_bus != network.to_bus)
        )
        self.branches = self._build_branch_arrays(state)
        self.series_admittance: Floats = np.abs(self.branches.admittance[:, 1])

        self.shunt = network.y_diagonal.conj() * (grid.base_mva / self.base_mva)
        """The demand of each bus at 1 pu, other than that of loads and of `branches`."""
        np.subtract.at(self.shunt, self.branches.buses, self.branches.admittance[:, ::2])
        loop_admittance = (network.y_ft + network.y_tf) * (network.from_bus == network.to_bus)
        np.add.at(
            self.shunt, network.from_bus, loop_admittance.conj() * grid.base_mva / self.base_mva
        )

        is_live = energized & (buses.node == np.arange(bus_count))
        self.live_buses: Ints = np.flatnonzero(is_live)
        first_keys = 4 * len(grid.branches) + 2 * self.live_buses
        self.limit_keys: Ints = np.concatenate([self._limit_keys, first_keys, first_keys + 1])
        """The branch and voltage limits, as indices that do not depend on the topology."""
        self.key_count = 4 * len(grid.branches) + 2 * bus_count
        self.vm_min_pu, self.vm_max_pu = np.full(bus_count, 0.3), np.full(bus_count, 2.0)
        np.fmax.at(self.vm_min_pu, buses.node, buses.vm_min_pu)
        np.fmin.at(self.vm_max_pu, buses.node, buses.vm_max_pu)
        primal, dual = PRIMAL_REGULARIZATION, -_DUAL_REGULARIZATION
        self.regularization: Floats = np.where(
            is_live[:, None], [primal, primal, dual, dual], [FIXED, FIXED, -FIXED, -FIXED]
        )
        self.angle_buses: Ints = self.bus_types.unit_bus[self.bus_types.angle_units]
        self.regularization[self.angle_buses, 0] = FIXED

        self.controls_voltage = self.bus_types.unit_on & ~np.isnan(state.vm_set_pu)
        self.controls_voltage[self.bus_types.angle_units] = True
        self.regulating_buses: Ints = np.unique(self.bus_types.unit_bus[self.controls_voltage])
        """The buses of the units with `controls_voltage`."""
        remote_bus = grid.units.regulated_bus
        self.regulated_bus: Ints = np.where(
            remote_bus >= 0, buses.node[remote_bus], self.bus_types.unit_bus
        )
        """By unit, the bus to which its voltage set-point applies."""

    def _build_branch_arrays(self, state: State) -> BranchArrays:
        network, pattern, indices = self.network, self.pattern, self.branch_indices
        table, scale = state.grid.branches, state.grid.base_mva / self.base_mva
        is_reversed = (pattern.from_block > pattern.to_block)[indices, None]

        def orient_ends(*columns: np.ndarray) -> np.ndarray:
            """Stack the from-end columns and the to-end columns, first bus first."""
            values = np.column_stack(columns)[indices]
            return np.where(is_reversed, np.roll(values, len(columns) // 2, axis=1), values)

        rating = table.limits_mva[0] * table.allowed_percent / (100 * self.base_mva)
        with np.errstate(divide="ignore", invalid="ignore"):
            flow_limits = orient_ends(rating / table.loading_from, rating / table.loading_to)
        angle_limits = np.radians(orient_ends(table.angle_max_deg, -table.angle_min_deg))
        limits = np.hstack([flow_limits * (1 - LIMIT_MARGIN), angle_limits - LIMIT_MARGIN / 10])
        branch, column = np.nonzero(np.isfinite(limits))
        self.limit_branch: Ints = indices[branch]
        self._limit_keys = 4 * self.limit_branch + column
        flow_type = np.where(table.by_current[self.limit_branch], CURRENT_LIMIT, POWER_LIMIT)
        return BranchArrays(
            orient_ends(network.from_bus, network.to_bus).astype(np.int64),
            np.minimum(pattern.from_block, pattern.to_block)[indices].astype(np.int64),
            orient_ends(network.y_ff, network.y_ft, network.y_tt, network.y_tf).conj() * scale,
            np.searchsorted(branch, np.arange(len(indices) + 1)),
            column % 2,
            np.where(column < 2, flow_type, ANGLE_LIMIT),
            limits[branch, column],
        )
