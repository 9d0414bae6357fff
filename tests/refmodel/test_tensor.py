"""The tensor unit against binary64 sums of operands that gfloat decodes, and cases worked from the spec."""

import gfloat
import numpy as np
import pytest
from gfloat import formats

from tepin_refmodel import tensor
from tepin_refmodel.command import Command, Operand
from tepin_refmodel.memory import Memory
from tepin_spec.isa import Format, TensorOp, Unit

BF16, E4M3, E5M2, E2M1 = Format.BF16, Format.E4M3, Format.E5M2, Format.E2M1
D = Operand(0x10_0004, 0x104)
NAN, INF = np.nan, np.inf


def store(memory, address, stride, matrix):
    for index, row in enumerate(matrix):
        memory.write(address + index * stride, row.tobytes() + b"\xff" * 8)  # NaNs that must not be read


def store_bf16(memory, address, values):
    words = np.float32(values).view(np.uint32) >> 16
    store(memory, address, 0x202, words.astype("<u2"))
    return Operand(address, 0x202, BF16), (words << 16).view(np.float32).astype(np.float64)


def store_mx(memory, address, element, codes, scales):
    codes, scales = np.uint8(codes), np.uint8(scales)
    info = getattr(formats, f"format_info_ocp_{element.name.lower()}")
    values = gfloat.decode_ndarray(info, codes.astype(int))
    values *= 2.0 ** (scales.repeat(32, axis=1)[:, : codes.shape[1]] - 127.0)
    if element == E2M1:
        padded = np.pad(codes, ((0, 0), (0, codes.shape[1] % 2)), constant_values=7)
        codes = padded[:, ::2] + 16 * padded[:, 1::2]
    store(memory, address, 0x201, codes)
    store(memory, address + 0x8000, 0x41, scales.T)
    return Operand(address, 0x201, element, scale_address=address + 0x8000, scale_stride=0x41), values


