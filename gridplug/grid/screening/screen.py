"""The DC contingency screen, and the cache that shares it."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from gridplug.common.arrays import Floats, Ints, sum_by_group
from gridplug.grid.contingencies import Contingency
from gridplug.grid.dc_model import FixedAngles
from gridplug.grid.model import Grid
from gridplug.grid.screening.kernels import (
    ANGLE_LOWER,
    ANGLE_UPPER,
    UNRESOLVED,
    ImpactLists,
    build_impact_lists,
    find_candidate_branches,
    scan_overloads,
)
from gridplug.grid.screening.outage_factors import OutageFactors, compute_pickup_weights
from gridplug.grid.screening.unit_outages import UnitOutages
from gridplug.grid.state import State
from gridplug.grid.topology import Topology
from gridplug.grid.triangular_solve import as_contiguous_float

OVERLOAD_TOLERANCE_MW = 1e-6
"""A flow is an overload if it exceeds its limit by more than this."""

# An initial impact list has the contingencies whose impact exceeds this fraction of the limit.
_INITIAL_IMPACT_FRACTION = 0.02
_INITIAL_LIST_LENGTH = 128
_BLOCK_SIZE = 64
_MIN_PREFILTER_CASES = 8
_MIN_BUFFER_SIZE = 256


class Overloads(NamedTuple):
    """One entry for each overload, sorted by case and then by branch."""

    case: Ints
    """The row of `flows_mw`: 0 for a single case."""
    branch: Ints
    """The index of the overloaded branch."""
    outage: Ints
    """The index in the contingency list, or -1 for the base case."""
    flow_mw: Floats
    """The signed flow into the from end of the branch."""


class Screen:
    """Checks DC flows against `rating_mva`, and against `emergency_mva` after each contingency.

    The result is exact, although few pairs of branch and contingency are evaluated. Each branch has
    a sorted list of the contingencies with the largest impact on it, and a bound on all others.
    The list is extended whenever that bound cannot exclude an overload.
    """

    def __init__(
        self,
        grid: Grid,
        topology: Topology,
        contingencies: Sequence[Contingency],
        pickup: Floats | None = None,
        fixed_angles: FixedAngles = (),
    ) -> None:
        """Build the screen of `contingencies` for `grid` in the switching state `topology`.

        `pickup` is the weight of each unit in replacing lost output, by default its capacity.
        `fixed_angles` is a result of `topology.select_fixed_angles`.
        """
        if pickup is None:
            pickup = compute_pickup_weights(grid, grid.units.in_service)
        self._fixed_angles = fixed_angles
        self._unit_bus, self._load_bus = grid.units.bus, grid.loads.bus
        self.outages = OutageFactors(
            grid, topology.get_dc_model(fixed_angles), contingencies, pickup
        )
        branches, on = topology.branches, topology.branch_on
        self.normal_mw: Floats = np.where(on, branches.limits_mva[0], np.inf)
        self.emergency_mw: Floats = np.where(on, branches.limits_mva[1], np.inf)
        if self.outages.term_elements.size:  # the base flow persists after most contingencies
            self.normal_mw = np.minimum(self.normal_mw, self.emergency_mw)
        self._thresholds_mw = (
            self.normal_mw + OVERLOAD_TOLERANCE_MW,
            self.emergency_mw + OVERLOAD_TOLERANCE_MW,
        )
        self._rated_branches = np.flatnonzero(
            np.isfinite(np.minimum(self.normal_mw, self.emergency_mw))
        )

        self.unit_outages = (
            UnitOutages(self.outages, self._unit_bus) if self.outages.has_units else None
        )
        self.angle_limits_mw = _compute_angle_limits_mw(topology, self.outages.dc.mw_per_rad)
        """By outage code: the limit of each branch's flow in that direction."""
        self.angle_limited_branches = np.flatnonzero(
            np.minimum(*self.angle_limits_mw.values()) < self.normal_mw
        )
        """The branches on which an angle-difference limit is tighter than the rating."""

        element_scale_mw = _estimate_element_scale_mw(grid, topology, self.normal_mw)
        self._term_scale_mw = element_scale_mw[self.outages.term_elements]
        self._inverse_term_scale = 1 / self._term_scale_mw

        # Entry 0 is the empty list of every branch that has no limit.
        self._list_starts = np.zeros(len(branches), np.int64)
        self._max_list_length = np.full(len(branches), _INITIAL_LIST_LENGTH)
        self._lists = ImpactLists(np.array([-1]), np.zeros(1), np.zeros(1, np.int64), np.zeros(0))
        self._buffer_size = _MIN_BUFFER_SIZE
        self._rebuild_lists(
            np.flatnonzero(np.isfinite(self.emergency_mw)), _INITIAL_IMPACT_FRACTION
        )

    @classmethod
    def of(cls, state: State) -> "Screen":
        """Return the screen of `state.grid.contingencies`, shared while it is valid."""
        grid, topology = state.grid, state.topology
        cache = _screen_caches.get(topology)
        if cache is None:
            cache = _screen_caches[topology] = {}
        configured = grid.listed_contingencies
        has_unit_outages = configured is not None and any(units for _, _, units in configured)
        pickup = compute_pickup_weights(grid, state.unit_on) if has_unit_outages else None
        screen, fixed_angles = cache.get(configured), _select_slack_angles(state)
        if (
            screen is None
            or screen._fixed_angles != fixed_angles
            or not _is_equal(screen._unit_bus, grid.units.bus)
            or not _is_equal(screen._load_bus, grid.loads.bus)
            or (pickup is not None and not _is_equal(pickup, screen.outages.pickup))
        ):
            screen = cls(grid, topology, grid.contingencies, pickup, fixed_angles)
            cache[configured] = screen
        return screen

    def worst(self, flows_mw: Floats, p_mw: Floats | None = None, share: float = 1.0) -> Overloads:
        """Return each branch's base-case overload and its worst post-contingency overload.

        The parameters are those of `overloads`.
        """
        return self.overloads(flows_mw, p_mw, share, most=1)

    def get_limits_mw(self, branch: Ints, outage: Ints) -> Floats:
        """Return the limit of each `branch` after the corresponding `outage` (-1: base case)."""
        limits_mw = np.where(outage < 0, self.normal_mw[branch], self.emergency_mw[branch])
        if len(self.angle_limited_branches):
            for code, angle_limits_mw in self.angle_limits_mw.items():
                limits_mw = np.where(outage == code, angle_limits_mw[branch], limits_mw)
        return limits_mw

    def overloads(
        self,
        flows_mw: Floats,
        p_mw: Floats | None = None,
        share: float = 1.0,
        most: int | None = None,
        unit_outages: bool = True,
    ) -> Overloads:
        """Return the base-case overloads, and those after each contingency that changes the flow.

        `flows_mw` has shape (branches,) or (cases, branches). The unit outputs `p_mw` are required
        if a contingency includes a unit. `share` scales the limits: 0.9 reports flows above 90%.
        `most` restricts each branch to that number of its worst contingencies. Lost output is
        replaced regardless of unit limits; `unit_outages=False` omits those contingencies.
        """
        max_per_branch = most or len(self.outages.term_starts)
        terms_mw = as_contiguous_float(self.outages.get_terms_mw(flows_mw, p_mw))
        if self.unit_outages is not None and not unit_outages:
            terms_mw[..., self.unit_outages.term_indices] = np.nan  # NaN never exceeds a limit
        flows_mw = as_contiguous_float(flows_mw)
        if flows_mw.ndim == 1:
            flows_mw, terms_mw = flows_mw[None], terms_mw[None]
        normal_mw, emergency_mw = self._thresholds_mw
        if share != 1:
            normal_mw, emergency_mw = share * normal_mw, share * emergency_mw
        branches = self._rated_branches
        if len(flows_mw) >= _MIN_PREFILTER_CASES:  # interval bounds exclude most branches at once
            ranges_mw = flows_mw.min(0), flows_mw.max(0), terms_mw.min(0), terms_mw.max(0)
            branches = np.flatnonzero(
                find_candidate_branches(*ranges_mw, normal_mw, emergency_mw, *self._list_arrays)
            )
        inputs = (branches, flows_mw, terms_mw, normal_mw, emergency_mw, max_per_branch)
        while True:
            capacity = self._buffer_size + max_per_branch
            keys, overload_flow_mw = np.empty((3, capacity), np.int64), np.empty(capacity)
            arguments: tuple[Any, ...] = (*inputs, *self._list_arrays, keys, overload_flow_mw)
            count, unresolved_count = scan_overloads(*arguments)
            if count < 0:
                self._buffer_size *= 4
            elif unresolved_count:
                unresolved_branches = np.unique(keys[1, :count][keys[2, :count] == UNRESOLVED])
                self._max_list_length[unresolved_branches] *= 8
                self._rebuild_lists(unresolved_branches, 0.0)
            else:
                self._buffer_size = max(_MIN_BUFFER_SIZE, 2 * count)
                return Overloads(
                    keys[0, :count], keys[1, :count], keys[2, :count], overload_flow_mw[:count]
                )

    @property
    def _list_arrays(self) -> tuple[Any, ...]:
        return self.outages.term_starts, self._inverse_term_scale, self._list_starts, *self._lists

    def _rebuild_lists(self, branches: Ints, min_impact_fraction: float) -> None:
        """Append new impact lists for `branches`, down to `min_impact_fraction` of their limits."""
        blocks = [self._lists]
        entry_count, factor_count = len(self._lists.entry_outage), len(self._lists.entry_factors)
        for start in range(0, len(branches), _BLOCK_SIZE):
            indices = branches[start : start + _BLOCK_SIZE]
            list_starts, outages, impacts_mw, offsets, factors = build_impact_lists(
                self.outages.compute_factors(indices),
                self.outages.term_starts,
                self._term_scale_mw,
                min_impact_fraction * self.emergency_mw[indices],
                self._max_list_length[indices],
            )
            self._list_starts[indices] = list_starts + entry_count
            blocks.append(ImpactLists(outages, impacts_mw, offsets + factor_count, factors))
            entry_count, factor_count = entry_count + len(outages), factor_count + len(factors)
        self._lists = ImpactLists._make(map(np.concatenate, zip(*blocks, strict=True)))


