"""Input that exceeds each limit.

`gridplug run` with a 2 GB data segment limit, on input that slightly exceeds each documented limit.
Each run must exit with status 2 and an error message.
"""

import resource
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands import GRIDPLUG_COMMAND, time_command
from benchmarks.common import format_table, get_pglib_path, write_page
from gridplug.grid.model import MAX_BUSES
from gridplug.io.tabular import reader
from gridplug.scenario import loader


def write_sparse_file(path: Path, size_bytes: int) -> Path:
    with path.open("wb") as file:
        file.truncate(size_bytes)
    return path


def write_chain_case(path: Path, bus_count: int) -> Path:
    """Write a MATPOWER case with `bus_count` buses in series."""
    bus = "".join(f"{n} 1 0 0 0 0 1 1 0 230 1 1.1 0.9;\n" for n in range(1, bus_count + 1))
    branch = "".join(f"{n} {n + 1} 0 0.1 0 0 0 0 0 0 1 -360 360;\n" for n in range(1, bus_count))
    path.write_text(
        f"function mpc = chain\nmpc.version = '2';\nmpc.baseMVA = 100;\nmpc.bus = [\n{bus}];\n"
        f"mpc.gen = [\n1 0 0 9 -9 1 100 1 9 0;\n];\nmpc.branch = [\n{branch}];\n"
    )
    return path


def main() -> None:
    with TemporaryDirectory() as scratch:
        directory = Path(scratch)
        study = directory / "study.toml"
        study.write_text(f"[grid]\ncase = '{get_pglib_path('14_ieee')}'\n")
        rows_csv, wide_csv = directory / "rows.csv", directory / "wide.csv"
        rows_csv.write_text("time,load_scale\n" + "2026-01-01T00:00,1\n" * (reader.MAX_ROWS + 1))
        column_count = reader.MAX_COLUMNS
        wide_csv.write_text(
            f"time{',load:2' * column_count}\n2026-01-01T00:00{',1' * column_count}\n"
        )
        big_csv = write_sparse_file(directory / "big.csv", reader.MAX_BYTES + 1)
        arguments_by_limit = {
            "Buses": [
                study,
                "--set",
                f"grid.case={write_chain_case(directory / 'chain.m', MAX_BUSES + 1)}",
            ],
            "Size of a case file": [
                study,
                "--set",
                f"grid.case={write_sparse_file(directory / 'big.m', 2**30)}",
            ],
            "Size of a scenario": [write_sparse_file(directory / "big.toml", loader.MAX_BYTES + 1)],
            "Steps": [study, "--set", "time.steps=10000001"],
            "Length of a window": [study, "--set", "dynamics.window=601s"],
            "Frames per second": [study, "--set", "dynamics.pmu_fps=241"],
            "Size of a profile": [study, "--set", f"profiles.actual={big_csv}"],
            "Rows": [study, "--set", f"profiles.actual={rows_csv}"],
            "Columns": [study, "--set", f"profiles.actual={wide_csv}"],
            "Frames of a recording": [directory / "frames.toml"],
        }
        frames = "time,f_hz\n" + "0.0,60\n" * (reader.MAX_ROWS + 1)
        (directory / "frames.csv").write_text(frames)
        (directory / "frames.toml").write_text("[recording]\nfile = 'frames.csv'\n")
        rows = []
        for name, arguments in arguments_by_limit.items():
            result = time_command(
                *GRIDPLUG_COMMAND,
                "run",
                *arguments,
                check=False,
                cwd=directory,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2),
            )
            message = result.output.strip().replace(f"{directory}/", "").removeprefix("error: ")
            rows.append((name, result.status, result.seconds, message[:160]))
    write_page(format_table(["Exceeded limit", "Exit status", "Seconds", "Message"], rows))


if __name__ == "__main__":
    main()
