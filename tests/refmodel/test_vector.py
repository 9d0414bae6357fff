"""The vector unit against numpy, and its operand forms against cases worked from the spec."""

import numpy as np
import pytest

from tepin_refmodel import mx, vector
from tepin_refmodel.command import Command, Operand
from tepin_refmodel.memory import Memory
from tepin_spec.isa import Format, Unit, VectorOp

D_ADDRESS = 0x10_0000


def run(op, *sources, shape=None, d=None):
    """Runs on dense FP32 arrays or on operands, and gives the memory."""
    memory, operands = Memory(), []
    memory.write(D_ADDRESS, b"\xaa" * 64)
    for index, source in enumerate(sources):
        if isinstance(source, np.ndarray):
            memory.write(index << 16, source.tobytes())
            element = Format.F32 if source.itemsize == 4 else Format.BF16
            source = Operand(index << 16, source.strides[0], element, broadcast=source.shape[1] == 1)
        operands.append(source)
    m, n = shape or sources[0].shape
    d = d or Operand(D_ADDRESS, 4 if VectorOp.VREDSUM <= op <= VectorOp.VARGMAX else 4 * n)
    vector.execute(memory, Command(Unit.VECTOR, op, m, n, 0, d, *operands))
    return memory


def result(memory, count, dtype="<f4"):
    return np.frombuffer(memory.read(D_ADDRESS, count * np.dtype(dtype).itemsize), dtype)


