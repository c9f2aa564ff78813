"""Interpreter for the statements of a MATLAB case file: literals, and arithmetic on them.

powerio is not used for this format: it drops unit names, branch names and fuels, reports no line
numbers, and ignores statements that modify a table.
"""

import re
from pathlib import Path

import numpy as np

from gridplug.common.arrays import Floats
from gridplug.errors import InputError
from gridplug.io.cases.matpower_expressions import Evaluator, UnsupportedCodeError
from gridplug.io.cases.matpower_fields import STRING_PATTERN, CaseField, CaseFields

_LITERAL = (
    rf"""\[[^\]=]*+\]|\{{(?:{STRING_PATTERN}|[^}}'"=])*+\}}|{STRING_PATTERN}"""
    r"|[-+]?[\d.]++(?:[eE][-+]?\d+)?"
)
_BLOCK_COMMENT = re.compile(r"^[ \t]*%\{[ \t]*$.*?(?:^[ \t]*%\}[ \t]*$|\Z)", re.M | re.S)
_STRING_OR_COMMENT = re.compile(rf"{STRING_PATTERN}|[%#][^\n]*|\.\.\.[^\n]*\n?")
_FUNCTION_HEADER = re.compile(r"\s*+function\s++\[?\s*+(\w++)\s*+\]?\s*+=\s*[^\n;]+")
_SEPARATORS = re.compile(r"(?:[\s;,]+|(?:end|endif|endfunction|define_constants)\b)*+")
_STATEMENT_DELIMITER = re.compile(r"[\[\](){};,\n]")
_INDEX_FUNCTION_CALL = re.compile(r"\[([\w\s,~]*+)\]\s*=\s*(idx_\w+)\s*(?:\(\s*\))?\s*")
_BLOCK_KEYWORD = re.compile(r"(?:if|for|while|switch|try|end|endif|else|elseif)\b")
_CONTINUATION = "\f"
"""Replaces a line continuation. It is white space, but it counts in line numbers."""

