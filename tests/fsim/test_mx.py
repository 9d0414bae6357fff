"""MX conversion in both modes, against gfloat in binary64 and the table of NUM-8."""

import math

import gfloat
import numpy as np
import pytest
from gfloat import formats

INFO = {
    "e4m3": formats.format_info_ocp_e4m3,
    "e5m2": formats.format_info_ocp_e5m2,
    "e2m1": formats.format_info_ocp_e2m1,
}
each_element = pytest.mark.parametrize("element", INFO)


def values_of(element, codes):
    return gfloat.decode_ndarray(INFO[element], np.asarray(codes, np.int64))


def codes_of(element, values):
    rounded = gfloat.round_ndarray(INFO[element], values.astype(np.float64), sat=True)
    return gfloat.encode_ndarray(INFO[element], rounded)


def at_scale_one(bench, element, values):
    """Quantises each value beside the format's largest, which makes the block's scale 1."""
    blocks = np.stack([values, np.full_like(values, INFO[element].max)], axis=1)
    scales, codes = bench.quantise(blocks, element, "floor")
    assert (scales == 127).all()
    return codes[:, 0]


@each_element
def test_every_code_decodes(bench, element):
    """NUM-5, NUM-6: each code times 1, at several scales."""
    codes = np.arange(1 << INFO[element].k, dtype=np.uint8)[:, None]
    scales = np.array([[0], [100], [127], [134], [255]], np.uint8)
    one = ("e4m3", np.full((5, 1), 0x38, np.uint8), scales)
    result = bench.matmul(
        "mm.nt", one, (element, codes, np.full_like(codes, 127)), np.ones((5, len(codes)), "f4")
    )
    expected = np.array([[2.0**-127], [2.0**-27], [1], [128], [np.nan]]) * values_of(element, codes).T
    expected[np.isinf(expected)] = np.nan  # TU-4
    np.testing.assert_array_equal(result.view(np.float32), expected.astype(np.float32))


@each_element
def test_every_code_and_tie_encodes(bench, element):
    exact = values_of(element, range(1 << INFO[element].k - 1))
    exact = np.append(exact[np.isfinite(exact)], 2.0 ** (INFO[element].emax + 1))
    points = np.concatenate([exact[:-1], (exact[:-1] + exact[1:]) / 2]).astype(np.float32)
    points = np.concatenate(
        [points, np.nextafter(points, np.float32(0)), np.nextafter(points, np.float32(np.inf))]
    )
    points = np.concatenate([points, -points])
    np.testing.assert_array_equal(at_scale_one(bench, element, points), codes_of(element, points))


@each_element
@pytest.mark.parametrize("rule", ["floor", "ceil"])
def test_random_blocks(bench, rng, element, rule):
    info = INFO[element]
    values = np.ldexp(rng.normal(size=(300, 77)), rng.integers(-152, 125, (300, 1))).astype(np.float32)
    for row, largest in enumerate([2.0**10, info.max * 4, 3.4028235e38, 2.0**-149]):
        for nudge, towards in enumerate([0, largest, 3.4028235e38]):
            values[3 * row + nudge] = largest * rng.uniform(-0.9, 0.9, 77)
            values[3 * row + nudge, 5] = np.nextafter(np.float32(largest), np.float32(towards))
    scales, codes = bench.quantise(values, element, rule)
    for (row, block), scale in np.ndenumerate(scales):
        part = np.s_[row, 32 * block : 32 * block + 32]
        exact = values[part].astype(np.float64)
        expected = gfloat.compute_scale_amax(info.emax, exact)
        if rule == "ceil":
            expected = next(2.0**x for x in range(-127, 128) if info.max * 2.0**x >= abs(exact).max())
        assert scale == math.log2(expected) + 127
        np.testing.assert_array_equal(codes[part], codes_of(element, exact / expected))


@pytest.mark.parametrize(
    ("element", "inputs", "results"),
    [
        ("e2m1", [0.25, 1.25, 2.5, 5], [0, 1, 2, 4]),
        ("e4m3", [1.0625001, 465], [1.125, 448]),
        ("e5m2", [1.125], [1]),
    ],
)
def test_roundings_of_the_table(bench, element, inputs, results):
    assert values_of(element, at_scale_one(bench, element, np.float32(inputs))).tolist() == results


@pytest.mark.parametrize(("rule", "result"), [("floor", 896), ("ceil", 960)])
def test_scale_rules_of_the_table(bench, rule, result):
    scales, codes = bench.quantise(np.float32([[957, 1]]), "e4m3", rule)
    assert values_of("e4m3", codes)[0, 0] * 2.0 ** (int(scales[0, 0]) - 127) == result


def test_low_half_of_a_byte_comes_first(bench, code):
    """NUM-7."""
    bench.chip.write(0, 0x1000, np.float32([0.5, 6]).tobytes())
    program = code().slot("a", 0x1000, 0).slot("d", 0x2000, 0, "e2m1", scales=(0x2001, 0))
    assert not bench.run(program.tile("vquant.floor", 1, 2))
    assert bench.chip.read(0, 0x2000, 2) == bytes([0x71, 127])


@each_element
@pytest.mark.parametrize("rule", ["floor", "ceil"])
def test_zero_and_invalid_blocks(bench, element, rule):
    values = np.float32([[0, 0], [0, -0.0], [-1, np.nan], [-np.inf, 1]])
    scales, codes = bench.quantise(values, element, rule)
    assert scales.tolist() == [[0], [0], [255], [255]]
    assert codes.tolist() == [[0, 0], [0, 1 << INFO[element].k - 1], [0, 0], [0, 0]]
