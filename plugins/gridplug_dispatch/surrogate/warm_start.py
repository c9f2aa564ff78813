"""Converts predicted unit outputs to an initial constraint set and initial duals."""

from typing import NamedTuple

import numpy as np

from gridplug import State
from gridplug.common.arrays import Floats, Ints
from gridplug.common.jit import compile_kernel, compile_reassociated
from gridplug_dispatch.constraint_set import ConstraintSet
from gridplug_dispatch.cost_segments import CostSegments
from gridplug_dispatch.qp.active_set import (
    QuadraticProgram,
    allocate_workspace,
    solve_active_set_duals,
)

# Distances within which a predicted output is at a bound, and a predicted flow is at its limit.
_BOUND_TOLERANCE_MW = 0.5
_ACTIVE_TOLERANCE_MW = 3.0
_MIN_LINEAR_INVERSE_CURVATURE = 1e5
# A poor prediction can imply huge duals, and an ascent from those would lose precision.
_MAX_INITIAL_DUAL = 1e5


class WarmStart(NamedTuple):
    p_mw: Floats
    constraints: ConstraintSet
    """Constraints that are active or nearly active at `p_mw`."""


def balance_outputs(state: State, p_mw: Floats) -> tuple[Floats, Floats]:
    """Clip `p_mw` to the unit limits and balance each island, in place.

    The mismatch is distributed by distance to the nearest limit. Returns `p_mw` and bus injections.
    """
    topology = state.topology
    layout = state.grid.units.bus, topology.island, topology.n_islands
    return _balance_outputs(p_mw, state.p_min_mw, state.p_max_mw, *layout, state.demand_mw)


def estimate_duals(
    p_mw: Floats, segments: CostSegments, problem: QuadraticProgram, rhs: Floats
) -> Floats:
    """Return the duals (cases by rows) of the active sets implied by the outputs `p_mw`."""
    return _estimate_duals(p_mw, segments.base_mw, segments.unit, *problem, rhs)


@compile_kernel
def _estimate_duals(
    p_mw: Floats,
    base_mw: Floats,
    unit: Ints,
    matrix: Floats,
    equality_count: int,
    low: Floats,
    high: Floats,
    cost: Floats,
    inverse_curvature: Floats,
    rhs: Floats,
) -> Floats:
    (row_count, variable_count), y = matrix.shape, np.zeros(rhs.shape)
    work = allocate_workspace(row_count, variable_count)
    x = np.empty(variable_count)
    bound_distance = np.empty(variable_count)
    slack_mw = np.empty(row_count)
    active, free = np.empty(row_count, np.int64), np.empty(variable_count, np.int64)
    for case in range(len(rhs)):
        _fill_segments(p_mw[case], base_mw, unit, low, high, x, bound_distance)
        _compute_slacks(matrix, equality_count, len(unit), rhs[case], x, bound_distance, slack_mw)
        active_count = _argsort_below(slack_mw, _ACTIVE_TOLERANCE_MW, active)
        candidate_count = _argsort_below(-bound_distance, -_BOUND_TOLERANCE_MW, free)
        while True:
            # Each free linear segment needs a separate active row to determine its price.
            free_count = linear_count = 0
            for position in range(candidate_count):
                linear_count += inverse_curvature[free[position]] > _MIN_LINEAR_INVERSE_CURVATURE
                if (
                    linear_count <= active_count
                    or inverse_curvature[free[position]] <= _MIN_LINEAR_INVERSE_CURVATURE
                ):
                    free[free_count] = free[position]
                    free_count += 1
            candidate_count = free_count
            dy = solve_active_set_duals(
                matrix,
                cost,
                inverse_curvature,
                rhs[case],
                x,
                active[:active_count],
                free[:free_count],
                work,
            )
            negative_dual = active_count - 1
            while negative_dual >= 0 and (
                active[negative_dual] < equality_count or dy[negative_dual] >= 0
            ):
                negative_dual -= 1
            if negative_dual < 0:
                break
            active_count -= 1
            for i in range(negative_dual, active_count):
                active[i] = active[i + 1]
        for i in range(active_count):
            y[case, active[i]] = min(max(dy[i], -_MAX_INITIAL_DUAL), _MAX_INITIAL_DUAL)
    return y


