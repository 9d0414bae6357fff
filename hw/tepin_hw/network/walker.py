"""The L1 requests of a collective's operand."""

from amaranth import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..lib.queues import fires
from .link import WORD_BYTES, FlitCounter

_UNANSWERED_BITS = 16

_WALK = data.StructLayout({"address": 32, "stride": 32, "last_payload": 8})
_REQUEST = data.StructLayout({"address": 32, "size": 7})


class PayloadWalker(wiring.Component):
    """Names the bytes of each flit of one or more payloads, and waits for the L1's answers (spec: NET-7).

    Members:
        start: begins a walk of `last_payload` + 1 payloads, while not `busy`.
        rows, columns, pitch: a payload's shape, and the words from one payload to the next. They hold from
            the cycle after `start`.
        request: a flit's address and size.
        answered: the L1 answers a request in this cycle.
        busy: some request is still to be made or answered.
    """

    def __init__(self, words: int) -> None:
        self._words = words
        super().__init__(
            {
                "start": In(stream.Signature(_WALK, always_ready=True)),
                "rows": In(16),
                "columns": In(16),
                "pitch": In(16),
                "request": Out(stream.Signature(_REQUEST)),
                "answered": In(1),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.counter = counter = FlitCounter(self._words)
        walking = Signal()
        unanswered = Signal(_UNANSWERED_BITS)
        address = Signal(32, reset_less=True)
        m.d.comb += [
            counter.rows.eq(self.rows),
            counter.columns.eq(self.columns),
            counter.step.eq(fires(self.request)),
            self.request.valid.eq(walking & ~unanswered[-1]),
            self.request.p.address.eq(address),
            self.request.p.size.eq(counter.size),
            self.busy.eq(walking | unanswered.any()),
        ]
        with m.If(counter.step != self.answered):
            m.d.sync += unanswered.eq(Mux(self.answered, unanswered - 1, unanswered + 1))

        row_start = Signal(32, reset_less=True)
        payload_start = Signal(32, reset_less=True)
        stride = Signal(32, reset_less=True)
        payloads_after = Signal.like(self.start.p.last_payload, reset_less=True)
        with m.If(self.start.valid):
            m.d.sync += [
                register.eq(self.start.p.address) for register in (address, row_start, payload_start)
            ]
            m.d.sync += [
                walking.eq(1),
                stride.eq(self.start.p.stride),
                payloads_after.eq(self.start.p.last_payload),
            ]
        with m.Elif(counter.step):
            with m.If(counter.ends_payload):
                next_payload = payload_start + self.pitch * WORD_BYTES
                m.d.sync += [register.eq(next_payload) for register in (address, row_start, payload_start)]
                m.d.sync += [walking.eq(payloads_after != 0), payloads_after.eq(payloads_after - 1)]
            with m.Elif(counter.ends_row):
                m.d.sync += [register.eq(row_start + stride) for register in (address, row_start)]
            with m.Else():
                m.d.sync += address.eq(address + self._words * WORD_BYTES)
        return m
