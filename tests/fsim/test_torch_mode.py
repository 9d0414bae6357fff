"""Torch mode is close to rtl mode."""

import numpy as np
import pytest

from tepin_spec.isa import VectorOp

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
