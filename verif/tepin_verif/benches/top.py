"""The whole chip's bench: scenario programs on the Verilog and on `fsim` in rtl mode (HOST-1 to HOST-7)."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

import pyuvm
from cocotbext.axi import AxiResp

from tepin_spec.host import CHIP_ID, Control, Register, SliceRegister, Status, slice_address
from tepin_spec.isa import Collective, Scope
from tepin_spec.machine import Cause, RunResult, State

from .kit.chip import ChipTest, Run
from .stimulus.assembly import Assembly, Program, random_base
from .stimulus.operations import collective_header
from .stimulus.overlaps import overlap_program
from .stimulus.programs import (
    collective_program,
    every_collective,
    fresh_state_program,
    moving_headers,
    random_headers,
    tile_program,
)
from .stimulus.scalar import scalar_program
from .stimulus.traps import TrapPrograms

_CYCLE_LIMIT = 150_000
_PLACE = 0x1000


class TopTest(ChipTest):
    async def scenario(self, programs: Sequence[Program], name: str = "") -> RunResult:
        """Runs a program on each slice. The first gives the entry and the argument."""
        for index, (program, hbm) in enumerate(zip(programs, self.rig.chip.hbms, strict=True)):
            hbm.bad_reads, hbm.bad_writes = set(program.bad_reads), set(program.bad_writes)
            for address, data in program.image:
                self.rig.write(index, address, data)
        bus_traps = [
            (index, program.trap, pc)
            for index, program in enumerate(programs)
            if program.trap in (Cause.BUS_ERROR, Cause.WRITEBACK_ERROR)
            for pc in (program.trap_pc, program.late_pc or program.trap_pc)
        ]
        first, extents = programs[0], [program.extent for program in programs]
        return await self.run(
            Run(name or first.name, first.entry, first.argument, extents, _CYCLE_LIMIT, bus_traps or None)
        )

    def check(self, what: str, seen: object, expected: object) -> None:
        self.env.scoreboard.expect(what, seen, expected)
        self.env.scoreboard.compared += 1

    @property
    def slices(self) -> range:
        return range(self.config.slices)


@pyuvm.test()
class Collectives(TopTest):
    """Every collective in every scope, with different addresses on each slice (NET-1 to NET-3)."""

    async def main(self) -> None:
        headers = every_collective(self.random, self.config, 20 if self.config.slices <= 8 else 3)
        await self.scenario([collective_program(self.random, _PLACE, headers) for _ in self.slices])


@pyuvm.test()
class TilePrograms(TopTest):
    """Each slice runs its own random tile program, and each group its own collectives too (NET-6)."""

    async def main(self) -> None:
        random, config = self.random, self.config
        programs: list[Program] = []
        place, shared = random_base(random, config), random_headers(random, config, 4)
        for _ in range(config.groups):
            own = random_headers(random, config, random.randint(1, 3), Scope.GROUP)
            headers = [*shared[:2], *own, *shared[2:]]
            programs += (
                tile_program(random, config, place, 30, headers) for _ in range(config.slices_per_group)
            )
        await self.scenario(programs)


@pyuvm.test()
class Overlaps(TopTest):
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
                self.check("FUSE (HOST-7)", await self.rig.chip.get_slice(index, SliceRegister.FUSE), mask)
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
class Restart(TopTest):
    """A start sees the code and data that the host has written, and no old state (MEM-5, ISA-2)."""

    async def main(self) -> None:
        place = random_base(self.random, self.config)
        for _ in range(2):
            await self.scenario([scalar_program(self.random, place, 24) for _ in self.slices])
        await self.scenario([tile_program(self.random, self.config, place, 4) for _ in self.slices])
        await self.scenario([fresh_state_program(self.config)] * self.config.slices)


@pyuvm.test()
class Traps(TopTest):
    """Each cause on one slice stops the chip, while the others work or wait (TRAP-1 to TRAP-4, HOST-4)."""

    async def main(self) -> None:
        random, config = self.random, self.config
        traps = TrapPrograms(random, config, _PLACE)
        *bus_errors, write_back = (
            program for program in traps.bus_errors() if "allreduce" not in program.name
        )
        for faulty in (*traps.each_own_cause(), *random.sample(bus_errors, 2), write_back):
            programs = [tile_program(random, config, _PLACE, random.choice((0, 12))) for _ in self.slices]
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
class Mismatches(TopTest):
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
class Registers(TopTest):
    """Reset values, strobes, refused accesses, the fuses and the counters (HOST-1, HOST-2, HOST-7)."""

    async def main(self) -> None:
        host = self.rig.chip.host
        writer, reader = host.write_if, host.read_if
        for channel in (
            writer.aw_channel,
            writer.w_channel,
            writer.b_channel,
            reader.ar_channel,
            reader.r_channel,
        ):
            channel.set_pause_generator(cycle([self.random.random() < 0.4 for _ in range(37)] + [False]))
        await self._after_reset()
        await self._strobes()
        await self._around_a_run()

    async def _after_reset(self) -> None:
        chip, config = self.rig.chip, self.config
        units, last = config.built_tensor_units, config.slices - 1
        values: dict[int, int] = dict.fromkeys(Register, 0)
        values[Register.ID] = CHIP_ID
        values[Register.SHAPE] = config.groups | config.slices_per_group << 8 | units << 16
        writable: set[int] = {Register.CONTROL, Register.ENTRY, Register.ARGUMENT}
        for index in {0, last}:
            values |= {slice_address(index, register): 0 for register in SliceRegister}
            values[slice_address(index, SliceRegister.FUSE)] = (1 << units) - (1 << config.tensor_units)
            writable.add(slice_address(index, SliceRegister.FUSE))
        gaps = (
            0x2C,
            0x110,
            0xFFC,
            0x102C,
            0x103C,
            slice_address(last + 1, SliceRegister.FUSE),
            0x9010,
            0xFFFC,
        )
        for address in (*gaps, *sorted(values.keys() - writable)):
            _, response = await chip.access(address, b"\xff" * 4)
            self.check(f"the response to a write at {address:#x} (HOST-1)", response, AxiResp.SLVERR)
        for address in gaps:
            self.check(f"a read at {address:#x} (HOST-1)", await chip.access(address), (0, AxiResp.SLVERR))
        for address, value in values.items():
            self.check(f"the register at {address:#x} after reset (HOST-1)", await chip.get(address), value)

    async def _strobes(self) -> None:
        chip = self.rig.chip
        for register in (Register.ENTRY, Register.ARGUMENT):
            content = bytearray(4)
            for offset, size in ((0, 4), (0, 1), (1, 2), (3, 1)):
                content[offset : offset + size] = data = self.random.randbytes(size)
                await chip.access(register + offset, data)
                expected = int.from_bytes(content[offset:], "little")
                self.check(
                    f"{register.name} from byte {offset} (HOST-1)",
                    await chip.get(register + offset),
                    expected,
                )
                self.check(register.name, await chip.get(register), int.from_bytes(content, "little"))
        await chip.access(Register.CONTROL + 1, b"\xff" * 3)
        await chip.set(Register.CONTROL, 0xFFFF_FFFE)
        self.check("STATUS when START was not written (HOST-2)", await chip.get(Register.STATUS), 0)

    async def _around_a_run(self) -> None:
        chip, last = self.rig.chip, self.config.slices - 1
        fuse, every = slice_address(last, SliceRegister.FUSE), (1 << self.config.built_tensor_units) - 1
        await chip.set(fuse, 0xFFFF_FFFE)
        await chip.set(fuse, every)
        self.check("FUSE after a write of every bit (HOST-7)", await chip.get(fuse), every - 1)
        code = Assembly(_PLACE)
        code.emit("addi", rd=10, rs1=10, imm=-1)
        code.emit("bne", rs1=10, imm=-4)
        program = code.finish("a countdown")
        for turns in (150, 3):
            await self.scenario([replace(program, argument=turns)] * self.config.slices)
            self.check("RETIRED", await chip.get_slice(last, SliceRegister.RETIRED), 2 * turns + 1)
            self.check("PC once halted", await chip.get_slice(last, SliceRegister.PC), code.pc - 4)
        await chip.start(_PLACE, 300)
        self.check("STATUS after a start (HOST-2)", await chip.get(Register.STATUS), Status.BUSY)
        self.check("STATE (HOST-5)", await chip.get_slice(last, SliceRegister.STATE), State.RUNNING)
        await chip.set(fuse, 0)
        await chip.start(_PLACE, 1)
        await chip.finish(_CYCLE_LIMIT)
        self.check("FUSE after a write while busy (HOST-7)", await chip.get(fuse), every - 1)
        self.check(
            "RETIRED after a start while busy (HOST-2)", await chip.get_slice(0, SliceRegister.RETIRED), 601
        )
