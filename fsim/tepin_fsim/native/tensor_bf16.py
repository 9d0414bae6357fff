"""Products in BF16 mode (TU-5, TU-6).

An operand is held as its value and its *power*, 2^(e − 127), which is 0 for a zero. A group's largest product
of powers is then 2^(E − 254), and `t_i` is the product of the values in units of 2^(E − 280), truncated.
That is exact in binary64, and also in FP32, which is faster, while no product nears the ends of its range.
"""

from typing import Any

import numpy as np

from ..state import INFINITY_BITS, MAGNITUDE_MASK
from .primitives import Pointer, compiled, f32_from_bits, inlined, pointer
from .simd import LANES, Vector, convert, load, maximum, splat, store, where_less

Planes = tuple[int, int]  # the host addresses of the values and of the powers, both in FP32

GROUP = 4
UNIT = 2.0**-26  # as a share of the largest product of powers
LEAST_POWER_BITS = 1 << 23
# Between these products of powers, every product, unit and addend is normal in FP32.
LEAST_IN_FP32, MOST_IN_FP32 = 2.0**-100, 2.0**100
LEAST_OF_ALL = 2.0**-252


@compiled
def decode_bf16(
    source: int,
    source_steps: tuple[int, int],
    shape: tuple[int, int],
    out: Planes,
    steps: tuple[int, int],
    padded: tuple[int, int],
) -> tuple[float, float]:
    """Decodes a matrix at a host address, pads it with zeros, and gives bounds on its powers other than 0.

    Shapes and steps are in elements, for the rows and for k. An infinity or NaN has an infinite power.
    """
    elements = pointer(source, np.uint16)
    values, powers = pointer(out[0], np.int32), pointer(out[1], np.int32)
    for row in range(padded[0]):
        depth = shape[1] if row < shape[0] else 0
        for k in range(depth):
            bits = elements[row * source_steps[0] + k * source_steps[1]]
            values[row * steps[0] + k * steps[1]] = bits << 16
        for k in range(depth, padded[1]):
            values[row * steps[0] + k * steps[1]] = 0

    least, most = np.int32(INFINITY_BITS), np.int32(0)
    for index in range(padded[0] * padded[1]):
        is_zero = values[index] & MAGNITUDE_MASK == 0
        power = max(np.int32(values[index] & INFINITY_BITS), np.int32(LEAST_POWER_BITS))
        powers[index] = 0 if is_zero else power
        least = min(least, np.int32(INFINITY_BITS) if is_zero else power)
        most = max(most, power)
    return np.float64(f32_from_bits(least)), np.float64(f32_from_bits(most))


@inlined
def _products(a: Pointer, i: int, panel: Pointer, k: int, kind: Any) -> tuple[Vector, Vector, Vector, Vector]:
    """Of a group's elements in one plane, in the type `kind`."""
    return (
        convert(load(panel, k * LANES), kind) * a[i],
        convert(load(panel, (k + 1) * LANES), kind) * a[i + 1],
        convert(load(panel, (k + 2) * LANES), kind) * a[i + 2],
        convert(load(panel, (k + 3) * LANES), kind) * a[i + 3],
    )


@inlined
def _addend(a: Planes, i: int, panel: Planes, k: int, kind: Any, least: float) -> tuple[Vector, Vector]:
    """TU-5's addend, and the plain sum of the products. `least` gives a group of zeros a unit."""
    p0, p1, p2, p3 = _products(pointer(a[0], np.float32), i, pointer(panel[0], np.float32), k, kind)
    e0, e1, e2, e3 = _products(pointer(a[1], np.float32), i, pointer(panel[1], np.float32), k, kind)
    unit = maximum(maximum(maximum(e0, e1), maximum(e2, e3)), least) * UNIT
    inverse = splat(kind(1)) / unit
    total = convert(p0 * inverse, np.int32) + convert(p1 * inverse, np.int32)
    total = total + convert(p2 * inverse, np.int32) + convert(p3 * inverse, np.int32)
    return convert(total, kind) * unit, (p0 + p1) + (p2 + p3)


@inlined
def fits_fp32(a: tuple[float, float], b: tuple[float, float]) -> bool:
    """From the bounds that `decode_bf16` gave for each operand."""
    return a[0] * b[0] >= LEAST_IN_FP32 and a[1] * b[1] <= MOST_IN_FP32


@compiled
def multiply_groups(
    a: Planes, rows: int, pitch: int, panel: Planes, depth: int, accumulators: Pointer
) -> None:
    """For operands of which `fits_fp32` holds."""
    for row in range(rows):
        accumulator = load(accumulators, row * LANES)
        for k in range(0, depth, GROUP):
            addend, _ = _addend(a, row * pitch + k, panel, k, np.float32, LEAST_IN_FP32)
            accumulator = accumulator + addend
        store(accumulators, row * LANES, accumulator)


@compiled
def multiply_wide_groups(
    a: Planes, rows: int, pitch: int, panel: Planes, depth: int, accumulators: Pointer
) -> None:
    """For any operands. The plain sum is not finite just when TU-6 applies, and is then the addend."""
    for row in range(rows):
        accumulator = load(accumulators, row * LANES)
        for k in range(0, depth, GROUP):
            addend, plain = _addend(a, row * pitch + k, panel, k, np.float64, LEAST_OF_ALL)
            accumulator = accumulator + convert(where_less(plain * 0, 1, addend, plain), np.float32)
        store(accumulators, row * LANES, accumulator)
