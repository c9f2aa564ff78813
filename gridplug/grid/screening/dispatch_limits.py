"""The DC limits of a dispatch: ratings, angle differences, and the outages of limited units."""

import numpy as np

from gridplug.common.arrays import Floats, Ints
from gridplug.grid.screening.kernels import ANGLE_LOWER, ANGLE_UPPER
from gridplug.grid.screening.screen import OVERLOAD_TOLERANCE_MW, Overloads, Screen
from gridplug.grid.state import State

# A smaller change of flow is rounding error.
_MIN_FLOW_CHANGE_MW = 1e-8


def find_dispatch_overloads(
    screen: Screen,
    state: State,
    flows_mw: Floats,
    p_mw: Floats,
    share: float = 1.0,
    most: int | None = 1,
    unit_outages: bool = True,
) -> Overloads:
    """Like `Screen.overloads`, with angle-difference limits and with pickup within unit limits.

    A flow beyond an angle-difference limit has the outage `ANGLE_UPPER` or `ANGLE_LOWER`. The unit
    limits are those of `state`.
    """
    overloads = screen.overloads(flows_mw, p_mw, share, most, unit_outages=False)
    unit_outages = unit_outages and screen.unit_outages is not None
    if not unit_outages and not len(screen.angle_limited_branches):
        return overloads
    flows_mw, p_mw = np.atleast_2d(flows_mw, p_mw)
    parts = _find_angle_overloads(screen, flows_mw, share)
    if unit_outages:
        parts += [
            _find_unit_outage_overloads(screen, state, case, flows_mw[case], p_mw[case], share)
            for case in range(len(flows_mw))
        ]
    parts = [part for part in parts if len(part.case)]
    return _merge_overloads([overloads, *parts], most) if parts else overloads


def compute_flow_signs(overloads: Overloads) -> Floats:
    """Return 1 for each overload that exceeds an upper limit, and -1 for a lower limit."""
    outage = overloads.outage
    is_lower = (outage == ANGLE_LOWER) | ((outage != ANGLE_UPPER) & (overloads.flow_mw < 0))
    return np.where(is_lower, -1.0, 1.0)


def compute_overload_mw(screen: Screen, overloads: Overloads) -> Floats:
    """Return the amount by which each flow of `overloads` exceeds its limit."""
    limits_mw = screen.get_limits_mw(overloads.branch, overloads.outage)
    if not len(screen.angle_limited_branches):
        return np.abs(overloads.flow_mw) - limits_mw
    return compute_flow_signs(overloads) * overloads.flow_mw - limits_mw


def _find_angle_overloads(screen: Screen, flows_mw: Floats, share: float) -> list[Overloads]:
    branches, parts = screen.angle_limited_branches, []
    limited_mw = flows_mw.take(branches, 1)
    for code, sign in ((ANGLE_UPPER, 1.0), (ANGLE_LOWER, -1.0)):
        limit_mw = screen.angle_limits_mw[code][branches]
        if share != 1:
            limit_mw = limit_mw * np.where(limit_mw < 0, 2 - share, share)
        case, column = np.nonzero(sign * limited_mw > limit_mw + OVERLOAD_TOLERANCE_MW)
        if len(case):
            outage = np.full(len(case), code)
            parts.append(Overloads(case, branches[column], outage, limited_mw[case, column]))
    return parts


def _find_unit_outage_overloads(
    screen: Screen, state: State, case: int, flows_mw: Floats, p_mw: Floats, share: float
) -> Overloads:
    unit_outages = screen.unit_outages
    assert unit_outages is not None
    pickup = unit_outages.compute_pickup(p_mw, state.p_min_mw, state.p_max_mw)
    post_mw = unit_outages.compute_post_flows_mw(flows_mw, pickup)
    position, branch = np.nonzero(
        np.abs(post_mw) > share * (screen.emergency_mw + OVERLOAD_TOLERANCE_MW)
    )
    changed = np.abs(post_mw[position, branch] - flows_mw[branch]) > _MIN_FLOW_CHANGE_MW
    position, branch = position[changed], branch[changed]
    outage: Ints = unit_outages.outage_indices[position]
    return Overloads(np.full(len(branch), case), branch, outage, post_mw[position, branch])


def _merge_overloads(parts: list[Overloads], most: int | None) -> Overloads:
    """Sort by case and branch, and keep the `most` worst contingencies of each branch."""
    case, branch, outage, flow_mw = columns = [np.concatenate(c) for c in zip(*parts, strict=True)]
    order = np.lexsort((-np.abs(flow_mw), outage >= 0, branch, case))
    if most:
        group = (2 * (case * (branch.max() + 1) + branch) + (outage >= 0))[order]
        rank = np.arange(len(group)) - np.searchsorted(group, group)
        order = order[(rank < most) | (outage[order] < 0)]
    return Overloads._make(column[order] for column in columns)
