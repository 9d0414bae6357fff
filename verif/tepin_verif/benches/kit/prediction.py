"""Runs a program on the reference slice, to learn what the core or slice under test must do."""

from dataclasses import dataclass, field, replace
from functools import partial
from random import Random
from typing import NamedTuple

from tepin_refmodel import checks, collective, endpoint, remote
from tepin_refmodel.command import Command
from tepin_refmodel.core import Core, Event, Fault, Halt, Issue, Load, Prefetch, Store, Wait
from tepin_refmodel.memory import BusError, Region, Storage
from tepin_refmodel.slice import run_slice
from tepin_spec.config import LINE_BYTES, ChipConfig
from tepin_spec.isa import Collective, Unit
from tepin_spec.machine import Cause

from ..stimulus.assembly import Program
from ..stimulus.seats import Seat
from .link import Exchange, exchange
from .memory import SparseMemory
from .peers import Dialogue, Visit, visits_for


class Executed(NamedTuple):
    """An instruction that the reference ran or trapped on, with the registers that its rs fields name."""

    pc: int
    word: int
    rs1: int
    rs2: int
    k: int


class TracedCore(Core):
    def __init__(self, config: ChipConfig, storage: Storage, memory: SparseMemory, seat: Seat) -> None:
        super().__init__(config, storage, seat.slice, seat.system.chip, seat.system.chips)
        self._code = memory
        self.trace: list[Executed] = []

    def step(self) -> Event | None:
        word = int.from_bytes(self._code.read(self.pc, 4), "little")
        del self.trace[self.retired :]  # GEN-3: a `wait` counts once
        self.trace.append(Executed(self.pc, word, self.x[word >> 15 & 31], self.x[word >> 20 & 31], self.k))
        return super().step()


@dataclass(eq=False)
class Step:
    """A scalar access, a command for a unit or the halt, with the bytes it touches and the cause it meets.

    `index` is its place in the trace. `finished` is the cycle in which the bench saw it end.
    """

    event: Event
    index: int
    reads: set[int]
    writes: set[int]
    cause: Cause = Cause.NONE
    exchange: Exchange | None = None
    dialogues: list[Dialogue] = field(default_factory=list)
    started: bool = False
    finished: int | None = None

    @property
    def command(self) -> Command | None:
        if isinstance(self.event, Halt):
            return endpoint.halt_command()
        return self.event.command if isinstance(self.event, Issue) else None

    @property
    def is_access(self) -> bool:
        return isinstance(self.event, Load | Store | Wait)

    def regions(self, config: ChipConfig) -> tuple[list[Region], list[Region]]:
        """Those that it reads, and those that it writes (TILE-4)."""
        event = self.event
        if isinstance(event, Load | Store):
            bytes_ = [Region(event.address, 0, 1, event.size)]
            return (bytes_, []) if isinstance(event, Load) else ([], bytes_)
        if isinstance(event, Wait):
            return [Region(event.address, 0, 1, remote.FLAG_BYTES)], []
        if isinstance(event, Issue):
            return checks.reads(config, event.command), checks.writes(config, event.command)
        return [], []

    def conflicts_with(self, other: "Step") -> bool:
        clear = self.writes.isdisjoint(other.writes) and self.writes.isdisjoint(other.reads)
        return not (clear and other.writes.isdisjoint(self.reads))


@dataclass
class Prediction:
    """`steps` go on past a bus error or a mismatch, since the core runs ahead until it hears of one."""

    program: Program
    memory: SparseMemory
    steps: list[Step] = field(default_factory=list)
    prefetches: set[tuple[int, int]] = field(default_factory=set)
    """Each line's address, with the `stream` flag."""
    visits: list[Visit] = field(default_factory=list)
    retired: int = 0
    trace: list[Executed] = field(default_factory=list)

    @property
    def last(self) -> Step:
        """The oldest step that traps, or else the halt or the `wait` that never ends (TRAP-2)."""
        return next((step for step in self.steps if step.cause), self.steps[-1])

    @property
    def cause(self) -> Cause:
        return self.last.cause or (Cause.WRITEBACK_ERROR if self.program.bad_writes else Cause.NONE)

    @property
    def cycle_limit(self) -> int:
        """Far more than the smallest slice needs under the worst stalls."""
        return 5000 + 60 * self.retired + sum(500 + 20 * len(step.reads | step.writes) for step in self.steps)


