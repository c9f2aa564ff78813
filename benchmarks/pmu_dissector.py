"""gridplug's IEEE C37.118.2 frames in Wireshark's dissector.

The server sends 60 frames of 39 PMUs with random values to a loopback socket. The commands, the
header, both configurations and the data are written to a capture file with `text2pcap`, and decoded
by `tshark`. Differences are from the values that the server was given; the frames have 32-bit
floating-point numbers, and `tshark` prints 3 decimals of a phasor and 6 digits of a frequency. Both
programs must be on the path.
"""

import re
import socket
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.common import format_table, write_page
from gridplug import PmuSample, Stream, read_grid
from gridplug.io.c37118.frames import Command, encode_command
from gridplug.io.c37118.server import FrameServer

FPS = 60
START_S = 1_780_000_000


def capture_frames(grid, values: np.ndarray) -> list[tuple[str, bytes]]:
    """Serve `values`, with shape (frame, quantity, PMU). Return each direction and frame."""
    stream, no_machines = Stream.create_empty(60.0, FPS, grid.buses.ids), np.empty(0)
    packets = []
    with (
        FrameServer("127.0.0.1:0", grid, FPS, print) as server,
        socket.create_connection(("127.0.0.1", server.port), 10) as connection,
        connection.makefile("rb") as reader,
    ):

        def receive_frame() -> None:
            head = reader.read(4)
            packets.append(("O", head + reader.read(int.from_bytes(head[2:]) - 4)))

        for command in [*list(Command)[2:], Command.START]:
            packets.append(("I", encode_command(command, 1, START_S * 10**9)))
            connection.sendall(packets[-1][1])
            if command != Command.START:
                receive_frame()
        for number, (vm_pu, va_deg, f_hz) in enumerate(values):
            sample = PmuSample(
                stream=stream,
                time_ns=START_S * 10**9 + round(number * 1e9 / FPS),
                f_coi_hz=f_hz.mean(),
                vm_pu=vm_pu,
                va_deg=va_deg,
                f_hz=f_hz,
                speed_pu=no_machines,
                rotor_angle_deg=no_machines,
            )
            server.send_frame(sample)
            receive_frame()
    return packets


def dissect_frames(packets: list[tuple[str, bytes]]) -> str:
    """Return tshark's detailed view of `packets`."""
    with TemporaryDirectory() as name:
        dump, capture = Path(name, "frames.txt"), Path(name, "frames.pcapng")
        dump.write_text("".join(f"{side} 000000 {frame.hex(' ')}\n" for side, frame in packets))
        subprocess.run(["text2pcap", "-q", "-D", "-T", "50000,4712", dump, capture], check=True)
        command = ["tshark", "-n", "-r", capture, "-O", "synphasor"]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def main() -> None:
    grid = read_grid("case39")
    low, high = np.array([[0.9, -180, 59], [1.1, 180, 61]])[:, :, None]
    values = np.random.default_rng(0).uniform(low, high, (FPS, 3, len(grid.buses)))
    packets = capture_frames(grid, values)
    text = dissect_frames(packets)

    def find_numbers(pattern: str) -> np.ndarray:
        return np.array(re.findall(pattern, text), float)

    phasors = find_numbers(r"Phasor #1: .*?, *([\d.]+)V\s*\S\s*(-?[\d.]+)°").reshape(FPS, -1, 2)
    f_hz = find_numbers(r"Actual frequency value: ([\d.]+)").reshape(FPS, -1)
    fractions_us = find_numbers(r"Fraction of second \(raw\): (\d+)")[-FPS:]
    vm_pu = phasors[..., 0] / (grid.buses.vn_kv * 1e3 / np.sqrt(3))
    differences = {
        "Voltage magnitude (pu)": vm_pu - values[:, 0],
        "Voltage angle (degrees)": phasors[..., 1] - values[:, 1],
        "Frequency (Hz)": f_hz - values[:, 2],
        "Time (microseconds)": fractions_us - np.arange(FPS) * 1e6 / FPS,
    }
    counts = [len(packets), text.count("Checksum Status: Good"), text.count("Malformed")]
    write_page(
        format_table(["Frames", "Valid checksums", "Malformed"], [counts]),
        format_table(
            ["Quantity", "Largest difference"],
            [[name, float(np.abs(array).max())] for name, array in differences.items()],
        ),
    )


if __name__ == "__main__":
    main()
