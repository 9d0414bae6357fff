"""A slice's flat address space (MEM-1), and the regions that tile instructions touch in it (TILE-4)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from tepin_spec.config import LINE_BYTES
from tepin_spec.errors import InputError


class BusError(Exception):
    """An access needed a line that HBM failed to give (MEM-7)."""


class Storage(Protocol):
    """What the models need of a memory. Either method may raise `BusError`."""

    def read(self, address: int, size: int, /) -> bytes: ...

    def write(self, address: int, data: bytes, /) -> None: ...


def line_pieces(address: int, size: int) -> Iterator[tuple[int, int, int]]:
    """Cuts a run of bytes at line boundaries, into (line address, offset in the line, size)."""
    end = address + size
    while address < end:
        offset = address % LINE_BYTES
        count = min(LINE_BYTES - offset, end - address)
        yield address - offset, offset, count
        address += count


class Memory:
    """MEM-1: `size` bytes that start zeroed. Only the lines that were written are stored."""

    def __init__(self, size: int = 1 << 32) -> None:
        self.size = size
        self.lines: dict[int, bytearray] = {}

    def read(self, address: int, size: int) -> bytes:
        self._check(address, size)
        zeros = bytes(LINE_BYTES)
        pieces = line_pieces(address, size)
        return b"".join(self.lines.get(line, zeros)[at : at + count] for line, at, count in pieces)

    def write(self, address: int, data: bytes) -> None:
        self._check(address, len(data))
        for line, at, count in line_pieces(address, len(data)):
            start = line + at - address
            self.lines.setdefault(line, bytearray(LINE_BYTES))[at : at + count] = data[start : start + count]

    def _check(self, address: int, size: int) -> None:
        if not 0 <= address <= address + size <= self.size:
            raise InputError(f"{size} bytes at {address:#x} do not lie in a memory of {self.size:#x} bytes")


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
        return (
            [] if self.empty else [(self.address + row * self.stride, self.size) for row in range(self.rows)]
        )

    def lines(self, limit: int) -> list[int]:
        """The address of each line below `limit` that a run touches, run by run."""
        return [line for run in self.runs() for line, _, _ in line_pieces(*run) if line < limit]
