"""Lets a stream of narrow requests take a bank once for each line, and not once for each request."""

from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tepin_spec.config import LINE_BYTES

from ..lib.queues import fires
from .geometry import LINE_BITS, OFFSET_BITS
from .sequencer import REQUEST, SLOTS, end_offset

_WRITE_REQUEST = data.StructLayout({"address": 32, "size": 7, "data": LINE_BITS})


def last_member(size: Value, width: int) -> Value:
    """Where the last request is in a gathering of `size` bytes, counted in requests from zero."""
    return (size - 1)[exact_log2(width) : OFFSET_BITS]


class Gatherer(wiring.Component):
    """Joins adjacent requests of `width` bytes, taken in successive cycles, into one.

    Only the last of a gathering may be short. A request that crosses a line stays alone, so that one line's
    error fails no request for another (MEM-7). A gathering leaves in the first cycle where nothing can join
    it, so it never waits for a later request (PORT-4). Until it is taken, `output` may be withdrawn.
    """

    def __init__(self, shape: data.StructLayout, width: int) -> None:
        self._width, self._write = width, "data" in shape.members
        self._gathering = _WRITE_REQUEST if self._write else REQUEST
        super().__init__(
            {"input": In(stream.Signature(shape)), "output": Out(stream.Signature(self._gathering))}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        request, held = self.input.p, Signal(self._gathering, reset_less=True)
        holding = Signal()
        joins = Signal()
        m.d.comb += [
            joins.eq(holding & self.input.valid & self._continues(m, held)),
            self.input.ready.eq(~holding | self.output.ready),
            self.output.valid.eq(holding & ~joins),
            self.output.payload.eq(held),
        ]
        with m.If(self.input.ready):
            m.d.sync += holding.eq(self.input.valid)
        with m.If(fires(self.input)):
            earlier = Signal(OFFSET_BITS - exact_log2(self._width))
            m.d.comb += earlier.eq(Mux(joins, held.size[exact_log2(self._width) :], 0))
            m.d.sync += held.size.eq(earlier * self._width + request.size)
            with m.If(~joins):
                m.d.sync += held.address.eq(request.address)
            if self._write:
                m.d.sync += held.data.word_select(earlier, 8 * self._width).eq(request.data)
            else:
                m.d.sync += held.stream.eq(request.stream)
        return m

    def _continues(self, m: Module, held: Any) -> Value:
        """Whether the offered request starts where `held` ends, with room in the line for all its width."""
        request = self.input.p
        end = Signal(OFFSET_BITS + 1)
        m.d.comb += end.eq(end_offset(held))
        is_open = (held.size[: exact_log2(self._width)] == 0) & (end <= LINE_BYTES - self._width)
        in_line = request.address[OFFSET_BITS:] == held.address[OFFSET_BITS:]
        continues = is_open & in_line & (request.address[:OFFSET_BITS] == end[:OFFSET_BITS])
        return continues if self._write else continues & (request.stream == held.stream)


class ReadSplitter(wiring.Component):
    """Answers each read of a gathering in turn (PORT-4). `last` is its `last_member`."""

    def __init__(self, shape: data.StructLayout, width: int) -> None:
        self._width = width
        self.gathering = data.StructLayout(
            {"data": LINE_BITS, "error": 1, "last": range(LINE_BYTES // width)}
        )
        super().__init__(
            {"input": In(stream.Signature(self.gathering)), "output": Out(stream.Signature(shape))}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        member = Signal.like(self.input.p.last)
        is_last = Signal()
        m.d.comb += [
            is_last.eq(member == self.input.p.last),
            self.output.valid.eq(self.input.valid),
            self.output.p.data.eq(self.input.p.data.word_select(member, 8 * self._width)),
            self.output.p.error.eq(self.input.p.error),
            self.input.ready.eq(self.output.ready & is_last),
        ]
        with m.If(fires(self.output)):
            m.d.sync += member.eq(Mux(is_last, 0, member + 1))
        return m


def answer_writes(m: Module, stored: Value, size: Value, width: int) -> Value:
    """A pulse for each write of the gatherings that are `stored`, the first of them at once (PORT-5).

    Answers leave as fast as requests can come, so no more are owed than the port and its gatherer hold.
    """
    owed = Signal(range((SLOTS + 1) * LINE_BYTES // width))
    with m.If(stored):
        m.d.sync += owed.eq(owed + last_member(size, width))
    with m.Elif(owed.any()):
        m.d.sync += owed.eq(owed - 1)
    return stored | owed.any()
