"""Sorts FP32 values, sums and roundings into bins (NUM-1 to NUM-4)."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint32]
Reals = NDArray[np.float64]

KINDS = ("+0", "-0", "subnormal", "normal", "+inf", "-inf", "nan")
ROUNDINGS = (
    *("exact", "down", "up", "tie down", "tie up", "just over a tie"),
    *("carry", "overflow", "subnormal", "to zero"),
)
SUMS = (
    *(name for name in ROUNDINGS if name != "to zero"),
    *("cancels wholly", "cancels 8 bits", "far apart", "inf - inf", "nan"),
)
ORDERS = ("less", "greater", "equal", "neighbours", "opposite zeros", "nan")

_EXACT_GAP = 2.0**27
"""Binary64 holds the exact sum of two FP32 values that are within this factor."""


def present(masks: Mapping[str, NDArray[np.bool_]]) -> set[str]:
    return {name for name, mask in masks.items() if mask.any()}


def reals(words: Words) -> Reals:
    with np.errstate(invalid="ignore"):
        return np.ascontiguousarray(words, np.uint32).view(np.float32).astype(np.float64)


def kinds(words: Words) -> set[str]:
    size = words & 0x7FFF_FFFF
    normal = (size >= 0x0080_0000) & (size < 0x7F80_0000)
    masks = (
        *(words == 0, words == 0x8000_0000, (size > 0) & (size < 0x0080_0000), normal),
        *(words == 0x7F80_0000, words == 0xFF80_0000, size > 0x7F80_0000),
    )
    return present(dict(zip(KINDS, masks, strict=True)))


def roundings(exact: Reals, fraction_bits: int = 23) -> set[str]:
    """What `round` does to exact values, on the way to FP32 or to BF16."""
    size = np.abs(exact[np.isfinite(exact) & (exact != 0)])
    leading = np.frexp(size)[1] - 1
    units = np.ldexp(size, fraction_bits - np.maximum(leading, -126))
    rounded, rest = np.rint(units), units % 1
    carries = rounded == 2 << fraction_bits
    finite = leading + carries < 128
    masks = (
        *(rest == 0, (rest > 0) & (rest < 0.5), rest > 0.5),
        *((rest == 0.5) & (rounded < units), (rest == 0.5) & (rounded > units), (rest > 0.5) & (rest < 0.51)),
    )
    return present(
        {name: mask & finite for name, mask in zip(ROUNDINGS, masks, strict=False)}
        | {"carry": carries & finite, "overflow": ~finite}
        | {"subnormal": (leading < -126) & (rounded > 0), "to zero": rounded == 0}
    )


def sums(a: Reals, b: Reals) -> set[str]:
    with np.errstate(invalid="ignore"):
        total, small, large = a + b, np.minimum(abs(a), abs(b)), np.maximum(abs(a), abs(b))
    both = np.isfinite(large) & (small > 0)
    near = both & (large <= small * _EXACT_GAP)
    return roundings(total[near]) | present(
        {
            "cancels wholly": both & (total == 0),
            "cancels 8 bits": both & (total != 0) & (abs(total) * 256 < large),
            "far apart": both & ~near,
            "inf - inf": np.isinf(a) & (a == -b),
            "nan": np.isnan(large),
        }
    )


def orders(a: Words, b: Words) -> set[str]:
    x, y = reals(a), reals(b)
    masks = (
        x < y,
        x > y,
        a == b,
        (a ^ b == 1) & np.isfinite(x),
        (x == y) & (a != b),
        np.isnan(x) | np.isnan(y),
    )
    return present(dict(zip(ORDERS, masks, strict=True)))
