"""Dispatch against a list of double-circuit and unit outages, checked by brute force.

The grid is PGLib's 118-bus case. The list has every pair of parallel circuits and every unit that
can produce. The check uses none of gridplug's outage factors: for each outage it builds the
remaining network's dense matrix, shares a lost unit's output by capacity, and solves it. The same
flows make one linear program with every limit written out, which SciPy solves. The target is no
overload, and the same cost.
"""

import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.optimize import linprog

import gridplug
from benchmarks.common import format_table, get_pglib_path, write_page


def list_outages(grid):
    corridors = defaultdict(list)
    for row, ends in enumerate(zip(grid.branches.from_bus, grid.branches.to_bus, strict=True)):
        corridors[frozenset(ends)].append(row)
    pair_count = [(rows, None) for rows in corridors.values() if len(rows) == 2]
    return pair_count + [([], unit) for unit in np.flatnonzero(grid.units.p_max_mw > 0)]


def build_flow_equations(grid, outaged_branches, lost_unit):
    """Return (per_unit, offset_mw) of the post-outage flows, or None if the grid splits."""
    branches, units, n = grid.branches, grid.units, len(grid.buses)
    incidence = np.eye(n)[branches.from_bus] - np.eye(n)[branches.to_bus]
    susceptance = 1 / (branches.x_pu * branches.tap)
    susceptance[outaged_branches] = 0.0
    matrix = incidence.T * susceptance @ incidence
    if np.linalg.matrix_rank(matrix) < n - 1:
        return None
    ptdf = susceptance[:, None] * incidence @ np.linalg.pinv(matrix)
    after = np.eye(len(units))
    if lost_unit is not None:
        capacity = units.p_max_mw * (np.arange(len(units)) != lost_unit)
        after[:, lost_unit] = capacity / capacity.sum()
    return ptdf[:, units.bus] @ after, -ptdf[:, grid.loads.bus] @ grid.loads.p_mw


def main() -> None:
    grid = gridplug.read_grid(get_pglib_path("118_ieee"))
    units, outages = grid.units, list_outages(grid)
    lines = ["name,element"]
    for number, (outaged_branches, lost_unit) in enumerate(outages):
        elements = [grid.branches.ids[row] for row in outaged_branches] or [units.ids[lost_unit]]
        lines += [f"outage {number},{element}" for element in elements]
    equations = [
        equation
        for outage in [([], None), *outages]
        if (equation := build_flow_equations(grid, *outage))
    ]
    per_unit, offset_mw = (np.concatenate(part) for part in zip(*equations, strict=True))
    rows = []
    for scale in (1.0, 1.1, 1.2, 1.5):
        with tempfile.TemporaryDirectory() as directory:
            (path := Path(directory, "list.csv")).write_text("\n".join(lines))
            keys = {"case": grid, "contingencies": str(path), "rating_scale": scale}
            results = gridplug.run({"grid": keys | {"power_flow": "dc"}}, plugins=["dispatch"])
        limit_mw = scale * np.tile(grid.branches.rating_mva, len(equations))
        optimum = linprog(
            units.costs.slopes[:, 0],
            np.vstack([per_unit, -per_unit]),
            np.concatenate([limit_mw - offset_mw, limit_mw + offset_mw]),
            np.ones((1, len(units))),
            [grid.loads.p_mw.sum()],
            np.column_stack([units.p_min_mw, units.p_max_mw]),
        )
        flows_mw = per_unit @ results["dispatch/p_mw"].iloc[0].to_numpy() + offset_mw
        rows.append(
            [
                scale,
                results["dispatch/status"].item(),
                sum(name != "none" for name in results["dispatch/binding"].get("outage", ())),
                float(max((np.abs(flows_mw) - limit_mw).max(), 0.0)),
                f"{results['dispatch/energy_cost'].item():,.3f}",
                f"{optimum.fun:,.3f}" if optimum.success else "infeasible",
            ]
        )
    pair_count = sum(lost_unit is None for _, lost_unit in outages)
    header = ["Rating scale", "Status", "Binding after an outage", "Worst overload (MW)"]
    write_page(
        f"{pair_count} double circuits and {len(outages) - pair_count} units are listed, of which "
        f"{len(outages) + 1 - len(equations)} split the grid.",
        format_table([*header, "Cost ($/h)", "Brute force ($/h)"], rows),
        libraries=["scipy"],
    )


if __name__ == "__main__":
    main()
