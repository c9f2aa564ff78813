"""Checks a solution against the power flow equations and the complementarity conditions."""

import numpy as np
import pytest

from gridplug.grid.slack import select_reference_units


def find_limited_units(state, exempt_units=None, tolerance_mvar=1e-4):
    """Return the units at a reactive limit, and assert that every unit is in a consistent state."""
    units = state.grid.units
    exempt_units = select_reference_units(state) if exempt_units is None else exempt_units
    regulated_bus = np.where(units.regulated_bus < 0, units.bus, units.regulated_bus)
    error_pu = state.vm_pu[regulated_bus] - state.vm_set_pu
    controls = state.unit_on & ~np.isnan(error_pu) & ~np.isin(units.bus, units.bus[exempt_units])
    above_mvar, below_mvar = state.q_mvar - units.q_max_mvar, units.q_min_mvar - state.q_mvar
    assert (np.maximum(above_mvar, below_mvar)[controls] < tolerance_mvar).all()
    is_low, is_high = controls & (error_pu < -1e-6), controls & (error_pu > 1e-6)
    assert above_mvar[is_low] == pytest.approx(0, abs=tolerance_mvar)
    assert below_mvar[is_high] == pytest.approx(0, abs=tolerance_mvar)
    return np.flatnonzero(is_low | is_high)


def compute_mismatch_mva(state):
    """Return the power mismatch of each energized bus, from a dense admittance matrix."""
    grid, is_energized = state.grid, ~np.isnan(state.vm_pu)
    branches, loads, ends = (
        grid.branches,
        grid.loads,
        (grid.branches.from_bus, grid.branches.to_bus),
    )
    matrix = np.diag(grid.buses.shunt_mw - 1j * grid.buses.shunt_mvar)
    for index, y in enumerate(branches.compute_admittances(state.branch_on)):
        np.add.at(matrix, (ends[index // 2], ends[index % 2]), y * grid.base_mva)
    voltage = np.nan_to_num(state.vm_pu * np.exp(1j * np.radians(state.va_deg)))
    mismatch, vm = voltage * (matrix @ voltage).conj(), np.abs(voltage)[loads.bus]
    scale = 1 + 1j + loads.current_fraction * (vm - 1) + loads.impedance_fraction * (vm**2 - 1)
    np.add.at(mismatch, loads.bus, state.load_mw * scale.real + 1j * state.load_mvar * scale.imag)
    np.add.at(mismatch, grid.units.bus, -state.p_mw - 1j * state.q_mvar)
    return mismatch[is_energized]
