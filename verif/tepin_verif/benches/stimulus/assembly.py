"""Programs for one slice, put together an instruction at a time."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from random import Random

from tepin_spec.config import ChipConfig
from tepin_spec.isa import Collective, Slot, encode
from tepin_spec.machine import Activity, Cause

from .placement import Image
from .seats import Seat
from .tiles import MX_FORMATS, Operand, TileOp

WORD_MASK = 0xFFFF_FFFF
CODE_BYTES = 0x8000
DATA_BYTES = 0x8000
T0, T1 = 5, 6
"""The registers that tile instructions and their set-up overwrite."""


TileState = dict[str, Operand | int]
"""What slots hold, by name, and `k`."""


@dataclass(eq=False)
class Piece:
    """A step of a random program, whose code runs at any address and without the steps before it.

    It `needs` some tile state that earlier code set, and `sets` some. A `fixed` piece is one that the others
    depend on. The slices of a chip keep or drop their pieces with one `meeting` together.
    """

    fixed: bool = False
    words: list[int] = field(default_factory=list)
    image: Image = field(default_factory=list)
    needs: TileState = field(default_factory=dict)
    sets: TileState = field(default_factory=dict)
    meeting: int | None = None


@dataclass
class Program:
    """One run of one slice, and how its surroundings misbehave.

    `trap` is the cause that the program was written to end with, or None if the reference is to say. It comes
    at `trap_pc` or, if the L1 answers a partial write early (MEM-11), at `late_pc`. `extent` holds runs of
    (address, size) that cover every byte it may write. Reads of the lines `bad_reads` and write-backs of
    `bad_writes` fail, and the collective numbered `mismatch` meets another. `control_stop` rises after
    `stop_after` cycles, as soon as the activity is `stop_in`. The tile instructions of a `hollow` program are
    too large to compute: it is for the core's bench, whose units then leave memory as it is.

    One with no `seat` runs on any slice of a lone chip. The bench satisfies each `wait` unless the program is
    `forsaken`, and if `peer_fails`, a response to its first copy has `error`.
    """

    name: str
    image: Image
    entry: int
    argument: int = 0
    extent: list[tuple[int, int]] = field(default_factory=list)
    trap: Cause | None = Cause.NONE
    trap_pc: int | None = None
    late_pc: int | None = None
    bad_reads: frozenset[int] = frozenset()
    bad_writes: frozenset[int] = frozenset()
    mismatch: int | None = None
    stop_after: int | None = None
    stop_in: Activity | None = None
    hollow: bool = False
    seat: Seat | None = None
    forsaken: bool = False
    peer_fails: bool = False
    pieces: list[Piece] = field(default_factory=list)

    def with_only(self, pieces: Iterable[Piece]) -> "Program":
        """The program that some of its pieces make."""
        code = Assembly(self.image[0][0])
        for piece in pieces:
            code.repeat(piece)
        rest = code.finish(self.name)
        return replace(self, image=rest.image, pieces=rest.pieces)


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
        self._state: TileState = {}
        self._pieces: list[tuple[Piece, int, int]] = [(Piece(fixed=True), 0, 0)]
        """Each piece, with the place of its first word and of its first data."""
        self._meetings = 0

    @property
    def pc(self) -> int:
        return self.base + 4 * len(self.words)

    def step(self, *, fixed: bool = False) -> Piece:
        """Begins a piece. Whatever comes before the first is fixed."""
        self._pieces.append((piece := Piece(fixed), len(self.words), len(self.image)))
        return piece

    def meet(self) -> None:
        """Notes that this piece needs its like on the other slices."""
        self._pieces[-1][0].meeting = self._meetings
        self._meetings += 1

    def repeat(self, piece: Piece) -> None:
        """Adds a piece of another program."""
        self.step(fixed=piece.fixed).meeting = piece.meeting
        for part, value in piece.needs.items():
            if isinstance(value, Operand):
                self.tset(part, value)
            else:
                self.tsetk(value)
        self.words += piece.words
        self.image += piece.image
        self._state |= piece.sets
        self._pieces[-1][0].sets |= piece.sets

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
        if not self._changes(slot, operand):
            return
        number = Slot[slot.upper()]
        flags = {"format": operand.format, "broadcast": operand.broadcast, "stream": operand.stream}
        self.emit("tset", slot=number, **self._pair(operand.address, operand.stride), **flags)
        if operand.format in MX_FORMATS and number != Slot.C:
            self.emit("tscale", slot=number, **self._pair(operand.scale_address, operand.scale_stride))

    def tsetk(self, k: int) -> None:
        if self._changes("k", k):
            self.emit("tsetk", rs1=self.li(T0, k))

    def tile(self, op: TileOp) -> int:
        """Sets up and issues a tile instruction, and gives its PC."""
        for slot, operand in op.slots.items():
            self.tset(slot, operand)
        if op.uses_k:
            self.tsetk(op.k)
        if isinstance(op.op, Collective):
            self.meet()
        scope = {"scope": op.scope} if isinstance(op.op, Collective) else {}
        self.emit(op.name, **(self._pair(op.m, op.n) if op.slots else {}), **scope)
        return self.pc - 4

    def prefetch(self, operand: Operand, rows: int, size: int) -> None:
        self.tset("a", operand)
        self.emit("prefetch", **self._pair(rows, size))

    def finish(self, name: str, argument: int = 0) -> Program:
        """Ends the code with `ecall`."""
        pieces = self._cut()
        self.emit("ecall")
        if self.pc > self.data:
            raise ValueError(f"the code must fit in {CODE_BYTES} bytes, not {self.pc - self.base}")
        code = struct.pack(f"<{len(self.words)}I", *self.words)
        image = [(self.base, code), *self.image]
        return Program(name, image, self.base, argument, [(self.data, DATA_BYTES)], pieces=pieces)

    def _cut(self) -> list[Piece]:
        ends = [*((word, data) for _, word, data in self._pieces[1:]), (None, None)]
        for (piece, word, data), (last_word, last_data) in zip(self._pieces, ends, strict=True):
            piece.words, piece.image = self.words[word:last_word], self.image[data:last_data]
        return [piece for piece, _, _ in self._pieces if piece.words or piece.image]

    def _changes(self, part: str, value: Operand | int) -> bool:
        """Whether a part of the tile state must be set."""
        piece = self._pieces[-1][0]
        if self._state.get(part) != value:
            self._state[part] = piece.sets[part] = value
            return True
        if part not in piece.sets:
            piece.needs[part] = value
        return False

    def _pair(self, first: int, second: int) -> dict[str, int]:
        return {"rs1": self.li(T0, first), "rs2": self.li(T1, second)}
