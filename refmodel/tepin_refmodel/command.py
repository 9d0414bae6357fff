"""A tile instruction with the state that it uses, and its operands in memory (TILE-1 to TILE-3)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields

import numpy as np

from tepin_spec.isa import MX_BLOCK, Format, Unit

from . import fp32, mx
from .fp32 import Words
from .memory import Region, Storage
from .mx import Bytes

MX_FORMATS = (Format.E4M3, Format.E5M2, Format.E2M1)
ELEMENT_BITS: dict[int, int] = {
    Format.F32: 32,
    Format.BF16: 16,
    Format.E4M3: 8,
    Format.E5M2: 8,
    Format.E2M1: 4,
}


def _read(memory: Storage, region: Region) -> Bytes:
    data = b"".join(memory.read(address, size) for address, size in region.runs())
    return np.frombuffer(data, np.uint8).reshape(region.rows, region.size)


def _write(memory: Storage, region: Region, matrix: np.ndarray) -> None:
    for row, (address, _) in enumerate(region.runs()):
        memory.write(address, matrix[row].tobytes())


@dataclass(frozen=True)
class Operand:
    """TILE-1: what a slot holds."""

    address: int = 0
    stride: int = 0
    format: int = Format.F32
    broadcast: int = 0
    stream: int = 0
    scale_address: int = 0
    scale_stride: int = 0

    @property
    def element_name(self) -> str:
        """The name of an MX operand's element format."""
        return Format(self.format).name.lower()

    def elements(self, rows: int, columns: int) -> Region:
        """TILE-2: where the elements lie."""
        if self.format == Format.IMM:
            return Region(0, 0, 0, 0)
        stored = min(columns, 1) if self.broadcast else columns
        return Region(self.address, self.stride, rows, math.ceil(stored * ELEMENT_BITS[self.format] / 8))

    def scales(self, rows: int, columns: int) -> Region:
        """TILE-3: a run for each block, with a byte for each row."""
        blocks = math.ceil(columns / MX_BLOCK) if self.format in MX_FORMATS else 0
        return Region(self.scale_address, self.scale_stride, blocks, rows)

    def read_fp32(self, memory: Storage, rows: int, columns: int) -> Words:
        """TILE-2: an `f32`, `bf16` or `imm` matrix, widened to FP32."""
        if self.format == Format.IMM:
            return np.full((rows, columns), self.address, np.uint32)
        data = _read(memory, self.elements(rows, columns))
        words = data.view("<u4") if self.format == Format.F32 else fp32.each(fp32.widen, data.view("<u2"))
        return np.broadcast_to(words, (rows, columns))

    def write_fp32(self, memory: Storage, words: Words) -> None:
        """TILE-2: stores an FP32 matrix as `f32`, or narrowed as `bf16`."""
        data = (
            words.astype("<u4") if self.format == Format.F32 else fp32.each(fp32.narrow, words).astype("<u2")
        )
        _write(memory, self.elements(*words.shape), data)

    def read_mx(self, memory: Storage, rows: int, columns: int) -> tuple[Bytes, Bytes]:
        """TILE-2, TILE-3: an MX matrix, as scales[row, block] and codes[row, column]."""
        data = _read(memory, self.elements(rows, columns))
        codes = mx.unpack_nibbles(data)[:, :columns] if self.format == Format.E2M1 else data
        return _read(memory, self.scales(rows, columns)).T, codes

    def write_mx(self, memory: Storage, scales: Bytes, codes: Bytes) -> None:
        """TILE-2, TILE-3: stores scales[row, block] and codes[row, column]."""
        data = mx.pack_nibbles(codes) if self.format == Format.E2M1 else codes
        _write(memory, self.elements(*codes.shape), data)
        _write(memory, self.scales(*codes.shape), scales.T)


@dataclass(frozen=True)
class Command:
    """PORT-7: `op` is the instruction's funct7. What the instruction does not use may hold anything."""

    unit: Unit
    op: int
    m: int = 0
    n: int = 0
    k: int = 0
    d: Operand = Operand()
    a: Operand = Operand()
    b: Operand = Operand()
    c: Operand = Operand()

    @classmethod
    def from_fields(cls, unit: Unit, values: Mapping[str, int]) -> "Command":
        """The command that the fields of a `cmd` port carry. A slot with no format field is `f32`."""

        def slot(name: str) -> Operand:
            return Operand(*(values.get(f"{name}_{part.name}", 0) for part in fields(Operand)))

        m, n, k = (values.get(size, 0) for size in "mnk")
        return cls(unit, values["op"], m, n, k, slot("d"), slot("a"), slot("b"), slot("c"))
