"""Programs whose copy, `wait` or scope traps, and waits that never end (GEN-2, GEN-3, NET-1)."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random

from tepin_spec.config import LINE_BYTES, MAX_CHIPS, ChipConfig
from tepin_spec.isa import Collective, RemoteOp, Scope
from tepin_spec.machine import Activity, Cause

from .assembly import WORD_MASK, Assembly, Program
from .copies import CopyOp, copy_op, wait, wait_for_mail
from .operations import COLLECTIVES, collective_header, collective_op
from .packets import System
from .placement import Arena
from .scatter import at_the_brink
from .seats import Seat, k_of
from .tiles import TileOp
from .traps import TrapPrograms, with_slot


class RemoteTraps(TrapPrograms):
    """The programs are for the slice `index`, on a chip that has others on both sides of it."""

    def __init__(self, random: Random, config: ChipConfig, base: int, index: int) -> None:
        super().__init__(random, config, base)
        last = random.randint(2, MAX_CHIPS - 2)
        self.seat = Seat(index, System(random.randrange(1, last), last))

    def refused(self) -> Iterator[Program]:
        """What fails the core's own checks."""
        for name, cause, op in (*self._bad_copies(), *self._across_chips()):
            code, _ = self._start()
            yield self._end(code, name, cause, code.tile(op))
        end = self.config.hbm_bytes
        cases = [(self.base + offset, Cause.MISALIGNED) for offset in (1, 2)]
        if end <= WORD_MASK:
            cases += [(end, Cause.BAD_ADDRESS), (end + 2, Cause.MISALIGNED)]
        for address, cause in cases:
            code, _ = self._start()
            yield self._end(code, f"a wait at {address:#x}", cause, wait(code, address, 0))

    def allowed(self) -> Program:
        """Each comes as near to a trap as it can."""
        code, arena = self._start()
        system, last = self.seat.system, self.config.slices - 1
        for op in RemoteOp:
            copy = self._copy(arena, op)
            code.tile(replace(copy, k=k_of((system.last, last))))
            code.tile(replace(copy, k=k_of((0, self.seat.slice))))
            for slot in copy.slots:
                code.tile(at_the_brink(self.config, copy, slot, scales=False, past=False))
            nowhere = with_slot(with_slot(copy, "d", address=WORD_MASK), "a", address=WORD_MASK)
            code.tile(replace(nowhere, m=0, n=0xFFFF))
            code.tile(replace(nowhere, m=0xFFFF, n=0))
            # Only a put.flag looks at `c`.
            code.tset("c", replace(copy.slots["a"], address=WORD_MASK))
        wait(code, self.config.hbm_bytes - 4, 0)
        return self._end(code, "copies at the edge of what is legal", Cause.NONE, None)

    def failures(self) -> Iterator[Program]:
        """A bus error at either end of a copy, and under a `wait` (MEM-7)."""
        for op in RemoteOp:
            code, arena = self._start()
            pc = code.tile(copy := self._copy(arena, op))
            failing = self._failing_write if op == RemoteOp.GET else self._failing
            yield failing(code, f"the local end of {copy.name}", pc, copy.slots[copy.local_slot].address)
            code, arena = self._start()
            pc = code.tile(copy := self._copy(arena, op))
            program = self._end(code, f"a bus error at the peer of {copy.name}", Cause.BUS_ERROR, pc)
            yield replace(program, peer_fails=True)
        for least in (0, WORD_MASK):
            code, arena = self._start()
            program = self._failing(code, "a wait", wait(code, arena.next, least), arena.next)
            yield replace(program, forsaken=True)
        code, arena = self._start()
        wait_for_mail(self.random, code, 0)
        program = self._end(code, "a failing line that only a peer reads", Cause.NONE, None)
        yield replace(program, bad_reads=frozenset({arena.next // LINE_BYTES}))

    def endless_waits(self) -> Iterator[Program]:
        """A `wait` gives way to each kind of older trap, and to a stop (GEN-3)."""
        for make in (self._product, self._reduce, self._copy):
            code, arena = self._start()
            pc = code.tile(op := make(arena))
            wait_for_mail(self.random, code, 0)
            if op.op is Collective.ALLREDUCE_SUM:
                program = self._end(code, "a wait behind a mismatch", Cause.COLLECTIVE_MISMATCH, pc)
                yield replace(program, mismatch=0, forsaken=True)
            else:
                program = self._failing(code, f"{op.name} before a wait", pc, op.slots["a"].address)
                yield replace(program, forsaken=True)
        for _ in range(2):
            code = Assembly(self.base)
            wait_for_mail(self.random, code, 0)
            program = self._end(code, "a wait that only a stop ends", Cause.NONE, None)
            stop_after = self.random.randint(300, 400)
            yield replace(program, forsaken=True, stop_after=stop_after, stop_in=Activity.COLLECTIVE)

    def _bad_copies(self) -> Iterator[tuple[str, Cause, TileOp]]:
        random, config, system = self.random, self.config, self.seat.system
        arena = Arena(random, self.base + 0xC000, aligned=True)
        peers = {
            "the slice itself": k_of(self.seat.place),
            "the chip after the last": k_of((system.last + 1, 0)),
            "the highest chip": k_of((MAX_CHIPS - 1, 0)),
            "K past its limit": k_of((0, 0)) | 1 << random.randrange(16, 32),
        }
        if config.slices < 256:
            peers["the slice after the last"] = k_of((0, config.slices))
            peers["a slice far past the last"] = k_of((system.chip, random.randrange(config.slices, 256)))
        for name, k in peers.items():
            copy = replace(self._copy(arena, random.choice(list(RemoteOp))), k=k, m=random.choice((0, 2)))
            yield f"{copy.name} with {name}", Cause.BAD_OPERAND, copy
        flagged = self._copy(arena, RemoteOp.PUT_FLAG)
        astray = with_slot(flagged, "c", address=WORD_MASK)
        yield "a copy with M past its limit", Cause.BAD_OPERAND, replace(flagged, m=0x1_0000)
        yield "a copy with N past its limit", Cause.BAD_OPERAND, replace(astray, n=0x1_0000)
        yield "a misaligned flag past the HBM", Cause.MISALIGNED, astray
        for offset in (1, 2):
            yield "a misaligned flag", Cause.MISALIGNED, replace(with_slot(flagged, "c", address=offset), m=0)
        for op in RemoteOp:
            copy = self._copy(arena, op)
            for slot in "da":
                moved = at_the_brink(config, copy, slot, scales=False, past=True)
                yield f"slot {slot} of {copy.name} past the HBM", Cause.BAD_ADDRESS, moved
        if config.hbm_bytes <= WORD_MASK:
            moved = with_slot(flagged, "c", address=config.hbm_bytes)
            yield "a flag past the HBM", Cause.BAD_ADDRESS, moved
            yield "the flag of an empty copy past the HBM", Cause.BAD_ADDRESS, replace(moved, n=0)

    def _across_chips(self) -> Iterator[tuple[str, Cause, TileOp]]:
        arena = Arena(self.random, self.base + 0xC000, aligned=True)
        for op in COLLECTIVES:
            header = collective_header(self.random, self.config, op, Scope.SYSTEM, 1, 2)
            yield f"{header.name} across chips", Cause.BAD_OPERAND, collective_op(arena, header)

    def _copy(self, arena: Arena, op: RemoteOp = RemoteOp.PUT) -> CopyOp:
        return copy_op(arena, self.config, op, self.seat.peer(self.random, self.config), 2, 21)

    def _end(self, code: Assembly, name: str, cause: Cause, pc: int | None) -> Program:
        return replace(super()._end(code, name, cause, pc), seat=self.seat)
