"""Finds the overlaps that TILE-6 leaves undefined, exactly, and records writes for MEM-4."""

import numpy as np

from tepin_spec.isa import Collective, RemoteOp, Unit, VectorOp

from ..state import A, C, D, Undefined
from .checks import is_collective, region_end
from .primitives import Record, compiled, inlined, pointer


@compiled
def common_byte(region: Record, offset: int, size: int, other: Record, other_size: int) -> int:
    """A byte among `size` at `offset` in a run of `region` and the first `other_size` of `other`'s, or -1."""
    if region_end(region) <= other.address or region_end(other) <= region.address:
        return -1
    for row in range(region.rows):
        start = region.address + row * region.stride + offset - other.address
        if start + size > 0:
            # Runs are equally long, so the last that starts before this one ends reaches the furthest.
            last = min((start + size - 1) // other.stride, other.rows - 1) if other.stride else 0
            if last * other.stride + other_size > start:
                return other.address + max(start, last * other.stride)
    return -1


@inlined
def _overlaps(written: Record, offset: int, size: int, other: Record, other_size: int) -> bool:
    return common_byte(written, offset, size, other, other_size) >= 0


@inlined
def shares_of_d(core: Record) -> tuple[int, int, int]:
    """The count, pitch and size in bytes of the parts that are written of each row of `d` (NET-2)."""
    if is_collective(core, Collective.ALLGATHER):
        return core.members, 4 * core.k, 4 * core.n
    return 1, 0, core.slots[D].elements.bytes


@inlined
def reads_sources(core: Record) -> bool:
    """NET-2: only the root of a broadcast does."""
    return not is_collective(core, Collective.BROADCAST) or core.index % core.members == core.k


@inlined
def _is_exempt(core: Record, source: Record) -> bool:
    """Whether a source may overlap `d`: it is `d` itself, or it is not read."""
    if not reads_sources(core):
        return True
    element_wise = core.unit == Unit.VECTOR and core.operation < VectorOp.VREDSUM.value
    in_place = core.unit == Unit.COLLECTIVE and not is_collective(core, Collective.ALLGATHER)
    d = core.slots[D]
    return (
        (element_wise or in_place)
        and source.address == d.address
        and source.format == d.format
        and (source.stride == d.stride or core.m == 1)
        and (not source.broadcast or core.n == 1)
    )


@compiled
def find_overlap(core: Record) -> Undefined:
    elements, scales = core.slots[D].elements, core.slots[D].scales
    if elements.rows == 0:
        return Undefined.NONE
    shares, pitch, size = shares_of_d(core)
    start = np.int64(0)
    if (elements.rows > 1 and elements.stride < size) or (scales.rows > 1 and scales.stride < scales.bytes):
        return Undefined.WRITES_TWICE
    if core.unit == Unit.REMOTE:  # GEN-2
        flag = core.slots[C].elements
        return (
            Undefined.WRITES_TWICE if _overlaps(elements, start, size, flag, flag.bytes) else Undefined.NONE
        )
    if _overlaps(elements, start, size, scales, scales.bytes):
        return Undefined.WRITES_TWICE
    for share in range(1, shares):
        # Shares are evenly spaced, so two of them meet only if one meets the first.
        if _overlaps(elements, share * pitch, size, elements, size):
            return Undefined.WRITES_TWICE

    for index in range(A, 4):
        source = core.slots[index]
        if not source.used or _is_exempt(core, source):
            continue
        if _overlaps(scales, start, scales.bytes, source.elements, source.elements.bytes):
            return Undefined.WRITES_SOURCE
        for share in range(shares):
            for read in (source.elements, source.scales):
                if _overlaps(elements, share * pitch, size, read, read.bytes):
                    return Undefined.WRITES_SOURCE
    return Undefined.NONE


@compiled
def mark(core: Record, region: Record, offset: int, size: int) -> None:
    written, epoch = pointer(core.written, np.uint8), core.epoch
    for row in range(region.rows):
        start = region.address + row * region.stride + offset
        for word in range(start >> 2, start + size + 3 >> 2):
            written[word] = epoch


@inlined
def mark_written(core: Record) -> None:
    """Marks what the instruction writes in its own slice."""
    if core.unit == Unit.REMOTE and core.operation != RemoteOp.GET:
        return
    d = core.slots[D]
    shares, pitch, size = shares_of_d(core)
    for share in range(shares):
        mark(core, d.elements, share * pitch, size)
    mark(core, d.scales, np.int64(0), d.scales.bytes)
