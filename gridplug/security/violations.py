"""The limits of the AC check, and their violations as arrays."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gridplug.common.arrays import Bools, Floats, Ints
from gridplug.grid import State
from gridplug.powerflow.balance import BALANCE_TOLERANCE_MW
from gridplug.powerflow.contingency import ContingencyResults

RELATIVE_TOLERANCE = 1e-6
"""Of flows and voltages. Less is rounding error, as when a set-point equals its bus's limit."""
_ABSOLUTE_TOLERANCE = 1e-3  # MW, Mvar or degrees
# A base-case violation is listed again if a contingency increases it by more than these margins.
REPEAT_MARGIN_FRACTION = 0.01
_REPEAT_MARGIN_PU, _REPEAT_MARGIN_MVA = 0.005, 1.0


class ViolationKind(IntEnum):
    """The comment on each kind gives its element and the unit of its value."""

    DIVERGED = 0
    SHORT = 1  # MW that the units cannot pick up
    SURPLUS = 2  # MW, negative
    ISLANDED = 3  # only in the table of `check_security`, and not a violation
    OVERLOAD = 4  # branch, MVA
    LOW_VOLTAGE = 5  # bus, pu
    HIGH_VOLTAGE = 6  # bus, pu
    ANGLE_DIFFERENCE = 7  # branch, degrees
    ACTIVE_LIMIT = 8  # unit, MW
    REACTIVE_LIMIT = 9  # unit, Mvar


class Violations(NamedTuple):
    """One entry for each violation."""

    outage: Ints
    """The index into `grid.contingencies`, or -1 for the intact grid."""
    kind: Ints
    """A `ViolationKind`."""
    element: Ints
    """The index of the branch, bus or unit, or -1."""
    value: Floats
    limit: Floats
    is_violated: Bools
    """False for an entry that is only within the requested margin of its limit, or requested."""


def concatenate_violations(parts: list[Violations]) -> Violations:
    """Return the entries of all `parts`, of which there is at least one."""
    return Violations._make(map(np.concatenate, zip(*parts, strict=True)))


def list_unbalanced_outages(outages: Ints, converged: Bools, imbalance_mw: Floats) -> Violations:
    """Return an entry for each of `outages` that diverged or that the units cannot balance."""
    is_unbalanced = np.abs(imbalance_mw) > BALANCE_TOLERANCE_MW
    rows = np.flatnonzero(is_unbalanced | ~converged)
    kind = np.where(imbalance_mw[rows] > 0, ViolationKind.SHORT.value, ViolationKind.SURPLUS.value)
    kind[~is_unbalanced[rows]] = ViolationKind.DIVERGED
    value = np.where(is_unbalanced, imbalance_mw, np.nan)[rows]
    return Violations(outages[rows], kind, np.full(len(rows), -1), value, value * 0, rows >= 0)


