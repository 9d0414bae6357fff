"""The whole chip's bench, continued: scenario programs on the Verilog and on `fsim` in rtl mode."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pyuvm

from tepin_spec.host import Control, Register, SliceRegister, Status, slice_address
from tepin_spec.isa import Collective, Scope
from tepin_spec.machine import Cause

from .kit.chip import ChipTest
from .kit.ports import Handshakes
from .kit.wires import Wires
from .stimulus.assembly import T0, Assembly, Program, random_base
from .stimulus.operations import collective_header
from .stimulus.overlaps import overlap_program
from .stimulus.programs import (
    collective_program,
    countdown,
    every_collective,
    fresh_state_program,
    moving_headers,
    random_headers,
    tile_program,
)
from .stimulus.scalar import scalar_program
from .stimulus.scatter import scattered_program
from .stimulus.traps import TrapPrograms

_PLACE = 0x1000


@pyuvm.test()
class Collectives(ChipTest):
    """Every collective in every scope, with different addresses on each slice (NET-1 to NET-3)."""

    async def main(self) -> None:
        headers = every_collective(self.random, self.config, 20 if self.config.slices <= 8 else 3)
        await self.scenario([collective_program(self.random, _PLACE, headers) for _ in self.slices])


@pyuvm.test()
class TilePrograms(ChipTest):
    """Each slice runs its own random tile program, and each group its own collectives too (NET-6)."""

    async def main(self) -> None:
        random, config = self.random, self.config
        programs: list[Program] = []
        place, shared = random_base(random, config), random_headers(random, config, 4)
        for _ in range(config.groups):
            own = random_headers(random, config, random.randint(1, 3), [Scope.GROUP])
            headers = [*shared[:2], *own, *shared[2:]]
            programs += (
                tile_program(random, config, place, 30, headers) for _ in range(config.slices_per_group)
            )
        await self.scenario(programs)


@pyuvm.test()
class Overlaps(ChipTest):
    """Programs dense in hazards, with each tensor unit fused off in turn and random masks (MEM-3, HOST-7)."""

    async def main(self) -> None:
        random, config, masks = self.random, self.config, self._masks()
        # Each slice has fuses of its own, so one round tries a mask on each.
        rounds = -(-len(masks) // config.slices)
        length = max(8, 60 // (rounds * min(config.slices, 4)))
        for first in range(0, len(masks), config.slices):
            own = [masks[(first + index) % len(masks)] for index in self.slices]
            for index, mask in enumerate(own):
                await self.rig.chip.set(slice_address(index, SliceRegister.FUSE), mask)
                await self.rig.chip.get_slice(index, SliceRegister.FUSE)
            fuses = f"with FUSE {', '.join(f'{mask:#x}' for mask in dict.fromkeys(own))}"
            headers = moving_headers(random, config, length // 6)
            programs = [overlap_program(random, config, length, headers) for _ in self.slices]
            await self.scenario(programs, f"overlapping pairs {fuses}")
            programs = [tile_program(random, config, _PLACE, length, headers) for _ in self.slices]
            await self.scenario(programs, f"a random tile program {fuses}")

    def _masks(self) -> list[int]:
        units = self.config.built_tensor_units
        every = (1 << units) - 1
        singles = [1 << unit for unit in range(units)]
        drawn = [every ^ self.random.choice(singles), *(self.random.randrange(every) for _ in range(2))]
        return [mask for mask in dict.fromkeys((0, *singles, *drawn)) if mask != every]


@pyuvm.test()
class Restart(ChipTest):
    """A start sees the code and data that the host has written, and no old state (MEM-5, ISA-2)."""

    async def main(self) -> None:
        place = random_base(self.random, self.config)
        for _ in range(2):
            await self.scenario([scalar_program(self.random, place, 24) for _ in self.slices])
        await self.scenario([tile_program(self.random, self.config, place, 4) for _ in self.slices])
        await self.scenario([scattered_program(self.random, self.config, place, 10) for _ in self.slices])
        await self.scenario([fresh_state_program(self.config)] * self.config.slices)


@pyuvm.test()
class Traps(ChipTest):
    """Each cause on one slice stops the chip, while the others work or wait (TRAP-1 to TRAP-4, HOST-4)."""

    async def main(self) -> None:
        random, config = self.random, self.config
        traps = TrapPrograms(random, config, place := random_base(random, config))
        # No other slice would join a collective.
        bus_errors = [program for program in traps.bus_errors() if "allreduce" not in program.name]
        for faulty in (*traps.each_own_cause(), *random.sample(bus_errors, 2), *traps.failing_lines(4)):
            programs = [tile_program(random, config, place, random.choice((0, 12))) for _ in self.slices]
            programs[random.choice(self.slices)] = faulty
            programs[0] = replace(programs[0], entry=faulty.entry)
            result = await self.scenario(programs, faulty.name)
            self.check(f"{faulty.name}: the causes", {trap.cause for trap in result.traps}, {faulty.trap})
            await self.rig.chip.set(Register.CONTROL, Control.START)
            self.check(
                "STATUS after a start while trapped (HOST-2)",
                await self.rig.chip.get(Register.STATUS),
                Status.TRAP,
            )
            await self.rig.reset()


@pyuvm.test()
class Mismatches(ChipTest):
    """A slice that differs in size or scope, or halts instead of joining, traps the chip (NET-4, NET-5)."""

    async def main(self) -> None:
        random, config = self.random, self.config
        usual = collective_header(random, config, Collective.ALLREDUCE_SUM, Scope.CHIP, 2, 9)
        for odd in ([replace(usual, n=8)], [replace(usual, scope=Scope.SYSTEM)], []):
            first = random.randrange(config.slices)
            # With several groups, a whole group that differs is found only at the root.
            whole_group = config.groups > 1 and not odd
            size = config.slices_per_group if whole_group else 1
            headers = [odd if index // size == first // size else [usual] for index in self.slices]
            result = await self.scenario([collective_program(random, _PLACE, own) for own in headers])
            causes = {Cause.COLLECTIVE_MISMATCH} if config.slices > 1 else set()
            self.check("the causes", {trap.cause for trap in result.traps}, causes)
            await self.rig.reset()


@pyuvm.test()
class FirstTrap(ChipTest):
    """The TRAP_ registers name the slice that trapped first, and the lowest of those that tie (HOST-4)."""

    async def main(self) -> None:
        chip, last = self.rig.chip, self.slices[-1]
        for first in dict.fromkeys((0, last, self.random.choice(self.slices), last // 2)):
            for _ in range(2):
                code = Assembly(random_base(self.random, self.config))
                code.emit("jalr", rs1=code.li(T0, self.random.getrandbits(30) << 2))
                programs = [countdown(code.base, -1).finish("an endless loop") for _ in self.slices]
                programs[first] = code.finish("a jump to nowhere")
                self.rig.load(programs)
                await chip.start(code.base)
                (trap,) = (await chip.finish()).traps
                seen = await chip.first_trap()
                self.check("the TRAP_ registers (HOST-4)", seen, (first, trap.cause, trap.pc))
                await self.rig.reset()
        # A misaligned entry needs no fetch, so every slice traps in one cycle.
        program = replace(
            Assembly(_PLACE).finish("a misaligned entry"), entry=self.random.getrandbits(32) | 3
        )
        result = await self.scenario([program] * self.config.slices)
        self.check("the slices that trapped", [trap.slice for trap in result.traps], list(self.slices))
        self.check("TRAP_SLICE after a tie (HOST-4)", await chip.get(Register.TRAP_SLICE), 0)


@pyuvm.test()
class Reset(ChipTest):
    """A reset while the slices compute, communicate and wait for HBM leaves nothing behind (PORT-1)."""

    async def main(self) -> None:
        random, config, wires = self.random, self.config, self.context.wires
        for kind in ("ar", "r", "aw"):
            headers = moving_headers(random, config, 8)
            self.rig.load([tile_program(random, config, _PLACE, 6, headers) for _ in self.slices])
            await self.rig.chip.start(_PLACE)
            await wires.wait(random.randint(200, 500))
            seen = [wires.handshakes[f"slice0_hbm{port}_{kind}"] for port in range(config.hbm_ports)]
            await wires.until(partial(_offered, wires, seen), 100_000, f"a transfer on {kind}")
            await self.rig.reset()
            await self.scenario([collective_program(random, _PLACE, headers[:2]) for _ in self.slices])


def _offered(wires: Wires, channels: Sequence[Handshakes]) -> bool:
    return any(channel.last_offer == wires.cycle for channel in channels)
