"""The slice's bench: whole programs between an HBM, a link and peers (the MEM and GEN rules, PORT-8)."""

from collections.abc import Iterator
from functools import partial

import pyuvm

from tepin_refmodel import mesh
from tepin_refmodel.packet import Packet
from tepin_spec.isa import Collective, Scope
from tepin_spec.machine import State

from .kit import base
from .kit.control import ControlRig, Ending, ProgramDriver, ProgramTest, StatusMonitor, StatusScoreboard
from .kit.hbm import Hbm
from .kit.link import Flit, Link
from .kit.ports import Fields
from .stimulus.assembly import Program
from .stimulus.operations import collective_header
from .stimulus.overlaps import overlap_program
from .stimulus.packets import NETWORKS
from .stimulus.programs import (
    collective_program,
    every_collective,
    fresh_state_program,
    large_program,
    mail_program,
)
from .stimulus.scalar import far_program
from .stimulus.scatter import scattered_program
from .stimulus.traps import TrapPrograms


class SliceRig(ControlRig):
    def __init__(self, context: base.Context) -> None:
        super().__init__(context)
        self._wires = context.wires
        self.hbm = Hbm(context.wires, context.config, self.memory)
        self.link = Link(context.wires)
        self._to_slice = {network: context.wires.source(f"{network}_rx") for network in NETWORKS}
        for network in NETWORKS:
            context.wires.sink(f"{network}_tx", partial(self._heard, network))

    def deliver(self, packet: Packet) -> None:
        self._to_slice[mesh.network(packet)].send(vars(packet))

    def _heard(self, network: str, fields: Fields) -> None:
        if mesh.network(packet := Packet(**fields)) != network:
            self._wires.refuse(f"a packet of kind {packet.kind} left on {network}_tx (GEN-9)")
        self.peers.hear(packet)

    def prepare(self) -> None:
        program = self.prediction.program
        self.hbm.bad_reads, self.hbm.bad_writes = set(program.bad_reads), set(program.bad_writes)
        self.link.script += (step.exchange for step in self.prediction.steps if step.exchange)
        self.peers.copies += (dialogue for step in self.prediction.steps for dialogue in step.dialogues)


class SliceMonitor(StatusMonitor):
    rig: SliceRig

    def connect_phase(self) -> None:
        super().connect_phase()
        self.rig.link.listeners.append(self.ap.write)
        self.rig.peers.listeners.append(self.ap.write)


class SliceScoreboard(StatusScoreboard):
    rig: SliceRig

    def write(self, seen: Flit | Packet | Ending) -> None:
        if isinstance(seen, Packet):
            self.compared += 1
            return
        name = self.rig.prediction.program.name
        if isinstance(seen, Flit):
            if seen.seen != seen.expected:
                self.fail(f"{name}: {seen}")
            self.compared += 1
            return
        self.check_ending(seen, late_pc=self.rig.prediction.program.late_pc)
        if seen.status["state"] == State.HALTED:
            self.expect(f"{name}: unfinished collectives at the halt (NET-5)", len(self.rig.link.script), 0)
            self.expect(f"{name}: unsent packets at the halt (GEN-10)", len(self.rig.peers.copies), 0)
            self.expect(
                f"{name}: unacknowledged writes at the halt (MEM-5)", len(self.rig.hbm.open_writes), 0
            )


class SliceTest(ProgramTest):
    parts = base.Parts(SliceRig, ProgramDriver, SliceMonitor, SliceScoreboard)


@pyuvm.test()
class Scalar(SliceTest):
    """Random RV32IM programs, one after another at one address, and far jumps (MEM-5)."""

    def stimulus(self) -> Iterator[Program]:
        place = self.place()
        yield from (self.scalars(place, length) for length in (8, 400))
        yield far_program(self.random, self.config)


@pyuvm.test()
class Hazards(SliceTest):
    """Tile instructions, loads and stores that overlap all the time, then a fresh start (MEM-2, ISA-2)."""

    def stimulus(self) -> Iterator[Program]:
        place = self.place()
        yield from (self.tiles(place, 60), self.tiles(place, 60), fresh_state_program(self.config))


@pyuvm.test()
class Scattered(SliceTest):
    """A full window of instructions whose operands lie all over the HBM (TILE-2, TILE-4)."""

    def stimulus(self) -> Iterator[Program]:
        yield from (scattered_program(self.random, self.config, self.place(), 32) for _ in range(2))


@pyuvm.test()
class Large(SliceTest):
    """A chain of instructions on operands that evict one another, with every unit busy (MEM-3, MEM-6)."""

    def stimulus(self) -> Iterator[Program]:
        yield large_program(self.random, self.config)


@pyuvm.test()
class Collectives(SliceTest):
    """Every collective in every scope (NET-2)."""

    def stimulus(self) -> Iterator[Program]:
        yield collective_program(self.random, 0x1000, every_collective(self.random, self.config))
        # Its results come faster than the L1 takes them, so the slice must stall the link.
        tall = collective_header(self.random, self.config, Collective.ALLGATHER, Scope.CHIP, 48, 4)
        yield collective_program(self.random, 0x1000, [tall])


@pyuvm.test()
class Copies(SliceTest):
    """Copies that meet other instructions at an edge, or lie at the HBM's end (GEN-1, TILE-8)."""

    def stimulus(self) -> Iterator[Program]:
        yield overlap_program(self.random, self.config, 12, seat=self.seat())
        yield self.remote_traps().allowed()


@pyuvm.test()
class Serving(SliceTest):
    """Peers write and read while the slice is idle, runs, polls a flag and is halted (GEN-3, GEN-11)."""

    def stimulus(self) -> Iterator[Program]:
        yield from (mail_program(self.random, self.place(), count, self.seat()) for count in (1, 1, 1, 1, 8))


@pyuvm.test()
class RemoteTraps(SliceTest):
    """Bus errors at either end of a copy, and waits that give way to a trap or a stop (GEN-2, GEN-3)."""

    def stimulus(self) -> Iterator[Program]:
        traps = self.remote_traps()
        yield from (*traps.failures(), *traps.endless_waits(), *self.random.sample(list(traps.refused()), 3))


@pyuvm.test()
class Traps(SliceTest):
    """Every cause of TRAP-1, with bus errors that come from HBM (MEM-7, MEM-8)."""

    def stimulus(self) -> Iterator[Program]:
        traps = TrapPrograms(self.random, self.config, self.place())
        yield from (
            *traps.each_own_cause(),
            *traps.bus_errors(),
            *traps.failing_lines(4),
            *traps.mismatches(),
            traps.harmless_errors(),
        )


@pyuvm.test()
class Stop(SliceTest):
    """`control_stop` at any moment stops the slice, and reset mends it (TRAP-3, PORT-8)."""

    def stimulus(self) -> Iterator[Program]:
        yield from self.stopped_programs(1)
        yield self.tiles(self.place(), 8)


@pyuvm.test()
class Reset(SliceTest):
    """A reset in each activity leaves nothing behind (PORT-1)."""

    async def main(self) -> None:
        await self.reset_in_each_activity()