class LimitMonitor:
    """Compares one vector of quantities with its limits, in the base case and after outages.

    The vector has the flows, the voltages, P and Q of the reference units, and angle differences.
    """

    def __init__(self, solved: State, reference_units: Ints, q_limits: bool, margin: float) -> None:
        """`margin` is the fraction of its limit within which a flow or voltage is also listed."""
        grid, self._units, self._margin = solved.grid, reference_units, margin
        buses, branches, units = grid.buses, grid.branches, grid.units
        self._buses, self._emergency_mva = buses, branches.limits_mva[1]
        has_angle_limit = (branches.angle_min_deg > -180) | (branches.angle_max_deg < 180)
        angle_branches = np.flatnonzero(has_angle_limit & solved.branch_on)
        difference_deg = solved.va_deg[branches.from_bus] - solved.va_deg[branches.to_bus]
        # The state's limits of a unit that is not dispatchable are only its set-point.
        p_min_mw = np.where(units.dispatchable, solved.p_min_mw, units.p_min_mw)
        p_max_mw = np.where(units.dispatchable, solved.p_max_mw, units.p_max_mw)
        rating_mva = np.where(
            solved.branch_on & (branches.rating_mva < np.inf), branches.rating_mva, 0
        )
        flow_mva = solved.loading_percent * rating_mva / branches.allowed_percent
        q_mvar = solved.q_mvar if q_limits else solved.q_mvar * np.nan
        unit_groups = (
            np.array([solved.p_mw, p_min_mw, p_max_mw])[:, reference_units],
            np.array([q_mvar, units.q_min_mvar, units.q_max_mvar])[:, reference_units],
        )
        angles_deg = [
            (difference_deg + 180) % 360 - 180,
            branches.angle_min_deg,
            branches.angle_max_deg,
        ]
        groups = (
            np.array([flow_mva, np.full(len(branches), -np.inf), branches.limits_mva[0]]),
            np.array([solved.vm_pu, buses.vm_min_pu, buses.vm_max_pu]),
            *unit_groups,
            np.array(angles_deg)[:, angle_branches],
        )
        table = np.concatenate(groups, axis=1)
        self._base_values, self._base_limits, self._q_limits = table[0], table[1:], q_limits
        self._counts = [group.shape[1] for group in groups]
        self._kind = _GROUP_KINDS.repeat(self._counts)
        indices = (np.arange(len(branches)), np.arange(len(buses)), reference_units)
        self._element = np.concatenate([*indices, reference_units, angle_branches])
        self._post_contingency: tuple[Floats, Floats] | None = None

    def find_base_violations(self, requested: tuple[Ints, Ints] | None) -> Violations:
        """Return the violations of the intact grid, and its flows among `requested`."""
        values, limits = self._base_values[None], self._base_limits
        thresholds = self._widen_limits(limits, self._margin)
        return self._compare_with_limits(np.array([-1]), values, limits, thresholds, requested)

    def find_outage_violations(
        self, block: ContingencyResults, repeats: bool, requested: tuple[Ints, Ints] | None
    ) -> Violations:
        """Return the violated limits in `block`, and the flows of `requested` outages and branches.

        Without `repeats`, a base-case violation is listed only where the outage worsens it.
        """
        p_mw, q_mvar = block.p_mw[:, self._units], block.q_mvar[:, self._units]
        # A lost or unloaded unit is off, and its limits do not apply.
        nan_mask = np.where(np.abs(p_mw) + np.abs(q_mvar) > _ABSOLUTE_TOLERANCE, 0.0, np.nan)
        columns = [block.flow_mva, block.vm_pu, p_mw + nan_mask, q_mvar + nan_mask]
        values = np.concatenate(columns if self._q_limits else columns[:3], axis=1)
        self._post_contingency = self._post_contingency or self._build_outage_limits(repeats)
        limits, thresholds = (table[:, : values.shape[1]] for table in self._post_contingency)
        return self._compare_with_limits(block.outages, values, limits, thresholds, requested)

    def _build_outage_limits(self, repeats: bool) -> tuple[Floats, Floats]:
        """Return the lower and upper limits after an outage, and the thresholds for listing."""
        branch_count, bus_count = self._counts[:2]
        limits, buses = self._base_limits.copy(), slice(branch_count, branch_count + bus_count)
        limits[1, :branch_count] = self._emergency_mva
        limits[:, buses] = self._buses.emergency_min_pu, self._buses.emergency_max_pu
        thresholds = self._widen_limits(limits, self._margin)
        if not repeats:
            increase = np.full(limits.shape[1], _REPEAT_MARGIN_MVA)
            increase[:branch_count] = REPEAT_MARGIN_FRACTION * self._emergency_mva
            increase[buses] = _REPEAT_MARGIN_PU
            base = _SIGNS * self._base_values
            is_listed = base > _SIGNS * self._widen_limits(self._base_limits, 0.0)
            is_repeat = is_listed & (base > _SIGNS * thresholds)
            thresholds = np.where(is_repeat, self._base_values + _SIGNS * increase, thresholds)
        return limits, thresholds

    def _widen_limits(self, limits: Floats, margin: float) -> Floats:
        count = self._counts[0] + self._counts[1]
        widened = limits + _SIGNS * _ABSOLUTE_TOLERANCE
        widened[:, :count] = limits[:, :count] * (1 + _SIGNS * (RELATIVE_TOLERANCE - margin))
        return widened

    def _compare_with_limits(
        self,
        outages: Ints,
        values: Floats,
        limits: Floats,
        thresholds: Floats,
        requested: tuple[Ints, Ints] | None,
    ) -> Violations:
        is_listed = (values < thresholds[0]) | (values > thresholds[1])
        if requested and requested[0].size:  # `outages` is then ascending
            rows = outages.searchsorted(requested[0]).clip(max=len(outages) - 1)
            is_present = outages[rows] == requested[0]
            entries = rows[is_present], requested[1][is_present]
            is_listed[entries] = ~np.isnan(values[entries])
        rows, columns = np.divmod(np.flatnonzero(is_listed), values.shape[1])
        value, kind = values[rows, columns], self._kind[columns]
        is_upper = ~(value < thresholds[0, columns])
        lower, upper = self._widen_limits(limits, 0.0)[:, columns]
        return Violations(
            outage=outages[rows],
            kind=kind + (is_upper & (kind == ViolationKind.LOW_VOLTAGE.value)),
            element=self._element[columns],
            value=value,
            limit=limits[is_upper.astype(np.int64), columns],
            is_violated=(value < lower) | (value > upper),
        )


_SIGNS = np.array([[-1.0], [1.0]])
_GROUP_KINDS = np.array(
    [
        ViolationKind.OVERLOAD,
        ViolationKind.LOW_VOLTAGE,
        ViolationKind.ACTIVE_LIMIT,
        ViolationKind.REACTIVE_LIMIT,
        ViolationKind.ANGLE_DIFFERENCE,
    ]
)
