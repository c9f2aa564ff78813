"""The admittance matrix in branch-list form, and the bus power injections at given voltages."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridplug.common.arrays import Bools, Complexes, Floats, Ints, sum_by_group
from gridplug.grid import Branches, Buses, Grid, Topology


class Network(NamedTuple):
    """The admittance matrix in per unit. `y_ff` to `y_tt` are by branch."""

    from_bus: Ints
    to_bus: Ints
    y_ff: Complexes
    y_ft: Complexes
    y_tf: Complexes
    y_tt: Complexes
    y_diagonal: Complexes
    island: Ints


def to_unsigned(indices: Ints) -> NDArray[Any]:
    """Return `indices` as uint32, so that numba omits the check for negative indices."""
    return indices.astype(np.uint32)


class AdmittanceTable:
    """The admittances of each branch when it is closed and when it is open."""

    def __init__(self, buses: Buses, branches: Branches, base_mva: float) -> None:
        self.end_buses: Ints = buses.node[np.stack([branches.from_bus, branches.to_bus])]
        closed = (branches.r_pu != 0) | (branches.x_pu != 0)
        self._closed = np.array(branches.compute_admittances(closed))
        self._open: Complexes | complex = 0j
        if branches.from_connected.any() or branches.to_connected.any():
            self._open = np.array(branches.compute_admittances(np.zeros(len(branches), bool)))
        self._y_shunt: Complexes = np.zeros(len(buses), complex)
        np.add.at(self._y_shunt, buses.node, (buses.shunt_mw - 1j * buses.shunt_mvar) / base_mva)
        self.total: Floats = sum_by_group(
            self.end_buses.ravel(), np.abs(self._closed[1:3]).ravel(), len(buses)
        )
        """The sum of the magnitudes of the series admittances at each bus."""

    def select_admittances(self, branch_on: Bools, energized: Bools) -> tuple[Complexes, Complexes]:
        """Return the rows y_ff, y_ft, y_tf and y_tt, and the diagonal. 0 where not `energized`."""
        admittance = np.where(branch_on, self._closed, self._open)
        if not energized.all():
            admittance *= energized[self.end_buses].repeat(2, 0)
        y_diagonal = self._y_shunt * energized
        np.add.at(y_diagonal, self.end_buses.ravel(), admittance[::3].ravel())
        return admittance, y_diagonal


def build_network(topology: Topology, energized: Bools) -> Network:
    """Return the admittance matrix of `topology`, with zero rows for buses not `energized`."""
    table = AdmittanceTable(topology.buses, topology.branches, topology.base_mva)
    (y_ff, y_ft, y_tf, y_tt), y_diagonal = table.select_admittances(topology.branch_on, energized)
    from_bus, to_bus, island = map(to_unsigned, (*table.end_buses, topology.island))
    return Network(from_bus, to_bus, y_ff, y_ft, y_tf, y_tt, y_diagonal, island)


def compute_bus_power_mva(grid: Grid, branch_on: Bools, voltage_pu: Complexes) -> Complexes:
    """Return the complex power that flows from each bus into its branches and shunts.

    `voltage_pu` is the phasor of each bus. The power of fused buses is summed at their node.
    """
    network = build_network(grid.get_topology(branch_on), np.ones(len(grid.buses), bool))
    current_pu = network.y_diagonal * voltage_pu
    np.add.at(current_pu, network.from_bus, network.y_ft * voltage_pu[network.to_bus])
    np.add.at(current_pu, network.to_bus, network.y_tf * voltage_pu[network.from_bus])
    return voltage_pu * current_pu.conj() * grid.base_mva
