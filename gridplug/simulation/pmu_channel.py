"""The measurement and communication model of PMU frames: noise, frame loss and latency."""

from collections import deque
from typing import Any

import numpy as np

from gridplug.contract.pmu import PmuSample
from gridplug.dynamics.settings import PmuSettings


class PmuChannel:
    """Carries the frames of one window from the simulator to the plugins."""

    def __init__(self, settings: PmuSettings, seed: int, window_index: int) -> None:
        self._settings, self._window_index = settings, window_index
        self._rng = np.random.default_rng([seed, window_index, 1])
        self._has_noise = bool(settings.noise_hz or settings.noise_pu or settings.noise_deg)
        self.is_exact = not (self._has_noise or settings.drop_rate)
        """Whether plugins receive every frame with its true values."""
        self._in_transit: deque[PmuSample] = deque()
        self._missed_count = 0

    def send_frame(self, true_sample: PmuSample) -> PmuSample | None:
        """Queue the measurement of `true_sample` and return it, or None if the frame is lost."""
        if self._settings.drop_rate and self._rng.random() < self._settings.drop_rate:
            self._missed_count += 1
            return None
        sample = self._add_noise(true_sample) if self._has_noise else true_sample
        if self._window_index != sample.window or self._missed_count:
            sample = sample.replace(window=self._window_index, missed=self._missed_count)
        self._missed_count = 0
        self._in_transit.append(sample)
        return sample

    def receive_frames(self, time_ns: int) -> list[PmuSample]:
        """Remove and return the frames whose latency has elapsed at `time_ns`."""
        # Frame times are rounded, so the comparison has a tolerance of 1 ns.
        latest_ns, samples = time_ns + 1 - self._settings.delay_ns, []
        while self._in_transit and self._in_transit[0].time_ns <= latest_ns:
            samples.append(self._in_transit.popleft())
        return samples

    def _add_noise(self, sample: PmuSample) -> PmuSample:
        settings = self._settings

        def perturb_values(values: Any, standard_deviation: float) -> Any:
            return values + self._rng.normal(0.0, standard_deviation, np.shape(values))

        noise_speed_pu = settings.noise_hz / sample.stream.f_nominal_hz
        return sample.replace(
            f_coi_hz=float(perturb_values(sample.f_coi_hz, settings.noise_hz)),
            f_hz=perturb_values(sample.f_hz, settings.noise_hz),
            speed_pu=perturb_values(sample.speed_pu, noise_speed_pu),
            vm_pu=perturb_values(sample.vm_pu, settings.noise_pu),
            va_deg=(perturb_values(sample.va_deg, settings.noise_deg) + 180) % 360 - 180,
            rotor_angle_deg=perturb_values(sample.rotor_angle_deg, settings.noise_deg),
        )
