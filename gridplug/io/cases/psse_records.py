"""The records of a PSS/E RAW file, with bus lookup, element ids and conversion notes."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from gridplug.common.text import format_id_list
from gridplug.errors import InputError
from gridplug.grid.model import normalize_id
from gridplug.io.cases.case import read_case_text
from gridplug.io.cases.psse_parser import Record, parse_raw
from gridplug.io.cases.table_builder import TableColumns

Row = dict[str, Any]
"""The value of one element in each column of a grid table."""

PQ_BUS, PV_BUS, SWING_BUS, ISOLATED_BUS = 1, 2, 3, 4
_UNREAD_SECTIONS = ("voltage droop control", "multi-terminal DC", "GNE", "induction machine")


class RawFile:
    """A parsed RAW file. It also issues element ids and collects notes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        text = read_case_text(path)
        try:
            self.header, self.sections = parse_raw(text)
        except InputError as error:
            raise self.build_error(str(error)) from None
        self.base_mva: float = self.header["SBASE"]
        self._ids_by_note: dict[str, list[str]] = defaultdict(list)
        self._used_ids: set[str] = set()
        self.buses = self.sections["bus"]
        self._bus_index = {abs(bus["I"]): index for index, bus in enumerate(self.buses)}
        if not self.buses:
            raise self.build_error("the file has no buses")

    def build_error(self, cause: str, record: Record | None = None) -> InputError:
        location = f"line {record['line']}: " if record else ""
        return InputError(f"{self.path}: {location}{cause.rstrip('.')}.")

    def find_bus(self, record: Record, field: str = "I") -> int:
        """Return the index of the bus in `field`. A sign marks a metered end or a direction."""
        if (number := abs(record[field])) not in self._bus_index:
            raise self.build_error(f"{field} is the unknown bus {number}", record)
        return self._bus_index[number]

    def is_connected(self, *bus_indices: int) -> bool:
        """Return whether none of `bus_indices` is an isolated bus."""
        return all(self.buses[index]["IDE"] != ISOLATED_BUS for index in bus_indices)

    def find_remote_bus(self, record: Record, field: str, own_bus: int) -> int:
        """Return the index of the regulated bus in `field`, or -1 for `own_bus`.

        As in PSS/E, control is local unless the remote bus is a load or generator bus.
        """
        bus = self._bus_index.get(abs(record[field]), own_bus)
        return bus if bus != own_bus and self.buses[bus]["IDE"] in (PQ_BUS, PV_BUS) else -1

    def register_id(self, record: Record, element_type: str, *keys: object) -> str:
        """Return the id "element_type:key-key". Raise `InputError` if it is already in use."""
        element_id = _format_id(element_type, keys)
        if element_id in self._used_ids:
            raise self.build_error(f"two records have the id {element_id}", record)
        self._used_ids.add(element_id)
        return element_id

    def has_id(self, element_type: str, *keys: object) -> bool:
        return _format_id(element_type, keys) in self._used_ids

    def add_note(self, text: str, element_id: str) -> None:
        """Record that the assumption in `text` applies to `element_id`."""
        self._ids_by_note[text].append(element_id)

    def list_notes(self) -> list[str]:
        notes = [f"{text}: {format_id_list(ids)}" for text, ids in self._ids_by_note.items()]
        notes += [
            f"the {name} data, from line {self.sections[name][0]['line']}, are not read"
            for name in _UNREAD_SECTIONS
            if self.sections[name]
        ]
        return [f"{self.path.name}: {text}." for text in notes]


def _format_id(element_type: str, keys: tuple[object, ...]) -> str:
    texts = (str(abs(key) if isinstance(key, int) else key) for key in keys)
    return normalize_id(f"{element_type}:{'-'.join(texts)}")


def transpose_rows(*row_lists: list[Row]) -> list[TableColumns]:
    """Convert each non-empty list of rows, which have the same keys, to columns."""
    return [{key: [row[key] for row in rows] for key in rows[0]} for rows in row_lists if rows]
