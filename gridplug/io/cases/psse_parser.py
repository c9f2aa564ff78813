"""Splits a PSS/E RAW file into records, and applies the defaults of omitted fields.

powerio is not used: it reads only revisions 32 to 35, and reads an omitted field as 0.
"""

import math
import re
from collections import defaultdict
from typing import Any, NamedTuple

from gridplug.errors import InputError
from gridplug.io.cases.psse_layouts import REVISIONS, get_default, get_layout, list_sections

# A quoted string may contain an apostrophe. A comment starts with a slash.
_FIELD = re.compile(r"""\s*('.*?'(?![^\s,/])|".*?"|/.*|[^\s,/]+)\s*,?|\s*,""")
_REVISION_COMMENT = re.compile(r"PSS\S*?E[- ]?(\d\d)", re.I)
_REVISION_BY_BUS_FIELD_COUNT = {9: 32, 11: 30, 13: 33}
_SINGLE_LINE_SECTIONS = ("bus", "load", "fixed shunt", "generator", "rating set", "branch", "FACTS")
_NAMED_RECORD_SECTIONS = ("voltage droop control", "rating set")


class Record(dict[str, Any]):
    """The fields of one record by PSS/E name, and its "line" number."""

    def __missing__(self, name: str) -> Any:
        return get_default(name)


class _Line(NamedTuple):
    number: int
    fields: list[str]
    text: str


def parse_raw(text: str) -> tuple[Record, dict[str, list[Record]]]:
    """Return the header and the records of each section."""
    parser = _Parser(text)
    return parser.read_header(), parser.read_sections()


