"""Vector instructions (VU-1 to VU-5), a row at a time. Rows are FP32 bits, as signed integers."""

import numpy as np

from tepin_spec.isa import Format, VectorOp

from ..state import INFINITY_BITS, MAGNITUDE_MASK, NAN_BITS, SCRATCH_BYTES, A, B, C, D
from .checks import is_reduction
from .primitives import Pointer, Record, compiled, f32_bits, f32_from_bits, inlined, pointer, result_bits
from .quantiser import quantise_row
from .special import exp2, rcp, rsqrt

ONE_BITS = 0x3F80_0000
PARTIAL_SUMS = 64  # VU-3
ROW_AREA = SCRATCH_BYTES // 4 - 1024  # a row for each slot, apart in the host's cache sets


@inlined
def _is_nan(bits: int) -> bool:
    return bits & MAGNITUDE_MASK > INFINITY_BITS


@inlined
def _rank(bits: int) -> np.int32:
    """An integer that orders values as NUM-3 does. Applied twice, it gives the bits back."""
    return np.int32(bits ^ bits >> 31 & MAGNITUDE_MASK)


@inlined
def _narrow(bits: int) -> int:
    """NUM-4."""
    return NAN_BITS >> 16 if _is_nan(bits) else bits + 0x7FFF + (bits >> 16 & 1) >> 16


@compiled
def _source_row(core: Record, index: int, row: int) -> Pointer:
    """A row of a source (TILE-2, VU-1): where it lies if that is plain FP32, and otherwise a copy."""
    slot, columns = core.slots[index], core.n
    copy = pointer(core.scratch + index * ROW_AREA, np.int32)
    address = core.hbm + slot.address + row * slot.stride
    words, halves = pointer(address, np.int32), pointer(address, np.uint16)
    if not slot.used or (slot.format == Format.IMM and row > 0):
        return copy
    if slot.format == Format.IMM or slot.broadcast:
        bits = slot.address
        if slot.format != Format.IMM:
            bits = np.int64(words[0]) if slot.format == Format.F32 else np.int64(halves[0]) << 16
        for column in range(columns):
            copy[column] = bits
    elif slot.format == Format.BF16:
        for column in range(columns):
            copy[column] = halves[column] << 16
    else:
        return words
    return copy


@compiled
def _element_wise(operation: int, columns: int, a: Pointer, b: Pointer, c: Pointer, out: Pointer) -> None:
    """VU-2. Each operation has a loop of its own, so that LLVM vectorises it."""
    if operation == VectorOp.VMOV:
        for i in range(columns):
            out[i] = a[i]
    elif operation == VectorOp.VADD:
        for i in range(columns):
            out[i] = result_bits(f32_from_bits(a[i]) + f32_from_bits(b[i]))
    elif operation == VectorOp.VSUB:
        for i in range(columns):
            out[i] = result_bits(f32_from_bits(a[i]) - f32_from_bits(b[i]))
    elif operation == VectorOp.VMUL:
        for i in range(columns):
            out[i] = result_bits(f32_from_bits(a[i]) * f32_from_bits(b[i]))
    elif operation == VectorOp.VMIN or operation == VectorOp.VMAX:
        for i in range(columns):
            chosen = a[i] if (_rank(a[i]) < _rank(b[i])) == (operation == VectorOp.VMIN) else b[i]
            out[i] = NAN_BITS if _is_nan(a[i]) | _is_nan(b[i]) else chosen
    elif operation == VectorOp.VLT or operation == VectorOp.VLE or operation == VectorOp.VEQ:
        if_less, if_equal = operation != VectorOp.VEQ, operation != VectorOp.VLT
        for i in range(columns):
            left, right = f32_from_bits(a[i]), f32_from_bits(b[i])
            out[i] = ONE_BITS if if_less & (left < right) | if_equal & (left == right) else 0
    elif operation == VectorOp.VSEL:
        for i in range(columns):
            chosen, other = a[i], b[i]
            out[i] = chosen if c[i] & MAGNITUDE_MASK else other
    elif operation == VectorOp.VITOF:
        for i in range(columns):
            out[i] = f32_bits(np.float32(a[i]))
    elif operation == VectorOp.VABS:
        for i in range(columns):
            out[i] = a[i] & MAGNITUDE_MASK
    elif operation == VectorOp.VIOTA:
        for i in range(columns):
            out[i] = f32_bits(np.float32(np.int32(i)))
    else:
        for i in range(columns):
            x = np.float64(f32_from_bits(a[i]))
            exact = (
                exp2(x) if operation == VectorOp.VEXP2 else rcp(x) if operation == VectorOp.VRCP else rsqrt(x)
            )
            out[i] = result_bits(np.float32(exact))


@inlined
def _sum(a: Pointer, columns: int, partial: Pointer) -> int:
    """VU-3."""
    for j in range(PARTIAL_SUMS):
        partial[j] = 0
    for first in range(0, columns, PARTIAL_SUMS):
        for j in range(min(PARTIAL_SUMS, columns - first)):
            partial[j] += f32_from_bits(a[first + j])
    half = PARTIAL_SUMS // 2
    while half:
        for j in range(half):
            partial[j] += partial[j + half]
        half //= 2
    return result_bits(partial[0])


@inlined
def _rank_with_nan(bits: int) -> np.int32:
    return np.int32(MAGNITUDE_MASK) if _is_nan(bits) else _rank(bits)


@compiled
def _reduce(core: Record, a: Pointer) -> int:
    columns = core.n
    if core.operation == VectorOp.VREDSUM:
        return _sum(a, columns, pointer(core.scratch, np.float32))
    best = _rank_with_nan(a[0])
    for column in range(columns):
        best = max(best, _rank_with_nan(a[column]))
    if core.operation == VectorOp.VREDMAX:  # VU-4
        return NAN_BITS if best == MAGNITUDE_MASK else _rank(best)
    column = 0
    while _rank_with_nan(a[column]) != best:  # VU-5
        column += 1
    return column


@inlined
def run_vector(core: Record) -> None:
    d, operation, columns = core.slots[D], core.operation, core.n
    staging = pointer(core.scratch, np.int32)
    for row in range(core.m):
        if core.abandon:
            return
        a = _source_row(core, np.int64(A), row)
        target = core.hbm + d.address + row * d.stride
        if is_reduction(operation):
            pointer(target, np.int32)[0] = _reduce(core, a)
        elif operation >= VectorOp.VQUANT_FLOOR.value:
            quantise_row(core, row, a, staging)
        else:
            b, c = _source_row(core, np.int64(B), row), _source_row(core, np.int64(C), row)
            out = pointer(target, np.int32) if d.format == Format.F32 else staging
            _element_wise(operation, columns, a, b, c, out)
            if d.format == Format.BF16:
                for column in range(columns):
                    pointer(target, np.uint16)[column] = _narrow(staging[column])