@compile_kernel
def _fill_segments(
    p_mw: Floats,
    base_mw: Floats,
    unit: Ints,
    low: Floats,
    high: Floats,
    x: Floats,
    bound_distance: Floats,
) -> None:
    """Fill each unit's segments in order up to `p_mw`, writing `x` and `bound_distance`."""
    remaining_mw = p_mw - base_mw
    x[:], bound_distance[:] = 0.0, 0.0
    for j in range(len(unit)):
        if unit[j] >= 0:
            remaining_mw[unit[j]] -= low[j]
    for j in range(len(unit)):
        if unit[j] >= 0:
            x[j] = min(low[j] + max(remaining_mw[unit[j]], 0.0), high[j])
            remaining_mw[unit[j]] -= high[j] - low[j]
            bound_distance[j] = min(x[j] - low[j], high[j] - x[j])


@compile_reassociated
def _compute_slacks(
    matrix: Floats,
    equality_count: int,
    segment_count: int,
    rhs: Floats,
    x: Floats,
    bound_distance: Floats,
    slack_mw: Floats,
) -> None:
    """Write each row's `slack_mw`, after moving large violations to the overload variables."""
    for i in range(len(matrix)):
        total = -rhs[i]
        for j in range(segment_count):
            total += matrix[i, j] * x[j]
        slack_mw[i] = -np.inf if i < equality_count else total
    for j in range(segment_count, len(x)):
        for i in range(equality_count, len(matrix)):
            if matrix[i, j] and -slack_mw[i] > max(x[j], _ACTIVE_TOLERANCE_MW):
                x[j] = bound_distance[j] = -slack_mw[i]
        for i in range(equality_count, len(matrix)):
            slack_mw[i] += matrix[i, j] * x[j]


@compile_kernel
def _argsort_below(values: Floats, threshold: float, order: Ints) -> int:
    """Write the indices of `values` below `threshold` to `order`, ascending; return the count."""
    count = 0
    for index in range(len(values)):
        if values[index] < threshold:
            position = count
            while position and values[order[position - 1]] > values[index]:
                order[position] = order[position - 1]
                position -= 1
            order[position] = index
            count += 1
    return count


@compile_kernel
def _balance_outputs(
    p_mw: Floats,
    p_min_mw: Floats,
    p_max_mw: Floats,
    bus: Ints,
    island: Ints,
    island_count: int,
    demand_mw: Floats,
) -> tuple[Floats, Floats]:
    deficit_mw = np.zeros(island_count)
    total_weight = np.zeros(island_count)
    weight = np.empty(len(bus))
    injection_mw = np.empty(len(island))
    for bus_index in range(len(island)):
        deficit_mw[island[bus_index]] += demand_mw[bus_index]
        injection_mw[bus_index] = -demand_mw[bus_index]
    for unit in range(len(bus)):
        p_mw[unit] = min(max(p_mw[unit], p_min_mw[unit]), p_max_mw[unit])
        weight[unit] = min(p_mw[unit] - p_min_mw[unit], p_max_mw[unit] - p_mw[unit], 50.0)
        deficit_mw[island[bus[unit]]] -= p_mw[unit]
        total_weight[island[bus[unit]]] += weight[unit]
    for unit in range(len(bus)):
        if weight[unit] > 0:
            p_mw[unit] += (
                deficit_mw[island[bus[unit]]] * weight[unit] / total_weight[island[bus[unit]]]
            )
        injection_mw[bus[unit]] += p_mw[unit]
    return p_mw, injection_mw
