"""The constraints that apply to one state only: contributed ones, and those of unit outages."""

from typing import NamedTuple

import numpy as np

from gridplug import State
from gridplug.common.arrays import Floats
from gridplug.grid import Overloads, Screen
from gridplug.grid.screening.unit_outages import Pickup
from gridplug_dispatch.contributed import ContributedConstraints
from gridplug_dispatch.qp.builder import Rows

PICKUP_TOLERANCE_MW = 1e-6
# A flow constraint is replaced this many times. Further linearizations accumulate, to terminate.
_MAX_REPLACEMENTS = 4


class FlowLimit(NamedTuple):
    branch: int
    outage: int
    sign: float


class _Row(NamedTuple):
    per_bus: Floats
    per_unit: Floats
    rhs_mw: float
    slack_key: int


class StateConstraints:
    """Rows that follow those of a `ConstraintSet` in the QP. A row keeps its index."""

    def __init__(self, state: State, screen: Screen) -> None:
        self._state, self._screen = state, screen
        self._rows: list[_Row] = []
        self._row_history: dict[FlowLimit, list[_Row]] = {}
        self._index_by_limit: dict[FlowLimit, int] = {}
        self._margin_rows: set[tuple[int, float]] = set()
        self.flow_limits: dict[int, FlowLimit] = {}
        """The limit of each row that restricts a flow after a unit outage, by index."""
        self.contributed_indices: list[int] = []
        """The index of each row of the `ContributedConstraints`."""

    def __len__(self) -> int:
        return len(self._rows)

    def build_rows(self) -> Rows | None:
        return Rows._make(map(np.array, zip(*self._rows, strict=True))) if self._rows else None

    def add_contributed_rows(self, contributed: ContributedConstraints) -> None:
        """Append the rows that `contributed` has gained since the previous call."""
        for index in range(len(self.contributed_indices), len(contributed.upper_mw)):
            self.contributed_indices.append(len(self._rows))
            self._add_unit_row(
                contributed.coefficients[index], contributed.upper_mw[index], -1 - index
            )

    def update_unit_outage_rows(self, p_mw: Floats, overloads: Overloads, duals: Floats) -> bool:
        """Linearize the unit outages at `p_mw`, and return whether any row changed.

        This applies to the violated limits in `overloads`, and to the rows with nonzero `duals`.
        """
        unit_outages, state = self._screen.unit_outages, self._state
        assert unit_outages is not None
        pickup = unit_outages.compute_pickup(p_mw, state.p_min_mw, state.p_max_mw)
        has_changed = self._add_margin_rows(pickup)
        selected = unit_outages.select_unit_outages(overloads.outage)
        _, branch, outage, flow_mw = Overloads._make(column[selected] for column in overloads)
        violated = set(map(FlowLimit, branch.tolist(), outage.tolist(), np.sign(flow_mw).tolist()))
        binding = {limit for index, limit in self.flow_limits.items() if duals[index] > 0}
        if not (limits := sorted(violated | binding)):
            return has_changed
        branch, outage, sign = np.array(limits, np.int64).T.copy()
        per_bus, per_unit, offset_mw = unit_outages.linearize_flows(branch, outage, pickup)
        rhs_mw = self._screen.emergency_mw[branch] - sign * offset_mw
        for k, limit in enumerate(limits):
            row = _Row(sign[k] * per_bus[k], sign[k] * per_unit[k], rhs_mw[k], 2 * limit.branch + 1)
            has_changed |= self._set_flow_row(limit, row, limit in violated)
        return has_changed

    def _add_margin_rows(self, pickup: Pickup) -> bool:
        """Require the responding units' total margin to cover each loss that has a deficit."""
        unit_outages, old_count = self._screen.unit_outages, len(self._rows)
        assert unit_outages is not None
        for loss in np.flatnonzero(pickup.deficit_mw > PICKUP_TOLERANCE_MW).tolist():
            direction, responds = float(pickup.direction[loss]), unit_outages.weights[loss] > 0
            if (loss, direction) not in self._margin_rows:
                self._margin_rows.add((loss, direction))
                self._add_unit_row(
                    direction * (responds | unit_outages.lost[loss]),
                    direction * pickup.limit_mw[loss, responds].sum(),
                    2 * (len(self._screen.normal_mw) + loss) + 1,
                )
        return len(self._rows) > old_count

    def _add_unit_row(self, per_unit: Floats, rhs_mw: float, slack_key: int) -> None:
        self._rows.append(_Row(np.zeros(len(self._state.grid.buses)), per_unit, rhs_mw, slack_key))

    def _set_flow_row(self, limit: FlowLimit, row: _Row, is_violated: bool) -> bool:
        history = self._row_history.setdefault(limit, [])
        can_replace = 0 < len(history) <= _MAX_REPLACEMENTS
        if any(
            _is_same_row(row, current) for current in history[_MAX_REPLACEMENTS:] or history[-1:]
        ):
            return False
        if can_replace:
            self._rows[self._index_by_limit[limit]] = row
        elif is_violated:
            self._index_by_limit[limit] = len(self._rows)
            self.flow_limits[len(self._rows)] = limit
            self._rows.append(row)
        else:
            return False
        history.append(row)
        return True


def _is_same_row(left: _Row, right: _Row) -> bool:
    return np.abs(left.per_unit - right.per_unit).max() < 1e-12
