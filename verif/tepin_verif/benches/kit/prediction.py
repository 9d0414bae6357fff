"""Runs a program on the reference slice, to learn what the core or slice under test must do."""

from dataclasses import dataclass, field
from random import Random

from tepin_refmodel import collective, endpoint
from tepin_refmodel.core import Event, Fault, Halt, Issue, Prefetch
from tepin_refmodel.memory import BusError
from tepin_refmodel.slice import Slice
from tepin_spec.config import LINE_BYTES, ChipConfig
from tepin_spec.isa import Unit
from tepin_spec.machine import Cause

from ..stimulus.assembly import Program
from .link import Exchange, exchange
from .memory import SparseMemory


@dataclass(eq=False)
class Step:
    """A load, a store, a command for a unit or the halt, with the bytes it touches and the cause it meets."""

    event: Event
    reads: set[int]
    writes: set[int]
    cause: Cause = Cause.NONE
    exchange: Exchange | None = None
    started: bool = False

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
    retired: int = 0

    @property
    def last(self) -> Step:
        """The oldest step that traps, or else the halt (TRAP-2)."""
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

    def __init__(self, config: ChipConfig, program: Program, memory: SparseMemory, index: int) -> None:
        self.program, self.memory = program, memory
        self.slice = Slice(config, self, index)
        self.reads: set[int] = set()
        self.writes: set[int] = set()

    def read(self, address: int, size: int) -> bytes:
        if address != self.slice.core.pc or size != 4:
            self.reads.update(range(address, address + size))
        elif address // LINE_BYTES in self.program.bad_reads:
            raise BusError
        return self.memory.read(address, size)

    def write(self, address: int, data: bytes) -> None:
        self.writes.update(range(address, address + len(data)))
        self.memory.write(address, data)


def predict(
    random: Random, config: ChipConfig, program: Program, memory: SparseMemory, index: int
) -> Prediction:
    """`memory` holds the program, and is left as it is."""
    prediction = Prediction(program, memory.copy())
    recorder = _Recorder(config, program, prediction.memory, index)
    collectives = 0
    for event in recorder.slice.run(program.entry, program.argument):
        if isinstance(event, Prefetch):
            prediction.prefetches |= {(line, event.stream) for line in event.region.lines(config.hbm_bytes)}
            continue
        step = Step(event, recorder.reads, recorder.writes)
        command = endpoint.halt_command() if isinstance(event, Halt) else getattr(event, "command", None)
        if command and command.unit == Unit.COLLECTIVE:
            step.exchange = exchange(random, config, index, recorder, command)
            endpoint.receive(config, recorder, command, step.exchange.down)
            if collectives == program.mismatch:
                step.exchange.down, step.cause = [collective.MISMATCH], Cause.COLLECTIVE_MISMATCH
            collectives += 1
        elif isinstance(event, Issue) and not (event.command.m and event.command.n):
            continue  # PORT-7: no unit sees it
        if isinstance(event, Fault):
            step.cause = event.cause
        elif program.bad_reads and any(
            byte // LINE_BYTES in program.bad_reads for byte in step.reads | step.writes
        ):
            step.cause = Cause.BUS_ERROR
        if step.exchange and any(other.cause == Cause.BUS_ERROR for other in (*prediction.steps, step)):
            step.exchange.exact = False
        prediction.steps.append(step)
        recorder.reads, recorder.writes = set(), set()
    prediction.retired = recorder.slice.core.retired
    if prediction.cause != program.trap or program.trap_pc not in (None, prediction.last.event.pc):
        raise AssertionError(
            f"{program.name} was written to end with {program.trap.name}, and the reference ends with "
            f"{prediction.cause.name} at {prediction.last.event.pc:#x}"
        )
    return prediction
