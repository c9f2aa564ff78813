"""Open the branch that most relieves an overload, and close it once it is no longer needed."""

import numpy as np

from gridplug import Action, Close, State, Trip, hookimpl


class TopologySwitching:
    """Candidates are ranked by their DC flows. One branch at most is open at a time."""

    def __init__(self) -> None:
        self.opened: int | None = None

    @hookimpl
    def on_interval(self, state: State) -> list[Action]:
        if state.status != "ok":
            return []
        branches = state.grid.branches
        if self.opened is not None:
            branch_on = state.branch_on.copy()
            branch_on[self.opened] = True
            closed = state.replace(branch_on=branch_on)
            flows_mw = closed.topology.dc.flows_mw(state.injection_mw(state.p_mw))
            if (np.abs(flows_mw) > 0.95 * branches.rating_mva).any():
                return []
            branch_id, self.opened = branches.ids[self.opened], None
            return [Close(branch_id)]

        dc, flows_mw = state.topology.dc, state.p_from_mw
        best_loading = (np.abs(flows_mw) / branches.rating_mva).max()
        if best_loading <= 1.0:
            return []
        for index in np.flatnonzero(state.branch_on & ~dc.bridges).tolist():
            after_mw = flows_mw + dc.lodf([index])[:, 0] * flows_mw[index]
            if (loading := (np.abs(after_mw) / branches.rating_mva).max()) < best_loading - 0.01:
                best_loading, self.opened = loading, index
        return [] if self.opened is None else [Trip(branches.ids[self.opened])]
