"""The pandapower load time series that several benchmarks use."""

from typing import Any

import numpy as np
import pandas as pd
from pandapower.control import ConstControl
from pandapower.timeseries import DFData, OutputWriter, run_timeseries

CASES = ("case39", "case118", "case1354pegase")
BATCH_LOG_VARIABLES = (("res_bus", "vm_pu"), ("res_line", "loading_percent"))


def make_load_scaling(net: Any, steps: int) -> pd.DataFrame:
    """Return a 96-step sinusoid from 0.8 to 1, with independent 2% noise for each load."""
    wave = 0.9 + 0.1 * np.sin(2 * np.pi * np.arange(steps) / 96)
    noise = np.random.default_rng(0).normal(1, 0.02, (steps, len(net.load)))
    return pd.DataFrame(wave[:, None] * noise, columns=net.load.index)


def add_load_controller(net: Any, scaling: pd.DataFrame) -> None:
    loads = net.load.index
    ConstControl(net, "load", "scaling", loads, profile_name=loads, data_source=DFData(scaling))


def run_time_series(
    net: Any, steps: int, logged: Any = BATCH_LOG_VARIABLES, **options: Any
) -> dict[str, Any]:
    writer = OutputWriter(net, output_path=None, log_variables=list(logged))
    run_timeseries(net, range(steps), verbose=False, **options)
    return writer.output
