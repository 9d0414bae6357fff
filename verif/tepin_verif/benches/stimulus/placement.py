"""Chooses where operands lie, and turns their values into bytes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from random import Random
from typing import Protocol

import numpy as np

from tepin_spec.config import LINE_BYTES, ChipConfig
from tepin_spec.isa import Format, TensorOp

from . import values
from .tiles import BITS, MX_FORMATS, Operand, Region, TileOp, blocks, row_bytes, shape
from .values import Bits, Flavour

Image = list[tuple[int, bytes]]
"""Bytes to put in memory, by address."""


@dataclass(frozen=True)
class Job:
    """An instruction, the data it starts from, and the lines whose accesses fail (MEM-7)."""

    op: TileOp
    image: Image = field(default_factory=list)
    bad_lines: frozenset[int] = frozenset()
    cycle_limit: int | None = None
    """The most cycles from the command to `done`, in a test of rate."""


class Placer(Protocol):
    random: Random

    def place(self, kind: Format | None, rows: int, size: int, *, source: bool) -> tuple[int, int]:
        """The address and stride for rows of a format's elements, or of scales if `kind` is None."""


class Arena:
    """Gives each operand lines of its own, with any alignment and stride, or all on line boundaries.

    If it is `dense`, each operand starts a line and its rows follow one another.
    """

    def __init__(self, random: Random, start: int, *, aligned: bool = False, dense: bool = False) -> None:
        self.random, self.next, self.aligned, self.dense = random, start, aligned, dense

    @classmethod
    def anywhere(cls, random: Random, config: ChipConfig, *, aligned: bool = False) -> "Arena":
        """Starts low, high or in between, so that every address bit is used. Half a MiB follows the start."""
        last = config.hbm_bytes - (1 << 19)
        # Just under a power of two, a carry runs through many bits.
        carry = (1 << last.bit_length() - 1) - 256
        start = random.choice((0, last, carry, random.randrange(0, last, LINE_BYTES)))
        return cls(random, start, aligned=aligned)

    def place(self, kind: Format | None, rows: int, size: int, *, source: bool) -> tuple[int, int]:
        random, step = self.random, alignment(kind)
        address, stride = self.next, _whole_lines(size)
        if self.dense:
            stride = size
        elif not self.aligned and random.random() < 0.75:
            address += random.randrange(0, LINE_BYTES, step)
            stride = size + random.choice((0, 0, step, random.randrange(0, 100, step)))
            if source and random.random() < 0.1:
                stride = random.choice((0, random.randrange(0, size + 1, step)))
            if rows == 1 and random.random() < 0.3:
                stride = random.randrange(0, 1 << 32, step)
        self.next = _whole_lines(address + max(rows - 1, 0) * stride + size)
        return address, stride


class Scatter:
    """Puts each operand anywhere in the HBM, with a stride of any size. Two may overlap by chance."""

    def __init__(self, random: Random, config: ChipConfig) -> None:
        self.random, self._bytes = random, config.hbm_bytes

    def place(self, kind: Format | None, rows: int, size: int, *, source: bool) -> tuple[int, int]:
        random, step = self.random, alignment(kind)
        widest = (self._bytes - size) // (rows - 1) if rows > 1 else (1 << 32) - 1
        gap = random.randint(0, widest - size) >> random.choice((0, 0, random.randrange(32)))
        stride = size + gap - gap % step
        if source and random.random() < 0.15:
            stride = random.choice((0, random.randrange(0, size + 1, step)))
        last = self._bytes - max(rows - 1, 0) * stride - size
        # Just under a multiple of a power of two, a carry runs through many bits.
        anywhere, power = random.randint(0, last), 1 << random.randint(6, 31)
        carry = max(0, anywhere - anywhere % power - random.randint(0, size))
        address = random.choices((anywhere, carry, min(last, self._bytes - 1)), (10, 10, 1))[0]
        return address - address % step, stride


