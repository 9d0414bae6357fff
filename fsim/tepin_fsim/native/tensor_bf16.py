"""Products in BF16 mode (TU-5, TU-6).

An operand is split into its signed `m`, as a float, and its `e`. An infinity or NaN keeps its own value as
`m`, so the plain sum of a group's `m` products is not finite just when TU-6 applies, and is then its addend.
"""

import numpy as np

from ..state import INFINITY_BITS
from .primitives import Pointer, Record, compiled, inlined, pointer
from .simd import LANES, Vector, convert, integer_max, load, reinterpret, store, where_less

GROUP = 4
ZERO_EXPONENT = -1024  # keeps a zero product from setting E


@compiled
def decode_bf16(
    source: int,
    source_steps: tuple[int, int],
    rows: int,
    depth: int,
    steps: tuple[int, int],
    size: int,
    significands: Pointer,
    exponents: Pointer,
) -> None:
    """Splits `rows` × `depth` elements at a host address into the first `size` entries of two planes.

    Both pairs of steps are in elements, for a row and for k. Zeros fill the last group.
    """
    elements = pointer(source, np.uint16)
    for row in range(rows):
        for k in range(depth):
            exponents[row * steps[0] + k * steps[1]] = elements[row * source_steps[0] + k * source_steps[1]]
        for k in range(depth, depth + -depth % GROUP):
            exponents[row * steps[0] + k * steps[1]] = 0

    for index in range(0, size, LANES):
        bits = load(exponents, index)
        field, fraction = bits >> 7 & 0xFF, bits & 0x7F
        m = where_less(field, 1, fraction, fraction | 0x80)
        signed = reinterpret(convert(m, np.float32), np.int32) | bits >> 15 << 31
        store(significands, index, reinterpret(where_less(field, 0xFF, signed, bits << 16), np.float32))
        store(exponents, index, where_less(m, 1, ZERO_EXPONENT, integer_max(field, 1)))


@inlined
def _term(product: Vector, exponent: Vector, origin: Vector) -> Vector:
    """TU-5's `t_i`. The factor is 2^(12 + e_i − E), or 0 once that is too small for FP32."""
    factor = reinterpret(integer_max(exponent - origin, 0) << 23, np.float32)
    return convert(product * factor, np.int32)


@compiled
def multiply_groups(
    a: Record, rows: int, pitch: int, panel: Record, depth: int, accumulators: Pointer
) -> None:
    """`a` and `panel` are each the two planes of `decode_bf16`."""
    (a_m, a_e), (b_m, b_e) = a, panel
    for row in range(rows):
        accumulator = load(accumulators, row * LANES)
        for k in range(0, depth, GROUP):
            i, j = row * pitch + k, k * LANES
            p0, e0 = load(b_m, j) * a_m[i], load(b_e, j) + a_e[i]
            p1, e1 = load(b_m, j + LANES) * a_m[i + 1], load(b_e, j + LANES) + a_e[i + 1]
            p2, e2 = load(b_m, j + 2 * LANES) * a_m[i + 2], load(b_e, j + 2 * LANES) + a_e[i + 2]
            p3, e3 = load(b_m, j + 3 * LANES) * a_m[i + 3], load(b_e, j + 3 * LANES) + a_e[i + 3]

            largest = integer_max(integer_max(integer_max(e0, e1), integer_max(e2, e3)), 0)
            origin = largest - (127 + 12)
            total = (
                _term(p0, e0, origin) + _term(p1, e1, origin) + _term(p2, e2, origin) + _term(p3, e3, origin)
            )
            unit = reinterpret(convert(largest + (1023 - 280), np.int64) << 52, np.float64)
            addend = convert(convert(total, np.float64) * unit, np.float32)

            special = (p0 + p1) + (p2 + p3)
            field = reinterpret(special, np.int32) & INFINITY_BITS
            accumulator = accumulator + where_less(field, INFINITY_BITS, addend, special)
        store(accumulators, row * LANES, accumulator)
