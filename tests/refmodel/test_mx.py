"""MX conversion against gfloat, which is given binary64, and against the table in the spec."""

import gfloat
import numpy as np
import pytest
from gfloat import formats

from tepin_refmodel import mx
from tepin_spec.errors import InputError

ORACLES = {name: getattr(formats, f"format_info_ocp_{name}") for name in ("e4m3", "e5m2", "e2m1")}
every_element = pytest.mark.parametrize("element", ORACLES)
every_rule = pytest.mark.parametrize("rule", ["floor", "ceil"])


def oracle(blocks, element, rule):
    info, blocks = ORACLES[element], blocks.astype(np.float64)
    if rule == "floor":
        scales = np.array([gfloat.compute_scale_amax(info.emax, block) for block in blocks])
    else:
        every_scale = 2.0 ** np.arange(-127, 128)
        scales = every_scale[
            np.argmax(np.abs(blocks).max(axis=1, keepdims=True) / every_scale <= info.max, axis=1)
        ]
    codes = gfloat.encode_ndarray(info, gfloat.round_ndarray(info, blocks / scales[:, None], sat=True))
    return np.log2(scales)[:, None] + 127, codes


def assert_matches_oracle(blocks, element, rule):
    for ours, theirs in zip(mx.quantize(blocks, element, rule), oracle(blocks, element, rule), strict=True):
        assert ours.dtype == np.uint8
        np.testing.assert_array_equal(ours, theirs)


def with_neighbours(values):
    values = np.float32(values)
    return np.concatenate(
        [values, np.nextafter(values, np.float32(0)), np.nextafter(values, np.float32(np.inf))]
    )


@every_element
def test_every_code_decodes_as_in_gfloat(element):
    """NUM-5."""
    codes = np.arange(2 ** ORACLES[element].k)
    expected = gfloat.decode_ndarray(ORACLES[element], codes)
    np.testing.assert_array_equal(
        mx.ELEMENTS[element].decode(codes), np.where(np.isinf(expected), np.nan, expected)
    )


@every_element
@every_rule
def test_every_code_and_tie_at_many_scales(element, rule):
    """NUM-8, step 4. Each block's first value holds the scale."""
    info = ORACLES[element]
    values = gfloat.decode_ndarray(info, np.arange(2 ** (info.k - 1)))
    values = values[np.isfinite(values)]
    probes = with_neighbours([*values, *(values[1:] + values[:-1]) / 2])
    blocks = np.zeros((2 * len(probes), 32), np.float32)
    blocks[:, 0], blocks[:, 1] = info.max, [*probes, *-probes]
    for exponent in (-135, -127, 0, 100):
        assert_matches_oracle(np.ldexp(blocks, exponent), element, rule)


@every_element
@every_rule
def test_every_edge_of_the_scale(element, rule):
    """NUM-8, steps 2 and 3: around each power of two, and around each scaled largest element."""
    powers = 2.0 ** np.arange(-149, 128)
    largest = with_neighbours([*powers, *powers * ORACLES[element].max / 2 ** ORACLES[element].emax])
    largest = np.append(largest, np.finfo(np.float32).max)
    assert_matches_oracle(largest[:, None] * np.linspace(-1, 1, 32, dtype=np.float32), element, rule)


@every_element
@every_rule
def test_random_blocks(rng, element, rule):
    exponents = rng.integers(-150, 120, (500, 1)) - rng.integers(0, 12, (500, 32))
    assert_matches_oracle(np.ldexp(rng.normal(size=(500, 32)), exponents).astype(np.float32), element, rule)


@pytest.mark.parametrize(
    ("element", "rule", "values", "expected"),
    [
        ("e2m1", "floor", [0.25, 1.25, 2.5, 5], [0, 1, 2, 4]),
        ("e4m3", "floor", [1.0625001, 465], [1.125, 448]),
        ("e5m2", "floor", [1.125, 57_344], [1.0, 57_344]),
        ("e4m3", "floor", [957], [896]),
        ("e4m3", "ceil", [957], [960]),
    ],
)
def test_the_table_in_the_spec(element, rule, values, expected):
    scales, codes = mx.quantize(np.pad(np.float32(values), (0, 32 - len(values))), element, rule)
    decoded = mx.ELEMENTS[element].decode(codes) * 2.0 ** (int(scales[0]) - 127)
    assert decoded[: len(values)].tolist() == expected


def test_nibble_order():
    """NUM-7."""
    assert mx.ELEMENTS["e2m1"].decode(mx.unpack_nibbles(np.uint8([[0x71]]))).tolist() == [[0.5, 6]]
    assert mx.pack_nibbles(np.uint8([[1, 7, 15]])).tolist() == [[0x71, 0x0F]]


@every_rule
def test_zero_and_non_finite_blocks_stay_apart(rule):
    """NUM-8, steps 1 and 2."""
    x = np.full((5, 32), -1, np.float32)
    x[0], x[1], x[2, 3], x[3, 31] = 0.0, -0.0, np.nan, -np.inf
    scales, codes = mx.quantize(x.ravel(), "e4m3", rule)
    assert scales.tolist() == [0, 0, 255, 255, 119]
    assert codes.tolist() == np.repeat([0, 0x80, 0, 0, 0xF8], 32).tolist()


@pytest.mark.parametrize("shape", [(32,), (2, 3, 96), (0, 64), (4, 0)])
def test_shapes(shape):
    scales, codes = mx.quantize(np.ones(shape, np.float32, order="F"), "e2m1", "floor")
    assert (scales.shape, codes.shape) == ((*shape[:-1], shape[-1] // 32), shape)


class ForeignTensor:
    def __array__(self, *args, **options):
        raise TypeError("no BF16")


@pytest.mark.parametrize(
    ("x", "element", "rule", "message"),
    [
        (np.ones(32, np.float32), "fp8", "floor", "element must be one of e4m3, e5m2, e2m1"),
        (np.ones(32, np.float32), "e4m3", "nearest", "rule must be one of floor, ceil"),
        (np.ones(32), "e4m3", "floor", "must be float32, not float64"),
        (np.ones((32, 33), np.float32), "e4m3", "floor", "multiple of 32"),
        (np.float32(1), "e4m3", "floor", "multiple of 32"),
        ([[1.0], [1.0, 2.0]], "e4m3", "floor", "numpy cannot read it"),
        (ForeignTensor(), "e4m3", "floor", "numpy cannot read it: no BF16"),
    ],
)
def test_bad_arguments(x, element, rule, message):
    with pytest.raises(InputError, match=message) as refusal:
        mx.quantize(x, element, rule)
    assert isinstance(refusal.value, ValueError)


def test_ties_that_round_up_are_caught(monkeypatch):
    encode = mx.Element.encode
    monkeypatch.setattr(mx.Element, "encode", lambda self, values: encode(self, values * (1 + 2**-40)))
    with pytest.raises(AssertionError):
        test_every_code_and_tie_at_many_scales("e4m3", "floor")


def test_a_scale_from_a_float32_logarithm_is_caught(monkeypatch):
    exponents = mx._scale_exponents
    monkeypatch.setattr(
        mx, "_scale_exponents", lambda largest, *rest: exponents(largest * (1 + 2**-23), *rest)
    )
    with pytest.raises(AssertionError):
        test_every_edge_of_the_scale("e2m1", "floor")
