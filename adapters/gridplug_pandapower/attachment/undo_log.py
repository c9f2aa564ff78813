"""A log of the writes to a user's net.

The writes are reverted before each step, so that it starts from the user's values and factors such
as load shedding do not compound.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridplug.common.arrays import Floats, Ints
from gridplug_pandapower.private_api import Net

Write = tuple[str, str, Ints, Any]
"""The arguments of `UndoLog.write_cells`."""


class _Entry(NamedTuple):
    table_name: str
    column: str
    labels: NDArray[Any]
    original_values: NDArray[Any]
    written_values: NDArray[Any]


class UndoLog:
    """Writes cells of `net`, and stores their original values."""

    def __init__(self, net: Net) -> None:
        self._net = net
        self._entries: list[_Entry] = []
        self._previous_writes: set[tuple[str, str, bytes, bytes]] = set()

    def read_cells(self, table_name: str, column: str, indices: Ints) -> Floats:
        """Return the present values at the positions `indices` of `column`."""
        return self._net[table_name][column].to_numpy(float, na_value=np.nan)[indices]

    def write_cells(self, table_name: str, column: str, indices: Ints, values: Any) -> None:
        """Write `values`, an array or a scalar, to the positions `indices` of `column`."""
        if not len(indices):
            return
        frame, written_values = self._net[table_name], np.broadcast_to(values, len(indices))
        labels, original_values = frame.index.to_numpy()[indices], frame[column].to_numpy()[indices]
        self._entries.append(_Entry(table_name, column, labels, original_values, written_values))
        self._assign_cells(table_name, column, indices, written_values)

    def _assign_cells(
        self, table_name: str, column: str, indices: Ints, values: NDArray[Any]
    ) -> None:
        # The column is replaced: the user may have a view of it, and its dtype may be integer.
        frame = self._net[table_name]
        array = frame[column].to_numpy()
        array = array.astype(np.result_type(array, values))
        array[indices] = values
        frame[column] = array

    def revert_writes(self) -> list[Write]:
        """Restore each cell that the user has not overwritten, and return the reverted writes."""
        reverted = []
        while self._entries:
            table_name, column, labels, original_values, written_values = self._entries.pop()
            frame = self._net[table_name]
            indices = frame.index.get_indexer(labels)
            intact = indices >= 0
            intact[intact] = frame[column].to_numpy()[indices[intact]] == written_values[intact]
            self._assign_cells(table_name, column, indices[intact], original_values[intact])
            reverted.append((table_name, column, indices[intact], written_values[intact]))
        return reverted[::-1]

    def reapply_writes(self, writes: Iterable[Write]) -> None:
        for write in writes:
            self.write_cells(*write)

    @contextmanager
    def revert_temporarily(self) -> Iterator[None]:
        """Restore the user's values for the duration of the block."""
        reverted = self.revert_writes()
        try:
            yield
        finally:
            self.reapply_writes(reverted)

    def detect_changed_columns(self) -> set[tuple[str, str]]:
        """Return each (table name, column) whose writes differ from those at the previous call."""
        writes = {
            (entry.table_name, entry.column, entry.labels.tobytes(), entry.written_values.tobytes())
            for entry in self._entries
        }
        changed, self._previous_writes = writes ^ self._previous_writes, writes
        return {(table_name, column) for table_name, column, _, _ in changed}