def store_random(rng, memory, address, element, rows, k):
    if element == BF16:
        return store_bf16(
            memory, address, np.ldexp(rng.normal(size=(rows, k)), rng.integers(-6, 6, (rows, k)))
        )
    finite, sign = {E4M3: (0x7F, 0x80), E5M2: (0x7C, 0x80), E2M1: (8, 8)}[element]
    codes = rng.integers(0, finite, (rows, k)) + sign * rng.integers(0, 2, (rows, k))
    return store_mx(memory, address, element, codes, rng.integers(120, 131, (rows, -(-k // 32))))


def run(memory, op, m, n, k, a, b):
    tensor.execute(memory, Command(Unit.TENSOR, op, m, n, k, D, a, b))
    return np.array(
        [np.frombuffer(memory.read(D.address + row * D.stride, 4 * n), "<f4") for row in range(m)]
    )


@pytest.mark.parametrize("k", [1, 33, 201])
@pytest.mark.parametrize(
    ("op", "a_format", "b_format", "group"),
    [
        *((op, BF16, BF16, 4) for op in TensorOp),
        (TensorOp.MM_NT, E4M3, E4M3, 32),
        (TensorOp.MMA_NT, E5M2, E5M2, 32),
        (TensorOp.MM_NT, E4M3, E5M2, 32),
        (TensorOp.MMA_NT, E4M3, E2M1, 32),
        (TensorOp.MM_NT, E2M1, E2M1, 64),
    ],
)
def test_sum_is_within_the_bound_of_the_spec(rng, op, a_format, b_format, group, k):
    """A product meets one rounding in its addend and one in each add (TU-3), each of 2^-24 at most.

    In BF16 mode, three products in a group also lose up to 2^-26 of the fourth (TU-5).
    """
    m, n, memory = 5, 7, Memory()
    a, a_values = store_random(rng, memory, 0x1_0002, a_format, m, k)
    b, b_values = store_random(rng, memory, 0x4_0006, b_format, *((k, n) if op & 2 else (n, k)))
    b_values = b_values if op & 2 else b_values.T
    old = rng.normal(size=(m, n)).astype("<f4")
    store(memory, D.address, D.stride, old)
    start = old.astype(np.float64) * (op & 1)
    error = np.abs(run(memory, op, m, n, k, a, b) - (start + a_values @ b_values))
    relative = (1 + 2.0**-24) ** (1 + -(-k // group)) * (1 + 3 * 2.0**-26 * (a_format == BF16)) - 1
    assert (error <= relative * (np.abs(start) + np.abs(a_values) @ np.abs(b_values))).all()
    assert memory.read(D.address + 4 * n, 8) == b"\xff" * 8


@pytest.mark.parametrize(
    ("a_format", "b_format", "group"), [(E4M3, E4M3, 32), (E4M3, E2M1, 32), (E2M1, E2M1, 64)]
)
def test_mx_rounds_once_for_each_group(rng, a_format, b_format, group):
    """TU-3, TU-4, bit for bit: binary64 sums these groups exactly."""
    memory = Memory()
    a, a_values = store_random(rng, memory, 0x1_0001, a_format, 20, 201)
    b, b_values = store_random(rng, memory, 0x4_0003, b_format, 40, 201)
    expected = np.zeros((20, 40), np.float32)
    for k in range(0, 201, group):
        expected += np.float32(a_values[:, k : k + group] @ b_values[:, k : k + group].T)
    np.testing.assert_array_equal(run(memory, TensorOp.MM_NT, 20, 40, 201, a, b), expected)


@pytest.mark.parametrize(
    ("element", "code", "scale", "expected"),
    [
        (E4M3, 0x38, 0, 2.0**-127),
        (E4M3, 0x38, 134, 128),
        (E4M3, 0x00, 255, NAN),
        (E4M3, 0xFF, 127, NAN),
        (E5M2, 0x7C, 127, NAN),
        (E4M3, 0xFE, 254, -INF),
    ],
)
def test_mx_special_values(element, code, scale, expected):
    """NUM-6, TU-4: only the outputs that use the value see it."""
    memory = Memory()
    x, _ = store_mx(memory, 0x1_0000, element, [[code], [0]], [[scale], [127]])
    one, _ = store_mx(memory, 0x4_0000, E4M3, [[0x38]], [[127]])
    np.testing.assert_array_equal(run(memory, TensorOp.MM_NT, 2, 1, 1, x, one), [[expected], [0]])
    np.testing.assert_array_equal(run(memory, TensorOp.MM_NT, 1, 2, 1, one, x), [[expected, 0]])


BF16_CASES = [
    ([1, -1, 2.0**-26], [1, 1, 1], 2.0**-26),  # the last place that is kept
    ([1, -1, -1.5 * 2.0**-26], [1, 1, 1], -(2.0**-26)),  # the magnitude is cut, then given its sign
    ([1, -1, 2.0**-27], [1, 1, 1], 0),
    ([1, -1, 0, 0, 2.0**-27], [1] * 5, 2.0**-27),  # the fifth product starts a group
    ([0, 2.0**-100], [2.0**127, 1], 2.0**-100),  # a zero product does not set E
    ([2.0**-133], [2.0**100], 2.0**-33),
    ([2.0**127, 2.0**127, 3], [2.0**127, -(2.0**127), 0], 0),
    ([2.0**127], [-2], -INF),
    ([-0.0], [1], 0),
    ([INF, 2.0**127], [-(2.0**-133), 2.0**127], -INF),
    ([-2], [-INF], INF),
    ([INF], [0], NAN),
    ([INF, 1], [1, -INF], NAN),
    ([0], [NAN], NAN),
]


@pytest.mark.parametrize(("a_row", "b_row", "expected"), BF16_CASES)
def test_bf16_addend(a_row, b_row, expected):
    """TU-5, TU-6."""
    memory = Memory()
    (a, _), (b, _) = store_bf16(memory, 0x100, [a_row]), store_bf16(memory, 0x200, [b_row])
    assert run(memory, TensorOp.MM_NT, 1, 1, len(a_row), a, b).tobytes() == np.float32(expected).tobytes()


@pytest.mark.parametrize("element", [BF16, E2M1])
def test_empty_sum(element):
    """TU-3: with K = 0, `mma` leaves even a NaN's bits, and `mm` writes +0."""
    memory, operand = Memory(), Operand(format=element)
    memory.write(D.address, b"\xff" * 4)
    assert run(memory, TensorOp.MMA_NT, 1, 1, 0, operand, operand).tobytes() == b"\xff" * 4
    assert run(memory, TensorOp.MM_NT, 1, 1, 0, operand, operand).tobytes() == bytes(4)


def test_a_wrong_group_size_is_caught(rng, monkeypatch):
    monkeypatch.setitem(tensor.GROUP_SIZES, (E2M1, E2M1), 32)
    with pytest.raises(AssertionError):
        test_mx_rounds_once_for_each_group(rng, E2M1, E2M1, 64)


def test_a_dropped_group_is_caught(rng, monkeypatch):
    groups = tensor._groups
    monkeypatch.setattr(tensor, "_groups", lambda command: groups(command)[:-1])
    with pytest.raises(AssertionError):
        test_sum_is_within_the_bound_of_the_spec(rng, TensorOp.MM_NN, BF16, BF16, 4, 201)
