"""The core's bench, continued: every case of a kind, with units that take a known time."""

from collections.abc import Iterator

import pyuvm

from tepin_spec.isa import Unit

from . import core
from .kit.pace import PATIENCE
from .kit.ports import Sink
from .kit.surroundings import CoreRig
from .stimulus.assembly import Program
from .stimulus.combinations import Combinations
from .stimulus.programs import fresh_state_program

_MOST_ENTRIES = 16
# Time enough for the core to fetch, set up and issue one instruction, and one more that needs no setting up.
_FIRST_CYCLES, _NEXT_CYCLES = 70, 8
_JAM_CYCLES = 1500


class CombinationTest(core.CoreTest):
    calm = True
    rig: CoreRig

    def programs(self) -> Combinations:
        return Combinations(self.random, self.config, self.place(), self.seat())

    def time_units(self, delay: int, not_before: int = 0) -> None:
        for unit in self.rig.units:
            unit.timing = delay, self.context.wires.cycle + not_before


@pyuvm.test()
class Violations(CombinationTest):
    """Each misalignment alone, and every two faults of one cause at once (TILE-5)."""

    def stimulus(self) -> Iterator[Program]:
        self.time_units(0)
        yield from self.programs().violations()


@pyuvm.test()
class RegionPairs(CombinationTest):
    """A hazard between every two kinds of region, and no other to hold the younger back (TILE-8)."""

    def stimulus(self) -> Iterator[Program]:
        self.time_units(_FIRST_CYCLES)
        yield self.programs().hazards()


@pyuvm.test()
class SlowUnits(CombinationTest):
    """Units so slow that whatever could start beside them must, a unit's second command too (TILE-8)."""

    def stimulus(self) -> Iterator[Program]:
        self.time_units(3 * PATIENCE)
        yield self.programs().every_channel(times=3)


@pyuvm.test()
class DeepFaults(CombinationTest):
    """Each unit reports a fault at each depth of the window, and nothing starts after it (TRAP-2)."""

    def stimulus(self) -> Iterator[Program]:
        window = self.config.issue_window
        for ahead in self.random.sample(range(window), min(window, _MOST_ENTRIES)):
            for program in self.programs().faults(ahead):
                self.time_units(0, _FIRST_CYCLES + _NEXT_CYCLES * ahead if ahead else 0)
                yield program
        for unit in self.rig.units:
            unit.timing = _JAM_CYCLES if unit.unit == Unit.VECTOR else 0, 0
        yield self.programs().late_store()


@pyuvm.test()
class RefusedResets(CombinationTest):
    """A reset while each of the core's offers is being refused leaves nothing behind (PORT-1)."""

    async def main(self) -> None:
        for port in self.context.wires.ports.values():
            if isinstance(port, Sink):
                await self._refuse(port)

    async def _refuse(self, port: Sink) -> None:
        """Some chips never use the port: they have no prefetch, or a tensor unit is fused off."""
        wires = self.context.wires
        self.time_units(_NEXT_CYCLES)
        port.jammed, limit = True, wires.cycle + _JAM_CYCLES
        await self.interrupt(
            [self.programs().every_channel()],
            lambda: (port.waiting is not None and wires.cycle > port.offered + 20) or wires.cycle > limit,
        )
        await wires.wait(_NEXT_CYCLES)
        await self.play([fresh_state_program(self.config)])
