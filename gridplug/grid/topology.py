"""The islands and DC model of one switching state, and the cache that shares them."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from gridplug.common.arrays import Bools, Floats, Ints, ReadOnly, set_read_only
from gridplug.grid.tables import Branches, Buses

if TYPE_CHECKING:
    from gridplug.grid.dc_model import DcModel, FixedAngles

_MAX_CACHED_TOPOLOGIES = 4


@dataclass(frozen=True, eq=False, repr=False)
class Topology(ReadOnly):
    """One switching state. `state.topology` and `grid.get_topology` return shared instances."""

    buses: Buses
    branches: Branches
    base_mva: float
    branch_on: Bools

    @cached_property
    def island(self) -> Ints:
        """The island of each bus, numbered from 0. An isolated bus is a separate island."""
        from gridplug.grid.graph import label_components  # loads numba

        branches, on = self.branches, self.branch_on
        return set_read_only(
            label_components(self.buses.node, branches.from_bus[on], branches.to_bus[on])
        )

    @cached_property
    def n_islands(self) -> int:
        """The number of islands."""
        return int(self.island.max()) + 1

    def find_connected_buses(self, source_buses: Ints) -> Bools:
        """Return whether each bus is in the same island as one of `source_buses`."""
        has_source = np.zeros(self.n_islands, bool)
        has_source[self.island[source_buses]] = True
        return has_source[self.island]

    @cached_property
    def dc(self) -> "DcModel":
        """The factorized DC model, with one reference bus in each island."""
        return self.get_dc_model(())

    def get_dc_model(self, fixed_angles: "FixedAngles") -> "DcModel":
        """Return the shared DC model with `fixed_angles`, from `select_fixed_angles`."""
        if fixed_angles not in self._dc_models:
            from gridplug.grid.dc_model import DcModel  # loads SciPy and numba

            self._dc_models[fixed_angles] = DcModel(
                self.buses, self.branches, self.base_mva, self.branch_on, self.island, fixed_angles
            )
        return self._dc_models[fixed_angles]

    def select_fixed_angles(self, slack_buses: Ints, angles_rad: Floats) -> "FixedAngles":
        """Return the node and angle of each of `slack_buses` whose island has several such nodes.

        In those islands the angles, not the set-points, determine the slack outputs. If a node
        occurs more than once, its first entry of `angles_rad` applies.
        """
        nodes, first_indices = np.unique(self.buses.node[slack_buses], return_index=True)
        islands = self.island[nodes]
        selected = np.bincount(islands)[islands] > 1
        selected_rad = angles_rad[first_indices[selected]]
        return tuple(zip(nodes[selected].tolist(), selected_rad.tolist(), strict=True))

    @cached_property
    def _dc_models(self) -> "dict[FixedAngles, DcModel]":
        return {}


# Keyed by the branch table, so that entries survive a change of units, loads or costs.
_topology_caches: WeakKeyDictionary[Branches, dict[bytes, Topology]] = WeakKeyDictionary()


def get_shared_topology(
    buses: Buses, branches: Branches, base_mva: float, branch_on: Bools
) -> Topology:
    """Return the topology for `branch_on` from the least-recently-used cache of `branches`."""
    cache = _topology_caches.get(branches)
    if cache is None:
        cache = _topology_caches[branches] = {}
    key = branch_on.tobytes()
    topology = cache.pop(key, None)
    if topology is None or topology.buses is not buses or topology.base_mva != base_mva:
        # A shallow copy: a value that references its weak key would never be collected.
        topology = Topology(buses, branches.replace(), base_mva, branch_on.copy())
    cache[key] = topology
    if len(cache) > _MAX_CACHED_TOPOLOGIES:
        del cache[next(iter(cache))]
    return topology
