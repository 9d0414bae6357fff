"""The whole chip's bench, continued: the chip in a system, with the bench as the others (HOST-8, HOST-9)."""

import struct
from collections.abc import Sequence

import pyuvm

from tepin_spec.config import MAX_CHIPS
from tepin_spec.host import Control, Register, SliceRegister, Status
from tepin_spec.isa import Csr, RemoteOp, Scope
from tepin_spec.machine import Cause, State

from .kit.chip import ChipTest
from .kit.host import Request
from .kit.memory import first_difference, touched_pages
from .kit.mirror import SETTLE_CYCLES
from .kit.peers import BEFORE_START
from .kit.prediction import Prediction, predict
from .stimulus.assembly import T0, T1, WORD_MASK, Assembly, Program, random_base
from .stimulus.copies import copy_op
from .stimulus.packets import HEADER_BYTES, System, any_packet
from .stimulus.placement import Arena
from .stimulus.programs import countdown, mail_program, tile_program
from .stimulus.seats import Seat

_PLACE = 0x1000
_PATIENCE = 5000
# ETH-7 allows 16 cycles, and a few more lie between the port and each pin.
_TIMEOUT_SLACK = 24


class SystemTest(ChipTest):
    async def join(self, system: System) -> None:
        await self.rig.chip.set(Register.SYSTEM, system.last << 8 | system.chip)

    def expect_traffic(self, programs: Sequence[Program], system: System) -> list[Prediction]:
        """Loads programs that deal only with other chips, and gives the other chips their parts."""
        self.rig.load(programs)
        predictions = []
        for index, program in enumerate(programs):
            memory, peers = self.rig.chip.hbms[index].memory, self.rig.others.peers[index]
            prediction = predict(self.random, self.config, program, memory, Seat(index, system, aloof=True))
            peers.visits += prediction.visits
            peers.copies += (dialogue for step in prediction.steps for dialogue in step.dialogues)
            predictions.append(prediction)
        return predictions


@pyuvm.test()
class Placement(SystemTest):
    """SYSTEM refuses a chip above the last and a write in a run, and every slice sees it (HOST-8, NET-1)."""

    async def main(self) -> None:
        chip, random = self.rig.chip, self.random
        for bit in range(8):
            last = random.getrandbits(8) & ~(1 << bit)
            for number in (last, last + 1, last | 1 << bit, random.randint(0, last)):
                await self.join(System(number, last))
                await chip.get(Register.SYSTEM)
            await chip.port.perform([Request(Register.SYSTEM, random.getrandbits(32), random.choice((1, 2)))])
            await chip.get(Register.SYSTEM)
        for system in (System(MAX_CHIPS - 1, MAX_CHIPS - 1), System.draw(random), System()):
            await self._read_in_a_run(system)
        await self.join(System.draw(random))
        (code := Assembly(_PLACE)).emit("barrier", scope=Scope.SYSTEM)
        self.rig.load([code.finish("a barrier across chips")] * self.config.slices)
        await chip.start(_PLACE)
        traps = {(trap.cause, trap.pc) for trap in (await chip.finish()).traps}
        self.check("the traps of a barrier across chips (NET-1)", traps, {(Cause.BAD_OPERAND, _PLACE)})

    async def _read_in_a_run(self, system: System) -> None:
        chip, code = self.rig.chip, countdown(_PLACE, 40)
        for at, csr in enumerate((Csr.CHIPID, Csr.CHIPS)):
            code.emit("csrrs", rd=T1, csr=csr)
            code.emit("sw", rs2=T1, rs1=code.li(T0, code.data), imm=4 * at)
        self.rig.load([code.finish("a program that logs its chip")] * self.config.slices)
        await self.join(system)
        for hbm in chip.hbms:
            hbm.hold = True
        await chip.start(_PLACE)
        await self.join(System(1, 2))
        await chip.set(Register.LINK_TIMEOUT, self.random.getrandbits(32))
        for register in (Register.SYSTEM, Register.LINK_TIMEOUT):
            await chip.get(register)
        for hbm in chip.hbms:
            hbm.hold = False
        await chip.finish()
        logged = {struct.unpack("<2I", self.rig.read(index, code.data, 8)) for index in self.slices}
        self.check("chipid and chips (ISA-5)", logged, {(system.chip, system.chips)})


