"""Compilation options, raw pointers and bit casts.

Pointers stand in for arrays because they cost no reference count and no test for a negative index.
Every access is inside a range that ISA-6 or TILE-5 has checked.
"""

import hashlib
from collections.abc import Iterable
from ctypes import Structure
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from tepin_spec import config, isa, machine

from ..state import NAN_BITS, Access, Core

Pointer = Any
Record = Any

# Python calls and caches only the functions of a `loop` module, which hold the code of all the others.
compiled = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")
inlined = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy", forceinline=True)


def source_digest(more: Iterable[Path] = ()) -> str:
    """Of all that this package is compiled from, and of the files `more`.

    Numba's cache watches only a function's own file, but its key holds the values of a closure. So each
    cached function closes over this digest.
    """
    here = Path(__file__).parent
    files = [*here.glob("*.py"), here.parent / "state.py", here.parent / "formats.py", *more]
    files += [Path(str(module.__file__)) for module in (config, isa, machine)]
    return hashlib.sha256(b"".join(sorted(file.read_bytes() for file in files))).hexdigest()


def _from_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.inttoptr(args[0], context.get_value_type(signature.return_type))


def _bit_cast(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.bitcast(args[0], context.get_value_type(signature.return_type))


@intrinsic
def pointer(_typing: Any, address: Any, element: Any) -> Any:
    """A host address as a pointer to a numpy scalar type."""
    return types.CPointer(element.instance_type)(types.int64, element), _from_address


@intrinsic
def prefetch(_typing: Any, address: Any) -> Any:
    """Asks the host's cache for the line at a host address. Any address will do: it never faults."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        word = cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, every_level, as_data = word(0), word(3), word(1)
        builder.call(
            function, [builder.inttoptr(args[0], cgutils.voidptr_t), for_reading, every_level, as_data]
        )

    return types.void(types.int64), generate


def record_at(structure: type[Structure]) -> Any:
    """A compiled function from a host address to the record there."""
    record = from_dtype(np.dtype(structure))
    return intrinsic(lambda _typing, address: (record(types.int64), _from_address))


core_at, access_at = record_at(Core), record_at(Access)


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
