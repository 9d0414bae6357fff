"""The endpoint's bench (NET-2, NET-5, NET-7 to NET-10, PORT-7)."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import pyuvm

from tepin_refmodel import collective, endpoint
from tepin_refmodel.command import Command
from tepin_spec.isa import Collective, Scope, Unit
from tepin_spec.machine import Cause

from .kit import base
from .kit.link import Exchange, Flit, Link, exchange
from .kit.scenarios import HUGE_SIZES, GatedTest, UnitTest
from .kit.unit import UnitDriver, UnitMonitor, UnitRig, UnitScoreboard, Work
from .stimulus.operations import COLLECTIVES, HALT, around, collective_header, collective_op, edges
from .stimulus.placement import Arena, Job, filled
from .stimulus.tiles import TileOp
from .stimulus.values import Flavour


@dataclass(frozen=True)
class Become:
    """Resets the endpoint as that of another slice."""

    index: int


@dataclass(frozen=True)
class Mismatched(Job):
    """A collective that the network refuses."""


class EndpointRig(UnitRig):
    def __init__(self, context: base.Context) -> None:
        super().__init__(context)
        self.link = Link(context.wires)
        self.identity, self.index = context.wires.level("slice"), 0
        self.exchanges: deque[Exchange] = deque()
        context.wires.reset_hooks.append(self.exchanges.clear)


class EndpointDriver(UnitDriver):
    rig: EndpointRig

    async def drive(self, transaction: Job | Become) -> None:
        rig, context = self.rig, self.context
        if isinstance(transaction, Become):
            await self.wait_for(0)
            rig.index = transaction.index
            rig.identity.set(index=rig.index)
            await context.wires.reset()
            return
        await super().drive(transaction)
        command = Command.from_fields(Unit.COLLECTIVE, rig.work[-1].command)
        planned = exchange(context.random, context.config, rig.index, rig.reference, command)
        planned.exact = not transaction.bad_lines
        if isinstance(transaction, Mismatched):
            planned.down = [collective.MISMATCH]
        rig.exchanges.append(planned)
        rig.link.script.append(planned)


class EndpointMonitor(UnitMonitor):
    rig: EndpointRig

    def connect_phase(self) -> None:
        super().connect_phase()
        self.rig.link.listeners.append(self.ap.write)


class EndpointScoreboard(UnitScoreboard):
    rig: EndpointRig

    def execute(self, work: Work) -> None:
        command = Command.from_fields(Unit.COLLECTIVE, work.command)
        endpoint.receive(self.context.config, self.rig.reference, command, self._exchange.down)

    def write(self, seen: Work | Flit) -> None:
        if isinstance(seen, Flit):
            if seen.seen != seen.expected:
                self.fail(f"{self.rig.work[0].job.op}: {seen}")
            return
        op, self._exchange = seen.job.op, self.rig.exchanges.popleft()
        if not self._exchange.delivered:
            self.fail(f"{op}: done came before the last flit (NET-9)")
        if len(self._exchange.up) == 1 and any(not access.write for access in seen.accesses):
            self.fail(f"{op}: a slice that sends no payload read slot a (NET-2)")
        if isinstance(seen.job, Mismatched):
            self.expect(f"{op}: the cause (NET-9)", seen.cause, Cause.COLLECTIVE_MISMATCH)
            self.compared += 1
        else:
            super().write(seen)


class EndpointTest(UnitTest):
    parts = base.Parts(EndpointRig, EndpointDriver, EndpointMonitor, EndpointScoreboard)

    def slices(self, count: int) -> list[Become]:
        """The first slice, the last, and others."""
        others = self.random.choices(range(self.config.slices), k=count - 2)
        return [Become(index) for index in (0, self.config.slices - 1, *others)]

    def job(self, op: Collective, scope: Scope, m: int, n: int, *, aligned: bool = False) -> Job:
        header = collective_header(self.random, self.config, op, scope, m, n)
        if aligned:
            placed = collective_op(Arena.anywhere(self.random, self.config, aligned=True), header)
        elif op == Collective.ALLGATHER and self.random.random() < 0.5:
            widest = min(0xFFFF, self.config.hbm_bytes // (16 * max(m, 1) * header.members))
            pitched = replace(header, k=self.random.randint(n, max(n, widest)))
            placed = self.scattered(lambda placer: collective_op(placer, pitched))
        else:
            placed = self.placed(lambda placer: collective_op(placer, header))
        return filled(self.random, placed, self.random.choice(list(Flavour)))

    def any_job(self, op: Collective, scope: Scope | None = None) -> Job:
        words = self.config.link_bytes_per_cycle // 4
        widest = words * (8 if self.config.slices <= 8 else 2)
        scope = self.random.choice(list(Scope)) if scope is None else scope
        return self.job(op, scope, self.random.randint(1, 4), around(self.random, words, widest))


@pyuvm.test()
class Collectives(EndpointTest):
    """Every operation in every scope, as several slices, with ragged rows and any stride."""

    def stimulus(self) -> Iterator[Job | Become]:
        for become in self.slices(4):
            yield become
            cases = list(product(COLLECTIVES, Scope)) * 4
            yield from (self.any_job(*case) for case in self.random.sample(cases, len(cases)))
            yield Job(HALT)
        for op, n in product(COLLECTIVES[:4], edges(self.random, self.config.link_bytes_per_cycle // 4)):
            yield self.job(op, Scope.GROUP, 2, n)


@pyuvm.test()
class Empty(EndpointTest):
    """With M or N zero, a collective sends its header and touches no memory (TILE-5)."""

    def stimulus(self) -> Iterator[Job | Become]:
        for become in self.slices(2):
            yield become
            for op, size in product(COLLECTIVES, ((0, 0), (0, 0xFFF0), (0, 15), (0xFFFF, 0), (1, 1))):
                header = collective_header(self.random, self.config, op, Scope.CHIP, *size)
                slots = self.job(op, Scope.CHIP, 1, 1).op
                yield Job(slots if size == (1, 1) else replace(header, slots=slots.slots))


@pyuvm.test()
class BusErrors(EndpointTest):
    """A failing line is reported for its own command, and the link stays in step (PORT-7)."""

    def stimulus(self) -> Iterator[Job | Become]:
        yield Become(self.random.randrange(self.config.slices))
        yield from self.failing(map(self.any_job, self.random.choices(COLLECTIVES[:3], k=40)), 0.6)


@pyuvm.test()
class FullQueues(EndpointTest):
    """The L1 falls silent in a long collective, and then answers everything (PORT-4, PORT-7, NET-10)."""

    async def main(self) -> None:
        for writes, depth in product((False, True), (1, 1024)):
            job = self.job(Collective.ALLREDUCE_MAX, Scope.CHIP, 300 if depth > 1 else 8, 1)
            await self.congest([job], writes=writes, cycles=900 if depth > 1 else 60, depth=depth)
        await self.starve(self.any_job(Collective.ALLREDUCE_SUM))
        await self.starve(self.job(Collective.ALLGATHER, Scope.CHIP, 2, 1), writes=True)


@pyuvm.test()
class Resets(EndpointTest):
    """A reset in the midst of a collective leaves nothing behind (PORT-1)."""

    async def main(self) -> None:
        await self.resets(lambda: self.any_job(self.random.choice(COLLECTIVES[:3])), 24)


@pyuvm.test()
class Mismatches(EndpointTest):
    """A mismatch is reported although the payload is never taken, and reset mends the endpoint (NET-9)."""

    def stimulus(self) -> Iterator[Job | Become]:
        for op, become in zip(COLLECTIVES * 2, self.slices(2 * len(COLLECTIVES)), strict=True):
            job = self.any_job(op)
            yield from (become, self.any_job(op), Mismatched(job.op, job.image))
        yield from (Become(0), Mismatched(HALT), Become(0))


@pyuvm.test()
class Gating(GatedTest, EndpointTest):
    """The clock stops whenever `gate_enable` is low, and no result changes (PORT-12)."""

    def jobs(self) -> Iterator[Job]:
        yield from (self.any_job(op) for op in self.random.sample(COLLECTIVES * 6, 6 * len(COLLECTIVES)))
        yield Job(HALT)


@pyuvm.test()
class Rates(EndpointTest):
    """With no stalls, a payload moves at a flit a cycle (NET-10)."""

    calm = True

    def stimulus(self) -> Iterator[Job | Become]:
        flits, latency = 400, 40
        for op in (Collective.ALLREDUCE_SUM, Collective.BROADCAST):
            job = self.job(op, Scope.CHIP, 4, flits * self.config.link_bytes_per_cycle // 16, aligned=True)
            yield replace(job, cycle_limit=flits + latency)


@pyuvm.test()
class Large(EndpointTest):
    """Thousands of rows, a row of over 32,768, and the start of a collective with each high bit of a size."""

    calm = True

    async def main(self) -> None:
        def op(m: int, n: int) -> TileOp:
            header = collective_header(self.random, self.config, Collective.BROADCAST, Scope.GROUP, m, n)
            return collective_op(self.dense(), replace(header, k=0))

        sizes = (each for size in HUGE_SIZES[:-1] for each in ((size, 1), (1, size)))
        await self.begin((op(*size) for size in sizes), self.any_job(Collective.ALLGATHER))
        await self.play(
            filled(self.random, op(*size), Flavour.WIDE) for size in ((4200, 1), (1, 0x8000 + 70))
        )
