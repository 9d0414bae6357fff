"""Vector instructions against numpy, and the special functions' bound (NUM-13)."""

import math

import gfloat
import numpy as np
import pytest
from gfloat.formats import format_info_bfloat16

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NAN = 0x7FC0_0000
MAGNITUDES = [
    0,
    1,
    0x7FFF,
    0x8000,
    0x18000,
    0x7FFFFF,
    0x800000,
    0x33800000,
    0x3F800000,
    0x3F800001,
    0x3F808000,
]
MAGNITUDES += [0x3F818000, 0x7F7F7FFF, 0x7F7F8000, 0x7F7FFFFF, 0x7F800000, 0x7F800001, NAN, 0x7FFFFFFF]
SPECIALS = np.array([sign | bits for sign in (0, 1 << 31) for bits in MAGNITUDES], np.uint32).view(np.float32)
FUNCTIONS = {"vexp2": np.exp2, "vrcp": np.reciprocal, "vrsqrt": lambda x: 1 / np.sqrt(x)}


def bits_of(values):
    """NUM-2."""
    values = np.asarray(values, np.float32)
    return np.where(np.isnan(values), np.uint32(NAN), values.view(np.uint32))


def order(value):
    """NUM-3."""
    return value, math.copysign(1, value)


@pytest.fixture
def pairs(rng):
    """Every pair of special values, random bits, and operands close enough to cancel."""
    grid = np.array(np.meshgrid(SPECIALS, SPECIALS))
    random = rng.integers(0, 1 << 32, (2, 200, len(SPECIALS)), np.uint32)
    close = random[0] ^ random[1] & 0x81800FFF
    return np.concatenate([grid.view(np.uint32), random, [random[0], close]], axis=1).view(np.float32)


@pytest.mark.parametrize(
    ("name", "operator"),
    {
        "vadd": np.add,
        "vsub": np.subtract,
        "vmul": np.multiply,
        "vlt": np.less,
        "vle": np.less_equal,
        "veq": np.equal,
    }.items(),
)
def test_arithmetic_and_comparisons(rtl, pairs, name, operator):
    np.testing.assert_array_equal(rtl.vector(name, *pairs), bits_of(operator(*pairs)))


@pytest.mark.parametrize(("name", "choose"), [("vmin", min), ("vmax", max)])
def test_min_and_max(rtl, pairs, name, choose):
    rule = np.vectorize(lambda a, b: np.nan if a != a or b != b else choose(a, b, key=order))
    np.testing.assert_array_equal(rtl.vector(name, *pairs), bits_of(rule(*pairs)))


def test_narrowing(bench, pairs):
    values = pairs[0]
    expected = bits_of(gfloat.round_ndarray(format_info_bfloat16, values.astype(np.float64))) >> 16
    np.testing.assert_array_equal(bench.vector("vmov", values, bf16=True), expected)


def test_copies_keep_every_bit(bench, pairs):
    a, b = pairs.view(np.uint32)
    np.testing.assert_array_equal(bench.vector("vmov", a), a)
    np.testing.assert_array_equal(bench.vector("vmov", (a >> 16).astype(np.uint16)), a & 0xFFFF0000)
    np.testing.assert_array_equal(bench.vector("vmov", 0xFF800001, shape=(2, 3)), 0xFF800001)
    np.testing.assert_array_equal(bench.vector("vsel", a, b, a[::-1]), np.where(a[::-1] << 1 == 0, b, a))


def test_vabs_clears_only_the_sign_bit(bench):
    a = np.array([[0xBFC00000, 0x3FC00000, 0x80000000, 0x80000001, 0xFF800000, 0xFF800001, 0xFFC12345]], "u4")
    d = np.array([[0x3FC00000, 0x3FC00000, 0x00000000, 0x00000001, 0x7F800000, 0x7F800001, 0x7FC12345]], "u4")
    np.testing.assert_array_equal(bench.vector("vabs", np.tile(a, 9)), np.tile(d, 9))  # VU-2
    np.testing.assert_array_equal(bench.vector("vabs", (a >> 16).astype(np.uint16)), d & 0xFFFF0000)
    np.testing.assert_array_equal(bench.vector("vabs", 0xBF818000, shape=(2, 3), bf16=True), 0x3F82)


def test_integers_to_floats(bench, pairs):
    words = pairs[0].view(np.int32)
    np.testing.assert_array_equal(bench.vector("vitof", words), bits_of(words.astype(np.float32)))
    np.testing.assert_array_equal(bench.vector("viota", shape=(2, 65535)), bits_of([np.arange(65535)] * 2))


def test_broadcast_and_immediate_sources(bench, rng):
    a, column = rng.normal(size=(5, 37)).astype("f4"), rng.normal(size=(5, 1)).astype("f4")
    halves = (column.view(np.uint32) >> 16).astype(np.uint16)
    widened = (column.view(np.uint32) & 0xFFFF0000).view(np.float32)
    np.testing.assert_array_equal(bench.vector("vsub", a, column), bits_of(a - column))
    np.testing.assert_array_equal(bench.vector("vsub", halves, a, shape=a.shape), bits_of(widened - a))
    np.testing.assert_array_equal(bench.vector("vmul", a, 0xC0400000), bits_of(a * -3))


