"""The settings and the stages of an under-frequency load-shedding relay."""

from typing import Self

from pydantic import model_validator

from gridplug.common.settings import NonNegative, Settings
from gridplug.common.timebase import SECOND_NS
from gridplug.errors import InputError

DEFAULT_STAGES_PU = (59.3 / 60, 58.9 / 60, 58.5 / 60)


class RelaySettings(Settings):
    """A staged under-frequency load-shedding relay."""

    stages_hz: list[float] | None = None
    """Thresholds of `f_coi_hz`. Default: 59.3, 58.9 and 58.5 Hz, and in proportion at 50 Hz."""
    fraction: float | list[float] = 0.1
    """Fraction of the window's initial load that a stage sheds: one value, or one per stage."""
    delay_s: NonNegative = 0.1
    """Time for which frequency must stay below a threshold, in seconds."""

    @property
    def stage_count(self) -> int:
        return len(DEFAULT_STAGES_PU if self.stages_hz is None else self.stages_hz)

    @property
    def stage_fractions(self) -> list[float]:
        """`fraction`, with one value for each stage."""
        fraction = self.fraction
        return fraction if isinstance(fraction, list) else [fraction] * self.stage_count

    @model_validator(mode="after")
    def _validate_stages(self) -> Self:
        fractions = self.stage_fractions
        if not fractions or len(fractions) != self.stage_count:
            raise ValueError(
                f"there are {self.stage_count} stages_hz and {len(fractions)} fractions; the relay "
                "needs at least one stage, and one fraction for all stages or one for each"
            )
        if not (all(fraction > 0 for fraction in fractions) and sum(fractions) <= 1 + 1e-9):
            raise ValueError(f"fraction: must be above 0 and sum to at most 1, not {fractions}")
        return self


def validate_threshold(key: str, threshold_hz: float, nominal_hz: float) -> None:
    """Reject a threshold for another nominal frequency, which would shed immediately or never."""
    if not 0.9 * nominal_hz <= threshold_hz < nominal_hz:
        raise InputError(
            f"{key} is {threshold_hz:g} Hz; on a {nominal_hz:g} Hz grid it must be at least "
            f"{0.9 * nominal_hz:g} Hz and below {nominal_hz:g} Hz."
        )


class RelayStages:
    """The state of a relay within one window. Each stage operates once."""

    def __init__(self, settings: RelaySettings, nominal_hz: float) -> None:
        stages_hz = settings.stages_hz or [nominal_hz * stage for stage in DEFAULT_STAGES_PU]
        for threshold_hz in stages_hz:
            validate_threshold("stages_hz", threshold_hz, nominal_hz)
        self._armed = dict(enumerate(zip(stages_hz, settings.stage_fractions, strict=True)))
        self._pickup_ns: dict[int, int] = {}
        # Frame times are rounded, so six frames at 60 Hz may span slightly less than 0.1 s.
        self._delay_ns = (settings.delay_s - 1e-4) * SECOND_NS
        self.shed_fraction = 0.0
        """The fraction of the window's initial load that is shed."""

    @property
    def notify_below_hz(self) -> float:
        """Frames at or above this frequency do not change the state."""
        if self._pickup_ns:
            return float("inf")
        return max((threshold_hz for threshold_hz, _ in self._armed.values()), default=0.0)

    def process_frame(self, time_ns: int, f_hz: float) -> list[float]:
        """Return the fraction of the then remaining load that each operating stage sheds."""
        fractions = []
        for stage, (threshold_hz, fraction) in list(self._armed.items()):
            if f_hz >= threshold_hz:
                self._pickup_ns.pop(stage, None)
            elif time_ns - self._pickup_ns.setdefault(stage, time_ns) >= self._delay_ns:
                fractions.append(min(fraction / (1 - self.shed_fraction), 1.0))
                self.shed_fraction += fraction
                del self._armed[stage], self._pickup_ns[stage]
        return fractions
