"""The whole chip's bench: the host port, through its register model (HOST-1 to HOST-8).

The scoreboard judges every access by the model, so most of these tests only make accesses.
"""

from collections.abc import Iterator
from dataclasses import replace

import pyuvm

from tepin_spec.host import SLICE_BASE, SLICE_STRIDE, Control, Register, SliceRegister, Status, slice_address
from tepin_spec.isa import Format, Scope, VectorOp
from tepin_spec.machine import Activity, Cause, State
from tepin_spec.ports import HOST_ADDRESS_BITS

from .kit.chip import ChipTest
from .kit.host import Request
from .kit.registers import WORD_BYTES, HostRegister
from .stimulus.assembly import T0, WORD_MASK, Assembly, Program, random_base
from .stimulus.programs import countdown
from .stimulus.tiles import Operand, TileOp

_MOST_SLICES = 4


class HostTest(ChipTest):
    def registers(self) -> list[HostRegister]:
        """The chip's, and those of its first, last and a few other slices."""
        chosen = {0, self.slices[-1], *self.random.choices(self.slices, k=_MOST_SLICES)}
        addresses = (
            *Register,
            *(slice_address(index, at) for index in sorted(chosen) for at in SliceRegister),
        )
        return [self.rig.chip.registers[address] for address in addresses]

    async def read_all(self) -> None:
        for register in self.registers():
            await register.read()

    def harmless(self, address: int, strobes: int) -> Request:
        """A write of random data that does not start the chip."""
        data = self.random.getrandbits(32)
        starts = address // WORD_BYTES == Register.CONTROL // WORD_BYTES and strobes & 1
        return Request(address, data & ~int(Control.START) if starts else data, strobes)

    async def after_a_run(self) -> None:
        """Leaves something other than 0 in most registers."""
        program = countdown(random_base(self.random, self.config), 20).finish("a countdown")
        await self.scenario([program] * self.config.slices)


@pyuvm.test()
class ResetValues(HostTest):
    """Every register has its reset value, also after a reset that follows a trap (HOST-1)."""

    async def main(self) -> None:
        await self.read_all()
        for register in self.registers():
            await self.rig.chip.port.perform([self.harmless(register.get_address(), 0xF)])
        code = countdown(random_base(self.random, self.config), 20)
        code.emit("ebreak")
        await self.scenario(
            [replace(code.finish("a breakpoint"), trap=Cause.BREAKPOINT)] * self.config.slices
        )
        await self.read_all()
        await self.rig.reset()
        await self.read_all()


@pyuvm.test()
class AccessRights(HostTest):
    """A write to a read-only register is refused, and changes neither it nor any other (HOST-1)."""

    async def main(self) -> None:
        await self.after_a_run()
        await self.read_all()
        for register in self.registers():
            if not register.writable:
                status = await register.write(WORD_MASK)
                self.check(f"a write to {register.get_name()}", status, pyuvm.uvm_status_e.UVM_NOT_OK)
        await self.read_all()


@pyuvm.test()
class BitBash(HostTest):
    """Each bit of each writable register is set and cleared alone (HOST-1, HOST-7)."""

    async def main(self) -> None:
        for register in self.registers():
            if register.writable:
                for bit in range(register.kind is Register.CONTROL, 32):
                    for _ in range(2 if register.named_bits >> bit & 1 else 1):
                        await register.write(register.get_mirrored_value() ^ 1 << bit)
                        await register.read()
        await self.read_all()


@pyuvm.test()
class Strobes(HostTest):
    """Every pattern of strobes, at any of a register's four addresses (HOST-1, HOST-2)."""

    async def main(self) -> None:
        port = self.rig.chip.port
        for register in self.registers():
            if register.writable:
                for strobes in self.random.sample(range(16), 16):
                    write, read = (
                        register.get_address() + self.random.randrange(WORD_BYTES) for _ in range(2)
                    )
                    await port.perform([self.harmless(write, strobes)])
                    await port.perform([Request(read)])
        await port.perform([Request(Register.CONTROL, WORD_MASK, 0b1110)])
        await self.read_all()


@pyuvm.test()
class Unmapped(HostTest):
    """The gaps in the map, and each address that is one bit away from a writable register (HOST-1)."""

    async def main(self) -> None:
        chip, end = self.rig.chip, slice_address(self.config.slices, SliceRegister.STATE)
        await self.after_a_run()
        await self.read_all()
        homes = [register.get_address() for register in self.registers() if register.writable]
        addresses = {
            *(home ^ 1 << bit for home in homes for bit in range(2, HOST_ADDRESS_BITS)),
            *range(0, SLICE_STRIDE, WORD_BYTES),
            *range(end - SLICE_STRIDE, end + SLICE_STRIDE, WORD_BYTES),
            SLICE_BASE - WORD_BYTES,
            (1 << HOST_ADDRESS_BITS) - 1,
        }
        gaps = sorted(address for address in addresses if chip.registers.at(address) is None)
        await chip.port.perform([Request(address, self.random.getrandbits(32) | 1) for address in gaps])
        await chip.port.perform([Request(address, 0) for address in gaps])
        await chip.port.perform([Request(address) for address in gaps])
        await self.read_all()


