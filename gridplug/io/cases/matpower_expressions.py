"""Evaluates the arithmetic of MATPOWER case files, from a whitelist and without `eval`.

Every value is a two-dimensional array, as in MATLAB.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from gridplug.common.arrays import Floats, Ints

MAX_STATEMENT_LENGTH = 10_000
MAX_NESTING_DEPTH = 30
MAX_ELEMENT_COUNT = 10_000_000
"""The size limit of one value."""
MAX_OPERATION_COUNT = 100_000_000
"""The limit on the total size of the values that the statements of one file compute."""

_TOKEN = re.compile(
    r"(\s*)((?:\d+(?:\.(?![*/^])\d*)?|\.\d+)(?:[eE][-+]?\d+)?|[A-Za-z]\w*(?:\.[A-Za-z]\w*)*|\.[*/^]|\S)",
    re.ASCII,
)
_FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    **{name: getattr(np, name) for name in ("sqrt", "abs", "exp", "log", "sin", "cos", "tan")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan")},
}
_OPERATORS: dict[str, Any] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
}
_CONSTANTS = {"pi": np.pi, "Inf": np.inf, "inf": np.inf, "NaN": np.nan, "true": 1.0, "false": 0.0}


class UnsupportedCodeError(ValueError):
    """A statement is outside the whitelist, as opposed to being invalid arithmetic."""


class Evaluator:
    """Evaluates expressions and assignments. Its methods raise `ValueError` with the cause."""

    def __init__(self, get_variable: Callable[[str], Floats | None]) -> None:
        self._get_variable = get_variable
        self._tokens: list[tuple[str, str]] = []
        """The white space before each remaining token and the token, in reverse order."""
        self._end_values: list[int] = []
        self._depth = self._operation_count = 0

    def evaluate_expression(self, text: str) -> Floats:
        """Return the value of the expression `text`."""
        self._tokenize_expression(text)
        return self._parse_remainder()

    def evaluate_assignment(self, text: str) -> tuple[str, Floats]:
        """Return the target and its new value, for `name = ...` or `name(rows, columns) = ...`."""
        self._tokenize_expression(text)
        if not (name := self._pop_token())[:1].isalpha():
            raise UnsupportedCodeError
        if not self._accept_token("("):
            self._expect_token("=")
            return name, self._parse_remainder()
        matrix = self._count_operations(self._look_up_name(name)).copy()
        rows, columns = self._parse_subscripts(matrix)
        self._expect_token("=")
        value = self._parse_remainder()
        shape = len(rows), len(columns)
        if 1 in shape and 1 in value.shape and value.size == len(rows) * len(columns):
            value = value.reshape(shape)
        if value.size != 1 and value.shape != shape:
            raise ValueError(f"the left side has shape {shape}, and the right side {value.shape}")
        matrix[np.ix_(rows, columns)] = value
        return name, matrix

    def _tokenize_expression(self, text: str) -> None:
        if len(text) > MAX_STATEMENT_LENGTH:
            raise UnsupportedCodeError
        self._tokens, self._depth, self._end_values = _TOKEN.findall(text.rstrip())[::-1], 0, []

    def _peek_token(self) -> str:
        return self._tokens[-1][1] if self._tokens else ""

    def _pop_token(self) -> str:
        return self._tokens.pop()[1] if self._tokens else ""

    def _accept_token(self, *tokens: str) -> str:
        return self._pop_token() if self._peek_token() in tokens else ""

    def _expect_token(self, token: str) -> None:
        if not self._accept_token(token):
            raise UnsupportedCodeError

    def _count_operations(self, value: Floats) -> Floats:
        self._operation_count += value.size
        if self._operation_count > MAX_OPERATION_COUNT:
            raise ValueError(f"the file computes more than {MAX_OPERATION_COUNT:,} values")
        return value

    def _parse_remainder(self) -> Floats:
        value = self._parse_sum()
        if self._tokens:
            raise UnsupportedCodeError
        return value

    def _parse_sum(self, in_brackets: bool = False) -> Floats:
        self._depth += 1
        if self._depth > MAX_NESTING_DEPTH:
            raise ValueError(f"the nesting depth exceeds {MAX_NESTING_DEPTH}")
        value = self._parse_product()
        while self._peek_token() in ("+", "-") and not (
            in_brackets and self._is_at_signed_element()
        ):
            value = self._apply_operator(self._pop_token(), value, self._parse_product())
        self._depth -= 1
        return value

    def _is_at_signed_element(self) -> bool:
        """Return whether the next sign starts an element, as in `[1 -2]` but not `[1 - 2]`."""
        return len(self._tokens) > 1 and bool(self._tokens[-1][0]) and not self._tokens[-2][0]

    def _parse_product(self) -> Floats:
        value = self._parse_signed(self._parse_power)
        while operator := self._accept_token("*", "/", ".*", "./"):
            value = self._apply_operator(operator, value, self._parse_signed(self._parse_power))
        return value

    def _parse_signed(self, parse_operand: Callable[[], Floats]) -> Floats:
        is_negative = False
        while sign := self._accept_token("+", "-"):
            is_negative ^= sign == "-"
        return self._count_operations(-parse_operand()) if is_negative else parse_operand()

    def _parse_power(self) -> Floats:
        value = self._parse_operand()
        while operator := self._accept_token("^", ".^"):  # Left-associative, unlike in Python.
            value = self._apply_operator(operator, value, self._parse_signed(self._parse_operand))
        return value

    def _apply_operator(self, operator: str, left: Floats, right: Floats) -> Floats:
        is_matrix_operation = {
            "*": left.size != 1 and right.size != 1,
            "/": right.size != 1,
            "^": left.size != 1 or right.size != 1,
        }
        if is_matrix_operation.get(operator):
            raise ValueError(
                f"{operator} is a matrix operation here; only .{operator} is evaluated"
            )
        _raise_if_too_large(*np.broadcast_shapes(left.shape, right.shape))
        return self._call_function(_OPERATORS[operator[-1]], left, right)

    def _call_function(self, function: Callable[..., Floats], *arguments: Floats) -> Floats:
        try:
            with np.errstate(all="raise", under="ignore"):
                return self._count_operations(function(*arguments))
        except FloatingPointError as error:
            raise ValueError(f"the result is not a finite real number ({error})") from None

    def _parse_operand(self) -> Floats:
        token = self._pop_token()
        if token == "(":
            return self._parse_until_parenthesis()
        if token == "[":
            return self._parse_row_vector()
        if token == "end" and self._end_values:
            return np.full((1, 1), float(self._end_values[-1]))
        if token.isascii() and token.lstrip(".")[:1].isdigit():
            return np.full((1, 1), float(token))
        if token in _FUNCTIONS and self._get_variable(token) is None and self._accept_token("("):
            return self._call_function(_FUNCTIONS[token], self._parse_until_parenthesis())
        value = self._look_up_name(token)
        if not self._accept_token("("):
            return value
        return self._count_operations(value[np.ix_(*self._parse_subscripts(value))])

    def _parse_until_parenthesis(self) -> Floats:
        value = self._parse_sum()
        self._expect_token(")")
        return value

    def _look_up_name(self, name: str) -> Floats:
        if (value := self._get_variable(name)) is not None:
            return value
        if name not in _CONSTANTS:
            raise UnsupportedCodeError
        return np.full((1, 1), _CONSTANTS[name])

    def _parse_row_vector(self) -> Floats:
        elements = [self._parse_sum(in_brackets=True)]
        while not self._accept_token("]"):
            self._accept_token(",")
            elements.append(self._parse_sum(in_brackets=True))
        _raise_if_too_large(1, sum(element.size for element in elements))
        return self._count_operations(np.hstack(elements))

    def _parse_subscripts(self, matrix: Floats) -> tuple[Ints, Ints]:
        rows = self._parse_subscript(matrix.shape[0])
        self._expect_token(",")
        columns = self._parse_subscript(matrix.shape[1])
        self._expect_token(")")
        _raise_if_too_large(len(rows), len(columns))
        return rows, columns

    def _parse_subscript(self, length: int) -> Ints:
        """Return the zero-based indices of `:`, `first:last` or a vector."""
        if self._accept_token(":"):
            return np.arange(length)
        self._end_values.append(length)
        numbers = self._parse_sum().ravel(order="F")
        if is_range := bool(self._accept_token(":")):
            numbers = np.append(numbers, self._parse_sum())
        self._end_values.pop()
        is_valid = (numbers >= 1) & (numbers <= length) & (numbers == np.floor(numbers))
        if not is_valid.all():
            raise ValueError(f"the subscript {numbers[~is_valid][0]:g} is outside 1 to {length}")
        indices = numbers.astype(np.int64) - 1
        if is_range and len(indices) != 2:
            raise UnsupportedCodeError
        return np.arange(indices[0], indices[1] + 1) if is_range else indices


def _raise_if_too_large(row_count: int, column_count: int) -> None:
    if row_count * column_count > MAX_ELEMENT_COUNT:
        raise ValueError(f"a value has more than {MAX_ELEMENT_COUNT:,} elements")
