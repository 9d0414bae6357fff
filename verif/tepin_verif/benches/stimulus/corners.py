"""Operands by the thousand on the edges of rounding: ties, lone sticky bits, carries and cancellation."""

from random import Random

import numpy as np
from numpy.typing import NDArray

from tepin_spec.isa import MX_BLOCK, Format, VectorOp

from . import values
from .tiles import BITS, blocks
from .values import Bits, Shape

Integers = NDArray[np.int64]
Generator = np.random.Generator

SIGN = np.uint32(1 << 31)
_FRACTION = (1 << 23) - 1
_SEGMENTS = 128
# Each row is a block. Its first value sets the scale, and the rest are the cases of NUM-8's table.
KNOWN_BLOCKS = (
    (6, 0.25, 1.25, 2.5, 5),
    (448, 1.0625001, 1.0625, -0.0, 2**-10),
    (465, 464, 1.0625001, -465, 449),
    (57344, 1.125, 1.375, 2**-17, 3 * 2**-17),
    (957, 956, 1, 0, -957),
    (0, 0, 0, 0, 0),
    (-0.0, 0, -0.0, 0, 0),
    (2**-149, 2**-127, 2**-126, 0, 0),
    (3.4028235e38, 1, -3e38, 0, 2**120),
    (1, 2, np.inf, 3, 4),
    (1, 2, 3, 4, np.nan),
    (np.nextafter(np.float32(256), np.float32(0)), 1, 2, 3, 4),
    (np.nextafter(np.float32(448), np.float32(512)), 1, 2, 3, 4),
    (np.nextafter(np.float32(6), np.float32(8)), 1, 2, 3, 4),
)


def _mix(rng: Generator, shape: Shape, *choices: object) -> Integers:
    """Each entry comes from one of the choices, drawn evenly."""
    stacked = np.stack([np.broadcast_to(np.asarray(choice, np.int64), shape) for choice in choices])
    return np.take_along_axis(stacked, rng.integers(0, len(choices), (1, *shape)), 0)[0]


def patterns(rng: Generator, shape: Shape, bits: int) -> Integers:
    """Bit fields that end in a tie or a long carry far more often than random ones do."""
    noise = rng.integers(0, 1 << bits, shape)
    one, two, three = 1 << rng.integers(0, bits + 1, (3, *shape))
    head = noise & -one
    tie = head | one >> 1
    drawn = _mix(
        rng, shape, noise, noise, head, tie | two % one, tie - 1, noise | one - 1, one, one | two,
        one | two | three, one - two, ~one, -one, 0, -1,
    )  # fmt: skip
    return drawn & (1 << bits) - 1


def _words(rng: Generator, exponents: Integers, fractions: Integers) -> Bits:
    signs = rng.integers(0, 2, fractions.shape)
    return (signs << 31 | exponents.clip(0, 254) << 23 | fractions & _FRACTION).astype(np.uint32)


def _with_specials(rng: Generator, words: Bits, odds: float = 0.02) -> Bits:
    lone_bit_nans = 0x7F80_0000 | 1 << rng.integers(0, 23, words.shape)
    specials = _mix(
        rng, words.shape, 0, 0x7F80_0000, lone_bit_nans, rng.choice(values.F32_SPECIALS, words.shape)
    )
    return np.where(rng.random(words.shape) < odds, specials | words & SIGN, words).astype(np.uint32)


def floats(random: Random, shape: Shape) -> Bits:
    """FP32 values of every size, and many at each end of the range."""
    rng = values.numpy_random(random)
    anywhere = rng.integers(0, 255, shape)
    exponents = _mix(
        rng, shape, anywhere, anywhere, anywhere, anywhere % 28, anywhere % 2, 254 - anywhere % 2
    )
    return _with_specials(rng, _words(rng, exponents, patterns(rng, shape, 23)))


def addends(random: Random, others: Bits) -> Bits:
    """A partner for each value, with which its sum aligns, cancels, carries or rounds in a hard way."""
    rng, shape = values.numpy_random(random), others.shape
    exponents, fractions = np.divmod(others.astype(np.int64) & ~(1 << 31), 1 << 23)
    near = rng.integers(-27, 28, shape)
    gaps = _mix(rng, shape, 0, near % 3 - 1, near % 5 - 2, near, near, near, rng.integers(-254, 255, shape))
    pattern = patterns(rng, shape, 23)
    # These are the partner's bits that lie under the other's last place, and those that fill it with ones.
    lost = 1 << (-gaps).clip(0, 24)
    sticky = (1 << rng.integers(0, 23, shape)) % np.maximum(lost >> 1, 1)
    tie = pattern & -lost | lost >> 1
    filling = ~fractions * lost | pattern % lost
    close = fractions ^ pattern >> rng.integers(0, 24, shape)
    drawn = _mix(rng, shape, pattern, pattern, tie, tie | sticky, filling, np.where(gaps, pattern, close))
    partners = _with_specials(rng, _words(rng, exponents + gaps, drawn))
    return np.where((exponents == 255) & (gaps == 0), others ^ SIGN, partners)


