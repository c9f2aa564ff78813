"""An independent reference: the full security-constrained LP, from one power flow per outage.

It uses no distribution factors, no screen, and a different solver from the plugin.
"""

import numpy as np
from scipy.optimize import linprog

from tests.grid.networks import solve_dense_flows


def iter_flow_matrices(state):
    """Yield the output-to-flow matrix of the base case and of each non-islanding outage."""
    grid = state.grid
    unit_count = len(grid.units)
    single_unit_dispatches = (
        np.eye(unit_count) * state.demand_mw.sum()
    )  # each unit supplies the total demand
    for outage, (_, branches, units) in enumerate([("", (), ()), *grid.contingencies], -1):
        participation = grid.units.p_max_mw.copy()
        participation[list(units)] = 0
        redistribution = np.eye(unit_count)
        redistribution[list(units)] = participation / participation.sum()
        flows = [
            solve_dense_flows(grid, state.injection_mw(p), branches)
            for p in single_unit_dispatches @ redistribution
        ]
        if all(entry is not None for entry in flows):
            yield outage, np.array(flows).T / state.demand_mw.sum()


def solve_full_lp(state, slopes=None, penalties=None, unit_rows=()):
    """Return the minimum cost subject to all limits, or None if the LP is infeasible.

    `penalties` (base case, contingency) relaxes the limits at those prices. Each of `unit_rows` is
    a pair of coefficients by unit and an upper bound.
    """
    grid = state.grid
    unit_count, branch_count = len(grid.units), len(grid.branches)
    rows, limits_mw = [], []
    for outage, flows in iter_flow_matrices(state):
        slack = -np.eye(branch_count, 2 * branch_count, branch_count * (outage >= 0))
        rows += [np.hstack([flows, slack]), np.hstack([-flows, slack])]
        limits_mw += 2 * [grid.branches.rating_mva if outage < 0 else grid.branches.emergency_mva]
    for coefficients, upper in unit_rows:
        rows.append(np.append(coefficients, np.zeros(2 * branch_count)))
        limits_mw.append([upper])
    slopes = grid.units.costs.slopes[:, 0] if slopes is None else slopes
    max_overload_mw = None if penalties else 0
    result = linprog(
        np.concatenate([slopes, np.repeat(penalties or (0, 0), branch_count)]),
        np.vstack(rows),
        np.concatenate(limits_mw),
        [[1.0] * unit_count + [0.0] * 2 * branch_count],
        [state.demand_mw.sum()],
        [
            *zip(state.p_min_mw, state.p_max_mw, strict=True),
            *[(0, max_overload_mw)] * 2 * branch_count,
        ],
    )
    assert result.status in (0, 2)
    return result.fun if result.status == 0 else None


def compute_branch_overloads(state, p_mw):
    """Return each branch's base case overload and its largest contingency overload."""
    branches = state.grid.branches
    (_, intact), *post_contingency = iter_flow_matrices(state)
    max_flows_mw = np.max([abs(flows @ p_mw) for _, flows in post_contingency], axis=0)
    excess_mw = abs(intact @ p_mw) - branches.rating_mva, max_flows_mw - branches.emergency_mva
    return np.maximum(excess_mw, 0)