class _Parser:
    def __init__(self, text: str) -> None:
        self._lines = text.rstrip("\n\x1a").split("\n")
        self._index, self._revision = 0, 33

    def _read_line(self, skip_blank: bool = True) -> _Line | None:
        while self._index < len(self._lines):
            text = self._lines[self._index]
            self._index += 1
            fields = _FIELD.findall(text.rstrip())
            if fields and fields[-1][:1] == "/":
                fields.pop()
            if not text.lstrip().startswith("@!") and (any(fields) or not skip_blank):
                return _Line(self._index, fields, text)
        return None

    def _peek_line(self) -> _Line | None:
        index, line = self._index, self._read_line()
        self._index = index
        return line

    def _read_continuation(self, record_type: str) -> Record:
        """Read the next line of a multi-line record. A blank winding has all defaults."""
        if (line := self._read_line(skip_blank="winding" not in record_type.split())) is None:
            raise InputError(f"the last record has no {record_type}; the file may be truncated")
        return self._convert_fields(line, record_type)

    def _convert_fields(self, line: _Line, record_type: str) -> Record:
        record, field_count = Record(line=line.number), len(line.fields)
        for index, (name, default) in enumerate(get_layout(record_type, self._revision)):
            text = line.fields[index] if index < field_count else ""
            if isinstance(default, str):
                record[name] = _strip_quotes(text) or default
            elif text:
                is_integer = default is int or isinstance(default, int)
                record[name] = _parse_number(text, f"{name} of the {record_type}", line, is_integer)
            elif isinstance(default, type):
                raise InputError(f"line {line.number}: the {record_type} record has no {name}")
        return record

    def read_header(self) -> Record:
        if (line := self._read_line()) is None:
            raise InputError("the file is empty")
        header = self._convert_fields(line, "header")
        if header["IC"]:
            raise InputError(
                f"IC is {header['IC']}, so the file contains changes to another case; "
                "save a complete case"
            )
        if header["SBASE"] <= 0:
            raise InputError(f"line {line.number}: SBASE must be positive")
        self._index += 2  # The title.
        self._revision = header["REV"] or self._infer_revision(line)
        if self._revision not in REVISIONS:
            raise InputError(
                f"line {line.number}: {self._revision} is not a supported revision; REV must be "
                f"{REVISIONS[0]} to {REVISIONS[-1]}"
            )
        return header

    def _infer_revision(self, header_line: _Line) -> int:
        """Return the revision of a file without REV, from its comment or its first bus record."""
        if match := _REVISION_COMMENT.search(header_line.text):
            return int(match[1])
        field_count = len(line.fields) if (line := self._peek_line()) else 0
        if field_count not in _REVISION_BY_BUS_FIELD_COUNT:
            raise InputError(
                f"line {header_line.number}: the revision is unknown; add REV as the third field"
            )
        return _REVISION_BY_BUS_FIELD_COUNT[field_count]

    def read_sections(self) -> dict[str, list[Record]]:
        sections: dict[str, list[Record]] = defaultdict(list)
        line, is_complete = self._peek_line(), False
        if self._revision >= 34 and line and not _starts_with_bus_number(line):  # Solver options.
            while (line := self._read_line()) and line.fields[0] != "0":
                pass
        for name in list_sections(self._revision):
            if self._is_omitted(name, line):
                continue
            while (line := self._read_line()) and line.fields[0].upper() not in ("0", "Q"):
                sections[name].append(self._read_record(name, line))
            if line is None and not is_complete:
                raise InputError(f"the {name} data have no end; the file may be truncated")
            if line is None or line.fields[0] != "0":
                break
            is_complete |= name == "transformer"
        return sections

    def _is_omitted(self, section: str, previous_terminator: _Line | None) -> bool:
        """Return whether `section` is one that other programs leave out of recent revisions."""
        if section in _NAMED_RECORD_SECTIONS:
            return (line := self._peek_line()) is not None and _starts_with_bus_number(line)
        comment = previous_terminator.text.upper() if previous_terminator else ""
        return section == "switching device" and "BEGIN TRANSFORMER" in comment

    def _read_record(self, section: str, line: _Line) -> Record:
        if section in _SINGLE_LINE_SECTIONS:
            return self._convert_fields(line, section)
        match section:
            case "switching device":
                has_set = self._revision >= 36 and "".join(line.fields[4:5])[:1] in "'\""
                return self._convert_fields(line, section + " with rating set" * has_set)
            case "transformer":
                return self._read_transformer(line)
            case "two-terminal DC" | "VSC DC":
                record = self._convert_fields(line, section)
                converter = "voltage-source" if section == "VSC DC" else "line-commutated"
                record["converters"] = [
                    self._read_continuation(f"{converter} converter") for _ in range(2)
                ]
                return record
            case "switched shunt":
                return self._read_switched_shunt(line)
            case "impedance correction":
                return self._read_correction_table(line)
        return Record(line=line.number)

    def _read_transformer(self, line: _Line) -> Record:
        record = self._convert_fields(line, "transformer")
        if record["K"]:
            impedance, windings = "three-winding impedance", ["winding"] * 3
        else:
            impedance, windings = "two-winding impedance", ["winding", "second winding"]
        record.update(self._read_continuation(impedance), line=line.number)
        record["windings"] = [self._read_continuation(winding) for winding in windings]
        return record

    def _read_switched_shunt(self, line: _Line) -> Record:
        """Add "blocks": the step count and the Mvar for each step of each block in service."""
        record = self._convert_fields(line, "switched shunt")
        fields = line.fields[len(get_layout("switched shunt", self._revision)) :]
        values = [
            _parse_number(text or "0", "a block of the switched shunt", line)
            for text in fields
            if text[:1] not in ("'", '"')
        ]
        width = 3 if self._revision >= 35 else 2
        blocks = zip(*(values[offset::width][:8] for offset in range(width)), strict=False)
        record["blocks"] = [(int(block[-2]), block[-1]) for block in blocks if all(block)]
        return record

    def _read_correction_table(self, first_line: _Line) -> Record:
        """Add "points": the ratio or angle and the factor of each point."""

        def parse_values(line: _Line) -> list[float]:
            return [_parse_number(x or "0", "the correction table", line) for x in line.fields]

        number, *values = parse_values(first_line)
        width = 3 if self._revision >= 34 else 2
        # Since revision 34, a full line of six points continues unless its last point is zero.
        while width == 3 and len(values) % 18 == 0 and any(values[-3:]):
            if (line := self._read_line()) is None:
                raise InputError("the last correction table has no end; the file may be truncated")
            values += parse_values(line)
        points = zip(*(values[offset::width] for offset in range(width)), strict=False)
        nonzero = [(setting, complex(*factor)) for setting, *factor in points if any(factor)]
        return Record(line=first_line.number, I=int(number), points=nonzero)


def _starts_with_bus_number(line: _Line) -> bool:
    return line.fields[0].lstrip("-").isdigit() and line.fields[0] != "0"


def _strip_quotes(text: str) -> str:
    return (text[1:-1] if text[:1] in ("'", '"') and text[-1] == text[0] else text).strip()


def _parse_number(text: str, description: str, line: _Line, is_integer: bool = False) -> float:
    try:
        value = float(text.replace("D", "E").replace("d", "e"))  # Fortran writes 1.0D-3.
    except ValueError:
        value = math.nan
    if not abs(value) < 1e18 or (is_integer and not value.is_integer()):
        expected = "an integer" if is_integer else "a finite number"
        raise InputError(f"line {line.number}: {description} is {text}, which is not {expected}")
    return int(value) if is_integer else value
