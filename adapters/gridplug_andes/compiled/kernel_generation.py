"""Generates, compiles and caches the numba kernel of a model's equations."""

import ast
import copy
import hashlib
import sys
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np

from gridplug.common.arrays import Floats
from gridplug_andes.code_cache import import_source
from gridplug_andes.compiled.model_equations import MUTABLE_PARAMETERS, ModelEquations, list_names
from gridplug_andes.initialization import evaluate_expression

_POINTER = numba.types.CPointer(numba.float64)
_SIGNATURE = numba.void(numba.int64, _POINTER, _POINTER, _POINTER)
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
_BUILTIN_NAMES = {"Abs", "Indicator", "atan2", "cos", "log", "pi", "sin", "sqrt"}
_TEMPLATE = '''\
"""Generated from the equations of {name}."""

from math import atan2, cos, fabs as Abs, log, pi, sin, sqrt


def evaluate_devices(_count, _parameters, _inputs, _outputs):
    for _device in range(_count):
        _p, _i, _o = _device * {parameter_count}, _device * {input_count}, _device * {output_count}
        if _parameters[_p] == 0.0:
            for _output in range({output_count}):
                _outputs[_o + _output] = 0.0
            continue
{body}
'''


class ModelKernel(NamedTuple):
    """A C function `(device_count, parameters, inputs, outputs)` of row-major arrays."""

    function: Any
    parameters: tuple[str, ...]
    """The expression of constants in each column. Column 0 is the status."""
    constant_list: str
    """A list expression of `parameters`, then the initial values, then the time constants."""

    def evaluate_constants(self, constants: Mapping[str, Floats], device_count: int) -> Floats:
        """Return `constant_list` with one row for each device."""
        with np.errstate(all="ignore"):
            columns = evaluate_expression(self.constant_list, constants)
        values = np.empty((len(columns), device_count))
        for row, column in zip(values, columns, strict=True):
            row[:] = column
        return values.T


class _ConstantHoisting(ast.NodeTransformer):
    """Replaces each largest subexpression of constants with a column of the parameters."""

    def __init__(self, variables: set[str]) -> None:
        self._variables = variables | set(MUTABLE_PARAMETERS)
        self.columns = {"1": 0}

    def visit(self, node: ast.AST) -> ast.AST:
        if not isinstance(node, ast.expr) or isinstance(node, ast.Constant):
            return node
        names = list_names(node) - _BUILTIN_NAMES
        if not names and not isinstance(node, ast.Compare):
            return ast.Constant(float(evaluate_expression(ast.unparse(node), {})))
        is_mutable = isinstance(node, ast.Name) and node.id in MUTABLE_PARAMETERS
        if is_mutable or not names & self._variables:
            column = self.columns.setdefault(ast.unparse(node), len(self.columns))
            return ast.Name(f"_parameters[_p + {column}]")
        if isinstance(node, ast.Call):
            arguments: Any = [self.visit(argument) for argument in node.args]
            if ast.unparse(node.func) == "Indicator":
                return ast.IfExp(arguments[0], ast.Constant(1.0), ast.Constant(0.0))
            return ast.Call(node.func, arguments, [])
        is_division = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div)
        if is_division and not list_names(node.right) & self._variables:  # type: ignore[attr-defined]
            reciprocal = ast.BinOp(ast.Constant(1.0), ast.Div(), node.right)  # type: ignore[attr-defined]
            node = ast.BinOp(node.left, ast.Mult(), reciprocal)  # type: ignore[attr-defined]
        return self.generic_visit(node)


def generate_source(equations: ModelEquations) -> tuple[str, tuple[str, ...]]:
    """Return the Python source of the kernel of `equations`, and its parameter columns."""
    variables = {*equations.inputs, *equations.definitions}
    hoisting = _ConstantHoisting(variables)

    def format_expression(expression: ast.expr) -> str:
        return ast.unparse(hoisting.visit(copy.deepcopy(expression)))

    lines = [f"{name} = _inputs[_i + {index}]" for index, name in enumerate(equations.inputs)]
    lines += [f"{name} = {format_expression(e)}" for name, e in equations.definitions.items()]
    lines += [
        f"_outputs[_o + {index}] = {format_expression(expression)}"
        for index, expression in enumerate(equations.outputs)
    ]
    source = _TEMPLATE.format(
        name=equations.name,
        parameter_count=len(hoisting.columns),
        input_count=len(equations.inputs),
        output_count=len(equations.outputs),
        body="\n".join(" " * 8 + line for line in lines),
    )
    return source, tuple(hoisting.columns)


@cache
def load_kernel(equations: ModelEquations) -> ModelKernel:
    """Return the kernel of `equations`. The disk cache is keyed by the generated source."""
    source, parameters = generate_source(equations)
    digest = hashlib.sha256(source.encode()).hexdigest()[:16]
    module = import_source(f"gridplug_kernel_{equations.name}_{digest}", source)
    sys.modules[module.__name__] = module  # numba resolves a cached function by its module's name
    try:
        function = numba.cfunc(_SIGNATURE, cache=True, **_OPTIONS)(module.evaluate_devices)
    except (OSError, RuntimeError):  # The cache is not writable.
        function = numba.cfunc(_SIGNATURE, **_OPTIONS)(module.evaluate_devices)
    constants = [*parameters, *equations.initial_values, *equations.time_constants.values()]
    return ModelKernel(function, parameters, f"[({'), ('.join(constants)})]")