# By topology, then by `Grid.listed_contingencies`. A screen must not reference its topology, or the
# entry would never be collected.
_screen_caches: WeakKeyDictionary[Topology, dict[tuple[Contingency, ...] | None, Screen]] = (
    WeakKeyDictionary()
)


def _select_slack_angles(state: State) -> FixedAngles:
    """Return the fixed angles of the unbounded slack units that are on and share an island."""
    units = state.grid.units
    if len(units.unbounded_slack_indices) < 2:
        return ()
    selected = units.is_unbounded_slack & state.unit_on
    angles_rad = np.radians(units.va_set_deg[selected])
    return state.topology.select_fixed_angles(units.bus[selected], angles_rad)


def _compute_angle_limits_mw(topology: Topology, mw_per_rad: Floats) -> dict[int, Floats]:
    branches = topology.branches
    limits_deg = np.stack([branches.angle_min_deg, branches.angle_max_deg]) - branches.shift_deg
    limits_mw = np.radians(limits_deg) * np.where(topology.branch_on, mw_per_rad, 1.0)
    return {
        ANGLE_UPPER: np.where(topology.branch_on, limits_mw.max(axis=0), np.inf),
        ANGLE_LOWER: np.where(topology.branch_on, -limits_mw.min(axis=0), np.inf),
    }


def _estimate_element_scale_mw(grid: Grid, topology: Topology, normal_mw: Floats) -> Floats:
    """Estimate the maximum MW of each branch, followed by that of each unit.

    The estimates affect only speed. A rating may be a placeholder, so it is capped using the flow
    that results when the units supply the case's load in proportion to capacity.
    """
    units, loads, bus_count = grid.units, grid.loads, len(grid.buses)
    capacity_mw = np.clip(units.p_max_mw, 1.0, max(np.abs(loads.p_mw).sum(), 1.0))
    p_mw = capacity_mw * loads.p_mw.sum() / max(capacity_mw.sum(), 1.0)
    generation_mw = sum_by_group(units.bus, p_mw, bus_count)
    injection_mw = generation_mw - sum_by_group(loads.bus, loads.p_mw, bus_count)
    typical_mw = np.abs(topology.dc.flows_mw(injection_mw))
    cap_mw = 2 * typical_mw + 0.5 * typical_mw.max(initial=1.0)
    return np.concatenate([np.minimum(np.maximum(normal_mw, 1e-3), cap_mw), capacity_mw])


def _is_equal(left: np.ndarray, right: np.ndarray) -> bool:
    return left is right or np.array_equal(left, right)
