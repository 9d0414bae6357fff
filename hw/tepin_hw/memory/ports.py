"""The L1's read and write ports (PORT-4, PORT-5)."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import memory, stream, wiring
from amaranth.lib.wiring import In, Out

from tepin_spec import ports
from tepin_spec.config import LINE_BYTES

from ..interfaces import members
from ..lib.queues import Fifo, RamFifo, fires
from .gather import Gatherer, ReadSplitter, answer_writes, last_member
from .geometry import LINE_BITS, Geometry
from .lookahead import Lookahead
from .sequencer import REQUEST, SLOTS, ReadSequencer, Sequencer, bank_link


def _client(channels: ports.Channels) -> dict[str, wiring.Member]:
    return members(*(channel.flipped() for channel in channels))


def _bits(byte_count: Value) -> Value:
    return byte_count.shift_left(3)


def _requests(m: Module, client: Any, width: int, gathers: bool) -> Any:
    """The client's requests, or their gatherings."""
    if not gathers:
        return wiring.flipped(client)
    m.submodules.gatherer = gatherer = Gatherer(client.payload.shape(), width)
    wiring.connect(m, wiring.flipped(client), gatherer.input)
    return gatherer.output


class ReadPort(wiring.Component):
    """A read port of `width` bytes, which answers a hit in four cycles.

    With a `lookahead`, that many more requests can wait, and `hint` asks for their lines. An access goes
    only when its response has room, so a client that stalls holds nothing in any bank (PORT-6).
    With `hbm_lines`, the size of the HBM, it also reads ahead of a stream until told to `forget` it.
    One that `gathers` serves adjacent requests in a line as one, a cycle after the last (see `Gatherer`).
    """

    def __init__(
        self, geometry: Geometry, *, width: int, lookahead: int, hbm_lines: int, gathers: bool
    ) -> None:
        self._geometry, self._width, self._lookahead = geometry, width, lookahead
        self._hbm_lines, self._gathers = hbm_lines, gathers
        self.module_name = (
            f"l1_read{width}" + "_gather" * gathers + (f"_ahead{lookahead}" if lookahead else "")
        )
        hints = {"hint": Out(stream.Signature(geometry.lookup)), "forget": In(1)} if lookahead else {}
        super().__init__(
            {
                **_client(ports.read_port("client", width)),
                "link": Out(bank_link(geometry, write=False)),
                "line": In(LINE_BITS),
                **hints,
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.sequencer = sequencer = ReadSequencer(self._geometry)
        request = _requests(m, self.client_req, self._width, self._gathers)
        responses = self._queue_responses(m, sequencer.served)
        wiring.connect(m, sequencer.link, wiring.flipped(self.link))
        if self._lookahead:
            self._queue_requests(m, request, sequencer, finished=responses.input.valid)
        else:
            wiring.connect(m, request, sequencer.request)
        m.d.comb += [
            sequencer.room.eq(sequencer.unanswered + responses.level < SLOTS),
            responses.input.valid.eq(sequencer.served.valid & sequencer.served.p.last),
            responses.input.p.data.eq(self._align(m, sequencer.served)),
            responses.input.p.error.eq(sequencer.error),
        ]
        return m

    def _queue_responses(self, m: Module, served: Any) -> Fifo:
        shape, sink = self.client_resp.payload.shape(), wiring.flipped(self.client_resp)
        if self._gathers:
            m.submodules.splitter = splitter = ReadSplitter(shape, self._width)
            wiring.connect(m, splitter.output, sink)
            shape, sink = splitter.gathering, splitter.input
        m.submodules.responses = responses = Fifo(shape, SLOTS)
        wiring.connect(m, responses.output, sink)
        if self._gathers:
            m.d.comb += responses.input.p.last.eq(last_member(served.p.size, self._width))
        return responses

    def _queue_requests(self, m: Module, request: Any, sequencer: ReadSequencer, finished: Value) -> None:
        """Requests go straight to the sequencer while it keeps up, and through the backlog otherwise.

        A backlog is hinted at once the port has waited, for a fill or for its client. Until then it hits at
        full speed, and hints would only take the banks' cycles.
        """
        m.submodules.backlog = backlog = RamFifo(REQUEST, self._lookahead)
        m.submodules.scout = scout = Lookahead(self._geometry, self._lookahead, self._hbm_lines)
        wiring.connect(m, scout.hint, wiring.flipped(self.hint))
        taken = Signal()
        has_waited = Signal()
        m.d.sync += has_waited.eq(sequencer.blocked | ~sequencer.room | has_waited & ~backlog.empty)
        m.d.comb += [
            request.ready.eq(backlog.input.ready),
            taken.eq(fires(request)),
            scout.request.valid.eq(taken),
            scout.request.payload.eq(request.payload),
            scout.served.eq(finished),
            scout.missed.eq(sequencer.blocked),
            scout.fetched.eq(sequencer.fetched),
            scout.forget.eq(self.forget),
            scout.enable.eq(sequencer.blocked | ~backlog.empty & has_waited),
            backlog.input.valid.eq(taken & ~(backlog.empty & sequencer.request.ready)),
            backlog.input.payload.eq(request.payload),
            backlog.output.ready.eq(sequencer.request.ready),
            sequencer.request.valid.eq(Mux(backlog.empty, taken, backlog.output.valid)),
            sequencer.request.payload.eq(Mux(backlog.empty, request.payload, backlog.output.payload)),
        ]

    def _align(self, m: Module, served: Any) -> Value:
        """The request's bytes, from this line and the end of the one before it."""
        width, part = 8 * self._width, served.p
        previous_end = Signal(width, reset_less=True)
        with m.If(served.valid & ~part.last):
            m.d.sync += previous_end.eq(self.line[-width:])
        first_line = Mux(part.second, previous_end.shift_left(LINE_BITS - width), self.line)
        most = LINE_BYTES if self._gathers else self._width
        wanted = Const(256**most - 1) >> _bits((most - part.size)[:6])
        return Cat(first_line, self.line[:width]).bit_select(_bits(part.offset), 8 * most) & wanted


class WritePort(wiring.Component):
    """A write port of `width` bytes, which answers in three cycles unless the bank makes it wait.

    `store` holds an access's bytes in the cycle after it is taken. One that `gathers` stores adjacent
    requests in a line as one (see `Gatherer`). One that `streams` is a tensor unit's, whose results replace
    one another before they replace operands (MEM-6).
    """

    def __init__(self, geometry: Geometry, *, width: int, gathers: bool, streams: bool) -> None:
        self._geometry, self._width, self._gathers, self._streams = geometry, width, gathers, streams
        self.module_name = f"l1_write{width}" + "_gather" * gathers + "_stream" * streams
        store = {"link": Out(bank_link(geometry, write=True)), "store": Out(LINE_BITS)}
        super().__init__({**_client(ports.write_port("client", width)), **store})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.sequencer = sequencer = Sequencer(self._geometry, write=True)
        request = _requests(m, self.client_req, self._width, self._gathers)
        m.submodules.slots = slots = memory.Memory(shape=len(request.p.data), depth=SLOTS, init=[])
        write = slots.write_port()
        current = slots.read_port(domain="comb")
        wiring.connect(m, sequencer.link, wiring.flipped(self.link))
        answers = sequencer.served.valid & sequencer.served.p.last
        if self._gathers:
            answers = answer_writes(m, answers, sequencer.served.p.size, self._width)
        m.d.comb += [
            sequencer.request.valid.eq(request.valid),
            sequencer.request.p.address.eq(request.p.address),
            sequencer.request.p.size.eq(request.p.size),
            sequencer.request.p.stream.eq(self._streams),
            request.ready.eq(sequencer.request.ready),
            write.en.eq(fires(request)),
            write.addr.eq(sequencer.tail),
            write.data.eq(request.p.data),
            current.addr.eq(sequencer.cursor),
            self.client_resp.valid.eq(answers),
        ]
        self._align(m, sequencer, current.data)
        return m

    def _align(self, m: Module, sequencer: Sequencer, value: Value) -> None:
        """Moves the bytes to their place in the first line or the second."""
        part = sequencer.sending
        # A window of one line slides down over the request, which has an empty line below it.
        start = Mux(part.second, 2 * LINE_BYTES - part.offset, LINE_BYTES - part.offset)[:7]
        aligned = Signal(LINE_BITS, reset_less=True)
        with m.If(fires(sequencer.link.access)):
            m.d.sync += aligned.eq(value.shift_left(LINE_BITS) >> _bits(start))
        m.d.comb += self.store.eq(aligned)
