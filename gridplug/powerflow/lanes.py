"""A SIMD vector type for numba, with which one kernel solves several power flows at once.

A kernel that uses only arithmetic, comparisons and the functions of this module compiles both for
floats and for `Lanes`. A scalar operand is broadcast to all lanes.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_cast,
    models,
    register_jitable,
    register_model,
)

from gridplug.common.arrays import Floats

LANE_COUNT = 4
_ALIGNMENT_BYTES = 64

Value = Any
"""A float or `Lanes` of floats."""
Mask = Any
"""A bool or `Lanes` of bools."""

compile_subroutine = register_jitable(_nrt=False, error_model="numpy", fastmath={"contract"})
"""For functions that only kernels call. They may not allocate."""


class Lanes(types.Type):
    """`LANE_COUNT` values of the type `scalar`."""

    def __init__(self, scalar: types.Type) -> None:
        self.scalar = scalar
        super().__init__(f"Lanes({scalar} x {LANE_COUNT})")

    def can_convert_from(self, context: Any, other: types.Type) -> Any:
        return Conversion.safe if types.unliteral(other) == self.scalar else None


_FLOAT_LANES, _BOOL_LANES = Lanes(types.float64), Lanes(types.boolean)
_LANE_TYPES = {types.float64: _FLOAT_LANES, types.boolean: _BOOL_LANES}


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.scalar).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, LANE_COUNT))


@lower_cast(types.Float, Lanes)
@lower_cast(types.Boolean, Lanes)
def _broadcast_scalar(context: Any, builder: Any, _: Any, lanes: Lanes, value: Any) -> Any:
    vector = context.get_value_type(lanes)(ir.Undefined)
    for lane in range(LANE_COUNT):
        vector = builder.insert_element(vector, value, cgutils.int32_t(lane))
    return vector


def _define_operation(function: Any, scalar_signature: Any, emit_code: Callable[..., Any]) -> None:
    """Extend `function` to `Lanes`. `emit_code(builder, *operands)` returns its LLVM value."""
    result, *operands = (
        _LANE_TYPES[t] for t in (scalar_signature.return_type, *scalar_signature.args)
    )
    is_new = function in (select_lanes, has_any_lane)

    @infer_global(function)
    class Template(AbstractTemplate):
        def generic(self, arguments: tuple[types.Type, ...], _: Any) -> Any:
            if any(isinstance(argument, Lanes) for argument in arguments):
                return signature(types.boolean if function is has_any_lane else result, *operands)
            return scalar_signature if is_new else None

    for argument_types in [operands, scalar_signature.args][: 1 + is_new]:
        lower_builtin(function, *argument_types)(lambda _, builder, __, x: emit_code(builder, *x))


def select_lanes(mask: Mask, if_true: Value, if_false: Value) -> Value:
    """Return `if_true` in the lanes of `mask`, and `if_false` in the others."""
    return if_true if mask else if_false


def has_any_lane(mask: Mask) -> bool:
    """Return whether `mask` is true in at least one lane."""
    return bool(mask)


def _emit_any(builder: Any, mask: Any) -> Any:
    if not isinstance(mask.type, ir.VectorType):
        return mask
    return cgutils.is_true(builder, builder.bitcast(mask, ir.IntType(LANE_COUNT)))


def _emit_call(name: str) -> Callable[..., Any]:
    def emit_code(builder: Any, x: Any) -> Any:
        function_type, full_name = ir.FunctionType(x.type, [x.type]), f"{name}.v{LANE_COUNT}f64"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, full_name), [x]
        )

    return emit_code


def _emit_method(name: str, *prefix: str, **options: Any) -> Callable[..., Any]:
    return lambda builder, *operands: getattr(builder, name)(*prefix, *operands, **options)


def _emit_extremum(symbol: str) -> Callable[..., Any]:
    return lambda builder, x, y: builder.select(builder.fcmp_ordered(symbol, y, x), y, x)


def _define_operations() -> None:
    real, boolean = types.float64, types.boolean
    for name, method in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
        emit_code = _emit_method(method, flags=("contract",))
        for variant in (name, f"i{name}"):
            _define_operation(getattr(operator, variant), real(real, real), emit_code)
    for name, symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
        emit_code = _emit_method("fcmp_ordered", symbol)
        _define_operation(getattr(operator, name), boolean(real, real), emit_code)
    for method, variants in {"and_": ("and_", "iand"), "or_": ("or_", "ior")}.items():
        for name in variants:
            _define_operation(
                getattr(operator, name), boolean(boolean, boolean), _emit_method(method)
            )
    _define_operation(
        operator.invert, boolean(boolean), lambda b, x: b.xor(x, x.type([1] * LANE_COUNT))
    )
    _define_operation(operator.neg, real(real), _emit_method("fneg"))
    _define_operation(abs, real(real), _emit_call("llvm.fabs"))
    _define_operation(math.sqrt, real(real), _emit_call("llvm.sqrt"))
    _define_operation(min, real(real, real), _emit_extremum("<"))
    _define_operation(max, real(real, real), _emit_extremum(">"))
    _define_operation(select_lanes, real(boolean, real, real), _emit_method("select"))
    _define_operation(has_any_lane, boolean(boolean), _emit_any)


_define_operations()


def _define_lane_view(_: Any, table: types.Array) -> Any:
    if (table.ndim, table.layout, table.dtype) != (3, "C", types.float64):
        return None
    view_type = types.Array(_FLOAT_LANES, 2, "C", aligned=False)

    def emit_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        source = context.make_array(table)(context, builder, arguments[0])
        view = context.make_array(view_type)(context, builder)
        context.populate_array(
            view,
            data=builder.bitcast(source.data, view.data.type),
            shape=cgutils.unpack_tuple(builder, source.shape)[:2],
            strides=cgutils.unpack_tuple(builder, source.strides)[:2],
            itemsize=8 * LANE_COUNT,
            meminfo=None,
        )
        return view._getvalue()

    return view_type(table), emit_code


view_lanes: Any = intrinsic(_define_lane_view)
"""In a kernel, returns an array from `allocate_lanes` as a (rows, columns) array of `Lanes`."""


def allocate_lanes(row_count: int, column_count: int) -> Floats:
    """Return zeros of shape (`row_count`, `column_count`, `LANE_COUNT`), cache-line aligned."""
    size = row_count * column_count * LANE_COUNT
    buffer = np.zeros(size + _ALIGNMENT_BYTES // 8)
    start = -buffer.ctypes.data % _ALIGNMENT_BYTES // 8
    return buffer[start : start + size].reshape(row_count, column_count, LANE_COUNT)