def factors(random: Random, others: Bits) -> Bits:
    """A partner for each value, with which its product lands anywhere, or at an end of the range."""
    rng, shape = values.numpy_random(random), others.shape
    exponents, fractions = np.divmod(others.astype(np.int64) & ~(1 << 31), 1 << 23)
    anywhere = rng.integers(0, 255, shape)
    targets = _mix(rng, shape, anywhere, anywhere, anywhere % 30 - 27, anywhere % 3 - 1, 253 + anywhere % 3)
    inverse = (1 << 47) // (fractions | 1 << 23) + rng.integers(-1, 2, shape)
    pattern = patterns(rng, shape, 23)
    drawn = _mix(rng, shape, pattern, pattern, pattern, pattern, inverse)
    return _with_specials(rng, _words(rng, targets + 127 - exponents, drawn))


def rivals(random: Random, others: Bits) -> Bits:
    """A partner for each value that equals it, or first differs from it at any one bit."""
    rng, shape = values.numpy_random(random), others.shape
    bit = 1 << rng.integers(0, 32, shape)
    changes = _mix(rng, shape, 0, bit, bit, bit | rng.integers(0, 1 << 32, shape) % bit, bit | 1 << 31)
    return _with_specials(rng, (others ^ changes).astype(np.uint32))


def integers(random: Random, shape: Shape) -> Bits:
    rng = values.numpy_random(random)
    magnitudes = patterns(rng, shape, 32) >> _mix(
        rng, shape, 0, rng.integers(0, 8, shape), rng.integers(0, 32, shape)
    )
    return (magnitudes * rng.choice((1, -1), shape)).astype(np.uint32)


def powers(random: Random, shape: Shape) -> Bits:
    """Arguments of `exp2` of every size that matters, and many whose results underflow (NUM-10)."""
    rng = values.numpy_random(random)
    exponents = _mix(rng, shape, rng.integers(96, 136, shape), rng.integers(126, 136, shape))
    low = values.from_floats(rng.uniform(-152, -125, shape))
    return _mix(rng, shape, *[_words(rng, exponents, patterns(rng, shape, 23))] * 2, low).astype(np.uint32)


def near_ties(random: Random, op: VectorOp, count: int) -> Bits:
    """For each segment of a function, arguments whose result turns on the lowest bit of Y (NUM-9)."""
    rng, shape = values.numpy_random(random), (_SEGMENTS, 40 * count)
    within = (np.arange(_SEGMENTS)[:, None] + rng.random(shape)) / _SEGMENTS
    grid = np.arange(2 * _SEGMENTS + 1) / (2 * _SEGMENTS)
    if op == VectorOp.VEXP2:
        arguments = (within - rng.integers(0, 2, shape)).astype(np.float32)
        return _nearest_ties(arguments, arguments.astype(float) % 1, 2**grid, 7, count)
    significands = (1 + within).astype(np.float32)
    curves = [1 / (1 + grid)] if op == VectorOp.VRCP else [(1 + grid) ** -0.5, (2 + 2 * grid) ** -0.5]
    chosen = []
    for odd, curve in enumerate(curves):
        arguments = np.ldexp(significands, 2 * rng.integers(-60, 61, shape) + odd).astype(np.float32)
        chosen.append(_nearest_ties(arguments, significands.astype(float) % 1, curve, 6, count))
    return np.vstack(chosen)


def _nearest_ties(
    arguments: NDArray[np.float32],
    fractions: NDArray[np.float64],
    curve: NDArray[np.float64],
    spare: int,
    count: int,
) -> Bits:
    """Each row's arguments whose `spare` bits of Y, under FP32's last place, are nearest a half."""
    samples = np.rint(curve * 2**30).astype(np.int64)
    segment, t = np.divmod((fractions * 2**26).astype(np.int64), 1 << 19)
    y0, y1, y2 = (samples[2 * segment + step] for step in range(3))
    y = y0 + ((4 * y1 - 3 * y0 - y2 + (2 * (y0 - 2 * y1 + y2) * t >> 19)) * t >> 19)
    # A tie goes to the even side, so the result changes between it and its neighbour on the odd side.
    edge = (1 << spare - 1) + 0.5 - (y >> spare & 1)
    best = np.argsort(np.abs(y % (1 << spare) - edge), axis=1, kind="stable")[:, :count]
    return np.take_along_axis(arguments, best, 1).view(np.uint32).reshape(count, _SEGMENTS)


