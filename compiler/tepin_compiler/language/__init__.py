"""The tile language: kernels are Python functions that run once, at compile time, and leave instructions.

The compiler's kernels import it as `from tepin_compiler import language as tl`, and work on bare tiles.
`tepin.language` is the public part, where the same functions take tensors. `docs/kernels.md` is its manual.
"""

from .codegen import Code, generate
from .control import Variable, blocks, load, range, store, when
from .instructions import barrier, broadcast, column_index, int_to_float, quantize, wait_for
from .operations import (
    absolute,
    add,
    all_gather,
    all_reduce_max,
    all_reduce_sum,
    argmax,
    copy,
    equal,
    exp2,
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
from .registers import SPILL_BYTES
from .scalars import Condition, Int, Scalar, ceil_divide, larger, round_up, smaller
from .system import Mailbox, System
from .tiles import Scales, Tile, Transposed
from .trace import KernelError, Trace, kernel

__all__ = [
    "SPILL_BYTES",
    "Code", "Condition", "Int", "KernelError", "Mailbox", "Scalar", "Scales", "System", "Tile", "Trace",
    "Transposed", "Variable", "absolute", "add", "all_gather", "all_reduce_max", "all_reduce_sum", "argmax",
    "barrier", "blocks", "broadcast", "ceil_divide", "column_index", "copy", "equal", "exp2", "generate",
    "int_to_float", "kernel", "larger", "less", "less_or_equal", "load", "matmul", "maximum", "minimum",
    "multiply", "prefetch", "quantize", "range", "reciprocal", "reduce_max", "reduce_sum", "round_up",
    "rsqrt", "select", "smaller", "store", "subtract", "wait_for", "when",
]  # fmt: skip
