"""The statements of PSS/E's `.con`, `.mon` and `.sub` files, and their references to a grid."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from gridplug.common.arrays import Bools
from gridplug.common.files import raise_if_larger
from gridplug.errors import InputError
from gridplug.grid import Contingency, Grid
from gridplug.grid.model import normalize_id
from gridplug.io.cases.case import read_case_text

MAX_FILE_BYTES = 50_000_000
_WORD = re.compile(r"""'[^']*'|"[^"]*"|/.*|[^\s,/]+""")
_BUS_GROUPS = {"AREA": "area", "ZONE": "zone", "OWNER": "owner"}
_CRITERIA = ("BUS", "BUSES", "KV", "KVRANGE", *_BUS_GROUPS, *(f"{name}S" for name in _BUS_GROUPS))


class Statement:
    """The words of one line, which are consumed from the left. Keywords ignore case."""

    def __init__(self, path: Path, line_number: int, words: list[str]) -> None:
        self._location, self._text = f"{path}: line {line_number}", " ".join(words)[:80]
        self._words = words[::-1]

    def __bool__(self) -> bool:
        return bool(self._words)

    def build_error(self, cause: str) -> InputError:
        return InputError(f"{self._location}: {self._text!r}: {cause.rstrip('.')}.")

    def peek_keyword(self) -> str:
        return self._words[-1].upper() if self._words else ""

    def accept_keyword(self, *keywords: str) -> str:
        """Consume and return the next word if it is one of `keywords`. Otherwise return ""."""
        return self._words.pop().upper() if self.peek_keyword() in keywords else ""

    def expect_keyword(self, *keywords: str) -> str:
        if not (keyword := self.accept_keyword(*keywords)):
            raise self._build_expectation_error(" or ".join(keywords))
        return keyword

    def expect_end(self) -> None:
        if self._words:
            raise self._build_expectation_error("the end of the line")

    def read_label(self) -> str:
        if not self._words:
            raise self._build_expectation_error("a name")
        return self._words.pop().strip("'\"").strip()

    def read_remaining_labels(self) -> list[str]:
        return [self.read_label() for _ in range(len(self._words))]

    def has_number(self) -> bool:
        """Return whether the next word is a non-negative number."""
        pattern = r"\d{1,9}(\.\d*)?|\.\d+"
        return bool(self._words and re.fullmatch(pattern, self._words[-1], re.ASCII))

    def read_number(self) -> float:
        if not self.has_number():
            raise self._build_expectation_error("a number")
        return float(self._words.pop())

    def _build_expectation_error(self, expected: str) -> InputError:
        actual = repr(self._words[-1][:40]) if self._words else "the end of the line"
        return self.build_error(f"expected {expected}, but found {actual}")