@pytest.mark.parametrize("columns", [1, 63, 64, 65, 1000])
def test_sum_has_the_order_of_vu_3(rtl, rng, columns):
    a = np.ldexp(rng.normal(size=(20, columns)), rng.integers(-9, 9, columns)).astype(np.float32)
    a[0], a[1, 0], a[2, -1] = -0.0, SPECIALS[-1], np.inf
    partial = np.zeros((64, 20), np.float32)
    for column in range(columns):
        partial[column % 64] += a[:, column]
    for half in (32, 16, 8, 4, 2, 1):
        partial[:half] += partial[half : 2 * half]
    np.testing.assert_array_equal(rtl.vector("vredsum", a)[:, 0], bits_of(partial[0]))


@pytest.mark.parametrize("columns", [1, 3, 70])
def test_max_and_argmax(rtl, rng, columns):
    pools = [
        SPECIALS,
        SPECIALS[~np.isnan(SPECIALS)],
        np.float32([0, -0.0, -1]),
        np.float32([-np.inf, -1e-45]),
    ]
    a = np.vstack([rng.choice(pool, (60, columns)) for pool in pools])
    where = [
        np.isnan(row).argmax() if np.isnan(row).any() else max(range(columns), key=lambda c: order(row[c]))
        for row in a
    ]
    assert rtl.vector("vargmax", a)[:, 0].tolist() == where
    np.testing.assert_array_equal(rtl.vector("vredmax", a)[:, 0], bits_of(a[range(len(a)), where]))


def assert_within_an_ulp(rtl, name, x):
    result, true = rtl.vector(name, x).view(np.float32), FUNCTIONS[name](x.astype(np.float64))
    finite = np.isfinite(true.astype(np.float32))
    np.testing.assert_array_equal(bits_of(result[~finite]), bits_of(true[~finite]))
    result, true = result[finite], true[finite]
    ulp = np.ldexp(1.0, np.maximum(np.frexp(true)[1] - 24, -149))
    assert (abs(result - true) < np.where(true == 0, 2.0**-149, ulp)).all()
    assert (np.signbit(result) == np.signbit(true)).all()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_special_function_bound(rtl, rng, name):
    anything = rng.integers(0, 1 << 32, (8, 60_000), np.uint32).view(np.float32)
    for x in (anything, SPECIALS[None], rng.uniform(-170, 130, (4, 60_000)), rng.uniform(-1, 4, (4, 60_000))):
        assert_within_an_ulp(rtl, name, x.astype(np.float32))


@pytest.mark.regress
@pytest.mark.parametrize(
    ("name", "exponents"),
    [("vexp2", range(-27, 8)), ("vrcp", [-127, -1, 0, 126, 127]), ("vrsqrt", [-127, 0, 1])],
)
def test_special_function_bound_for_every_fraction(rtl, name, exponents):
    fractions = np.arange(1 << 23, dtype=np.uint32).reshape(256, -1)
    for exponent in exponents:
        x = (fractions | exponent + 127 << 23).view(np.float32)
        assert_within_an_ulp(rtl, name, x)
        if name == "vexp2":
            assert_within_an_ulp(rtl, name, -x)


def test_special_functions_are_exact_at_powers(rtl):
    def check(name, x, expected):
        np.testing.assert_array_equal(rtl.vector(name, np.float32([x]))[0], bits_of(expected))

    check("vexp2", np.arange(-149, 128), np.ldexp(1.0, np.arange(-149, 128)))
    check("vrcp", -np.ldexp(1.0, np.arange(-127, 128)), -np.ldexp(1.0, -np.arange(-127, 128)))
    check("vrsqrt", np.ldexp(1.0, 2 * np.arange(-74, 64)), np.ldexp(1.0, -np.arange(-74, 64)))


def interpolate(curve, fraction):
    """NUM-9."""
    i, t = divmod(fraction, 1 << 19)
    y0, y1, y2 = (round(2**30 * curve((2 * i + step) / 256)) for step in range(3))
    return y0 + ((4 * y1 - 3 * y0 - y2 + (2 * (y0 - 2 * y1 + y2) * t >> 19)) * t >> 19)


def test_special_functions_have_the_bits_of_the_spec(rtl, rng):
    def exp2(x):
        n, fraction = divmod(math.floor(x * 2**26), 1 << 26)
        return math.ldexp(interpolate(lambda v: 2**v, fraction), n - 30)

    def split(x):
        half, exponent = math.frexp(x)
        return exponent - 1, int((2 * half - 1) * 2**26)

    def rcp(x):
        e, fraction = split(x)
        return math.ldexp(interpolate(lambda v: 1 / (1 + v), fraction), -e - 30)

    def rsqrt(x):
        e, fraction = split(x)
        return math.ldexp(interpolate(lambda v: ((1 + v) * (1 + e % 2)) ** -0.5, fraction), -(e // 2) - 30)

    positive = rng.integers(1, 0x7F800000, 5000, np.uint32).view(np.float32)
    mixed = np.ldexp(rng.uniform(-160, 128, 5000), -rng.geometric(0.2, 5000) + 1).astype(np.float32)
    for name, function, x in (("vexp2", exp2, mixed), ("vrcp", rcp, positive), ("vrsqrt", rsqrt, positive)):
        np.testing.assert_array_equal(
            rtl.vector(name, x[None])[0], bits_of([function(v) for v in x.tolist()])
        )
