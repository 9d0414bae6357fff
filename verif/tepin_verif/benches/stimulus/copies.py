"""`put`, `put.flag`, `get` and `wait` as steps of a program (GEN-1 to GEN-3)."""

from dataclasses import dataclass
from functools import cached_property
from random import Random

from tepin_refmodel.remote import FLAG_BYTES
from tepin_spec.config import ChipConfig
from tepin_spec.isa import Format, RemoteOp, Unit, VectorOp

from .assembly import T0, T1, Assembly
from .packets import Place
from .placement import Placer, Scatter, alignment
from .seats import k_of
from .tiles import Operand, Region, TileOp

MAILBOX_BYTES = 32
"""A flag, and then the bytes that it announces."""
_MAILBOXES = 0x5000
_FEW_BYTES = 4096


@dataclass(frozen=True)
class CopyOp(TileOp):
    """A remote instruction. `reads` and `writes` hold only the slice's own bytes (GEN-2)."""

    op: RemoteOp  # type: ignore[assignment]

    @property
    def unit(self) -> Unit:
        return Unit.REMOTE

    @property
    def uses_k(self) -> bool:
        return True

    @property
    def local_slot(self) -> str:
        return "d" if self.op == RemoteOp.GET else "a"

    def regions(self, slot: str) -> list[Region]:
        operand = self.slots[slot]
        if slot == "c":
            return [Region(operand.address, 0, 1, FLAG_BYTES)]
        return [Region(operand.address, operand.stride, self.m, self.n)] if self.m and self.n else []

    @cached_property
    def reads(self) -> frozenset[int]:
        return self._bytes("" if self.op == RemoteOp.GET else "a")

    @cached_property
    def writes(self) -> frozenset[int]:
        return self._bytes("d" if self.op == RemoteOp.GET else "")


def copy_of(op: RemoteOp, peer: Place, m: int, n: int, **slots: Operand) -> CopyOp:
    return CopyOp(op, m, n, k_of(peer), slots)


def runs(placer: Placer, m: int, n: int, *, source: bool, kind: Format | None = None) -> Operand:
    """Bytes among those of a format, in a slot whose own format and flags are noise (GEN-1)."""
    return _disguised(placer.random, *placer.place(kind, m, n, source=source))


def copy_op(
    placer: Placer, config: ChipConfig, op: RemoteOp, peer: Place, m: int, n: int, kind: Format | None = None
) -> CopyOp:
    """The placer gives the local bytes. The peer's lie anywhere, or among those, with no hazard."""
    random, gets = placer.random, op == RemoteOp.GET
    local = runs(placer, m, n, source=not gets, kind=kind)
    afar = Scatter(random, config) if m * n < _FEW_BYTES and random.random() < 0.7 else placer
    far = runs(afar, m, n, source=gets, kind=kind) if m and n else _disguised(random, 0, 0)
    slots = {"d": local, "a": far} if gets else {"d": far, "a": local}
    if op == RemoteOp.PUT_FLAG:
        flag = random.randrange(0, config.hbm_bytes, FLAG_BYTES)
        slots["c"] = _disguised(random, flag, random.getrandbits(32))
    return copy_of(op, peer, m, n, **slots)


def least_step(op: TileOp, slot: str, *, scales: bool) -> int:
    """What the address and the stride of a slot's elements or scales must be multiples of (TILE-5)."""
    if isinstance(op, CopyOp):
        return FLAG_BYTES if slot == "c" else 1
    return alignment(None if scales else op.slots[slot].format)


def wait(code: Assembly, address: int, least: int) -> int:
    """Gives the PC of the `wait`."""
    code.emit("wait", rs1=code.li(T0, address), rs2=code.li(T1, least))
    return code.pc - 4


def wait_for_mail(random: Random, code: Assembly, number: int) -> int:
    """Waits at a mailbox of its own until the bench fills it, and copies what came. Gives the PC."""
    mailbox = code.data + _MAILBOXES + 2 * MAILBOX_BYTES * number
    least = max(1, random.choice((1, 1 << random.randrange(32), *(random.getrandbits(32) for _ in range(3)))))
    before = random.choice((0, below(random, least))).to_bytes(FLAG_BYTES, "little")
    code.image.append((mailbox, before.ljust(MAILBOX_BYTES, b"\0")))
    copy = {"d": Operand(mailbox + MAILBOX_BYTES), "a": Operand(mailbox)}
    for slot, operand in copy.items():
        code.tset(slot, operand)
    pc = wait(code, mailbox, least)
    if random.random() < 0.5:
        code.tile(TileOp(VectorOp.VMOV, 1, MAILBOX_BYTES // 4, 0, copy))
    else:
        code.emit("lw", rd=T1, rs1=T0, imm=FLAG_BYTES)
        code.emit("sw", rs2=T1, rs1=T0, imm=MAILBOX_BYTES)
    return pc


def below(random: Random, limit: int) -> int:
    """A lower number, often one that differs from `limit` only from some bit down."""
    bit = 1 << random.choice([bit for bit in range(32) if limit >> bit & 1])
    return random.choice((limit - 1, limit ^ bit, (limit ^ bit) | (bit - 1), random.randrange(limit)))


def _disguised(random: Random, address: int, stride: int) -> Operand:
    return Operand(address, stride, random.choice(list(Format)), random.random() < 0.3, random.random() < 0.3)