def read_statements(path: Path) -> Iterator[Statement]:
    """Return the statements of the file at `path`, without comments."""
    try:
        raise_if_larger(path, MAX_FILE_BYTES)
        return split_statements(read_case_text(path), path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None


def split_statements(text: str, path: Path) -> Iterator[Statement]:
    """Yield the statements of `text`, the content of `path`."""
    for line_number, line in enumerate(text.split("\n"), 1):
        words = [word for word in _WORD.findall(line) if not word.startswith("/")]
        if words and words[0].upper() != "COM" and not words[0].startswith(("!", "@!")):
            yield Statement(path, line_number, words)


def iter_block(statements: Iterator[Statement], opening: Statement) -> Iterator[Statement]:
    """Yield the statements up to the END that closes `opening`."""
    for statement in statements:
        if statement.accept_keyword("END"):
            return
        yield statement
    raise opening.build_error("the block has no END; the file may be truncated")


class GridReferences:
    """Resolves bus numbers, circuits and subsystems. `path` is the file that refers to them."""

    def __init__(self, grid: Grid, path: Path) -> None:
        self.grid, self._path = grid, path
        self.bus_numbers = np.array(
            [int(x[4:]) if re.fullmatch(r"bus:\d+", x) else -1 for x in grid.buses.ids]
        )
        """The number of each bus. -1 for an internal bus, such as a star point."""
        self.elements = grid.replace(listed_contingencies=None).contingencies
        """Each circuit or transformer, with all of its windings."""
        terminals = np.column_stack([grid.branches.from_terminal, grid.branches.to_terminal])
        self.element_buses = [
            sorted({bus for bus in terminals[list(x.branches)].flat if self.bus_numbers[bus] >= 0})
            for x in self.elements
        ]

    def read_bus(self, statement: Statement) -> int:
        """Consume a bus number, and return its index."""
        number = statement.read_number()
        if not (indices := self.grid.buses.rows.get(f"bus:{number:.10g}")):
            raise statement.build_error(f"{self.grid.name} has no bus {number:.10g}")
        return indices[0]

    def read_branch(self, statement: Statement, first_bus: int | None = None) -> Contingency:
        """Consume "[FROM BUS] i [TO BUS] j [TO BUS k] [CIRCUIT] [id]", and return that element."""
        if statement.accept_keyword("FROM", "AT"):
            statement.accept_keyword("BUS")
        buses = [self.read_bus(statement) if first_bus is None else first_bus]
        if statement.has_number():
            buses.append(self.read_bus(statement))
        while statement.accept_keyword("TO"):
            statement.accept_keyword("BUS")
            buses.append(self.read_bus(statement))
        has_circuit = statement.accept_keyword("CIRCUIT", "CKT") or statement
        circuit = normalize_id(statement.read_label()) if has_circuit else "1"
        statement.expect_end()
        circuits = self._circuits_by_buses.get(tuple(sorted(buses)), {})
        if circuit not in circuits:
            hint = f"; the circuits are {', '.join(circuits)}" if circuits else ""
            raise statement.build_error(f"{self.grid.name} has no such branch{hint}")
        return circuits[circuit]

    @cached_property
    def _circuits_by_buses(self) -> dict[tuple[int, ...], dict[str, Contingency]]:
        """A case without circuit ids has its parallel branches numbered from 1."""
        circuits: dict[tuple[int, ...], dict[str, Contingency]] = defaultdict(dict)
        for element, buses in zip(self.elements, self.element_buses, strict=True):
            parallel = circuits[tuple(map(int, buses))]
            keys = element.name.split("-", len(buses))
            parallel[keys[-1] if len(keys) > len(buses) else str(len(parallel) + 1)] = element
        return dict(circuits)

    def select_elements(self, statement: Statement, is_tie: bool) -> list[Contingency]:
        """Consume "IN subsystem", or "FROM subsystem [TO subsystem]", and return those elements."""
        statement.expect_keyword("FROM" if is_tie else "IN")
        inside = self.read_bus_group(statement)
        outside = (
            self.read_bus_group(statement) if is_tie and statement.accept_keyword("TO") else True
        )
        outside = outside & ~inside
        statement.accept_keyword("3WLOWVOLTAGE")
        statement.expect_end()
        return [
            element
            for element, buses in zip(self.elements, self.element_buses, strict=True)
            if len(buses) > 1
            and (inside[buses].any() and outside[buses].any() if is_tie else inside[buses].all())
        ]

    def read_bus_group(self, statement: Statement) -> Bools:
        """Consume a subsystem name or a criterion, and return which buses it selects."""
        if not statement.accept_keyword("SUBSYSTEM", "SYSTEM"):
            return self._read_criterion(statement)[1]
        name = statement.read_label()
        if name.upper() not in self._subsystems:
            names = ", ".join(self._subsystems) or "none"
            raise statement.build_error(
                f"there is no subsystem {name!r}; the .sub file has {names}"
            )
        return self._subsystems[name.upper()]

    def _read_criterion(self, statement: Statement) -> tuple[str, Bools]:
        """Return the attribute that the criterion tests, and the buses that meet it."""
        keyword = statement.expect_keyword(*_CRITERIA)
        attribute = {"BUSES": "BUS", "BUS": "BUS", "KVRANGE": "KV"}.get(
            keyword, keyword.rstrip("S")
        )
        lower = statement.read_number()
        upper = lower if keyword == attribute else statement.read_number()
        if attribute in _BUS_GROUPS:
            values = getattr(self.grid.buses, _BUS_GROUPS[attribute])
        else:
            values = self.bus_numbers if attribute == "BUS" else self.grid.buses.vn_kv
        return attribute, (values >= lower) & (values <= upper) & (self.bus_numbers >= 0)

    @cached_property
    def _subsystems(self) -> dict[str, Bools]:
        """The subsystems in the `.sub` file of the same stem, or else the directory's only one."""
        paths = sorted(self._path.parent.glob("*.[sS][uU][bB]"))
        paths = [path for path in paths if path.stem == self._path.stem] or paths
        if len(paths) != 1:
            raise InputError(
                f"{self._path}: the file refers to a subsystem, so it needs "
                f"{self._path.stem}.sub beside it; the directory has {len(paths)} other .sub files."
            )
        subsystems, statements = {}, read_statements(paths[0])
        for statement in statements:
            if statement.expect_keyword("SUBSYSTEM", "SYSTEM", "END") == "END":
                break
            name = statement.read_label().upper() if statement else "UNNAMED"
            subsystems[name] = self._read_subsystem(statement, statements, is_join=False)
        return subsystems

    def _read_subsystem(
        self, opening: Statement, statements: Iterator[Statement], is_join: bool
    ) -> Bools:
        """Return the union of the criteria. In a JOIN, different attributes must all match."""
        no_buses = np.zeros(len(self.bus_numbers), bool)
        groups: dict[str, Bools] = defaultdict(no_buses.copy)
        skipped, statement = no_buses.copy(), opening
        while not statement.accept_keyword("END"):
            if not statement:
                if (next_statement := next(statements, None)) is None:
                    raise opening.build_error("the block has no END; the file may be truncated")
                statement = next_statement
            elif not is_join and statement.accept_keyword("JOIN"):
                if statement and statement.peek_keyword() not in _CRITERIA:
                    statement.read_label()
                groups["JOIN"] |= self._read_subsystem(statement, statements, is_join=True)
            elif statement.accept_keyword("SKIP"):
                skipped |= self._read_criterion(statement)[1]
            else:
                attribute, selected = self._read_criterion(statement)
                groups[attribute] |= selected
        combine = np.logical_and if is_join else np.logical_or
        return combine.reduce([*groups.values()] or [no_buses]) & ~skipped
