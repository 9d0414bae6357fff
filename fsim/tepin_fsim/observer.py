"""What an observer learns of a tile instruction."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tepin_spec.isa import Collective, Format, RemoteOp, Slot, TensorOp, Unit

from .collectives import header_of
from .reports import mnemonic
from .state import Core, RegionState


@dataclass(frozen=True)
class Region:
    """`rows` runs of `bytes` bytes, `stride` apart (TILE-4)."""

    address: int
    stride: int
    rows: int
    bytes: int


@dataclass(frozen=True)
class Operand:
    """A slot (TILE-1), with the shape that the instruction gives it: 0 × 0 if M or N is 0."""

    address: int
    stride: int
    format: Format
    broadcast: bool
    stream: bool
    scale_address: int
    scale_stride: int
    rows: int
    columns: int


@dataclass(frozen=True)
class TileEvent:
    """A tensor, vector, collective or remote instruction that has just finished.

    `k` is the register, whether or not the instruction uses it, and `slots` holds only those that it uses.
    `reads` and `writes` are exactly the bytes touched, with no empty region. A source that was `d` itself
    has already been overwritten.

    Those two are in the memory of `slice`, so they leave out what a remote instruction touches in `peer`,
    which is counted through the system too. Its slots' columns are bytes.
    """

    slice: int
    pc: int
    word: int
    m: int
    n: int
    k: int
    slots: Mapping[Slot, Operand]
    reads: tuple[Region, ...]
    writes: tuple[Region, ...]
    peer: int | None = None

    @property
    def name(self) -> str:
        return mnemonic(self.word)


Observer = Callable[[TileEvent], None]


def _regions(*regions: RegionState) -> list[Region]:
    return [Region(each.address, each.stride, each.rows, each.bytes) for each in regions if each.rows]


def event_of(core: Core) -> TileEvent:
    """Describes the instruction at the core's PC."""
    slots = {}
    reads: list[Region] = []
    writes: list[Region] = []
    for index, slot in zip(Slot, core.slots, strict=True):
        if slot.used:
            slots[index] = Operand(
                slot.address,
                slot.stride,
                Format(slot.format),
                bool(slot.broadcast),
                bool(slot.stream),
                slot.scale_address,
                slot.scale_stride,
                slot.rows,
                slot.columns,
            )
            (writes if index == Slot.D else reads).extend(_regions(slot.elements, slot.scales))

    instruction = core.index, core.pc, core.word, core.m, core.n, core.k, slots
    if core.unit == Unit.REMOTE:  # GEN-1
        if core.operation == RemoteOp.GET:
            return TileEvent(*instruction, (), tuple(writes), core.peer)
        return TileEvent(*instruction, tuple(_regions(core.slots[Slot.A].elements)), (), core.peer)
    if core.unit == Unit.TENSOR and core.operation in (TensorOp.MMA_NT, TensorOp.MMA_NN):
        reads += writes
    elif core.unit == Unit.COLLECTIVE and writes:  # NET-2
        operation, d = header_of(core).operation, writes[0]
        if operation == Collective.ALLGATHER:
            starts = (d.address + 4 * core.k * rank for rank in range(core.members))
            writes = [Region(start, d.stride, d.rows, 4 * core.n) for start in starts]
        elif operation == Collective.BROADCAST and core.index % core.members != core.k:
            reads = []
    return TileEvent(*instruction, tuple(reads), tuple(writes))
