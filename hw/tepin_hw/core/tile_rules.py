"""What each tile instruction allows of its operands, and which regions it has (TILE-4, TILE-5).

These are expressions without state. `dispatch.py` registers them.
"""

from dataclasses import dataclass
from typing import Any

from amaranth import Cat, Const, Mux, Value
from amaranth.hdl import ValueLike
from amaranth.utils import exact_log2

from tepin_spec.config import ChipConfig
from tepin_spec.isa import (
    MX_BLOCK,
    PEER_CHIP_SHIFT,
    SCOPE_SHIFT,
    Collective,
    Format,
    RemoteOp,
    Scope,
    TensorOp,
    VectorOp,
)

from .footprint import Region

DIMENSION_BITS = 16

_BINARY = [op for op in VectorOp if VectorOp.VADD <= op <= VectorOp.VSEL]
_REDUCTIONS = (VectorOp.VREDSUM, VectorOp.VREDMAX, VectorOp.VARGMAX)
_QUANTISERS = (VectorOp.VQUANT_FLOOR, VectorOp.VQUANT_CEIL)
_TRUE = Const(1, 1)
_FLAG_BYTES = 4


@dataclass(frozen=True)
class Runs:
    """A region, if `used`: `rows` runs of `size` bytes, `stride` apart.

    It is empty with M or N of 0, unless it is a flag (TILE-5).
    """

    used: Value
    address: Value
    stride: Value
    rows: Value
    size: Value
    is_flag: bool = False


@dataclass(frozen=True)
class Rules:
    """One unit's verdict on an instruction, leaving out M and N above their limit."""

    bad_operand: Value
    misaligned: Value
    regions: dict[Region, Runs]
    writes_scales: ValueLike = 0


def tensor_rules(config: ChipConfig, state: Any, op: Value, m: Value, n: Value) -> Rules:
    """TU-1, TU-2."""
    d, a, b, k = state.d, state.a, state.b, state.k[:DIMENSION_BITS]
    k_by_n = op.matches(TensorOp.MM_NN, TensorOp.MMA_NN)
    fp8 = _fp8(config)
    bf16_pair = (a.format == Format.BF16) & (b.format == Format.BF16)
    fp8_pair = a.format.matches(*fp8) & b.format.matches(*fp8, Format.E2M1)
    fp4_pair = (a.format == Format.E2M1) & (b.format == Format.E2M1)
    allowed = (d.format == Format.F32) & (bf16_pair | ~k_by_n & (fp8_pair | fp4_pair))
    scaled = a.format != Format.BF16
    return Rules(
        bad_operand=~allowed | d.broadcast | a.broadcast | b.broadcast | too_large(state.k),
        misaligned=_misaligned(d) | _misaligned(a) | _misaligned(b),
        regions={
            Region.D: Runs(_TRUE, d.address, d.stride, m, n << 2),
            Region.A: _elements(a, m, k),
            Region.B: _elements(b, Mux(k_by_n, k, n), Mux(k_by_n, n, k)),
            Region.C_OR_A_SCALES: _scales(a, m, k, scaled),
            Region.D_OR_B_SCALES: _scales(b, n, k, scaled),
        },
    )


def vector_rules(config: ChipConfig, state: Any, op: Value, m: Value, n: Value) -> Rules:
    """VU-1, VU-2, VU-6 and the reductions."""
    d = state.d
    reduces, quantises = op.matches(*_REDUCTIONS), op.matches(*_QUANTISERS)
    plain = (d.format == Format.F32) | (d.format == Format.BF16) & ~reduces
    bad_operand = d.broadcast | ~Mux(quantises, d.format.matches(*_fp8(config), Format.E2M1), plain)
    misaligned = _misaligned(d)
    regions = {
        Region.D: _elements(d, m, Mux(reduces, 1, n)),
        Region.D_OR_B_SCALES: _scales(d, m, n, quantises),
    }
    for region, slot, used in (
        (Region.A, state.a, op != VectorOp.VIOTA),
        (Region.B, state.b, op.matches(*_BINARY)),
        (Region.C_OR_A_SCALES, state.c, op == VectorOp.VSEL),
    ):
        bad_operand |= used & ~slot.format.matches(Format.F32, Format.BF16, Format.IMM)
        misaligned |= used & _misaligned(slot)
        regions[region] = _elements(slot, m, Mux(slot.broadcast, 1, n), used & (slot.format != Format.IMM))
    return Rules(bad_operand, misaligned, regions, writes_scales=quantises)


