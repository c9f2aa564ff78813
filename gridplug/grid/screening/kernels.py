"""The compiled loops of the screen and of the outage factors.

The *impact* of a contingency on a branch is the largest flow change that it causes when each of its
terms is within `term_scale_mw`. Each branch has an impact list: contingencies in order of
decreasing impact, then a sentinel (-1) whose impact bounds those of all other contingencies.
`ImpactLists` describes the arrays. Kernels receive them separately, which numba dispatches faster.
"""

from typing import NamedTuple

import numpy as np

from gridplug.common.arrays import Bools, Floats, Ints
from gridplug.common.jit import compile_kernel

BASE_CASE = -1
ANGLE_UPPER, ANGLE_LOWER = -2, -3
"""The outage codes of the upper and lower flow limits that angle-difference limits imply."""
UNRESOLVED = -4
"""Replaces the contingency index of a branch whose impact list is too short to decide."""

# A smaller impact is rounding error.
_MIN_IMPACT_MW = 1e-8


class ImpactLists(NamedTuple):
    """The concatenated impact lists of several branches."""

    entry_outage: Ints
    entry_impact_mw: Floats
    entry_offset: Ints
    """The index in `entry_factors` of each entry's first factor."""
    entry_factors: Floats
    """The outage factor of each term of each entry."""


@compile_kernel
def build_impact_lists(
    factors: Floats,
    term_starts: Ints,
    term_scale_mw: Floats,
    min_impact_mw: Floats,
    max_length: Ints,
) -> tuple[Ints, Ints, Floats, Ints, Floats]:
    """Build the impact list of each column of `factors`, which has shape (terms, branches).

    A list has at most `max_length` contingencies, each with an impact above `min_impact_mw`.
    Returns the first entry of each list, followed by the fields of `ImpactLists`.
    """
    outage_count, width = len(term_starts) - 1, factors.shape[1]
    candidates = np.empty((width, outage_count), np.int64)
    candidate_impact_mw = np.empty((width, outage_count))
    counts, unlisted_mw, impact_mw = np.zeros(width, np.int64), np.zeros(width), np.empty(width)
    min_impact_mw = np.maximum(min_impact_mw, _MIN_IMPACT_MW)
    for outage in range(outage_count):
        impact_mw[:] = 0.0
        for term in range(term_starts[outage], term_starts[outage + 1]):
            for k in range(width):
                impact_mw[k] += abs(factors[term, k]) * term_scale_mw[term]
        affected_count = 0
        for k in range(width):
            affected_count += impact_mw[k] > min_impact_mw[k]
            minor_mw = impact_mw[k] if impact_mw[k] <= min_impact_mw[k] else 0.0
            unlisted_mw[k] = max(unlisted_mw[k], minor_mw)
        if affected_count:
            for k in range(width):
                if impact_mw[k] > min_impact_mw[k]:
                    candidates[k, counts[k]] = outage
                    candidate_impact_mw[k, counts[k]] = impact_mw[k]
                    counts[k] += 1

    entry_count = np.minimum(counts, max_length).sum() + width
    list_starts, entry_outage = np.empty(width, np.int64), np.full(entry_count, -1)
    entry_impact_mw, entry_offset = np.empty(entry_count), np.empty(entry_count, np.int64)
    entry = factor_count = 0
    for k in range(width):
        list_starts[k] = entry
        order = np.argsort(-candidate_impact_mw[k, : counts[k]], kind="mergesort")
        for rank, index in enumerate(order):
            if rank == max_length[k]:
                unlisted_mw[k] = candidate_impact_mw[k, index]
                break
            outage = candidates[k, index]
            entry_outage[entry], entry_offset[entry] = outage, factor_count
            entry_impact_mw[entry] = candidate_impact_mw[k, index]
            factor_count += term_starts[outage + 1] - term_starts[outage]
            entry += 1
        entry_impact_mw[entry], entry_offset[entry] = unlisted_mw[k], factor_count
        entry += 1
    entry_factors = np.empty(factor_count)
    for k in range(width):
        entry = list_starts[k]
        while entry_outage[entry] >= 0:
            first_term = term_starts[entry_outage[entry]]
            for offset in range(term_starts[entry_outage[entry] + 1] - first_term):
                entry_factors[entry_offset[entry] + offset] = factors[first_term + offset, k]
            entry += 1
    return list_starts, entry_outage, entry_impact_mw, entry_offset, entry_factors


@compile_kernel
def find_candidate_branches(
    min_flow_mw: Floats,
    max_flow_mw: Floats,
    min_term_mw: Floats,
    max_term_mw: Floats,
    normal_mw: Floats,
    emergency_mw: Floats,
    term_starts: Ints,
    inverse_term_scale: Floats,
    list_starts: Ints,
    entry_outage: Ints,
    entry_impact_mw: Floats,
    entry_offset: Ints,
    entry_factors: Floats,
) -> Bools:
    """Return whether each branch can be overloaded by flows and terms within the given ranges."""
    max_term_ratio, is_candidate = 0.0, np.empty(len(list_starts), np.bool_)
    for term in range(len(inverse_term_scale)):
        term_mw = max(max_term_mw[term], -min_term_mw[term])
        max_term_ratio = max(max_term_ratio, term_mw * inverse_term_scale[term])
    for branch in range(len(list_starts)):
        peak_mw = max(max_flow_mw[branch], -min_flow_mw[branch])
        limit_mw, entry = emergency_mw[branch], list_starts[branch]
        may_overload = peak_mw > normal_mw[branch]
        while not may_overload and peak_mw + max_term_ratio * entry_impact_mw[entry] > limit_mw:
            outage, upper_mw, lower_mw = (
                entry_outage[entry],
                max_flow_mw[branch],
                min_flow_mw[branch],
            )
            if outage >= 0:
                for term in range(term_starts[outage], term_starts[outage + 1]):
                    factor = entry_factors[entry_offset[entry] + term - term_starts[outage]]
                    upper_mw += max(factor * min_term_mw[term], factor * max_term_mw[term])
                    lower_mw += min(factor * min_term_mw[term], factor * max_term_mw[term])
            may_overload = outage < 0 or max(upper_mw, -lower_mw) > limit_mw
            entry += 1
        is_candidate[branch] = may_overload
    return is_candidate


