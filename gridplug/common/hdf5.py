"""gridplug's HDF5 files: the format name and version, and checksums.

HDF5 checksums only its own structures, and its Fletcher filter accepts a zeroed chunk. The root
attribute `checksums` therefore holds a CRC-32 of each dataset and of each group's attributes.
"""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import ArrayLike, NDArray

from gridplug.common.hdf5_streams import DeferredErrorStream, HeapValidatingFile
from gridplug.common.outputs import write_atomically
from gridplug.errors import InputError

_CHECKSUMS_ATTRIBUTE = "checksums"
_VALUES_PER_CHUNK = 2**20
_LIBRARY_VERSIONS = ("v108", "v110")  # The 1.8 format is the first with checksummed headers.


class Hdf5Writer:
    """Writes attributes and datasets to `h5`, and accumulates their checksums."""

    def __init__(self, h5: h5py.File) -> None:
        self.h5 = h5
        self.checksums: dict[str, int] = {}
        self.root_attributes: dict[str, str | int] = {}
        """Written when the file is closed."""

    def has_dataset(self, name: str) -> bool:
        """Return whether the dataset `name` has been created."""
        return name in self.checksums

    def create_group(self, name: str, attributes: Mapping[str, str | int]) -> None:
        """Create the group `name`, if necessary, and write all of its attributes."""
        attributes = sanitize_attributes(attributes)
        self.h5.require_group(name).attrs.update(attributes)
        self.checksums[f"@{name}"] = _compute_attribute_checksum(attributes)

    def create_dataset(self, name: str, values: ArrayLike, **options: Any) -> None:
        """Write `values`, which are numbers or text. `options` are those of h5py."""
        array = np.asarray(values)
        if array.dtype.kind == "U":
            array = np.char.encode(array, errors="replace").astype(h5py.string_dtype())
        self.h5.create_dataset(name, data=array, **options)
        self.checksums[name] = _update_checksum(0, array)

    def create_datasets(self, group_name: str, arrays: Mapping[str, ArrayLike]) -> None:
        """Create a group with a dataset for each of `arrays`."""
        group = self.h5.create_group(group_name)
        for name, values in arrays.items():
            if not name or {"", "."} & set(name.split("/")) or sanitize_text(name) != name:
                raise InputError(f"{name!r} is not a valid name for an array in '{group.name}'")
            self.create_dataset(f"{group_name}/{name}", values)

    def append_rows(self, name: str, rows: NDArray[Any]) -> None:
        """Extend the resizable dataset `name`."""
        dataset = self.h5[name]
        dataset.resize(len(dataset) + len(rows), axis=0)
        dataset[-len(rows) :] = rows
        self.checksums[name] = _update_checksum(self.checksums[name], rows)


class Hdf5Reader:
    """Reads attributes and datasets from `h5`. A checksum mismatch raises `OSError`.

    A file from before checksums were added has none, and is read without verification.
    """

    def __init__(self, h5: h5py.File, checksums: dict[str, int] | None = None) -> None:
        self.h5 = h5
        if checksums is None:
            has_checksums = _CHECKSUMS_ATTRIBUTE in h5.attrs
            checksums = json.loads(h5.attrs[_CHECKSUMS_ATTRIBUTE]) if has_checksums else {}
        self.checksums: dict[str, int] = checksums

    def has_dataset(self, name: str) -> bool:
        """Return whether the dataset `name` exists."""
        return name in self.h5

    def read_attributes(self, name: str = "/") -> dict[str, Any]:
        """Return the attributes of the group `name`."""
        attributes = dict(self.h5[name].attrs)
        attributes.pop(_CHECKSUMS_ATTRIBUTE, None)
        self._verify_checksum(f"@{name}", _compute_attribute_checksum(attributes))
        return attributes

    def read_dataset(self, name: str) -> NDArray[Any]:
        """Return the dataset `name`. Text is an object array of strings."""
        array = np.asarray(self.h5[name])
        self._verify_checksum(name, _update_checksum(0, array))
        return decode_text(array)

    def read_datasets(self, group_name: str) -> dict[str, NDArray[Any]]:
        """Return all datasets below a group. A name with a slash is stored in a subgroup."""
        group, names = self.h5[group_name], list[str]()
        group.visit(names.append)
        return {
            name: self.read_dataset(f"{group_name}/{name}")
            for name in names
            if isinstance(group[name], h5py.Dataset)
        }

    def iter_rows(self, name: str) -> Iterator[NDArray[Any]]:
        """Yield the dataset `name` in chunks of rows. It is verified before the last chunk."""
        dataset, checksum = self.h5[name], 0
        row_count = get_chunk_row_count(dataset.shape)
        for start in range(0, len(dataset), row_count):
            rows = dataset[start : start + row_count]
            checksum = _update_checksum(checksum, rows)
            if start + row_count >= len(dataset):
                self._verify_checksum(name, checksum)
            yield rows

    def verify_datasets(self) -> None:
        """Read every dataset that has a checksum. None of them may be a scalar."""
        for name in self.checksums:
            if name[0] != "@":
                for _ in self.iter_rows(name):
                    pass

    def _verify_checksum(self, name: str, checksum: int) -> None:
        if self.checksums and self.checksums.get(name) != checksum:
            subject = f"the attributes of '{name[1:]}'" if name[0] == "@" else f"'{name}'"
            raise OSError(f"checksum mismatch in {subject}")


