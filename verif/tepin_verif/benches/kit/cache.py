"""The driver, monitor and scoreboard around the L1: every client at once, against a flat memory."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from tepin_spec.config import LINE_BYTES

from . import base
from .hbm import Hbm
from .memory import SparseMemory, first_difference, lines_of, touched_pages
from .ports import Fields

_BACKLOG = 12


@dataclass(eq=False)
class Request:
    """A write if it has `data`, else a read."""

    port: str
    address: int
    size: int
    data: bytes | None = None
    stream: bool = False
    taken: int = 0
    before: bytes = b""
    """What a read's bytes held when it was taken."""
    racing: list["Request"] = field(default_factory=list)
    """The writes that were in flight at some time during a read (PORT-6)."""

    @property
    def span(self) -> range:
        return range(self.address, self.address + self.size)

    def overlaps(self, other: "Request") -> bool:
        return self.address < other.address + other.size and other.address < self.address + self.size

    def __str__(self) -> str:
        verb = "read" if self.data is None else "write"
        return f"the {verb} of {self.size} bytes at {self.address:#x} on {self.port} (cycle {self.taken})"


@dataclass(frozen=True)
class Prefetch:
    address: int
    stream: bool = False


@dataclass(frozen=True)
class Flush:
    """Waits for every request, and then flushes (PORT-11)."""


@dataclass(frozen=True)
class Response:
    request: Request
    fields: Fields


class Client:
    """One read or write port. `requests` holds those not yet answered, of which `taken` are in the L1."""

    def __init__(self, context: base.Context, name: str) -> None:
        wires = context.wires
        self.request = wires.source(f"{name}_req")
        self.writes = "data" in self.request.widths
        self.response = (wires.monitor if self.writes else wires.sink)(f"{name}_resp")
        self.width = (self.request if self.writes else self.response).widths["data"] // 8
        self.requests: deque[Request] = deque()
        self.taken = 0


class CacheRig:
    def __init__(self, context: base.Context) -> None:
        wires, config = context.wires, context.config
        self.memory = SparseMemory(noise=context.random.getrandbits(32))
        self.reference = SparseMemory(noise=self.memory.noise)
        self.hbm = Hbm(wires, config, self.memory)
        for port in self.hbm.ports:
            wires.monitor(f"{port.name}_r")
        names = (name for name, channel in wires.channels.items() if name.endswith("_req") and channel.fields)
        self.clients = {name[: -len("_req")]: Client(context, name[: -len("_req")]) for name in names}
        self.prefetch = wires.source("prefetch")
        self.flush, self.flushed = wires.source("flush_req"), wires.monitor("flush_resp")
        self.writeback = wires.level("writeback")
        self.backlog = _BACKLOG
        """How many requests the driver lets wait for one port to take them."""
        self.lines = config.l1_kib * 1024 // LINE_BYTES
        self.named: set[int] = set()
        """The lines of the requests and prefetches since the last flush."""
        wires.reset_hooks.append(self._reset)

    def _reset(self) -> None:
        for client in self.clients.values():
            client.requests.clear()
            client.taken = 0
        self.flush.transfers = self.flushed.transfers = 0
        # The dirty lines are lost, so both memories start again.
        self.memory.pages.clear()
        self.reference.pages.clear()
        self.named.clear()

    def unanswered(self) -> list[Request]:
        return [request for client in self.clients.values() for request in client.requests]


