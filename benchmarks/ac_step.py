"""An AC step against pandapower's time series.

Both solve the same varying loads with no plugin. gridplug's time is a full `gridplug.run`: reading
the named case and a CSV with a column for each load, every step, and writing all of its `grid/`
results to a file. pandapower's is `run_timeseries` alone at its best: lightsim2grid, recycling and
batch mode, with the net and the profile already in memory and two results stored in memory.
With `slack = "reference"` the two solve the same problem, and the last column compares them.
Times are the best of two rounds, after a warm-up.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandapower.networks
import pandas as pd

import gridplug
from benchmarks.common import format_table, measure_best_seconds, write_page
from benchmarks.timeseries import CASES, add_load_controller, make_load_scaling, run_time_series

STEPS = (3000, 3000, 1000)


def measure_case(case: str, steps: int, directory: Path) -> list[object]:
    net = getattr(pandapower.networks, case)()
    scaling = make_load_scaling(net, steps)
    add_load_controller(net, scaling)
    profile = (scaling * net.load["p_mw"]).add_prefix("load:")
    # The power factor of a load with p_mw = 0 is undefined.
    reactive = (scaling * net.load["q_mvar"]).loc[:, net.load["p_mw"] == 0]
    profile = profile.join(reactive.add_prefix("load:").add_suffix("/q_mvar"))
    profile.index = pd.date_range("2026-01-01", periods=steps, freq="15min", tz="UTC", name="time")
    profile.to_csv(directory / "loads.csv")
    outputs = {}

    def run_gridplug(slack: str, count: int = steps) -> None:
        scenario = {
            "grid": {"case": case, "slack": slack},
            "time": {"steps": count},
            "profiles": {"actual": str(directory / "loads.csv")},
        }
        outputs[slack] = gridplug.run(scenario, directory / f"{case}-{slack}.h5", force=True)

    def run_pandapower(count: int = steps) -> None:
        outputs["pandapower"] = run_time_series(net, count, lightsim2grid=True)

    run_gridplug("shared", 3)
    run_pandapower(3)
    times = measure_best_seconds(
        run_pandapower,
        partial(run_gridplug, "shared"),
        partial(run_gridplug, "reference"),
        rounds=2,
    )
    assert "ppc_bus.vm" in outputs["pandapower"], "pandapower was not in batch mode"
    assert (outputs["shared"]["grid/status"] == "ok").all()
    gap = (
        outputs["reference"]["grid/vm_pu"].to_numpy()
        - outputs["pandapower"]["res_bus.vm_pu"].to_numpy()
    )
    peer, shared, reference = (1000 * seconds / steps for seconds in times)
    speed_up = peer / max(shared, reference)
    return [case, steps, peer, shared, reference, speed_up, f"{np.abs(gap).max():.0e}"]


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        rows = [
            measure_case(*arguments, Path(directory))
            for arguments in zip(CASES, STEPS, strict=True)
        ]
    header = [
        "Case",
        "Steps",
        "run_timeseries, ms per step",
        "gridplug, shared slack",
        "gridplug, reference slack",
        "Times faster, the slower of the two (target 2)",
        "Largest gap, pu (target 1e-6)",
    ]
    write_page(format_table(header, rows), libraries=("pandapower", "lightsim2grid", "numba"))


if __name__ == "__main__":
    main()