class FileFormat(NamedTuple):
    """A file type, and its latest format version that this release reads and writes."""

    name: str
    version: int

    @property
    def attributes(self) -> dict[str, str | int]:
        """The root attributes that identify the format."""
        return {"format": f"gridplug {self.name}", "format_version": self.version}

    @contextmanager
    def open_for_reading(self, path: Path) -> Iterator[Hdf5Reader]:
        """Open `path`. Raise `InputError` if it is missing, corrupt, newer or of another type."""
        if not path.is_file():
            raise InputError(f"{path}: no such file")
        with open_hdf5(path, path) as h5:
            if (format_name := h5.attrs.get("format")) != f"gridplug {self.name}":
                detail = f"; its format is {format_name!r}" if isinstance(format_name, str) else ""
                raise InputError(f"{path}: not a gridplug {self.name} file{detail}")
            if (version := h5.attrs["format_version"]) > self.version:
                raise InputError(
                    f"{path}: a newer gridplug wrote it, with format_version {version}; "
                    f"the maximum supported is {self.version}"
                )
            yield Hdf5Reader(h5)

    @contextmanager
    def open_for_writing(self, path: Path) -> Iterator[Hdf5Writer]:
        """Yield a new file that atomically replaces `path` if the block succeeds."""
        with write_atomically(path) as file, self.write_to_stream(file) as writer:
            yield writer

    @contextmanager
    def write_to_stream(self, file: IO[bytes]) -> Iterator[Hdf5Writer]:
        """Yield a writer of a new HDF5 file in the empty, seekable `file`."""
        stream = DeferredErrorStream(file)
        try:
            with h5py.File(stream, "w", libver=_LIBRARY_VERSIONS) as h5:
                writer = Hdf5Writer(h5)
                yield writer
                writer.create_group("/", writer.root_attributes | self.attributes)
                h5.attrs[_CHECKSUMS_ATTRIBUTE] = json.dumps(writer.checksums)
        finally:
            if stream.error:
                raise stream.error


@contextmanager
def open_hdf5(source: Path | IO[bytes], path: Path | None) -> Iterator[h5py.File]:
    """Open `source` for reading. Errors in the block become an `InputError` that names `path`."""
    with convert_read_errors(path), ExitStack() as stack:
        file = (
            stack.enter_context(HeapValidatingFile(source)) if isinstance(source, Path) else source
        )
        yield stack.enter_context(h5py.File(file, "r"))


@contextmanager
def convert_read_errors(path: Path | None) -> Iterator[None]:
    """Convert the exceptions that h5py raises for a damaged file to `InputError`."""
    try:
        yield
    except InputError:
        raise
    except (FileNotFoundError, PermissionError) as error:
        cause = "no such file" if isinstance(error, FileNotFoundError) else "permission denied"
        raise InputError(f"{path}: {cause}") from None
    except (OSError, KeyError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{path}: truncated or corrupt HDF5 file: {cause}") from None


def sanitize_text(text: str) -> str:
    """Remove NUL characters and replace surrogates, which an HDF5 string cannot contain."""
    return text.replace("\0", "").encode(errors="replace").decode()


def sanitize_attributes(attributes: Mapping[str, str | int]) -> dict[str, Any]:
    """Apply `sanitize_text` to the strings among `attributes`."""
    return {
        name: sanitize_text(value) if isinstance(value, str) else value
        for name, value in attributes.items()
    }


def decode_text(array: NDArray[Any]) -> NDArray[Any]:
    """Convert an object array of UTF-8 bytes to strings. Return any other array unchanged."""
    if array.dtype.kind != "O":
        return array
    return np.array([item.decode() for item in array.flat], object).reshape(array.shape)


def get_chunk_row_count(shape: tuple[int, ...]) -> int:
    """Return how many rows of a dataset of `shape` to read at a time."""
    return max(_VALUES_PER_CHUNK // max(int(np.prod(shape[1:])), 1), 1)


def _update_checksum(checksum: int, array: NDArray[Any]) -> int:
    if array.dtype.kind == "O":
        return zlib.crc32(b"".join(item + b"\0" for item in array.flat), checksum)
    return zlib.crc32(array.ravel().view(np.uint8).data, checksum)


def _compute_attribute_checksum(attributes: Mapping[str, Any]) -> int:
    text = "".join(f"{name}\0{attributes[name]}\0" for name in sorted(attributes))
    return zlib.crc32(text.encode(errors="replace"))


RESULTS_FORMAT = FileFormat("results", 1)
MODEL_FORMAT = FileFormat("model", 1)
DATA_SET_FORMAT = FileFormat("data set", 1)
