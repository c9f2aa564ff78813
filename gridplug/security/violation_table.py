"""Converts violations to the columns of the `grid/security` result."""

import numpy as np

from gridplug.common.arrays import Floats
from gridplug.grid import Grid
from gridplug.security.dc_comparison import DcComparison
from gridplug.security.violations import (
    RELATIVE_TOLERANCE,
    ViolationKind,
    Violations,
    concatenate_violations,
)

Columns = dict[str, np.ndarray]

_KIND_NAMES = np.array([kind.name.lower().replace("_", " ") for kind in ViolationKind], object)
_SEEN_BY = np.array(["", "dc only", "ac only", "both"], object)


def build_columns(
    grid: Grid, violations: Violations, lost_power_mw: Floats, dc: DcComparison
) -> Columns:
    """Return one row for each violation and each islanding outage, sorted by outage and kind."""
    entries = concatenate_violations([violations, _list_islanding(grid, violations, lost_power_mw)])
    order = np.lexsort([entries.element, entries.kind, entries.outage])
    outage, kind, element, value, limit, is_violated = Violations._make(
        values[order] for values in entries
    )
    is_overload = kind == ViolationKind.OVERLOAD.value
    is_voltage = (kind == ViolationKind.LOW_VOLTAGE.value) | (
        kind == ViolationKind.HIGH_VOLTAGE.value
    )
    dc_ratio, ac_ratio = np.full((2, len(kind)), np.nan)
    rating_mva = limit[is_overload]
    ac_ratio[is_overload] = value[is_overload] / rating_mva
    dc_ratio[is_overload] = (
        dc.compute_flows_mw(outage[is_overload], element[is_overload]) / rating_mva
    )
    seen_by = np.where(is_violated, 2 + (dc_ratio > 1 + RELATIVE_TOLERANCE), is_overload)

    lost_mw = np.full((2, len(kind)), np.nan)
    rows = np.flatnonzero((kind <= ViolationKind.ISLANDED.value) & (outage >= 0))
    imbalance_mw = np.where(np.isnan(value[rows]), 0.0, value[rows])
    lost_mw[:, rows] = lost_power_mw[:, outage[rows]] + np.maximum([imbalance_mw, -imbalance_mw], 0)

    tables = [()] * ViolationKind.OVERLOAD + [
        table.ids
        for table in (grid.branches, grid.buses, grid.buses, grid.branches, grid.units, grid.units)
    ]
    contingencies, pairs = grid.contingencies, zip(kind.tolist(), element.tolist(), strict=True)
    names = [contingencies[index].name if index >= 0 else "none" for index in outage.tolist()]
    return {
        "outage": np.array(names, object),
        "kind": _KIND_NAMES[kind],
        "element": np.array([tables[k][index] if index >= 0 else "" for k, index in pairs], object),
        "seen_by": _SEEN_BY[seen_by],
        "loading_percent": 100 * ac_ratio,
        "dc_loading_percent": 100 * dc_ratio,
        "vm_pu": np.where(is_voltage, value, np.nan),
        "limit_pu": np.where(is_voltage, limit, np.nan),
        "lost_load_mw": lost_mw[0],
        "lost_output_mw": lost_mw[1],
        "value": value,
        "limit": limit,
    }


def _list_islanding(grid: Grid, violations: Violations, lost_power_mw: Floats) -> Violations:
    """Return the outages that disconnect load or unlisted units, and are solved and balanced."""
    has_lost_load, has_lost_output = lost_power_mw != 0
    is_candidate = has_lost_load | has_lost_output
    failed = violations.outage[violations.kind < ViolationKind.ISLANDED.value]
    is_candidate[failed[failed >= 0]] = False
    candidates, contingencies = np.flatnonzero(is_candidate).tolist(), grid.contingencies
    outages = [
        index for index in candidates if has_lost_load[index] or not contingencies[index].units
    ]
    kind, nans = np.full(len(outages), ViolationKind.ISLANDED.value), np.full(len(outages), np.nan)
    return Violations(
        np.array(outages, np.int64), kind, np.full_like(kind, -1), nans, nans, kind < 0
    )
