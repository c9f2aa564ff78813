"""Reading and exporting tables.

The profile has one year of 5-minute rows for 200 loads. The baseline is `pandas.read_csv` with the
faster of its C and Arrow engines. The baseline receives the separator, the decimal separator and
the date format, which gridplug infers, and it validates neither ids nor gaps. Most of gridplug's
time is spent in the same Arrow parser. The export covers the first month and is compared with
`DataFrame.to_csv`. Times are the minimum of two rounds. Each file that exceeds a limit is read in a
new process with a 2 GB memory limit, and that time includes interpreter start-up.
"""

import resource
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from benchmarks.common import format_table, measure_best_seconds, measure_seconds, write_page
from gridplug.io.profiles import read_profiles
from gridplug.io.settings import ProfileSettings
from gridplug.io.tabular import reader
from gridplug.results.export import export
from gridplug.results.store import ResultsStore
from gridplug.testing import make_grid

ROW_COUNT, LOAD_COUNT, EXPORTED_ROW_COUNT = 105_120, 200, 8_928
READ_SCRIPT = """
import sys, pathlib, gridplug
from gridplug.io.tabular.reader import read_text_table
try:
    read_text_table(pathlib.Path(sys.argv[1]), lambda name: name == "time", "")
except gridplug.InputError as error:
    sys.exit("limit" not in str(error))
sys.exit(1)
"""


def measure_reading(directory: Path, frame: pd.DataFrame) -> list[list[object]]:
    grid = make_grid([], [(1, 1e5, 10.0)], dict.fromkeys(range(1, LOAD_COUNT + 1), 100.0))
    rows: list[list[object]] = []
    for name, separator, decimal, date_format in (
        ("Read: commas, ISO dates", ",", ".", "%Y-%m-%d %H:%M"),
        ("Read: semicolons, decimal commas, day first", ";", ",", "%d/%m/%Y %H:%M"),
    ):
        path = directory / "year.csv"
        columns = {"time": frame.index.strftime(date_format), **dict(frame.items())}
        options = pyarrow.csv.WriteOptions(delimiter=separator, quoting_style="none")
        pyarrow.csv.write_csv(pa.table(columns), path, options)
        path.write_bytes(path.read_bytes().replace(b".", decimal.encode()))
        read_with_gridplug = partial(read_profiles, path, grid, ProfileSettings(), print)
        pandas_options = {"sep": separator, "decimal": decimal, "date_format": date_format}
        read_with_pandas = partial(
            pd.read_csv, path, index_col=0, parse_dates=True, **pandas_options
        )
        assert np.array_equal(read_with_gridplug()["load:7"].values, frame["load:7"])
        gridplug_s, *engine_times_s = measure_best_seconds(
            read_with_gridplug,
            read_with_pandas,
            partial(read_with_pandas, engine="pyarrow"),
            rounds=2,
        )
        rows.append([name, gridplug_s, min(engine_times_s), min(engine_times_s) / gridplug_s])
    return rows


def measure_export(directory: Path, frame: pd.DataFrame) -> list[object]:
    store, ids = ResultsStore.create_empty(None), tuple(frame.columns)
    with store.finalize_on_exit():
        for time, values in zip(frame.index, frame.to_numpy() / 3, strict=True):
            store.recorder.add_record("grid/p_mw", time.value, values, "MW", ids)
    results = store.get_results()
    gridplug_s, pandas_s = measure_best_seconds(
        lambda: export(results, directory / "out", "csv", force=True),
        lambda: results["grid/p_mw"].to_csv(directory / "peer.csv"),
        rounds=2,
    )
    return ["Export: the first month, as CSV", gridplug_s, pandas_s, pandas_s / gridplug_s]


def measure_rejection(directory: Path) -> list[list[object]]:
    path = directory / "large.csv"
    limit_memory = partial(resource.setrlimit, resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
    rows: list[list[object]] = []
    for limit, columns, row_count, size_bytes in (
        ("Bytes", 1, 1, reader.MAX_BYTES + 1),
        ("Rows", 1, reader.MAX_ROWS + 1, None),
        ("Columns", reader.MAX_COLUMNS, 1, None),
        ("Cells", 1000, reader.MAX_CELLS // 1000, None),
    ):
        with path.open("wb") as file:
            file.write(
                b"time" + b",a" * columns + b"\n" + (b"1" + b",1" * columns + b"\n") * row_count
            )
            file.truncate(size_bytes)
        command = [sys.executable, "-c", READ_SCRIPT, str(path)]
        rows.append(
            [
                limit,
                measure_seconds(
                    partial(subprocess.run, command, check=True, preexec_fn=limit_memory)
                ),
            ]
        )
    return rows


def main() -> None:
    frame = pd.DataFrame(
        np.random.default_rng(0).uniform(10, 300, (ROW_COUNT, LOAD_COUNT)).round(2),
        pd.date_range("2026-01-01", periods=ROW_COUNT, freq="5min"),
        [f"load:{bus}" for bus in range(1, LOAD_COUNT + 1)],
    )
    with TemporaryDirectory() as name:
        directory = Path(name)
        speeds = [
            *measure_reading(directory, frame),
            measure_export(directory, frame[:EXPORTED_ROW_COUNT]),
        ]
        write_page(
            format_table(["Task", "gridplug (s)", "pandas (s)", "Times faster (target 2)"], speeds),
            format_table(
                ["Exceeded limit", "Rejected in (s; target: seconds)"], measure_rejection(directory)
            ),
            libraries=["pandas", "pyarrow"],
        )


if __name__ == "__main__":
    main()
