"""Eight-lane vectors for Numba, as portable LLVM IR.

Numba widens 32-bit integers to 64 and LLVM does not vectorise across an outer loop, so the matrix kernels
name their vectors. Every floating-point operation is plain IEEE 754, with no fast-math flag.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 8
Vector = Any
_I32 = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        self.is_float = isinstance(element, types.Float)
        super().__init__(name=f"{element}x{LANES}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


def _splat(context: Any, builder: Any, value: Any, source: Any, vector: VectorType) -> Any:
    """`value` as a vector: itself if it is one, and otherwise the scalar in every lane."""
    if source == vector:
        return value
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, source, vector.element), _I32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_I32, LANES), None))


def _lanewise(emit: Any) -> Any:
    """An operation on a vector and a vector or scalar, from `emit(builder, is_float, left, right)`."""

    @intrinsic
    def operation(_typing: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            return emit(builder, left.is_float, args[0], _splat(context, builder, args[1], right, left))

        return left(left, right), generate

    return operation


def _define_operator(symbol: Any, on_integers: str = "", on_floats: str = "") -> None:
    operation = _lanewise(
        lambda builder, is_float, x, y: getattr(builder, on_floats if is_float else on_integers)(x, y)
    )

    @overload(symbol, jit_options={"forceinline": True, "no_cfunc_wrapper": True})
    def _on_vectors(left, right):  # type: ignore[no-untyped-def]  # Numba wants the lambda's own signature
        return (lambda left, right: operation(left, right)) if isinstance(left, VectorType) else None


_define_operator(operator.add, "add", "fadd")
_define_operator(operator.sub, "sub", "fsub")
_define_operator(operator.mul, on_floats="fmul")
_define_operator(operator.truediv, on_floats="fdiv")
_define_operator(operator.or_, "or_")

# Of floats. With a NaN it gives the second.
maximum = _lanewise(lambda builder, _, x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y))


@intrinsic
def splat(_typing: Any, value: Any) -> Any:
    vector = VectorType(value)
    return vector(value), lambda context, builder, _, args: _splat(context, builder, args[0], value, vector)


@intrinsic
def load(_typing: Any, source: Any, index: Any) -> Any:
    vector = VectorType(source.dtype)

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        lanes = context.get_value_type(vector).as_pointer()
        return builder.load(builder.bitcast(builder.gep(args[0], [args[1]]), lanes), align=1)

    return vector(source, types.int64), generate


@intrinsic
def store(_typing: Any, target: Any, index: Any, value: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        address = builder.bitcast(builder.gep(args[0], [args[1]]), args[2].type.as_pointer())
        builder.store(args[2], address, align=1)

    return types.void(target, types.int64, VectorType(target.dtype)), generate


@intrinsic
def convert(_typing: Any, value: Any, element: Any) -> Any:
    """To a float, rounding to nearest; to an integer, from a float, truncating."""
    result = VectorType(element.instance_type)
    if value.is_float and result.is_float:
        name = "fpext" if result.element.bitwidth > value.element.bitwidth else "fptrunc"
    else:
        name = "fptosi" if value.is_float else "sitofp"

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return args[0] if result == value else getattr(builder, name)(args[0], context.get_value_type(result))

    return result(value, element), generate


@intrinsic
def reinterpret(_typing: Any, value: Any, element: Any) -> Any:
    result = VectorType(element.instance_type)

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(value, element), generate


@intrinsic
def where_less(_typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """`then` where `left < right` as floats, so not with a NaN. `right` and `then` may be scalars."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        less = builder.fcmp_ordered("<", args[0], _splat(context, builder, args[1], right, left))
        return builder.select(less, _splat(context, builder, args[2], then, otherwise), args[3])

    return otherwise(left, right, then, otherwise), generate


@intrinsic
def exact_multiply_add(_typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """`left * right + addend` with a scalar `right`. The host may fuse it, so the product must be exact."""
    vector = VectorType(types.float64)

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        lanes = context.get_value_type(vector)
        function = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(lanes, [lanes] * 3), f"llvm.fmuladd.v{LANES}f64"
        )
        return builder.call(function, [args[0], _splat(context, builder, args[1], right, vector), args[2]])

    return vector(vector, right, vector), generate
