"""The special functions, on FP32 bit patterns (NUM-9 to NUM-12)."""

import math
from collections.abc import Callable

from .fp32 import INFINITY, NAN, SIGN, UNIT_EXPONENT, is_infinite, is_nan, is_zero, round_exact, units

Samples = tuple[int, ...]


def _samples(g: Callable[[float], float]) -> Samples:
    """NUM-9: S(0) to S(256)."""
    return tuple(round(2**30 * g(j / 256)) for j in range(257))


_EXP2 = _samples(lambda v: 2**v)
_RCP = _samples(lambda v: 1 / (1 + v))
_RSQRT_EVEN = _samples(lambda v: 1 / math.sqrt(1 + v))
_RSQRT_ODD = _samples(lambda v: 1 / math.sqrt(2 + 2 * v))


def _interpolate(samples: Samples, u: int) -> int:
    """NUM-9: Y(g, U)."""
    i, t = divmod(u, 2**19)
    y0, y1, y2 = samples[2 * i : 2 * i + 3]
    c1 = 4 * y1 - 3 * y0 - y2
    c2 = 2 * (y0 - 2 * y1 + y2)
    return y0 + (((c1 + ((c2 * t) >> 19)) * t) >> 19)


def _normalise(x: int) -> tuple[int, int]:
    """The e and U for which |x| = 2^e × (1 + U / 2^26)."""
    magnitude = abs(units(x))
    leading_place = magnitude.bit_length() - 1
    return leading_place + UNIT_EXPONENT, ((magnitude << 26) >> leading_place) - 2**26


def exp2(x: int) -> int:
    """NUM-10."""
    if is_nan(x):
        return NAN
    fixed = (units(x) << 26) >> -UNIT_EXPONENT  # X. An infinity counts as ±2^128.
    n, u = divmod(fixed, 2**26)
    if n >= 128:
        return INFINITY
    if n < -160:
        return 0
    return round_exact(_interpolate(_EXP2, u), n - 30)


def rcp(x: int) -> int:
    """NUM-11."""
    if is_nan(x):
        return NAN
    sign = x & SIGN
    if is_zero(x):
        return sign | INFINITY
    if is_infinite(x):
        return sign
    e, u = _normalise(x)
    return sign | round_exact(_interpolate(_RCP, u), -e - 30)


def rsqrt(x: int) -> int:
    """NUM-12."""
    if is_zero(x):
        return x | INFINITY
    if is_nan(x) or x & SIGN:
        return NAN
    if is_infinite(x):
        return 0
    e, u = _normalise(x)
    return round_exact(_interpolate(_RSQRT_ODD if e % 2 else _RSQRT_EVEN, u), -(e // 2) - 30)
