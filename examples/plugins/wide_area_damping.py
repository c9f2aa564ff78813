"""Damp an inter-area oscillation from a remote speed signal that arrives with latency."""

import math

from gridplug import PmuSample, SetVoltage, hookimpl


class WideAreaDamping:
    """Modulate the voltage reference of `unit` with its speed relative to `remote_unit`.

    The signal is advanced by `lead_s` at the mode's frequency, which compensates the exciter's
    lag and the scenario's `[dynamics] delay`.
    """

    def __init__(
        self, unit: str, remote_unit: str, mode_hz: float, lead_s: float, gain_pu: float = 40.0
    ) -> None:
        self.unit, self.remote_unit, self.gain_pu = unit, remote_unit, gain_pu
        self.omega, self.lead_rad = 2 * math.pi * mode_hz, 2 * math.pi * mode_hz * lead_s
        self.window, self.last_ns, self.last_pu = -1, 0, 0.0

    @hookimpl
    def on_pmu_sample(self, sample: PmuSample) -> list[SetVoltage]:
        stream = sample.stream
        local, remote = (stream.machine_ids.index(unit) for unit in (self.unit, self.remote_unit))
        slip_pu = float(sample.speed_pu[local] - sample.speed_pu[remote])
        if not sample.valid or math.isnan(slip_pu):
            return []
        slope_pu_per_s = 0.0
        if sample.window == self.window:
            slope_pu_per_s = (slip_pu - self.last_pu) / sample.seconds_since(self.last_ns)
        self.window, self.last_ns, self.last_pu = sample.window, sample.time_ns, slip_pu
        advanced_pu = slip_pu * math.cos(self.lead_rad)
        advanced_pu += slope_pu_per_s / self.omega * math.sin(self.lead_rad)
        offset_pu = max(min(self.gain_pu * advanced_pu, 0.05), -0.05)
        index = stream.state.grid.units.rows[self.unit][0]
        return [SetVoltage(self.unit, float(stream.state.vm_set_pu[index]) + offset_pu)]