@pyuvm.test()
class SecondChip(SystemTest):
    """Other chips serve the slices' copies, and make their own before, in and after a run (ETH-1, GEN-11)."""

    async def main(self) -> None:
        random, config = self.random, self.config
        length = max(2, 40 // config.slices)
        for system in (System.draw(random, 2), System.draw(random, MAX_CHIPS)):
            await self.join(system)
            seats = [Seat(index, system, aloof=True) for index in self.slices]
            place = random_base(random, config)
            await self._run(
                [tile_program(random, config, place, length, seat=seat) for seat in seats], system
            )
            await self._run([mail_program(random, place, 2, seat) for seat in seats], system)
            await self.rig.reset()

    async def _run(self, programs: Sequence[Program], system: System) -> None:
        chip, others, wires = self.rig.chip, self.rig.others, self.context.wires
        # A bit that does not reach the port makes this 0.
        await chip.set(Register.LINK_TIMEOUT, 1 << self.random.randrange(13, 32))
        others.progress = BEFORE_START
        predictions = self.expect_traffic(programs, system)
        await wires.until(
            lambda: all(each.ready_for_start for each in others.peers), _PATIENCE, "responses at rest"
        )
        await chip.start(programs[0].entry)
        others.progress = WORD_MASK
        result = await chip.finish(sum(prediction.cycle_limit for prediction in predictions) // 4)
        self.check("the traps", result.traps, ())
        await wires.until(
            lambda: not any(each.owed for each in others.peers), _PATIENCE, "the last responses"
        )
        for index, (prediction, hbm) in enumerate(zip(predictions, chip.hbms, strict=True)):
            peers = others.peers[index]
            self.check(
                f"the copies and visits left for slice {index}", len(peers.copies) + len(peers.visits), 0
            )
            pages = touched_pages(hbm.memory, prediction.memory)
            if difference := first_difference(hbm.memory.read, prediction.memory.read, pages):
                self.env.scoreboard.fail(f"{prediction.program.name}: on slice {index}, {difference}")


@pyuvm.test()
class LinkFaults(SystemTest):
    """A corrupt, a lost and an unanswered frame each stop the chip with their cause, busy or not (HOST-9)."""

    async def main(self) -> None:
        faults = ["a flipped bit", "tuser", "a short frame", "a lost frame"]
        for states in (("idle", "busy", "done", "trapped"), ("busy", "done", "idle", "idle")):
            for state, fault in zip(states, self.random.sample(faults, len(faults)), strict=True):
                await self.join(system := System.draw(self.random))
                await self._bring_to(state)
                await self._expect_stop(self._inject(fault, system), state)
        for timeout in (self.random.randint(40, 127), self.random.randint(128, 500)):
            await self._leave_unanswered(timeout)

    async def _bring_to(self, state: str) -> None:
        if state == "idle":
            return
        code = countdown(_PLACE, -1 if state == "busy" else 2)
        if state == "trapped":
            code.emit("ebreak")
        self.rig.load([code.finish("a countdown")] * self.config.slices)
        await self.rig.chip.start(_PLACE)
        await (self.context.wires.wait(100) if state == "busy" else self.rig.chip.finish())

    def _inject(self, fault: str, system: System) -> Cause:
        random, others = self.random, self.rig.others
        source, target = (system.other(random), 0), (system.chip, random.choice(self.slices))
        packet = any_packet(random, self.config, "request", source, target)
        frame = bytearray(others.frame_of(packet))
        if fault == "a lost frame":
            others.deliver(others.frame_of(packet))
            return Cause.LINK_LOST
        if fault == "a flipped bit":
            frame[random.randrange(HEADER_BYTES, len(frame))] ^= 1 << random.randrange(8)
        length = random.randrange(HEADER_BYTES, len(frame)) if fault == "a short frame" else None
        others.deliver(bytes(frame), length=length, bad=fault == "tuser")
        return Cause.LINK_CORRUPT

    async def _leave_unanswered(self, timeout: int) -> None:
        chip, others, wires = self.rig.chip, self.rig.others, self.context.wires
        await self.join(system := System.draw(self.random))
        await chip.set(Register.LINK_TIMEOUT, timeout)
        index, code = self.random.choice(self.slices), Assembly(_PLACE)
        peer = Seat(index, system, aloof=True).peer(self.random, self.config)
        op = self.random.choice((RemoteOp.PUT, RemoteOp.GET))
        code.tile(copy_op(Arena(self.random, code.data), self.config, op, peer, 1, 4))
        programs = [Assembly(_PLACE).finish("a halt") for _ in self.slices]
        programs[index] = code.finish("a copy that nobody answers")
        self.expect_traffic(programs, system)
        others.silent = True
        began = wires.cycle
        await chip.start(_PLACE)
        await wires.until(lambda: others.tx.offered > began, _PATIENCE, "a frame")
        sent = wires.cycle
        await wires.until(
            lambda: chip.pins.get("trap"), timeout + _TIMEOUT_SLACK, f"a timeout of {timeout} cycles (ETH-7)"
        )
        if wires.cycle - sent < timeout - _TIMEOUT_SLACK // 2:
            self.env.scoreboard.fail(f"a timeout of {timeout} cycles came after {wires.cycle - sent} (ETH-7)")
        await self._expect_stop(Cause.LINK_LOST, "busy")

    async def _expect_stop(self, cause: Cause, state: str) -> None:
        chip, wires = self.rig.chip, self.context.wires
        self.env.scoreboard.mirror.link_fault = True
        await wires.until(lambda: self.rig.others.rx.idle, _PATIENCE, "the MAC")
        await wires.wait(_TIMEOUT_SLACK + SETTLE_CYCLES)
        await chip.set(Register.CONTROL, Control.START)
        seen = [await chip.get(at) for at in (Register.STATUS, Register.TRAP_CAUSE, Register.TRAP_PC)]
        states = set(await chip.get_slices(SliceRegister.STATE))
        what = f"after {cause.name} on a chip that is {state} (HOST-9)"
        if state == "trapped":
            self.check(f"STATUS and TRAP_CAUSE {what}", seen[:2], [Status.TRAP, Cause.BREAKPOINT])
        else:
            status = Status.TRAP | Status.DONE * (state == "done")
            self.check(f"STATUS, TRAP_CAUSE and TRAP_PC {what}", seen, [status, cause, 0])
            self.check(f"TRAP_SLICE {what}", await chip.get(Register.TRAP_SLICE), 0)
            expected = {"idle": State.IDLE, "busy": State.STOPPED, "done": State.HALTED}[state]
            self.check(f"the slices' states {what}", states, {expected})
        await self.rig.reset()
