"""Copies between layouts, and strided views into them, derived from their maps.

A copy is the map destination ∘ source⁻¹, from one offset to the other. A `vmov` moves rows of consecutive
elements at one stride (TILE-2), so it can cover two chains of offset bits that the map only moves. Other
such chains become loops, and each bit that the map mixes with another doubles the instructions.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tepin_spec.isa import MAX_DIMENSION

from . import control, instructions
from .gf2 import BitMatrix
from .scalars import Int, is_multiple
from .tiles import ELEMENT_BITS, Tile
from .trace import KernelError

MAX_PIECES = 4096
_LONGEST_CHAIN = MAX_DIMENSION.bit_length() - 1


@dataclass(frozen=True)
class Storage:
    """A tile of 2^m × 2^n with a known stride, and the map from an index to an offset in its row order."""

    tile: Tile
    layout: BitMatrix

    @property
    def element_bytes(self) -> int:
        return ELEMENT_BITS[self.tile.format] // 8

    def bytes_to(self, offset: int) -> int:
        assert isinstance(self.tile.columns, int) and isinstance(self.tile.stride, int)
        row, column = divmod(offset, self.tile.columns)
        return row * self.tile.stride + column * self.element_bytes


@dataclass(frozen=True)
class Plan:
    """The bits of the source's offset, by what covers them: a row, the rows, each loop, and unrolled code."""

    mapping: BitMatrix
    run: Sequence[int]
    rows: Sequence[int]
    loops: Sequence[Sequence[int]]
    mixed: Sequence[int]


def plan(out: Storage, source: Storage) -> Plan:
    mapping = out.layout @ source.layout.inverse()
    bits = range(len(mapping.images))

    def steps(bit: int, times: int = 1) -> tuple[int, int]:
        return times * source.bytes_to(1 << bit), times * out.bytes_to(mapping.images[bit])

    chains: list[list[int]] = []
    for bit in filter(mapping.moves, bits):
        if chains and steps(chains[-1][-1], 2) == steps(bit) and len(chains[-1]) < _LONGEST_CHAIN:
            chains[-1].append(bit)
        else:
            chains.append([bit])
    is_run = chains and steps(chains[0][0]) == (source.element_bytes, out.element_bytes)
    run = chains.pop(0) if is_run else []
    mixed = [bit for bit in bits if not mapping.moves(bit)]
    chains.sort(key=len, reverse=True)
    if chains:
        return Plan(mapping, run, chains[0], chains[1:], mixed)
    # Any two runs are a strided tile, if they come in the same order on both sides.
    pair = [bit for bit in mixed if mapping.owns(bit, mapping.images[bit].bit_length() - 1)][:1]
    return Plan(mapping, run, pair, [], [bit for bit in mixed if bit not in pair])


def _loop_nest(
    loops: Sequence[Sequence[int]], mapping: BitMatrix, out: Storage, source: Storage
) -> Iterator[tuple[Int, Int]]:
    if not loops:
        yield out.tile.address, source.tile.address
        return
    lowest = 1 << loops[0][0]
    for there, here in _loop_nest(loops[1:], mapping, out, source):
        for index in control.count(1 << len(loops[0])):
            yield there + index * out.bytes_to(mapping(lowest)), here + index * source.bytes_to(lowest)


def convert(out: Storage, source: Storage) -> None:
    """Copies each element, and changes its format if the two differ in that too."""
    steps = plan(out, source)
    if 1 << len(steps.mixed) > MAX_PIECES:
        raise KernelError(
            f"converting between these layouts takes {1 << len(steps.mixed):,} separate instructions, and "
            f"the limit is {MAX_PIECES:,}. Use a smaller tensor, or layouts that mix fewer bits."
        )
    shape = 1 << len(steps.rows), 1 << len(steps.run)
    next_row = 1 << steps.rows[0] if steps.rows else 0

    def piece(side: Storage, base: Int, first: int, second: int) -> Tile:
        start = side.bytes_to(first)
        return Tile(base + start, *shape, side.bytes_to(second) - start, side.tile.format)

    for there, here in _loop_nest(steps.loops, steps.mapping, out, source):
        for chosen in itertools.product(*((0, 1 << bit) for bit in reversed(steps.mixed))):
            offsets = sum(chosen), sum(chosen) + next_row
            instructions.copy(piece(out, there, *map(steps.mapping, offsets)), piece(source, here, *offsets))


def transpose(out: Tile, source: Tile) -> None:
    """For any sizes: a row of one tile is a column of the other, which is a tile of its own."""
    by_rows = not (isinstance(out.rows, int) and isinstance(out.columns, int)) or out.rows <= out.columns
    for index in control.count(out.rows if by_rows else out.columns):
        if by_rows:
            instructions.copy(row_as_column(out[index]), source[:, index])
        else:
            instructions.copy(out[:, index], row_as_column(source[index]))


def row_as_column(row: Tile) -> Tile:
    return Tile.dense(row.address, row.columns, 1, row.format)


def _axis_offsets(layout: BitMatrix, bits: range, start: Int, length: Int) -> tuple[Int, np.ndarray]:
    """The offsets of part of one axis: a term to add, and a table to combine by exclusive or."""
    if not isinstance(length, int):
        raise KernelError("a slice of this layout needs a size that is known at compile time")
    table = BitMatrix(layout.images[bits.start : bits.stop]).table()
    if isinstance(start, int):
        return 0, table[start : start + length]
    above = bits[length.bit_length() - 1 :]
    if length.bit_count() != 1 or not is_multiple(start, length) or not all(map(layout.moves, above)):
        raise KernelError(
            "a run-time index into this layout must pick an aligned block, by bits that no swizzle touches. "
            "Loop with Python's `range`, or convert the tensor with `.to(tl.RowMajor())`."
        )
    term: Int = 0
    for _, group in itertools.groupby(above, lambda bit: layout.images[bit].bit_length() - bit):
        chain = list(group)
        term += start // (1 << chain[0] - bits.start) % (1 << len(chain)) * layout.images[chain[0]]
    return term, table[:length]


def strided_view(storage: Storage, rows: tuple[Int, Int], columns: tuple[Int, Int]) -> Tile:
    """A box of a dense storage as a tile. Each axis is given as a start and a length."""
    tile, layout = storage.tile, storage.layout
    assert isinstance(tile.columns, int)
    split = tile.columns.bit_length() - 1
    row_term, down = _axis_offsets(layout, range(split, len(layout.images)), *rows)
    column_term, across = _axis_offsets(layout, range(split), *columns)
    offsets = down[:, None] ^ across
    if not offsets.size:
        return Tile.dense(tile.address, len(down), len(across), tile.format)
    first = int(offsets[0, 0])
    stride = int(offsets[1, 0]) - first if len(down) > 1 else len(across)
    if (
        stride < 0
        or (offsets != first + stride * np.arange(len(down))[:, None] + np.arange(len(across))).any()
    ):
        raise KernelError(
            "in this layout, the slice is not rows of consecutive elements at one stride, as an instruction "
            "needs. Take a smaller box, or convert the tensor with `.to(tl.RowMajor())`."
        )
    address = tile.address + (first + row_term + column_term) * storage.element_bytes
    return Tile(address, len(down), len(across), stride * storage.element_bytes, tile.format)
