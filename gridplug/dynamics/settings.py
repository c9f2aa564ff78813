"""The `[dynamics]` table."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from gridplug.common.settings import CaseInsensitive, DurationNs, NonNegative, Settings
from gridplug.common.timebase import SECOND_NS

_DEFAULT_WINDOW_NS = 15 * SECOND_NS
_MAX_AUTOMATIC_WINDOW_NS = 120 * SECOND_NS


class PmuSettings(Settings):
    """The measurement and communication model of PMU frames."""

    pmu_fps: int = Field(default=30, ge=30, le=240)
    """The reporting rate, in frames per second."""
    noise_hz: NonNegative = 0.0
    """The standard deviation of Gaussian noise on frequency and speed, in Hz."""
    noise_pu: NonNegative = 0.0
    """The standard deviation of Gaussian noise on voltage magnitude, in pu."""
    noise_deg: NonNegative = 0.0
    """The standard deviation of Gaussian noise on bus and rotor angles, in degrees."""
    delay_ns: DurationNs = Field(default=0, alias="delay")
    """The latency from measurement to `on_pmu_sample`, as a duration such as "100ms"."""
    drop_rate: float = Field(default=0.0, ge=0, lt=1)
    """The probability that a frame is lost."""


class ModelSettings(Settings):
    """A dynamic model. Every key other than `model` is one of its numeric parameters."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)
    __pydantic_extra__: dict[str, float] = Field(init=False)

    model: Annotated[str | None, CaseInsensitive] = None
    """The model name. If omitted, the inherited or default model is used."""


def _expand_model_name(value: Any) -> Any:
    return {"model": value} if isinstance(value, str) else value


ModelNameOrTable = Annotated[ModelSettings, BeforeValidator(_expand_model_name)]


class UnitModels(Settings):
    """The dynamic models of a unit. Each is a name, or a table of `model` and parameters."""

    machine: ModelNameOrTable = Field(default_factory=ModelSettings)
    """The machine model: "genrou" (default) or "gencls"."""
    exciter: ModelNameOrTable = Field(default_factory=ModelSettings)
    """The exciter model: "sexs" (default), "ieeet1" or "none"."""
    governor: ModelNameOrTable = Field(default_factory=ModelSettings)
    """The governor model: "tgov1" (default), "reheat" or "none"."""
    converter: ModelNameOrTable = Field(default_factory=ModelSettings)
    """The model of a unit that is not synchronous: "grid-following" (default) or "grid-forming"."""


class DynamicsSettings(PmuSettings, UnitModels):
    """The time-domain simulation of dynamic windows."""

    backend: Annotated[str, CaseInsensitive] = "compiled"
    """The simulator: "compiled", "andes" or another entry point in `gridplug.dynamics`."""
    step_ns: DurationNs = Field(
        default=SECOND_NS // 30, alias="step", ge=100_000, le=SECOND_NS // 5
    )
    """The maximum integration step, as a duration from 0.1 ms to 200 ms."""
    units: dict[str, UnitModels] = {}
    """Models by unit id, which override the common models and `data`."""
    data: Path | None = None
    """A PSS/E DYR file with the units' models and parameters."""
    fixed_window_ns: DurationNs | None = Field(
        default=None, alias="window", gt=0, le=600 * SECOND_NS
    )
    """The simulated time after a disturbance, as a duration of up to 600 s. If omitted, a window
    lasts 15 s, and continues for up to 120 s in total until its outcome is decided."""
    load_model: Annotated[Literal["case", "power", "current", "impedance"], CaseInsensitive] = (
        "case"
    )
    """The quantity that each load keeps constant as its voltage changes. "case" is the load's ZIP
    data, or without any, constant current for P and constant impedance for Q."""
    load_p_frequency_pu: float = Field(default=0.0, ge=-10, le=10)
    """The relative change in each load's P per relative change in frequency. Typically 1 to 2."""
    load_q_frequency_pu: float = Field(default=0.0, ge=-10, le=10)
    """The relative change in each load's Q per relative change in frequency."""
    initial_limits: Annotated[Literal["widen", "fail"], CaseInsensitive] = "widen"
    """Whether a controller limit that the initial state violates is widened or fails the window."""
    serve: str | None = None
    """The TCP address, as "HOST:PORT", on which to publish frames as IEEE C37.118.2."""
    serve_clock: Annotated[Literal["simulated", "system"], CaseInsensitive] = "simulated"
    """The clock of served timestamps. "system" shifts them by whole seconds to the present."""

    @property
    def window_ns(self) -> int:
        """The least simulated time after a disturbance, unless the window ends early."""
        return self.fixed_window_ns or _DEFAULT_WINDOW_NS

    @property
    def max_extension_ns(self) -> int:
        """The longest time by which an undecided window continues after `window_ns`."""
        return 0 if self.fixed_window_ns else _MAX_AUTOMATIC_WINDOW_NS - _DEFAULT_WINDOW_NS

    @property
    def fingerprint(self) -> str:
        """A hash of the models and the DYR file. It excludes step, window and PMU settings."""
        models = self.model_dump(include={"machine", "exciter", "governor", "units", "load_model"})
        # Model files store this hash, so the keys below contribute only if they are set.
        for tables in models["units"].values():
            if tables["converter"] == {"model": None}:
                del tables["converter"]
        optional_keys = {"converter", "load_p_frequency_pu", "load_q_frequency_pu"}
        models |= self.model_dump(include=optional_keys, exclude_defaults=True)
        if self.data:
            # Release 0.1 simulated DYR records with other equations.
            models["dyr_equations"] = 2
        digest = hashlib.sha256(json.dumps(models, sort_keys=True).encode())
        digest.update(self.data.read_bytes() if self.data else b"")
        return digest.hexdigest()[:16]
