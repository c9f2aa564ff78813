"""The checksummed append-only log of a run. Killing the process loses at most one step.

A block consists of a header, a JSON list of messages, and binary records. Readers stop at the first
block that is truncated or has an invalid checksum.
"""

import json
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

_BLOCK_HEADER = struct.Struct("<QQI")  # message bytes, record bytes, CRC-32 of both
_RECORD_HEADER = struct.Struct("<IqI")  # result id, time in ns, payload bytes

Message = list[Any]
"""A tag followed by its arguments."""


class JournalBlock(NamedTuple):
    messages: list[Message]
    record_data: memoryview
    end_offset: int


class JournalWriter:
    """Buffers messages and records, and passes them to `append_block` as one block per commit."""

    def __init__(self, append_block: Callable[[bytes], None]) -> None:
        self._append_block = append_block
        self._messages: list[Message] = []
        self._record_buffer: list[bytes] = []

    def add_message(self, *message: Any) -> None:
        """Buffer a tag and its JSON-serializable arguments."""
        self._messages.append(list(message))

    def add_record(self, result_id: int, time_ns: int, payload: bytes) -> None:
        """Buffer one encoded value of the result `result_id`."""
        self._record_buffer += (_RECORD_HEADER.pack(result_id, time_ns, len(payload)), payload)

    def commit_block(self) -> None:
        """Write the buffered messages and records as one atomic block."""
        message_data = json.dumps(self._messages).encode() if self._messages else b""
        record_data = b"".join(self._record_buffer)
        if message_data or record_data:
            checksum = zlib.crc32(record_data, zlib.crc32(message_data))
            header = _BLOCK_HEADER.pack(len(message_data), len(record_data), checksum)
            self._append_block(header + message_data + record_data)
        self._messages, self._record_buffer = [], []

    def discard_records(self) -> None:
        """Discard the buffered records, but not the buffered messages."""
        self._record_buffer = []


class DiscardingJournalWriter(JournalWriter):
    """Writes nothing."""

    def __init__(self) -> None:
        super().__init__(lambda block: None)

    def add_message(self, *message: Any) -> None:
        pass

    def commit_block(self) -> None:
        pass


def iter_blocks(file: IO[bytes], start_offset: int) -> Iterator[JournalBlock]:
    """Yield the valid blocks of the journal that starts at byte `start_offset` of `file`."""
    file_size = file.seek(0, os.SEEK_END)
    offset = file.seek(start_offset)
    while offset + _BLOCK_HEADER.size <= file_size:
        message_size, record_size, checksum = _BLOCK_HEADER.unpack(file.read(_BLOCK_HEADER.size))
        body_size = message_size + record_size
        offset += _BLOCK_HEADER.size + body_size
        if offset > file_size or not body_size:
            return
        body = file.read(body_size)
        if zlib.crc32(body) != checksum:
            return
        messages = json.loads(body[:message_size]) if message_size else []
        yield JournalBlock(messages, memoryview(body)[message_size:], offset)


def iter_records(record_data: memoryview) -> Iterator[tuple[int, int, memoryview]]:
    """Yield the result id, time in ns and payload of each record of a block."""
    offset = 0
    while offset < len(record_data):
        result_id, time_ns, payload_size = _RECORD_HEADER.unpack_from(record_data, offset)
        offset += _RECORD_HEADER.size + payload_size
        yield result_id, time_ns, record_data[offset - payload_size : offset]
