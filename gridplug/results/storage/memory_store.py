"""An in-memory substitute for an HDF5 file, whose overhead would dominate a short run."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridplug.common.hdf5 import decode_text, get_chunk_row_count, sanitize_attributes


class MemoryStore:
    """Has the methods of `Hdf5Writer` and `Hdf5Reader` that results use. Reads return copies."""

    def __init__(self) -> None:
        self.root_attributes: dict[str, str | int] = {}
        self.group_attributes: dict[str, dict[str, Any]] = {}
        self._datasets: dict[str, NDArray[Any]] = {}

    def has_dataset(self, name: str) -> bool:
        return name in self._datasets

    def create_group(self, name: str, attributes: Mapping[str, str | int]) -> None:
        self.group_attributes[name] = sanitize_attributes(attributes)

    def create_dataset(self, name: str, values: NDArray[Any], **options: Any) -> None:
        self._datasets[name] = values

    def append_rows(self, name: str, rows: NDArray[Any]) -> None:
        self._datasets[name] = np.concatenate([self._datasets[name], rows])

    def read_dataset(self, name: str) -> NDArray[Any]:
        return decode_text(self._datasets[name].copy())

    def iter_rows(self, name: str) -> Iterator[NDArray[Any]]:
        array = self._datasets[name]
        row_count = get_chunk_row_count(array.shape)
        for start in range(0, len(array), row_count):
            yield array[start : start + row_count].copy()
