"""Serves the requests of other slices (spec: GEN-9, GEN-11)."""

from amaranth import Cat, Module, Mux
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import Out

from tepin_spec.config import ChipConfig
from tepin_spec.packets import Kind
from tepin_spec.ports import channels

from ..interfaces import members
from ..lib.queues import Fifo, RamFifo, fires
from .access import DEPTH, PIECE, access_signature
from .outbox import outgoing

_OWED = data.StructLayout({**PIECE.members, "chip": 8, "slice": 8, "is_get": 1})


class Server(wiring.Component):
    """Answers all requests in their order of arrival.

    It takes one only when `owed` has a place for it. The L1's answers wait in queues as deep as that one, so
    a stalled response never holds up a port.
    """

    def __init__(self, config: ChipConfig) -> None:
        self._width = width = config.link_bytes_per_cycle
        own = {"memory": Out(access_signature(width)), "response": Out(stream.Signature(outgoing(config)))}
        super().__init__(members(channels("remote", config)["request_rx"]) | own)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.owed = owed = Fifo(_OWED, DEPTH)
        self._ask(m, owed)
        self._answer(m, owed.output)
        return m

    def _ask(self, m: Module, owed: Fifo) -> None:
        request, memory, entry = self.request_rx, self.memory, owed.input.p
        has_place = request.valid & owed.input.ready
        # GEN-9: a flag waits until all that came before it is answered.
        waits = (request.p.kind == Kind.FLAG) & owed.output.valid
        for piece in (memory.read.p, memory.write.p, entry):
            m.d.comb += [piece.address.eq(request.p.address), piece.size.eq(request.p.size)]
        m.d.comb += [
            entry.chip.eq(request.p.source_chip),
            entry.slice.eq(request.p.source_slice),
            entry.is_get.eq(request.p.kind == Kind.GET),
            memory.read.valid.eq(has_place & (request.p.kind == Kind.GET)),
            memory.write.valid.eq(has_place & (request.p.kind != Kind.GET) & ~waits),
            memory.write.p.data.eq(request.p.data),
            request.ready.eq(memory.read.ready | memory.write.ready),
            owed.input.valid.eq(request.ready),
        ]

    def _answer(self, m: Module, owed: stream.Interface) -> None:
        memory, response, is_get = self.memory, self.response, owed.p.is_get
        m.submodules.reads = reads = RamFifo(data.StructLayout({"data": 8 * self._width, "error": 1}), DEPTH)
        m.submodules.writes = writes = Fifo(1, DEPTH)
        m.d.comb += [
            reads.input.valid.eq(memory.was_read),
            reads.input.payload.eq(Cat(memory.read_data, memory.read_error)),
            writes.input.valid.eq(memory.was_written),
            writes.input.payload.eq(memory.write_error),
            response.valid.eq(Mux(is_get, reads.output.valid, writes.output.valid)),
            *(response.p[name].eq(owed.p[name]) for name in ("address", "size", "chip", "slice")),
            response.p.kind.eq(Mux(is_get, Kind.DATA, Kind.ACK)),
            response.p.data.eq(Mux(is_get, reads.output.p.data, 0)),
            response.p.error.eq(Mux(is_get, reads.output.p.error, writes.output.payload)),
            owed.ready.eq(fires(response)),
            reads.output.ready.eq(owed.ready & is_get),
            writes.output.ready.eq(owed.ready & ~is_get),
        ]