class Pool:
    """Crowds operands into a small zone for each format, so that instructions overlap all the time."""

    ZONE_BYTES = 1024
    KINDS = (*BITS, None)

    def __init__(self, random: Random, start: int) -> None:
        self.random = random
        self.zones = {kind: start + index * self.ZONE_BYTES for index, kind in enumerate(self.KINDS)}
        self.end = start + len(self.KINDS) * self.ZONE_BYTES

    def place(self, kind: Format | None, rows: int, size: int, *, source: bool) -> tuple[int, int]:
        step = alignment(kind)
        stride = size + self.random.choice((0, 0, step, size))
        span = max(rows - 1, 0) * stride + size
        room = max(0, (self.ZONE_BYTES if kind is not None else LINE_BYTES) - span)
        return self.zones[kind] + self.random.randrange(0, room + 1, step), stride

    def image(self) -> Image:
        """Ordinary values throughout."""
        image = []
        for kind, address in self.zones.items():
            if kind is None:
                bits = values.scales(self.random, (1, self.ZONE_BYTES), Flavour.COARSE) - 4
            else:
                bits = elements(self.random, (1, self.ZONE_BYTES * 8 // BITS[kind]), Flavour.ORDINARY, kind)
            image.append((address, pack(bits, kind)[0]))
        return image


def operand(
    placer: Placer, element: Format, rows: int, columns: int, *, source: bool, broadcast: bool = False
) -> Operand:
    address, stride = placer.place(element, rows, row_bytes(element, columns, broadcast), source=source)
    placed = Operand(address, stride, element, broadcast, stream=source and placer.random.random() < 0.3)
    if element not in MX_FORMATS:
        return placed
    scale_address, scale_stride = placer.place(None, blocks(columns), rows, source=source)
    return replace(placed, scale_address=scale_address, scale_stride=scale_stride)


def elements(
    random: Random, size: values.Shape, flavour: Flavour, element: Format, *, factor: bool = False
) -> Bits:
    if element in MX_FORMATS:
        return values.codes(random, size, flavour, element)
    if element == Format.BF16:
        return values.bf16(random, size, flavour, factor=factor)
    return values.f32(random, size, flavour)


def pack(bits: Bits, kind: Format | None) -> list[bytes]:
    """The bytes of each row (NUM-7). The spare half of an odd E2M1 row is not zero: it must not count."""
    width = 8 if kind is None else BITS[kind]
    if width == 4:
        bits = np.pad(bits, ((0, 0), (0, bits.shape[1] % 2)), constant_values=0x7)
        bits, width = (bits[:, 0::2] | bits[:, 1::2] << 4).astype(np.uint32), 8
    return [row.tobytes() for row in bits.astype(f"<u{width // 8}")]


def filled(random: Random, op: TileOp, flavour: Flavour, given: Mapping[str, Bits] | None = None) -> Job:
    """A job with values for every operand. `given` fixes some, under keys such as `a` and `a_scales`."""
    given, image = given or {}, []
    for slot, placed in op.slots.items():
        if not (regions := op.regions(slot)) or (slot == "d" and not isinstance(op.op, TensorOp)):
            continue
        rows, columns = shape(op.op, slot, op.m, op.n, op.k)
        size = (rows, 1 if placed.broadcast else columns)
        drawn = elements(random, size, flavour, placed.format, factor=isinstance(op.op, TensorOp))
        image += _lay_out(regions[0], pack(given.get(slot, drawn), placed.format))
        if placed.format in MX_FORMATS:
            drawn = values.scales(random, (blocks(columns), rows), flavour)
            image += _lay_out(regions[1], pack(given.get(f"{slot}_scales", drawn), None))
    return Job(op, image)


def with_bus_error(random: Random, job: Job) -> Job:
    """Makes one line fail, among those that the job reads or among those that it writes."""
    touched = random.choice([touched for touched in (job.op.reads, job.op.writes) if touched])
    return replace(job, bad_lines=frozenset({random.choice(sorted(touched)) // LINE_BYTES}))


def _lay_out(region: Region, rows: list[bytes]) -> Image:
    return list(zip(region.starts, rows, strict=False))


def alignment(kind: Format | None) -> int:
    return 1 if kind is None else max(1, BITS[kind] // 8)


def _whole_lines(size: int) -> int:
    return -(-size // LINE_BYTES) * LINE_BYTES
