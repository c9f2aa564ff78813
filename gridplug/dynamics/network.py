"""The network of a window: solver buses, switching state and admittances."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gridplug.common.arrays import Bools, Complexes, Floats, Ints
from gridplug.dynamics.layout import SimulatedElements
from gridplug.errors import IneffectiveActionError
from gridplug.grid import State
from gridplug.grid.graph import label_components
from gridplug.grid.network_controls import apply_network_controls


class NetworkLayout(NamedTuple):
    """The solver buses: those of `SimulatedElements`, and then the de-energized nodes.

    It includes open branches and de-energized buses, so that switching does not change it.
    """

    solver_buses: Ints
    """By bus of the grid."""
    branch_buses: Ints
    """Shape (branches, 2): the from and to solver buses."""
    vm_pu: Floats
    """The initial magnitude by solver bus. A de-energized bus has the placeholder 1."""
    va_rad: Floats

    def list_admittance_entries(self) -> tuple[Ints, Ints]:
        """Return the matrix rows and columns of the flattened `Admittances`."""
        buses = np.arange(len(self.vm_pu))
        rows, columns = self.branch_buses[:, [0, 0, 1, 1]], self.branch_buses[:, [0, 1, 0, 1]]
        return np.concatenate([rows.ravel(), buses]), np.concatenate([columns.ravel(), buses])


class Admittances(NamedTuple):
    branch_pu: Complexes
    """Shape (branches, 4): y_ff, y_ft, y_tf and y_tt."""
    shunt_pu: Complexes
    """By solver bus, including active faults."""


def build_network_layout(state: State, elements: SimulatedElements) -> NetworkLayout:
    node, branches = state.grid.buses.node, state.grid.branches
    is_simulated = elements.buses >= 0
    is_added = ~is_simulated & (node == np.arange(len(node)))
    buses = np.where(is_simulated, elements.buses, elements.buses.max() + np.cumsum(is_added)[node])
    vm_pu, va_rad = np.ones(buses.max() + 1), np.zeros(buses.max() + 1)
    vm_pu[buses[is_simulated]] = state.vm_pu[is_simulated]
    va_rad[buses[is_simulated]] = np.radians(state.va_deg[is_simulated])
    terminals = np.column_stack([branches.from_bus, branches.to_bus])
    return NetworkLayout(buses, buses[terminals], vm_pu, va_rad)


class WindowNetwork:
    """The branches, taps, shunts and faults of one window, starting from `state`."""

    def __init__(self, state: State, layout: NetworkLayout) -> None:
        self.grid, self._layout = state.grid, layout
        self._branch_on = state.branch_on.copy()
        self._is_tripped = state.grid.branches.in_service & ~state.branch_on
        self.faults: dict[int, tuple[int, complex]] = {}
        """The bus of the grid and the admittance in pu of each active fault."""

    def switch_branches(self, indices: list[int], is_closed: bool) -> None:
        self._branch_on[indices], self._is_tripped[indices] = is_closed, not is_closed

    def apply_controls(
        self,
        tap_positions: Mapping[str, float],
        shunt_steps: Mapping[str, float],
        switches_closed: Mapping[str, bool],
    ) -> None:
        """Apply the arguments of `apply_network_controls`. No switch closes a tripped branch."""
        grid = apply_network_controls(self.grid, tap_positions, shunt_steps, switches_closed)
        if not np.array_equal(grid.buses.node, self.grid.buses.node):
            raise IneffectiveActionError(
                f"cannot operate {', '.join(switches_closed)} inside a window: a bus-bus switch "
                "changes the number of nodes. Operate it from on_interval."
            )
        in_service = grid.branches.in_service
        is_switched = in_service != self.grid.branches.in_service
        self._branch_on[is_switched] = (in_service & ~self._is_tripped)[is_switched]
        self.grid = grid

    def label_islands(self) -> Ints:
        """Return the island label of each solver bus."""
        from_bus, to_bus = self._layout.branch_buses[self._branch_on].T
        return label_components(np.arange(len(self._layout.vm_pu)), from_bus, to_bus)

    def compute_admittances(self, energized: Bools) -> Admittances:
        """Return the admittances, which are zero at the solver buses that are not `energized`."""
        grid, layout = self.grid, self._layout
        branch_pu = np.column_stack(grid.branches.compute_admittances(self._branch_on))
        branch_pu *= energized[layout.branch_buses].repeat(2, axis=1)
        bus_pu = (grid.buses.shunt_mw - 1j * grid.buses.shunt_mvar) / grid.base_mva
        for bus, y_pu in self.faults.values():
            bus_pu[bus] += y_pu
        np.add.at(shunt_pu := np.zeros(len(energized), complex), layout.solver_buses, bus_pu)
        return Admittances(branch_pu, shunt_pu * energized)
