"""A year of 5-minute steps.

`gridplug run` on PGLib 118 at 1.5 times its ratings, with N-1 dispatch, an AC power flow and the
results file, under a load that has daily, weekly and seasonal cycles. The time and the peak
memory are those of the complete command.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import gridplug
from benchmarks.commands import GRIDPLUG_COMMAND, time_command, write_scenario
from benchmarks.common import format_table, write_page

STEPS_PER_YEAR = 365 * 288


def main() -> None:
    rows = []
    with TemporaryDirectory() as directory:
        output = Path(directory, "out.h5")
        for steps in (
            10,
            STEPS_PER_YEAR // 10,
            STEPS_PER_YEAR,
        ):  # The first run fills the numba cache.
            scenario = write_scenario(Path(directory), "118_ieee", 1.5, steps, "dispatch")
            result = time_command(*GRIDPLUG_COMMAND, "run", scenario, "-o", output, "--force")
            results = gridplug.open_results(output)
            is_secure = (results["grid/status"] == "ok") & (results["dispatch/status"] == "secure")
            size_mb = output.stat().st_size / 1e6
            rows.append(
                (f"{steps:,}", f"{is_secure.sum():,}", result.seconds, result.peak_mb, size_mb)
            )
    tenth, year = rows[1:]
    write_page(
        format_table(["Steps", "Solved and secure", "Seconds", "Peak MB", "File MB"], rows[1:]),
        f"The target for the year is 180 s. Ten times the steps took {year[2] / tenth[2]:.1f} "
        f"times as long, in {year[3] / tenth[3]:.2f} times the memory.",
    )


if __name__ == "__main__":
    main()
