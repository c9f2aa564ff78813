"""Allocation of one hour's reserve to the committed units."""

from typing import NamedTuple

import numpy as np

from gridplug.common.arrays import Bools, Floats, Ints
from gridplug_reserve.control_area import ControlArea


class UnitCapability(NamedTuple):
    """Operating ranges of internal units and ties in this step, if committed. Zero for others."""

    p_min_mw: Floats
    p_max_mw: Floats
    step_min_mw: Floats
    """The lower limit, including the ramp from the previous step."""
    step_max_mw: Floats
    ramp_capability_mw: Floats
    """The maximum reserve that is deliverable within `window_min`."""
    uncongested_mw: Floats
    """The portion of `ramp_capability_mw` that dispatch has not required as energy."""
    is_tie: Bools
    merit_order: Ints
    """Unit indices by ascending marginal cost."""

    @classmethod
    def from_area(
        cls, area: ControlArea, reserve_deployed: Bools, planned_mw: Floats
    ) -> "UnitCapability":
        """Compute the ranges. `reserve_deployed` marks units whose reserve dispatch has used.

        A storage unit follows `planned_mw`, and its stored energy limits its reserve.
        """
        state, units = area.state, area.state.grid.units
        is_tie = np.isin(np.arange(len(units)), area.tie_indices) & area.in_area
        p_min_mw, p_max_mw = (
            area.replace_unbounded(x) * (area.internal | is_tie)
            for x in (state.p_min_mw, state.p_max_mw)
        )
        ramp_mw = units.ramp_mw_per_min * 60 * state.step_h
        step_min_mw = np.fmax(state.previous_mw - ramp_mw, p_min_mw).clip(None, p_max_mw)
        step_max_mw = np.fmin(state.previous_mw + ramp_mw, p_max_mw).clip(p_min_mw)
        if (is_storage := area.is_storage).any():
            schedule_mw = planned_mw.clip(step_min_mw, step_max_mw)
            efficiency, duration_h = np.sqrt(units.round_trip_efficiency), area.settings.lead_time_h
            energy_mwh = np.minimum(
                state.energy_mwh, state.energy_mwh - schedule_mw / efficiency
            ).clip(0.0)
            max_mw = np.minimum(p_max_mw, schedule_mw + energy_mwh * efficiency / duration_h)
            p_max_mw = np.where(is_storage, max_mw, p_max_mw)
            step_min_mw, step_max_mw = np.where(is_storage, schedule_mw, [step_min_mw, step_max_mw])
        capability_mw = np.minimum(p_max_mw - step_min_mw, units.ramp_mw_per_min * area.window_min)
        merit_order = np.argsort(area.costs.slopes[:, -1], kind="stable")
        uncongested_mw = np.where(
            reserve_deployed & ~is_tie,
            np.fmin(p_max_mw - state.previous_mw, capability_mw).clip(0.0),
            capability_mw,
        )
        return cls(
            p_min_mw,
            p_max_mw,
            step_min_mw,
            step_max_mw,
            capability_mw,
            uncongested_mw,
            is_tie,
            merit_order,
        )

    def compute_margin_mw(self, on: Bools, demand_mw: float) -> float:
        """Return the maximum output of the internal units in this step, minus `demand_mw`."""
        return float(self.step_max_mw @ (on & ~self.is_tie) - demand_mw)

    def compute_internal_reserve_mw(self, on: Bools, demand_mw: float) -> float:
        """Return the maximum upward reserve of the internal units at `demand_mw`."""
        internal = on & ~self.is_tie
        return float(
            np.clip(self.p_max_mw @ internal - demand_mw, 0.0, self.ramp_capability_mw @ internal)
        )

    def commit_standby_units(self, on: Bools, standby: Bools, demand_mw: float) -> Bools:
        """Return `on` plus the cheapest `standby` units that are required to meet `demand_mw`."""
        standby_mw = self.step_max_mw * (standby & ~on & ~self.is_tie)
        deficit_mw = -self.compute_margin_mw(on, demand_mw) - 1e-6
        return on | (allocate_in_merit_order(standby_mw, deficit_mw, self.merit_order) > 0)

    def allocate_up_reserve(
        self,
        on: Bools,
        planned_mw: Floats,
        total_mw: float,
        internal_reserve_mw: float,
        demand_mw: float,
    ) -> Floats:
        """Adjust `planned_mw` to sum to `total_mw`, then release what `demand_mw` requires.

        An increase is purchased from neighbors only in excess of `internal_reserve_mw`.
        """
        is_tie, max_mw = self.is_tie, self.ramp_capability_mw * (on | self.is_tie)
        up = np.minimum(planned_mw, self.uncongested_mw * (on | is_tie))
        up *= min(1.0, total_mw / max(up.sum(), 1e-9))
        purchase_mw = total_mw - max(planned_mw.sum(), internal_reserve_mw + up @ is_tie)
        up += allocate_in_merit_order((max_mw - up) * is_tie, purchase_mw, self.merit_order)
        # Expensive units have the lowest opportunity cost, and are deployed last.
        for limit in (self.uncongested_mw * on, max_mw):
            up += allocate_in_merit_order(
                (limit - up) * ~is_tie, total_mw - up.sum(), self.merit_order[::-1]
            )
        # Headroom beyond this step's ramp limit has no opportunity cost.
        free_mw = np.minimum(self.p_max_mw - self.step_max_mw, max_mw) * ~is_tie
        binding_mw = np.maximum(up - free_mw, 0.0) * ~is_tie
        margin_mw = self.compute_margin_mw(on, demand_mw)
        up -= allocate_in_merit_order(binding_mw, binding_mw.sum() - margin_mw, self.merit_order)
        up += allocate_in_merit_order(
            np.maximum(free_mw - up, 0.0), total_mw - up.sum(), self.merit_order[::-1]
        )
        return up - allocate_in_merit_order(up * is_tie, -margin_mw, self.merit_order)

    def allocate_down_reserve(
        self, on: Bools, planned_mw: Floats, up_mw: Floats, demand_mw: float
    ) -> Floats:
        """Return `planned_mw` minus the reserve deployed to avoid curtailing renewables."""
        down = np.minimum(planned_mw, self.step_max_mw - self.p_min_mw)
        down = np.minimum(down, self.p_max_mw - self.p_min_mw - up_mw).clip(0.0) * on
        binding_mw = np.maximum(self.p_min_mw + down - self.step_min_mw, 0.0) * on
        margin_mw = demand_mw - self.step_min_mw @ on
        return down - allocate_in_merit_order(
            binding_mw, binding_mw.sum() - margin_mw, self.merit_order[::-1]
        )


def allocate_in_merit_order(capacity_mw: Floats, required_mw: float, merit_order: Ints) -> Floats:
    """Allocate `required_mw` to units in `merit_order`, each up to its `capacity_mw`.

    Returns MW by unit. The sum is below `required_mw` if the total capacity is insufficient.
    """
    sorted_mw = capacity_mw[merit_order]
    preceding_mw = sorted_mw.cumsum() - sorted_mw
    allocation_mw = np.zeros(len(capacity_mw))
    allocation_mw[merit_order] = np.clip(required_mw - preceding_mw, 0.0, sorted_mw)
    return allocation_mw
