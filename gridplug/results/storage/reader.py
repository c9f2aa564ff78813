"""Reading of a results file into pandas objects. pandas is imported on first access to a value."""

import json
import os
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import IO, TYPE_CHECKING, Any, Self

import h5py

from gridplug.common.hdf5 import RESULTS_FORMAT, Hdf5Reader, open_hdf5, sanitize_attributes
from gridplug.common.outputs import convert_write_errors
from gridplug.common.text import suggest_name
from gridplug.errors import InputError
from gridplug.results.storage.hdf5_writer import read_journal_contents, write_results
from gridplug.results.storage.journal_file import MAX_SPOOL_BYTES
from gridplug.results.storage.memory_store import MemoryStore
from gridplug.results.storage.recorder import JournalContents

if TYPE_CHECKING:
    import pandas as pd

_MAX_EAGER_BYTES = 256 * 2**20
"""The values of a larger file are verified only when they are read."""


class ResultsReader(Mapping[str, Any]):
    """A read-only mapping from result keys to pandas objects, over the data in `source`."""

    def __init__(self, source: Path | IO[bytes] | MemoryStore, path: Path | None = None) -> None:
        self._source = source
        self.path = path
        """The path of the results file, or None for in-memory results."""
        if isinstance(source, MemoryStore):
            self._metadata = sanitize_attributes(source.root_attributes)
            attributes = source.group_attributes
        else:
            with open_hdf5(source, path) as h5:
                reader = Hdf5Reader(h5)
                self._checksums, self._metadata = reader.checksums, reader.read_attributes()
                attributes = _read_result_attributes(reader)
        keys = sorted(attributes, key=lambda key: attributes[key]["order"])
        self.units: dict[str, str] = {key: attributes[key]["unit"] for key in keys}
        """The unit of each result, by key."""
        self.shapes: dict[str, str] = {key: attributes[key]["shape"] for key in keys}
        """The shape of each result at one time: "number", "array", "text" or "table"."""

    @classmethod
    def from_path(cls, path: Path) -> Self:
        """Open a finished results file, or the journal of an unfinished one."""
        with RESULTS_FORMAT.open_for_reading(path) as reader:
            metadata = reader.read_attributes()
            if path.stat().st_size <= _MAX_EAGER_BYTES:
                reader.verify_datasets()
        if "journal_start" not in metadata:
            return cls(path.resolve(), path)
        with path.open("rb") as file:
            start_offset = int(metadata["journal_start"])
            contents = read_journal_contents(file, start_offset)
            return cls.from_journal(file, start_offset, contents, path)

    @classmethod
    def from_journal(
        cls, file: IO[bytes], start_offset: int, contents: JournalContents, path: Path | None = None
    ) -> Self:
        """Open a snapshot of the journal at byte `start_offset` of `file`."""
        if file.seek(0, os.SEEK_END) <= MAX_SPOOL_BYTES:
            write_results(file, start_offset, contents, memory_store := MemoryStore())
            return cls(memory_store, path)
        with convert_write_errors(Path(gettempdir())):
            snapshot = TemporaryFile()  # noqa: SIM115
        with (
            convert_write_errors(Path(gettempdir())),
            RESULTS_FORMAT.write_to_stream(snapshot) as writer,
        ):
            write_results(file, start_offset, contents, writer)
        reader = cls(snapshot, path)
        weakref.finalize(reader, snapshot.close)
        return reader

    @property
    def status(self) -> str:
        """One of "finished", "failed", "interrupted" and "unfinished" (killed or still running)."""
        return self._metadata.get("status", "unfinished")

    @property
    def error(self) -> str:
        """The message of the exception that ended the run, or an empty string."""
        return self._metadata.get("error", "")

    @property
    def title(self) -> str:
        """The scenario's title."""
        return self._metadata.get("title", "")

    @property
    def notes(self) -> list[str]:
        """Messages about assumptions, imputed values and ignored input."""
        return self.get_metadata("notes", [])

    @property
    def scenario(self) -> dict[str, Any]:
        """The scenario's tables, with overrides applied."""
        return self.get_metadata("scenario", {})

    @property
    def versions(self) -> dict[str, str]:
        """The versions of Python, gridplug and the main libraries that produced the results."""
        return self.get_metadata("versions", {})

    @property
    def step_h(self) -> float:
        """The step length in hours."""
        return self.get_metadata("step_s", 3600) / 3600

    def get_metadata(self, name: str, default: Any = None) -> Any:
        """Return the JSON file attribute `name`, such as "plugins", or `default` if absent."""
        return json.loads(self._metadata[name]) if name in self._metadata else default

    def iter_chunks(self, key: str) -> "Iterator[pd.DataFrame]":
        """Yield the array result `key` in consecutive chunks of rows, using bounded memory."""
        import pandas as pd

        if key not in self.units:
            raise self._build_key_error(key)
        with self._open_reader() as reader:
            index, start = _read_time_index(reader, key), 0
            ids = pd.Index(reader.read_dataset(f"{key}/ids"))
            for rows in reader.iter_rows(f"{key}/values"):
                yield pd.DataFrame(rows, index[start : start + len(rows)], ids)
                start += len(rows)

    def __iter__(self) -> Iterator[str]:
        return iter(self.units)

    def __len__(self) -> int:
        return len(self.units)

    def __contains__(self, key: object) -> bool:
        return key in self.units

    __eq__ = object.__eq__  # Mapping.__eq__ would compare DataFrames, which raises.
    __hash__ = object.__hash__

    def __getitem__(self, key: str) -> "pd.DataFrame | pd.Series":
        if key not in self.units:
            raise self._build_key_error(key)
        with self._open_reader() as reader:
            result = _read_result(reader, key, self.shapes[key])
        result.attrs["unit"] = self.units[key]
        return result

    def _build_key_error(self, key: str) -> KeyError:
        return KeyError(f"No result is named '{key}'.{suggest_name(str(key), self.units)}")

    @contextmanager
    def _open_reader(self) -> Iterator[Hdf5Reader | MemoryStore]:
        if isinstance(self._source, MemoryStore):
            yield self._source
            return
        with open_hdf5(self._source, self.path) as h5:
            if h5.attrs.get("run_id") != self._metadata.get("run_id"):
                raise InputError(f"{self.path}: another run has replaced it since it was opened")
            yield Hdf5Reader(h5, self._checksums)


