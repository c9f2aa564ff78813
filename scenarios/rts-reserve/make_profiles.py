"""Write this scenario's synthetic profiles: eleven weeks of history, the run, and the next day.

The load forecast follows the winter factors of the IEEE Reliability Test System (1979). Wind and
all forecast errors are AR(1) processes, so an error persists for several hours.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit

# fmt: off
WEEKLY_PEAK_PERCENT = [88.1, 88.5, 90.9, 94.0, 89.0, 94.2, 97.0, 100.0, 95.2, 86.2, 90.0, 87.8]
DAILY_PEAK_PERCENT = [93, 100, 98, 96, 94, 77, 75]
WEEKDAY = [67, 63, 60, 59, 59, 60, 74, 86, 95, 96, 96, 95,
           95, 95, 93, 94, 99, 100, 100, 96, 91, 83, 73, 63]
WEEKEND = [78, 72, 68, 66, 64, 65, 66, 70, 80, 88, 90, 91,
           90, 88, 87, 87, 91, 100, 99, 97, 94, 92, 87, 81]
# fmt: on
WIND_CAPACITY_MW = 500
HOUR_COUNT = (11 * 7 + 3) * 24


def main() -> None:
    rng = np.random.default_rng(24)

    def sample_ar1(persistence: float) -> np.ndarray:
        return lfilter(
            [np.sqrt(1 - persistence**2)], [1, -persistence], rng.normal(size=HOUR_COUNT)
        )

    week = np.array([WEEKDAY] * 5 + [WEEKEND] * 2) * np.c_[DAILY_PEAK_PERCENT]
    load = np.outer(WEEKLY_PEAK_PERCENT, week).ravel()[:HOUR_COUNT] / 100**3
    wind = 1.2 * sample_ar1(0.98) - 0.5
    time = pd.date_range("2025-11-03", periods=HOUR_COUNT, freq="h").strftime("%Y-%m-%dT%H:%MZ")
    series = {
        "forecast": (load, wind),
        "actual": (load * (1 + 0.02 * sample_ar1(0.9)), wind + 0.6 * sample_ar1(0.9)),
    }
    for name, (scale, wind_logit) in series.items():
        columns = {
            "load_scale": scale.round(4),
            "wind:0": (WIND_CAPACITY_MW * expit(wind_logit)).round(1),
        }
        pd.DataFrame({"time": time} | columns).to_csv(
            Path(__file__).with_name(f"{name}.csv"), index=False
        )


if __name__ == "__main__":
    main()
