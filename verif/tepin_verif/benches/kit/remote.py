"""The bench around a remote unit: its L1, the peers of its copies, and the slices that it serves."""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field

from tepin_refmodel import remote
from tepin_refmodel.memory import BusError
from tepin_refmodel.packet import Packet
from tepin_spec.machine import Cause

from ..stimulus.packets import Place, System
from ..stimulus.remote import Copy, Visits, name_of
from . import base
from .memory import Access, L1Model, SparseMemory, lines_of
from .packets import QUIET_CYCLES, Pacer, describe

_SILENCE = 600
_CYCLES_PER_PACKET = 200


class Failing:
    """A memory as the reference sees it through an L1 with bad lines (MEM-7)."""

    def __init__(self, memory: SparseMemory, bad_lines: set[int]) -> None:
        self.memory, self.bad_lines = memory, bad_lines

    def read(self, address: int, size: int, /) -> bytes:
        self._check(address, size)
        return self.memory.read(address, size)

    def write(self, address: int, data: bytes, /) -> None:
        self._check(address, len(data))
        self.memory.write(address, data)

    def _check(self, address: int, size: int) -> None:
        if not self.bad_lines.isdisjoint(lines_of(address, size)):
            raise BusError


@dataclass(frozen=True)
class Become:
    """Resets the unit as that of another slice, in another system."""

    index: int
    system: System


@dataclass
class Work:
    """A copy from the time it is queued, with what the unit has done for it."""

    copy: Copy
    requests: list[Packet]
    """Those that the reference sends."""
    read_cause: Cause
    claims: list[Hashable]
    taken: int | None = None
    sent: int = 0
    responses: list[Packet] = field(default_factory=list)
    accesses: list[Access] = field(default_factory=list)
    cause: int = 0


@dataclass
class Service:
    """A request that the unit has taken."""

    request: Packet
    accesses: list[Access] = field(default_factory=list)
    response: Packet | None = None

    @property
    def written(self) -> int:
        """The bytes whose writes the L1 has answered."""
        return sum(access.size for access in self.accesses if access.answered)


def requester(request: Packet) -> Place:
    return request.source_chip, request.source_slice


def claims_of(request: Packet) -> list[Hashable]:
    return [requester(request), *lines_of(request.address, request.size)]


class RemoteRig:
    def __init__(self, context: base.Context) -> None:
        self._wires = wires = context.wires
        self.memory = SparseMemory(noise=context.random.getrandbits(32))
        self.l1 = L1Model(wires, context.config, self.memory)
        self.reference = Failing(SparseMemory(noise=self.memory.noise), self.l1.bad_lines)
        self.peers = Failing(SparseMemory(noise=context.random.getrandbits(32)), set())
        """One memory stands for every other slice's."""
        self.cmd, self.done = wires.source("cmd"), wires.monitor("done")
        self.request_tx, self.response_rx = wires.sink("request_tx"), wires.source("response_rx")
        self.request_rx, self.response_tx = wires.source("request_rx"), wires.sink("response_tx")
        self.pacer = Pacer(wires)
        self.identity, self._system_pins = wires.level("slice"), wires.level("system")
        self.index, self.system = 0, System()
        self.work: deque[Work] = deque()
        self.serving: list[Service] = []
        self.unserved = 0
        """The requests of others that are queued or being served."""
        self.claims: Counter[Hashable] = Counter()
        """The lines and the requesters that unfinished work uses."""
        self.withheld: list[Packet] | None = None
        """While it is a list, the peers' responses gather in it."""
        wires.reset_hooks.append(self._reset)

    def answer(self, request: Packet) -> None:
        """Serves one of the unit's requests as its peer."""
        response, wires = remote.serve(self.peers, request), self._wires
        if self.withheld is not None:
            self.withheld.append(response)
        else:
            self.response_rx.send(vars(response), 0 if wires.calm else wires.random.choice((0, 0, 0, 2, 12)))

    def release(self) -> None:
        for response in self.withheld or ():
            self.response_rx.send(vars(response))
        self.withheld = None

    def _reset(self) -> None:
        # Work that a reset cuts short leaves the two memories unlike.
        pages = (self.memory.pages, self.reference.memory.pages)
        for each in (self.work, self.serving, self.claims, self.l1.bad_lines, self.peers.bad_lines, *pages):
            each.clear()
        self.unserved, self.withheld = 0, None
        self.request_tx.open = self.response_tx.open = True
        self._system_pins.set(**vars(self.system))


class RemoteDriver(base.Driver):
    """Keeps ahead of the unit, but lets no two copies race for a line, nor a requester make two (GEN-7)."""

    rig: RemoteRig

    async def drive(self, transaction: Become | Copy | Visits) -> None:
        if isinstance(transaction, Become):
            await self.drain()
            self.rig.index, self.rig.system = transaction.index, transaction.system
            self.rig.identity.set(index=transaction.index)
            await self.context.wires.reset()
        elif isinstance(transaction, Copy):
            await self._command(transaction)
        else:
            await self._visit(transaction)

    async def _command(self, copy: Copy) -> None:
        rig, wires, claims = self.rig, self.context.wires, list[Hashable](copy.lines)
        ahead = 2 if wires.calm else wires.random.choice((0, 1, 2))
        await self.wait(lambda: len(rig.work) <= ahead and self._free(claims))
        rig.claims.update(claims)
        rig.l1.bad_lines |= copy.bad_lines
        rig.peers.bad_lines |= copy.peer_bad_lines
        sent = remote.requests(self.context.config, rig.reference, copy.foreseen, rig.index, rig.system.chip)
        rig.work.append(Work(copy, *sent, claims))
        rig.cmd.send(copy.fields())

    async def _visit(self, visits: Visits) -> None:
        """The requests of each copy keep their order, and mingle with those of the others."""
        rig, queues = self.rig, []
        theirs = Failing(rig.peers.memory, set())
        for (chip, index), copy in visits.copies.items():
            theirs.bad_lines = set(copy.bad_lines)
            queues.append(deque(remote.requests(self.context.config, theirs, copy.command, index, chip)[0]))
        turns = [queue for queue in queues for _ in queue]
        self.context.random.shuffle(turns)
        requests = [queue.popleft() for queue in turns]
        claims = [claim for request in requests for claim in claims_of(request)]
        await self.wait(lambda: rig.request_rx.backlog < 8 and self._free(claims))
        rig.claims.update(claims)
        rig.l1.bad_lines.update(*(copy.peer_bad_lines for copy in visits.copies.values()))
        rig.unserved += len(requests)
        for request in requests:
            rig.request_rx.send(vars(request))

    def _free(self, claims: Iterable[Hashable]) -> bool:
        return not any(map(self.rig.claims.get, claims))

    async def wait(self, condition: Callable[[], object], what: str | None = None) -> None:
        rig = self.rig
        packets = rig.unserved + sum(len(work.requests) for work in rig.work)
        limit = _SILENCE + _CYCLES_PER_PACKET * packets
        await self.until(condition, limit, lambda: what or self._unfinished(), silence=_SILENCE)

    def _unfinished(self) -> str:
        rig = self.rig
        if rig.work:
            return f"the end of {name_of(rig.work[0].copy.command)}, and {rig.unserved} responses"
        return (
            f"the response to the {describe(rig.serving[0].request)}" if rig.serving else "request_rx_ready"
        )

    async def finish(self) -> None:
        await self.wait(lambda: not (self.rig.work or self.rig.unserved))

    async def drain(self) -> None:
        await self.finish()
        await self.context.wires.wait(QUIET_CYCLES)
