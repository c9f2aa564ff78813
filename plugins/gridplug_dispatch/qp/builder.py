"""Assembly of the dispatch QP from constraint rows and cost segments."""

from typing import NamedTuple

import numpy as np

from gridplug.common.arrays import Bools, Floats, Ints
from gridplug.common.jit import compile_kernel
from gridplug.grid import DcModel
from gridplug_dispatch.cost_segments import (
    LINEAR_INVERSE_CURVATURE,
    UNBOUNDED_MW,
    CostSegments,
    Penalties,
)
from gridplug_dispatch.qp.active_set import QuadraticProgram


class Rows(NamedTuple):
    """The constraints `per_bus @ injection_mw + per_unit @ p_mw <= rhs_mw + slack_mw`."""

    per_bus: Floats
    per_unit: Floats
    """Has no columns if no row depends on the unit outputs."""
    rhs_mw: Floats
    slack_keys: Ints
    """Rows with equal keys have one slack variable. A branch has the key `2 * branch` in the base
    case and `2 * branch + 1` after all outages. Higher odd keys belong to unreplaced output after a
    unit outage, and negative keys to contributed constraints."""

    def append_rows(self, other: "Rows | None") -> "Rows":
        """Return these rows, which have no `per_unit` columns, followed by `other`."""
        if other is None:
            return self
        padded = self._replace(per_unit=np.zeros((len(self.rhs_mw), other.per_unit.shape[1])))
        return Rows._make(map(np.concatenate, zip(padded, other, strict=True)))

    def select_rows(self, mask: Bools) -> "Rows":
        return Rows._make(column[mask] for column in self)

    def compute_violation_mw(self, injection_mw: Floats, p_mw: Floats) -> Floats:
        """Return the left side minus `rhs_mw`, for one injection vector or one row per case."""
        violation_mw = injection_mw @ self.per_bus.T - self.rhs_mw
        return violation_mw + self.per_unit @ p_mw if self.per_unit.size else violation_mw


def build_qp(
    dc: DcModel, rows: Rows, segments: CostSegments, penalties: Penalties
) -> tuple[QuadraticProgram, Ints]:
    """Return the QP and the key of each of its slack variables.

    Its rows are one balance for each island and each secondary slack bus, then `rows`. Its columns
    are `segments`, then the slack variables.
    """
    matrix, low, high, cost, inverse_curvature, slack_keys = _assemble_qp(
        rows.per_bus,
        rows.per_unit,
        rows.slack_keys,
        dc.island,
        len(dc.reference),
        dc.secondary_slack_surplus[0],
        segments.unit,
        segments.bus,
        segments.low,
        segments.high,
        segments.cost,
        segments.inverse_curvature,
        penalties.overload,
        penalties.contingency_overload,
        penalties.contributed,
    )
    equality_count = len(matrix) - len(rows.rhs_mw)
    return QuadraticProgram(matrix, equality_count, low, high, cost, inverse_curvature), slack_keys


def compute_rhs(
    dc: DcModel, rows: Rows, required_mw: Floats, injection_mw: Floats, base_mw: Floats
) -> Floats:
    """Return the QP's right-hand side, cases by rows, with the units at `base_mw`."""
    if len(dc.secondary_slack_buses):
        per_bus, offset_mw = dc.secondary_slack_surplus
        required_mw = np.hstack([required_mw, -offset_mw - injection_mw @ per_bus.T])
    return np.concatenate([required_mw, rows.compute_violation_mw(injection_mw, base_mw)], axis=1)


@compile_kernel
def _assemble_qp(
    per_bus: Floats,
    per_unit: Floats,
    row_slack_keys: Ints,
    island: Ints,
    island_count: int,
    surplus: Floats,
    unit: Ints,
    bus: Ints,
    low: Floats,
    high: Floats,
    cost: Floats,
    inverse_curvature: Floats,
    base_case_penalty: float,
    contingency_penalty: float,
    contributed_penalty: float,
) -> tuple:
    constraint_count, segment_count, slack_count = len(row_slack_keys), len(bus), 0
    slack_keys = np.empty(constraint_count, np.int64)
    column = np.empty(constraint_count, np.int64)
    for i in range(constraint_count):
        slack_keys[slack_count], column[i] = row_slack_keys[i], 0
        while slack_keys[column[i]] != slack_keys[slack_count]:
            column[i] += 1
        slack_count += column[i] == slack_count

    equality_count = island_count + len(surplus)
    matrix = np.zeros((equality_count + constraint_count, segment_count + slack_count))
    values = np.empty((4, segment_count + slack_count))
    for j in range(segment_count):
        matrix[island[bus[j]], j] = 1.0
        for i in range(island_count, equality_count):
            matrix[i, j] = surplus[i - island_count, bus[j]]
        values[0, j] = low[j]
        values[1, j] = high[j]
        values[2, j] = cost[j]
        values[3, j] = inverse_curvature[j]
    for j in range(segment_count, segment_count + slack_count):
        values[0, j], values[1, j], values[3, j] = 0.0, 1e3 * UNBOUNDED_MW, LINEAR_INVERSE_CURVATURE
        key = slack_keys[j - segment_count]
        values[2, j] = (
            contributed_penalty
            if key < 0
            else contingency_penalty
            if key & 1
            else base_case_penalty
        )
    for i in range(constraint_count):
        row = matrix[equality_count + i]
        for j in range(segment_count):
            row[j] = -per_bus[i, bus[j]]
            if per_unit.shape[1] and unit[j] >= 0:
                row[j] -= per_unit[i, unit[j]]
        row[segment_count + column[i]] = 1.0
    return matrix, values[0], values[1], values[2], values[3], slack_keys[:slack_count]
