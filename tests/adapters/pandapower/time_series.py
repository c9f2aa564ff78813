"""Helpers that run pandapower time series."""

import pandas as pd
from pandapower.control import ConstControl
from pandapower.timeseries import DFData, OutputWriter, run_timeseries

from tests.adapters.pandapower.cases import make_triangle_net

NO_NUMBA = {"numba": False}
# pandapower selects its batch mode or its recycling mode by the logged variables.
BATCH_VARIABLES = [("res_bus", "vm_pu"), ("res_line", "loading_percent")]
RECYCLED_VARIABLES = [*BATCH_VARIABLES, ("res_load", "p_mw"), ("res_gen", "p_mw")]


def add_profile(net, table, column, values, index=0):
    data = DFData(pd.DataFrame({"x": values}))
    ConstControl(net, table, column, index, profile_name="x", data_source=data)


def run_series(net, steps, logged=RECYCLED_VARIABLES, **options):
    writer = OutputWriter(net, output_path=None, log_variables=list(logged))
    run_timeseries(net, steps, verbose=False, **NO_NUMBA | options)
    return writer.output


def make_profiled_net(loads_mw=(90.0, 60.0, 100.0, 80.0)):
    net = make_triangle_net()
    add_profile(net, "load", "p_mw", loads_mw)
    return net
