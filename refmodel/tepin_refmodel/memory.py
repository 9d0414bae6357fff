"""A slice's flat address space (MEM-1), and the regions that tile instructions touch in it (TILE-4)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from tepin_spec.config import LINE_BYTES

PAGE_BYTES = 1024


class BusError(Exception):
    """The L1 answered an access with `error` (MEM-7)."""


class Storage(Protocol):
    """What the models need of a memory. Either method may raise `BusError`."""

    def read(self, address: int, size: int, /) -> bytes: ...

    def write(self, address: int, data: bytes, /) -> None: ...


def _pieces(address: int, size: int, block: int) -> Iterator[tuple[int, int, int]]:
    """Cuts a run of bytes at the multiples of `block`, into (the block's number, offset in it, size)."""
    end = address + size
    while address < end:
        number, offset = divmod(address, block)
        count = min(block - offset, end - address)
        yield number, offset, count
        address += count


class Memory:
    """MEM-1: bytes that start zeroed, held only in the pages that were touched.

    It is also the model of the L1, whose ports must show a flat memory (MEM-2, PORT-4, PORT-5).
    """

    def __init__(self) -> None:
        self.pages: dict[int, bytearray] = {}

    def read(self, address: int, size: int) -> bytes:
        pieces = _pieces(address, size, PAGE_BYTES)
        return b"".join(self._page(number)[at : at + count] for number, at, count in pieces)

    def write(self, address: int, data: bytes | memoryview) -> None:
        content = bytes(data)
        for number, at, count in _pieces(address, len(content), PAGE_BYTES):
            start = number * PAGE_BYTES + at - address
            self._page(number)[at : at + count] = content[start : start + count]

    def fresh_page(self, number: int) -> bytes:
        """What a page holds until it is written."""
        return bytes(PAGE_BYTES)

    def _page(self, number: int) -> bytearray:
        if number not in self.pages:
            self.pages[number] = bytearray(self.fresh_page(number))
        return self.pages[number]


@dataclass(frozen=True)
class Region:
    """TILE-4: `rows` runs of `size` bytes, `stride` apart."""

    address: int
    stride: int
    rows: int
    size: int

    @property
    def empty(self) -> bool:
        return self.rows == 0 or self.size == 0

    @property
    def end(self) -> int:
        """Where a region that is not empty ends, without wrapping."""
        return self.address + (self.rows - 1) * self.stride + self.size

    def runs(self) -> list[tuple[int, int]]:
        """The address and size of each run."""
        if self.empty:
            return []
        return [(self.address + row * self.stride, self.size) for row in range(self.rows)]

    def lines(self, limit: int) -> list[int]:
        """The address of each line below `limit` that a run touches, run by run."""
        lines = (number * LINE_BYTES for run in self.runs() for number, _, _ in _pieces(*run, LINE_BYTES))
        return [line for line in lines if line < limit]