ORACLES = {
    VectorOp.VMOV: lambda a, b, c: a,
    VectorOp.VADD: lambda a, b, c: a + b,
    VectorOp.VSUB: lambda a, b, c: a - b,
    VectorOp.VMUL: lambda a, b, c: a * b,
    VectorOp.VMIN: lambda a, b, c: np.minimum(a, b),
    VectorOp.VMAX: lambda a, b, c: np.maximum(a, b),
    VectorOp.VLT: lambda a, b, c: a < b,
    VectorOp.VLE: lambda a, b, c: a <= b,
    VectorOp.VEQ: lambda a, b, c: a == b,
    VectorOp.VSEL: lambda a, b, c: np.where(c == 0, b, a),
    VectorOp.VITOF: lambda a, b, c: a.view(np.int32).astype(np.float32),
    VectorOp.VIOTA: lambda a, b, c: np.indices(a.shape)[1],
    VectorOp.VABS: lambda a, b, c: np.abs(a),
    VectorOp.VEXP2: lambda a, b, c: np.exp2(np.float64(a)),
    VectorOp.VRCP: lambda a, b, c: 1 / np.float64(a),
    VectorOp.VRSQRT: lambda a, b, c: 1 / np.sqrt(np.float64(a)),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("op", ORACLES, ids=lambda op: op.name)
def test_elementwise(rng, op):
    """VU-2. Only the special functions may differ from numpy, by NUM-13."""
    pool = np.float32([0.0, -0.0, np.nan, np.inf, -np.inf, *rng.normal(size=5)])
    sources = rng.choice(pool, (3, 9, 70))
    tolerance = 2.0**-23 if op >= VectorOp.VEXP2 else 0
    expected = np.float64(ORACLES[op](*sources)).ravel()
    np.testing.assert_allclose(result(run(op, *sources), 9 * 70), expected, rtol=tolerance)


def test_source_forms():
    """TILE-2, VU-1: a BF16 column that is broadcast, and an immediate whose stride is ignored."""
    ten = Operand(0x4120_0000, 0xFFFF_FFFF, Format.IMM)
    memory = run(VectorOp.VADD, np.uint16([[0x3F80], [0xC000]]), ten, shape=(2, 3))
    assert result(memory, 6).tolist() == [11, 11, 11, 8, 8, 8]


def test_only_a_copy_to_fp32_keeps_a_nan():
    """VU-2, NUM-4."""
    words = np.uint32([[0xFF80_0001, 0x3F81_8000]])
    assert result(run(VectorOp.VMOV, words), 2, "<u4").tolist() == [0xFF80_0001, 0x3F81_8000]
    narrowed = run(VectorOp.VMOV, words, d=Operand(D_ADDRESS, 0, Format.BF16))
    assert result(narrowed, 3, "<u2").tolist() == [0x7FC0, 0x3F82, 0xAAAA]


@pytest.mark.parametrize("n", [1, 63, 64, 200])
def test_sum_order(rng, n):
    """VU-3, bit for bit."""
    a = rng.normal(size=(8, n)).astype(np.float32)
    partial = np.pad(a, ((0, 0), (0, -n % 64))).reshape(8, -1, 64).cumsum(axis=1)[:, -1]
    while partial.shape[1] > 1:
        partial = np.add(*np.hsplit(partial, 2))
    np.testing.assert_array_equal(result(run(VectorOp.VREDSUM, a), 8), partial.ravel())


@pytest.mark.parametrize(
    ("row", "largest", "column"),
    [
        ([0xBF80_0000, 0x4000_0000, 0x4000_0000], 0x4000_0000, 1),
        ([0x8000_0000, 0, 0], 0, 1),
        ([0xFF80_0000, 0xFF80_0000], 0xFF80_0000, 0),
        ([0x7F80_0000, 0xFF80_0001, 0x7FC0_0000], 0x7FC0_0000, 1),
        ([0xFFFF_FFFF], 0x7FC0_0000, 0),
    ],
)
def test_max_and_argmax(row, largest, column):
    """VU-4, VU-5."""
    assert result(run(VectorOp.VREDMAX, np.uint32([row])), 1, "<u4") == largest
    assert result(run(VectorOp.VARGMAX, np.uint32([row])), 1, "<u4") == column


def test_an_empty_reduction_writes_nothing():
    """TILE-5."""
    assert result(run(VectorOp.VREDSUM, Operand(), shape=(1, 0)), 1, "<u4") == 0xAAAA_AAAA


@pytest.mark.parametrize(
    ("op", "tail"), [(VectorOp.VQUANT_FLOOR, [0x07, 127]), (VectorOp.VQUANT_CEIL, [0x06, 128])]
)
def test_quantiser_layout(op, tail):
    """VU-6, TILE-3: a short last block, an odd N, and the scale plane."""
    a = np.float32([[0.5, 6] * 16 + [7], [-2, 24] * 16 + [-1]])
    d = Operand(D_ADDRESS, 18, Format.E2M1, scale_address=D_ADDRESS + 36, scale_stride=3)
    rows = [0x71] * 16 + [tail[0], 0xAA] + [0x79] * 16 + [0x0E, 0xAA]
    assert result(run(op, a, d=d), 42, "u1").tolist() == [*rows, 127, 129, 0xAA, tail[1], 125, 0xAA]


def test_swapped_nibbles_are_caught(monkeypatch):
    pack = mx.pack_nibbles
    monkeypatch.setattr(mx, "pack_nibbles", lambda codes: pack(codes) >> 4 | pack(codes) << 4)
    with pytest.raises(AssertionError):
        test_quantiser_layout(VectorOp.VQUANT_FLOOR, [0x07, 127])


def test_a_reversed_sum_is_caught(rng, monkeypatch):
    monkeypatch.setitem(vector.REDUCTIONS, VectorOp.VREDSUM, lambda row: vector.row_sum(row[::-1]))
    with pytest.raises(AssertionError):
        test_sum_order(rng, 200)


def test_vabs_clears_only_the_sign_bit():
    """VU-2: a copy, so a NaN keeps its payload and a subnormal its value."""
    a = np.array([[0xBFC0_0000, 0x3F80_0000, 0x8000_0000, 0x8000_0001, 0xFF80_0000, 0xFF80_1234]], "<u4")
    expected = [0x3FC0_0000, 0x3F80_0000, 0, 1, 0x7F80_0000, 0x7F80_1234]
    assert result(run(VectorOp.VABS, a), 6, "<u4").tolist() == expected
