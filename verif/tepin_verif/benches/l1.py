"""The L1's bench (MEM-5 to MEM-9, PORT-4 to PORT-6, PORT-10, PORT-11)."""

from collections.abc import Iterable, Iterator, Sequence

import pyuvm

from tepin_spec.config import LINE_BYTES

from .kit import base
from .kit.cache import CacheDriver, CacheMonitor, CacheRig, CacheScoreboard, Flush, Prefetch, Request
from .kit.ports import Sink

Transaction = Request | Prefetch | Flush
_SCALAR_PORTS = ("load", "store")
_CORE_PORTS = ("fetch", *_SCALAR_PORTS)


class CacheTest(base.BenchTest):
    parts = base.Parts(CacheRig, CacheDriver, CacheMonitor, CacheScoreboard)
    rig: CacheRig

    def lines(self, count: int, step: int = 1) -> list[int]:
        """Line numbers at a random place, which wrap at the end of the HBM."""
        total = self.config.hbm_bytes // LINE_BYTES
        first = self.random.choice((0, total - count // 2, self.random.randrange(total)))
        return [(first + index * step) % total for index in range(count)]

    def rivals(self, count: int) -> list[int]:
        """Pairs of neighbouring lines that are a cache apart, and so fight for two sets."""
        return [line ^ side for line in self.lines(count, self.rig.lines) for side in (0, 1)]

    def scattered(self, count: int) -> list[int]:
        return self.random.sample(range(self.config.hbm_bytes // LINE_BYTES), count)

    def crowd(self, count: int) -> list[int]:
        """Lines that share a set both where low bits choose it and where it is a fold of all the bits."""
        total = self.config.hbm_bytes // LINE_BYTES
        first = self.random.randrange(1 << total.bit_length() - 1)
        # A bit changes with the one 12 above it, and the two cancel in a fold of 1, 2, 3, 4 or 6 bits.
        return [(first ^ (index << 8) * 0x1001) % total for index in range(count)]

    def unit_ports(self) -> list[str]:
        """The units' read ports."""
        clients = self.rig.clients.items()
        return [name for name, client in clients if not client.writes and name not in _CORE_PORTS]

    def block(self, count: int) -> range:
        """Lines in a row from a multiple of the cache's size, away from the end of the HBM."""
        first = self.random.randrange(0, self.config.hbm_bytes // LINE_BYTES - 2 * count, self.rig.lines)
        return range(first, first + count)

    def responses(self, port: str) -> Sink:
        sink = self.rig.clients[port].response
        assert isinstance(sink, Sink)
        return sink

    def request(self, port: str, line: int) -> Request:
        random, client, address = self.random, self.rig.clients[port], line * LINE_BYTES
        # The core's ports mostly get what it sends (PORT-9), and otherwise any request that a port must take.
        usual = random.random() < 0.6
        if usual and port in _SCALAR_PORTS:
            size = random.choice((1, 2, 4))
            address += random.randrange(0, LINE_BYTES, size)
        elif (usual and port == "fetch") or random.random() < 0.3:
            size = client.width
        else:
            size = random.choice((client.width, random.randint(1, client.width)))
            address = min(address + random.randrange(LINE_BYTES), self.config.hbm_bytes - size)
        data = random.randbytes(size) if client.writes else None
        return Request(port, address, size, data, stream=random.random() < 0.2)

    def traffic(self, count: int, lines: Sequence[int], ports: Iterable[str] = ()) -> Iterator[Transaction]:
        ports = list(ports or self.rig.clients)
        for _ in range(count):
            line = self.random.choice(lines)
            if self.random.random() < 0.08:
                yield Prefetch(
                    line * LINE_BYTES + self.random.randrange(LINE_BYTES), self.random.random() < 0.5
                )
            else:
                yield self.request(self.random.choice(ports), line)

    def whole(self, port: str, lines: Iterable[int], *, stream: bool = False) -> Iterator[Request]:
        """An aligned request of the port's width for each line."""
        client = self.rig.clients[port]
        for line in lines:
            data = self.random.randbytes(client.width) if client.writes else None
            yield Request(port, line * LINE_BYTES, client.width, data, stream)

    def host_writes(self, lines: Iterable[int]) -> None:
        image = [(line * LINE_BYTES, self.random.randbytes(LINE_BYTES)) for line in lines]
        self.rig.memory.load(image)
        self.rig.reference.load(image)

    def fetches(self, lines: Iterable[int]) -> int:
        return sum(self.rig.hbm.fetches[line] for line in lines)

    async def await_fills(self, lines: Sequence[int], who: str) -> None:
        fetches = self.rig.hbm.fetches
        await self.context.wires.until(
            lambda: all(fetches[line] for line in lines),
            1000 + 30 * len(lines),
            lambda: f"{len(lines)} fills in flight for {who} (MEM-6), and saw {self.fetches(lines)}",
        )


@pyuvm.test()
class Evictions(CacheTest):
    """Lines from all over the HBM fight for a few sets, and then overflow the whole cache (MEM-9)."""

    def stimulus(self) -> Iterator[Transaction]:
        crowds = (self.crowd(10), self.crowd(16), self.rivals(10), self.rivals(40), self.crowd(12))
        for lines in (*crowds, self.lines(3 * self.rig.lines), self.scattered(2 * self.rig.lines)):
            yield from self.traffic(450, lines)
            if self.random.random() < 0.5:
                yield Flush()
        yield Flush()


@pyuvm.test()
class OnePort(CacheTest):
    """Each port on its own, with every size and alignment."""

    def stimulus(self) -> Iterator[Transaction]:
        lines = self.lines(6)
        for port in self.rig.clients:
            yield from (self.request(port, self.random.choice(lines)) for _ in range(30))
            yield Flush()


@pyuvm.test()
class Sharing(CacheTest):
    """All ports read and write the same few lines, from cold and when they are resident (PORT-6)."""

    def stimulus(self) -> Iterator[Transaction]:
        for count in (1, 2, 3, 8, 24):
            yield from self.traffic(250, self.lines(count))
            yield Flush()


@pyuvm.test()
class HostWrites(CacheTest):
    """A flush keeps no line, so the next read sees what the host has written since (MEM-5)."""

    def stimulus(self) -> Iterator[Transaction]:
        lines = self.lines(12)
        for _ in range(3):
            # Random traffic dirties nearly every line that it meets, so the last lines are only read.
            yield from self.traffic(80, lines[:8])
            yield from self.whole("tensor0_read", lines)
            yield Flush()
            self.host_writes(lines)


@pyuvm.test()
class WholeLineWrites(CacheTest):
    """A write of a whole line fetches nothing, even where a fetch would fail (MEM-6, MEM-7)."""

    async def main(self) -> None:
        for port in ("tensor0_write", "vector_write0"):
            lines = [*self.lines(40), *self.rivals(12)]
            self.rig.hbm.bad_reads = set(lines[::5])
            await self.play([*self.whole(port, lines), Flush()])
            self.env.scoreboard.expect(
                f"fetches for whole-line writes on {port} (MEM-6)", self.fetches(lines), 0
            )


@pyuvm.test()
class PartialWrites(CacheTest):
    """Pieces of cold lines keep the bytes around them, through evictions, reads and flushes (MEM-11)."""

    def stimulus(self) -> Iterator[Transaction]:
        writers = [name for name, client in self.rig.clients.items() if client.writes]
        for lines in (self.lines(30), self.rivals(15)):
            for readers in ((), ("tensor0_read", "load")):
                for line in self.random.choices(lines, k=50):
                    yield from self._pieces(self.random.choice(writers), line)
                    if readers and self.random.random() < 0.5:
                        yield self.request(
                            self.random.choice(readers), self.random.choice((line, *lines[:3]))
                        )
                yield Flush()

    def _pieces(self, port: str, line: int) -> Iterator[Request]:
        """Some or all of a line, in any order."""
        size = min(self.rig.clients[port].width, self.random.choice((4, 16, 32)))
        offsets = range(0, LINE_BYTES, size)
        for offset in self.random.sample(offsets, min(len(offsets), self.random.randint(1, 4))):
            yield Request(port, line * LINE_BYTES + offset, size, self.random.randbytes(size))


@pyuvm.test()
class BlockedPort(CacheTest):
    """A client that takes no responses holds up no other port, even on its own lines (PORT-6)."""

    async def main(self) -> None:
        for port in ("tensor0_read", "fetch", "vector_read0"):
            await self._block(port)
            await self.play([Flush()])

    async def _block(self, port: str) -> None:
        rig, lines = self.rig, self.rivals(20)
        responses = self.responses(port)
        responses.open, usual, rig.backlog = False, rig.backlog, len(lines)
        await self.play((self.request(port, line) for line in lines), drain=False)
        rig.backlog = usual
        await self.play(self.traffic(120, lines, (name for name in rig.clients if name != port)), drain=False)
        await self.context.wires.until(
            lambda: all(request.port == port for request in rig.unanswered()),
            20_000,
            f"the other ports' answers while {port} takes none (PORT-6)",
        )
        responses.open = True


@pyuvm.test()
class Streaming(CacheTest):
    """Lines read with `stream`, or fetched ahead of those, pass without evicting others (MEM-6, MEM-11)."""

    calm = True

    async def main(self) -> None:
        for port in ("tensor0_read", "endpoint_read"):
            await self._pass(port)
            await self.play([Flush()])

    async def _pass(self, port: str) -> None:
        lines, count = self.lines(2 * self.rig.lines), self.rig.lines // 4
        kept, passing = lines[:count], lines[count:]
        self.rig.hbm.fetches.clear()
        await self.play(self.whole("vector_read0", kept))
        # A few at a time, so that no set is ever full of fills.
        for first in range(0, len(passing), 16):
            await self.play(self.whole(port, passing[first : first + 16], stream=True))
        await self.play(self.whole("vector_read0", kept))
        self.env.scoreboard.expect(
            "fetches of the lines read without stream (MEM-6)", self.fetches(kept), len(kept)
        )


@pyuvm.test()
class ReadAhead(CacheTest):
    """With `prefetch`, lines arrive ahead of a unit that reads in rising order; without, none do (MEM-11)."""

    async def main(self) -> None:
        count, total = 24, self.config.hbm_bytes // LINE_BYTES
        for port in ("tensor0_read", "vector_read0", "endpoint_read"):
            # The second stream ends at the HBM's last line, past which nothing may be fetched (MEM-9).
            for first, stream in ((self.random.randrange(total - 2 * count), True), (total - count, False)):
                await self._follow(port, range(first, first + count), stream)
        first = self.random.randrange(total - 300)
        await self._follow("tensor0_read", range(first, first + 270), stream=False)

    async def _follow(self, port: str, lines: range, stream: bool) -> None:
        rig, early = self.rig, []
        rig.hbm.fetches.clear()
        rig.hbm.bad_reads = {lines.stop + 1}  # MEM-7: fetching it ahead must harm nothing
        for line in lines:
            early.append(self.fetches([line]) > 0)
            await self.play(self._line(port, line, stream))
            await self.context.wires.wait(10)
        # The first lines are left for the L1 to find the stream, and a stall may make a fetch late.
        late = early[-12:]
        if self.config.prefetch and sum(late) < len(late) // 2:
            self.env.scoreboard.fail(
                f"{sum(late)} of the last {len(late)} lines of a rising stream on {port} were fetched "
                "before it asked (MEM-11)"
            )
        # MEM-5: the flush drops what was fetched ahead, and ends the stream.
        await self.play([Flush()])
        await self.context.wires.wait(50)
        rig.hbm.bad_reads = set()
        beyond = [
            line for line in range(lines.stop, lines.stop + 8) if line * LINE_BYTES < self.config.hbm_bytes
        ]
        self.host_writes(beyond)
        await self.play([*self.whole("load", beyond), Flush()])

    def _line(self, port: str, line: int, stream: bool) -> Iterator[Request]:
        width = self.rig.clients[port].width
        for offset in range(0, LINE_BYTES, width):
            yield Request(port, line * LINE_BYTES + offset, width, stream=stream)


@pyuvm.test()
class BusErrors(CacheTest):
    """A failed fill fails each access that needs its bytes, and none on other lines (MEM-7, MEM-11)."""

    def stimulus(self) -> Iterator[Transaction]:
        for lines in (self.lines(12), self.rivals(12), self.crowd(12)):
            bad = self.rig.hbm.bad_reads = set(self.random.sample(lines, 3))
            # Short bursts, since a line that has been written all over need not fail again.
            for _ in range(5):
                yield from (*self.traffic(50, lines), Flush())
            bad.clear()
            yield from self.traffic(60, lines)
            yield Flush()


@pyuvm.test()
class WritebackError(CacheTest):
    """A failed write-back raises `writeback_error` by the next flush, until reset (MEM-8, PORT-11)."""

    def stimulus(self) -> Iterator[Transaction]:
        lines = self.lines(8)
        yield from (*self.traffic(40, lines), Flush())
        self.rig.hbm.bad_writes = {lines[3]}
        yield from (self.request("store", lines[3]), Flush())
        self.rig.hbm.bad_writes = set()
        yield from (*self.traffic(40, lines), Flush())
        self.rig.hbm.bad_writes = set(lines := self.lines(24))
        yield from self.whole("tensor0_write", lines)
        yield Flush()
