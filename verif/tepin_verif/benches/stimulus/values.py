"""Random bit patterns of each number format, drawn towards the values at which arithmetic goes wrong."""

from enum import Enum
from random import Random

import numpy as np
from numpy.typing import NDArray

from tepin_spec.isa import Format

Bits = NDArray[np.uint32]
Shape = tuple[int, int]


class Flavour(Enum):
    ORDINARY = "values near 1, like a model's"
    WIDE = "finite values of any size"
    SPECIAL = "ordinary values, with zeros, infinities, NaNs and extremes among them"
    SUBNORMAL = "values whose results underflow"
    HUGE = "values whose results overflow"
    COARSE = "few distinct values with short fractions: ties, equal values and exact cancellation"
    SPARSE = "mostly zeros, of both signs"


F32_SPECIALS = (
    *(0, 1, 0x007F_FFFF, 0x0080_0000, 0x3F80_0000, 0x7F7F_FFFF, 0x7F80_0000),
    *(0x7F80_0001, 0x7FC0_0000, 0x7FFF_FFFF),
    *(0x3F80_8000, 0x3F81_8000, 0x7F7F_8000, 0x0000_8000),  # ties on the way to BF16 (NUM-4)
    *(0x4300_0000, 0x42FF_FFFF, 0x4320_0000, 0x4315_0000, 0x4316_0000),  # the ends of exp2's range (NUM-10)
)
_BF16_SPECIALS = (0, 1, 0x007F, 0x0080, 0x3F80, 0x7F7F, 0x7F80, 0x7F81, 0x7FC0)
_EXPONENTS = {
    Flavour.WIDE: (0, 254),
    Flavour.SUBNORMAL: (0, 3),
    Flavour.HUGE: (250, 254),
    Flavour.COARSE: (126, 128),
}
# As one factor of a product: the sum of two lands on the edges of FP32.
_FACTOR_EXPONENTS = _EXPONENTS | {Flavour.SUBNORMAL: (44, 64), Flavour.HUGE: (183, 191)}
_LARGEST_CODE = {Format.E4M3: 0x7E, Format.E5M2: 0x7B, Format.E2M1: 0x7}


def numpy_random(random: Random) -> np.random.Generator:
    return np.random.default_rng(random.getrandbits(64))


def f32(random: Random, shape: Shape, flavour: Flavour) -> Bits:
    return _floats(random, shape, flavour, _EXPONENTS, 23, F32_SPECIALS)


def bf16(random: Random, shape: Shape, flavour: Flavour, *, factor: bool = False) -> Bits:
    return _floats(random, shape, flavour, _FACTOR_EXPONENTS if factor else _EXPONENTS, 7, _BF16_SPECIALS)


def codes(random: Random, shape: Shape, flavour: Flavour, element: Format) -> Bits:
    """MX elements, one to an entry."""
    rng, largest = numpy_random(random), _LARGEST_CODE[element]
    sign = 0x8 if element == Format.E2M1 else 0x80
    magnitudes = rng.integers(0, largest + 1, shape)
    if flavour == Flavour.COARSE:
        magnitudes = rng.choice(rng.integers(0, largest + 1, 2), shape)
    elif flavour == Flavour.SPARSE:
        magnitudes *= rng.random(shape) < 0.15
    elif flavour == Flavour.HUGE:
        magnitudes = np.maximum(magnitudes, largest - rng.integers(0, 2, shape))
        # With one sign throughout, a block's sum is the largest that the adder tree must hold.
        return (magnitudes | sign * random.getrandbits(1)).astype(np.uint32)
    elif flavour == Flavour.SPECIAL:
        magnitudes = np.where(_rare(rng, shape), rng.integers(largest, sign, shape), magnitudes)
    return (magnitudes | sign * rng.integers(0, 2, shape)).astype(np.uint32)


def scales(random: Random, shape: Shape, flavour: Flavour) -> Bits:
    """E8M0 scales, by block and row."""
    rng = numpy_random(random)
    low, high = _FACTOR_EXPONENTS.get(flavour, (112, 136))
    values = rng.integers(low, high + 1, shape)
    if flavour == Flavour.SPECIAL:
        values = np.where(rng.random(shape) < 0.1, rng.choice((0, 1, 134, 254, 255), shape), values)
    return values.astype(np.uint32)


def from_floats(values: object) -> Bits:
    return np.atleast_2d(np.asarray(values, dtype=np.float32)).view(np.uint32)


def _rare(rng: np.random.Generator, shape: Shape) -> NDArray[np.bool_]:
    """Several entries in some rows and none in others, so that NaN does not drown every sum."""
    return rng.random(shape) < rng.choice((0, 1 / max(1, shape[1]), 0.4), (shape[0], 1))


def _floats(
    random: Random,
    shape: Shape,
    flavour: Flavour,
    exponents: dict[Flavour, tuple[int, int]],
    fraction_bits: int,
    specials: tuple[int, ...],
) -> Bits:
    rng = numpy_random(random)
    low, high = exponents.get(flavour, (118, 133))
    fractions = rng.integers(0, 1 << fraction_bits, shape)
    # Clearing a run of low bits makes rounding ties common.
    cleared = (
        fraction_bits - 1 if flavour == Flavour.COARSE else rng.integers(-23, fraction_bits, shape).clip(0)
    )
    magnitudes = rng.integers(low, high + 1, shape) << fraction_bits | fractions >> cleared << cleared
    if flavour == Flavour.SPARSE:
        magnitudes *= rng.random(shape) < 0.15
    elif flavour == Flavour.SPECIAL:
        magnitudes = np.where(_rare(rng, shape), rng.choice(specials, shape), magnitudes)
    return (magnitudes | rng.integers(0, 2, shape) << fraction_bits + 8).astype(np.uint32)