class _Recorder:
    """Notes the bytes that each step touches, and fails the fetch of a bad line."""

    def __init__(self, config: ChipConfig, program: Program, memory: SparseMemory, seat: Seat) -> None:
        self.program, self.memory = program, memory
        self.core = TracedCore(config, self, memory, seat)
        self.reads: set[int] = set()
        self.writes: set[int] = set()

    def read(self, address: int, size: int) -> bytes:
        if address != self.core.pc or size != 4:
            self.reads.update(range(address, address + size))
        elif address // LINE_BYTES in self.program.bad_reads:
            raise BusError
        return self.memory.read(address, size)

    def write(self, address: int, data: bytes) -> None:
        self.writes.update(range(address, address + len(data)))
        self.memory.write(address, data)


def _note_edges(config: ChipConfig, step: Step, command: Command) -> None:
    """Stands for the bytes of a hollow program's step with some that it is sure to touch."""
    reads, writes = step.regions(config)
    if command.unit == Unit.COLLECTIVE and collective.split_op(command.op)[1] == Collective.BROADCAST:
        reads = []  # NET-2: only the root reads
    for touched, regions in ((step.reads, reads), (step.writes, writes)):
        for region in regions:
            touched |= {
                region.address,
                region.address + region.size - 1,
                region.end - region.size,
                region.end - 1,
            }


def _copy(
    random: Random, config: ChipConfig, recorder: _Recorder, seat: Seat, command: Command, *, fails: bool
) -> list[Dialogue]:
    """Runs a copy against a peer whose memory holds noise. If it `fails`, so does a response."""
    requests, _ = remote.requests(config, recorder, command, seat.slice, seat.system.chip)
    peer = SparseMemory(noise=random.getrandbits(32))
    responses = [remote.serve(peer, request) for request in requests]
    if fails:
        failed = random.randrange(len(responses))
        responses[failed] = replace(responses[failed], data=0, error=1)
    remote.receive(config, recorder, command, responses)
    return list(map(Dialogue, requests, responses))


def predict(
    random: Random, config: ChipConfig, program: Program, memory: SparseMemory, seat: Seat
) -> Prediction:
    """`memory` holds the program, and is left as it is."""
    prediction = Prediction(program, memory.copy())
    recorder = _Recorder(config, program, prediction.memory, seat)
    collectives, prediction.trace = 0, recorder.core.trace
    peer_fails = program.peer_fails
    run = recorder.core.run if program.hollow else partial(run_slice, recorder.core)
    for event in run(program.entry, program.argument):
        if isinstance(event, Prefetch):
            prediction.prefetches |= {(line, event.stream) for line in event.region.lines(config.hbm_bytes)}
            continue
        step = Step(event, len(prediction.trace) - 1, recorder.reads, recorder.writes)
        if isinstance(event, Wait) and not event.satisfied and not program.forsaken:
            prediction.visits += visits_for(
                random, config, program, seat, prediction.memory, event, step.index
            )
            continue
        command = step.command
        if command and command.unit in (Unit.TENSOR, Unit.VECTOR) and not (command.m and command.n):
            continue  # PORT-7: no unit sees it
        if command and program.hollow:
            _note_edges(config, step, command)
        elif command and command.unit == Unit.COLLECTIVE:
            step.exchange = exchange(random, config, seat.slice, recorder, command)
            endpoint.receive(config, recorder, command, step.exchange.down)
        elif command and command.unit == Unit.REMOTE:
            step.dialogues = _copy(random, config, recorder, seat, command, fails=peer_fails)
            step.cause, peer_fails = Cause.BUS_ERROR if peer_fails else Cause.NONE, False
        if command and command.unit == Unit.COLLECTIVE:
            if collectives == program.mismatch:
                step.cause = Cause.COLLECTIVE_MISMATCH
                if step.exchange:
                    step.exchange.down = [collective.MISMATCH]
            collectives += 1
        if isinstance(event, Fault):
            step.cause = event.cause
        elif program.bad_reads and any(
            byte // LINE_BYTES in program.bad_reads for byte in step.reads | step.writes
        ):
            step.cause = Cause.BUS_ERROR
        prediction.steps.append(step)
        if (step.exchange or step.dialogues) and any(
            each.cause == Cause.BUS_ERROR for each in prediction.steps
        ):
            step.dialogues = [replace(dialogue, exact=False) for dialogue in step.dialogues]
            if step.exchange:
                step.exchange.exact = False
        if isinstance(event, Wait) and not event.satisfied:
            break
        recorder.reads, recorder.writes = set(), set()
    prediction.retired = recorder.core.retired
    if program.trap is None:
        return prediction
    if prediction.cause != program.trap or program.trap_pc not in (None, prediction.last.event.pc):
        raise AssertionError(
            f"{program.name} was written to end with {program.trap.name}, and the reference ends with "
            f"{prediction.cause.name} at {prediction.last.event.pc:#x}"
        )
    return prediction