def _read_result_attributes(reader: Hdf5Reader) -> dict[str, dict[str, Any]]:
    keys = [group.name[1:] for group in _iter_result_groups(reader.h5)]
    if missing := {name[1:] for name in reader.checksums if name[0] == "@"} - {"/", *keys}:
        raise OSError(f"the result '{min(missing)}' is missing")
    return {key: reader.read_attributes(key) for key in keys}


def _iter_result_groups(group: h5py.Group) -> Iterator[h5py.Group]:
    for child in group.values():
        if isinstance(child, h5py.Group):
            yield from [child] if "shape" in child.attrs else _iter_result_groups(child)


def _read_time_index(reader: Hdf5Reader | MemoryStore, key: str) -> "pd.Index":
    import pandas as pd

    if reader.has_dataset(f"{key}/t_s"):
        return pd.Index(reader.read_dataset(f"{key}/t_s"), name="t_s")
    times = reader.read_dataset(f"{key}/time_ns").view("M8[ns]")
    return pd.DatetimeIndex(times, name="time", tz="UTC")


def _read_result(
    reader: Hdf5Reader | MemoryStore, key: str, shape: str
) -> "pd.DataFrame | pd.Series":
    import pandas as pd

    index, values = _read_time_index(reader, key), reader.read_dataset(f"{key}/values")
    if shape == "array":
        return pd.DataFrame(values, index, reader.read_dataset(f"{key}/ids"))
    if shape == "table":
        tables = [json.loads(text) for text in values]
        rows = [row for table in tables for row in table]
        return pd.DataFrame(rows, index.repeat([len(table) for table in tables]))
    return pd.Series(values, index, name=key)
