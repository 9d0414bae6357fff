import math

import gfloat
import numpy as np
import pytest
import torch
from gfloat import formats

from tepin_verif.golden.fake_quant import E2M1, E4M3, E5M2, MxQuantiser, round_bf16, round_element

ORACLES = {
    E4M3: formats.format_info_mxfp8_e4m3,
    E5M2: formats.format_info_mxfp8_e5m2,
    E2M1: formats.format_info_mxfp4_e2m1,
}
each_element = pytest.mark.parametrize("element", ORACLES, ids=["e4m3", "e5m2", "e2m1"])
each_rule = pytest.mark.parametrize("rule", ["floor", "ceil"])


def with_neighbours(values):
    values = np.asarray(values, dtype=np.float32)
    return np.concatenate([values, np.nextafter(values, 0), np.nextafter(values, np.inf)])


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(actual.numpy().view(np.uint32), expected.astype(np.float32).view(np.uint32))


def oracle_block(block, element, rule):
    oracle = ORACLES[element]
    block = block.astype(np.float64)
    if rule == "floor":
        scale = gfloat.compute_scale_amax(oracle.etype.emax, block)
    else:
        largest = np.abs(block).max()
        scale = next(2.0**s for s in range(-127, 128) if largest / 2.0**s <= oracle.etype.max)
    return gfloat.round_ndarray(oracle.etype, block / scale, sat=True) * scale


@each_element
def test_every_code_and_tie_rounds_as_gfloat_does(element):
    oracle = ORACLES[element].etype
    codes = gfloat.decode_ndarray(oracle, np.arange(2**oracle.k))
    values = np.unique(codes[np.isfinite(codes)])
    x = with_neighbours([*values, *(values[1:] + values[:-1]) / 2, -0.0, 1e-44, 1e30, -1e30])
    expected = gfloat.round_ndarray(oracle, x.astype(np.float64), sat=True)
    assert_same_bits(round_element(torch.from_numpy(x), element), expected)


@each_element
@each_rule
def test_blocks_match_gfloat_over_the_whole_range_of_fp32(element, rule):
    rng = np.random.default_rng(0)
    exponents = np.arange(-149, 124)[:, None] + rng.integers(-12, 1, size=(273, 32))
    anywhere = rng.standard_normal((273, 32)) * 2.0**exponents
    edges = with_neighbours([top * 2.0**e for top in (1, element.largest) for e in (-128, -127, -3, 0, 100)])
    at_edges = rng.uniform(-1, 1, size=(len(edges), 32)) * edges[:, None]
    at_edges[:, 7] = edges
    x = np.concatenate([anywhere, at_edges]).astype(np.float32)
    expected = np.stack([oracle_block(block, element, rule) for block in x])
    assert_same_bits(MxQuantiser(element, rule)(torch.from_numpy(x)), expected)


@pytest.mark.parametrize("length", [1, 31, 32, 33, 80])
def test_blocks_run_along_the_last_axis_and_the_last_may_be_short(length):
    x = (np.random.default_rng(1).standard_normal((3, length)) * 1.3 ** np.arange(length)).astype(np.float32)
    expected = [
        np.concatenate([oracle_block(row[k : k + 32], E2M1, "ceil") for k in range(0, length, 32)])
        for row in x
    ]
    given = torch.tensor(x)
    assert_same_bits(MxQuantiser(E2M1, "ceil")(given), np.stack(expected))
    assert_same_bits(given, x)


@pytest.mark.parametrize(
    ("element", "given", "expected"),
    [
        (E2M1, [0.25, 1.25, 2.5, 5], [0, 1, 2, 4]),
        (E4M3, [1.0625001, 465], [1.125, 448]),
        (E5M2, [1.125], [1]),
    ],
)
def test_values_that_are_easy_to_round_wrongly(element, given, expected):
    assert round_element(torch.tensor(given), element).tolist() == expected


@pytest.mark.parametrize(("rule", "expected"), [("floor", 896), ("ceil", 960)])
def test_only_floor_saturates(rule, expected):
    assert MxQuantiser(E4M3, rule)(torch.tensor([957.0, 1.0])).tolist() == [expected, 1]


@each_rule
def test_an_all_zero_block_takes_the_smallest_scale(rule):
    quantiser = MxQuantiser(E4M3, rule)
    assert quantiser.scale_exponent(torch.zeros(1)).item() == -127
    assert quantiser(torch.zeros(32)).tolist() == [0] * 32


@each_rule
@pytest.mark.parametrize("special", [math.nan, math.inf, -math.inf])
def test_a_special_value_makes_its_own_block_nan(rule, special):
    x = torch.ones(64)
    x[40] = special
    result = MxQuantiser(E4M3, rule)(x)
    assert result[:32].tolist() == [1] * 32
    assert result[32:].isnan().all()


def test_bf16_ties_go_to_even():
    assert round_bf16(torch.tensor([1 + 2**-8, 1 + 3 * 2**-8])).tolist() == [1, 1 + 2**-6]
