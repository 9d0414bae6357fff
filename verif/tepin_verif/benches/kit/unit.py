"""The bench around a unit that takes commands and works through L1 ports (PORT-7, PORT-12)."""

from collections import deque
from dataclasses import dataclass, field

from tepin_spec.machine import Cause

from ..stimulus.placement import Job
from . import base
from .memory import Access, L1Model, SparseMemory, first_difference
from .ports import Fields

_COMMANDS_AHEAD = (0, 1, 2, 3, 12, 12)
_MOST_AHEAD = 64
_STARVED_CYCLES = 32
_SILENCE = 4000
_GATE_CYCLES = 32
QUIET_CYCLES = _GATE_CYCLES + 2


@dataclass
class Work:
    """A job from the time it is queued, with what the unit has done for it."""

    job: Job
    command: Fields
    taken: int | None = None
    accesses: list[Access] = field(default_factory=list)
    cause: int = 0
    cycles: int = 0
    starved: int = 0
    """The cycles with `unit_starved` high while it was the oldest command."""


class UnitRig:
    def __init__(self, context: base.Context) -> None:
        wires = context.wires
        self.memory = SparseMemory(noise=context.random.getrandbits(32))
        self.reference = SparseMemory(noise=self.memory.noise)
        self.l1 = L1Model(wires, context.config, self.memory)
        self.cmd = wires.source("cmd")
        self.done = wires.monitor("done")
        self.unit, self.gate = wires.level("unit"), wires.level("gate")
        self.work: deque[Work] = deque()
        self.eager = False
        """Whether the driver sends commands as fast as the unit takes them."""
        # Work that a reset cuts short leaves the two memories unlike.
        wires.reset_hooks += (self.work.clear, self.memory.pages.clear, self.reference.pages.clear)


class UnitDriver(base.Driver):
    """Keeps a few commands ahead of the unit, but never two with a hazard or a failing line in common."""

    rig: UnitRig

    async def drive(self, transaction: Job) -> None:
        job, rig, wires = transaction, self.rig, self.context.wires
        loaded = {byte for address, data in job.image for byte in range(address, address + len(data))}
        clashes = any(
            job.op.conflicts_with(work.job.op)
            or not loaded.isdisjoint(work.job.op.reads | work.job.op.writes)
            for work in rig.work
        )
        ahead = _MOST_AHEAD if rig.eager else 0 if wires.calm else wires.random.choice(_COMMANDS_AHEAD)
        await self.wait_for(0 if clashes else ahead)
        if rig.l1.bad_lines or job.bad_lines:
            await self._share_bad_lines(job)
        rig.memory.load(job.image)
        rig.reference.load(job.image)
        rig.work.append(Work(job, job.op.command(self.context.random)))
        rig.cmd.send(rig.work[-1].command)

    async def drain(self) -> None:
        await self.wait_for(0)
        await self.context.wires.wait(QUIET_CYCLES)

    async def _share_bad_lines(self, job: Job) -> None:
        """A line fails for one job only: any other job that touches it runs at another time."""
        rig = self.rig
        pairs = [pair for work in rig.work for pair in ((job, work.job), (work.job, job))]
        if any(not first.bad_lines.isdisjoint(second.op.lines) for first, second in pairs):
            await self.wait_for(0)
        rig.l1.bad_lines = set(job.bad_lines).union(*(work.job.bad_lines for work in rig.work))

    async def wait_for(self, left: int) -> None:
        """Waits until at most so many jobs are unfinished."""
        work = self.rig.work
        limit = sum(map(_patience, work))
        await self.until(
            lambda: len(work) <= left, limit, lambda: f"the end of {work[0].job.op}", silence=_SILENCE
        )


