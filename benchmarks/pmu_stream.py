"""A live IEEE C37.118.2 stream through the trajectory plugin.

A second process serves 100 PMUs at 60 frames per second over loopback TCP for ten minutes. The
frequency has 1 mHz of noise, and dips by 0.3 Hz every two minutes, so that the plugin forecasts.
`gridplug.run` reads the stream and writes a results file. CPU is the receiver's process time, over
all its threads, divided by the length of the stream; it excludes start-up and the final conversion
of the file. Memory is its resident set. The first minute includes the first forecast.
"""

import multiprocessing
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

import gridplug
from benchmarks.common import format_table, write_page
from gridplug import PmuSample, Stream, hookimpl
from gridplug.io.c37118.server import FrameServer
from gridplug.testing import make_grid

PMU_COUNT, FPS, DURATION_S = 100, 60, 600
FRAME_COUNT = FPS * DURATION_S


def serve_frames(ports: "multiprocessing.Queue[int]", is_ready) -> None:
    grid = make_grid([], [(1, 1e5, 10.0)], dict.fromkeys(range(1, PMU_COUNT + 1), 100.0))
    stream, rng = Stream.create_empty(60.0, FPS, grid.buses.ids), np.random.default_rng(0)
    start_ns, angle_deg, no_machines = time.time_ns() // 10**9 * 10**9, 0.0, np.empty(0)
    with FrameServer("127.0.0.1:0", grid, FPS, print) as server:
        ports.put(server.port)
        is_ready.wait()
        for number in range(FRAME_COUNT):
            since_dip_s = max(number / FPS % 120 - 30, 0)
            f_hz = 60 - 0.3 * since_dip_s / 4 * np.exp(1 - since_dip_s / 4)
            angle_deg += 360 * (f_hz - 60) / FPS
            sample = PmuSample(
                stream=stream,
                time_ns=start_ns + round(number * 1e9 / FPS),
                f_coi_hz=f_hz,
                vm_pu=rng.normal(1, 1e-3, PMU_COUNT),
                va_deg=(rng.normal(angle_deg, 0.01, PMU_COUNT) + 180) % 360 - 180,
                f_hz=rng.normal(f_hz, 1e-3, PMU_COUNT),
                speed_pu=no_machines,
                rotor_angle_deg=no_machines,
            )
            server.send_frame(sample)


class ResourceMonitor:
    """Samples the process time and the resident set once a minute of stream time."""

    def __init__(self) -> None:
        self.frame_count = 0
        self.samples: list[tuple[float, float]] = []

    @hookimpl
    def on_pmu_sample(self, sample: PmuSample) -> None:
        self.frame_count += 1
        if self.frame_count == 1 or self.frame_count % (60 * FPS) == 0:
            self.samples.append((time.process_time(), psutil.Process().memory_info().rss / 1e6))


def main() -> None:
    context = multiprocessing.get_context("spawn")
    ports, is_ready, monitor = context.Queue(), context.Event(), ResourceMonitor()
    sender = context.Process(target=serve_frames, args=(ports, is_ready), daemon=True)
    sender.start()
    with TemporaryDirectory() as name:
        # Replaying a short file first compiles the plugin's kernels.
        warm_up = Path(name, "warm-up.csv")
        warm_up.write_text(
            "t,f\n" + "".join(f"{n / 60},{min(60, 60.2 - n / 600)}\n" for n in range(240))
        )
        gridplug.run({"recording": {"file": str(warm_up)}}, plugins=["trajectory"])
        address = f"127.0.0.1:{ports.get(timeout=300)}"
        recording = {"address": address, "id_code": 1, "duration": f"{DURATION_S}s"}
        is_ready.set()
        results = gridplug.run(
            {"recording": recording}, Path(name, "live.h5"), plugins=["trajectory", monitor]
        )
        stored_count = len(results["pmu/0/f_coi_hz"])
        onset_count = sum(len(results[key]) for key in results if key.endswith("onset_ago_s"))
    sender.join()
    cpu_s, memory_mb = np.array(monitor.samples).T
    rows = [
        [
            "Frames sent; delivered; stored",
            f"{FRAME_COUNT:,}; {monitor.frame_count:,}; {stored_count:,}",
            "",
        ],
        ["Lost frames", FRAME_COUNT - min(monitor.frame_count, stored_count), "0"],
        ["Onsets detected", onset_count, f"{DURATION_S // 120} dips"],
        ["CPU (% of one core)", 100 * (cpu_s[-1] - cpu_s[0]) / DURATION_S, "under 20"],
        ["CPU in the busiest minute (%)", 100 * np.diff(cpu_s).max() / 60, ""],
        [
            "Memory after each minute (MB)",
            ", ".join(f"{mb:.1f}" for mb in memory_mb[1:]),
            "constant",
        ],
    ]
    write_page(format_table(["Measure", "Result", "Target"], rows), libraries=["numpy"])


if __name__ == "__main__":
    main()
