"""FP32 against numpy, BF16 against gfloat, and the special functions against binary64."""

import gfloat
import numpy as np
import pytest
from gfloat.formats import format_info_bfloat16

from tepin_refmodel import fp32, special

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

EDGES = [0, 1, 2, 3, 0x7F_FFFF, 0x80_0000, 0x80_0001, 0x3380_0000, 0x3380_0001, 0x3F00_0000, 0x3F7F_FFFF]
EDGES += [0x3F80_0000, 0x3F80_0001, 0x7300_0000, 0x7F7F_FFFF, 0x7F80_0000, 0x7F80_0001, 0x7FC0_0000]
EDGES += [word | 0x8000_0000 for word in EDGES]


def floats(words):
    return np.asarray(words, np.uint32).view(np.float32)


def canonical(values):
    values = np.asarray(values, np.float32)
    return np.where(np.isnan(values), 0x7FC0_0000, values.view(np.uint32))


def operand_pairs(rng):
    """Every pair of edges, random pairs, near pairs that cancel, and short fractions that tie."""
    a, b = rng.integers(0, 2**32, (2, 20_000), np.uint32)
    near = a ^ (b & 0x8000_0000) ^ (b >> rng.integers(3, 32, b.size, np.uint32))
    edge_a, edge_b = (grid.ravel().astype(np.uint32) for grid in np.meshgrid(EDGES, EDGES))
    return np.concatenate([edge_a, a, a, a & 0xFFFF_F800]), np.concatenate([edge_b, b, near, b & 0xFFFF_F000])


@pytest.mark.parametrize(
    ("rule", "oracle"), [(fp32.add, np.add), (fp32.sub, np.subtract), (fp32.mul, np.multiply)]
)
def test_arithmetic_matches_numpy(rng, rule, oracle):
    """NUM-1, NUM-2."""
    a, b = operand_pairs(rng)
    np.testing.assert_array_equal(fp32.each(rule, a, b), canonical(oracle(floats(a), floats(b))))


def test_comparisons_match_numpy(rng):
    """NUM-3. numpy leaves the sign of min(−0, +0) open, so the rule gives it here."""
    a, b = (words[:25_000] for words in operand_pairs(rng))
    x, y = floats(a), floats(b)
    zeros = (x == 0) & (y == 0)
    np.testing.assert_array_equal(fp32.each(fp32.less, a, b), x < y)
    np.testing.assert_array_equal(fp32.each(fp32.equal, a, b), x == y)
    np.testing.assert_array_equal(
        fp32.each(fp32.minimum, a, b), np.where(zeros, a | b, canonical(np.minimum(x, y)))
    )
    np.testing.assert_array_equal(
        fp32.each(fp32.maximum, a, b), np.where(zeros, a & b, canonical(np.maximum(x, y)))
    )


def test_narrowing_matches_gfloat():
    """NUM-4: every BF16 value, with the tie above it and the tie's neighbours."""
    words = (
        np.arange(2**16, dtype=np.uint32)[:, None] << 16 | np.uint32([0, 0x7FFF, 0x8000, 0x8001])
    ).ravel()
    expected = canonical(gfloat.round_ndarray(format_info_bfloat16, floats(words).astype(np.float64)))
    np.testing.assert_array_equal(fp32.each(fp32.narrow, words), expected >> 16)


TRUTH = {"exp2": np.exp2, "rcp": lambda x: 1 / x, "rsqrt": lambda x: 1 / np.sqrt(x)}


@pytest.mark.parametrize("name", TRUTH)
def test_special_function_is_within_one_ulp(rng, name):
    """NUM-13, and the special values of NUM-10 to NUM-12."""
    ordinary = np.float32([*rng.uniform(-165, 130, 20_000), *rng.uniform(1, 4, 20_000), 128, -160])
    words = np.concatenate(
        [np.uint32(EDGES), rng.integers(0, 2**32, 20_000, np.uint32), ordinary.view(np.uint32)]
    )
    result = fp32.each(getattr(special, name), words)
    truth = TRUTH[name](floats(words).astype(np.float64))
    rounded = truth.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(result[~finite], canonical(rounded[~finite]))
    np.testing.assert_array_equal(np.signbit(floats(result))[finite], np.signbit(truth)[finite])
    ulp = 2.0 ** (np.frexp(np.maximum(np.abs(truth), 2.0**-126))[1] - 24)
    assert (np.abs(floats(result) - truth) / ulp)[finite].max() < 1


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("exp2", np.arange(-149.0, 128)),
        ("rcp", 2.0 ** np.arange(-127, 128)),
        ("rsqrt", 4.0 ** np.arange(-74, 64)),
    ],
)
def test_special_function_is_exact_at_powers(name, inputs):
    """NUM-13."""
    result = fp32.each(getattr(special, name), canonical(inputs))
    np.testing.assert_array_equal(floats(result), TRUTH[name](inputs))


def test_rounding_ties_up_is_caught(rng, monkeypatch):
    monkeypatch.setattr(
        fp32, "_shift_to_nearest_even", lambda x, n: (x << 1 >> n) + 1 >> 1 if n > 0 else x << -n
    )
    with pytest.raises(AssertionError):
        test_arithmetic_matches_numpy(rng, fp32.add, np.add)
    with pytest.raises(AssertionError):
        test_narrowing_matches_gfloat()


def test_a_wrong_sample_is_caught(rng, monkeypatch):
    monkeypatch.setattr(special, "_RCP", tuple(s + 128 * (j == 77) for j, s in enumerate(special._RCP)))
    with pytest.raises(AssertionError):
        test_special_function_is_within_one_ulp(rng, "rcp")
