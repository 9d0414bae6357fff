"""Tensor and vector instructions, and the network's reductions."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from tepin_spec.isa import TensorOp, Unit, VectorOp

from ..state import A, B, Core, D
from .numbers import quantise
from .operands import DecodedCache, Operands

# Operands are taken a band of rows at a time, which bounds their FP32 copies and keeps them in cache.
_BAND_ELEMENTS = 1 << 19
# A sum starts from +0, so a product of -0 gives +0.
_ZERO = torch.zeros(())

_VECTOR_OPERATORS: dict[int, Callable[..., Tensor]] = {
    VectorOp.VMOV: torch.clone,
    VectorOp.VADD: torch.add,
    VectorOp.VSUB: torch.sub,
    VectorOp.VMUL: torch.mul,
    VectorOp.VMIN: torch.minimum,
    VectorOp.VMAX: torch.maximum,
    VectorOp.VLT: lambda a, b: (a < b).float(),
    VectorOp.VLE: lambda a, b: (a <= b).float(),
    VectorOp.VEQ: lambda a, b: (a == b).float(),
    VectorOp.VSEL: lambda a, b, c: torch.where(c == 0, b, a),
    VectorOp.VITOF: lambda a: a.view(torch.int32).float(),
    VectorOp.VABS: torch.abs,
    VectorOp.VEXP2: torch.exp2,
    VectorOp.VRCP: torch.reciprocal,
    VectorOp.VRSQRT: torch.rsqrt,
    VectorOp.VREDSUM: lambda a: a.sum(1, keepdim=True),
    VectorOp.VREDMAX: lambda a: a.amax(1, keepdim=True),
    VectorOp.VARGMAX: lambda a: a.argmax(1, keepdim=True).int().view(torch.float32),
}


def _bands(rows: int, columns: int) -> Iterable[range]:
    if 0 < rows * columns <= _BAND_ELEMENTS:
        return (range(rows),)
    step = max(1, _BAND_ELEMENTS // max(1, columns))
    return (range(first, min(first + step, rows)) for first in range(0, rows, step))


def _columns(matrix: Tensor, band: range) -> Tensor:
    return matrix if len(band) == matrix.shape[1] else matrix[:, band.start : band.stop]


def _multiply(core: Core, operands: Operands) -> None:
    d, a, b = core.slots[D], core.slots[A], core.slots[B]
    accumulates = core.operation in (TensorOp.MMA_NT, TensorOp.MMA_NN)
    b_is_k_by_n = core.operation in (TensorOp.MM_NN, TensorOp.MMA_NN)
    for rows in _bands(core.m, core.k):
        out = operands.view(d, rows)
        if core.k == 0:
            if not accumulates:
                out.zero_()
            continue
        left = operands.read(a, rows)
        for band in _bands(b.rows, b.columns):
            right = operands.read(b, band)
            if b_is_k_by_n:
                product = _columns(left, band).mm(right)
                torch.add(out if accumulates or band.start else _ZERO, product, out=out)
            else:
                part = _columns(out, band)
                torch.add(part if accumulates else _ZERO, linear(left, right), out=part)


def _apply(core: Core, operands: Operands) -> None:
    operation, d = core.operation, core.slots[D]
    for rows in _bands(core.m, core.n):
        sources = [operands.read(slot, rows) for slot in core.slots[A:] if slot.used]
        if operation in _VECTOR_OPERATORS:
            operands.write(d, rows, _VECTOR_OPERATORS[operation](*sources))
        elif operation == VectorOp.VIOTA:
            operands.write(d, rows, torch.arange(core.n, dtype=torch.float32))
        else:
            results = quantise(sources[0], d.format, ceil=operation == VectorOp.VQUANT_CEIL)
            operands.write_mx(d, rows, *results)


class TorchUnits:
    """Computes in FP32, with PyTorch's own order of sums, NaN bits and signs of zero."""

    def __init__(self, memories: Sequence[np.ndarray]) -> None:
        cache = DecodedCache()
        with torch.inference_mode():
            self._operands = [Operands(hbm, cache) for hbm in memories]

    def compute(self, core: Core) -> None:
        """Does the checked tensor or vector instruction at the core's PC, whose M and N are not 0."""
        execute = _multiply if core.unit == Unit.TENSOR else _apply
        if torch.is_inference_mode_enabled():
            execute(core, self._operands[core.index])
        else:
            with torch.inference_mode():
                execute(core, self._operands[core.index])

    @staticmethod
    def running() -> AbstractContextManager[object]:
        """Within this, `compute` need not enter PyTorch's inference mode for each instruction."""
        return torch.inference_mode()

    @staticmethod
    def reduce(values: np.ndarray, sums: bool) -> np.ndarray:
        members = torch.from_numpy(values)
        return (members.sum((0, 1)) if sums else members.amax((0, 1))).numpy()
