"""Publishes PMU frames over TCP in real time, with one PMU for each bus."""

import select
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from gridplug.common.arrays import Floats
from gridplug.common.text import format_count
from gridplug.common.timebase import SECOND_NS
from gridplug.contract.pmu import PmuSample, Stream
from gridplug.errors import InputError
from gridplug.grid import Grid
from gridplug.io.c37118 import data_frames, frames
from gridplug.io.c37118.address import parse_address
from gridplug.io.c37118.configuration import (
    MAX_SINGLE_PHASOR_PMUS,
    Configuration,
    PhasorChannel,
    PmuConfiguration,
    encode_configuration,
)
from gridplug.io.c37118.frames import Command, FrameSplitter, FrameType, Header

CLIENT_WAIT_S = 5.0
"""The time after binding for which the first frame waits for a client."""
MAX_CLIENTS = 32
MAX_PENDING_BYTES = 4 * 2**20
"""The unsent data above which a slow client is disconnected."""

_POLL_INTERVAL_S = 0.02
_LATE_S = 0.1
_MAX_COMMAND_BYTES = 1024


def _check_command_header(header: Header) -> str | None:
    is_command = header.frame_type == FrameType.COMMAND and header.size_bytes <= _MAX_COMMAND_BYTES
    return None if is_command else "the frame is not a command"


@dataclass(eq=False)
class _Client:
    splitter: FrameSplitter = field(default_factory=lambda: FrameSplitter(_check_command_header))
    pending: bytearray = field(default_factory=bytearray)
    id_code: int = 0
    """The ID code of the client's latest command, which the replies repeat."""
    is_started: bool = False


