"""Angle references and slack units, for one topology and one set of running units."""

from functools import cached_property

import numpy as np

from gridplug.common.arrays import Floats, Ints
from gridplug.grid import State
from gridplug.grid.slack import select_reference_units


class BusTypes:
    """Each energized island has either a distributed slack, or slack units at fixed angles."""

    def __init__(self, state: State, slack: str) -> None:
        """Classify the units of `state`. `slack` is "shared" or "reference"."""
        self.topology, self.units = topology, units = state.topology, state.grid.units
        self._unit_on_key = state.unit_on.tobytes()
        self.unit_bus: Ints = topology.buses.node[units.bus]
        self.unit_island: Ints = topology.island[units.bus]
        reference_units = select_reference_units(state)
        self.energized = (reference_units >= 0)[topology.island]
        self.unit_on = state.unit_on & self.energized[units.bus]
        self.nan_mask: Floats = np.where(self.energized, 0.0, np.nan)
        """Adding this to a result by bus sets it to NaN at de-energized buses."""

        is_energized = reference_units >= 0
        is_slack = units.reference if slack == "reference" else units.is_unbounded_slack
        is_angle_unit = is_slack & self.unit_on
        self.is_distributed = is_energized & (slack != "reference")
        """Whether each island has a distributed slack."""
        self.is_distributed[self.unit_island[is_angle_unit]] = False
        self.has_distributed_slack = bool(self.is_distributed.any())

        reference_units = reference_units[is_energized]
        is_angle_unit[reference_units] = True
        self.angle_units: Ints = is_angle_unit.nonzero()[0]
        """The units whose bus angle is fixed."""
        self.angle_set_rad: Floats = np.radians(units.va_set_deg * units.reference)
        """By unit. Only the entries of `angle_units` apply."""
        self.slack_units: Ints = self.angle_units[
            ~self.is_distributed[self.unit_island[self.angle_units]]
        ]
        """The `angle_units` that supply the active power mismatch of their bus."""
        self.storage_references: Ints = self.angle_units[units.energy_mwh[self.angle_units] >= 0]
        """The `angle_units` that are storage."""
        self.reference_bus: Ints = np.full(len(is_energized), -1)
        """By island: -1 if it is de-energized."""
        self.reference_bus[is_energized] = self.unit_bus[reference_units]

    @cached_property
    def slack_fraction(self) -> Floats:
        """The fraction of its bus's mismatch that each of `slack_units` supplies."""
        slack_buses = self.unit_bus[self.slack_units]
        return 1 / np.bincount(slack_buses)[slack_buses]

    def has_same_references(self, other: "BusTypes") -> bool:
        """Return whether `other` has the same islands, fixed angles and kinds of slack."""
        return (
            self.angle_units.tobytes() == other.angle_units.tobytes()
            and self.slack_units.tobytes() == other.slack_units.tobytes()
            and self.angle_set_rad.tobytes() == other.angle_set_rad.tobytes()
            and self.topology.island.tobytes() == other.topology.island.tobytes()
        )

    def is_valid_for(self, state: State) -> bool:
        """Return whether `state` has the same topology, unit table and running units."""
        return (
            state.topology is self.topology
            and state.grid.units is self.units
            and state.unit_on.tobytes() == self._unit_on_key
        )

    def align_angles(self, angles_rad: Floats) -> Floats:
        """Return `angles_rad` shifted by island so that `reference_bus` is at its set-point."""
        island, shift_rad = self.topology.island, np.zeros(len(self.reference_bus))
        buses = self.unit_bus[self.angle_units]
        is_reference = buses == self.reference_bus[island[buses]]
        error_rad = self.angle_set_rad[self.angle_units] - angles_rad[buses]
        shift_rad[island[buses[is_reference]]] = error_rad[is_reference]
        return angles_rad + shift_rad[island]
