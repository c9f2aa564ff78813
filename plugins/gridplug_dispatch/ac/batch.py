"""AC dispatch of many load cases on one grid."""

import numpy as np

from gridplug import State
from gridplug.common.arrays import Floats
from gridplug_dispatch.ac.dispatcher import AcDispatcher
from gridplug_dispatch.ac.predictor import AcPredictor
from gridplug_dispatch.batch import BatchSolution
from gridplug_dispatch.surrogate.predictor import DispatchPredictor


def solve_ac_load_cases(
    state: State,
    load_mw: Floats,
    predictor: AcPredictor | DispatchPredictor | None,
    scarcity_price: float,
) -> BatchSolution:
    """Dispatch `state` once for each row of `load_mw` (cases by loads), at constant power factors.

    The cases are solved by ascending total load, each from the previous one. `predictor` starts
    the first. No case is `certified`, because the method has no active set.
    """
    grid, count, dispatcher = state.grid, len(load_mw), AcDispatcher(scarcity_price=scarcity_price)
    p_mw, lmp = np.empty((count, len(grid.units))), np.empty((count, len(grid.buses)))
    cost, overload_mw, shed_mw = np.zeros((3, count))
    status = np.empty(count, "U8")
    for case in np.argsort(load_mw.sum(axis=1), kind="stable"):
        is_zero = state.load_mw == 0
        ratio = np.where(is_zero, 1.0, load_mw[case] / np.where(is_zero, 1.0, state.load_mw))
        loaded, start = (
            state.replace(load_mw=load_mw[case], load_mvar=state.load_mvar * ratio),
            None,
        )
        if predictor and not dispatcher.is_warm(loaded) and predictor.is_in_range(loaded):
            start = predictor.build_warm_start(loaded)
        solution = dispatcher.solve(loaded, start)
        p_mw[case], lmp[case] = solution.p_mw, solution.lmp
        cost[case], status[case] = solution.energy_cost, solution.status
        overload_mw[case] = max(
            (row["overload_mw"] for row in solution.list_overloads(1)), default=0.0
        )
        shed_mw[case] = 0.0 if solution.shed_mw is None else solution.shed_mw.sum()
    blocks = [(slice(None), lambda: lmp)]
    return BatchSolution(
        p_mw, list(blocks), cost, status, overload_mw, shed_mw, np.zeros(count, bool)
    )