class FrameServer:
    """A context manager that listens on `address` and answers commands until its exit."""

    def __init__(
        self,
        address: str,
        grid: Grid,
        fps: int,
        add_note: Callable[[str], None],
        uses_system_clock: bool = False,
    ) -> None:
        """With `uses_system_clock`, timestamps are shifted by whole seconds to the present."""
        self._label, self._address = address, parse_address(address)
        self._add_note, self._uses_system_clock = add_note, uses_system_clock
        if grid.f_hz not in (50, 60):
            raise InputError(f"IEEE C37.118.2 describes 50 or 60 Hz, not {grid.f_hz:g} Hz")
        buses = grid.buses
        indices = np.sort(np.argsort(-buses.vn_kv, kind="stable")[:MAX_SINGLE_PHASOR_PMUS])
        if len(indices) < len(buses):
            add_note(
                f"A C37.118.2 configuration holds {len(indices):,} PMUs, so {address} serves only "
                "that many buses, those with the highest nominal voltages."
            )
        self._bus_ids = [buses.ids[index] for index in indices]
        self._base_v = buses.vn_kv[indices] * 1e3 / np.sqrt(3)
        pmus = tuple(
            PmuConfiguration(
                station=buses.ids[index],
                id_code=number,
                data_format=data_frames.ENCODED_FORMAT,
                phasors=(PhasorChannel(f"V1 {buses.vn_kv[index]:g}kV", True, 1.0),),
                f_nominal_hz=grid.f_hz,
            )
            for number, index in enumerate(indices, 1)
        )
        configuration = encode_configuration(Configuration(frames.TIME_BASE, fps, pmus))
        self._replies = {
            Command.SEND_HEADER: (
                FrameType.HEADER,
                b"Simulated by gridplug; one PMU for each bus.",
            ),
            Command.SEND_CONFIGURATION_1: (FrameType.CONFIGURATION_1, configuration),
            Command.SEND_CONFIGURATION_2: (FrameType.CONFIGURATION_2, configuration),
        }
        self._clients: dict[socket.socket, _Client] = {}
        self._lock = threading.Lock()
        self._previous: tuple[int, Floats] | None = None
        """The time and the frequencies of the latest frame."""

    def __enter__(self) -> Self:
        try:
            family, *_, address = socket.getaddrinfo(*self._address, type=socket.SOCK_STREAM)[0]
            self._listener = socket.create_server(address, family=family)
        except OSError as error:
            raise InputError(f"cannot listen on {self._label}: {error.strerror or error}") from None
        self._listener.setblocking(False)
        self._is_closing, self._has_client = threading.Event(), threading.Event()
        self._wait_end_s = time.monotonic() + CLIENT_WAIT_S
        self._stream: Stream | None = None
        self._late_count, self._time_ns = 0, time.time_ns()
        self._thread = threading.Thread(target=self._serve_clients, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception_info: Any) -> None:
        self._is_closing.set()
        self._thread.join()
        self._listener.close()
        for connection, client in self._clients.items():
            with connection, suppress(OSError):
                connection.settimeout(_LATE_S)
                connection.sendall(client.pending)
                connection.shutdown(socket.SHUT_WR)
                connection.recv(2**16)  # Closing with unread commands would reset the connection.
        self._clients.clear()
        if not self._has_client.is_set():
            self._add_note(f"No client requested frames from {self._label}.")
        elif self._late_count:
            self._add_note(
                f"The simulation was slower than real time, so {self._label} sent "
                f"{format_count(self._late_count, 'frame')} over {_LATE_S:g} s late."
            )

    @property
    def port(self) -> int:
        """The bound port, which the system chooses if the address has port 0."""
        return self._listener.getsockname()[1]

    def send_frame(self, sample: PmuSample) -> None:
        """Wait until `sample` is due, and send it to each client that has requested data.

        The first frame of a stream is due at once, and the others at their times since then.
        """
        if sample.stream is not self._stream:
            self._start_stream(sample)
        body = self._encode_sample(sample)
        delay_s = self._origin_s + (sample.time_ns - self._origin_ns) / SECOND_NS - time.monotonic()
        time.sleep(max(delay_s, 0.0))
        self._late_count += delay_s < -_LATE_S
        with self._lock:
            self._time_ns = sample.time_ns + self._shift_ns
            for connection, client in self._clients.items():
                if client.is_started:
                    self._send_to_client(connection, client, FrameType.DATA, body)

    def _start_stream(self, sample: PmuSample) -> None:
        self._has_client.wait(max(self._wait_end_s - time.monotonic(), 0.0))
        self._stream, self._previous = sample.stream, None
        index_by_id = {bus_id: index for index, bus_id in enumerate(sample.stream.bus_ids)}
        self._indices = np.array([index_by_id.get(bus_id, -1) for bus_id in self._bus_ids])
        self._origin_s, self._origin_ns, self._shift_ns = time.monotonic(), sample.time_ns, 0
        if self._uses_system_clock:
            lag_ns = time.time_ns() - sample.time_ns
            self._shift_ns = -(-lag_ns // SECOND_NS) * SECOND_NS
            self._origin_s += (self._shift_ns - lag_ns) / SECOND_NS

    def _encode_sample(self, sample: PmuSample) -> bytes:
        vm_pu, va_deg, f_hz = (
            np.append(values, np.nan)[self._indices]
            for values in (sample.vm_pu, sample.va_deg, sample.f_hz)
        )
        rocof_hz_per_s = np.zeros(len(f_hz))
        if self._previous and sample.time_ns > self._previous[0]:
            rocof_hz_per_s = (f_hz - self._previous[1]) / sample.seconds_since(self._previous[0])
        self._previous = sample.time_ns, f_hz
        stat = np.where(np.isnan(vm_pu) & np.isnan(f_hz), data_frames.STAT_ABSENT, 0)
        if not sample.valid:
            stat[:] = data_frames.STAT_DO_NOT_USE
        measurements = data_frames.Measurements(stat, vm_pu * self._base_v, va_deg, f_hz)
        return data_frames.encode_measurements(measurements, rocof_hz_per_s)

    def _serve_clients(self) -> None:
        while not self._is_closing.is_set():
            sockets = [self._listener, *self._clients]
            readable, _, _ = select.select(sockets, [], [], _POLL_INTERVAL_S)
            with self._lock:
                if self._listener in readable:
                    self._accept_client()
                for connection, client in list(self._clients.items()):
                    is_open = connection not in readable or self._read_commands(connection, client)
                    if is_open and len(client.pending) <= MAX_PENDING_BYTES:
                        _flush_pending(connection, client)
                    else:
                        del self._clients[connection]
                        connection.close()

    def _accept_client(self) -> None:
        with suppress(OSError):
            connection, _ = self._listener.accept()
            if len(self._clients) >= MAX_CLIENTS:
                return connection.close()
            self._clients[connection] = _Client()
            connection.setblocking(False)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)

    def _read_commands(self, connection: socket.socket, client: _Client) -> bool:
        """Execute the received commands. Return whether the connection is still open."""
        try:
            data = connection.recv(_MAX_COMMAND_BYTES)
        except OSError:
            return False
        for header, frame in client.splitter.split_frames(data):
            command, client.id_code = int.from_bytes(frame[frames.HEADER.size : -2]), header.id_code
            if command in (Command.START, Command.STOP):
                client.is_started = command == Command.START
            elif command in self._replies:
                self._send_to_client(connection, client, *self._replies[Command(command)])
            if client.is_started:
                self._has_client.set()
        return bool(data)

    def _send_to_client(
        self, connection: socket.socket, client: _Client, frame_type: FrameType, body: bytes
    ) -> None:
        client.pending += frames.encode_frame(frame_type, client.id_code, self._time_ns, body)
        _flush_pending(connection, client)


def _flush_pending(connection: socket.socket, client: _Client) -> None:
    """Send as much as the socket accepts without blocking. `recv` detects a closed socket."""
    if client.pending:
        with suppress(OSError):
            del client.pending[: connection.send(client.pending)]
