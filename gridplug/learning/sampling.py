"""Random operating points around a sequence of states."""

from collections.abc import Callable

import numpy as np

from gridplug.common.arrays import Floats, sum_by_group
from gridplug.errors import InputError
from gridplug.grid import State


def sample_operating_points(
    get_state: Callable[[int], State],
    step_count: int,
    sample_count: int,
    rng: np.random.Generator,
    *,
    total_load_range: tuple[float, float],
    load_sigma: float,
    renewable_sigma: float,
) -> list[State]:
    """Return `sample_count` perturbed copies of `get_state(step)` at random steps.

    All loads that are not fixed are scaled by one uniform factor from `total_load_range`. Each
    load and each renewable's availability also gets a normal factor with mean 1 and standard
    deviation `load_sigma` or `renewable_sigma`, clipped at 0.
    """
    steps = rng.integers(step_count, size=sample_count)
    base_states = {step: get_state(step) for step in np.unique(steps).tolist()}
    states = []
    for step in steps:
        state = base_states[step]
        loads, units = state.grid.loads, state.grid.units
        total_factor = rng.uniform(*total_load_range)
        state = state.scale_loads(total_factor * rng.normal(1.0, load_sigma, len(loads)).clip(0.0))
        if units.renewable.any():
            state = scale_renewables(state, rng.normal(1.0, renewable_sigma, len(units)).clip(0.0))
        states.append(state)
    return states


def scale_renewables(state: State, factors: Floats) -> State:
    """Scale each renewable's available power by `factors` (by unit), up to its capacity."""
    units = state.grid.units
    is_scaled = units.renewable & np.isfinite(state.p_max_mw)
    original_mw = np.where(is_scaled, state.p_max_mw, 0.0)
    available_mw = np.minimum(original_mw * factors, np.maximum(units.p_max_mw, original_mw))
    p_min_mw = np.where(units.dispatchable, np.minimum(state.p_min_mw, available_mw), available_mw)
    return state.replace(
        p_min_mw=np.where(is_scaled, p_min_mw, state.p_min_mw),
        p_max_mw=np.where(is_scaled, available_mw, state.p_max_mw),
        p_set_mw=np.where(is_scaled, available_mw, state.p_set_mw),
    )


def sample_outages(
    states: list[State],
    rng: np.random.Generator,
    *,
    branch_probability: float,
    unit_probability: float,
    max_outages: int,
) -> list[State]:
    """Return `states` with random outages that neither split an island nor leave it short.

    Each state has `max_outages` trials for a branch, and as many for a unit, with these success
    probabilities. Raises `InputError` if trials succeed, but no element of the type can be lost.
    """
    if max_outages < 1:
        raise InputError(f"max_outages must be at least 1, not {max_outages}")
    states = list(states)
    for element_type, probability, remove_element in (
        ("branch", branch_probability, _open_random_branch),
        ("unit", unit_probability, _trip_random_unit),
    ):
        parameter = f"{element_type}_outage_probability"
        if not 0 <= probability <= 1:
            raise InputError(f"{parameter} must be from 0 to 1, not {probability}")
        if not probability:
            continue
        outage_counts, has_outage = rng.binomial(max_outages, probability, len(states)), False
        for index in np.repeat(np.arange(len(states)), outage_counts):
            if (state := remove_element(states[index], rng)) is not None:
                states[index], has_outage = state, True
        if outage_counts.any() and not has_outage:
            raise InputError(
                f"{parameter} has no effect: every {element_type} outage of "
                f"{states[0].grid.name} would disconnect buses or leave load unserved"
            )
    return states


def _open_random_branch(state: State, rng: np.random.Generator) -> State | None:
    get_topology = state.grid.get_topology  # `state.topology` would keep one for each sample
    island_count = get_topology(state.branch_on).n_islands
    for index in rng.permutation(np.flatnonzero(state.branch_on)):
        branch_on = state.branch_on.copy()
        branch_on[index] = False
        if get_topology(branch_on).n_islands == island_count:
            tripped_ids = state.tripped_ids | {state.grid.branches.ids[index]}
            return state.replace(branch_on=branch_on, tripped_ids=tripped_ids)
    return None


def _trip_random_unit(state: State, rng: np.random.Generator) -> State | None:
    grid, units = state.grid, state.grid.units
    topology = grid.get_topology(state.branch_on)
    unit_islands = topology.island[units.bus]
    demand_mw = sum_by_group(topology.island[grid.loads.bus], state.load_mw, topology.n_islands)
    for index in rng.permutation(np.flatnonzero(state.unit_on)):
        is_other = np.arange(len(units)) != index
        remaining = state.unit_on & is_other & (unit_islands == unit_islands[index])
        has_capacity = state.p_max_mw[remaining].sum() >= demand_mw[unit_islands[index]]
        if has_capacity and units.can_energize[remaining].any():
            return state.with_units_on(state.unit_on & is_other).replace(
                unit_available=state.unit_available & is_other,
                tripped_ids=state.tripped_ids | {units.ids[index]},
            )
    return None
