"""Risk: the time to rate one interval exactly.

gridplug's time is the median of the plugin's `on_interval` in a run, including recording, with a
different load in each step. "New topology" is a step in which a branch has just opened, which
requires a new factorization. Two peers solve the same next outages at the case's load.

`rundcopp` is pandapower's DC OPF with sheddable loads, called once per outage. A failed call counts
only its elapsed time. `HiGHS` is one model in angles and flows, built before timing starts. Each
outage changes its bounds and solves from the previous basis.
"""

import contextlib
import logging
import warnings

import highspy
import numpy as np
import pandapower
import pandapower.networks
from scipy import sparse

import gridplug
from benchmarks.common import format_table, get_pglib_path, measure_best_seconds, write_page
from gridplug.testing import Harness
from gridplug_risk import rate
from gridplug_risk.cases import list_next_outages

TARGETS = {"rundcopp": {"case39": 500}, "HiGHS": {"1354_pegase": 10}}


def measure_plugin(grid):
    """Return seconds per step, seconds with a new topology, and the screened fraction."""
    harness = Harness("risk", grid=grid)
    for load_scale in np.linspace(0.97, 1.03, 15):
        harness.step(load_scale)
    meshed = np.flatnonzero(~grid.get_topology(grid.branches.in_service).dc.bridges)
    for branch in np.random.default_rng(0).choice(meshed, 5, replace=False):
        harness.step(outage=grid.branches.ids[branch], duration="1h")
    seconds, lp_counts = (harness.results[key].to_numpy() for key in ("timing/risk", "risk/lps"))
    screened = 1 - lp_counts[:15].mean() / len(list_next_outages(grid))
    return np.median(seconds[1:15]), np.median(seconds[15:]), screened


def build_rundcopp_loop():
    network = pandapower.networks.case39()
    network.poly_cost = network.poly_cost.iloc[:0]
    network.load["controllable"], network.load["min_p_mw"], network.load["max_p_mw"] = (
        True,
        0.0,
        network.load.p_mw,
    )
    network.load["min_q_mvar"] = network.load["max_q_mvar"] = network.load.q_mvar
    pandapower.create_poly_costs(network, network.load.index, "load", cp1_eur_per_mw=-1.0)

    def solve_outages():
        for elements in (network.line, network.trafo, network.gen, network.ext_grid):
            for index in elements.index:
                elements.loc[index, "in_service"] = False
                with contextlib.suppress(Exception):
                    pandapower.rundcopp(network)
                elements.loc[index, "in_service"] = True

    return solve_outages


def build_warm_lp_loop(grid):
    """Return a function that solves all outages and returns the maximum shedding."""
    branches, units, loads, n = grid.branches, grid.units, grid.loads, len(grid.buses)
    m, g, buses = len(branches), len(units), sparse.eye_array(n, format="csr")
    incidence = buses[branches.from_bus] - buses[branches.to_bus]
    b = grid.base_mva / (branches.x_pu * branches.tap)
    # Columns: flows, units, load shedding, angles. Rows: Ohm's law, power balance.
    matrix = sparse.block_array(
        [
            [sparse.eye_array(m), None, None, -sparse.diags_array(b) @ incidence],
            [-incidence.T, buses[units.bus].T, buses[loads.bus].T, None],
        ],
        format="csr",
    )
    demand = np.bincount(loads.bus, loads.p_mw, n) + grid.buses.shunt_mw
    rhs = np.r_[-b * np.radians(branches.shift_deg), demand]
    angle = np.where(np.arange(n) == 0, 0.0, np.inf)
    low = np.r_[-branches.emergency_mva, units.p_min_mw.clip(max=0), loads.p_mw.clip(max=0), -angle]
    high = np.r_[branches.emergency_mva, units.p_max_mw.clip(0), loads.p_mw.clip(0), angle]
    highs = highspy.Highs()
    highs.silent()
    highs.addVars(len(low), low, high)
    shed = m + g + np.flatnonzero(loads.p_mw > 0)
    highs.changeColsCost(len(shed), shed, np.ones(len(shed)))
    highs.addRows(m + n, rhs, rhs, matrix.nnz, matrix.indptr[:-1], matrix.indices, matrix.data)
    highs.run()

    def solve_outages():
        worst_mw = 0.0
        for column in range(m + g):
            highs.changeColBounds(column, 0.0, 0.0)
            if column < m:
                highs.changeRowBounds(column, -np.inf, np.inf)
            highs.run()
            worst_mw = max(worst_mw, highs.getObjectiveValue())
            highs.changeColBounds(column, low[column], high[column])
            if column < m:
                highs.changeRowBounds(column, rhs[column], rhs[column])
        return worst_mw

    return solve_outages


def measure_grid(name):
    grid = gridplug.read_grid(name if name.startswith("case") else get_pglib_path(name))
    step_s, new_topology_s, screened = measure_plugin(grid)
    worst_mw, solve_outages = [], build_warm_lp_loop(grid)
    peers = {"HiGHS": lambda: worst_mw.append(solve_outages())}
    if name == "case39":
        peers["rundcopp"] = build_rundcopp_loop()
    times = measure_best_seconds(*peers.values(), rounds=1 if len(grid.buses) > 1000 else 3)
    assert abs(worst_mw[0] - rate(grid)["worst_mw"].item()) < 1e-3, (
        "the peer solves another problem"
    )
    plugin_columns = [
        grid.name,
        len(list_next_outages(grid)),
        f"{screened:.1%}",
        1e3 * step_s,
        1e3 * new_topology_s,
    ]
    return [
        [
            *plugin_columns,
            peer,
            1e3 * peer_s,
            peer_s / step_s,
            peer_s / new_topology_s,
            TARGETS[peer].get(name, ""),
        ]
        for peer, peer_s in zip(peers, times, strict=True)
    ]


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    header = ["Grid", "Next outages", "Need no LP", "gridplug (ms)", "New topology (ms)"]
    header += ["Peer", "Peer (ms)", "Times faster", "On a new topology", "Target"]
    names = "case39", "118_ieee", "300_ieee", "1354_pegase"
    rows = [row for name in names for row in measure_grid(name)]
    write_page(format_table(header, rows), libraries=["numba", "highspy", "pandapower"])
