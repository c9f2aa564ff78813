"""RTS-GMLC: MATPOWER's power flow, and a week from the source directory.

The first table solves `RTS_GMLC.m` through `gridplug.run` with `slack = "reference"`, and compares
each bus and branch with the power flows in `MATPOWER-out.txt`. The target is half of the last digit
that MATPOWER prints.

The second runs the week from 6 July 2020 from the unmodified directory, with an AC power flow. With
no `on_reserve` plugin all units stay on, so at light load their minimum outputs force curtailment.
"""

import re
from pathlib import Path
from time import process_time

import numpy as np

import gridplug
from benchmarks.common import format_table, get_rts_data_directory, write_page

WEEK_SETTINGS = (
    ((), "5min", 2016),
    (("dispatch",), "5min", 2016),
    (("reserve", "dispatch"), "1h", 168),
)


def parse_report_table(report: str, title: str) -> np.ndarray:
    """Return the numeric rows of the table `title` in a MATPOWER `report`. A dash is 0."""
    body = report.partition(title)[2].partition("Total:")[0]
    rows = [line.replace("*", "").split() for line in body.splitlines() if re.match(r" *\d", line)]
    return np.array([[0.0 if cell == "-" else float(cell) for cell in row[:7]] for row in rows])


def compare_with_matpower(directory: Path, power_flow: str) -> list[list[object]]:
    case = directory / "RTS_GMLC.m"
    report = (
        (directory / "MATPOWER-out.txt")
        .read_text()
        .partition(f"{power_flow.upper()} Power Flow")[2]
    )
    bus, branch = parse_report_table(report, "Bus Data"), parse_report_table(report, "Branch Data")
    results = gridplug.run(
        {"grid": {"case": str(case), "power_flow": power_flow, "slack": "reference"}}
    )
    actual = {
        key: results[f"grid/{key}"].iloc[0].to_numpy()
        for key in ("vm_pu", "va_deg", "p_mw", "q_mvar", "p_from_mw")
    }
    unit_bus = gridplug.read_grid(case).units.bus
    pairs = {
        "Voltage, pu": (actual["vm_pu"], bus[:, 1], 5e-4),
        "Angle, degrees": (actual["va_deg"], bus[:, 2], 5e-4),
        "Generation by bus, MW": (np.bincount(unit_bus, actual["p_mw"], len(bus)), bus[:, 3], 5e-3),
        "Generation by bus, Mvar": (
            np.bincount(unit_bus, actual["q_mvar"], len(bus)),
            bus[:, 4],
            5e-3,
        ),
        "Branch flow, MW": (actual["p_from_mw"], branch[:, 3], 5e-3),
    }
    return [
        [power_flow.upper(), name, len(expected), float(np.abs(values - expected).max()), tolerance]
        for name, (values, expected, tolerance) in pairs.items()
    ]


def run_week(directory: Path, plugins: tuple[str, ...], step: str, step_count: int) -> list[object]:
    time = {"start": "2020-07-06T00:00:00Z", "step": step, "steps": step_count}
    start = process_time()
    results = gridplug.run({"grid": {"case": str(directory)}, "time": time}, plugins=plugins)
    cpu_s = process_time() - start
    counts = results["dispatch/status"].value_counts().items() if plugins else ()
    return [
        ", ".join(plugins) or "none",
        f"{step_count} of {step}",
        int((results["grid/status"] == "ok").sum()),
        ", ".join(f"{count} {status}" for status, count in counts),
        float(results["grid/unserved_mw"].mean() * 168),
        cpu_s,
    ]


def main() -> None:
    directory = get_rts_data_directory()
    matpower_directory = directory / "FormattedData" / "MATPOWER"
    flows = [
        row
        for power_flow in ("ac", "dc")
        for row in compare_with_matpower(matpower_directory, power_flow)
    ]
    write_page(
        format_table(["Flow", "Quantity", "Values", "Largest gap", "Target"], flows),
        format_table(
            ["Plugins", "Steps", "AC solved", "Dispatch", "Unserved MWh", "CPU seconds"],
            [run_week(directory, *settings) for settings in WEEK_SETTINGS],
        ),
    )


if __name__ == "__main__":
    main()
