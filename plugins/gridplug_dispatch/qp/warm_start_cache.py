"""A least-recently-used cache of the dual solutions in a batch."""

import numpy as np

from gridplug.common.arrays import Floats
from gridplug_dispatch.qp.active_set import QuadraticProgram

_MAX_ENTRIES = 1024


class WarmStartCache:
    """Selects the initial duals of a new case from those of solved cases.

    Each dual solution gives a lower bound on the cost that is linear in the right-hand side. The
    highest bound is selected. With linear costs it is exact if the optimal active set is cached.
    """

    def __init__(self) -> None:
        self._y, self._constant, self._last_used = np.zeros((0, 0)), np.zeros(0), np.zeros(0)
        self._access_count = 0

    def __len__(self) -> int:
        return len(self._y)

    def select_duals(self, problem: QuadraticProgram, rhs: Floats) -> Floats:
        """Return initial duals for each row of `rhs`, with 0 for constraints added since."""
        bounds = rhs[:, : self._y.shape[1]] @ self._y.T
        bounds += self._constant
        best_entries, y = bounds.argmax(axis=1), np.zeros(rhs.shape)
        y[:, : self._y.shape[1]] = self._y[best_entries]
        self._access_count += 1
        self._last_used[best_entries] = self._access_count
        return y

    def add_duals(self, problem: QuadraticProgram, y: Floats) -> None:
        """Cache each row of `y`, evicting the least recently used entries."""
        price_gap = y @ problem.matrix - problem.cost
        x = np.minimum(np.maximum(price_gap * problem.inverse_curvature, problem.low), problem.high)
        constant = np.vecdot(x, x / (2 * problem.inverse_curvature) - price_gap)
        retained = np.argsort(-self._last_used, kind="stable")[: max(_MAX_ENTRIES - len(y), 0)]
        retained_y = np.zeros((len(retained), y.shape[1]))
        retained_y[:, : self._y.shape[1]] = self._y[retained]
        self._y = np.vstack([retained_y, y])
        self._constant = np.append(self._constant[retained], constant)
        self._last_used = np.append(self._last_used[retained], np.full(len(y), self._access_count))
