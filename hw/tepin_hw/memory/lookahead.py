"""Starts the fills for a read port's waiting requests (PORT-4)."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from tepin_spec.config import LINE_BYTES

from ..hierarchy import place
from ..lib.queues import fires
from ..lib.ram import Ram
from .geometry import LINE_NUMBER_BITS, OFFSET_BITS, Geometry
from .read_ahead import ReadAhead
from .sequencer import REQUEST, SLOTS, end_offset

_ENTRY = data.StructLayout({"line": LINE_NUMBER_BITS, "crosses": 1})
# A hint this many requests ahead of the port reaches its bank before the read does.
_FAR = 32


class Lookahead(wiring.Component):
    """Sees each of a port's requests, and sends a hint for each new line while `enable` is high.

    `served` pulses as the port finishes a request. A request that is served first needs no hint, so
    `hint` may be withdrawn. With `hbm_lines`, a `ReadAhead` hints whenever no request needs to, and
    `missed` and `forget` are its inputs.

    A slow client leaves a hinted line unread for long, so a hint from far ahead pins its line. If the port
    has `fetched` such a line all the same, those behind it are likely gone too, and the hints start over.
    """

    def __init__(self, geometry: Geometry, depth: int, hbm_lines: int) -> None:
        self._geometry, self._depth, self._hbm_lines = geometry, depth, hbm_lines
        super().__init__(
            {
                "request": In(stream.Signature(REQUEST, always_ready=True)),
                "served": In(1),
                "enable": In(1),
                "missed": In(1),
                "fetched": In(1),
                "forget": In(1),
                "hint": Out(stream.Signature(geometry.lookup)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        most = self._depth + 3 * SLOTS
        lead = Signal(range(-most, most))  # Requests looked at, less requests served.
        is_far = Signal()
        rewinds = Signal()
        m.d.comb += [is_far.eq(lead >= _FAR), rewinds.eq(self.fetched & is_far)]
        entry = self._replay(m, 1 << ceil_log2(most), rewinds)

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
            self.hint.p.pin.eq(entry.valid & is_far),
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
        with m.If(rewinds):
            m.d.sync += [lead.eq(0), second.eq(0), previous_line.eq(-1)]
        return m

    def _replay(self, m: Module, size: int, rewinds: Value) -> stream.Interface:
        """Offers the requests in order, and after `rewinds` again from the oldest that is not served."""
        ring = place(m, "ring", Ram, depth=size, width=_ENTRY.size)
        head, cursor, tail = (Signal(range(size), name=name) for name in ("head", "cursor", "tail"))
        entry = stream.Signature(_ENTRY).create(path=("entry",))
        newest = Signal(_ENTRY)
        vacant = ~entry.valid | entry.ready
        m.d.comb += [
            newest.line.eq(self.request.p.address[OFFSET_BITS:]),
            newest.crosses.eq(end_offset(self.request.p) > LINE_BYTES),
            ring.write_enable.eq(self.request.valid),
            ring.write_address.eq(tail),
            ring.write_data.eq(newest),
            ring.read_enable.eq(vacant & (cursor != tail)),
            ring.read_address.eq(cursor),
            entry.payload.eq(ring.read_data),
        ]
        m.d.sync += [
            head.eq(head + self.served),
            cursor.eq(cursor + ring.read_enable),
            tail.eq(tail + self.request.valid),
        ]
        with m.If(vacant):
            m.d.sync += entry.valid.eq(ring.read_enable)
        with m.If(rewinds):
            m.d.sync += [cursor.eq(head + self.served), entry.valid.eq(0)]
        return entry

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
