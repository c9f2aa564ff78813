"""Last-value imputation of missing telemetry."""

from collections.abc import Sequence

import numpy as np

from gridplug import Grid, State
from gridplug.common.arrays import Bools, Floats
from gridplug.errors import prefix_errors
from gridplug_risk.cases import OperatingPoints
from gridplug_risk.settings import TimePeriod


def get_readings_mw(state: State) -> Floats:
    """Return each load's demand, then each unit's maximum output."""
    return np.concatenate([state.load_mw + state.unserved_mw, state.p_max_mw])


def get_default_readings_mw(grid: Grid) -> Floats:
    """Return the case values, which substitute for readings that were never received."""
    units = grid.units
    values = np.r_[grid.loads.p_mw, np.where(units.dispatchable, units.p_max_mw, units.p_mw)]
    return np.where(np.isnan(values), 0.0, values)


def select_readings(grid: Grid, elements: Sequence[str] | None) -> Bools:
    """Return the mask of `elements`; None selects all loads, renewables and fixed units."""
    load_count = len(grid.loads)
    if elements is None:
        return np.r_[np.ones(load_count, bool), grid.units.renewable | ~grid.units.dispatchable]
    selected = np.zeros(load_count + len(grid.units), bool)
    for element in elements:
        with prefix_errors("telemetry_gaps"):
            element_type, indices = grid.find_element(element, "load", "unit")
        selected[np.array(indices) + (load_count if element_type == "unit" else 0)] = True
    return selected


def impute_readings(
    state: State, last_mw: Floats, gaps: Sequence[TimePeriod]
) -> tuple[OperatingPoints, Floats, Bools]:
    """Return the imputed operating point, the updated `last_mw`, and the imputation mask."""
    grid, values = state.grid, get_readings_mw(state)
    missing = np.isnan(values)
    for gap in gaps:
        if gap.has_overlap(state.time_ns, state.step_ns):
            missing |= select_readings(grid, gap.elements)
    if state.filled:
        missing |= select_readings(grid, state.filled)
    # An element that is switched off needs no reading and does not update `last_mw`.
    running = np.concatenate([values[: len(grid.loads)] != 0, state.unit_on])
    missing &= running
    cases = OperatingPoints.from_states([state])
    if missing.any():
        values = np.where(missing, last_mw, values)
        load_mw, p_max_mw = np.split(values[None], [len(grid.loads)], axis=1)
        p_min_mw = np.where(np.isnan(cases.p_min_mw), 0.0, cases.p_min_mw)
        p_min_mw = np.where(grid.units.dispatchable, p_min_mw, p_max_mw)
        cases = cases._replace(load_mw=load_mw, p_min_mw=p_min_mw, p_max_mw=p_max_mw)
    running[: len(grid.loads)] = True
    return cases, np.where(running, values, last_mw), missing
