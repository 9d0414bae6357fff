"""Programs for one slice, put together an instruction at a time."""

import struct
from dataclasses import dataclass, field
from random import Random

from tepin_spec.config import ChipConfig
from tepin_spec.isa import Collective, Slot, encode
from tepin_spec.machine import Cause

from .placement import Image
from .tiles import MX_FORMATS, Operand, TileOp

WORD_MASK = 0xFFFF_FFFF
CODE_BYTES = 0x8000
DATA_BYTES = 0x8000
T0, T1 = 5, 6
"""The registers that tile instructions and their set-up overwrite."""


@dataclass
class Program:
    """One run of one slice, and how its surroundings misbehave.

    `trap` is the cause that the program was written to end with, at `trap_pc` or, if the L1 answers a partial
    write early (MEM-11), at `late_pc`. `extent` holds runs of (address, size) that cover every byte it may
    write. Reads of the lines `bad_reads` and write-backs of `bad_writes` fail, the collective numbered
    `mismatch` meets another, and `control_stop` rises after `stop_after` cycles.
    """

    name: str
    image: Image
    entry: int
    argument: int = 0
    extent: list[tuple[int, int]] = field(default_factory=list)
    trap: Cause = Cause.NONE
    trap_pc: int | None = None
    late_pc: int | None = None
    bad_reads: frozenset[int] = frozenset()
    bad_writes: frozenset[int] = frozenset()
    mismatch: int | None = None
    stop_after: int | None = None


def random_base(random: Random, config: ChipConfig) -> int:
    """A place for a program: low, high or anywhere, but clear of the HBM's first and last pages."""
    last = config.hbm_bytes - CODE_BYTES - DATA_BYTES - 0x1000
    return random.choice((0x1000, last, random.randrange(0x1000, last, 0x1000)))


class Assembly:
    """Code from `base` on, and data from `data` on."""

    def __init__(self, base: int) -> None:
        self.base, self.data = base, base + CODE_BYTES
        self.words: list[int] = []
        self.image: Image = []
        self._slots: dict[str, Operand] = {}
        self._k: int | None = None

    @property
    def pc(self) -> int:
        return self.base + 4 * len(self.words)

    def emit(self, name: str, /, **operands: int) -> None:
        self.words.append(encode(name, **operands))

    def patch(self, pc: int, name: str, /, **operands: int) -> None:
        """Puts at `pc` a branch or jump that leads here."""
        self.words[(pc - self.base) // 4] = encode(name, imm=self.pc - pc, **operands)

    def reserve(self) -> int:
        """Leaves room for `patch`."""
        self.words.append(0)
        return self.pc - 4

    def li(self, rd: int, value: int) -> int:
        low = (value + 0x800) % 0x1000 - 0x800
        high = (value - low & WORD_MASK) >> 12
        if high:
            self.emit("lui", rd=rd, imm=high)
        if low or not high:
            self.emit("addi", rd=rd, rs1=rd if high else 0, imm=low)
        return rd

    def tset(self, slot: str, operand: Operand) -> None:
        """Sets a slot, unless it holds the operand already."""
        if self._slots.get(slot) == operand:
            return
        self._slots[slot] = operand
        number = Slot[slot.upper()]
        flags = {"format": operand.format, "broadcast": operand.broadcast, "stream": operand.stream}
        self.emit("tset", slot=number, **self._pair(operand.address, operand.stride), **flags)
        if operand.format in MX_FORMATS and number != Slot.C:
            self.emit("tscale", slot=number, **self._pair(operand.scale_address, operand.scale_stride))

    def tsetk(self, k: int) -> None:
        if self._k != k:
            self._k = k
            self.emit("tsetk", rs1=self.li(T0, k))

    def tile(self, op: TileOp) -> int:
        """Sets up and issues a tile instruction, and gives its PC."""
        for slot, operand in op.slots.items():
            self.tset(slot, operand)
        if op.uses_k:
            self.tsetk(op.k)
        scope = {"scope": op.scope} if isinstance(op.op, Collective) else {}
        self.emit(op.name, **(self._pair(op.m, op.n) if op.slots else {}), **scope)
        return self.pc - 4

    def prefetch(self, operand: Operand, rows: int, size: int) -> None:
        self.tset("a", operand)
        self.emit("prefetch", **self._pair(rows, size))

    def finish(self, name: str, argument: int = 0) -> Program:
        """Ends the code with `ecall`."""
        self.emit("ecall")
        if self.pc > self.data:
            raise ValueError(f"the code must fit in {CODE_BYTES} bytes, not {self.pc - self.base}")
        code = struct.pack(f"<{len(self.words)}I", *self.words)
        return Program(name, [(self.base, code), *self.image], self.base, argument, [(self.data, DATA_BYTES)])

    def _pair(self, first: int, second: int) -> dict[str, int]:
        return {"rs1": self.li(T0, first), "rs2": self.li(T1, second)}
