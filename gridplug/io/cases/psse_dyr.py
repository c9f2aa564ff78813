"""The tokenizer and the records of PSS/E DYR files."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gridplug.common.files import raise_if_larger, read_text
from gridplug.errors import InputError

MAX_FILE_BYTES = 100_000_000

_TOKEN = re.compile(r"""'([^']*)'|"([^"]*)"|(?P<terminator>/)|([^\s,/'"]+)""")
_FORTRAN_NUMBER = re.compile(r"[-+]?(\d{1,30}(\.\d*)?|\.\d+)([ed][-+]?\d\d?)?")
_HEADER_TOKEN_COUNT = 3


class DyrRecord(NamedTuple):
    """One record. `tokens` are the bus, the model, the machine id and the model's values."""

    path: Path
    line_number: int
    tokens: list[str]

    @property
    def is_user_model(self) -> bool:
        return self.tokens[1].upper() in ("USRMDL", "USRLOD") and len(self.tokens) > 3

    @property
    def model(self) -> str:
        """The model name in upper case. A user-written model's name follows the machine id."""
        return self.tokens[3 if self.is_user_model else 1].upper()

    @property
    def unit_id(self) -> str:
        return format_unit_id(self.tokens[0], self.tokens[2])

    def build_error(self, cause: str) -> InputError:
        """Return an error that starts with the path and the line number of this record."""
        return InputError(f"{self.path}, line {self.line_number}: {cause}.")

    def parse_fields(self, names: Sequence[str]) -> dict[str, Any]:
        """Return the record's values by `names`. Raises `InputError` if the counts differ.

        A value whose name ends with `_id` is text, and any other is a number.
        """
        texts = self.tokens[_HEADER_TOKEN_COUNT:]
        if len(texts) != len(names):
            raise self.build_error(
                f"{self.model} requires {len(names)} values, and this record has {len(texts)}. "
                "A value or the closing / may be missing"
            )
        return {
            name: text if name.endswith("_id") else self._parse_number(name, text)
            for name, text in zip(names, texts, strict=True)
        }

    def _parse_number(self, name: str, text: str) -> float:
        if not _FORTRAN_NUMBER.fullmatch(text.lower()):
            raise self.build_error(f"{self.model}'s {name} is '{text}', which is not a number")
        return float(text.lower().replace("d", "e"))


def format_unit_id(bus_number: str, machine_id: str) -> str:
    """Return the id that the RAW reader assigns to a machine, such as "gen:101-g1"."""
    return f"gen:{bus_number}-{''.join(machine_id.split()).lower()}"


def read_dyr_records(path: Path) -> Iterator[DyrRecord]:
    """Yield the records of the DYR file at `path`.

    A record spans any number of lines and ends with a slash. The rest of that line is a comment,
    as is a line that starts with `@!`.
    """
    raise_if_larger(path, MAX_FILE_BYTES)
    record = None
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        if line.lstrip().startswith("@!"):
            continue
        for match in _TOKEN.finditer(line):
            if not match["terminator"]:
                record = record or DyrRecord(path, line_number, [])
                record.tokens.append((match[1] or match[2] or match[4] or "").strip())
                continue
            if record and len(record.tokens) < _HEADER_TOKEN_COUNT:
                raise record.build_error("a record requires a bus, a model and a machine id")
            if record:
                yield record
            record = None
            break
    if record:
        raise record.build_error("this record has no closing /. The file may be truncated")
