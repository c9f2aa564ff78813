"""An independent check of a dispatch: pandapower's `runpp` after the outage of each branch."""

import copy

import numpy as np
import pandapower as pp
from pandapower.topology import connected_components, create_nxgraph

from gridplug.grid import compute_pickup_weights


def find_largest_excess(net, state, rating_scale=1.0):
    """Return the largest relative overload, voltage violation in pu, or imbalance in per unit.

    `state` is a solved dispatch of the pandapower `net`. The result is negative if there is none.
    """
    net, grid = copy.deepcopy(net), state.grid
    net.load["p_mw"], net.load["q_mvar"] = state.load_mw, state.load_mvar
    net.gen = net.gen.iloc[:0]
    net.ext_grid, net.sgen = net.ext_grid.iloc[:0], net.sgen.iloc[:0]
    units = grid.units
    assert not np.isnan(state.vm_set_pu).any()
    pp.create_gens(
        net,
        net.bus.index[units.bus],
        state.p_mw,
        state.vm_set_pu,
        min_q_mvar=units.q_min_mvar,
        max_q_mvar=units.q_max_mvar,
    )
    branches = [(name, index) for name in ("line", "trafo") for index in net[name].index]
    return max(_solve_outage(net, state, branch, rating_scale) for branch in [None, *branches])


def _solve_outage(net, state, branch, rating_scale):
    grid = state.grid
    for name in ("line", "trafo"):
        net[name]["in_service"] = [(name, index) != branch for index in net[name].index]
    net.bus["in_service"] = True
    live_buses = max(connected_components(create_nxgraph(net)), key=len)
    net.bus["in_service"] = net.bus.index.isin(live_buses)
    is_running = net.gen.bus.isin(live_buses).to_numpy() & state.unit_on
    slack = np.argmax(is_running * (1 + grid.units.reference))
    net.gen["in_service"], net.gen["slack"] = is_running, net.gen.index == slack
    net.gen["vm_pu"] = state.vm_set_pu
    weight, pickup_mw = compute_pickup_weights(grid, is_running), 0.0
    for _ in range(60):
        p_mw = np.clip(
            state.p_mw + pickup_mw * weight / weight.sum(), state.p_min_mw, state.p_max_mw
        )
        net.gen["p_mw"] = p_mw
        pp.runpp(net, enforce_q_lims=True, numba=False, tolerance_mva=1e-9)
        missing_mw = net.res_gen.p_mw[slack] - p_mw[slack]
        if abs(missing_mw) < 1e-4:
            break
        is_free = (p_mw < state.p_max_mw) if missing_mw > 0 else (p_mw > state.p_min_mw)
        pickup_mw += missing_mw * weight.sum() / max(weight @ is_free, 1e-9)
    else:
        return abs(missing_mw) / grid.base_mva
    widening_pu, vm_pu = 0.05 * (branch is not None), net.res_bus.vm_pu
    excesses = [vm_pu - net.bus.max_vm_pu - widening_pu, net.bus.min_vm_pu - widening_pu - vm_pu]
    excesses += [
        net[f"res_{name}"].loading_percent / (100 * rating_scale) - 1 for name in ("line", "trafo")
    ]
    return np.nanmax(np.concatenate(excesses))
