"""A sweep on one worker and on two.

A Dask scheduler and single-threaded workers are started as separate programs on loopback, each
worker in an empty directory. The sweep has 8 cases, each of 8,000 steps on PGLib 118 with dispatch
and an AC power flow. Workers have run one short case before timing starts. In the last row a
worker gets SIGKILL after a third of the run time, and is not replaced.
"""

import socket
import subprocess
import sys
import threading
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import distributed
import numpy as np

import gridplug
from benchmarks.commands import write_scenario
from benchmarks.common import format_table, measure_seconds, write_page

RATING_SCALES = np.linspace(1.5, 1.85, 8).round(2).tolist()


def main() -> None:
    with socket.socket() as port_socket:
        port_socket.bind(("127.0.0.1", 0))
        port = port_socket.getsockname()[1]
    address = f"tcp://127.0.0.1:{port}"
    with TemporaryDirectory() as directory, ExitStack() as stack:

        def start_dask_process(program: str, *options: object) -> subprocess.Popen:
            command = [sys.executable, "-m", f"distributed.cli.dask_{program}", *map(str, options)]
            command += ["--host", "127.0.0.1", "--no-dashboard"]
            process = subprocess.Popen(
                command, cwd=mkdtemp(dir=directory), stderr=subprocess.DEVNULL
            )
            stack.callback(process.kill)
            return process

        start_dask_process("scheduler", "--port", port)
        client = stack.enter_context(distributed.Client(address, timeout=60))
        scenario = write_scenario(Path(directory), "118_ieee", 1.5, 8000, "dispatch")
        single = gridplug.run(scenario, overrides={"grid.rating_scale": RATING_SCALES[3]})
        sweep = partial(
            gridplug.sweep, scenario, {"grid.rating_scale": RATING_SCALES}, scheduler=address
        )
        rows: list[tuple[str, float, float, int, bool]] = []
        for worker_count, label in enumerate(("1", "2", "2, one killed"), 1):
            output_directory = Path(directory, f"sweep-{worker_count}")
            if worker_count <= 2:
                worker = start_dask_process("worker", address, "--nthreads", 1, "--no-nanny")
                client.wait_for_workers(worker_count)
                client.run(lambda: len(gridplug.run(scenario, overrides={"time.steps": 5})))
            else:
                threading.Timer(rows[1][1] / 3, worker.kill).start_dask_process()
            duration_s = measure_seconds(partial(sweep, output_directory))
            summary = sweep(output_directory)
            case = gridplug.open_results(output_directory / summary.index[3])
            is_equal = all(case[k].equals(single[k]) for k in single if not k.startswith("timing/"))
            finished = int((summary["status"] == "finished").sum())
            rows.append(
                (label, duration_s, rows[0][1] / duration_s if rows else 1.0, finished, is_equal)
            )
    header = ["Workers", "Seconds", "Speed-up", "Cases finished", "Equals a single run"]
    write_page(
        format_table(header, rows), "The target for two workers is 1.7.", libraries=["distributed"]
    )


if __name__ == "__main__":
    main()
