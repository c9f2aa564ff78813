"""Falsify the frequency in PMU frames. `bad_data_detector.py` is the defense."""

from gridplug import PmuSample, hookimpl


class FalseDataInjection:
    """From `start_s` into each window, ramp the reported frequency away from the true one."""

    def __init__(self, start_s: float = 1.0, rate_hz_per_s: float = -0.5) -> None:
        self.start_s, self.rate_hz_per_s = start_s, rate_hz_per_s
        self.window, self.first_ns = -1, 0

    @hookimpl
    def on_measurement(self, sample: PmuSample) -> PmuSample | None:
        if sample.window != self.window:
            self.window, self.first_ns = sample.window, sample.time_ns
        attack_s = sample.seconds_since(self.first_ns) - self.start_s
        if attack_s <= 0:
            return None
        offset_hz = self.rate_hz_per_s * attack_s
        return sample.replace(f_coi_hz=sample.f_coi_hz + offset_hz, f_hz=sample.f_hz + offset_hz)