class CacheDriver(base.Driver):
    rig: CacheRig

    async def drive(self, transaction: Request | Prefetch | Flush) -> None:
        rig = self.rig
        match transaction:
            case Prefetch(address, stream):
                await self._until(lambda: rig.prefetch.backlog < rig.backlog, "prefetch to be taken")
                rig.named.add(address // LINE_BYTES)
                rig.prefetch.send({"address": address, "stream": stream})
            case Flush():
                await self.drain()
                rig.flush.send({})
                await self._until(
                    lambda: rig.flushed.transfers == rig.flush.transfers and rig.flush.idle, "flush_resp"
                )
            case Request():
                await self._request(transaction)

    async def drain(self) -> None:
        clients = self.rig.clients.values()
        await self._until(
            lambda: self.rig.prefetch.idle and not any(c.requests for c in clients), "every answer"
        )

    async def _request(self, request: Request) -> None:
        client = self.rig.clients[request.port]
        await self._until(
            lambda: client.request.backlog < self.rig.backlog, f"{request.port} to take a request"
        )
        if request.data is not None:
            # Nothing orders two ports' writes of one byte, so the second waits for the first.
            for rival in self.rig.unanswered():
                if rival.data is not None and rival.port != request.port and rival.overlaps(request):
                    await self._answer_to(rival)
        noise = self.context.wires.random.randbytes(client.width - request.size)
        data = int.from_bytes((request.data or b"") + noise, "little")
        client.requests.append(request)
        self.rig.named.update(lines_of(request.address, request.size))
        client.request.send(
            {"address": request.address, "size": request.size, "stream": request.stream, "data": data}
        )

    async def _answer_to(self, request: Request) -> None:
        await self._until(lambda: request not in self.rig.clients[request.port].requests, str(request))

    async def _until(self, condition: Callable[[], object], what: str) -> None:
        def describe() -> str:
            oldest = [str(client.requests[0]) for client in self.rig.clients.values() if client.taken]
            return f"{what}. Unanswered: {'; '.join(oldest) or 'nothing'}"

        await self.until(condition, 20_000 + 50 * self.rig.lines, describe, silence=2000 + self.rig.lines)


class CacheMonitor(base.Monitor):
    """Publishes each request as it is taken, each response with its request, and each flush."""

    rig: CacheRig

    def connect_phase(self) -> None:
        for client in self.rig.clients.values():
            client.request.listeners.append(partial(self._taken, client))
            client.response.listeners.append(partial(self._answered, client))
        self.rig.flushed.listeners.append(self._flushed)

    def _taken(self, client: Client, _: Fields) -> None:
        request = client.requests[client.taken]
        request.taken = self.context.wires.cycle
        client.taken += 1
        self.ap.write(request)

    def _answered(self, client: Client, fields: Fields) -> None:
        if not client.taken or client.requests[0].taken == self.context.wires.cycle:
            self.refuse(f"{client.response.name} answered no earlier request (PORT-3)")
        client.taken -= 1
        self.ap.write(Response(client.requests.popleft(), fields))

    def _flushed(self, _: Fields) -> None:
        if self.rig.flushed.transfers > self.rig.flush.transfers:
            self.refuse("flush_resp answered no request (PORT-11)")
        self.ap.write(Flush())


class CacheScoreboard(base.Scoreboard):
    """The reference is a flat memory that takes each write when it is answered (MEM-2, PORT-6)."""

    rig: CacheRig

    def build_phase(self) -> None:
        super().build_phase()
        self._forget()
        self.context.wires.reset_hooks.append(self._forget)
        self.context.wires.hooks.append(self._check_writeback_error)
        for port in self.rig.hbm.ports:
            port.writes.listeners.append(self._check_dirty)
            if not self.context.config.prefetch:
                port.reads.listeners.append(self._check_named)

    def _forget(self) -> None:
        self._in_flight: list[Request] = []
        self._spoiled: set[int] = set()
        """Lines whose write-back will fail. Their contents are undefined (TRAP-3)."""
        self._written: set[int] = set()
        """The bytes of the writes since the last flush, which the L1 may know without HBM (MEM-11)."""
        self._write_back_fails = self._error_rose = False

    def _check_writeback_error(self) -> None:
        if self.rig.writeback.get("error"):
            self._error_rose = True
            if not self._write_back_fails:
                self.fail("writeback_error is high, and no write can have failed (PORT-11)")
        elif self._error_rose:
            self.fail("writeback_error fell before a reset (PORT-11)")

    def _check_dirty(self, fields: Fields) -> None:
        if self._written.isdisjoint(range(fields["addr"], fields["addr"] + LINE_BYTES)):
            self.fail(f"the line at {fields['addr']:#x} went back to HBM, and nobody wrote it (MEM-5, MEM-6)")

    def _check_named(self, fields: Fields) -> None:
        if fields["addr"] // LINE_BYTES not in self.rig.named:
            self.fail(f"nobody asked for the line at {fields['addr']:#x}, and prefetch is false (MEM-11)")

    def write(self, seen: Request | Response | Flush) -> None:
        if isinstance(seen, Request):
            self._taken(seen)
            return
        if isinstance(seen, Flush):
            self._flushed()
        else:
            self._answered(seen.request, seen.fields)
        self.compared += 1

    def _taken(self, request: Request) -> None:
        rivals = [other for other in self._in_flight if other.overlaps(request)]
        if request.data is None:
            request.before = self.rig.reference.read(request.address, request.size)
            request.racing = [other for other in rivals if other.data is not None]
        else:
            for other in rivals:
                other.racing.append(request)
            self._written.update(request.span)
        self._in_flight.append(request)

    def _answered(self, request: Request, fields: Fields) -> None:
        self._in_flight.remove(request)
        hbm, lines = self.rig.hbm, lines_of(request.address, request.size)
        fails, required = bool(fields["error"]), self._must_fail(request)
        if required not in (None, fails):
            self.expect(f"the error flag (MEM-7) of {request}", fails, required)
        if request.data is None:
            if not fails and self._spoiled.isdisjoint(lines):
                self._check_read(request, fields["data"])
        else:
            self.rig.reference.write(request.address, request.data)
            if lost := hbm.bad_writes.intersection(lines):
                self._write_back_fails = True
                self._spoiled |= lost

    def _must_fail(self, request: Request) -> bool | None:
        """None where either answer is right: a read of a bad line needs only bytes that were written."""
        bad = self.rig.hbm.bad_reads.intersection(lines_of(request.address, request.size))
        if not bad or request.data is not None:  # PORT-5: no write fails
            return False
        needed = (byte for byte in request.span if byte // LINE_BYTES in bad)
        return None if self._written.issuperset(needed) else True

    def _check_read(self, request: Request, data: int) -> None:
        if data >> 8 * request.size:
            self.fail(f"{request}: the bytes past its size are not zero (PORT-4): {data:#x}")
        if (seen := data.to_bytes(request.size, "little")) == request.before:
            return
        for offset, byte in enumerate(seen):
            address = request.address + offset
            allowed = {request.before[offset]}
            allowed.update(
                write.data[address - write.address]
                for write in request.racing
                if write.data and 0 <= address - write.address < write.size
            )
            if byte not in allowed:
                choices = " or ".join(f"{value:#04x}" for value in sorted(allowed))
                self.fail(f"{request}: byte {address:#x} is {byte:#04x}, and PORT-6 allows {choices}")

    def _flushed(self) -> None:
        rig = self.rig
        self.expect("unacknowledged writes at flush_resp (MEM-5)", len(rig.hbm.open_writes), 0)
        self.expect("unanswered fills at flush_resp (PORT-11)", rig.hbm.open_reads, 0)
        self.expect("writeback_error (PORT-11)", rig.writeback.get("error"), int(self._write_back_fails))
        for line in self._spoiled:
            rig.reference.write(line * LINE_BYTES, rig.memory.read(line * LINE_BYTES, LINE_BYTES))
        self._spoiled.clear()
        self._written.clear()
        rig.named.clear()
        pages = touched_pages(rig.memory, rig.reference)
        if difference := first_difference(rig.memory.read, rig.reference.read, pages):
            self.fail(f"HBM after a flush (MEM-5): {difference}")
