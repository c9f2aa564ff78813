"""Receives a stream over TCP or UDP in a background thread, and reconnects after a failure."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, Full, Queue
from typing import Any, NamedTuple, Self

from gridplug.errors import InputError
from gridplug.io.c37118.address import Transport, parse_address
from gridplug.io.c37118.configuration import Configuration, parse_configuration
from gridplug.io.c37118.frames import Command, FrameSplitter, FrameType, Header, encode_command

MAX_QUEUED_FRAMES = 2048

_POLL_INTERVAL_S = 0.1
_COMMAND_INTERVAL_S = 1.0
_MAX_CONNECT_S = 3.0
_RECEIVE_BUFFER_BYTES = 4 * 2**20


class DataFrame(NamedTuple):
    configuration: Configuration
    """The same object for as long as the configuration is unchanged."""
    header: Header
    data: bytes


class StreamParser:
    """Converts the bytes of one stream to data frames. It performs no I/O."""

    def __init__(self, id_code: int) -> None:
        self._id_code, self._data_frame_bytes = id_code, 0
        self.splitter = FrameSplitter(self._check_header)
        self.configuration: Configuration | None = None
        self.needs_configuration = True

    def parse_bytes(self, data: bytes) -> Iterator[DataFrame]:
        """Yield the data frames that `data` completes. Bad frames are counted in `splitter`."""
        for header, frame in self.splitter.split_frames(data):
            if header.frame_type == FrameType.CONFIGURATION_2:
                self._update_configuration(frame)
            elif header.frame_type == FrameType.DATA and self.configuration:
                if header.fraction <= self.configuration.time_base:
                    yield DataFrame(self.configuration, header, frame)
                else:
                    self.splitter.count_bad_frame("FRACSEC exceeds TIME_BASE")

    def _update_configuration(self, frame: bytes) -> None:
        try:
            configuration = parse_configuration(frame)
        except InputError as error:
            self.splitter.count_bad_frame(str(error))
            return
        if configuration != self.configuration:
            self.configuration = configuration
            self._data_frame_bytes = configuration.data_frame_bytes
        self.needs_configuration = False

    def _check_header(self, header: Header) -> str | None:
        if header.id_code != self._id_code:
            return f"the frame has the ID code {header.id_code}, but id_code is {self._id_code}"
        expected_bytes = self._data_frame_bytes or header.size_bytes
        if header.frame_type == FrameType.DATA and header.size_bytes != expected_bytes:
            self.needs_configuration = True
            return f"a data frame has {header.size_bytes} bytes instead of {expected_bytes}"
        return None


class StreamClient:
    """A context manager that receives frames until its exit.

    The thread keeps reading while a plugin is slow. Once `MAX_QUEUED_FRAMES` are waiting, it
    blocks, so that TCP slows the sender and UDP loses frames.
    """

    def __init__(self, address: str, id_code: int, transport: Transport, idle_s: float) -> None:
        """`idle_s` is the time without a data frame after which the connection is renewed."""
        self._address, self._id_code = parse_address(address), id_code
        self._transport, self._idle_s = transport, idle_s
        self._queue: Queue[DataFrame] = Queue(MAX_QUEUED_FRAMES)
        self._is_closing = threading.Event()
        self._thread = threading.Thread(target=self._run_connections, daemon=True)
        self.parser = StreamParser(id_code)
        self.connection_count = 0
        """The number of connections that delivered a data frame."""
        self.last_error = ""
        """The reason why the latest connection failed or ended."""

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception_info: Any) -> None:
        self._is_closing.set()
        self._thread.join(_MAX_CONNECT_S + 1)

    def receive_frame(self) -> DataFrame | None:
        """Return the next data frame, or None if none arrives within the poll interval."""
        try:
            return self._queue.get(timeout=_POLL_INTERVAL_S)
        except Empty:
            return None

    def _run_connections(self) -> None:
        while not self._is_closing.is_set():
            try:
                with self._open_socket() as connection:
                    connection.settimeout(_POLL_INTERVAL_S)
                    self._receive_frames(connection)
                    self._send_command(connection, Command.STOP)
            except OSError as error:
                self.last_error = error.strerror or str(error)
            if not self._is_closing.wait(2 * _POLL_INTERVAL_S):
                self.parser.splitter.discard_buffer()
                self.parser.needs_configuration = True

    def _open_socket(self) -> socket.socket:
        if self._transport == "tcp":
            return socket.create_connection(self._address, _MAX_CONNECT_S)
        family, *_, address = socket.getaddrinfo(*self._address, type=socket.SOCK_DGRAM)[0]
        connection = socket.socket(family, socket.SOCK_DGRAM)
        try:
            with suppress(OSError):  # Some systems reject a size above their limit.
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER_BYTES)
            (connection.connect if self._transport == "udp" else connection.bind)(address)
        except OSError:
            connection.close()
            raise
        return connection

    def _receive_frames(self, connection: socket.socket) -> None:
        """Request the configuration and then the data, and queue the frames until closing."""
        parser, has_frames = self.parser, False
        request_s = start_s = -float("inf")
        last_frame_s = time.monotonic()
        while not self._is_closing.is_set():
            now_s = time.monotonic()
            if parser.needs_configuration:
                if now_s - request_s > _COMMAND_INTERVAL_S:
                    self._send_command(connection, Command.SEND_CONFIGURATION_2)
                    request_s = now_s
            elif not has_frames and now_s - start_s > _COMMAND_INTERVAL_S:
                self._send_command(connection, Command.START)
                start_s = now_s
            # Before the first frame, a connected source may only be waiting to start.
            is_expected = has_frames or parser.needs_configuration
            if (
                is_expected
                and self._transport != "udp-listen"
                and now_s - last_frame_s > self._idle_s
            ):
                raise TimeoutError("the source sent no data frame")
            try:
                data = connection.recv(2**16)
            except TimeoutError:
                continue
            if not data and self._transport == "tcp":
                raise ConnectionError("the source closed the connection")
            for frame in parser.parse_bytes(data):
                self.connection_count += not has_frames
                self._queue_frame(frame)
                has_frames, last_frame_s, self.last_error = True, time.monotonic(), ""

    def _queue_frame(self, frame: DataFrame) -> None:
        while not self._is_closing.is_set():
            with suppress(Full):
                return self._queue.put(frame, timeout=_POLL_INTERVAL_S)

    def _send_command(self, connection: socket.socket, command: Command) -> None:
        if self._transport != "udp-listen":
            # A source that has closed may still have unread frames; `recv` reports the end.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.sendall(encode_command(command, self._id_code, time.time_ns()))
