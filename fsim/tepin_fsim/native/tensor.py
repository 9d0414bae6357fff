"""Walks a tensor instruction (TU-1, TU-3) in pieces that fit the host's caches.

A band of A's rows is decoded once, and meets B a panel of eight columns at a time. K is cut at multiples
of every group size, and the accumulators pass from one piece to the next through D, so no bit depends on
the cuts.
"""

import numpy as np

from tepin_spec.isa import Format

from ..state import SCRATCH_BYTES, A, B, D
from .checks import ACCUMULATES, B_IS_K_BY_N
from .primitives import Pointer, Record, compiled, f32_from_bits, inlined, pointer, result_bits
from .simd import LANES
from .tensor_bf16 import decode_bf16, fits_fp32, multiply_groups, multiply_wide_groups
from .tensor_mx import decode_mx, multiply_block_pairs, multiply_blocks, multiply_wide_blocks

BAND_ROWS = 128
BAND_ELEMENTS = 32_768
MAX_DEPTH = 2048
LARGEST_GROUP = 64
ROW_PADDING = 8  # keeps a band's rows out of each other's cache sets

# Offsets in the scratch space. Each area holds a band of binary64 with its padding.
AREA = SCRATCH_BYTES // 8 - 1024
ACCUMULATORS, BAND, PANEL, BAND_POWERS, PANEL_POWERS = (index * AREA for index in range(5))


@inlined
def _load_accumulators(tile: int, stride: int, rows: int, columns: int, fresh: bool, out: Pointer) -> None:
    for row in range(rows):
        d = pointer(tile + row * stride, np.int32)
        for column in range(LANES):
            out[row * LANES + column] = f32_from_bits(
                np.int32(0) if fresh or column >= columns else d[column]
            )


@inlined
def _store_accumulators(tile: int, stride: int, rows: int, columns: int, accumulators: Pointer) -> None:
    for row in range(rows):
        d = pointer(tile + row * stride, np.int32)
        for column in range(LANES):
            if column < columns:
                d[column] = result_bits(accumulators[row * LANES + column])


@inlined
def _pitch(depth: int) -> int:
    return depth + -depth % LANES + ROW_PADDING


@compiled
def _multiply_bf16(core: Record, first_row: int, rows: int, first_k: int, depth: int, fresh: bool) -> None:
    d, a, b = core.slots[D], core.slots[A], core.slots[B]
    hbm, scratch, pitch, one, lanes = core.hbm, core.scratch, _pitch(depth), np.int64(1), np.int64(LANES)
    accumulators = pointer(scratch + ACCUMULATORS, np.float32)
    band, panel = (scratch + BAND, scratch + BAND_POWERS), (scratch + PANEL, scratch + PANEL_POWERS)
    b_steps = (one, b.stride // 2) if core.operation & B_IS_K_BY_N else (b.stride // 2, one)

    source = hbm + a.address + first_row * a.stride + 2 * first_k
    a_bounds = decode_bf16(source, (a.stride // 2, one), (rows, depth), band, (pitch, one), (rows, pitch))
    for column in range(0, core.n, LANES):
        columns = min(LANES, core.n - column)
        tile = hbm + d.address + first_row * d.stride + 4 * column
        _load_accumulators(tile, d.stride, rows, columns, fresh, accumulators)
        source = hbm + b.address + 2 * (column * b_steps[0] + first_k * b_steps[1])
        b_bounds = decode_bf16(source, b_steps, (columns, depth), panel, (one, lanes), (lanes, pitch))
        if fits_fp32(a_bounds, b_bounds):
            multiply_groups(band, rows, pitch, panel, depth, accumulators)
        else:
            multiply_wide_groups(band, rows, pitch, panel, depth, accumulators)
        _store_accumulators(tile, d.stride, rows, columns, accumulators)


@compiled
def _multiply_mx(core: Record, first_row: int, rows: int, first_k: int, depth: int, fresh: bool) -> None:
    d, a, b = core.slots[D], core.slots[A], core.slots[B]
    hbm, scratch, pitch, one, lanes = core.hbm, core.scratch, _pitch(depth), np.int64(1), np.int64(LANES)
    accumulators = pointer(scratch + ACCUMULATORS, np.float32)
    band, panel = pointer(scratch + BAND, np.float64), pointer(scratch + PANEL, np.float64)

    decode_mx(hbm, a, first_row, rows, first_k, depth, band, (pitch, one))
    for column in range(0, core.n, LANES):
        columns = min(LANES, core.n - column)
        tile = hbm + d.address + first_row * d.stride + 4 * column
        _load_accumulators(tile, d.stride, rows, columns, fresh, accumulators)
        decode_mx(hbm, b, column, columns, first_k, depth, panel, (one, lanes))
        if a.format == Format.E2M1:
            multiply_block_pairs(band, rows, pitch, panel, depth, accumulators)
        elif b.format == Format.E2M1 or a.format == b.format == Format.E4M3:
            multiply_blocks(band, rows, pitch, panel, depth, accumulators)
        else:
            multiply_wide_blocks(band, rows, pitch, panel, depth, accumulators)
        _store_accumulators(tile, d.stride, rows, columns, accumulators)


@inlined
def run_tensor(core: Record) -> None:
    """Each piece adds to a band of D's rows the addends of one range of k."""
    if core.k == 0 and core.operation & ACCUMULATES:
        return
    for first_row in range(0, core.m, BAND_ROWS):
        rows = min(BAND_ROWS, core.m - first_row)
        depth = min(MAX_DEPTH, BAND_ELEMENTS // rows // LARGEST_GROUP * LARGEST_GROUP)
        for first_k in range(0, max(core.k, 1), depth):
            if core.abandon:
                return
            fresh = first_k == 0 and not core.operation & ACCUMULATES
            if core.slots[A].format == Format.BF16:
                _multiply_bf16(core, first_row, rows, first_k, min(depth, core.k - first_k), fresh)
            else:
                _multiply_mx(core, first_row, rows, first_k, min(depth, core.k - first_k), fresh)
