"""The MX quantiser (NUM-8, VU-6)."""

import numpy as np

from tepin_spec.isa import MX_BLOCK, Format, VectorOp

from ..formats import BIAS, EMAX, FRACTION_BITS, LARGEST, LARGEST_CODE, NAN_SCALE, SCALE_BIAS, SIGN_BIT
from ..state import INFINITY_BITS, MAGNITUDE_MASK, D
from .primitives import Pointer, Record, compiled, f32_from_bits, floor_log2, inlined, pointer, power_of_two


@inlined
def _magnitude(bits: int) -> float:
    return np.float64(f32_from_bits(np.int32(bits & MAGNITUDE_MASK)))


@inlined
def _scale_exponent(largest: float, element: int, ceil: bool) -> int:
    exponent = floor_log2(largest) - EMAX[element]
    if largest == 0:
        return -SCALE_BIAS
    if ceil and largest * power_of_two(-exponent) > LARGEST[element]:
        exponent += 1
    return max(exponent, -SCALE_BIAS)


@inlined
def _code(bits: int, inverse_scale: float, element: int) -> int:
    """Codes count up in steps of one unit in the last place, so a carry moves into the next exponent."""
    value, smallest, precision = _magnitude(bits) * inverse_scale, 1 - BIAS[element], FRACTION_BITS[element]
    exponent = max(floor_log2(value), smallest)
    steps = np.int64(np.rint(value * power_of_two(precision - exponent)))
    code = min((exponent - smallest << precision) + steps, LARGEST_CODE[element])
    return code | bits >> 31 & SIGN_BIT[element]


@compiled
def quantise_row(core: Record, row: int, values: Pointer, codes: Pointer) -> None:
    """Writes one row of `d` and its scales, from FP32 bits. `codes` is working space."""
    d, memory, columns = core.slots[D], pointer(core.hbm, np.uint8), core.n
    element, ceil = d.format, core.operation == VectorOp.VQUANT_CEIL
    for first in range(0, columns, MX_BLOCK):
        end = min(first + MX_BLOCK, columns)
        largest = 0
        for column in range(first, end):
            largest = max(largest, values[column] & MAGNITUDE_MASK)
        finite = largest < INFINITY_BITS
        exponent = _scale_exponent(_magnitude(largest), element, ceil) if finite else NAN_SCALE - SCALE_BIAS
        memory[d.scale_address + first // MX_BLOCK * d.scale_stride + row] = exponent + SCALE_BIAS
        inverse_scale = power_of_two(-exponent)
        for column in range(first, end):
            codes[column] = _code(np.int64(values[column]), inverse_scale, element) if finite else 0

    target = d.address + row * d.stride
    if element == Format.E2M1:
        codes[columns] = 0
        for pair in range(columns + 1 >> 1):
            memory[target + pair] = codes[2 * pair] | codes[2 * pair + 1] << 4
    else:
        for column in range(columns):
            memory[target + column] = codes[column]
