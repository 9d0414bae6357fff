"""What a unit has to do for a command: its reads, its arithmetic and its writes, a pass at a time."""

import math

import numpy as np

from tepin_spec.config import LINE_BYTES
from tepin_spec.isa import MX_BLOCK, SCOPE_SHIFT, Collective, RemoteOp, Scope, VectorOp

from ..native.checks import ACCUMULATES, B_IS_K_BY_N, OPERATION_MASK
from ..native.primitives import Record, compiled, inlined
from ..native.vector import PARTIAL_SUMS
from .cache import ORDINARY, RESULT
from .regions import copy_region, set_region
from .state import (
    A_ELEMENTS,
    A_SCALES,
    B_ELEMENTS,
    B_SCALES,
    C_ELEMENTS,
    D_ELEMENTS,
    D_SCALES,
    ENDPOINT,
    REGIONS,
    TENSOR,
    VECTOR,
)

_LINE = np.int64(LINE_BYTES)  # no literal, for which Numba would compile a function again
_WORDS_PER_LINE = LINE_BYTES // 4
_PREFETCHES_PER_PORT = 32  # MEM-6
_BEATS_IN_REACH = 3
_SHORTEST_BEAT = 24  # in requests


@inlined
def _ceil(count: int, step: int) -> int:
    return (count + step - 1) // step


@compiled
def _accesses(region: Record, width: int) -> float:
    """With requests of up to `width` bytes. One that crosses a line takes two."""
    if region.rows == 0:
        return 0.0
    bits = region.address | (region.stride if region.rows > 1 else 0) | width
    crossing = max(0, min(region.bytes, width) - (bits & -bits)) / LINE_BYTES
    return region.rows * _ceil(region.bytes, width) * (1 + crossing)


@inlined
def _cut(to: Record, whole: Record, top: int, rows: int, left: int, size: int) -> None:
    """Some runs of a region, and some bytes of each."""
    set_region(to, whole.address + top * whole.stride + left, whole.stride, rows if whole.rows else 0, size)


@inlined
def _plan_tile(chip: Record, station: Record, entry: Record) -> None:
    """TU-7, TU-8."""
    whole, own, top, left = entry.regions, station.regions, station.top, station.left
    rows, columns = min(chip.tile_rows, entry.m - top), min(chip.tile_columns, entry.n - left)
    a, b = whole[A_ELEMENTS], whole[B_ELEMENTS]
    _cut(own[D_ELEMENTS], whole[D_ELEMENTS], top, rows, 4 * left, 4 * columns)
    own[D_ELEMENTS].use = RESULT
    _cut(own[A_ELEMENTS], a, top, rows, 0, a.bytes)
    _cut(own[A_SCALES], whole[A_SCALES], 0, whole[A_SCALES].rows, top, rows)
    _cut(own[B_SCALES], whole[B_SCALES], 0, whole[B_SCALES].rows, left, columns)
    if entry.code & B_IS_K_BY_N:
        _cut(own[B_ELEMENTS], b, 0, b.rows, 2 * left, 2 * columns)
    else:
        _cut(own[B_ELEMENTS], b, left, columns, 0, b.bytes)

    station.drain = rows * _ceil(columns, min(chip.tensor_lanes, _WORDS_PER_LINE))
    reads = 0.0
    for index in range(A_ELEMENTS, C_ELEMENTS):
        reads += _accesses(own[index], _LINE)
    if entry.code & ACCUMULATES:
        copy_region(own[C_ELEMENTS], own[D_ELEMENTS])
        own[C_ELEMENTS].use = ORDINARY
        reads += station.drain

    products = 4 if a.bits == 16 else MX_BLOCK * (2 if a.bits == 4 else 1)  # in an addend (TU-2)
    turn = rows * _ceil(columns, chip.tensor_lanes) * (2 if b.bits == 8 else 1)
    station.cycles = max(_ceil(entry.k, products) * max(turn, chip.addend), station.drain)
    station.requests, station.port_cycles = reads, reads * chip.read_cycles
    station.steps = max(1, _ceil(a.bytes, LINE_BYTES))
    station.latency = chip.tensor_latency
    station.reach += 2 * reads / station.steps  # the operand registers hold two steps


