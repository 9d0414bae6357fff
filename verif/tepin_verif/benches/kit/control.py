"""What the core's bench and the slice's share: starting a program, and judging how it ends (PORT-8)."""

from dataclasses import dataclass

from tepin_spec.machine import Activity, Cause, State

from ..stimulus.assembly import Program, random_base
from ..stimulus.programs import random_headers, tile_program
from . import base
from .memory import SparseMemory, first_difference, touched_pages
from .prediction import Prediction, predict
from .wires import Fields

_STOP_CYCLES = 4
_SETTLE_CYCLES = 20


@dataclass(frozen=True)
class Ending:
    """The status of a slice that has left `RUNNING`, and the instructions it retired on the way."""

    status: Fields
    retired: int


class ControlRig:
    prediction: Prediction

    def __init__(self, context: base.Context) -> None:
        wires = context.wires
        self.memory = SparseMemory(noise=context.random.getrandbits(32))
        self.identity, self.control, self.status = map(wires.level, ("slice", "control", "status"))
        self.start = wires.source("start")
        self.index = context.random.randrange(context.config.slices)
        self.identity.set(index=self.index)
        self.fuse = 0
        self.running = False
        self.stopped_at: int | None = None

    def prepare(self) -> None:
        """Sets the models up for `prediction`."""


class ProgramDriver(base.Driver):
    """Runs each program to its end. After one that does not halt, it resets the IP as another slice."""

    rig: ControlRig

    async def drive(self, transaction: Program) -> None:
        program, rig, context = transaction, self.rig, self.context
        wires, units = context.wires, context.config.built_tensor_units
        rig.memory.load(program.image)
        rig.prediction = predict(context.random, context.config, program, rig.memory, rig.index)
        rig.fuse = context.random.choice((0, context.random.randrange((1 << units) - 1)))
        rig.control.set(fuse=rig.fuse)
        rig.prepare()
        rig.start.send({"entry": program.entry, "argument": program.argument})
        await wires.until(lambda: rig.start.idle, 1000, "start")
        if program.stop_after is not None:
            await wires.wait(program.stop_after)
            rig.control.set(stop=1)
            rig.stopped_at = wires.cycle
        await wires.until(lambda: not rig.running, rig.prediction.cycle_limit, self._describe)
        await wires.wait(_SETTLE_CYCLES)
        if rig.status.get("state") != State.HALTED or program.stop_after is not None:
            rig.control.set(stop=0)
            rig.stopped_at = None
            rig.index = context.random.randrange(context.config.slices)
            rig.identity.set(index=rig.index)
            await wires.reset()

    def _describe(self) -> str:
        status = self.rig.status.read()
        return (
            f"the end of {self.rig.prediction.program.name}, which is at pc {status['pc']:#x} "
            f"with activity {status['activity']}"
        )


class StatusMonitor(base.Monitor):
    rig: ControlRig
    _retired = 0

    def connect_phase(self) -> None:
        self.rig.start.listeners.append(self._started)
        self.context.wires.hooks.append(self._sample)

    def _started(self, _: Fields) -> None:
        self.rig.running, self._start_cycle, self._retired = True, self.context.wires.cycle, 0

    def _sample(self) -> None:
        rig = self.rig
        if rig.running and self.context.wires.cycle > self._start_cycle:
            self._retired += rig.status.get("retired")
            if rig.status.get("state") != State.RUNNING:
                rig.running = False
                self.ap.write(Ending(rig.status.read(), self._retired))


class EndingScoreboard(base.Scoreboard):
    rig: ControlRig

    def check_ending(self, ending: Ending, *, late_pc: int | None = None) -> None:
        """`late_pc` is another PC that the trap may have."""
        rig, status, prediction = self.rig, ending.status, self.rig.prediction
        name = prediction.program.name
        self.expect(f"{name}: the activity at the end (HOST-6)", status["activity"], Activity.IDLE)
        self.compared += 1
        if rig.stopped_at is not None and status["state"] == State.STOPPED:
            if (cycles := self.context.wires.cycle - rig.stopped_at - 1) > _STOP_CYCLES:
                self.fail(f"{name} took {cycles} cycles to stop (PORT-8)")
            self.expect(f"{name}: the cause once stopped", status["cause"], Cause.NONE)
            return
        # MEM-8 fixes no PC.
        free = prediction.cause == Cause.WRITEBACK_ERROR or status["pc"] == late_pc
        pc = status["pc"] if free else prediction.last.event.pc
        state = State.TRAPPED if prediction.cause else State.HALTED
        self.expect(
            f"{name}: the state, cause and pc",
            (_name(State, status["state"]), _name(Cause, status["cause"]), hex(status["pc"])),
            (state.name, prediction.cause.name, hex(pc)),
        )
        if prediction.cause not in (Cause.BUS_ERROR, Cause.WRITEBACK_ERROR, Cause.COLLECTIVE_MISMATCH):
            self.expect(f"{name}: instructions retired (PORT-8)", ending.retired, prediction.retired)
        if state == State.HALTED:
            pages = touched_pages(rig.memory, prediction.memory)
            if difference := first_difference(rig.memory.read, prediction.memory.read, pages):
                self.fail(f"{name}: {difference}")


class ProgramTest(base.BenchTest):
    def place(self) -> int:
        return random_base(self.random, self.config)

    def tiles(self, place: int, length: int) -> Program:
        headers = random_headers(self.random, self.config, length // 8)
        return tile_program(self.random, self.config, place, length, headers)


def _name(kind: type[State] | type[Cause], value: int) -> str:
    return next((member.name for member in kind if member == value), str(value))
