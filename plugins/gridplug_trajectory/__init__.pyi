from .curve_fitting.api import Fit, fit
from .forecast.forecaster import Forecaster, FrequencyForecast
from .plugin import TrajectoryPlugin
from .relay import RelaySettings, UnderFrequencyRelay
from .settings import TrajectorySettings

__all__ = [
    "Fit",
    "Forecaster",
    "FrequencyForecast",
    "RelaySettings",
    "TrajectoryPlugin",
    "TrajectorySettings",
    "UnderFrequencyRelay",
    "fit",
]
