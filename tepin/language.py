"""The kernel language: `from tepin import language as tl`. `docs/kernels.md` describes every name here.

It is the public part of the language that the compiler's own kernels are written in. Only `check` and the
backend `fsim-torch` need PyTorch.
"""

from functools import partial as _partial
from typing import TYPE_CHECKING

from tepin_compiler.language.control import blocks, range, when
from tepin_compiler.language.layouts import Blocked, ColumnMajor, Linear, RowMajor, Swizzled
from tepin_compiler.language.operations import (
    absolute,
    add,
    all_gather,
    all_reduce_max,
    all_reduce_sum,
    arange,
    argmax,
    copy,
    divide,
    dot,
    equal,
    exp2,
    full,
    less,
    less_or_equal,
    matmul,
    maximum,
    minimum,
    multiply,
    prefetch,
    reciprocal,
    reduce_max,
    reduce_sum,
    rsqrt,
    select,
    subtract,
)
from tepin_compiler.language.placements import Local, Partial, Replicated, Sharded
from tepin_compiler.language.refusals import refuse_name as _refuse_name
from tepin_compiler.language.scalars import larger, smaller
from tepin_compiler.language.tensors import DType as _DType
from tepin_compiler.language.tensors import Tensor, empty
from tepin_compiler.language.trace import KernelError, kernel
from tepin_compiler.language.workspace import chip

from .api.kernel_check import Mismatch, check
from .api.kernels import Result, run

f32, bf16, mxfp8, mxfp4, i32 = _DType.f32, _DType.bf16, _DType.mxfp8, _DType.mxfp4, _DType.i32

__all__ = [
    "Blocked", "ColumnMajor", "KernelError", "Linear", "Local", "Mismatch", "Partial", "Replicated", "Result",
    "RowMajor", "Sharded", "Swizzled", "Tensor", "absolute", "add", "all_gather", "all_reduce_max",
    "all_reduce_sum", "arange", "argmax", "bf16", "blocks", "check", "chip", "copy", "divide", "dot", "empty",
    "equal", "exp2", "f32", "full", "i32", "kernel", "larger", "less", "less_or_equal", "matmul", "maximum",
    "minimum", "multiply", "mxfp4", "mxfp8", "prefetch", "range", "reciprocal", "reduce_max", "reduce_sum",
    "rsqrt", "run", "select", "smaller", "subtract", "when",
]  # fmt: skip

if not TYPE_CHECKING:  # a type checker would take any name for present
    __getattr__ = _partial(_refuse_name, "the kernel language", __all__)
