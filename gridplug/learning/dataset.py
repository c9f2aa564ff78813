"""Labeled samples and their splits."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridplug.errors import InputError

SPLITS = ("train", "valid", "test")

Arrays = dict[str, NDArray[Any]]


class Columns(NamedTuple):
    """The meaning of one array of a data set."""

    unit: str = ""
    ids: Sequence[str] = ()
    """The labels of the last axis, if there are any."""


ColumnsByName = Mapping[str, tuple[str, Sequence[str]]]


class DataSet(Mapping[str, NDArray[Any]]):
    """Named `arrays` with samples along axis 0.

    `split` assigns each sample 0 (training), 1 (validation) or 2 (test). The attributes `train`,
    `valid` and `test` are dictionaries of the arrays restricted to each split. `columns` maps the
    name of an array to its `(unit, ids)`.
    """

    def __init__(
        self,
        arrays: Mapping[str, NDArray[Any]],
        split: NDArray[Any],
        columns: ColumnsByName | None = None,
    ) -> None:
        self._arrays = dict(arrays)
        self.columns = {
            name: Columns(unit, tuple(map(str, ids)))
            for name, (unit, ids) in (columns or {}).items()
        }
        for name, (_, ids) in self.columns.items():
            if name not in arrays:
                raise InputError(f"columns names '{name}', but the arrays are {', '.join(arrays)}")
            if ids and np.shape(arrays[name])[1:][-1:] != (len(ids),):
                raise InputError(
                    f"columns has {len(ids)} ids for '{name}', whose shape is "
                    f"{np.shape(arrays[name])}"
                )
        self.split = np.asarray(split, np.int8)
        self.train, self.valid, self.test = map(self._select_split, range(len(SPLITS)))

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def write_file(self, path: str | Path) -> None:
        """Write an HDF5 file with the groups train, valid and test, and a dataset per name."""
        from gridplug.common.hdf5 import DATA_SET_FORMAT

        with DATA_SET_FORMAT.open_for_writing(Path(path)) as writer:
            columns = {name: entry._asdict() for name, entry in self.columns.items()}
            writer.root_attributes["columns"] = json.dumps(columns)
            for split in SPLITS:
                writer.create_datasets(split, getattr(self, split))

    @classmethod
    def read_file(cls, path: str | Path) -> "DataSet":
        """Read a file that `gridplug train --keep-data` wrote."""
        from gridplug.common.hdf5 import DATA_SET_FORMAT

        with DATA_SET_FORMAT.open_for_reading(Path(path)) as reader:
            columns = json.loads(reader.read_attributes().get("columns", "{}"))
            splits = [reader.read_datasets(split) for split in SPLITS]
            arrays = {name: np.concatenate([split[name] for split in splits]) for name in splits[0]}
        sample_counts = [len(split[next(iter(arrays))]) for split in splits]
        return cls(
            arrays,
            np.repeat(range(len(SPLITS)), sample_counts),
            {name: Columns(**entry) for name, entry in columns.items()},
        )

    def _select_split(self, split_index: int) -> Arrays:
        indices = np.flatnonzero(self.split == split_index)
        is_contiguous = len(indices) and indices[-1] - indices[0] + 1 == len(indices)
        # A slice gives views, which avoids copying a large data set.
        selection = slice(indices[0], indices[-1] + 1) if is_contiguous else indices
        return {name: array[selection] for name, array in self._arrays.items()}
