"""The common header and checksum of all frames, command frames, and framing of a byte stream."""

import struct
from binascii import crc_hqx
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import NamedTuple

from gridplug.common.timebase import SECOND_NS

MAX_FRAME_BYTES = 65_535
HEADER = struct.Struct(">BBHHII")  # SYNC (two bytes), FRAMESIZE, IDCODE, SOC, FRACSEC
OVERHEAD_BYTES = HEADER.size + 2
"""The size of the header and the checksum."""
TIME_BASE = 1_000_000
"""The counts per second in the FRACSEC of the frames that gridplug writes."""

_SYNC = 0xAA
_VERSION = 1  # The 2011 edition keeps version 1 for the frame types of 2005.


class FrameType(IntEnum):
    DATA = 0
    HEADER = 1
    CONFIGURATION_1 = 2
    CONFIGURATION_2 = 3
    COMMAND = 4
    CONFIGURATION_3 = 5


class Command(IntEnum):
    STOP = 1
    START = 2
    SEND_HEADER = 3
    SEND_CONFIGURATION_1 = 4
    SEND_CONFIGURATION_2 = 5


class Header(NamedTuple):
    frame_type: int
    size_bytes: int
    id_code: int
    second: int
    """Seconds since 1970-01-01 UTC."""
    fraction: int
    """The fraction of the second, in counts of the time base."""
    time_quality: int


def parse_header(data: bytes | bytearray, offset: int = 0) -> Header:
    """Decode the header at `offset` of `data`, without validating it."""
    _, type_and_version, size_bytes, id_code, second, fraction = HEADER.unpack_from(data, offset)
    quality, fraction = divmod(fraction, 2**24)
    return Header(type_and_version >> 4, size_bytes, id_code, second, fraction, quality)


def encode_frame(frame_type: FrameType, id_code: int, time_ns: int, body: bytes) -> bytes:
    """Return `body` with a header and a checksum."""
    second, fraction = divmod((time_ns * TIME_BASE + SECOND_NS // 2) // SECOND_NS, TIME_BASE)
    size_bytes, type_and_version = len(body) + OVERHEAD_BYTES, frame_type << 4 | _VERSION
    data = (
        HEADER.pack(_SYNC, type_and_version, size_bytes, id_code, second % 2**32, fraction) + body
    )
    return data + crc_hqx(data, 0xFFFF).to_bytes(2)


def encode_command(command: Command, id_code: int, time_ns: int) -> bytes:
    return encode_frame(FrameType.COMMAND, id_code, time_ns, command.to_bytes(2))


class FrameSplitter:
    """Splits a byte stream into frames, and finds the next valid frame after a corrupt one.

    It keeps at most one incomplete frame between calls.
    """

    def __init__(self, check_header: Callable[[Header], str | None]) -> None:
        """`check_header` returns the reason to reject a header, or None.

        Rejecting a corrupt size early avoids waiting for bytes that belong to later frames.
        """
        self._check_header = check_header
        self._buffer = bytearray()
        self._is_synchronized = True
        self.bad_frame_count = 0
        self.last_cause = ""
        """The reason why the latest bad frame was rejected."""

    def count_bad_frame(self, cause: str) -> None:
        self.bad_frame_count += 1
        self.last_cause = cause

    def discard_buffer(self) -> None:
        """Drop the incomplete frame of a closed connection."""
        if self._buffer and self._is_synchronized:
            self.count_bad_frame("the connection closed within a frame")
        self._buffer.clear()
        self._is_synchronized = True

    def split_frames(self, data: bytes) -> Iterator[tuple[Header, bytes]]:
        """Append `data`, and yield each complete frame that has a valid checksum."""
        buffer = self._buffer
        buffer += data
        while len(buffer) >= HEADER.size:
            header = parse_header(buffer)
            is_frame = buffer[0] == _SYNC and header.frame_type <= FrameType.CONFIGURATION_3
            if not is_frame or header.size_bytes < OVERHEAD_BYTES:
                cause: str | None = "the data does not start with a C37.118.2 header"
            elif (cause := self._check_header(header)) is None:
                if len(buffer) < header.size_bytes:
                    return
                frame = bytes(buffer[: header.size_bytes])
                self._is_synchronized = True
                if crc_hqx(frame, 0xFFFF) == 0:  # The CRC of data and its own CRC is 0.
                    del buffer[: header.size_bytes]
                    yield header, frame
                    continue
                cause = "the checksum is wrong"
            if self._is_synchronized:
                self.count_bad_frame(str(cause))
            self._is_synchronized = False
            next_sync = buffer.find(_SYNC, 1)
            del buffer[: next_sync if next_sync > 0 else len(buffer)]
