"""What the core's bench and the slice's share: running a program, and judging its status pins (PORT-8)."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

from tepin_refmodel.packet import Packet
from tepin_spec.machine import Activity, Cause, State

from ..stimulus.assembly import Program, random_base
from ..stimulus.programs import fresh_state_program, random_headers, tile_program
from ..stimulus.remote_traps import RemoteTraps
from ..stimulus.scalar import scalar_program
from ..stimulus.seats import Seat
from . import base
from .memory import SparseMemory, first_difference, touched_pages
from .peers import BEFORE_START, Peers
from .ports import Fields
from .prediction import Prediction, predict
from .shrink import run_or_shrink
from .wires import Hang

REACTION_CYCLES = 12
"""No rule fixes how soon the core acts on what it is told, or how late its status is. This is allowed."""

BUSY_ACTIVITIES = tuple(activity for activity in Activity if activity != Activity.IDLE)
_STOP_CYCLES = 4
_SETTLE_CYCLES = 20
# `status_pc` may move on this many instructions before `status_retired` says so.
_PC_LEAD = 2


@dataclass(frozen=True)
class Ending:
    """The status of a slice that has left `RUNNING`, and the instructions it retired on the way."""

    status: Fields
    retired: int


class ControlRig:
    prediction: Prediction
    quiet_cycles = 5000
    """So long with no transfer and no instruction retired is a hang."""

    def __init__(self, context: base.Context) -> None:
        wires = context.wires
        self.memory = SparseMemory(noise=context.random.getrandbits(32))
        self.control, self.status = map(wires.level, ("control", "status"))
        self._index_pins, self._system_pins = map(wires.level, ("slice", "system"))
        self.start = wires.source("start")
        self.take(Seat(context.random.randrange(context.config.slices)))
        self.peers = Peers(
            wires, self.deliver, lambda: len(self.retired_at) if self.running else BEFORE_START
        )
        self.fuse = 0
        self.running = False
        self.stopped_at: int | None = None
        self.retired_at: list[int] = []
        """The cycle of each pulse of `status_retired` in this run."""
        self.status_listeners: list[Callable[[Fields], None]] = []
        """Each hears the status in every cycle."""
        wires.reset_hooks.append(self._reset)

    def prepare(self) -> None:
        """Sets the models up for `prediction`."""

    def deliver(self, packet: Packet) -> None:
        """Takes a peer's packet to the slice."""
        raise NotImplementedError

    def take(self, seat: Seat) -> None:
        self.seat = seat
        self._index_pins.set(index=seat.slice)
        self._system_pins.set(**vars(seat.system))

    def _reset(self) -> None:
        self.control.set(stop=0)
        self.running, self.stopped_at = False, None


class ProgramDriver(base.Driver):
    """Runs each program to its end. After one that does not halt, it resets the IP as another slice."""

    rig: ControlRig

    async def drive(self, transaction: Program) -> None:
        rig, context = self.rig, self.context
        units = context.config.built_tensor_units
        rig.fuse = context.random.choice((0, context.random.randrange((1 << units) - 1)))
        moves = transaction.seat and transaction.seat.slice != rig.seat.slice
        rig.take(transaction.seat or Seat(rig.seat.slice))
        if moves:
            await context.wires.reset()  # PORT-8: the index is constant
        await run_or_shrink(context, [transaction], self._attempt, context.wires.reset)
        if rig.status.get("state") != State.HALTED or transaction.stop_after is not None:
            await context.wires.reset()  # PORT-8: a packet may still be on its way from the old seat
            rig.take(Seat(context.random.randrange(context.config.slices)))
            await context.wires.reset()

    async def _attempt(self, programs: Sequence[Program]) -> None:
        (program,), rig, context, wires = programs, self.rig, self.context, self.context.wires
        rig.memory.load(program.image)
        rig.prediction = predict(context.random, context.config, program, rig.memory, rig.seat)
        rig.control.set(fuse=rig.fuse)
        rig.prepare()
        rig.peers.visits += rig.prediction.visits
        await wires.until(lambda: rig.peers.ready_for_start, rig.quiet_cycles, "responses at rest (GEN-11)")
        rig.start.send({"entry": program.entry, "argument": program.argument})
        await wires.until(lambda: rig.start.idle, 1000, "start")
        limit = rig.prediction.cycle_limit
        if program.stop_after is not None:
            await wires.wait(program.stop_after)
            await wires.until(
                lambda: not rig.running or program.stop_in in (None, rig.status.get("activity")),
                limit,
                self._describe,
            )
            rig.control.set(stop=1)
            rig.stopped_at = wires.cycle
        await wires.until(lambda: not rig.running or self._stuck(), limit, self._describe)
        if rig.running:
            raise Hang(f"nothing has moved for {rig.quiet_cycles} cycles before {self._describe()}")
        await wires.wait(_SETTLE_CYCLES)
        await wires.until(lambda: not rig.peers.owed, rig.quiet_cycles, "the last responses (GEN-11)")

    def _stuck(self) -> bool:
        wires, rig = self.context.wires, self.rig
        return wires.cycle > max([wires.last_transfer, *rig.retired_at[-1:]]) + rig.quiet_cycles

    def _describe(self) -> str:
        status = self.rig.status.read()
        return (
            f"the end of {self.rig.prediction.program.name}, which is at pc {status['pc']:#x} "
            f"with activity {status['activity']}"
        )