@pyuvm.test()
class Channels(HostTest):
    """Reads and writes at once, with AW and W in either order, stalls and resets (HOST-1, PORT-2)."""

    async def main(self) -> None:
        port, random = self.rig.chip.port, self.random
        await self.after_a_run()
        for burst in range(40):
            await port.perform(list(self._burst()), stalls=burst > 1)
            if burst % 10 == 9:
                port.post(list(self._burst()))
                await self.context.wires.wait(random.randint(2, 6))
                await self.rig.reset()
        await self.read_all()

    def _burst(self) -> Iterator[Request]:
        random, registers = self.random, self.registers()
        writable = [register for register in registers if register.writable]
        for _ in range(random.randint(4, 12)):
            mapped = random.choice(random.choice((registers, writable, writable))).get_address()
            address = mapped if random.random() < 0.85 else random.getrandbits(HOST_ADDRESS_BITS)
            yield random.choice((Request(address), self.harmless(address, random.choice((15, 15, 3, 12)))))


@pyuvm.test()
class WhileBusy(HostTest):
    """In a run a start does nothing, the fuses hold, and ENTRY and ARGUMENT are free (HOST-2, HOST-7)."""

    async def main(self) -> None:
        chip, place = self.rig.chip, random_base(self.random, self.config)
        code = Assembly(place)
        code.emit("addi", rd=10, rs1=10, imm=-1)
        code.emit("bne", rs1=10, imm=-4)
        self.rig.load([code.finish("a countdown from the argument")] * self.config.slices)
        for turns in (100, 3):
            for hbm in chip.hbms:
                hbm.hold = True
            await chip.start(place, turns)
            self.check("STATUS after a start (HOST-2)", await chip.get(Register.STATUS), Status.BUSY)
            for kind, value in (
                (SliceRegister.STATE, State.RUNNING),
                (SliceRegister.PC, place),
                (SliceRegister.RETIRED, 0),
            ):
                self.check(f"{kind.name} before the first fetch", set(await chip.get_slices(kind)), {value})
            for index in self.slices:
                fuse = chip.registers[slice_address(index, SliceRegister.FUSE)]
                await fuse.write(fuse.get_mirrored_value() ^ 1)
            await chip.start(self.random.getrandbits(32), 1)
            await self.read_all()
            for hbm in chip.hbms:
                hbm.hold = False
            await chip.finish()
            retired = set(await chip.get_slices(SliceRegister.RETIRED))
            self.check("RETIRED after a start while busy (HOST-2)", retired, {2 * turns + 1})


@pyuvm.test()
class Counters(HostTest):
    """While a slice stays in an activity, that counter alone counts, once a cycle (HOST-6)."""

    _WATCHED_CYCLES = 60

    async def main(self) -> None:
        chip, wires = self.rig.chip, self.context.wires
        for activity, program, pc in self._programs():
            index = self.random.choice(self.slices)
            self.rig.load([program] * self.config.slices)
            # The others never fetch, so that a barrier waits. This one has all its code before the hold.
            for other, hbm in enumerate(chip.hbms):
                hbm.hold = other != index or activity == Activity.FRONT_END
            await chip.start(program.entry)
            while activity != Activity.FRONT_END and not await chip.get_slice(index, SliceRegister.RETIRED):
                self._in_time()
            chip.hbms[index].hold = True
            await wires.wait(900 if activity != Activity.FRONT_END else 1)
            await self._watch(index, activity, pc)
            await self.rig.reset()

    def _in_time(self) -> None:
        if self.context.wires.cycle > 100_000:
            self.env.scoreboard.fail("RETIRED stays 0 (HOST-1)")

    async def _watch(self, index: int, activity: Activity, pc: int) -> None:
        chip, wires = self.rig.chip, self.context.wires
        shown = [await chip.get_slice(index, at) for at in (SliceRegister.ACTIVITY, SliceRegister.PC)]
        self.check(f"ACTIVITY and PC in {activity.name} (HOST-6)", shown, [activity, pc])
        before = await chip.activities(index)
        counter = [Request(slice_address(index, SliceRegister[f"{activity.name}_CYCLES"]))]
        (first,) = await chip.port.perform(counter, stalls=False)
        await wires.wait(self._WATCHED_CYCLES)
        (second,) = await chip.port.perform(counter, stalls=False)
        possible = range(second.offered - (first.answered or 0), (second.answered or 0) - first.offered + 1)
        if second.value - first.value not in possible:
            self.env.scoreboard.fail(
                f"{activity.name}_CYCLES grew by {second.value - first.value}, not {possible} (HOST-6)"
            )
        after = await chip.activities(index)
        self.check(
            "the counters that changed (HOST-6)", {at for at in after if after[at] != before[at]}, {activity}
        )

    def _programs(self) -> Iterator[tuple[Activity, Program, int]]:
        """Each fits in a line, and after a countdown stays at the PC given."""
        place = 0x1000
        yield Activity.FRONT_END, countdown(place, 1).finish("a fetch"), place
        for activity, source in (
            (Activity.COMPUTE, Operand(format=Format.IMM)),
            (Activity.MEMORY, Operand(0x4000)),
        ):
            code = countdown(place, 60)
            pc = code.tile(TileOp(VectorOp.VREDMAX, 0x400, 0x4000, 0, {"d": Operand(0x8000, 4), "a": source}))
            yield activity, code.finish("a long reduction"), pc
        code = countdown(place, 60)
        code.emit("lw", rs1=code.li(T0, 0x4000))
        yield Activity.MEMORY, code.finish("a load"), code.pc - 8
        if self.config.slices > 1:
            code = countdown(place, 60)
            code.emit("barrier", scope=Scope.CHIP)
            yield Activity.COLLECTIVE, code.finish("a barrier"), code.pc - 8
