"""The tensor unit (TU-1 to TU-6)."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tepin_spec.isa import MX_BLOCK, Format, TensorOp

from . import fp32, mx
from .command import Command, Operand
from .fp32 import Words
from .memory import Storage

ACCUMULATING = (TensorOp.MMA_NT, TensorOp.MMA_NN)
B_IS_K_BY_N = (TensorOp.MM_NN, TensorOp.MMA_NN)

GROUP_SIZES: dict[tuple[int, int], int] = {
    (Format.BF16, Format.BF16): 4,
    (Format.E4M3, Format.E4M3): 32,
    (Format.E4M3, Format.E5M2): 32,
    (Format.E5M2, Format.E4M3): 32,
    (Format.E5M2, Format.E5M2): 32,
    (Format.E4M3, Format.E2M1): 32,
    (Format.E5M2, Format.E2M1): 32,
    (Format.E2M1, Format.E2M1): 64,
}
"""TU-2: the products in an addend, for each pair of formats."""


def execute(memory: Storage, command: Command) -> None:
    """TU-1, TU-3: runs a command that has passed TILE-5."""
    if command.m == 0 or command.n == 0:
        return
    if command.op in ACCUMULATING:
        accumulator = command.d.read_fp32(memory, command.m, command.n)
    else:
        accumulator = np.zeros((command.m, command.n), np.uint32)
    addends = _bf16_addends if command.a.format == Format.BF16 else _mx_addends
    for addend in addends(memory, command):
        accumulator = fp32.each(fp32.add, accumulator, addend)
    command.d.write_fp32(memory, accumulator)


def _groups(command: Command) -> list[slice]:
    """TU-3: the groups of k, in order. The last may be short."""
    size = GROUP_SIZES[command.a.format, command.b.format]
    return [slice(start, start + size) for start in range(0, command.k, size)]


def _mx_addends(memory: Storage, command: Command) -> Iterator[Words]:
    """TU-4: each group's addend, for every output."""
    a, a_exponent, a_nan = _read_exact(memory, command.a, command.m, command.k)
    b, b_exponent, b_nan = _read_exact(memory, command.b, command.n, command.k)
    for group in _groups(command):
        addend = fp32.each(fp32.round_exact, a[:, group] @ b[:, group].T, a_exponent + b_exponent)
        addend[a_nan[:, group].any(axis=1), :] = fp32.NAN
        addend[:, b_nan[:, group].any(axis=1)] = fp32.NAN
        yield addend


def _read_exact(
    memory: Storage, operand: Operand, rows: int, columns: int
) -> tuple[NDArray[np.object_], int, NDArray[np.bool_]]:
    """NUM-6: an MX matrix as Python integers × 2^exponent, and where it holds no finite number."""
    element = mx.ELEMENTS[operand.element_name]
    block_scales, codes = operand.read_mx(memory, rows, columns)
    scales = block_scales[:, np.arange(columns) // MX_BLOCK]
    values = element.decode(codes)
    nan = np.isnan(values) | (scales == mx.NAN_SCALE)
    counts = np.where(nan, 0, values / 2.0**element.unit_exponent).astype(np.int64)
    return counts.astype(object) << scales.astype(object), element.unit_exponent - mx.SCALE_BIAS, nan


def _bf16_addends(memory: Storage, command: Command) -> Iterator[Words]:
    """TU-5, TU-6: each group's addend, for every output."""
    a = command.a.read_fp32(memory, command.m, command.k)
    if command.op in B_IS_K_BY_N:
        b = command.b.read_fp32(memory, command.k, command.n).T
    else:
        b = command.b.read_fp32(memory, command.n, command.k)
    for group in _groups(command):
        a_group, b_group = a[:, None, group], b[None, :, group]  # indexed by [row, column, product]
        yield _with_specials(_finite_addend(a_group, b_group), a_group, b_group)


def _split(words: Words) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """TU-5: the sign (±1), m and e of widened BF16 operands."""
    bits = words.astype(np.int64) >> 16
    field, fraction = bits >> 7 & 0xFF, bits & 0x7F
    return np.where(bits >> 15, -1, 1), np.where(field == 0, fraction, fraction + 128), np.maximum(field, 1)


def _finite_addend(a: Words, b: Words) -> Words:
    """TU-5."""
    sign_a, m_a, e_a = _split(a)
    sign_b, m_b, e_b = _split(b)
    p, e = m_a * m_b, e_a + e_b
    largest_e = np.where(p != 0, e, 0).max(axis=-1, keepdims=True)
    # The clip keeps the shift defined and changes nothing: only a product of 0 lies above E.
    t = sign_a * sign_b * ((p << 12) >> np.clip(largest_e - e, 0, 63))
    return fp32.each(fp32.round_exact, t.sum(axis=-1), largest_e[..., 0] - 280)


def _with_specials(addend: Words, a: Words, b: Words) -> Words:
    """TU-6: replaces the addends whose group holds an operand that is not finite."""
    size_a, size_b = a % fp32.SIGN, b % fp32.SIGN  # the bits without the sign
    infinite = (size_a == fp32.INFINITY) | (size_b == fp32.INFINITY)
    zero = (size_a == 0) | (size_b == 0)
    negative = (a ^ b) >= fp32.SIGN
    nan = ((size_a > fp32.INFINITY) | (size_b > fp32.INFINITY) | (infinite & zero)).any(axis=-1)
    plus, minus = (infinite & ~negative).any(axis=-1), (infinite & negative).any(axis=-1)
    addend[plus] = fp32.INFINITY
    addend[minus] = fp32.SIGN | fp32.INFINITY
    addend[nan | (plus & minus)] = fp32.NAN
    return addend
