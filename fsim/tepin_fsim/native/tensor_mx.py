"""Products in the MX modes (TU-4).

Elements are decoded to binary64 with their scales applied, which is exact. A block's products share one
power of two and span at most 41 bits unless both are FP8 and one is E5M2, so binary64 sums them exactly too.
A NaN scale or element, or an infinite one, is decoded as NaN and so reaches the addend.
"""

import numpy as np

from tepin_spec.isa import MX_BLOCK, Format

from ..formats import ELEMENT_VALUES, SCALE_VALUES
from .primitives import Pointer, Record, compiled, inlined, pointer, prefetch
from .simd import LANES, Vector, convert, exact_multiply_add, load, reinterpret, splat, store, where_less

ROWS_AT_ONCE = 4  # enough independent sums to hide the latency of the host's multiply-add


@inlined
def decode_mx(
    hbm: int,
    slot: Record,
    first_row: int,
    rows: int,
    first_k: int,
    depth: int,
    out: Pointer,
    steps: tuple[int, int],
) -> None:
    """Writes element (r, k) of a part of an operand to `out[r × steps[0] + k × steps[1]]`."""
    row_step, k_step = steps
    element, memory = slot.format, pointer(hbm, np.uint8)
    values = pointer(ELEMENT_VALUES.ctypes.data + 8 * 256 * element, np.float64)
    for block_k in range(0, depth, MX_BLOCK):
        count = min(MX_BLOCK, depth - block_k)
        k = first_k + block_k
        scales = slot.scale_address + k // MX_BLOCK * slot.scale_stride + first_row
        for row in range(rows):
            scale = SCALE_VALUES[memory[scales + row]]
            source = slot.address + (first_row + row) * slot.stride
            target = row * row_step + block_k * k_step
            # The next panel's codes: the host does not foresee this order, and a decode step waits for them.
            prefetch(hbm + source + LANES * slot.stride + (k >> 1 if element == Format.E2M1 else k))
            if element == Format.E2M1:
                for pair in range(count + 1 >> 1):  # an odd row's spare half is decoded, and never summed
                    codes = memory[source + (k >> 1) + pair]
                    out[target + 2 * pair * k_step] = values[codes & 15] * scale
                    out[target + (2 * pair + 1) * k_step] = values[codes >> 4] * scale
            else:
                for index in range(count):
                    out[target + index * k_step] = values[memory[source + k + index]] * scale


@inlined
def _two_sum(left: Vector, right: Vector) -> tuple[Vector, Vector]:
    """The rounded sum, and exactly what the rounding lost (Knuth)."""
    total = left + right
    right_part = total - left
    return total, (left - (total - right_part)) + (right - right_part)


@inlined
def _sticky_sum(left: Vector, right: Vector) -> Vector:
    """The sum rounded to odd, so that rounding it again to FP32 is as rounding the exact sum once."""
    total, error = _two_sum(left, right)
    bits = reinterpret(total, np.int64)
    side = total * error
    bits = where_less(side, 0.0, (bits - 1) | 1, where_less(splat(0.0), side, bits | 1, bits))
    return reinterpret(bits, np.float64)


@inlined
def _accumulate(accumulators: Pointer, row: int, exact: Vector) -> None:
    store(accumulators, row * LANES, load(accumulators, row * LANES) + convert(exact, np.float32))


@inlined
def _block_sums(
    a: Pointer, row: int, last_row: int, pitch: int, panel: Pointer, first_k: int, end_k: int
) -> tuple[Vector, Vector, Vector, Vector]:
    """One block's sums for four rows. Rows past the last repeat it."""
    a0, a1 = row * pitch, min(row + 1, last_row) * pitch
    a2, a3 = min(row + 2, last_row) * pitch, min(row + 3, last_row) * pitch
    sum0 = sum1 = sum2 = sum3 = splat(0.0)
    for k in range(first_k, end_k):
        b = load(panel, k * LANES)
        sum0 = exact_multiply_add(b, a[a0 + k], sum0)
        sum1 = exact_multiply_add(b, a[a1 + k], sum1)
        sum2 = exact_multiply_add(b, a[a2 + k], sum2)
        sum3 = exact_multiply_add(b, a[a3 + k], sum3)
    return sum0, sum1, sum2, sum3


@compiled
def multiply_blocks(
    a: Pointer, rows: int, pitch: int, panel: Pointer, depth: int, accumulators: Pointer
) -> None:
    """An addend for each block."""
    for row in range(0, rows, ROWS_AT_ONCE):
        for k in range(0, depth, MX_BLOCK):
            sums = _block_sums(a, row, rows - 1, pitch, panel, k, min(k + MX_BLOCK, depth))
            _accumulate(accumulators, row, sums[0])
            _accumulate(accumulators, row + 1, sums[1])
            _accumulate(accumulators, row + 2, sums[2])
            _accumulate(accumulators, row + 3, sums[3])


@compiled
def multiply_block_pairs(
    a: Pointer, rows: int, pitch: int, panel: Pointer, depth: int, accumulators: Pointer
) -> None:
    """MXFP4: an addend for each two blocks, whose scales may be far apart."""
    for row in range(0, rows, ROWS_AT_ONCE):
        for k in range(0, depth, 2 * MX_BLOCK):
            first = _block_sums(a, row, rows - 1, pitch, panel, k, min(k + MX_BLOCK, depth))
            second = _block_sums(a, row, rows - 1, pitch, panel, k + MX_BLOCK, min(k + 2 * MX_BLOCK, depth))
            _accumulate(accumulators, row, _sticky_sum(first[0], second[0]))
            _accumulate(accumulators, row + 1, _sticky_sum(first[1], second[1]))
            _accumulate(accumulators, row + 2, _sticky_sum(first[2], second[2]))
            _accumulate(accumulators, row + 3, _sticky_sum(first[3], second[3]))


@compiled
def multiply_wide_blocks(
    a: Pointer, rows: int, pitch: int, panel: Pointer, depth: int, accumulators: Pointer
) -> None:
    """E5M2: a block's sum spans up to 69 bits, so a second binary64 holds what the first one drops."""
    for row in range(rows):
        for first_k in range(0, depth, MX_BLOCK):
            high = low = splat(0.0)
            for k in range(first_k, min(first_k + MX_BLOCK, depth)):
                high, error = _two_sum(high, load(panel, k * LANES) * a[row * pitch + k])
                low = low + error
            _accumulate(accumulators, row, _sticky_sum(high, low))
