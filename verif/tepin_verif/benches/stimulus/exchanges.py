"""Programs for a whole chip whose slices copy to and from one another, and never race (GEN-4 to GEN-8).

Each exchange has buffers and flags of its own, and orders its accesses by itself. All slices take the
exchanges in one order. So any selection of them is free of races and deadlocks too, as shrinking needs.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from random import Random

from tepin_spec.config import ChipConfig
from tepin_spec.isa import Collective, Format, RemoteOp, Scope, VectorOp

from .assembly import DATA_BYTES, T0, Assembly, Program
from .copies import copy_of, runs, wait
from .operations import collective_header, members
from .placement import Arena, Pool
from .programs import countdown, defined_collective, log, random_headers, random_op, start_log
from .tiles import Operand, TileOp

_BASE = 0x1000
_SLOW_CYCLES = 120
_PATTERN_BYTES = 256


class Exchanges:
    """Writes a program for each slice. Local operands crowd a pool, so that copies meet hazards."""

    def __init__(self, random: Random, config: ChipConfig) -> None:
        self.random, self.config = random, config
        self.slices = range(config.slices)
        self.codes = [Assembly(_BASE) for _ in self.slices]
        self._pool = Pool(random, data := self.codes[0].data)
        self._fresh = Arena.anywhere(random, config)
        self._fresh.next = self._first = max(self._fresh.next, data + DATA_BYTES)
        self._accesses = 0
        for code in self.codes:
            code.image += self._pool.image()
            start_log(code)

    def finish(self, name: str) -> list[Program]:
        shared = (self._first, self._fresh.next - self._first)
        programs = (code.finish(name) for code in self.codes)
        return [replace(program, extent=[*program.extent, shared]) for program in programs]

    def at_random(self, count: int) -> "Exchanges":
        kinds = [self.message, self.offer, self.echo, self.shift] if self.config.slices > 1 else []
        kinds.append(self.collective)
        for _ in range(-(-count // len(kinds))):
            for exchange in self.random.sample(kinds, len(kinds)):
                for code in self.random.choices(self.codes, k=2):
                    code.step()
                    code.tile(random_op(self._pool, self.config))
                self._together(exchange)
        return self

    def message(self) -> None:
        """Puts, of which only the last has a flag (GEN-4, GEN-6)."""
        sender, receiver = self.random.sample(self.slices, 2)
        buffers = [self._buffer() for _ in range(self.random.randint(1, 3))]
        for buffer in buffers[:-1]:
            self._put(sender, receiver, buffer)
        self._signal(sender, receiver, buffers[-1])
        for buffer in buffers:
            self._consume(receiver, buffer)

    def offer(self) -> None:
        """The owner makes bytes slowly, and overwrites them as soon as it hears they are taken (GEN-5)."""
        owner, taker = self.random.sample(self.slices, 2)
        buffer = self._produce([owner])
        self._signal(owner, taker)
        self._get(taker, owner, buffer)
        self._signal(taker, owner)
        code = self.codes[owner]
        code.emit("sb", rs1=code.li(T0, max(*buffer.regions("d"))), rs2=T0)

    def echo(self) -> None:
        """Puts over a put, gets it back, and leaves a put that only the halt waits for (GEN-4, PORT-11)."""
        index, peer = self.random.sample(self.slices, 2)
        buffer = self._buffer()
        for copy in (self._put, self._put, self._get, self._put):
            copy(index, peer, buffer)

    def shift(self) -> None:
        """Each slice puts to one member and gets from another, with a barrier between (GEN-5)."""
        scope = self.random.choice(list(Scope) if self.config.slices_per_group > 1 else [Scope.CHIP])
        offered, inbox = self._produce(self.slices), self._buffer()
        barrier = collective_header(self.random, self.config, Collective.BARRIER, scope, 0, 0)
        distance = self.random.randrange(1, barrier.members)
        for index in self.slices:
            ring = members(self.config, scope, index)
            self._put(index, ring[(ring.index(index) + distance) % len(ring)], inbox)
            self.codes[index].tile(barrier)
            self._consume(index, inbox)
            self._get(index, ring[ring.index(index) - distance], offered)

    def collective(self) -> None:
        (header,) = random_headers(self.random, self.config, 1)
        for code in self.codes:
            code.tile(defined_collective(self._pool, header))

    def flood(self, pairs: Sequence[tuple[int, int]], size: int) -> "Exchanges":
        """The first of each pair puts to the second and gets from it, so many bytes, beside collectives."""
        pattern = self._pattern()
        for op in self.random.sample((RemoteOp.PUT, RemoteOp.GET), 2):
            for index, peer in pairs:
                self.codes[index].step()
                self.codes[index].tile(self._stream(op, peer, pattern, size))
            for scope in (Scope.CHIP, Scope.GROUP):
                self._together(partial(self._gather, scope, pattern))
        return self

    def crowd(self, light: int, hot: int, size: int) -> list[Program]:
        """The others flood `hot` while `light` makes short copies. Each then waits for its last copy."""
        pattern = self._pattern()
        for index, code in enumerate(self.codes):
            if index == light:
                code.words += countdown(_BASE, 60).words
            elif index != hot:
                code.tile(self._stream(RemoteOp.PUT, hot, pattern, size))
        if self.config.issue_window > 1:  # or else it would wait for the flood
            self._gather(Scope.CHIP, pattern)
        peer = hot if light != hot else (hot + 1) % self.config.slices
        self._put(light, peer, buffer := self._buffer())
        self._get(light, peer, buffer)
        for index, code in enumerate(self.codes):
            if index == light or index != hot:
                code.tile(last := self._stream(RemoteOp.GET, peer if index == light else hot, pattern, 4))
                code.emit("lb", rs1=code.li(T0, last.slots["d"].address))
        programs = self.finish("a light slice in a crowd")
        return [replace(program, pieces=[]) for program in programs]  # it has no step to spare

    def _together(self, exchange: Callable[[], None]) -> None:
        for code in self.codes:
            code.step()
            code.meet()
        exchange()

    def _pattern(self) -> Operand:
        """Bytes that differ between slices, and that nothing writes."""
        address = self._lines(_PATTERN_BYTES)
        for code in self.codes:
            code.step(fixed=True)
            code.image.append((address, self.random.randbytes(_PATTERN_BYTES)))
        return Operand(address, 1)

    def _stream(self, op: RemoteOp, peer: int, pattern: Operand, size: int) -> TileOp:
        """Each row starts a byte further into the pattern, so that few packets are alike."""
        n = min(size, _PATTERN_BYTES // 2)
        return copy_of(op, (0, peer), size // n, n, d=Operand(self._lines(size), n), a=pattern)

    def _gather(self, scope: Scope, pattern: Operand) -> None:
        header = collective_header(self.random, self.config, Collective.ALLGATHER, scope, 1, 8)
        d = Operand(self._lines(4 * header.members * header.k))
        gathering = replace(header, slots={"d": d, "a": Operand(pattern.address)})
        for code in self.codes:
            code.tile(gathering)

    def _lines(self, size: int) -> int:
        address = self._fresh.next
        self._fresh.next += size + -size % 64
        return address

    def _buffer(self) -> TileOp:
        """A copy that so far has only its size, and its place in the peer as `d`."""
        m, n = self.random.randint(1, 3), self.random.randint(1, 3 * self.config.link_bytes_per_cycle)
        return copy_of(
            RemoteOp.PUT, (0, 0), m, min(n, 100), d=runs(self._fresh, m, min(n, 100), source=False)
        )

    def _produce(self, owners: Iterable[int]) -> TileOp:
        """A buffer of one row, which a vector instruction fills behind a slow one."""
        words, wanted = self.random.randint(1, 12), Operand(self._pool.zones[Format.F32])
        buffer, gate = Operand(self._lines(4 * words)), Operand(self._lines(4), broadcast=True)
        slow = {"d": replace(gate, broadcast=False), "a": replace(wanted, broadcast=True)}
        for owner in owners:
            code = self.codes[owner]
            code.tile(TileOp(VectorOp.VREDMAX, 1, _SLOW_CYCLES * self.config.vector_lanes, 0, slow))
            code.tile(TileOp(VectorOp.VADD, 1, words, 0, {"d": buffer, "a": wanted, "b": gate}))
        return copy_of(RemoteOp.PUT, (0, 0), 1, 4 * words, d=buffer)

    def _local(self, buffer: TileOp, *, source: bool) -> Operand:
        return runs(self._pool, buffer.m, buffer.n, source=source, kind=Format.F32)

    def _put(self, index: int, peer: int, buffer: TileOp, **flag: Operand) -> None:
        op, a = RemoteOp.PUT_FLAG if flag else RemoteOp.PUT, self._local(buffer, source=True)
        self.codes[index].tile(copy_of(op, (0, peer), buffer.m, buffer.n, d=buffer.slots["d"], a=a, **flag))

    def _get(self, index: int, peer: int, buffer: TileOp) -> None:
        d = self._local(buffer, source=False)
        self.codes[index].tile(
            get := copy_of(RemoteOp.GET, (0, peer), buffer.m, buffer.n, d=d, a=buffer.slots["d"])
        )
        self._consume(index, get)

    def _signal(self, sender: int, receiver: int, buffer: TileOp | None = None) -> None:
        address, value = self._lines(64) + self.random.randrange(0, 64, 4), self.random.getrandbits(32) | 1
        self._put(sender, receiver, buffer or replace(self._buffer(), m=0), c=Operand(address, value))
        wait(self.codes[receiver], address, self.random.choice((1, value)))

    def _consume(self, index: int, buffer: TileOp) -> None:
        """Logs the last byte that a copy wrote, and one of the others."""
        code, written = self.codes[index], sorted(*buffer.regions("d"))
        for byte in (written[-1], self.random.choice(written)):
            code.emit("lbu", rd=T0, rs1=code.li(T0, byte))
            log(code, T0, self._accesses)
            self._accesses += 1