# The outputs of MATPOWER's index functions in order, each with its value.
_INDEX_FUNCTIONS = {
    name: {key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", outputs)}
    for name, outputs in {
        "idx_bus": "PQ=1 PV=2 REF=3 NONE=4 BUS_I=1 BUS_TYPE=2 PD=3 QD=4 GS=5 BS=6 BUS_AREA=7 VM=8 "
        "VA=9 BASE_KV=10 ZONE=11 VMAX=12 VMIN=13 LAM_P=14 LAM_Q=15 MU_VMAX=16 MU_VMIN=17",
        "idx_brch": "F_BUS=1 T_BUS=2 BR_R=3 BR_X=4 BR_B=5 RATE_A=6 RATE_B=7 RATE_C=8 TAP=9 "
        "SHIFT=10 BR_STATUS=11 PF=14 QF=15 PT=16 QT=17 MU_SF=18 MU_ST=19 ANGMIN=12 ANGMAX=13 "
        "MU_ANGMIN=20 MU_ANGMAX=21",
        "idx_gen": "GEN_BUS=1 PG=2 QG=3 QMAX=4 QMIN=5 VG=6 MBASE=7 GEN_STATUS=8 PMAX=9 PMIN=10 "
        "MU_PMAX=22 MU_PMIN=23 MU_QMAX=24 MU_QMIN=25 PC1=11 PC2=12 QC1MIN=13 QC1MAX=14 QC2MIN=15 "
        "QC2MAX=16 RAMP_AGC=17 RAMP_10=18 RAMP_30=19 RAMP_Q=20 APF=21",
        "idx_cost": "PW_LINEAR=1 POLYNOMIAL=2 MODEL=1 STARTUP=2 SHUTDOWN=3 NCOST=4 COST=5",
    }.items()
}


def parse_case_file(text: str, path: Path) -> CaseFields:
    """Return the final value of each field of the case struct in `text`, the content of `path`.

    A statement outside the whitelist raises `InputError`, because it could modify the fields.
    """
    text = _BLOCK_COMMENT.sub(lambda block: "\n" * block[0].count("\n"), text)
    return _Interpreter(_STRING_OR_COMMENT.sub(_strip_comment, text), path).run_statements()


def _strip_comment(match: re.Match[str]) -> str:
    return {"%": "", "#": "", ".": _CONTINUATION}.get(match[0][0], match[0])


class _Interpreter:
    def __init__(self, text: str, path: Path) -> None:
        header = _FUNCTION_HEADER.match(text)
        self._text, self._path, self._offset, self._line_number = text, path, 0, 1
        self._struct_name = header[1] if header else "mpc"
        self._advance_to(header.end() if header else 0)
        self._fields: CaseFields = {}
        self._variables: dict[str, Floats] = {
            name: np.full((1, 1), float(value))
            for outputs in _INDEX_FUNCTIONS.values()
            for name, value in outputs.items()
        }
        self._evaluator = Evaluator(self._get_variable)

    def run_statements(self) -> CaseFields:
        text = self._text
        literal_assignment = re.compile(
            rf"{self._struct_name}\.([\w.]++)\s*+=\s*+({_LITERAL})[ \t]*+(?=[;,\n]|\Z)"
        )
        while True:
            self._advance_to(_SEPARATORS.match(text, self._offset).end())  # type: ignore[union-attr]
            start, line_number = self._offset, self._line_number
            if match := literal_assignment.match(text, start):
                self._fields[match[1]] = CaseField(self._path, match[1], match[2], line_number)
                self._advance_to(match.end())
                continue
            if start == len(text) or (statement := self._read_statement()) == "return":
                return self._fields
            try:
                self._run_statement(statement, line_number)
            except InputError:
                raise
            except ValueError as error:
                cause = self._describe_error(error, text[start:])
                raise InputError(f"{self._path}: line {line_number}: {cause}") from None

    def _advance_to(self, offset: int) -> None:
        for character in ("\n", _CONTINUATION):
            self._line_number += self._text.count(character, self._offset, offset)
        self._offset = offset

    def _read_statement(self) -> str:
        """Consume the text up to and including the next separator outside brackets."""
        start, end, depth = self._offset, len(self._text), 0
        for match in _STATEMENT_DELIMITER.finditer(self._text, start):
            depth += (match[0] in "[({") - (match[0] in "])}")
            if depth <= 0 and match[0] in ";,\n":
                end = match.start()
                break
        self._advance_to(min(end + 1, len(self._text)))
        return self._text[start:end].strip()

    def _run_statement(self, statement: str, line_number: int) -> None:
        if (call := _INDEX_FUNCTION_CALL.fullmatch(statement)) and call[2] in _INDEX_FUNCTIONS:
            names, values = call[1].replace(",", " ").split(), _INDEX_FUNCTIONS[call[2]].values()
            for name, number in zip(names, values, strict=False):
                self._variables[name] = np.full((1, 1), float(number))
        elif re.match(r"if\b", statement):
            if not self._evaluator.evaluate_expression(statement[2:]).all():
                self._skip_block()
        else:
            if re.search(r"[\n;]", statement):  # A row separator, which expressions do not have.
                raise UnsupportedCodeError
            name, value = self._evaluator.evaluate_assignment(statement)
            struct_name, _, field_name = name.partition(".")
            if name == self._struct_name or (field_name and struct_name != self._struct_name):
                raise UnsupportedCodeError
            if field_name:
                previous = self._fields.get(field_name)
                table_line = previous.line_number if previous else line_number
                self._fields[field_name] = CaseField(self._path, field_name, value, table_line)
            else:
                self._variables[name] = value

    def _skip_block(self) -> None:
        """Consume the body of an `if` statement whose condition is false."""
        depth = 1
        while depth:
            if self._offset == len(self._text):
                raise ValueError("the if statement has no end")
            if keyword := _BLOCK_KEYWORD.match(self._read_statement()):
                if keyword[0].startswith("else") and depth == 1:
                    raise UnsupportedCodeError
                depth += -1 if keyword[0].startswith("end") else not keyword[0].startswith("else")

    def _get_variable(self, name: str) -> Floats | None:
        struct_name, _, field_name = name.partition(".")
        if struct_name != self._struct_name or (field := self._fields.get(field_name)) is None:
            return self._variables.get(name)
        matrix = field.parse_matrix(0, allow_ragged=field_name == "gencost")
        self._fields[field_name] = CaseField(self._path, field_name, matrix, field.line_number)
        return matrix

    def _describe_error(self, error: ValueError, text: str) -> str:
        """Return the cause for the statement at the start of `text`."""
        code = " ".join(text[:1000].partition("\n")[0].split())[:60]
        if not isinstance(error, UnsupportedCodeError):
            return f"{code!r} cannot be evaluated: {error}."
        unclosed_table = rf"({self._struct_name}\.[\w.]++)\s*+=\s*+(\[[^\]=]*+|\{{[^}}=]*+)(=|\Z)"
        if table := re.match(unclosed_table, text):
            return f"the table {table[1]} has no closing bracket. The file may be truncated."
        if re.match(r"function\s*\[", code):
            return "case format version 1 is not supported. Convert it with MATPOWER's savecase."
        return (
            f"{code!r} is code other than plain arithmetic. It is not executed, and may modify "
            "the tables. Load the case in MATPOWER and save it with savecase."
        )
