"""Reject generation when a line opens, and reclose the line after a dead time."""

from gridplug import Action, Close, PmuSample, Trip, hookimpl


class RemedialActionScheme:
    """The scheme is armed while `line` carries more than `arming_mw` before a disturbance."""

    def __init__(self, line: str, unit: str, arming_mw: float, dead_time_s: float = 1.0) -> None:
        self.line, self.unit = line, unit
        self.arming_mw, self.dead_time_s = arming_mw, dead_time_s
        self.window, self.stage, self.opened_ns = -1, "idle", 0

    @hookimpl
    def on_pmu_sample(self, sample: PmuSample) -> list[Action]:
        if not sample.valid or self.line not in sample.stream.branch_ids:
            return []
        index = sample.stream.branch_ids.index(self.line)
        p_mw, q_mvar = sample.p_from_mw[index], sample.q_from_mvar[index]
        if sample.window != self.window:
            self.window = sample.window
            self.stage = "armed" if abs(p_mw) > self.arming_mw else "idle"
        # A fault also reduces the flow, but leaves the voltage low.
        is_open = abs(complex(p_mw, q_mvar)) < 1.0 and sample.vm_pu.min() > 0.3
        if self.stage == "armed" and is_open:
            self.stage, self.opened_ns = "open", sample.time_ns
            return [Trip(self.unit)]
        if self.stage == "open" and sample.seconds_since(self.opened_ns) >= self.dead_time_s:
            self.stage = "idle"
            return [Close(self.line)]
        return []