class StatusMonitor(base.Monitor):
    rig: ControlRig
    _start_cycle = -1

    def connect_phase(self) -> None:
        self.rig.start.listeners.append(self._started)
        self.context.wires.hooks.append(self._sample)

    def _started(self, _: Fields) -> None:
        self.rig.running, self._start_cycle, self.rig.retired_at = True, self.context.wires.cycle, []

    def _sample(self) -> None:
        rig, cycle = self.rig, self.context.wires.cycle
        if cycle == self._start_cycle:
            return
        status = rig.status.read()
        if rig.running:
            if status["retired"]:
                rig.retired_at.append(cycle)
            if status["state"] != State.RUNNING:
                rig.running = False
                self.ap.write(Ending(status, len(rig.retired_at)))
                return
        for listener in rig.status_listeners:
            listener(status)


class StatusScoreboard(base.Scoreboard):
    """Checks the status in every cycle: at rest it holds, and in a run its PC follows the reference."""

    rig: ControlRig

    def connect_phase(self) -> None:
        self.rig.start.listeners.append(self.started)
        self.rig.status_listeners.append(self._check_status)
        self.context.wires.reset_hooks.append(self._reset)

    def _reset(self) -> None:
        self._at_rest: tuple[int, int, int] = (State.IDLE, Cause.NONE, 0)

    def started(self, _: Fields) -> None:
        self._place = 0
        self._earliest = deque([0], maxlen=REACTION_CYCLES)

    def oldest_unfinished(self, status: Fields) -> tuple[int, int]:
        """The first and last places in the trace that the oldest unfinished instruction may have."""
        retired = len(self.rig.retired_at)
        return max(0, retired - 1) if status["activity"] == Activity.FRONT_END else 0, retired + _PC_LEAD

    def check_running(self, status: Fields) -> None:
        if status["cause"] or status["activity"] not in BUSY_ACTIVITIES:
            self.refuse(f"the cause is {status['cause']} and the activity {status['activity']} in a run")
        if (visits := self.rig.peers.visits) and len(self.rig.retired_at) > visits[0].awaited:
            self.refuse("a wait has ended while its word is too low (GEN-3)")
        first, last = self.oldest_unfinished(status)
        self._earliest.append(first)
        trace = self.rig.prediction.trace
        places = range(min(max(self._place, self._earliest[0]), len(trace) - 1), min(last + 1, len(trace)))
        place = next((place for place in places if trace[place].pc == status["pc"]), None)
        if place is None:
            self.refuse(
                f"status_pc is {status['pc']:#x}, and the oldest unfinished instruction is at "
                f"{trace[places.start].pc:#x} or just after (PORT-8)"
            )
        self._place = place

    def _check_status(self, status: Fields) -> None:
        if self.rig.running:
            return self.check_running(status)
        state, cause, pc = self._at_rest
        if (status["state"], status["cause"]) != (state, cause) or (
            status["pc"] != pc and state != State.STOPPED
        ):
            self.expect("the state, cause and pc at rest (HOST-5)", _ending(status), _names(state, cause, pc))
        if status["activity"] or status["retired"]:
            self.fail("the status shows an activity or a retired instruction outside a run (HOST-6)")

    def check_ending(self, ending: Ending, *, late_pc: int | None = None) -> None:
        """`late_pc` is another PC that the trap may have."""
        rig, status, prediction = self.rig, ending.status, self.rig.prediction
        name = prediction.program.name
        self._at_rest = status["state"], status["cause"], status["pc"]
        self.expect(f"{name}: the activity at the end (HOST-6)", status["activity"], Activity.IDLE)
        self.compared += 1
        if rig.stopped_at is not None:
            if (cycles := self.context.wires.cycle - rig.stopped_at - 1) > _STOP_CYCLES:
                self.fail(f"{name} took {cycles} cycles to stop (PORT-8)")
            if status["state"] == State.STOPPED:
                return self.expect(f"{name}: the cause once stopped", status["cause"], Cause.NONE)
        # MEM-8 fixes no PC.
        free = prediction.cause == Cause.WRITEBACK_ERROR or status["pc"] == late_pc
        pc = status["pc"] if free else prediction.last.event.pc
        state = State.TRAPPED if prediction.cause else State.HALTED
        self.expect(f"{name}: the state, cause and pc", _ending(status), _names(state, prediction.cause, pc))
        if prediction.cause not in (Cause.BUS_ERROR, Cause.WRITEBACK_ERROR, Cause.COLLECTIVE_MISMATCH):
            self.expect(f"{name}: instructions retired (PORT-8)", ending.retired, prediction.retired)
        if state == State.HALTED:
            pages = touched_pages(rig.memory, prediction.memory)
            if difference := first_difference(rig.memory.read, prediction.memory.read, pages):
                self.refuse(difference)

    def refuse(self, message: str) -> NoReturn:
        self.fail(f"{self.rig.prediction.program.name}: {message}")


