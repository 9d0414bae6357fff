"""Torch mode is close to rtl mode."""

import weakref

import numpy as np
import pytest
import torch

from tepin_fsim.torch_mode import operands
from tepin_spec.isa import Format, VectorOp

SOURCES = dict.fromkeys(["vadd", "vsub", "vmul", "vmin", "vmax", "vlt", "vle", "veq"], 2) | {"vsel": 3}
EPSILON = 2.0**-23


@pytest.fixture
def both(make_bench):
    return make_bench("rtl"), make_bench("torch")


@pytest.mark.parametrize("name", [op.name.lower() for op in VectorOp if op < VectorOp.VQUANT_FLOOR])
def test_vector_instructions(both, rng, name):
    """More elements than torch mode takes at once."""
    sources = rng.normal(size=(SOURCES.get(name, 1), 300, 2000)).round(1).astype(np.float32)
    sources[0, 0, 5:8] = np.nan, np.inf, -np.inf
    exact, close = (bench.vector(name, *sources) for bench in both)
    if name == "vargmax":
        np.testing.assert_array_equal(close, exact)
        return
    # Each side's special function is within an ulp, and a sum's error is relative to its terms.
    rtol = 2 * EPSILON if name in ("vexp2", "vrcp", "vrsqrt") else 0
    atol = 2000 * EPSILON if name == "vredsum" else 0
    np.testing.assert_allclose(close.view(np.float32), exact.view(np.float32), rtol, atol)


@pytest.mark.parametrize("shape", [(1, 7, 33), (40, 50, 577), (300, 290, 2000)], ids=str)
@pytest.mark.parametrize(
    ("name", "left", "right"),
    [(name, "bf16", "bf16") for name in ("mm.nt", "mma.nt", "mm.nn", "mma.nn")]
    + [
        ("mm.nt", "e4m3", "e4m3"),
        ("mma.nt", "e5m2", "e4m3"),
        ("mm.nt", "e4m3", "e2m1"),
        ("mma.nt", "e2m1", "e2m1"),
    ],
)
def test_products(both, rng, name, left, right, shape):
    def operand(element, rows):
        values = rng.normal(size=(rows, k)).astype(np.float32)
        if element == "bf16":
            return both[0].vector("vmov", values, bf16=True)
        scales, codes = both[0].quantise(values, element, "ceil")
        return element, codes, scales

    m, n, k = shape
    a, b, d = operand(left, m), operand(right, n), rng.normal(size=(m, n)).astype(np.float32)
    exact, close = (
        bench.matmul(name, a, b.T if name.endswith("nn") else b, d).view(np.float32) for bench in both
    )
    np.testing.assert_allclose(close, exact, rtol=0, atol=2 * k * EPSILON)


@pytest.mark.parametrize("address", [0x1001, 0x2000], ids=["element", "scale"])
@pytest.mark.parametrize("writer", ["host", "program"])
def test_decoded_weights_follow_their_bytes(make_bench, code, address, writer):
    """[1, 0] × [1, 0], and then with a second element of 1.75 or a scale of 2^-65."""
    bench, program = make_bench("torch"), code()
    bench.chip.write(0, 0x1000, b"\x38\x00")
    bench.chip.write(0, 0x2000, b"\x7f")
    for slot in "ab":
        program.slot(slot, 0x1000, 0, "e4m3", scales=(0x2000, 0))
    assert not bench.run(program.slot("d", 0x3000, 0).tile("mm.nt", 1, 1, 2))
    assert bench.chip.read(0, 0x3000, 4) == np.float32(1).tobytes()
    if writer == "host":
        bench.chip.write(0, address, b"\x3e")
    else:
        program.li(1, address).li(2, 0x3E).op("sb", rs1=1, rs2=2).tile("mm.nt", 1, 1, 2)
    assert not bench.run(program)
    assert (
        bench.chip.read(0, 0x3000, 4) == np.float32(1 + 1.75**2 if address == 0x1001 else 2.0**-130).tobytes()
    )


