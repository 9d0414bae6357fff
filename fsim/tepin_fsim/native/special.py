"""The special functions (NUM-9 to NUM-12). Each gives a binary64 that is still to be rounded to FP32."""

import math

import numpy as np

from .primitives import f64_bits, floor_log2, inlined, power_of_two

FRACTION_MASK = (1 << 26) - 1
EXP2, RCP, RSQRT_EVEN, RSQRT_ODD = range(4)


def _samples() -> np.ndarray:
    v = np.arange(257) / 256
    curves = [np.exp2(v), 1 / (1 + v), 1 / np.sqrt(1 + v), 1 / np.sqrt(2 + 2 * v)]
    return np.rint(np.ldexp(curves, 30)).astype(np.int64)


SAMPLES = _samples()


@inlined
def _interpolate(curve: int, fraction: int) -> int:
    """NUM-9."""
    j, t = 2 * (fraction >> 19 & 127), fraction & (1 << 19) - 1
    y0, y1, y2 = SAMPLES[curve, j], SAMPLES[curve, j + 1], SAMPLES[curve, j + 2]
    c1, c2 = 4 * y1 - 3 * y0 - y2, 2 * (y0 - 2 * y1 + y2)
    return y0 + ((c1 + (c2 * t >> 19)) * t >> 19)


@inlined
def _split(magnitude: float) -> tuple[int, int]:
    """`e` and `U`. Every FP32 subnormal is normal in binary64."""
    return floor_log2(magnitude), f64_bits(magnitude) >> 52 - 26 & FRACTION_MASK


@inlined
def exp2(x: float) -> float:
    if x != x or x >= 128:
        return x * math.inf
    if x < -160:
        return 0.0
    fixed = math.floor(x * 2.0**26)
    return _interpolate(EXP2, fixed & FRACTION_MASK) * power_of_two((fixed >> 26) - 30)


@inlined
def rcp(x: float) -> float:
    if x == 0 or not math.isfinite(x):
        return 1 / x
    exponent, fraction = _split(abs(x))
    return math.copysign(_interpolate(RCP, fraction) * power_of_two(-exponent - 30), x)


@inlined
def rsqrt(x: float) -> float:
    if x == 0 or x == math.inf:
        return 1 / x
    if not x > 0:
        return math.nan
    exponent, fraction = _split(x)
    return _interpolate(RSQRT_EVEN + (exponent & 1), fraction) * power_of_two(-(exponent >> 1) - 30)
