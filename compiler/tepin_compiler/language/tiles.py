"""Tiles: typed, strided matrices in a slice's memory (TILE-2). Slicing one moves no data."""

from dataclasses import dataclass, replace

from tepin_spec.isa import MX_BLOCK, Format

from .scalars import Int, ceil_divide, describe, is_known, is_multiple, parts
from .trace import KernelError

ELEMENT_BITS = {Format.F32: 32, Format.BF16: 16, Format.E4M3: 8, Format.E5M2: 8, Format.E2M1: 4}
MX_FORMATS = (Format.E4M3, Format.E5M2, Format.E2M1)

Index = Int | slice


def row_bytes(columns: Int, format: Format) -> Int:
    bits = ELEMENT_BITS[format]
    return columns * (bits // 8) if bits >= 8 else ceil_divide(columns, 8 // bits)


def span(index: Index, size: Int) -> tuple[Int, Int]:
    """The start and the length of an index. What is known at compile time must be in range."""
    if not isinstance(index, slice):
        parts(index)  # refuses what is no integer
        index = slice(index, index + 1)
    if index.step is not None:
        raise KernelError("a slice takes no step")
    start = 0 if index.start is None else index.start
    stop = size if index.stop is None else index.stop
    parts(stop - start)
    if any(isinstance(bound, int) and bound < 0 for bound in (start, stop)):
        raise KernelError("an index cannot be negative. Count back from `x.rows` or `x.columns`.")
    for margin in (stop - start, size - stop):
        if isinstance(margin, int) and margin < 0:
            raise KernelError(
                f"the slice {describe(start)}:{describe(stop)} lies outside an axis of size {describe(size)}"
            )
    return start, stop - start


@dataclass(frozen=True, eq=False)
class Scales:
    """An MX tile's scale plane (TILE-3)."""

    address: Int
    stride: Int


@dataclass(frozen=True, eq=False)
class Tile:
    """`rows` rows of `columns` elements, `stride` bytes apart. `stream` marks data that is read only once."""

    address: Int
    rows: Int
    columns: Int
    stride: Int
    format: Format = Format.F32
    scales: Scales | None = None
    stream: bool = False

    def __post_init__(self) -> None:
        if self.format not in ELEMENT_BITS:
            raise KernelError("a tile lies in memory. For a constant, pass a Python number instead.")
        if (self.format in MX_FORMATS) != (self.scales is not None):
            raise KernelError("a tile has scales exactly when its format is an MX one")

    @classmethod
    def dense(cls, address: Int, rows: Int, columns: Int, format: Format = Format.F32) -> "Tile":
        """A tile with no gap between its rows."""
        return cls(address, rows, columns, row_bytes(columns, format), format)

    @property
    def is_dense(self) -> bool:
        return is_known(self.rows, 1) or is_known(self.stride - row_bytes(self.columns, self.format), 0)

    @property
    def T(self) -> "Transposed":
        return Transposed(self)

    def __getitem__(self, index: Index | tuple[Index, Index]) -> "Tile":
        """`tile[rows]` or `tile[rows, columns]`. A single index keeps its axis, with a length of 1."""
        row_index, column_index = index if isinstance(index, tuple) else (index, slice(None))
        row, rows = span(row_index, self.rows)
        column, columns = span(column_index, self.columns)
        scales = self.scales
        if scales is not None:
            if not is_multiple(column, MX_BLOCK):
                raise KernelError(f"an MX tile can be cut only at a multiple of {MX_BLOCK} columns")
            scales = Scales(scales.address + column // MX_BLOCK * scales.stride + row, scales.stride)
        address = self.address + row * self.stride + column * ELEMENT_BITS[self.format] // 8
        return replace(self, address=address, rows=rows, columns=columns, scales=scales)

    def split_rows(self, columns: int) -> "Tile":
        """The same elements in shorter rows, such as one for each head."""
        if not (self.is_dense and self.scales is None and is_multiple(self.columns, columns)):
            raise KernelError(f"only a dense FP32 or BF16 tile of whole runs of {columns} can be split so")
        return Tile.dense(self.address, self.rows * (self.columns // columns), columns, self.format)


@dataclass(frozen=True, eq=False)
class Transposed:
    """A tile with its axes exchanged, which only `matmul` takes."""

    tile: Tile

    @property
    def rows(self) -> Int:
        return self.tile.columns

    @property
    def columns(self) -> Int:
        return self.tile.rows

    def __getitem__(self, index: tuple[Index, Index]) -> "Transposed":
        return Transposed(self.tile[index[1], index[0]])
