"""rtl mode's products against a reading of TU-3 to TU-6 in exact fractions."""

import functools
import math
from fractions import Fraction

import numpy as np
import pytest

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TWO = Fraction(2)
FIELDS = {"e4m3": (4, 3, 7), "e5m2": (5, 2, 15), "e2m1": (2, 1, 1)}
MX_MODES = [(a, b) for a in ("e4m3", "e5m2") for b in FIELDS] + [("e2m1", "e2m1")]


def round_f32(exact):
    """NUM-1."""
    if exact == 0:
        return np.float32(0)
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < TWO**exponent
    unit = TWO ** max(exponent - 23, -149)
    return np.float32(math.copysign(round(exact / unit) * unit, exact))


@functools.cache
def element_value(element, code):
    """NUM-5; None if it is not a number."""
    exponent_bits, p, bias = FIELDS[element]
    sign, e, f = code >> exponent_bits + p, code >> p & (1 << exponent_bits) - 1, code & (1 << p) - 1
    if (element, e, f) == ("e4m3", 15, 7) or (element, e) == ("e5m2", 31):
        return None
    return (-1) ** sign * TWO ** (max(e, 1) - bias) * ((e > 0) + Fraction(f, 1 << p))


def mx_rows(element, codes, scales):
    def value(code, scale):
        own = element_value(element, code)
        return None if own is None or scale == 255 else own * TWO ** (scale - 127)

    rows = zip(codes.tolist(), scales.tolist(), strict=True)
    return [[value(code, row_scales[k // 32]) for k, code in enumerate(row)] for row, row_scales in rows]


def mx_addend(a, b):
    """TU-4."""
    if any(value is None for value in a + b):
        return np.float32("nan")
    return round_f32(sum(x * y for x, y in zip(a, b, strict=True)))


def bf16_addend(a, b):
    """TU-5, TU-6."""
    terms, infinities = [], set()
    for pair in zip(a, b, strict=True):
        low, high = sorted(bits & 0x7FFF for bits in pair)
        sign = -1 if (pair[0] ^ pair[1]) >> 15 else 1
        if high > 0x7F80 or (low, high) == (0, 0x7F80):
            return np.float32("nan")
        if high == 0x7F80:
            infinities.add(sign)
        elif low:
            product = math.prod(bits % 128 + (128 if bits >> 7 else 0) for bits in (low, high))
            terms.append((sign, product, max(low >> 7, 1) + max(high >> 7, 1)))
    if infinities:
        return np.float32("nan" if len(infinities) == 2 else infinities.pop() * math.inf)
    top = max((e for _, _, e in terms), default=0)
    return round_f32(sum(sign * (p << 12 >> top - e) for sign, p, e in terms) * TWO ** (top - 280))


def check(rtl, name, a, b, d):
    """`b` has a row for each column of D."""
    if isinstance(a, np.ndarray):
        rows, columns, group, addend = a.tolist(), b.tolist(), 4, bf16_addend
    else:
        rows, columns, group, addend = mx_rows(*a), mx_rows(*b), 64 if a[0] == "e2m1" else 32, mx_addend
    expected = d.copy() if name.startswith("mma") else np.zeros_like(d)
    for i, j in np.ndindex(d.shape):
        for k in range(0, len(rows[i]), group):
            total = expected[i, j] + addend(rows[i][k : k + group], columns[j][k : k + group])
            expected[i, j] = np.nan if np.isnan(total) else total
    result = rtl.matmul(name, a, b.T if name.endswith("nn") else b, d)
    np.testing.assert_array_equal(result, expected.view(np.uint32))
    return expected


def random_mx(rng, element, rows, k, scale_range):
    codes = [
        code for code in range(16 if element == "e2m1" else 256) if element_value(element, code) is not None
    ]
    scales = rng.integers(*scale_range, (rows, -(-k // 32)), np.uint8)
    return element, rng.choice(codes, (rows, k)).astype(np.uint8), scales


def random_bf16(rng, rows, k, exponent_range):
    bits = rng.integers(0, 1 << 16, (rows, k)) & 0x807F | rng.integers(*exponent_range, (rows, k)) << 7
    return np.where(rng.random((rows, k)) < 0.15, bits & 0x8000, bits).astype(np.uint16)


def random_d(rng, m, n):
    return rng.normal(size=(m, n)).astype(np.float32)


@pytest.mark.parametrize(("left", "right"), MX_MODES)
@pytest.mark.parametrize("scale_range", [(120, 130), (45, 62), (175, 192), (0, 255)], ids=str)
def test_mx_modes(rtl, rng, left, right, scale_range):
    for name, (m, n, k) in (("mm.nt", (5, 9, 97)), ("mma.nt", (1, 17, 64)), ("mm.nt", (3, 3, 1))):
        a, b = random_mx(rng, left, m, k, scale_range), random_mx(rng, right, n, k, scale_range)
        check(rtl, name, a, b, random_d(rng, m, n))


@pytest.mark.parametrize(("left", "right"), MX_MODES)
def test_mx_values_that_are_not_numbers(rtl, rng, left, right):
    a, b = random_mx(rng, left, 4, 70, (120, 130)), random_mx(rng, right, 4, 70, (120, 130))
    a[1][0], a[2][0, 2], b[2][0, 1] = 0, 255, 255
    for element, codes, _ in (a, b):
        if element != "e2m1":
            codes[1, 69] = {"e4m3": 0xFF, "e5m2": 0x7C}[element]
    expected = check(rtl, "mm.nt", a, b, random_d(rng, 4, 4))
    assert np.isnan(expected[0]).all() and not np.isnan(expected[2:, 2:]).any()


def test_two_blocks_round_once(rtl):
    """The first block is a tie between subnormals, which a second one 2^-100 times as large breaks."""
    codes = np.zeros((4, 64), np.uint8)
    codes[:, 0], codes[:, 32] = [2, 2, 5, 5], [2, 10, 2, 10]  # 1 or 3, and then ±1
    scales = np.tile(np.uint8([52, 2]), (4, 1))
    b = ("e2m1", np.full((1, 64), 2, np.uint8), scales[:1])
    expected = check(rtl, "mm.nt", ("e2m1", codes, scales), b, np.ones((4, 1), "f4"))
    assert expected.view(np.uint32).ravel().tolist() == [1, 0, 2, 1]


def test_e5m2_block_is_wider_than_binary64(rtl):
    """2^30 + 2^6 is a tie that 2^-32 breaks, and 2^30 + 2^-32 − 2^30 is not zero."""
    scales = np.full((2, 1), 127, np.uint8)
    a = ("e5m2", np.uint8([[0x78, 0x01, 0x54, 0], [0x78, 0x01, 0, 0xF8]]), scales)
    b = ("e5m2", np.uint8([[0x78, 0x01, 0x3C, 0x78]]), scales[:1])
    assert check(rtl, "mm.nt", a, b, np.ones((2, 1), "f4")).ravel().tolist() == [2**30 + 2**7, 2**-32]


@pytest.mark.parametrize("name", ["mm.nt", "mma.nt", "mm.nn", "mma.nn"])
@pytest.mark.parametrize("exponent_range", [(124, 128), (110, 140), (48, 66), (185, 193), (0, 255)], ids=str)
def test_bf16_mode(rtl, rng, name, exponent_range):
    for m, n, k in ((5, 19, 23), (9, 9, 4), (1, 8, 1)):
        a, b = random_bf16(rng, m, k, exponent_range), random_bf16(rng, n, k, exponent_range)
        check(rtl, name, a, b, random_d(rng, m, n))


def test_bf16_subnormals_against_large_operands(rtl, rng):
    check(
        rtl, "mm.nt", random_bf16(rng, 9, 9, (0, 3)), random_bf16(rng, 9, 9, (240, 255)), random_d(rng, 9, 9)
    )


@pytest.mark.parametrize("total", [*range(150, 158), 140, *range(351, 358), 381], ids="e_i={}".format)
def test_bf16_products_near_the_ends_of_fp32(rtl, rng, total):
    """fsim computes in FP32 while every `e_i` is from 154 to 354. Here the `e_i` are all alike."""
    for e in (max(total - 254, 0), total // 2):
        other = total - max(e, 1)
        a, b = random_bf16(rng, 5, 12, (e, e + 1)), random_bf16(rng, 9, 12, (other, other + 1))
        check(rtl, "mm.nt", a, b, random_d(rng, 5, 9))


def test_bf16_special_values(rtl, rng):
    pool = np.uint16([0, 0x8000, 1, 0x3F80, 0xBF80, 0x7F7F, 0xFF7F] * 3 + [0x7F80, 0xFF80] * 2 + [0x7F81])
    d = rng.choice(np.float32([-0.0, 1, np.inf, -np.nan]), (40, 40))
    check(rtl, "mm.nt", rng.choice(pool, (40, 3)), rng.choice(pool, (40, 3)), d)
    check(rtl, "mma.nt", rng.choice(pool, (40, 5)), rng.choice(pool, (40, 5)), d)


def test_k_of_zero(bench):
    """TU-3."""
    d, empty = np.uint32([[0xFF80_0001, 0x8000_0000]]), np.zeros((2, 0), np.uint16)
    assert bench.matmul("mma.nt", empty[:1], empty, d).tolist() == d.tolist()
    assert bench.matmul("mm.nt", empty[:1], empty, d).tolist() == [[0, 0]]


@pytest.mark.parametrize("kind", ["nt", "nn", "e4m3", "e2m1"])
def test_a_row_does_not_depend_on_m(rtl, rng, kind):
    """Large enough to be cut along M and K, and cut differently for one row."""
    m, n, k = 150, 3, 2200
    if kind in FIELDS:
        name, (a, b) = "mm.nt", (random_mx(rng, kind, rows, k, (120, 130)) for rows in (m, n))
    else:
        name, (a, b) = f"mm.{kind}", (random_bf16(rng, rows, k, (120, 130)) for rows in (m, n))
    whole = rtl.matmul(name, a, b.T if kind == "nn" else b, random_d(rng, m, n))
    for row in (slice(127, 128), slice(149, 150)):
        part = (kind, a[1][row], a[2][row]) if kind in FIELDS else a[row]
        np.testing.assert_array_equal(
            whole[row], check(rtl, name, part, b, random_d(rng, 1, n)).view(np.uint32)
        )