def _patience(work: Work) -> int:
    """Far more cycles than the smallest unit needs under the worst stalls."""
    op = work.job.op
    return 2000 + 4 * (len(op.reads) + len(op.writes)) + op.m * op.n * max(40, op.k // 4)


class UnitMonitor(base.Monitor):
    """Gives each access to the command whose regions hold it (TILE-4), and publishes finished commands."""

    rig: UnitRig
    _mismatched = False
    """After a mismatch, reads may outlast their command (PORT-7)."""
    _done_at = 0
    _excused_at = 0
    """The last cycle in which `unit_starved` was low, or the L1 kept the unit waiting."""

    def connect_phase(self) -> None:
        self.rig.cmd.listeners.append(self._taken)
        self.rig.l1.listeners.append(self._accessed)
        self.rig.done.listeners.append(self._done)
        self.context.wires.hooks += (self._check_gate, self._check_starved)
        self.context.wires.reset_hooks.append(self._check_gate_in_reset)

    def _check_gate(self) -> None:
        """PORT-12."""
        rig, cycle = self.rig, self.context.wires.cycle
        busy = (rig.work and rig.work[0].taken is not None) or self._done_at == cycle or rig.cmd.valid.value
        if not rig.gate.get("enable"):
            if busy:
                self.refuse("gate_enable is low while the unit has a command (PORT-12)")
        elif not (busy or self._mismatched) and cycle > self._done_at + _GATE_CYCLES:
            self.refuse(
                f"gate_enable is still high {cycle - self._done_at} cycles after done or reset (PORT-12)"
            )

    def _check_starved(self) -> None:
        """PORT-7."""
        rig, cycle = self.rig, self.context.wires.cycle
        if self._mismatched or not rig.unit.get("starved"):
            self._excused_at = cycle
            return
        if rig.l1.owes:
            self._excused_at = cycle
        if rig.work and rig.work[0].taken is not None:
            rig.work[0].starved += 1
            if cycle > self._excused_at + _STARVED_CYCLES:
                self.refuse("unit_starved stays high while the L1 owes the unit nothing (PORT-7)")
        elif cycle != self._done_at:
            self.refuse("unit_starved is high while the unit has no command (PORT-7)")

    def _check_gate_in_reset(self) -> None:
        self._mismatched, self._done_at = False, self.context.wires.cycle
        if not self.rig.gate.get("enable"):
            self.refuse("gate_enable is low during reset (PORT-12)")

    def _taken(self, _: Fields) -> None:
        next(work for work in self.rig.work if work.taken is None).taken = self.context.wires.cycle

    def _accessed(self, access: Access) -> None:
        span = access.span
        taken = [work for work in self.rig.work if work.taken is not None]
        owners = [
            work
            for work in taken
            if (work.job.op.writes if access.write else work.job.op.reads).issuperset(span)
        ]
        if not owners and not (self._mismatched and not access.write):
            commands = "; ".join(str(work.job.op) for work in taken) or "no command"
            self.refuse(f"the {access} is outside the regions (TILE-4) of {commands}")
        flags = {flag for work in owners for flag in work.job.op.stream_flags(access.address)}
        if flags and not access.write and access.stream not in flags:
            self.refuse(f"the {access} has stream = {access.stream:d}, unlike its slot (PORT-4)")
        # Commands may share a source. An access to one is then nobody's in particular.
        if len(owners) == 1:
            owners[0].accesses.append(access)

    def _done(self, fields: Fields) -> None:
        work, cycle = self.rig.work, self.context.wires.cycle
        if not work or work[0].taken is None or work[0].taken == cycle:
            self.refuse("done came for no command (PORT-3, PORT-7)")
        finished = work.popleft()
        finished.cause, finished.cycles = fields["cause"], cycle - (finished.taken or 0)
        self._mismatched, self._done_at = finished.cause == Cause.COLLECTIVE_MISMATCH, cycle
        self.ap.write(finished)


class UnitScoreboard(base.Scoreboard):
    """Checks a finished command's cause and destination. The monitor has refused any write outside it."""

    rig: UnitRig

    def execute(self, work: Work) -> None:
        """Runs the command on the reference's memory."""
        raise NotImplementedError

    def write(self, work: Work) -> None:
        op, rig = work.job.op, self.rig
        if late := next((access for access in work.accesses if not access.answered), None):
            self.fail(f"{op}: done came before the answer to the {late} (PORT-7)")
        cause = Cause.BUS_ERROR if work.job.bad_lines else Cause.NONE
        self.expect(f"{op}: the cause (PORT-7)", work.cause, cause)
        runs = [(start, region.size) for region in op.destination for start in region.starts]
        written = [access.span for access in work.accesses if access.write]
        self.expect(f"{op}: the bytes written (PORT-7)", len(set().union(*written)), len(op.writes))
        self.expect(f"{op}: writes of a byte, each due once (PORT-7)", sum(map(len, written)), len(op.writes))
        if work.job.bad_lines:
            rig.reference.load((start, rig.memory.read(start, size)) for start, size in runs)
        else:
            self.execute(work)
            if difference := first_difference(rig.memory.read, rig.reference.read, runs):
                self.fail(f"{op}: {difference}")
        if (limit := work.job.cycle_limit) is not None and work.cycles > limit:
            self.fail(f"{op} took {work.cycles} cycles, and its stated rate allows {limit}")
        if limit is not None and work.starved > limit // 4:
            self.fail(
                f"{op} ran at its stated rate, yet unit_starved was high for {work.starved} cycles (PORT-7)"
            )
        self.compared += 1
