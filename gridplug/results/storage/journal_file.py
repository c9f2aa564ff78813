"""The file that holds the journal of a run: on disk after an HDF5 header, or spooled."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import SpooledTemporaryFile, gettempdir
from typing import IO

from gridplug.common.hdf5 import RESULTS_FORMAT, convert_read_errors
from gridplug.common.outputs import convert_write_errors, remove_file, write_atomically

JOURNAL_START = 16384
"""The byte offset of the journal in an unfinished results file."""
MAX_SPOOL_BYTES = 64 * 2**20
"""The size above which in-memory results are moved to a temporary file."""


class JournalFile:
    """Appends blocks to `path`, which the first block creates, or to memory if it is None."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._absolute_path = path.absolute() if path else None  # A plugin may call os.chdir.
        self.start_offset = self.end_offset = JOURNAL_START if path else 0
        self._file: IO[bytes] | None = None
        self._first_block_end = 0
        if path is None:
            self._file = SpooledTemporaryFile(MAX_SPOOL_BYTES)  # noqa: SIM115

    @property
    def has_blocks(self) -> bool:
        """Whether a block has been written completely."""
        return self.end_offset > self.start_offset

    def remove_if_no_step(self) -> None:
        """Delete the file if it has only the block that created it, which precedes all steps."""
        if self._absolute_path and self.end_offset == self._first_block_end:
            self.close()
            remove_file(self._absolute_path)
            self.end_offset = self.start_offset

    def append_block(self, block: bytes) -> None:
        """Write `block` at `end_offset`, without buffering."""
        if self._file is None:
            assert self._absolute_path is not None
            with write_atomically(self._absolute_path) as file:
                file.write(_build_file_header() + block)
            self._first_block_end = JOURNAL_START + len(block)
            self.reopen_at_offset(self._first_block_end)
            return
        try:
            written_bytes = self._file.write(block)
            while written_bytes < len(block):
                written_bytes += self._file.write(block[written_bytes:])
        except OSError:
            with self._convert_write_errors():
                raise
        self.end_offset += written_bytes

    def reopen_at_offset(self, end_offset: int) -> None:
        """Discard everything after byte `end_offset`, and append from there."""
        self.end_offset = end_offset
        with self._convert_write_errors():
            if self._absolute_path and (self._file is None or self._file.closed):
                self._file = self._absolute_path.open("r+b", buffering=0)
            assert self._file is not None
            self._file.truncate(end_offset)
            self._file.seek(end_offset)

    @contextmanager
    def open_for_reading(self) -> Iterator[IO[bytes]]:
        """Yield a readable file, whose journal is at `start_offset`."""
        if self._absolute_path:
            with convert_read_errors(self.path):
                file = self._absolute_path.open("rb")
            with file:
                yield file
            return
        assert self._file is not None
        try:
            yield self._file
        finally:
            self._file.seek(self.end_offset)

    def close(self) -> None:
        """Close the file. An in-memory journal is lost."""
        if self._file is not None:
            with suppress(OSError):
                self._file.close()

    @contextmanager
    def _convert_write_errors(self) -> Iterator[None]:
        with convert_write_errors(self.path or Path(gettempdir())):
            yield


@cache
def _build_file_header() -> bytes:
    buffer = io.BytesIO()
    with RESULTS_FORMAT.write_to_stream(buffer) as writer:
        writer.root_attributes["journal_start"] = JOURNAL_START
    return buffer.getvalue().ljust(JOURNAL_START, b"\0")
