"""A tile instruction's operands, regions and traps (TILE-4, TILE-5)."""

import numpy as np

from tepin_spec.isa import (
    MAX_DIMENSION,
    MX_BLOCK,
    PEER_CHIP_SHIFT,
    SCOPE_SHIFT,
    Collective,
    Format,
    RemoteOp,
    Scope,
    Unit,
    VectorOp,
)
from tepin_spec.machine import Cause

from ..state import A, B, C, D
from .primitives import Record, compiled, inlined

ELEMENT_BITS = np.array([32, 16, 8, 8, 4, 0])  # TILE-2, by format
OPERATION_MASK = (1 << SCOPE_SHIFT) - 1
ACCUMULATES, B_IS_K_BY_N = 1, 2  # bits of a tensor operation

# What a slot may hold: a bit for each format, and one for the `broadcast` flag.
F32, BF16, E4M3, E5M2, E2M1, IMM = (1 << element for element in Format)
BROADCAST = 1 << len(Format)
FP8 = E4M3 | E5M2
MX = FP8 | E2M1


def _vector_operands() -> np.ndarray:
    """What each vector operation allows in each slot, or 0 where it ignores the slot (VU-1 to VU-6)."""
    op = VectorOp
    allowed = np.zeros((max(op) + 1, 4), np.int64)
    source = F32 | BF16 | IMM | BROADCAST
    allowed[:, D] = F32 | BF16
    allowed[[op.VREDSUM, op.VREDMAX, op.VARGMAX], D] = F32
    allowed[[op.VQUANT_FLOOR, op.VQUANT_CEIL], D] = MX
    allowed[:, A] = source
    allowed[op.VIOTA, A] = 0
    allowed[[op.VADD, op.VSUB, op.VMUL, op.VMIN, op.VMAX, op.VLT, op.VLE, op.VEQ, op.VSEL], B] = source
    allowed[op.VSEL, C] = source
    return allowed


VECTOR_OPERANDS = _vector_operands()


@inlined
def is_reduction(operation: int) -> bool:
    return VectorOp.VREDSUM.value <= operation <= VectorOp.VARGMAX.value


@inlined
def is_collective(core: Record, operation: Collective) -> bool:
    return core.unit == Unit.COLLECTIVE and core.operation & OPERATION_MASK == operation


@inlined
def _allowed(core: Record, index: int) -> int:
    """What the instruction allows in a slot, or 0 if it ignores the slot."""
    if core.unit == Unit.VECTOR:
        return VECTOR_OPERANDS[core.operation, index]
    if core.unit == Unit.COLLECTIVE:  # NET-2
        return F32 if index <= A and not is_collective(core, Collective.BARRIER) else 0
    if index in (D, C):  # TU-2
        return F32 if index == D else 0
    if core.operation & B_IS_K_BY_N:
        return BF16
    if index == A:
        return BF16 | MX
    left = 1 << core.slots[A].format
    return MX if left & FP8 else left


@inlined
def _shape(core: Record, index: int) -> tuple[int, int]:
    """A used slot's rows and columns."""
    if core.unit == Unit.TENSOR and index == A:
        return core.m, core.k
    if core.unit == Unit.TENSOR and index == B:
        return (core.k, core.n) if core.operation & B_IS_K_BY_N else (core.n, core.k)
    if index == D and core.unit == Unit.VECTOR and is_reduction(core.operation):
        return core.m, 1
    if index == D and is_collective(core, Collective.ALLGATHER):
        return core.m, (core.members - 1) * core.k + core.n
    return core.m, core.n


@inlined
def _sizes_are_bad(core: Record) -> bool:
    if max(core.m, core.n) > MAX_DIMENSION:
        return True
    if is_collective(core, Collective.BROADCAST):
        return core.k >= core.members
    return (core.unit == Unit.TENSOR or is_collective(core, Collective.ALLGATHER)) and core.k > MAX_DIMENSION


@inlined
def _set_region(region: Record, address: int, stride: int, rows: int, size: int) -> None:
    region.address, region.stride, region.bytes = address, stride, size
    region.rows = rows if size else 0


@inlined
def region_end(region: Record) -> int:
    return region.address + (region.rows - 1) * region.stride + region.bytes if region.rows else 0


@inlined
def _check_remote(core: Record) -> Cause:
    """GEN-2. The flag is the region of `c`."""
    slices = core.groups * core.group_size
    chip, place = core.k >> PEER_CHIP_SHIFT, core.k & (1 << PEER_CHIP_SHIFT) - 1
    core.peer = chip * slices + place
    if (
        max(core.m, core.n) > MAX_DIMENSION
        or chip >= core.chips
        or place >= slices
        or core.peer == core.index
    ):
        return Cause.BAD_OPERAND

    flagged, outside = core.operation == RemoteOp.PUT_FLAG, False
    for index in range(4):
        slot = core.slots[index]
        slot.used = index <= A or (index == C and flagged)
        slot.rows = slot.columns = slot.scales.rows = 0
        if index == C and flagged:
            slot.rows, slot.columns = 1, 4
        elif slot.used and core.m and core.n:
            slot.rows, slot.columns = core.m, core.n
        _set_region(slot.elements, slot.address, 0 if index == C else slot.stride, slot.rows, slot.columns)
        if region_end(slot.elements) > core.hbm_bytes:
            outside = True
    if flagged and core.slots[C].address & 3:
        return Cause.MISALIGNED
    return Cause.BAD_ADDRESS if outside else Cause.NONE


@compiled
def check_operands(core: Record) -> Cause:
    """Gives each slot its shape and regions, and makes the checks of TILE-5 in their order."""
    if core.unit == Unit.REMOTE:
        return _check_remote(core)
    scope = core.operation >> SCOPE_SHIFT
    if core.unit == Unit.COLLECTIVE and scope == Scope.SYSTEM and core.chips > 1:  # NET-1
        return Cause.BAD_OPERAND
    core.members = core.group_size * (1 if scope == Scope.GROUP else core.groups)
    if _sizes_are_bad(core):
        return Cause.BAD_OPERAND

    misaligned = outside = False
    for index in range(4):
        slot = core.slots[index]
        slot.elements.rows = slot.scales.rows = slot.rows = slot.columns = 0
        allowed = _allowed(core, index)
        slot.used = allowed != 0
        if not allowed:
            continue
        holds = 1 << slot.format | (BROADCAST if slot.broadcast else 0)
        if holds & ~allowed or (holds & E5M2 and not core.e5m2):
            return Cause.BAD_OPERAND
        bits = ELEMENT_BITS[slot.format]
        if bits > 8 and (slot.address | slot.stride) & bits // 8 - 1:
            misaligned = True
        if core.m == 0 or core.n == 0:
            continue

        rows, columns = _shape(core, index)
        slot.rows, slot.columns = rows, columns
        row_bytes = ((1 if slot.broadcast else columns) * bits + 7) // 8
        _set_region(slot.elements, slot.address, slot.stride, rows, row_bytes)
        if holds & MX:  # TILE-3
            blocks = (columns + MX_BLOCK - 1) // MX_BLOCK
            _set_region(slot.scales, slot.scale_address, slot.scale_stride, blocks, rows)
        if max(region_end(slot.elements), region_end(slot.scales)) > core.hbm_bytes:
            outside = True

    return Cause.MISALIGNED if misaligned else Cause.BAD_ADDRESS if outside else Cause.NONE
