"""The core's bench (the ISA, TRAP and TILE rules, GEN-1 to GEN-5, PORT-7 to PORT-11)."""

from collections.abc import Iterator
from dataclasses import replace

import pyuvm

from .kit import base
from .kit.control import ProgramDriver, ProgramTest
from .kit.issue import CoreScoreboard
from .kit.surroundings import CoreMonitor, CoreRig
from .stimulus.assembly import Program
from .stimulus.ordering import ordering_program
from .stimulus.overlaps import overlap_program, stride_program
from .stimulus.programs import fresh_state_program, mail_program, moving_headers, relay_program
from .stimulus.scalar import corner_program, far_program
from .stimulus.scatter import (
    borderline_program,
    brink_programs,
    faulty_program,
    prefetch_program,
    vast_program,
)
from .stimulus.traps import TrapPrograms


class CoreTest(ProgramTest):
    parts = base.Parts(CoreRig, ProgramDriver, CoreMonitor, CoreScoreboard)


@pyuvm.test()
class Mixed(CoreTest):
    """A short program of each kind, which most faults do not survive."""

    def stimulus(self) -> Iterator[Program]:
        yield self.scalars(self.place(), 200)
        yield vast_program(self.random, self.config, self.place(), 40, self.seat())
        yield self.tiles(self.place(), 24)
        yield fresh_state_program(self.config)


@pyuvm.test()
class Vast(CoreTest):
    """A full window of instructions of any size, whose operands meet at their ends (TILE-4, TILE-8)."""

    def stimulus(self) -> Iterator[Program]:
        yield from (vast_program(self.random, self.config, self.place(), 100, self.seat()) for _ in range(5))


@pyuvm.test()
class Borderline(CoreTest):
    """Tile instructions of any size that are one change from legal, or end at the HBM's end (TILE-5)."""

    def stimulus(self) -> Iterator[Program]:
        yield from (
            borderline_program(self.random, self.config, self.place(), self.seat()) for _ in range(120)
        )
        yield from brink_programs(self.random, self.config, self.place(), 2)


@pyuvm.test()
class Scalar(CoreTest):
    """Random RV32IM programs, one after another at one address, so that no fetched line may linger."""

    def stimulus(self) -> Iterator[Program]:
        place = self.place()
        yield from (self.scalars(place, length) for length in (8, 8, 8, 8, 600, 600))


@pyuvm.test()
class Extremes(CoreTest):
    """Every operation and branch on extreme values (ISA-1)."""

    def stimulus(self) -> Iterator[Program]:
        yield corner_program(self.random, self.place())


@pyuvm.test()
class FarJumps(CoreTest):
    """Jumps and branches of every length, and lines of code one address bit apart (ISA-7, PORT-9)."""

    def stimulus(self) -> Iterator[Program]:
        yield from (far_program(self.random, self.config) for _ in range(2))


@pyuvm.test()
class Prefetches(CoreTest):
    """Bursts of prefetches of every shape (TILE-7, PORT-10)."""

    def stimulus(self) -> Iterator[Program]:
        yield prefetch_program(self.random, self.config, self.place())


@pyuvm.test()
class Hazards(CoreTest):
    """Tile instructions, loads and stores that overlap all the time, then a fresh start (ISA-2, TILE-8)."""

    def stimulus(self) -> Iterator[Program]:
        for _ in range(2):
            yield self.tiles(self.place(), 70)
        yield relay_program(self.random, self.config, self.place())
        yield fresh_state_program(self.config)


@pyuvm.test()
class Columns(CoreTest):
    """Strided operands that overlap by a byte or just miss, with equal and unequal strides (TILE-8)."""

    def stimulus(self) -> Iterator[Program]:
        for _ in range(2):
            headers = moving_headers(self.random, self.config, 6)
            yield overlap_program(self.random, self.config, 45, headers, self.seat())
        yield stride_program(self.config)


@pyuvm.test()
class OwnTraps(CoreTest):
    """Each rule by which an instruction traps, behind a slow instruction (TRAP-2, ISA-5 to ISA-7, TILE-5)."""

    def stimulus(self) -> Iterator[Program]:
        traps = TrapPrograms(self.random, self.config, self.place())
        yield from traps.in_the_core()
        yield from traps.near_misses(120)
        yield from traps.unknown_csrs()


@pyuvm.test()
class ReportedTraps(CoreTest):
    """Bus errors and mismatches, which reach the core after it has run ahead (MEM-7, MEM-8, NET-4)."""

    def stimulus(self) -> Iterator[Program]:
        for _ in range(2):
            traps = TrapPrograms(self.random, self.config, self.place())
            yield from (*traps.bus_errors(), *traps.mismatches(), traps.harmless_errors())
        yield from (faulty_program(self.random, self.config, self.place(), self.seat()) for _ in range(20))


@pyuvm.test()
class Ordering(CoreTest):
    """Each kind of instruction before and after a copy, a release and an acquire (GEN-2, GEN-5)."""

    def stimulus(self) -> Iterator[Program]:
        yield ordering_program(self.random, self.config, self.place(), self.seat())


@pyuvm.test()
class Waits(CoreTest):
    """Waits for values of every kind, and waits that give way to a trap or a stop (GEN-3)."""

    def stimulus(self) -> Iterator[Program]:
        yield mail_program(self.random, self.place(), 40, self.seat())
        yield from self.remote_traps().endless_waits()


@pyuvm.test()
class RemoteTraps(CoreTest):
    """Each rule by which a copy, a wait or the scope `system` traps (GEN-2, GEN-3, NET-1)."""

    def stimulus(self) -> Iterator[Program]:
        traps = self.remote_traps()
        yield from (traps.allowed(), *traps.refused(), *traps.failures())


@pyuvm.test()
class Stop(CoreTest):
    """`control_stop` at any moment stops the core within four cycles (TRAP-3, PORT-8)."""

    def stimulus(self) -> Iterator[Program]:
        yield from self.stopped_programs(3)
        yield replace(prefetch_program(self.random, self.config, self.place()), stop_after=200)


@pyuvm.test()
class Reset(CoreTest):
    """A reset in each activity leaves nothing behind (PORT-1)."""

    async def main(self) -> None:
        await self.reset_in_each_activity()
