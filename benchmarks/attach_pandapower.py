"""The cost of attaching to a pandapower time series.

`run_timeseries` solves varying loads alone, and then inside `gridplug.attach` with a plugin that
reads each step's highest loading. The attached time includes entering and leaving the `with` block.
"Recycled" is pandapower's fastest mode that updates the result tables; "plain" passes
`recycle=False`. Batch mode does not update them, so a run that would use it is recycled instead
while attached. Times are CPU times, the best of nine alternating rounds after a warm-up.
"""

from collections.abc import Callable
from time import process_time

import numpy as np
import pandapower.networks

import gridplug
from benchmarks.common import format_table, write_page
from benchmarks.timeseries import (
    BATCH_LOG_VARIABLES,
    CASES,
    add_load_controller,
    make_load_scaling,
    run_time_series,
)

RECYCLED_VARIABLES = (*BATCH_LOG_VARIABLES, ("res_ext_grid", "p_mw"))
MODES = {
    "recycled": (RECYCLED_VARIABLES, {}, 192),
    "plain": (RECYCLED_VARIABLES, {"recycle": False}, 32),
}


class LoadingObserver:
    max_loading_percent = 0.0

    @gridplug.hookimpl
    def on_interval(self, state: gridplug.State) -> None:
        self.max_loading_percent = max(self.max_loading_percent, state.loading_percent.max())


def measure_cpu_seconds(function: Callable[[], None]) -> float:
    """Return the CPU time of `function`. Wall time is too noisy to resolve a few percent."""
    start = process_time()
    function()
    return process_time() - start


def measure_overhead(case: str, mode: str) -> list[object]:
    logged, options, step_count = MODES[mode]
    net = getattr(pandapower.networks, case)()
    add_load_controller(net, make_load_scaling(net, step_count))
    outputs = {}

    def run_standalone(count: int = step_count) -> None:
        outputs["alone"] = run_time_series(net, count, logged, **options)

    def run_attached(count: int = step_count) -> None:
        with gridplug.attach(net, [LoadingObserver()]):
            outputs["attached"] = run_time_series(net, count, logged, **options)

    run_attached(3)
    standalone_s, attached_s = np.min(
        [
            (measure_cpu_seconds(run_standalone), measure_cpu_seconds(run_attached))
            for _ in range(9)
        ],
        axis=0,
    )
    keys = [".".join(variable) for variable in logged]
    max_difference = max(
        np.abs(outputs["alone"][key] - outputs["attached"][key]).max().max() for key in keys
    )
    return [
        case,
        mode,
        step_count,
        1000 * standalone_s / step_count,
        1000 * attached_s / step_count,
        attached_s / standalone_s,
        max_difference,
    ]


def main() -> None:
    header = [
        "Case",
        "Mode",
        "Steps",
        "Alone, ms per step",
        "Attached",
        "Ratio (target 1.1)",
        "Largest change in the user's results",
    ]
    rows = [measure_overhead(case, mode) for case in CASES for mode in MODES]
    write_page(format_table(header, rows), libraries=("pandapower", "lightsim2grid", "pandas"))


if __name__ == "__main__":
    main()
