"""Return frequency to nominal by integrating the area control error."""

import numpy as np

from gridplug import PmuSample, SetPoint, hookimpl


class AutomaticGenerationControl:
    """Every `period_s`, distribute the integral over the running machines by their headroom."""

    def __init__(self, period_s: float = 2.0, gain_per_s: float = 0.1) -> None:
        self.period_s, self.gain_per_s = period_s, gain_per_s
        self.window, self.last_ns, self.correction_mw = -1, 0, 0.0

    @hookimpl
    def on_pmu_sample(self, sample: PmuSample) -> list[SetPoint]:
        if sample.window != self.window:
            self.window, self.last_ns, self.correction_mw = sample.window, sample.time_ns, 0.0
        elapsed_s, stream = sample.seconds_since(self.last_ns), sample.stream
        if not sample.valid or elapsed_s < self.period_s:
            return []
        self.last_ns = sample.time_ns
        is_regulating = np.isfinite(sample.speed_pu) & (stream.gain_mw_per_hz > 0)
        headroom_mw = stream.headroom_mw * is_regulating
        if not headroom_mw.any():
            return []
        bias_mw_per_hz = stream.gain_mw_per_hz[is_regulating].sum()
        error_mw = bias_mw_per_hz * (stream.f_nominal_hz - sample.f_coi_hz)
        self.correction_mw += self.gain_per_s * error_mw * elapsed_s
        self.correction_mw = min(self.correction_mw, float(headroom_mw.sum()))  # anti-windup
        p_mw = stream.p_mw + self.correction_mw * headroom_mw / headroom_mw.sum()
        return [
            SetPoint(stream.machine_ids[i], float(p_mw[i])) for i in np.flatnonzero(headroom_mw)
        ]
