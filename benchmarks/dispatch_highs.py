"""The baselines of the screening paper: the dispatch as an LP in HiGHS.

They use gridplug's sensitivities, and either its screen or a precomputed dense LODF matrix.
"""

from typing import NamedTuple

import highspy
import numpy as np

from gridplug import State
from gridplug.common.arrays import Floats
from gridplug.grid import Overloads, Screen
from gridplug_dispatch.constraint_set import ConstraintSet
from gridplug_dispatch.cost_segments import build_cost_segments, compute_penalties
from gridplug_dispatch.qp.builder import compute_rhs


class HighsResult(NamedTuple):
    energy_cost: float
    iterations: int
    status: str


class DenseScreen:
    """Computes all single-outage flows as one dense array."""

    def __init__(self, screen: Screen) -> None:
        self._screen, self._outage = screen, np.flatnonzero(np.diff(screen.outages.term_starts))
        self._factors = screen.outages.compute_factors(np.arange(len(screen.normal_mw))).T.copy()
        self._after = np.empty_like(self._factors)

    def find_overloads(self, flows_mw: Floats, most: None) -> Overloads:
        """Return all overloads. `most` exists to match the signature of `Screen.overloads`."""
        screen, after = self._screen, self._after
        np.multiply(self._factors, screen.outages.get_terms_mw(flows_mw), out=after)
        after += flows_mw[:, None]
        over = np.flatnonzero(np.abs(after) > screen.emergency_mw[:, None] + 1e-6)
        branch, term = np.divmod(over, after.shape[1])
        intact = np.flatnonzero(np.abs(flows_mw) > screen.normal_mw + 1e-6)
        branch = np.concatenate([intact, branch])
        outage = np.concatenate([np.full(len(intact), -1), self._outage[term]])
        flow_mw = np.concatenate([flows_mw[intact], after.flat[over]])
        return Overloads(0 * branch, branch, outage, flow_mw)


class HighsDispatch:
    """Dispatches one grid with linear costs, using the plugin's overload penalties."""

    def __init__(self, state: State, dense: bool = False) -> None:
        self.screen, self.penalties = Screen.of(state), compute_penalties(state.grid.units)
        self.segments = build_cost_segments(state)
        self._find_overloads = (
            DenseScreen(self.screen).find_overloads if dense else self.screen.overloads
        )
        self.highs = highspy.Highs()
        self.highs.setOptionValue("output_flag", False)
        self.highs.setOptionValue("presolve", "off")  # presolve discards the basis
        self.reset_constraints()

    def reset_constraints(self, constraints: ConstraintSet | None = None) -> None:
        """Discard the basis and restart with `constraints`, or with none."""
        segments, n = self.segments, len(self.segments.bus)
        self.constraints = ConstraintSet(self.screen) if constraints is None else constraints
        self._row_count, self._overload_columns = 0, {}
        self.highs.clearModel()
        self.highs.addCols(n, segments.cost, segments.low, segments.high, 0, [], [], [])
        self.highs.addRow(0.0, 0.0, n, np.arange(n, dtype=np.int32), np.ones(n))

    def solve_state(self, state: State, most: int | None = 1) -> HighsResult:
        """Solve, adding each branch's `most` largest violations per iteration; None adds all."""
        highs, constraints, segments, iterations = self.highs, self.constraints, self.segments, 0
        injection_mw, required_mw, _ = segments.compute_balance(state, state.demand_mw[None])
        missing_keys: list[int] = []
        while missing_keys or not iterations:
            iterations += 1
            constraints.add_keys(missing_keys)
            self._add_rows()
            lower = compute_rhs(
                self.screen.outages.dc,
                constraints.rows,
                required_mw,
                injection_mw,
                segments.base_mw,
            )[0]
            upper = np.full(len(lower), np.inf)
            upper[0] = lower[0]
            highs.changeRowsBounds(len(lower), np.arange(len(lower), dtype=np.int32), lower, upper)
            highs.run()
            if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
                highs.clearSolver()
                highs.run()
                assert highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
            x = np.array([highs.getSolution().col_value])
            p_mw, new_injection_mw = segments.compute_outputs(x, injection_mw)
            overloads = self._find_overloads(
                state.topology.dc.flows_mw(new_injection_mw[0]), most=most
            )
            missing_keys = constraints.find_missing_keys(overloads) if len(overloads.case) else []
        cost = state.grid.units.costs.per_hour(p_mw[0]) @ state.unit_on
        return HighsResult(float(cost), iterations, "insecure" if len(overloads.case) else "secure")

    def _add_rows(self) -> None:
        constraints, new, n = self.constraints, slice(self._row_count, None), len(self.segments.bus)
        if self._row_count == len(constraints):
            return
        overload_keys = constraints.rows.slack_keys[new].tolist()
        new_keys = [
            key for key in dict.fromkeys(overload_keys) if key not in self._overload_columns
        ]
        self._overload_columns |= {
            key: n + k for k, key in enumerate(new_keys, len(self._overload_columns))
        }
        price = np.where(
            np.array(new_keys, int) & 1,
            self.penalties.contingency_overload,
            self.penalties.overload,
        )
        self.highs.addCols(len(new_keys), price, 0 * price, np.inf * price, 0, [], [], [])

        m = len(overload_keys)
        values, columns = np.ones((m, n + 1)), np.empty((m, n + 1), np.int32)
        values[:, :n] = -constraints.rows.per_bus[new][:, self.segments.bus]
        columns[:, :n] = np.arange(n)
        columns[:, n] = [self._overload_columns[key] for key in overload_keys]
        starts, free = np.arange(m, dtype=np.int32) * (n + 1), np.full(m, np.inf)
        self.highs.addRows(m, -free, free, values.size, starts, columns.ravel(), values.ravel())
        self._row_count = len(constraints)


def build_all_constraints(screen: Screen) -> ConstraintSet:
    """Return both directions of each rated branch, for the base case and all outages."""
    outages = screen.outages
    pairs = [
        (branch, outage)
        for outage in [-1, *np.flatnonzero(np.diff(outages.term_starts)).tolist()]
        for branch in np.flatnonzero(np.isfinite(screen.normal_mw)).tolist()
        if outage < 0 or branch not in outages.contingencies[outage].branches
    ]
    branch, outage = np.repeat(pairs, 2, axis=0).T.copy()
    constraints = ConstraintSet(screen)
    constraints.add_keys(
        constraints.find_missing_keys(
            Overloads(0 * branch, branch, outage, np.tile([1.0, -1.0], len(pairs)))
        )
    )
    return constraints
