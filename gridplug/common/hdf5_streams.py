"""File objects for h5py that protect it from damaged input and from failed writes."""

import io
import struct
from collections.abc import Callable
from functools import partial
from typing import IO, Any, cast

# A global heap collection stores strings. It has no checksum, and is parsed before ours are read.
_HEAP_SIGNATURE = b"GCOL\x01"
_MIN_HEAP_BYTES = 4096
_HEAP_HEADER = struct.Struct("<8xQ")  # the size of the collection, including this header
_OBJECT_HEADER = struct.Struct("<H6xQ")  # index and size; index 0 is free space, with its header


class HeapValidatingFile(io.FileIO):
    """A read-only file that raises `OSError` for a global heap on which HDF5 loops forever."""

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        byte_count = 0
        while byte_count < len(view) and (count := super().readinto(view[byte_count:])):
            byte_count += count
        if byte_count >= _MIN_HEAP_BYTES and view[: len(_HEAP_SIGNATURE)] == _HEAP_SIGNATURE:
            end_offset = self.tell()
            self._validate_heap(end_offset - byte_count, bytes(view[: _HEAP_HEADER.size]))
            self.seek(end_offset)
        return byte_count

    def _validate_heap(self, start_offset: int, header: bytes) -> None:
        (size,) = _HEAP_HEADER.unpack(header)
        is_valid = start_offset + size <= self.seek(0, io.SEEK_END)
        self.seek(start_offset)
        data, offset = self.read(size) if is_valid else b"", _HEAP_HEADER.size
        while is_valid and offset + _OBJECT_HEADER.size <= len(data):
            index, object_size = _OBJECT_HEADER.unpack_from(data, offset)
            stride = _OBJECT_HEADER.size + (object_size + 7) // 8 * 8 if index else object_size
            offset += stride
            is_valid = stride > 0 and offset <= size
        if not is_valid:
            raise OSError(f"invalid string heap at byte {start_offset:,}")


class DeferredErrorStream:
    """Stores the first error of `file`. HDF5 cannot close a file after a failed write."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.error: BaseException | None = None

    def readinto(self, buffer: Any) -> int:
        """Fill `buffer` from the file, and with zeros where nothing can be read.

        h5py ignores a short read, and HDF5 would follow uninitialized bytes as string references.
        """
        view = memoryview(buffer).cast("B")
        byte_count = self._call_method("readinto", view)
        view[byte_count:] = bytes(len(view) - byte_count)
        return len(view)

    def __getattr__(self, name: str) -> Callable[..., int]:
        return partial(self._call_method, name)

    def _call_method(self, name: str, *arguments: Any) -> int:
        if self.error is None:
            try:
                return cast(int, getattr(self._file, name)(*arguments))
            except (OSError, KeyboardInterrupt) as error:
                self.error = error
        return 0
