"""Limit the total flow on a group of branches, whichever plugin dispatches or commits."""

import numpy as np

from gridplug import Candidate, LinearConstraint, State, hookimpl


class InterfaceLimit:
    """Each of `branches` counts from its from bus to its to bus."""

    def __init__(self, branches: list[str], limit_mw: float, name: str = "interface") -> None:
        self.branches, self.limit_mw, self.name = branches, limit_mw, name

    @hookimpl
    def on_constraints(self, state: State, candidate: Candidate | None) -> list[LinearConstraint]:
        if candidate is not None:  # the constraint does not depend on the solution
            return []
        grid, dc = state.grid, state.topology.dc
        indices = [index for branch in self.branches for index in grid.branches.rows[branch]]
        # The flow is linear in the outputs: that of the loads alone, plus a PTDF for each unit.
        load_flow_mw = dc.flows_mw(state.injection_mw(np.zeros(len(grid.units))))[indices].sum()
        ptdf = dc.ptdf(indices).sum(axis=0)[grid.units.bus]
        coefficients = dict(zip(grid.units.ids, ptdf, strict=True))
        return [LinearConstraint(self.name, coefficients, upper=self.limit_mw - load_flow_mw)]