def quantiser_blocks(random: Random, count: int) -> Bits:
    """A block to a row. The largest value is anywhere, and the others lie on and beside ties (NUM-8)."""
    rng, shape = values.numpy_random(random), (count, MX_BLOCK)
    anywhere = rng.integers(0, 255, (count, 1))
    top = _mix(rng, (count, 1), anywhere, anywhere, anywhere % 20, 254 - anywhere % 3)
    depths = 1 + rng.integers(0, rng.choice((5, 20, 36, 255), (count, 1)), shape)
    depths[np.arange(count)[:, None], rng.integers(0, MX_BLOCK, (count, 2))] = 0
    heads = (
        _mix(rng, shape, rng.integers(0, 16, shape), np.where(depths, 0, rng.choice((8, 12), shape))) << 19
    )
    tails = _mix(rng, shape, 0, 0, 1 << rng.integers(0, 19, shape), -1, rng.integers(0, 1 << 19, shape))
    exponents, fractions = top - depths, heads + tails & _FRACTION
    fractions = np.where(exponents > 0, fractions, (fractions | 1 << 23) >> (1 - exponents).clip(0, 24))
    return _with_specials(rng, _words(rng, exponents, fractions), 0.004)


def tensor_operands(random: Random, mode: tuple[Format, Format], m: int, n: int, k: int) -> dict[str, Bits]:
    """A and B as rows of K, with few products, whose sum lands anywhere or at an end of the range."""
    rng = values.numpy_random(random)
    total = random.choice((254, random.randint(130, 380), random.randint(100, 135), random.randint(365, 385)))
    first = random.randint(max(0, total - 254), min(254, total))
    spread = random.choice((1, 4, 8, 16, 30, 255))
    used = rng.permutation(k) < random.choice((2, 3, 4, 6, k))
    heavy = random.random() < 0.2
    given: dict[str, Bits] = {}
    for slot, element, rows, centre in (("a", mode[0], m, first), ("b", mode[1], n, total - first)):
        shape = (rows, k if element == Format.BF16 else blocks(k))
        exponents = (centre + rng.integers(-spread, spread + 1, shape)).clip(0, 254)
        if element == Format.BF16:
            words = _words(rng, exponents, patterns(rng, shape, 7) << 16)
            words = np.where(rng.random(shape) < 0.1, words & SIGN, words)
            given[slot] = _with_specials(rng, words, random.choice((0, 0, 0.03, 0.3))) >> np.uint32(16)
            continue
        codes = values.codes(random, (rows, k), values.Flavour.ORDINARY, element)
        if element != Format.E2M1:
            # Powers of two, and the two ends of the range, give the lone bits of a tie.
            whole = codes & (0xF8 if element == Format.E4M3 else 0xFC)
            codes = _mix(rng, (rows, k), codes, whole, codes & 0x8F, whole & 0x98 | 0x60).astype(np.uint32)
        if heavy:
            # Large products of one sign, among a few of any size, give a sum of more than 24 bits.
            codes = np.where(
                rng.random(k) < 0.9, values.codes(random, (rows, k), values.Flavour.HUGE, element), codes
            )
        elif slot == "a":
            codes = np.where(used, codes, codes & 1 << BITS[element] - 1)
        given[slot] = codes
        given[f"{slot}_scales"] = exponents.T.astype(np.uint32)
    return given


def lopsided_blocks(random: Random, m: int, n: int) -> dict[str, Bits]:
    """Two MXFP4 blocks: one small product, and a long sum so far below it that its last bits break ties."""
    rng, lead = values.numpy_random(random), random.randrange(2)
    a, b = (
        values.codes(random, (rows, 2 * MX_BLOCK), values.Flavour.ORDINARY, Format.E2M1) for rows in (m, n)
    )
    leading = slice(lead * MX_BLOCK, (lead + 1) * MX_BLOCK)
    a[:, leading] = 0
    a[:, leading.start], b[:, leading.start] = (rng.choice((1, 1, 2, 3, 9, 10), rows) for rows in (m, n))
    a_scales, b_scales = np.full((2, m), 110, np.uint32), np.full((2, n), 110, np.uint32)
    a_scales[lead], b_scales[lead] = 110 + rng.integers(24, 33, m), 110 + rng.integers(0, 6, n)
    return {"a": a, "b": b, "a_scales": a_scales, "b_scales": b_scales}
