"""An independent reference for minimum load shedding that shares no code with the plugin.

It solves one LP per island, with variables for units, loads and angles, and flow limits as rows.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from scipy.sparse.csgraph import connected_components


def solve_reference_lp(grid, load_mw, p_min_mw, p_max_mw, unit_on, branch_on, limit_mw):
    branches, units, bus_count = grid.branches, grid.units, len(grid.buses)
    links = np.ones(branch_on.sum()), (branches.from_bus[branch_on], branches.to_bus[branch_on])
    island_count, island = connected_components(
        sparse.coo_array(links, shape=(bus_count, bus_count)), directed=False
    )
    shed = 0.0
    for in_island in (island == i for i in range(island_count)):
        unit_indices = np.flatnonzero(unit_on & in_island[units.bus])
        loads = np.flatnonzero(in_island[grid.loads.bus])
        lines = np.flatnonzero(branch_on & in_island[branches.from_bus])
        demand, shunt = load_mw[loads], grid.buses.shunt_mw * in_island
        capacity_mw = np.maximum(p_max_mw[unit_indices], 0).sum() - np.minimum(demand, 0).sum()
        if not units.can_energize[unit_indices].any() or capacity_mw < shunt.sum():
            shed += np.maximum(demand, 0).sum()
            continue

        def build_incidence(buses):
            ones = np.ones(len(buses)), (buses, np.arange(len(buses)))
            return sparse.csr_array(ones, shape=(bus_count, len(buses)))

        ends = build_incidence(branches.from_bus[lines]) - build_incidence(branches.to_bus[lines])
        b = grid.base_mva / (branches.x_pu * branches.tap)[lines]
        flow, offset = ends.T * b[:, None], b * np.radians(branches.shift_deg[lines])
        rated = np.isfinite(limit_mw[lines])
        limit = limit_mw[lines][rated]
        padding = sparse.csr_array((rated.sum(), len(unit_indices) + len(loads)))
        limited = sparse.hstack([padding, flow.tocsr()[rated]])
        # The load variables are served demand.
        result = linprog(
            np.r_[np.zeros(len(unit_indices)), -1.0 * (demand > 0), np.zeros(bus_count)],
            A_ub=sparse.vstack([limited, -limited]),
            b_ub=np.r_[limit + offset[rated], limit - offset[rated]],
            A_eq=sparse.hstack(
                [
                    build_incidence(units.bus[unit_indices]),
                    -build_incidence(grid.loads.bus[loads]),
                    -ends @ flow,
                ]
            ),
            b_eq=shunt - ends @ offset,
            bounds=[(min(p_min_mw[g], 0), max(p_max_mw[g], 0)) for g in unit_indices]
            + [(min(mw, 0), max(mw, 0)) for mw in demand]
            + [(None, None) if free else (0, 0) for free in in_island & (in_island.cumsum() > 1)],
        )
        if result.status == 2:
            return np.maximum(load_mw, 0).sum()
        assert result.success, result.message
        shed += np.maximum(demand, 0).sum() + result.fun
    return shed


def compute_reference_shedding(grid, cases, case, outage=None):
    """Return the shedding of `case`, or with `outage`, the shedding at emergency ratings."""
    load_mw, p_min_mw, p_max_mw, unit_on, branch_on = (column[case].copy() for column in cases)
    limit_mw = grid.branches.rating_mva
    if outage is not None:
        limit_mw = grid.branches.emergency_mva
        unit_on[list(outage.units)] = branch_on[list(outage.branches)] = False
    return solve_reference_lp(grid, load_mw, p_min_mw, p_max_mw, unit_on, branch_on, limit_mw)
