"""Kernels that read the host's request (PROG-5)."""

from collections.abc import Iterator
from dataclasses import dataclass

from tepin_spec.program import REQUEST_HEADER, REQUEST_ROW

from .. import language as tl
from ..placement import POSITION_BLOCK

_SEQUENCE, _POSITION, _TOKEN, _OUTPUT = range(4)
_CHUNK_BYTES = 4


@dataclass(frozen=True)
class Request:
    address: int
    rows: tl.Int

    @staticmethod
    def size(rows: int) -> int:
        return REQUEST_HEADER.size + rows * REQUEST_ROW.size

    @property
    def words(self) -> tl.Tile:
        return tl.Tile.dense(self.address + REQUEST_HEADER.size, self.rows, REQUEST_ROW.size // 4)

    def load(self, row: tl.Int, word: int) -> tl.Int:
        return tl.load(self.words[row, word].address)


@dataclass(frozen=True)
class Chunk:
    """Adjacent rows with consecutive positions of one sequence, all in one block of positions."""

    rows: slice
    sequence: tl.Int
    position: tl.Int
    number: tl.Int = 0

    @property
    def count(self) -> tl.Int:
        return self.rows.stop - self.rows.start


@dataclass(frozen=True)
class Chunks:
    """A table of each chunk's first row, which ends with the number of rows."""

    request: Request
    address: int
    end: tl.Int

    @staticmethod
    def size(rows: int) -> int:
        return _CHUNK_BYTES * (rows + 1)

    def __iter__(self) -> Iterator[Chunk]:
        """A run-time loop over the chunks."""
        for offset in tl.range(0, self.end, _CHUNK_BYTES):
            first, stop = tl.load(self.address + offset), tl.load(self.address + offset + _CHUNK_BYTES)
            load = self.request.load
            yield Chunk(
                slice(first, stop), load(first, _SEQUENCE), load(first, _POSITION), offset // _CHUNK_BYTES
            )


@dataclass(frozen=True)
class Bands:
    """Each operation takes the step's rows `height` at a time, or with None all at once.

    While one band's product runs, the window lets the next's vector work and collectives pass it (TILE-8).
    """

    rows: tl.Int
    height: int | None

    def __iter__(self) -> Iterator[slice]:
        """A run-time loop over the bands."""
        if self.height is None:
            yield slice(0, self.rows)
            return
        for top in tl.range(0, self.rows, self.height):
            yield slice(top, tl.smaller(top + self.height, self.rows))


def only_chunk(request: Request) -> Chunk:
    """The chunk of a step of one row."""
    return Chunk(slice(0, 1), request.load(0, _SEQUENCE), request.load(0, _POSITION))


@tl.kernel
def find_chunks(request: Request, address: int) -> Chunks:
    end, previous = tl.Variable(0), tl.Variable(-1)
    for row in tl.range(request.rows):
        sequence = request.load(row, _SEQUENCE)
        with tl.when(request.load(row, _POSITION) % POSITION_BLOCK == 0):
            previous.set(-1)
        with tl.when(sequence != previous.get()):
            tl.store(address + end.get(), row)
            end.set(end.get() + _CHUNK_BYTES)
        previous.set(sequence)
    tl.store(address + end.get(), request.rows)
    return Chunks(request, address, end.get())


@tl.kernel
def embed(system: tl.System, out: tl.Tile, request: Request, table: tl.Tile, first_token: int) -> None:
    """Each slice looks up the tokens in its part of the table, and the others add zeros."""
    tl.copy(out, 0.0)
    for row in tl.range(request.rows):
        index = request.load(row, _TOKEN) - first_token
        with tl.when(index >= 0), tl.when(index < table.rows):
            tl.copy(out[row], table[index])
    system.all_reduce_sum(out, out)


@tl.kernel
def look_up_angles(cos: tl.Tile, sin: tl.Tile, chunks: Chunks, table: tl.Tile) -> None:
    """Fills each row with its position's cosines and sines, over and over."""
    half = table.columns // 2
    for chunk in chunks:
        entries = table[chunk.position : chunk.position + chunk.count]
        tl.copy(cos[chunk.rows, :half], entries[:, :half])
        tl.copy(sin[chunk.rows, :half], entries[:, half:])
    for tile in (cos, sin):
        for left in tl.range(half, tile.columns, half):
            tl.copy(tile[:, left : left + half], tile[:, :half])


@tl.kernel
def spread_positions(out: tl.Tile, request: Request) -> None:
    """Fills each row with its position, as FP32."""
    tl.int_to_float(out, request.words[:, _POSITION])


@tl.kernel
def select_outputs(out: tl.Tile, x: tl.Tile, request: Request) -> tl.Int:
    """Packs the rows that ask for output, and returns their number."""
    count = tl.Variable(0)
    for row in tl.range(request.rows):
        with tl.when(request.load(row, _OUTPUT) != 0):
            tl.copy(out[count.get()], x[row])
            count.set(count.get() + 1)
    return count.get()