class ProgramTest(base.BenchTest):
    rig: ControlRig

    def place(self) -> int:
        return random_base(self.random, self.config)

    def seat(self) -> Seat:
        """The slice that the IP is now, in another system."""
        return Seat.draw(self.random, self.config, self.rig.seat.slice)

    def tiles(self, place: int, length: int) -> Program:
        seat = self.seat()
        headers = random_headers(self.random, self.config, length // 8, seat.scopes)
        return tile_program(self.random, self.config, place, length, headers, seat)

    def scalars(self, place: int, length: int) -> Program:
        return replace(scalar_program(self.random, place, length), seat=self.seat())

    def remote_traps(self) -> RemoteTraps:
        return RemoteTraps(self.random, self.config, self.place(), self.random.randrange(self.config.slices))

    def stopped_programs(self, rounds: int) -> Iterator[Program]:
        """A stop in each activity, one in scalar code, and one after the halt."""
        for activity in BUSY_ACTIVITIES * rounds:
            yield replace(
                self.tiles(self.place(), 16), stop_after=self.random.randint(1, 300), stop_in=activity
            )
        for _ in range(rounds):
            yield replace(
                scalar_program(self.random, self.place(), 40), stop_after=self.random.randint(1, 400)
            )
        yield replace(fresh_state_program(self.config), stop_after=1, stop_in=Activity.IDLE)

    async def reset_in_each_activity(self) -> None:
        """Each reset is followed by programs that would show whatever it had left behind (PORT-1)."""
        rig, wires = self.rig, self.context.wires
        for activity in BUSY_ACTIVITIES:
            earliest = wires.cycle + self.random.randint(100, 400)

            def now(activity: Activity = activity, earliest: int = earliest) -> bool:
                return wires.cycle > earliest and rig.status.get("activity") == activity

            await self.interrupt((self.tiles(self.place(), 24) for _ in range(50)), now)
            await self.play([fresh_state_program(self.config), self.tiles(self.place(), 4)])
        for _ in range(3):
            programs = (scalar_program(self.random, self.place(), 100) for _ in range(2))
            await self.interrupt(programs, self.random.randint(400, 700))


def _ending(status: Fields) -> tuple[str, str, str]:
    return _names(status["state"], status["cause"], status["pc"])


def _names(state: int, cause: int, pc: int) -> tuple[str, str, str]:
    return _name(State, state), _name(Cause, cause), hex(pc)


def _name(kind: type[State] | type[Cause], value: int) -> str:
    return next((member.name for member in kind if member == value), str(value))
