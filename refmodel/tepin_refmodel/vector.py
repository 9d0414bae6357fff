"""The vector unit (VU-1 to VU-6)."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from tepin_spec.isa import MX_BLOCK, VectorOp

from . import fp32, mx, special
from .command import Command, Operand
from .fp32 import Words
from .memory import Storage


def _truth(holds: bool) -> int:
    return fp32.ONE if holds else 0


ELEMENTWISE: dict[int, tuple[str, Callable[..., int]]] = {
    VectorOp.VMOV: ("a", lambda a: a),
    VectorOp.VADD: ("ab", fp32.add),
    VectorOp.VSUB: ("ab", fp32.sub),
    VectorOp.VMUL: ("ab", fp32.mul),
    VectorOp.VMIN: ("ab", fp32.minimum),
    VectorOp.VMAX: ("ab", fp32.maximum),
    VectorOp.VLT: ("ab", lambda a, b: _truth(fp32.less(a, b))),
    VectorOp.VLE: ("ab", lambda a, b: _truth(fp32.less(a, b) or fp32.equal(a, b))),
    VectorOp.VEQ: ("ab", lambda a, b: _truth(fp32.equal(a, b))),
    VectorOp.VSEL: ("abc", lambda a, b, c: b if fp32.is_zero(c) else a),
    VectorOp.VITOF: ("a", lambda a: fp32.round_exact(a - 2**32 if a >= 2**31 else a)),
    VectorOp.VIOTA: ("", fp32.round_exact),
    VectorOp.VABS: ("a", lambda a: a & ~fp32.SIGN),
    VectorOp.VEXP2: ("a", special.exp2),
    VectorOp.VRCP: ("a", special.rcp),
    VectorOp.VRSQRT: ("a", special.rsqrt),
}
"""VU-2: each instruction's source slots and its rule. The rule of `viota` takes the column's index."""


def row_sum(row: list[int]) -> int:
    """VU-3."""
    p = [0] * 64
    for c, value in enumerate(row):
        p[c % 64] = fp32.add(p[c % 64], value)
    for h in (32, 16, 8, 4, 2, 1):
        for j in range(h):
            p[j] = fp32.add(p[j], p[j + h])
    return p[0]


def row_max(row: list[int]) -> int:
    """VU-4. Starting from −∞ makes a lone NaN the canonical one."""
    return reduce(fp32.maximum, row, fp32.SIGN | fp32.INFINITY)


def row_argmax(row: list[int]) -> int:
    """VU-5."""
    nans = [column for column, value in enumerate(row) if fp32.is_nan(value)]
    return nans[0] if nans else row.index(row_max(row))


REDUCTIONS: dict[int, Callable[[list[int]], int]] = {
    VectorOp.VREDSUM: row_sum,
    VectorOp.VREDMAX: row_max,
    VectorOp.VARGMAX: row_argmax,
}
QUANTISERS: dict[int, str] = {VectorOp.VQUANT_FLOOR: "floor", VectorOp.VQUANT_CEIL: "ceil"}


def source_slots(op: int) -> str:
    """The names of the slots that an instruction reads."""
    return ELEMENTWISE[op][0] if op in ELEMENTWISE else "a"


def execute(memory: Storage, command: Command) -> None:
    """Runs a command that has passed TILE-5."""
    op, m, n = command.op, command.m, command.n
    if m == 0 or n == 0:
        return
    sources = [getattr(command, slot).read_fp32(memory, m, n) for slot in source_slots(op)]  # VU-1
    if op == VectorOp.VIOTA:
        sources = [np.tile(np.arange(n), (m, 1))]
    if op in ELEMENTWISE:
        command.d.write_fp32(memory, fp32.each(ELEMENTWISE[op][1], *sources))
    elif op in REDUCTIONS:
        command.d.write_fp32(memory, np.array([[REDUCTIONS[op](row)] for row in sources[0].tolist()]))
    else:
        _quantise(memory, command.d, sources[0], QUANTISERS[op])


def _quantise(memory: Storage, d: Operand, words: Words, rule: str) -> None:
    """VU-6. Zeros fill a short last block: they change no scale, and are not written."""
    columns = words.shape[1]
    padded = np.pad(words, ((0, 0), (0, -columns % MX_BLOCK))).astype(np.uint32, order="C")
    scales, codes = mx.quantize(padded.view(np.float32), d.element_name, rule)
    d.write_mx(memory, scales, codes[:, :columns])
