"""A bank's queues towards HBM, which keep a line's transactions behind its last write (MEM-9)."""

from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tepin_spec.config import LINE_BYTES

from ..lib.queues import Fifo
from .directory import SetTable
from .geometry import LINE_BITS, Geometry

_DEPTH = 4
_NUMBER_BITS = 16
_FENCE = data.StructLayout({"number": _NUMBER_BITS, "needed": 1})


class Traffic(wiring.Component):
    """Queues a bank's fetches and evictions, each until no write of its line is unacknowledged.

    A bank's writes share one AXI ID, so they are numbered and acknowledged in order. Each set records the
    tag and number of its last write, and the number of the write before. A transaction for that tag waits
    for the first number. The set also records the bits in which the tags of its open writes have varied. A
    tag that differs in no other bit waits for the second number, and any other tag does not wait.

    Members
    -------
    look, set : the set of the operation that enters the bank. The next four members come a cycle later.
    clear : forgets the set's writes.
    fetch, evict : queue a transaction; they need `can_fetch` and `can_evict`. `evict` has only the tag, and
        takes its set from the payload of `fetch`, valid or not.
    strobes : the bytes that an eviction writes.
    line : an eviction's bytes, one more cycle later.
    roomy : an operation that enters now will find both `can_fetch` and `can_evict`.
    congested : at least `write_limit` writes are unacknowledged.
    """

    def __init__(self, geometry: Geometry, write_limit: int) -> None:
        self._geometry, self._write_limit = geometry, write_limit
        super().__init__(
            {
                "look": In(1),
                "set": In(geometry.set_bits),
                "clear": In(1),
                "fetch": In(stream.Signature(geometry.fetch, always_ready=True)),
                "evict": In(stream.Signature(geometry.tag_bits, always_ready=True)),
                "strobes": In(LINE_BYTES),
                "line": In(LINE_BITS),
                "can_fetch": Out(1),
                "can_evict": Out(1),
                "roomy": Out(1),
                "congested": Out(1),
                "fetches": Out(stream.Signature(geometry.fetch)),
                "evictions": Out(stream.Signature(geometry.eviction)),
                "acknowledge": In(1),
                "all_acknowledged": Out(1),
            }
        )
        self._awaited = Signal(_NUMBER_BITS, init=1, name="awaited")
        self._unacknowledged = Signal(_NUMBER_BITS, name="unacknowledged")

    def elaborate(self, platform: object) -> Module:
        m = Module()
        history = self._record_writes(m)
        fetches = self._queue(m, "fetch_queue", self.fetches)
        evictions = self._queue(m, "eviction_queue", self.evictions)
        m.d.comb += [
            fetches.input.valid.eq(self.fetch.valid),
            fetches.input.p.transaction.eq(self.fetch.payload),
            *self._fence(fetches.input.p.fence, history, self.fetch.p.tag),
        ]

        evicting = Signal()
        tag = Signal(self._geometry.tag_bits, reset_less=True)
        set_index = Signal(self._geometry.set_bits, reset_less=True)
        strobes = Signal(LINE_BYTES, reset_less=True)
        fence = Signal(_FENCE, reset_less=True)
        m.d.sync += evicting.eq(self.evict.valid)
        with m.If(self.evict.valid):
            m.d.sync += [tag.eq(self.evict.payload), set_index.eq(self.fetch.p.set), strobes.eq(self.strobes)]
            m.d.sync += self._fence(fence, history, self.evict.payload)
        eviction = evictions.input.p.transaction
        has_numbers = ~self._unacknowledged[-1]
        m.d.comb += [
            evictions.input.valid.eq(evicting),
            evictions.input.p.fence.eq(fence),
            eviction.data.eq(self.line),
            eviction.strobes.eq(strobes),
            eviction.set.eq(set_index),
            eviction.tag.eq(tag),
            self.can_fetch.eq(fetches.input.ready),
            self.can_evict.eq((evictions.level + evicting < _DEPTH) & has_numbers),
            self.congested.eq(self._unacknowledged >= self._write_limit),
            self.roomy.eq(
                (fetches.level < _DEPTH - 1) & (evictions.level + evicting < _DEPTH - 1) & has_numbers
            ),
        ]
        return m

    def _record_writes(self, m: Module) -> Any:
        """Numbers each eviction. Gives the current set's record from before it."""
        tag_bits = self._geometry.tag_bits
        shape = data.StructLayout(
            {"last": _NUMBER_BITS, "earlier": _NUMBER_BITS, "tag": tag_bits, "varied": tag_bits}
        )
        m.submodules.history = history = SetTable(shape, self._geometry.sets)
        m.d.comb += [
            history.look.eq(self.look),
            history.set.eq(self.set),
            history.update.eq(self.evict.valid | self.clear),
            self.all_acknowledged.eq(self._unacknowledged == 0),
        ]
        record = history.record
        with m.If(self.evict.valid):
            varied = record.varied | record.tag ^ self.evict.payload
            m.d.comb += [
                history.updated.last.eq(self._awaited + self._unacknowledged),
                history.updated.earlier.eq(record.last),
                history.updated.tag.eq(self.evict.payload),
                history.updated.varied.eq(Mux(self._is_open(record.last), varied, 0)),
            ]
        with m.If(self.acknowledge):
            m.d.sync += self._awaited.eq(self._awaited + 1)
        with m.If(self.evict.valid != self.acknowledge):
            m.d.sync += self._unacknowledged.eq(
                Mux(self.acknowledge, self._unacknowledged - 1, self._unacknowledged + 1)
            )
        return record

    def _is_open(self, number: Value) -> Value:
        return (number - self._awaited)[:_NUMBER_BITS] < self._unacknowledged

    def _fence(self, fence: Any, history: Any, tag: Value) -> list[Any]:
        """`needed` is settled now: once numbers wrap, a later write could take an old record's number."""
        is_last = history.tag == tag
        awaits_earlier = (((history.tag ^ tag) & ~history.varied) == 0) & self._is_open(history.earlier)
        return [
            fence.number.eq(Mux(is_last, history.last, history.earlier)),
            fence.needed.eq(Mux(is_last, self._is_open(history.last), awaits_earlier)),
        ]

    def _queue(self, m: Module, name: str, output: Any) -> Fifo:
        shape = data.StructLayout({"transaction": output.payload.shape(), "fence": _FENCE})
        m.submodules[name] = queue = Fifo(shape, _DEPTH)
        fence = queue.output.p.fence
        m.d.comb += [
            output.valid.eq(queue.output.valid & ~(fence.needed & self._is_open(fence.number))),
            output.payload.eq(queue.output.p.transaction),
            queue.output.ready.eq(output.valid & output.ready),
        ]
        return queue
