"""FP32 and BF16 arithmetic on bit patterns, in exact integers (NUM-1 to NUM-4).

Every finite FP32 value is a whole number of 2^-149, so a rule is its exact result and then one rounding.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

Words = NDArray[np.uint32]

SIGN = 0x8000_0000
INFINITY = 0x7F80_0000
NAN = 0x7FC0_0000
ONE = 0x3F80_0000
BF16_NAN = 0x7FC0
UNIT_EXPONENT = -149
FRACTION_BITS = 23


def each(rule: Callable[..., int], *operands: ArrayLike) -> Words:
    """Applies a rule to every element, giving it Python integers, which do not overflow."""
    return np.asarray(np.frompyfunc(rule, len(operands), 1)(*operands)).astype(np.uint32)


def is_nan(word: int) -> bool:
    return word & ~SIGN > INFINITY


def is_infinite(word: int) -> bool:
    return word & ~SIGN == INFINITY


def is_zero(word: int) -> bool:
    return word & ~SIGN == 0


def units(word: int) -> int:
    """The value as a count of 2^-149. Infinity comes out as 2^128, which keeps it in order."""
    field, fraction = divmod(word & ~SIGN, 1 << FRACTION_BITS)
    magnitude = fraction if field == 0 else (fraction + (1 << FRACTION_BITS)) << (field - 1)
    return -magnitude if word & SIGN else magnitude


def _shift_to_nearest_even(magnitude: int, places: int) -> int:
    """The integer nearest to magnitude / 2^places, with ties to even."""
    if places <= 0:
        return magnitude << -places
    kept, dropped = divmod(magnitude, 1 << places)
    half = 1 << (places - 1)
    return kept + (dropped > half or (dropped == half and kept % 2 == 1))


def round_exact(integer: int, exponent: int = 0) -> int:
    """NUM-1: round(integer × 2^exponent). An exact zero gives +0."""
    if integer == 0:
        return 0
    magnitude = abs(integer)
    leading_place = magnitude.bit_length() - 1 + exponent
    last_place = max(leading_place - FRACTION_BITS, UNIT_EXPONENT)
    significand = _shift_to_nearest_even(magnitude, last_place - exponent)
    # The significand's leading one, and any carry out of it, count in the exponent field.
    word = ((last_place - UNIT_EXPONENT) << FRACTION_BITS) + significand
    return (SIGN if integer < 0 else 0) | min(word, INFINITY)


def add(a: int, b: int) -> int:
    """NUM-2."""
    if is_nan(a) or is_nan(b) or (is_infinite(a) and b == a ^ SIGN):
        return NAN
    if is_infinite(a):
        return a
    if is_infinite(b):
        return b
    if a == b == SIGN:
        return SIGN
    return round_exact(units(a) + units(b), UNIT_EXPONENT)


def sub(a: int, b: int) -> int:
    """NUM-2."""
    return add(a, b ^ SIGN)


def mul(a: int, b: int) -> int:
    """NUM-2."""
    if is_nan(a) or is_nan(b):
        return NAN
    sign = (a ^ b) & SIGN
    if is_infinite(a) or is_infinite(b):
        return NAN if is_zero(a) or is_zero(b) else sign | INFINITY
    return sign | round_exact(abs(units(a) * units(b)), 2 * UNIT_EXPONENT)


def order(word: int) -> tuple[int, bool]:
    """NUM-3: a key that sorts values that are not NaN, with −0 before +0."""
    return units(word), word & SIGN == 0


def minimum(a: int, b: int) -> int:
    """NUM-3."""
    return NAN if is_nan(a) or is_nan(b) else min(a, b, key=order)


def maximum(a: int, b: int) -> int:
    """NUM-3."""
    return NAN if is_nan(a) or is_nan(b) else max(a, b, key=order)


def less(a: int, b: int) -> bool:
    """NUM-3."""
    return not is_nan(a) and not is_nan(b) and units(a) < units(b)


def equal(a: int, b: int) -> bool:
    """NUM-3."""
    return not is_nan(a) and not is_nan(b) and units(a) == units(b)


def widen(half: int) -> int:
    """NUM-4: BF16 to FP32."""
    return half << 16


def narrow(word: int) -> int:
    """NUM-4: FP32 to BF16. A carry out of the fraction raises the exponent, as far as infinity."""
    if is_nan(word):
        return BF16_NAN
    return (word & SIGN) >> 16 | _shift_to_nearest_even(word & ~SIGN, 16)
