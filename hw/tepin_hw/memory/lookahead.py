"""Starts the fills for a read port's waiting requests (PORT-4)."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tepin_spec.config import LINE_BYTES

from ..lib.queues import RamFifo, fires
from .geometry import LINE_NUMBER_BITS, OFFSET_BITS, Geometry
from .read_ahead import ReadAhead
from .sequencer import REQUEST, SLOTS, end_offset

_ENTRY = data.StructLayout({"line": LINE_NUMBER_BITS, "crosses": 1})


class Lookahead(wiring.Component):
    """Sees each of a port's requests, and sends a hint for each new line while `enable` is high.

    `served` pulses as the port finishes a request. A request that is served first needs no hint, so
    `hint` may be withdrawn. With `hbm_lines`, a `ReadAhead` hints whenever no request needs to.
    """

    def __init__(self, geometry: Geometry, depth: int, hbm_lines: int) -> None:
        self._geometry, self._depth, self._hbm_lines = geometry, depth, hbm_lines
        super().__init__(
            {
                "request": In(stream.Signature(REQUEST)),
                "served": In(1),
                "enable": In(1),
                "missed": In(1),
                "forget": In(1),
                "hint": Out(stream.Signature(geometry.lookup)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.queue = queue = RamFifo(_ENTRY, self._depth)
        m.d.comb += [
            queue.input.valid.eq(self.request.valid),
            queue.input.p.line.eq(self.request.p.address[OFFSET_BITS:]),
            queue.input.p.crosses.eq(end_offset(self.request.p) > LINE_BYTES),
            self.request.ready.eq(queue.input.ready),
        ]

        entry = queue.output
        most = self._depth + 2 * SLOTS
        lead = Signal(range(-most, most))  # Requests looked at, less requests served.
        second = Signal()
        line = Signal(LINE_NUMBER_BITS)
        previous_line = Signal(LINE_NUMBER_BITS, init=-1)
        is_new = Signal()
        line_done = Signal()
        is_needed = Signal()
        m.d.sync += lead.eq(lead + fires(entry) - self.served)
        m.d.comb += [
            line.eq(entry.p.line + second),
            is_new.eq(line != previous_line),
            is_needed.eq(entry.valid & self.enable & is_new & (lead >= 0)),
        ]
        self._send(m, line, is_needed, is_idle=~entry.valid)
        m.d.comb += line_done.eq(entry.valid & self.enable & (self.hint.ready | ~is_new))
        m.d.comb += entry.ready.eq((lead < 0) | (line_done & (second | ~entry.p.crosses)))
        with m.If(is_needed & self.hint.ready):
            m.d.sync += previous_line.eq(line)
        with m.If(fires(entry)):
            m.d.sync += second.eq(0)
        with m.Elif(line_done):
            m.d.sync += second.eq(1)
        return m

    def _send(self, m: Module, line: Value, is_needed: Value, *, is_idle: Value) -> None:
        if not self._hbm_lines:
            m.d.comb += [self.hint.valid.eq(is_needed), *self._geometry.locate(line, self.hint.p)]
            return
        m.submodules.prefetcher = prefetcher = ReadAhead(self._hbm_lines)
        chosen = Signal(LINE_NUMBER_BITS)
        m.d.comb += [
            prefetcher.asked.valid.eq(self.request.valid),
            prefetcher.asked.payload.eq(self.request.p.address[OFFSET_BITS:]),
            prefetcher.missed.eq(self.missed),
            prefetcher.forget.eq(self.forget),
            prefetcher.ahead.ready.eq(is_idle & self.hint.ready),
            chosen.eq(Mux(is_idle, prefetcher.ahead.payload, line)),
            self.hint.valid.eq(is_needed | is_idle & prefetcher.ahead.valid),
            *self._geometry.locate(chosen, self.hint.p),
        ]
