"""Start-up time and the overhead of each interface.

The first table has complete commands, each the best of three after one run that fills the caches of
compiled code. The second has milliseconds per step over a day of 5-minute steps, set-up included,
on PGLib cases at 1.5 times their ratings that no method was tuned on. `gridplug run` also includes
Python's start-up. The attached net is a pandapower case of similar size, stepped with
`run.step()`, so its time includes pandapower's `runpp`. The standalone functions are called once
per step, with no power flow and no state between calls. Those two columns are timed on 12 steps.
"""

import logging
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pandapower.networks

import gridplug
import gridplug_dispatch
import gridplug_risk
from benchmarks.commands import (
    GRIDPLUG_COMMAND,
    generate_load_factors,
    time_command,
    write_scenario,
)
from benchmarks.common import format_table, get_pglib_path, measure_seconds, write_page
from gridplug.grid.editing import scale_ratings

STEPS = 288
SHORT_RUN_STEPS = 12
CASES = {"57_ieee": "case57", "1888_rte": "case1888rte"}


def time_commands(directory: Path) -> list[tuple[str, float, str]]:
    day = directory / "day.h5"
    commands = {
        "import gridplug": ([sys.executable, "-c", "import gridplug"], "0.5"),
        "gridplug --help": ([*GRIDPLUG_COMMAND, "--help"], "0.5"),
        "gridplug run ieee39-day": (
            [*GRIDPLUG_COMMAND, "run", "ieee39-day", "-o", day, "--force"],
            "30",
        ),
        "gridplug report": (
            [*GRIDPLUG_COMMAND, "report", day, "-o", directory / "day.html", "--force"],
            "",
        ),
        "gridplug export": (
            [*GRIDPLUG_COMMAND, "export", day, "-o", directory / "day", "--force"],
            "",
        ),
    }
    return [
        (f"`{name}`", min([time_command(*arguments).seconds for _ in range(4)][1:]), target)
        for name, (arguments, target) in commands.items()
    ]


def run_attached(net: pandapower.pandapowerNet, plugin: str) -> None:
    plugins = (
        [gridplug_dispatch.DispatchPlugin(network="dc")] if plugin == "dispatch" else plugin.split()
    )
    with gridplug.attach(net, plugins, step="5min") as run:
        for scale in generate_load_factors(STEPS)[:: STEPS // SHORT_RUN_STEPS]:
            net.load["scaling"] = scale
            run.step()


def call_standalone(grid: gridplug.Grid, plugin: str) -> None:
    function = gridplug_dispatch.solve if plugin == "dispatch" else gridplug_risk.rate
    for scale in generate_load_factors(STEPS)[:: STEPS // SHORT_RUN_STEPS]:
        loads = grid.loads.replace(p_mw=grid.loads.p_mw * scale)
        function(grid.replace(loads=loads))


def main() -> None:
    logging.disable(logging.WARNING)
    rows = []
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        command_rows = time_commands(directory)
        gridplug.run("ieee39-day", overrides={"time.steps": 2})
        for case, network_name in CASES.items():
            grid = scale_ratings(gridplug.read_grid(get_pglib_path(case)), 1.5)
            for plugin in ("", "dispatch", "risk"):
                steps = SHORT_RUN_STEPS if plugin == "risk" and len(grid.buses) > 1000 else STEPS
                scenario = write_scenario(directory, case, 1.5, steps, plugin)
                net = getattr(pandapower.networks, network_name)()
                pandapower.runpp(net)
                per_step_s = [
                    time_command(
                        *GRIDPLUG_COMMAND, "run", scenario, "-o", directory / "out.h5", "--force"
                    ).seconds
                    / steps,
                    measure_seconds(partial(gridplug.run, scenario)) / steps,
                    measure_seconds(partial(run_attached, net, plugin)) / SHORT_RUN_STEPS,
                    measure_seconds(partial(call_standalone, grid, plugin)) / SHORT_RUN_STEPS
                    if plugin
                    else None,
                ]
                times = ["" if s is None else 1000 * s for s in per_step_s]
                rows.append((case, plugin or "none", steps, *times))
    header = ["Case", "Plugin", "Steps", "`gridplug run`", "`gridplug.run`", "`attach`", "Function"]
    write_page(
        format_table(["Command", "Seconds", "Target"], command_rows), format_table(header, rows)
    )


if __name__ == "__main__":
    main()
