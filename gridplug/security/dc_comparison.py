"""The flows of the DC screen for the state and the contingencies of an AC check."""

from weakref import WeakKeyDictionary

import numpy as np

from gridplug.common.arrays import Floats, Ints, sum_by_group
from gridplug.grid import Screen, State
from gridplug.grid.screening.outage_factors import OutageFactors
from gridplug.powerflow.dc import DcPowerFlow
from gridplug.security.violations import RELATIVE_TOLERANCE, REPEAT_MARGIN_FRACTION

# The size of a block of factors. A whole matrix that fits is kept as long as its screen.
_MAX_FACTOR_COUNT = 2**18
_factor_matrices: WeakKeyDictionary[OutageFactors, Floats] = WeakKeyDictionary()


class DcComparison:
    """An outage is an index into `grid.contingencies`, or -1 for the intact grid."""

    def __init__(self, state: State, power_flow: DcPowerFlow) -> None:
        self._solved, self._screen = power_flow.solve_state(state), Screen.of(state)

    def find_overloads(self, repeats: bool) -> tuple[Ints, Ints]:
        """Return the outage and the branch of each overload.

        Without `repeats`, a base-case overload is listed only where the outage worsens it.
        """
        solved = self._solved
        overloads = self._screen.overloads(solved.p_from_mw, solved.p_mw)
        outage, branch = overloads.outage, overloads.branch
        limit_mw = self._screen.get_limits_mw(branch, outage)
        threshold_mw, base_mw = (
            limit_mw * (1 + RELATIVE_TOLERANCE),
            np.abs(solved.p_from_mw[branch]),
        )
        if not repeats:
            is_repeat = (outage >= 0) & (base_mw > threshold_mw)
            threshold_mw[is_repeat] = (base_mw + REPEAT_MARGIN_FRACTION * limit_mw)[is_repeat]
        is_listed = np.abs(overloads.flow_mw) > threshold_mw
        return outage[is_listed], branch[is_listed]

    def compute_flows_mw(self, outage: Ints, branch: Ints) -> Floats:
        """Return the absolute flow of each `branch` after its `outage`: NaN if that is excluded."""
        solved, factors = self._solved, self._screen.outages
        starts, flows_mw = factors.term_starts, solved.p_from_mw[branch]
        counts = np.where(outage < 0, 0, starts[outage + 1] - starts[outage])
        pairs = np.repeat(np.arange(len(outage)), counts)
        if pairs.size:
            terms = np.arange(len(pairs)) + (starts[outage] + counts - counts.cumsum())[pairs]
            terms_mw = factors.get_terms_mw(solved.p_from_mw, solved.p_mw)[terms]
            change_mw = _select_factors(factors, terms, branch[pairs]) * terms_mw
            flows_mw += sum_by_group(pairs, change_mw, len(outage))
        is_excluded = np.zeros(len(starts), bool)  # the last entry is the intact grid
        is_excluded[factors.splitting] = True
        return np.where(is_excluded[outage], np.nan, np.abs(flows_mw))


def _select_factors(factors: OutageFactors, terms: Ints, branches: Ints) -> Floats:
    """Return the flow change of each of `branches` per MW of the corresponding term."""
    branch_count, term_count = factors.dc.branch_count, len(factors.term_elements)
    if branch_count * term_count <= _MAX_FACTOR_COUNT:
        if factors not in _factor_matrices:
            _factor_matrices[factors] = factors.compute_factors(np.arange(branch_count))
        return _factor_matrices[factors][terms, branches]
    distinct, columns = np.unique(branches, return_inverse=True)
    values, width = np.empty(len(terms)), max(_MAX_FACTOR_COUNT // term_count, 1)
    for first in range(0, len(distinct), width):
        block = factors.compute_factors(distinct[first : first + width])
        selected = np.flatnonzero((columns >= first) & (columns < first + width))
        values[selected] = block[terms[selected], columns[selected] - first]
    return values
