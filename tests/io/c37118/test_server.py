"""The server, read with hand-written unpacking."""

import socket
import struct
import time

import numpy as np
import pytest

from gridplug import InputError, PmuSample, Stream
from gridplug.io.c37118 import server as server_module
from gridplug.io.c37118.server import FrameServer
from gridplug.testing import triangle
from tests.io.c37118.device import SECOND, compute_crc, pack_frame

GRID = triangle()
STREAM = Stream.create_empty(60.0, 50.0, GRID.buses.ids)


def make_sample(number, **fields):
    values = {
        "vm_pu": np.array([1.02, 0.95, np.nan]),
        "va_deg": np.array([10, -170, np.nan]),
        "f_hz": np.array([60, 59.9, np.nan]) - number / 100,
        "speed_pu": np.empty(0),
        "rotor_angle_deg": np.empty(0),
    }
    time_ns = SECOND * 10**9 + number * 20_000_000
    return PmuSample(stream=STREAM, time_ns=time_ns, f_coi_hz=60, **values, **fields)


def connect_client(server, *commands):
    connection = socket.create_connection(("127.0.0.1", server.port), 5)
    for command in commands:
        connection.sendall(pack_frame(0x41, struct.pack(">H", command), id_code=9))
    return connection


def receive_frame(reader):
    head = reader.read(4)
    frame = head + reader.read(int.from_bytes(head[2:]) - 4)
    assert (compute_crc(frame), frame[0], frame[4:6]) == (0, 0xAA, b"\0\x09")
    return frame


def test_server_sends_configuration_and_paced_frames():
    with FrameServer("127.0.0.1:0", GRID, 50, print) as server:
        with connect_client(server) as other:
            other.sendall(b"\xaa\x41 not a command" * 9)
        with connect_client(server, 5, 2) as connection, connection.makefile("rb") as reader:
            configuration, start_s = receive_frame(reader), time.monotonic()
            for number in range(11):
                server.send_frame(make_sample(number, valid=number != 10))
            elapsed_s = time.monotonic() - start_s
            frames = [receive_frame(reader) for _ in range(11)]
    assert elapsed_s >= 0.2
    assert struct.unpack_from(">IH16sHHHHH", configuration, 14) == (
        *(10**6, 3, b"bus:1".ljust(16), 1, 15, 1, 0, 0),
    )
    assert struct.unpack_from(">II", frames[2], 6) == (SECOND, 40_000)
    first, second, third = struct.iter_unpack(">Hffff", frames[2][14:-2])
    base_v = GRID.buses.vn_kv[0] * 1e3 / 3**0.5
    assert first == pytest.approx((0, 1.02 * base_v, np.radians(10), 59.98, -0.5))
    assert second == pytest.approx((0, 0.95 * base_v, np.radians(-170), 59.88, -0.5))
    assert (third[0], frames[10][14:16]) == (0x8000, b"\xc0\0")


def test_system_clock_shifts_timestamps_by_whole_seconds():
    server = FrameServer("127.0.0.1:0", GRID, 50, print, uses_system_clock=True)
    with server, connect_client(server, 2) as connection, connection.makefile("rb") as reader:
        number = int(time.time() % 1 * 50) + 5
        server.send_frame(make_sample(number))
        second, fraction = struct.unpack_from(">II", receive_frame(reader), 6)
    assert fraction == number % 50 * 20_000
    assert -0.01 < time.time() - second - fraction / 1e6 < 2


def test_server_binds_only_its_address_and_notes_absent_client(monkeypatch):
    monkeypatch.setattr(server_module, "CLIENT_WAIT_S", 0.0)
    notes = []
    with FrameServer("127.0.0.1:0", GRID, 50, notes.append) as server:
        assert server._listener.getsockname()[0] == "127.0.0.1"
        with pytest.raises(InputError, match="cannot listen on"):
            FrameServer(f"127.0.0.1:{server.port}", GRID, 50, print).__enter__()
        server.send_frame(make_sample(0))
    assert notes == ["No client requested frames from 127.0.0.1:0."]
