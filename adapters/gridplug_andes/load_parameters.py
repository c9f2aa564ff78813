"""The voltage and frequency dependence of a window's loads."""

from typing import TYPE_CHECKING

import numpy as np

from gridplug import State
from gridplug.common.arrays import Complexes, Floats

if TYPE_CHECKING:
    from gridplug.dynamics.settings import DynamicsSettings

# The current and the impedance fraction of each `load_model`: P is the real part, Q the imaginary.
_FRACTIONS = {
    "case": (1 + 0j, 1j),
    "power": (0j, 0j),
    "current": (1 + 1j, 0j),
    "impedance": (0j, 1 + 1j),
}


def compute_load_parameters(
    state: State, settings: "DynamicsSettings"
) -> tuple[str, dict[str, Floats]]:
    """Return the name of the load model, and its parameters for every load of `state`."""
    grid, loads = state.grid, state.grid.loads
    demand_pu, vm_pu = compute_demand_mva(state) / grid.base_mva, state.vm_pu[loads.bus]
    parameters = {
        "p0": demand_pu.real,
        "q0": demand_pu.imag,
        "v0": vm_pu,
        "a0": np.radians(state.va_deg[loads.bus]),
    }
    has_data = (loads.current_fraction != 0) | (loads.impedance_fraction != 0)
    # A fixed load is an equivalent or a converter, so the load settings do not describe it.
    uses_data = loads.fixed | (has_data & (settings.load_model == "case"))
    current, impedance = _FRACTIONS[settings.load_model]
    for name, get_part in (("p", np.real), ("q", np.imag)):
        # The case's fractions apply at 1 pu, and the model's shares at the initial voltage.
        fractions = np.array([get_part(loads.current_fraction), get_part(loads.impedance_fraction)])
        terms = fractions * [vm_pu, vm_pu**2]
        total = 1 - fractions.sum(axis=0) + terms.sum(axis=0)
        shares = np.divide(terms, total, out=fractions, where=np.abs(total) > 1e-6)
        parameters[f"{name}_current"] = np.where(uses_data, shares[0], get_part(current))
        parameters[f"{name}_impedance"] = np.where(uses_data, shares[1], get_part(impedance))
    if not (settings.load_p_frequency_pu or settings.load_q_frequency_pu):
        return "ZIPLoad", parameters
    is_consumer = ~loads.fixed & (state.load_mw >= 0)
    return "ZIPFLoad", parameters | {
        "p_frequency": settings.load_p_frequency_pu * is_consumer,
        "q_frequency": settings.load_q_frequency_pu * is_consumer,
        "fn": np.full(len(loads), grid.f_hz),
    }


def compute_demand_mva(state: State) -> Complexes:
    """Return the complex power that each load consumes at the voltages of `state`.

    A power flow may average the ZIP data of a bus, so the remaining mismatch of each bus is
    allocated to its voltage-dependent loads.
    """
    grid, nominal_mva = state.grid, state.load_mw + 1j * state.load_mvar
    loads, branches, buses = grid.loads, grid.branches, grid.buses
    is_dependent = (loads.current_fraction != 0) | (loads.impedance_fraction != 0)
    if not is_dependent.any():
        return nominal_mva
    voltage_pu = np.nan_to_num(state.vm_pu * np.exp(1j * np.radians(state.va_deg)))
    vm_pu, demand_mva = np.abs(voltage_pu[loads.bus]), nominal_mva.copy()
    change = loads.current_fraction * (vm_pu - 1) + loads.impedance_fraction * (vm_pu**2 - 1)
    demand_mva += state.load_mw * change.real + 1j * state.load_mvar * change.imag
    v_from, v_to = voltage_pu[branches.from_bus], voltage_pu[branches.to_bus]
    y_ff, y_ft, y_tf, y_tt = (
        y_pu * grid.base_mva for y_pu in branches.compute_admittances(state.branch_on)
    )
    mismatch_mva = -(np.abs(voltage_pu) ** 2) * (buses.shunt_mw + 1j * buses.shunt_mvar)
    np.add.at(mismatch_mva, branches.from_bus, -v_from * (y_ff * v_from + y_ft * v_to).conj())
    np.add.at(mismatch_mva, branches.to_bus, -v_to * (y_tf * v_from + y_tt * v_to).conj())
    np.add.at(mismatch_mva, grid.units.bus, np.nan_to_num(state.p_mw + 1j * state.q_mvar))
    np.add.at(mismatch_mva, loads.bus, -demand_mva)
    weights = is_dependent * (np.abs(nominal_mva) + 1e-9)
    bus_totals = np.bincount(loads.bus, weights, len(buses))[loads.bus]
    np.divide(weights, bus_totals, out=weights, where=is_dependent)
    return demand_mva + mismatch_mva[loads.bus] * weights
