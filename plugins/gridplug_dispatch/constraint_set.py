"""The generated branch constraints that stay valid while the topology is unchanged."""

from itertools import compress

import numpy as np

from gridplug.common.arrays import Bools, Floats, Ints
from gridplug.common.jit import compile_kernel
from gridplug.grid import Overloads, Screen
from gridplug.grid.screening.dispatch_limits import compute_flow_signs
from gridplug_dispatch.qp.builder import Rows

_MAX_RELATED_SETS = 32
_MAX_CACHED_VALUES = 20_000


class ConstraintSet:
    """Linear flow constraints, each for one branch, one outage and one direction.

    A negative outage is the base case: -1 for the rating, or an angle-difference limit. Outages of
    units are not included, because their flows are only piecewise linear.
    """

    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        dc = screen.outages.dc
        self.equality_count = len(dc.reference) + len(dc.secondary_slack_buses)
        """Number of balance rows: one per island, then one per additional slack bus."""
        self.keys: dict[int, None] = {}
        self.branch = self.outage = np.empty(0, np.int64)
        self._related_sets: dict[tuple[int, ...], ConstraintSet] = {}
        self._per_bus_buffer: Floats = np.empty((0, dc.bus_count))
        self.rows = Rows(self._per_bus_buffer, np.empty((0, 0)), np.empty(0), self.branch)

    def __len__(self) -> int:
        return len(self.keys)

    def find_missing_keys(self, overloads: Overloads) -> list[int]:
        """Return the distinct keys of the `overloads` that this set can contain but does not."""
        return [key for key in self.list_keys(overloads) if key not in self.keys]

    def list_keys(self, overloads: Overloads) -> list[int]:
        """Return the distinct keys of `overloads`, except those of unit outages."""
        screen = self.screen
        if screen.unit_outages is not None:
            is_linear = ~screen.unit_outages.select_unit_outages(overloads.outage)
            overloads = Overloads._make(column[is_linear] for column in overloads)
        has_angle_limits = len(screen.angle_limited_branches)
        sign = compute_flow_signs(overloads) if has_angle_limits else overloads.flow_mw
        keys = encode_constraint_keys(
            overloads.branch, overloads.outage, sign, len(screen.normal_mw)
        )
        return list(dict.fromkeys(keys.tolist()))

    def add_keys(self, keys: list[int]) -> None:
        """Append the constraints for `keys`, none of which may be in the set already."""
        if not keys:
            return
        branch, outage, sign = decode_constraint_keys(np.array(keys), len(self.screen.normal_mw))
        per_bus, _, offset_mw = self.screen.outages.sensitivities(branch, outage)
        old_count, new_count = len(self.keys), len(self.keys) + len(keys)
        if new_count > len(self._per_bus_buffer):
            self._per_bus_buffer = np.empty((2 * new_count, per_bus.shape[1]))
            self._per_bus_buffer[:old_count] = self.rows.per_bus
        np.multiply(per_bus, sign[:, None], out=self._per_bus_buffer[old_count:new_count])
        rhs_mw = self.screen.get_limits_mw(branch, outage) - sign * offset_mw
        self.branch = np.concatenate([self.branch, branch])
        self.outage = np.concatenate([self.outage, outage])
        self.rows = Rows(
            self._per_bus_buffer[:new_count],
            np.empty((new_count, 0)),
            np.concatenate([self.rows.rhs_mw, rhs_mw]),
            2 * self.branch + (self.outage >= 0),
        )
        self.keys.update(dict.fromkeys(keys))

    def get_related_set(self, keys: tuple[int, ...]) -> "ConstraintSet":
        """Return a shared set with exactly `keys`. Active sets recur, so recent ones are cached."""
        related = self._related_sets.pop(keys, None)
        if related is None:
            related = ConstraintSet(self.screen)
            related.add_keys(list(keys))
        if related.rows.per_bus.size <= _MAX_CACHED_VALUES:
            self._related_sets[keys] = related
            if len(self._related_sets) > _MAX_RELATED_SETS:
                del self._related_sets[next(iter(self._related_sets))]
        return related

    def select_subset(self, mask: Bools) -> "ConstraintSet":
        """Return a new set of the constraints where `mask` is true."""
        subset = ConstraintSet(self.screen)
        subset.keys = dict.fromkeys(compress(self.keys, mask.tolist()))
        indices = mask.nonzero()[0]
        subset.branch, subset.outage = self.branch[indices], self.outage[indices]
        subset.rows = Rows._make([column.take(indices, 0) for column in self.rows])
        subset._per_bus_buffer = subset.rows.per_bus
        return subset


@compile_kernel
def encode_constraint_keys(branch: Ints, outage: Ints, flow_mw: Floats, branch_count: int) -> Ints:
    """Pack each branch, outage and flow direction into one key, negative for an angle limit."""
    keys = np.empty(len(branch), np.int64)
    for k in range(len(keys)):
        keys[k] = 2 * ((outage[k] + 1) * branch_count + branch[k]) + (flow_mw[k] < 0)
    return keys


def decode_constraint_keys(keys: Ints, branch_count: int) -> tuple[Ints, Ints, Floats]:
    """Return the branch indices, outage indices and flow signs of `keys`."""
    outage_plus_one, branch = np.divmod(keys >> 1, branch_count)
    return branch, outage_plus_one - 1, 1.0 - 2.0 * (keys & 1)
