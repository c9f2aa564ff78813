"""Detection of modified tables and columns, at a cost of microseconds for an unmodified table."""

from collections.abc import Iterable, Iterator
from typing import Any

from gridplug_pandapower.private_api import (
    Frame,
    Net,
    iter_block_columns,
    snapshot_array,
    snapshot_blocks,
)

INDEX_CHANGED = "(index)"
"""Appears among the changed columns if elements were added, removed or reordered."""


class ChangeDetector:
    """Compares the tables `table_names` of `net` with snapshots of them."""

    def __init__(self, net: Net, table_names: Iterable[str]) -> None:
        self._net = net
        self._snapshots = [
            (name, _TableSnapshot(has_points=name == "pwl_cost"))
            for name in table_names
            if name in net
        ]

    def detect_changes(self) -> dict[str, set[str]]:
        """Return the columns that changed since the previous call, by table name."""
        net, changes = self._net, {}
        for name, snapshot in self._snapshots:
            frame = net[name]
            if frame.index is not snapshot.empty_index and (columns := snapshot.update_from(frame)):
                changes[name] = columns
        return changes


class _TableSnapshot:
    def __init__(self, has_points: bool) -> None:
        self.empty_index: Any = None
        """The index object while the table is empty, so that an identity test can skip it."""
        self._index: Any = None
        self._header: Any = None
        self._block_bytes: list[bytes] = []
        self._column_bytes: dict[str, bytes] = {}
        self._object_references: dict[str, Any] = {}
        self._points_text = "" if has_points else None

    def update_from(self, frame: Frame) -> set[str]:
        """Store a snapshot of `frame`, and return the columns that differ from the previous one."""
        changed, blocks, previous_blocks = set(), snapshot_blocks(frame), self._block_bytes
        if frame.index is not self._index:
            if not frame.index.equals(self._index):
                changed.add(INDEX_CHANGED)
            self._index, self.empty_index = frame.index, None if len(frame) else frame.index
        if frame.columns is not self._header:
            self._header, previous_blocks = frame.columns, []
            for name in self._column_bytes.keys() - set(frame.columns):
                changed.add(name)
                del self._column_bytes[name]
        if blocks != previous_blocks:
            self._block_bytes = blocks
            for block_index, block in enumerate(blocks):
                if len(previous_blocks) != len(blocks) or block != previous_blocks[block_index]:
                    changed.update(self._update_block(frame, block_index))
        # The lists of a piecewise cost are mutable, so their addresses do not reveal a change.
        if self._points_text is not None:
            points_text = repr(frame["points"].tolist())
            if points_text != self._points_text:
                self._points_text = points_text
                changed.add("points")
        return changed

    def _update_block(self, frame: Frame, block_index: int) -> Iterator[str]:
        for name, values in iter_block_columns(frame, block_index):
            if (column_bytes := snapshot_array(values)) != self._column_bytes.get(name):
                self._column_bytes[name] = column_bytes
                if values.dtype.kind == "O":  # The references prevent reuse of the addresses.
                    self._object_references[name] = values.copy()
                yield name