def collective_rules(config: ChipConfig, state: Any, op: Value, m: Value, n: Value, *, system: Any) -> Rules:
    """NET-1, NET-2. A barrier names `x0` twice, so its M and N are 0."""
    d, a, k = state.d, state.a, state.k[:DIMENSION_BITS]
    operation = op[:SCOPE_SHIFT]
    moves_data = operation != Collective.BARRIER
    gathers, broadcasts = operation == Collective.ALLGATHER, operation == Collective.BROADCAST
    last_rank = Mux(op[SCOPE_SHIFT:] == Scope.GROUP, config.slices_per_group - 1, config.slices - 1)
    bad_slot = Cat((slot.format != Format.F32) | slot.broadcast for slot in (d, a)).any()
    bad_k = gathers & too_large(state.k) | broadcasts & (state.k > last_rank)
    spans_chips = (op[SCOPE_SHIFT:] == Scope.SYSTEM) & system.last.any()
    return Rules(
        bad_operand=moves_data & bad_slot | bad_k | spans_chips,
        misaligned=moves_data & (_misaligned(d) | _misaligned(a)),
        regions={
            Region.D: Runs(_TRUE, d.address, d.stride, m, Mux(gathers, last_rank, 0) * k + n << 2),
            Region.A: Runs(_TRUE, a.address, a.stride, m, n << 2),
        },
    )


def remote_rules(
    config: ChipConfig, state: Any, op: Value, m: Value, n: Value, *, system: Any, own_slice: Value
) -> Rules:
    """GEN-1, GEN-2."""
    d, a, c = state.d, state.a, state.c
    peer_slice, peer_chip = state.k[:PEER_CHIP_SHIFT], state.k[PEER_CHIP_SHIFT:]
    is_missing = (peer_chip > system.last) | (peer_slice >= config.slices)
    is_itself = state.k[:DIMENSION_BITS] == Cat(own_slice, system.chip)
    has_flag = op == RemoteOp.PUT_FLAG
    return Rules(
        bad_operand=is_missing | is_itself,
        misaligned=has_flag & c.address[:2].any(),
        regions={
            Region.D: Runs(_TRUE, d.address, d.stride, m, n),
            Region.A: Runs(_TRUE, a.address, a.stride, m, n),
            Region.C_OR_A_SCALES: Runs(
                has_flag, c.address, c.stride, Const(1), Const(_FLAG_BYTES), is_flag=True
            ),
        },
    )


def in_peer(op: Value) -> dict[Region, Value]:
    """Which regions of a remote instruction lie in its peer, where they carry no hazard (GEN-2)."""
    gets = op == RemoteOp.GET
    return {Region.D: ~gets, Region.A: gets, Region.C_OR_A_SCALES: _TRUE}


def too_large(dimension: Value) -> Value:
    return dimension[DIMENSION_BITS:].any()


def _fp8(config: ChipConfig) -> tuple[Format, ...]:
    return (Format.E4M3, Format.E5M2) if config.e5m2 else (Format.E4M3,)


def _misaligned(slot: Any) -> Value:
    low = (slot.address | slot.stride)[:2]
    return (slot.format == Format.F32) & low.any() | (slot.format == Format.BF16) & low[0]


def _elements(slot: Any, rows: Value, columns: Value, used: Value = _TRUE) -> Runs:
    """TILE-2."""
    size: ValueLike = columns
    for format_, other in (
        (Format.F32, columns << 2),
        (Format.BF16, columns << 1),
        (Format.E2M1, columns + 1 >> 1),
    ):
        size = Mux(slot.format == format_, other, size)
    return Runs(used & columns.any(), slot.address, slot.stride, rows, size)


def _scales(slot: Any, rows: Value, columns: Value, used: Value) -> Runs:
    """TILE-3: a run for each block, with a byte for each row."""
    blocks = (columns + (MX_BLOCK - 1))[exact_log2(MX_BLOCK) :]
    return Runs(used, slot.scale_address, slot.scale_stride, blocks, rows)