@compile_kernel
def scan_overloads(
    branches: Ints,
    flows_mw: Floats,
    terms_mw: Floats,
    normal_mw: Floats,
    emergency_mw: Floats,
    max_per_branch: int,
    term_starts: Ints,
    inverse_term_scale: Floats,
    list_starts: Ints,
    entry_outage: Ints,
    entry_impact_mw: Floats,
    entry_offset: Ints,
    entry_factors: Floats,
    keys: Ints,
    overload_flow_mw: Floats,
) -> tuple[int, int]:
    """Find the overloads of `branches` in each case (a row of `flows_mw` and `terms_mw`).

    Writes (case, branch, contingency) to the columns of `keys`, and the flow to `overload_flow_mw`,
    for `BASE_CASE` and the `max_per_branch` worst contingencies. Returns the number of entries, or
    -1 if the buffers may be too small, and the number of those that are `UNRESOLVED`.
    """
    count = unresolved_count = 0
    for case in range(len(flows_mw)):
        max_term_ratio = 0.0
        for term in range(len(inverse_term_scale)):
            term_ratio = abs(terms_mw[case, term]) * inverse_term_scale[term]
            max_term_ratio = max(max_term_ratio, term_ratio)
        for branch in branches:
            flow_mw, limit_mw = flows_mw[case, branch], emergency_mw[branch]
            entry = list_starts[branch]
            if count + max_per_branch + 2 > len(overload_flow_mw):
                return -1, 0
            if abs(flow_mw) > normal_mw[branch]:
                keys[0, count], keys[1, count], keys[2, count] = case, branch, BASE_CASE
                overload_flow_mw[count] = flow_mw
                count += 1
            first_slot = slot = count
            while abs(flow_mw) + max_term_ratio * entry_impact_mw[entry] > limit_mw:
                outage, post_mw = entry_outage[entry], flow_mw
                if outage < 0:
                    if entry_impact_mw[entry] > _MIN_IMPACT_MW:
                        keys[1, count], keys[2, count] = branch, UNRESOLVED
                        count, unresolved_count = count + 1, unresolved_count + 1
                    break
                for offset in range(term_starts[outage + 1] - term_starts[outage]):
                    factor = entry_factors[entry_offset[entry] + offset]
                    post_mw += factor * terms_mw[case, term_starts[outage] + offset]
                if abs(post_mw) > limit_mw:
                    keys[0, slot], keys[1, slot], keys[2, slot] = case, branch, outage
                    overload_flow_mw[slot] = post_mw
                    count = slot = max(count, slot + 1)
                    if count - first_slot == max_per_branch:
                        # The slots are full: only a larger flow may replace the smallest one.
                        limit_mw = np.inf
                        for used_slot in range(first_slot, count):
                            if abs(overload_flow_mw[used_slot]) < limit_mw:
                                limit_mw, slot = abs(overload_flow_mw[used_slot]), used_slot
                entry += 1
    return count, unresolved_count


@compile_kernel
def accumulate_outage_transfers(
    ptdf: Floats,
    branches: Ints,
    outages: Ints,
    term_starts: Ints,
    term_elements: Ints,
    injection_indptr: Ints,
    injection_indices: Ints,
    injection_data: Floats,
    from_bus: Ints,
    to_bus: Ints,
    mw_per_rad: Floats,
    flow_offset_mw: Floats,
    transfers: Floats,
    per_unit: Floats,
) -> Floats:
    """Add the outage factors of each (branch, outage) pair to `transfers` and `per_unit`.

    Both start at zero. Column `pair` of `ptdf` belongs to `branches[pair]`. The `injection_` arrays
    are the CSR matrix of equivalent injections. Returns each pair's flow at zero injection.
    """
    offset_mw = np.empty(len(branches))
    for pair in range(len(branches)):
        offset_mw[pair] = flow_offset_mw[branches[pair]]
        for term in range(term_starts[max(outages[pair], 0)], term_starts[outages[pair] + 1]):
            factor, element = 0.0, term_elements[term]
            for entry in range(injection_indptr[term], injection_indptr[term + 1]):
                factor += injection_data[entry] * ptdf[injection_indices[entry], pair]
            if element >= len(from_bus):
                per_unit[pair, element - len(from_bus)] = factor
            else:
                transfers[from_bus[element], pair] += factor * mw_per_rad[element]
                transfers[to_bus[element], pair] -= factor * mw_per_rad[element]
                offset_mw[pair] += factor * flow_offset_mw[element]
    return offset_mw
