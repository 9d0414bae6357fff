"""The tile language: kernels are Python functions that run once, at compile time, and leave instructions.

Import it as `from tepin_compiler import language as tl`. `docs/compiler.md` is its manual.
"""

from .codegen import Code, generate
from .control import Variable, load, range, store, when, while_
from .instructions import (
    Source,
    add,
    all_gather,
    all_reduce_max,
    all_reduce_sum,
    argmax,
    barrier,
    broadcast,
    column_index,
    copy,
    equal,
    exp2,
    int_to_float,
    less,
    less_or_equal,
    matmul,
    maximum,
    minimum,
    multiply,
    prefetch,
    quantize,
    reciprocal,
    reduce_max,
    reduce_sum,
    rsqrt,
    select,
    subtract,
    wait_for,
)
from .registers import SPILL_BYTES
from .scalars import Condition, Int, Scalar, ceil_divide, larger, round_up, slice_index, smaller
from .tiles import Scales, Tile, Transposed
from .trace import KernelError, Trace, kernel

__all__ = [
    "SPILL_BYTES",
    "Code", "Condition", "Int", "KernelError", "Scalar", "Scales", "Source", "Tile", "Trace", "Transposed",
    "Variable", "add", "all_gather", "all_reduce_max", "all_reduce_sum", "argmax", "barrier", "broadcast",
    "ceil_divide", "column_index", "copy", "equal", "exp2", "generate", "int_to_float", "kernel", "larger",
    "less", "less_or_equal", "load", "matmul", "maximum", "minimum", "multiply", "prefetch", "quantize",
    "range", "reciprocal", "reduce_max", "reduce_sum", "round_up", "rsqrt", "select", "slice_index",
    "smaller", "store", "subtract", "wait_for", "when", "while_",
]  # fmt: skip
