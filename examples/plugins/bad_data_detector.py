"""Flag PMU frames whose frequency contradicts the rotation of their voltage angles."""

import numpy as np

from gridplug import PmuSample, Run, hookimpl


class BadDataDetector:
    """List it after any plugin that changes measurements, since the hooks are chained in order."""

    def __init__(self, tolerance_hz: float = 0.15) -> None:
        self.tolerance_hz = tolerance_hz
        self.window, self.last_ns, self.last_deg = -1, 0, np.empty(0)

    @hookimpl
    def on_measurement(self, sample: PmuSample, run: Run) -> PmuSample | None:
        has_previous = sample.window == self.window
        elapsed_s, last_deg = sample.seconds_since(self.last_ns), self.last_deg
        self.window, self.last_ns, self.last_deg = sample.window, sample.time_ns, sample.va_deg
        if not has_previous or not np.isfinite(sample.va_deg - last_deg).any():
            return None
        rotation_deg = (sample.va_deg - last_deg + 180) % 360 - 180
        angle_hz = sample.stream.f_nominal_hz + np.nanmedian(rotation_deg) / 360 / elapsed_s
        residual_hz = float(sample.f_coi_hz - angle_hz)
        run.record("residual_hz", residual_hz, "Hz")
        return sample.replace(valid=False) if abs(residual_hz) > self.tolerance_hz else None