@pytest.mark.parametrize("stride", [4, 7], ids=["contiguous", "gaps"])
def test_the_decoded_cache_serves_identical_bytes_and_no_others(stride):
    data = np.full((3, stride), 0x38, np.uint8)[:, :4]
    scales = np.full((1, 3), 127, np.uint8)
    cache, view = operands.DecodedCache(), operands.MxView(data, scales, Format.E4M3, 4, "place")
    for array in (data, scales):
        for index in np.ndindex(array.shape):
            before = cache.dequantise(view)
            assert cache.dequantise(view) is before
            array[index] += 1
            assert not cache.dequantise(view).equal(before)


@pytest.mark.parametrize("views", [1, 100], ids=["evicted", "kept"])
def test_views_follow_their_slots(make_bench, code, rng, monkeypatch, views):
    """Each instruction differs from the first of its kind in one respect, and each slice in its bytes."""
    monkeypatch.setattr(operands, "_VIEWS", views)
    move = {"name": "vmov", "m": 2, "n": 4, "address": 0x8000, "stride": 64, "element": "f32"}
    product = move | {"name": "mm.nt", "n": 2, "k": 33, "element": "e4m3", "scales": (0x9000, 4)}
    shared = [{}, {"m": 3}, {"n": 1}, {"address": 0x8004}, {"stride": 68}]
    moves = [{"element": "bf16"}, {"element": "imm"}, {"broadcast": True}]
    products = [{"k": 34}, {"element": "e2m1"}, {"scales": (0x9001, 4)}, {"scales": (0x9000, 5)}]
    cases = [move | case for case in shared + moves] + [product | case for case in shared + products]
    program = code()
    for index, case in enumerate(cases):
        instruction = [case.pop(key, None) for key in ("name", "m", "n", "k")]
        program.slot("a", **case).slot("b", **case).slot("d", 0xA000 + 64 * index, 16).tile(*instruction)

    benches = [make_bench(mode, slices_per_group=2) for mode in ("rtl", "torch")]
    for _ in range(2):
        # Values this close together have sums that are exact in any order.
        contents = rng.integers(0x30, 0x40, (2, 256), np.uint8), rng.integers(127, 129, (2, 16), np.uint8)
        results = []
        for bench in benches:
            for address, rows in zip((0x8000, 0x9000), contents, strict=True):
                for index, row in enumerate(rows):
                    bench.chip.write(index, address, row.tobytes())
            assert not bench.run(program)
            results.append([bench.chip.read(index, 0xA000, 64 * len(cases)) for index in range(2)])
        assert results[0] == results[1]


def test_kept_views_do_not_outlive_the_simulator(make_bench):
    bench = make_bench("torch")
    bench.quantise(np.ones((1, 32), np.float32), "e4m3", "ceil")
    units, hbm = weakref.ref(bench.chip._torch_units), weakref.ref(bench.chip._memories[0].hbm)
    bench.chip.close()
    assert units() is None
    assert hbm() is None


@pytest.mark.parametrize("rule", ["floor", "ceil"])
@pytest.mark.parametrize("element", ["e4m3", "e5m2", "e2m1"])
def test_scales_on_each_side_of_every_threshold(both, element, rule):
    """With every exponent and sign, so with subnormals, infinities and NaNs too."""
    fractions = np.array([0, 0x40_0000, 0x60_0000])[:, None] + [-1, 0, 1]
    largest = ((np.arange(512)[:, None] << 23) + fractions.ravel()).astype(np.uint32).ravel()
    values = np.zeros((len(largest), 32), np.uint32)
    values[:, 3], values[:, 4] = largest, 1 << 31
    exact, close = (bench.quantise(values.view(np.float32), element, rule) for bench in both)
    np.testing.assert_equal(close, exact)


@pytest.mark.parametrize("name", ["mm.nt", "mm.nn"])
def test_a_product_starts_from_plus_zero(make_bench, name):
    minus_one, zero = np.array([[0xBF80]], np.uint16), np.zeros((1, 1), np.uint16)
    assert make_bench("torch").matmul(name, minus_one, zero, np.full((1, 1), np.nan, np.float32)) == 0


def test_inference_mode_reaches_neither_the_caller_nor_an_observer(make_bench):
    bench, seen, ones = make_bench("torch"), [], np.ones((1, 4), np.float32)
    bench.vector("vmov", ones)
    assert not torch.is_inference_mode_enabled()
    bench.chip.observe(lambda _: seen.append(torch.is_inference_mode_enabled()))
    assert (bench.vector("vmov", 2 * ones).view(np.float32) == 2).all()
    assert seen == [False]