@inlined
def _plan_vector(chip: Record, station: Record, entry: Record) -> None:
    """VU-7."""
    own, code = station.regions, entry.code
    reads = 0.0
    for index in range(A_ELEMENTS, REGIONS):
        reads += _accesses(own[index], _WORDS_PER_LINE * own[index].bits // 8)
    writes = _accesses(own[D_ELEMENTS], _LINE) + own[D_SCALES].rows * own[D_SCALES].bytes
    columns = max(entry.n, PARTIAL_SUMS) if code == VectorOp.VREDSUM else entry.n
    station.cycles = max(entry.m * _ceil(columns, chip.vector_lanes), writes / chip.vector_write_ports)
    station.requests = max(reads, writes)
    station.port_cycles = reads * chip.read_cycles / chip.vector_read_ports
    station.latency = chip.vector_latency
    if code == VectorOp.VREDSUM:
        station.latency += chip.sum_latency
    elif VectorOp.VEXP2.value <= code <= VectorOp.VRSQRT.value or own[D_SCALES].rows:
        station.latency += chip.function_latency


@inlined
def _plan_collective(s: Record, station: Record, entry: Record) -> None:
    """NET-7, NET-9, NET-10."""
    chip, operation = s.chip, entry.code & OPERATION_MASK
    flits = entry.m * _ceil(4 * entry.n, chip.link_bytes_per_cycle) if entry.regions[D_ELEMENTS].rows else 0
    station.cycles = flits * (entry.members if operation == Collective.ALLGATHER else 1)
    station.requests, station.port_cycles = station.cycles * chip.link_bytes_per_cycle / LINE_BYTES, flits
    if operation == Collective.BROADCAST and s.core.index % entry.members != entry.k:
        station.regions[A_ELEMENTS].rows, station.port_cycles = 0, 0.0
    levels = math.ceil(math.log2(s.core.group_size))
    if entry.code >> SCOPE_SHIFT != Scope.GROUP:
        levels += math.ceil(math.log2(s.core.groups))
    reduces = operation <= Collective.ALLREDUCE_MAX.value
    station.latency = chip.collective_latency + (chip.tree_level * (levels + 2) if reduces else levels)


@inlined
def _plan_copy(chip: Record, station: Record, entry: Record) -> None:
    """GEN-10."""
    packets = entry.m * _ceil(entry.n, chip.link_bytes_per_cycle) + (entry.code == RemoteOp.PUT_FLAG)
    station.cycles = station.port_cycles = packets
    station.requests = packets * chip.link_bytes_per_cycle / LINE_BYTES
    station.latency = 0.0


@inlined
def _divide(station: Record) -> None:
    beat = min(station.reach, max(_SHORTEST_BEAT, station.reach / _BEATS_IN_REACH))
    station.part, station.parts = 0, max(1, math.ceil(station.requests / beat))


@compiled
def plan_pass(s: Record, station: Record) -> None:
    """`reach` is how far the unit's requests run ahead of its arithmetic (PORT-7)."""
    chip, entry = s.chip, s.entries[station.place]
    for index in range(REGIONS):
        copy_region(station.regions[index], entry.regions[index])
    station.drain, station.steps = 0.0, math.inf
    station.reach = chip.lines_in_flight + chip.reads_ahead
    if station.unit == TENSOR:
        _plan_tile(chip, station, entry)
    else:
        station.reach += chip.stream_lead * chip.prefetch
        if station.unit == VECTOR:
            _plan_vector(chip, station, entry)
        elif station.unit == ENDPOINT:
            _plan_collective(s, station, entry)
        else:
            _plan_copy(chip, station, entry)
    _divide(station)


@compiled
def plan_prefetch(chip: Record, station: Record, region: Record) -> None:
    """TILE-7. It names a line a cycle."""
    copy_region(station.regions[A_ELEMENTS], region)
    station.requests = station.port_cycles = _accesses(region, _LINE)
    station.steps, station.reach = math.inf, chip.lines_in_flight + _PREFETCHES_PER_PORT * chip.hbm_ports
    _divide(station)


@inlined
def next_tile(chip: Record, station: Record, entry: Record) -> bool:
    """Moves along the row of tiles and then down. False after the last."""
    station.left += chip.tile_columns
    if station.left >= entry.n:
        station.left, station.top = 0, station.top + chip.tile_rows
    return station.top < entry.m
