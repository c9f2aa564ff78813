"""A conventional under-frequency load-shedding relay."""

from typing import Any

from gridplug import PmuSample, Run, ShedLoad, hookimpl
from gridplug.common.settings import validate_settings
from gridplug.dynamics.relay import RelaySettings, RelayStages


class UnderFrequencyRelay:
    """Shed a block of load at each stage whose threshold frequency stays below for `delay_s`.

    Each stage operates once in a window. The keyword arguments are the fields of `RelaySettings`.
    """

    settings_model = RelaySettings
    caches = ("_state",)  # checkpoints are written only between windows

    def __init__(self, **settings: Any) -> None:
        self.settings = validate_settings(RelaySettings, settings, "")
        self._state: tuple[int, RelayStages] | None = None

    @hookimpl
    def on_start(self) -> None:
        self._state = None

    @hookimpl
    def on_pmu_sample(self, sample: PmuSample, run: Run) -> list[ShedLoad]:
        if not sample.valid:
            return []
        if self._state is None or sample.window != self._state[0]:
            self._state = sample.window, RelayStages(self.settings, sample.stream.f_nominal_hz)
        stages = self._state[1]
        fractions = stages.process_frame(sample.time_ns, sample.f_coi_hz)
        run.record("shed_fraction", stages.shed_fraction)
        return [ShedLoad(fraction=fraction) for fraction in fractions]
