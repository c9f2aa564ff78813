"""Hold a pilot bus at its target with a unit's set-point, a shunt and a tap changer."""

import numpy as np

from gridplug import Action, SetShunt, SetTap, SetVoltage, State, hookimpl


class SecondaryVoltageControl:
    """The unit acts first. At the end of its range, the shunt steps, and then the tap."""

    def __init__(
        self, bus: str, unit: str, shunt: str, transformer: str, target_pu: float = 1.0
    ) -> None:
        self.bus, self.unit, self.shunt, self.transformer = bus, unit, shunt, transformer
        self.target_pu = target_pu

    @hookimpl
    def on_interval(self, state: State) -> list[Action]:
        grid = state.grid
        error_pu = self.target_pu - state.vm_pu[grid.buses.rows[self.bus][0]]
        if not abs(error_pu) > 0.008:  # the deadband; NaN after a diverged power flow
            return []
        vm_set_pu = state.vm_set_pu[grid.units.rows[self.unit][0]]
        new_set_pu = float(np.clip(vm_set_pu + error_pu, 0.98, 1.03))
        if new_set_pu != vm_set_pu:
            return [SetVoltage(self.unit, new_set_pu)]

        direction, shunts, taps = int(np.sign(error_pu)), grid.shunts, grid.taps
        index = shunts.rows[self.shunt][0]
        step = int(shunts.step[index] - direction * np.sign(shunts.q_mvar[index]))
        if 0 <= step <= shunts.max_step[index]:
            return [SetShunt(self.shunt, step)]

        index = taps.ids.index(self.transformer)
        position = taps.position[index] - direction  # a tap on the high-voltage side
        if taps.min_position[index] <= position <= taps.max_position[index]:
            return [SetTap(self.transformer, float(position))]
        return []
