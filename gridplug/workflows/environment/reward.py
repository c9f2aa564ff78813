"""The default reward: minus the operating cost of a step, with prices on insecurity."""

from collections.abc import Callable, Mapping

import numpy as np

from gridplug.common.settings import NonNegative, Settings, validate_settings
from gridplug.contract.pmu import PmuSample
from gridplug.grid import State
from gridplug.grid.screening.load_at_risk import compute_load_at_risk_mw

RewardFunction = Callable[[State, PmuSample | None], float]
"""Receives the solved state, and the current frame if the step ended inside a window."""
RewardSource = Mapping[str, float] | RewardFunction | None

_REFERENCE_PRICE = 100.0  # $/MWh
_FREQUENCY_DEADBAND_PU = 0.2 / 60


class RewardPrices(Settings):
    """The terms of the default reward."""

    cost: NonNegative = 1.0
    """Factor on the units' running cost."""
    unserved: NonNegative = 10_000.0
    """Price of unserved load in $/MWh. All load is unserved after a diverged power flow."""
    overload: NonNegative = 1_000.0
    """Price in $/MWh of flow above a branch's rating."""
    voltage: NonNegative = 100_000.0
    """Price in $/h of 1 pu outside a bus's voltage limits."""
    load_at_risk: NonNegative = 20.0
    """Price in $/MWh of the load that each contingency disconnects. They are summed, because
    their maximum hides a new radial connection behind a larger one."""
    frequency: NonNegative = 1.0
    """Reward lost for each Hz·s beyond 0.2 Hz (at 60 Hz) from nominal, in frame steps."""


class DefaultReward:
    """Costs are divided by that of the case's load at 100 $/MWh, so a reward is of order 1."""

    def __init__(self, prices: Mapping[str, float], state: State, frames_per_step: int) -> None:
        self._prices = validate_settings(RewardPrices, prices, "reward.")
        self._scale = _REFERENCE_PRICE * max(np.abs(state.grid.loads.p_mw).sum(), 1.0)
        self._frames_per_step = frames_per_step
        branches = state.grid.branches
        limits_mva = branches.limits_mva[0]
        self._mva_per_percent = np.where(np.isinf(limits_mva), 0.0, limits_mva)
        self._mva_per_percent /= branches.allowed_percent

    def __call__(self, state: State, sample: PmuSample | None) -> float:
        prices, grid = self._prices, state.grid
        if sample is not None:
            excess_hz = abs(sample.f_coi_hz - grid.f_hz) - _FREQUENCY_DEADBAND_PU * grid.f_hz
            duration_s = self._frames_per_step / sample.stream.fps
            return -prices.frequency * max(excess_hz, 0.0) * duration_s
        if state.status != "ok":
            demand_mw = state.load_mw.clip(0).sum() + state.unserved_mw.sum()
            return -float(prices.unserved * demand_mw / self._scale)
        buses, vm_pu = grid.buses, state.vm_pu
        excess_percent = np.fmax(state.loading_percent - grid.branches.allowed_percent, 0.0)
        excess_pu = np.fmax(np.maximum(buses.vm_min_pu - vm_pu, vm_pu - buses.vm_max_pu), 0.0)
        cost_per_hour = (
            prices.cost * (grid.units.costs.per_hour(state.p_mw) @ state.unit_on)
            + prices.unserved * state.unserved_mw.sum()
            + prices.overload * (excess_percent @ self._mva_per_percent)
            + prices.voltage * excess_pu.sum()
        )
        if prices.load_at_risk:
            cost_per_hour += prices.load_at_risk * compute_load_at_risk_mw(state).sum()
        return -float(cost_per_hour / self._scale)
