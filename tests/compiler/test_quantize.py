import gfloat
import numpy as np
import pytest
from gfloat import formats

from tepin_compiler.quantize import from_bf16, pack_nibbles, quantize, to_bf16

ORACLE = {
    "e4m3": formats.format_info_ocp_e4m3,
    "e2m1": formats.format_info_ocp_e2m1,
}


def oracle_codes(element, values):
    info = ORACLE[element]
    return gfloat.encode_ndarray(info, gfloat.round_ndarray(info, values, sat=True))


def oracle_exponent(element, rule, block):
    info = ORACLE[element]
    if rule == "floor":
        return int(np.log2(gfloat.compute_scale_amax(info.emax, block)))
    return next(s for s in range(-127, 128) if np.abs(block).max() / 2.0**s <= info.max)


@pytest.mark.parametrize("element", ORACLE)
def test_every_code_every_tie_and_their_neighbours(element):
    info = ORACLE[element]
    exact = gfloat.decode_ndarray(info, np.arange(2 ** (info.k - 1)))
    exact = exact[np.isfinite(exact)].astype(np.float32)
    points = np.concatenate([exact, (exact[1:] + exact[:-1]) / 2])
    points = np.concatenate([points, np.nextafter(points, 0), np.nextafter(points, np.inf)])
    blocks = np.full((2 * len(points), 32), info.max, np.float32)
    blocks[:, 0] = np.concatenate([points, -points])
    scales, codes = quantize(blocks, element, "floor")
    assert (scales == 127).all()
    assert (codes == oracle_codes(element, blocks.astype(np.float64))).all()


@pytest.mark.parametrize("rule", ["floor", "ceil"])
@pytest.mark.parametrize("element", ORACLE)
def test_random_blocks_of_every_magnitude(element, rule):
    random = np.random.default_rng(1)
    blocks = (random.normal(size=(274, 32)) * 2.0 ** np.arange(-149, 125)[:, None]).astype(np.float32)
    scales, codes = quantize(blocks, element, rule)
    wide = blocks.astype(np.float64)
    exponents = np.array([[oracle_exponent(element, rule, block)] for block in wide])
    assert (scales == exponents + 127).all()
    assert (codes == oracle_codes(element, wide / 2.0**exponents)).all()


def test_values_that_others_got_wrong():
    for rule, expected in [("floor", 896), ("ceil", 960)]:
        scales, codes = quantize(np.float32([957]), "e4m3", rule)
        assert gfloat.decode_ndarray(ORACLE["e4m3"], codes)[0] * 2.0 ** (int(scales[0]) - 127) == expected
    assert quantize(np.float32([448]), "e4m3", "ceil")[0] == 127
    scales, codes = quantize(np.float32([[0, -0.0], [1, np.inf], [np.nan, 1]]), "e4m3", "ceil")
    assert scales.tolist() == [[0], [255], [255]] and codes.tolist() == [[0, 0x80], [0, 0], [0, 0]]
    assert pack_nibbles(quantize(np.float32([0.5, 6, -1]), "e2m1", "floor")[1]).tolist() == [0x71, 0x0A]


def test_bf16_rounds_to_nearest_even():
    upper = np.arange(1 << 16, dtype=np.uint32)[:, None] << 16
    values = (upper | np.uint32([0, 0x7FFF, 0x8000, 0x8001])).view(np.float32)
    with np.errstate(invalid="ignore"):
        expected = gfloat.round_ndarray(formats.format_info_bfloat16, values.astype(np.float64))
    np.testing.assert_array_equal(from_bf16(to_bf16(values)), expected)
