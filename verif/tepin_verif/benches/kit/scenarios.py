"""What the tests of every unit share: where operands lie, resets, a silent L1 and a stopped clock."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from ..stimulus.placement import Arena, Job, Placer, Scatter, with_bus_error
from ..stimulus.tiles import TileOp
from . import base
from .unit import QUIET_CYCLES, UnitRig

HUGE_SIZES = (*((1 << bit) + 1 for bit in range(8, 16)), 0xFFFF)
"""A unit that loses any high bit of such a size ends almost at once."""

_STARVED_AFTER = 32
_WRITES_AHEAD = 8


class UnitTest(base.BenchTest):
    rig: UnitRig

    def placed(self, build: Callable[[Placer], TileOp]) -> TileOp:
        """An instruction whose operands lie side by side, or far apart with any stride."""
        if self.random.random() < 0.4:
            return build(Arena.anywhere(self.random, self.config))
        return self.scattered(build)

    def scattered(self, build: Callable[[Placer], TileOp]) -> TileOp:
        while not (op := build(Scatter(self.random, self.config))).is_defined():
            pass
        return op

    def dense(self) -> Arena:
        return Arena(self.random, 0, dense=True)

    def failing(self, jobs: Iterable[Job], odds: float) -> Iterator[Job]:
        """The jobs, some with a line that fails."""
        for job in jobs:
            fails = job.op.writes and self.random.random() < odds
            yield with_bus_error(self.random, job) if fails else job

    async def resets(self, draw: Callable[[], Job], count: int) -> None:
        """Resets the unit at random times, while it reads, writes or is held up, and gives it fresh work."""
        for _ in range(count):
            if self.random.random() < 0.4:
                self.rig.l1.hold(writes=self.random.random() < 0.7, cycles=1000)
            jobs = [draw() for _ in range(8)]
            self.rig.eager = self.random.random() < 0.5
            await self.interrupt(
                self.failing(jobs, 0.3), self.random.randint(2, self.random.choice((20, 150)))
            )
            self.rig.eager = False
            if self.random.random() < 0.2:
                await self.context.wires.wait(QUIET_CYCLES)
            await self.play([draw()], drain=False)
            await self.env.driver.wait_for(0)

    async def begin(self, ops: Iterable[TileOp], fresh: Job, cycles: int = 80) -> None:
        """Starts each instruction, and resets the unit long before its end."""
        for op in ops:
            await self.interrupt([Job(op)], cycles)
        await self.play([fresh])

    async def congest(self, jobs: Iterable[Job], *, writes: bool, cycles: int, depth: int = 1024) -> None:
        """Sends the jobs as fast as the unit takes them, while the L1 answers no read, or no write."""
        self.rig.l1.hold(writes=writes, cycles=cycles, depth=depth)
        self.rig.eager = True
        await self.play(jobs)
        self.rig.eager = False

    async def timed(self, what: str, jobs: Sequence[Job], limit: float) -> None:
        """Sends the jobs as fast as the unit takes them, and checks the time to the last `done`."""
        start, self.rig.eager = self.context.wires.cycle, True
        await self.play(jobs, drain=False)
        await self.env.driver.wait_for(0)
        self.rig.eager = False
        self.expect_within(what, start, limit)

    async def run_ahead(self, job: Job, *, writes: bool) -> None:
        """A long job goes on asking while the L1 answers no read, or no write (PORT-7)."""
        least = _WRITES_AHEAD if writes else self.config.lines_in_flight
        ports = [port for port in self.rig.l1.ports if port.write == writes]
        self.rig.l1.hold(writes=writes, cycles=100_000, depth=least)
        await self.play([job], drain=False)
        await self.context.wires.until(
            lambda: sum(len(port.pending) for port in ports) >= least,
            1000 + 10 * least,
            f"{least} {'writes' if writes else 'reads'} ahead of the first answer (PORT-7)",
        )
        await self.context.wires.reset()

    async def starve(self, job: Job, *, writes: bool = False) -> None:
        """With no read answered, or a long job's writes refused, `unit_starved` must be high (PORT-7).

        A unit waits for reads in two ways: with a request refused, and with all its requests taken.
        """
        for depth in (1,) if writes else (1, 1024):
            self.rig.l1.hold(writes=writes, cycles=100_000, depth=depth)
            await self._expect_starved(job, writes)

    async def _expect_starved(self, job: Job, writes: bool) -> None:
        rig, wires = self.rig, self.context.wires
        await self.play([job], drain=False)
        # Until a silent port has taken a request, a pause and a refusal are only the usual stalls.
        silent = [port for port in rig.l1.ports if port.write == writes]
        limit = 10_000 if writes else 2000  # a write must wait for a result
        await wires.until(lambda: any(port.pending for port in silent), limit, "the first request")
        await wires.until(
            lambda: wires.cycle > wires.last_transfer + _STARVED_AFTER, 50_000, "the ports to rest"
        )
        await wires.until(lambda: rig.unit.get("starved"), 2000, "unit_starved with the L1 silent (PORT-7)")
        for _ in range(8):
            await wires.wait(1)
            self.env.scoreboard.expect("unit_starved with the L1 silent (PORT-7)", rig.unit.get("starved"), 1)
        await wires.reset()


class GatedTest(UnitTest):
    """Runs `jobs` on a clock that stops whenever `gate_enable` is low, with pauses between them (PORT-12)."""

    def jobs(self) -> Iterable[Job]:
        raise NotImplementedError

    def build_phase(self) -> None:
        super().build_phase()
        self.context.wires.clock_enable = self.rig.gate.pins["enable"]

    async def main(self) -> None:
        wires = self.context.wires
        for job in self.jobs():
            await self.play([job], drain=False)
            if self.random.random() < 0.7:
                await self.env.driver.wait_for(0)
                await wires.wait(self.random.randrange(QUIET_CYCLES + 10))
        await self.env.driver.drain()
        self.env.scoreboard.expect("whether the clock ever stopped (PORT-12)", wires.stopped_cycles > 0, True)
