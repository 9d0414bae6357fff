"""One slice's memory map: where each weight, constant and buffer lies, and the table that says so."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tepin_spec.config import LINE_BYTES, ChipConfig
from tepin_spec.isa import MX_BLOCK, Format
from tepin_spec.program import ElementName, TensorInfo

from . import language as tl
from .language.tiles import ELEMENT_BITS, MX_FORMATS
from .weights import WeightPiece, round_up, row_stride

ELEMENT_NAMES: dict[Format, ElementName] = {
    Format.F32: "fp32",
    Format.BF16: "bf16",
    Format.E4M3: "e4m3",
    Format.E2M1: "e2m1",
}
_MAX_STAGGER = 32 << 10
# A buffer rests for this many operations before its reuse, so that reuse adds no hazard between neighbours
# and an operation's outputs outlast the start of the next (PROG-9).
# `rests=False` is for one that a later operation has read, and whose next writer waits for that anyway.
_REST = 2


@dataclass(frozen=True)
class Constant:
    """A table that the compiler computes. Slices whose tables have the same key share one copy."""

    address: int
    render: Callable[[], np.ndarray]


def known(value: tl.Int) -> int:
    assert isinstance(value, int)
    return value


class Memory:
    """Hands out addresses from `base` upwards."""

    def __init__(self, config: ChipConfig, slice_index: int, base: int) -> None:
        self.end = base
        self.weights: dict[WeightPiece, int] = {}
        self.constants: dict[Hashable, Constant] = {}
        self.tensors: dict[TensorInfo, None] = {}
        self._slice = slice_index
        self._period = min(config.l1_kib * 512, _MAX_STAGGER)
        self._phase = base
        self._clock = 0
        self._sizes: dict[int, tuple[int, int]] = {}
        self._taken: list[tuple[int, int]] = []
        self._repeating: Iterator[tuple[int, int]] | None = None
        self._free: dict[tuple[int, int], dict[int, int]] = defaultdict(dict)

    def allocate(self, size: int, *, hot: int = 0) -> int:
        """`size` bytes that start on a line.

        Decoding touches only the first `hot` bytes of a buffer. Those parts are staggered to fall in
        different sets of the L1, where sizes that are round numbers would make them collide.
        """
        if hot:
            self.end += (self._phase - self.end) % self._period
            self._phase += round_up(hot, LINE_BYTES)
        address = self.end
        self.end += round_up(size, LINE_BYTES)
        return address

    def take(self, size: int, hot: int) -> int:
        """As `allocate`, for memory that `release` may take back."""
        if self._repeating:
            address, taken_size = next(self._repeating)
            assert size == taken_size
            return address
        resting = self._free[size, hot]
        if rested := [address for address, ready in resting.items() if ready <= self._clock]:
            del resting[address := min(rested)]  # the same few buffers stay in the L1
        else:
            address = self.allocate(max(size, 1), hot=hot)
            self._sizes[address] = size, hot
        self._taken.append((address, size))
        return address

    def release(self, address: int, *, rests: bool = True) -> None:
        if not self._repeating:
            self._free[self._sizes[address]][address] = self._clock + (_REST + 1 if rests else 0)

    def mark(self) -> int:
        """A place for `repeat` to go back to."""
        return len(self._taken)

    @contextmanager
    def repeat(self, mark: int) -> Iterator[None]:
        """Hands out the same buffers again, so that one table describes two versions of some code."""
        self._repeating, clock = iter(self._taken[mark:]), self._clock
        yield
        assert next(self._repeating, None) is None
        self._repeating, self._clock = None, clock

    def end_operation(self) -> None:
        self._clock += 1

    def buffer(self, rows: int, columns: int, format: Format = Format.F32) -> tl.Tile:
        """A tile whose address `release` takes. It is dense unless its format is MX."""
        if format not in MX_FORMATS:
            stride = columns * ELEMENT_BITS[format] // 8
            return tl.Tile(self.take(rows * stride, stride), rows, columns, stride, format)
        stride = row_stride(columns, format)
        plane = round_up(-(-columns // MX_BLOCK) * rows, LINE_BYTES)
        address = self.take(plane + rows * stride, plane + stride)
        return tl.Tile(address + plane, rows, columns, stride, format, tl.Scales(address, rows))

    def release_buffer(self, tile: tl.Tile, *, rests: bool = True) -> None:
        self.release(known(tile.scales.address if tile.scales else tile.address), rests=rests)

    def constant(self, key: Hashable, rows: int, columns: int, render: Callable[[], np.ndarray]) -> tl.Tile:
        """A dense table of 32-bit values."""
        if key not in self.constants:
            self.constants[key] = Constant(self.allocate(4 * rows * columns), render)
        return tl.Tile.dense(self.constants[key].address, rows, columns)

    def weight(self, piece: WeightPiece, layer: tl.Int) -> tl.Tile:
        """The running layer's copy of a piece."""
        if not piece.size:
            return piece.tile(self.end)
        per_layer = "{layer}" in piece.name
        if piece not in self.weights:
            self.weights[piece] = self.allocate(piece.size)
            for index in range(piece.layers):
                self.describe(
                    piece.name.format(layer=index),
                    piece.tile(self.weights[piece] + index * piece.layer_bytes),
                    piece.logical_shape,
                    (piece.rows.start, piece.columns.start),
                    kind="weight",
                    layer=index if per_layer else None,
                )
        return piece.tile(self.weights[piece] + (layer if per_layer else 0) * piece.layer_bytes)

    def describe(
        self,
        name: str,
        tile: tl.Tile,
        logical_shape: tuple[int, ...],
        origin: tuple[int, int],
        *,
        kind: Literal["weight", "constant", "activation"] = "activation",
        layer: int | None = None,
        element: ElementName | None = None,
    ) -> None:
        """Enters a tile in the tensor table (PROG-8), as a piece of a matrix or a vector."""
        skipped = 2 - len(logical_shape)
        piece = TensorInfo(
            name=name,
            layer=layer,
            slice=self._slice,
            kind=kind,
            format=element or ELEMENT_NAMES[tile.format],
            address=known(tile.address),
            shape=(known(tile.rows), known(tile.columns))[skipped:],
            strides=(known(tile.stride) * 8 // ELEMENT_BITS[tile.format], 1)[skipped:],
            origin=origin[skipped:],
            logical_shape=logical_shape,
            scale_address=known(tile.scales.address) if tile.scales else None,
            scale_strides=(1, known(tile.scales.stride)) if tile.scales else (),
        )
        if all(piece.shape):
            self.tensors[piece] = None
