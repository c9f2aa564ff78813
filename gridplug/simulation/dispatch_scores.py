"""Records and scores a dispatch, independently of the plugin that made it."""

import numpy as np

from gridplug.common.arrays import Floats, sum_by_group
from gridplug.contract.decisions import Dispatch
from gridplug.grid import State
from gridplug.host.run_context import RunContext


def record_dispatch(run: RunContext, state: State, dispatch: Dispatch) -> Floats:
    """Record `dispatch` with its cost and security scores. Returns each island's imbalance."""
    # Deferred, because these load SciPy and numba.
    from gridplug.grid.screening.dispatch_limits import compute_overload_mw, find_dispatch_overloads
    from gridplug.grid.screening.load_at_risk import compute_load_at_risk_mw
    from gridplug.grid.screening.screen import Screen

    grid, topology = state.grid, state.topology
    cost_per_hour = grid.units.costs.per_hour(dispatch.p_mw) @ state.unit_on
    run.record("p_mw", dispatch.p_mw, "MW", grid.units.ids)
    run.record("energy_cost", float(cost_per_hour), "$/h")
    if dispatch.lmp is not None:
        run.record("lmp", dispatch.lmp, "$/MWh", grid.buses.ids)
    if dispatch.vm_set_pu is not None:
        run.record("vm_set_pu", dispatch.vm_set_pu, "pu", grid.units.ids)
    for name, values_mw in (("shed_mw", dispatch.shed_mw), ("spill_mw", dispatch.spill_mw)):
        run.record(name, 0.0 if values_mw is None else float(values_mw.sum()), "MW")
    injection_mw = _compute_injection_mw(state, dispatch)
    imbalance_mw = sum_by_group(topology.island, injection_mw, topology.n_islands)
    run.record("imbalance_mw", float(np.abs(imbalance_mw).sum()), "MW")

    screen = Screen.of(state)
    flows_mw = screen.outages.dc.flows_mw(injection_mw)
    overloads = find_dispatch_overloads(screen, state, flows_mw, dispatch.p_mw)
    overload_mw = (
        float(compute_overload_mw(screen, overloads).max()) if len(overloads.branch) else 0.0
    )
    run.record("worst_overload_mw", overload_mw, "MW")
    at_risk_mw = compute_load_at_risk_mw(state)
    run.record("load_at_risk_mw", float(at_risk_mw.max(initial=0.0)), "MW")
    run.record("total_load_at_risk_mw", float(at_risk_mw.sum()), "MW")
    return imbalance_mw


def _compute_injection_mw(state: State, dispatch: Dispatch) -> Floats:
    """Return generation minus served demand and losses at each bus."""
    grid = state.grid
    injection_mw = state.injection_mw(dispatch.p_mw)
    if dispatch.shed_mw is not None:
        injection_mw += sum_by_group(grid.loads.bus, dispatch.shed_mw, len(grid.buses))
    for values_mw in (dispatch.spill_mw, dispatch.losses_mw):
        if values_mw is not None:
            injection_mw -= values_mw
    return injection_mw
