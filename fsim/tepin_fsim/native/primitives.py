"""Compilation options, raw pointers and bit casts.

Pointers stand in for arrays because they cost no reference count and no test for a negative index.
Every access is inside a range that ISA-6 or TILE-5 has checked.
"""

from typing import Any

import numpy as np
from numba import from_dtype, njit, types
from numba.extending import intrinsic

from ..state import NAN_BITS, Access, Core

Pointer = Any
Record = Any

# Only the functions of `loop` are called from Python and cached; they hold the code of all the others.
compiled = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")
inlined = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy", forceinline=True)

_CORE = from_dtype(np.dtype(Core))
_ACCESS = from_dtype(np.dtype(Access))


def _from_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.inttoptr(args[0], context.get_value_type(signature.return_type))


def _bit_cast(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.bitcast(args[0], context.get_value_type(signature.return_type))


@intrinsic
def pointer(_typing: Any, address: Any, element: Any) -> Any:
    """A host address as a pointer to a numpy scalar type."""
    return types.CPointer(element.instance_type)(types.int64, element), _from_address


@intrinsic
def core_at(_typing: Any, address: Any) -> Any:
    return _CORE(types.int64), _from_address


@intrinsic
def access_at(_typing: Any, address: Any) -> Any:
    return _ACCESS(types.int64), _from_address


@intrinsic
def f32_bits(_typing: Any, value: Any) -> Any:
    return types.int32(types.float32), _bit_cast


@intrinsic
def f32_from_bits(_typing: Any, bits: Any) -> Any:
    return types.float32(types.int32), _bit_cast


@intrinsic
def f64_bits(_typing: Any, value: Any) -> Any:
    return types.int64(types.float64), _bit_cast


@intrinsic
def f64_from_bits(_typing: Any, bits: Any) -> Any:
    return types.float64(types.int64), _bit_cast


@inlined
def power_of_two(exponent: int) -> float:
    return f64_from_bits((exponent + 1023) << 52)


@inlined
def floor_log2(value: float) -> int:
    """Of a non-negative binary64; -1023 for zero."""
    return (f64_bits(value) >> 52) - 1023


@inlined
def result_bits(value: Any) -> Any:
    """A computed FP32 value's bits, with the one NaN of NUM-2."""
    return np.int32(NAN_BITS) if value != value else f32_bits(value)
