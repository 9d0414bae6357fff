"""The part that read and write ports share: requests become accesses to banks, in order."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, memory, stream, wiring
from amaranth.lib.wiring import In, Out

from tepin_spec.config import LINE_BYTES

from ..lib.queues import fires
from .geometry import LINE_NUMBER_BITS, OFFSET_BITS, OUTCOME, Geometry

# The requests that a port holds: enough to cover the pipeline at one a cycle.
SLOTS = 4
REQUEST = data.StructLayout({"address": 32, "size": 7, "stream": 1})
# One line's part of a request. Only a request that crosses a line has a `second` part.
PART = data.StructLayout({"offset": OFFSET_BITS, "size": 7, "second": 1, "last": 1})


def end_offset(request: Any) -> Value:
    """Where a request ends, counted from the start of its first line."""
    return request.address[:OFFSET_BITS] + request.size


def bank_link(geometry: Geometry) -> wiring.Signature:
    """What joins a port to the banks, seen from the port.

    A cycle after `access` is taken, `tag_bank` names its bank, which gives the `outcome`; `cancel` takes
    the access back. A cycle later again, `data_bank` names the bank that has its line. `filled` tells of
    each fill in that bank, a cycle after it lands.
    """
    return wiring.Signature(
        {
            "access": Out(stream.Signature(geometry.lookup)),
            "tag_bank": Out(geometry.bank_bits),
            "cancel": Out(1),
            "outcome": In(OUTCOME),
            "data_bank": Out(geometry.bank_bits),
            "filled": In(geometry.filled),
        }
    )


class Sequencer(wiring.Component):
    """Sends an access a cycle without waiting for outcomes, and goes back to one that does not succeed.

    Members
    -------
    request : takes a request into the slot `tail`.
    room : lets an access go. `unanswered` counts the requests sent and not yet `served`.
    sending : the part that `link.access` carries, from the slot `cursor`.
    served : a part that has succeeded, two cycles after it was sent. `error` covers its whole request.
    blocked : the oldest request has missed, and has not yet been served.
    fetched : pulses when an access finds no fill under way for its line, and starts one.
    """

    def __init__(self, geometry: Geometry, *, write: bool) -> None:
        self._geometry, self._write = geometry, write
        super().__init__(
            {
                "request": In(stream.Signature(REQUEST)),
                "link": Out(bank_link(geometry)),
                "tail": Out(range(SLOTS)),
                "cursor": Out(range(SLOTS)),
                "room": In(1, init=1),
                "unanswered": Out(range(SLOTS + 1)),
                "sending": Out(PART),
                "served": Out(stream.Signature(PART, always_ready=True)),
                "error": Out(1),
                "blocked": Out(1),
                "fetched": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        # Each pointer has one bit more than a slot's index, to tell a full ring from an empty one.
        head = Signal(range(2 * SLOTS))
        cursor = Signal(range(2 * SLOTS))
        tail = Signal(range(2 * SLOTS))
        second = Signal()
        missed = Signal()
        asleep = Signal()

        m.d.comb += [
            self.tail.eq(tail),
            self.cursor.eq(cursor),
            self.unanswered.eq(cursor - head),
            self.request.ready.eq(tail != head ^ SLOTS),
            self.link.access.valid.eq((cursor != tail) & self.room & ~missed & ~asleep),
            self.link.cancel.eq(missed),
        ]
        self._describe_access(m, self._hold_requests(m), second)
        must_wait, awaited_set = self._follow_access(m, missed)

        with m.If(fires(self.request)):
            m.d.sync += tail.eq(tail + 1)
        with m.If(fires(self.link.access)):
            m.d.sync += [second.eq(~self.sending.last), cursor.eq(cursor + self.sending.last)]
        with m.If(self.served.valid):
            m.d.sync += [head.eq(head + self.served.p.last), self.blocked.eq(0)]
        with m.If(missed):
            m.d.sync += [cursor.eq(head), second.eq(self.served.p.second)]
            m.d.sync += [asleep.eq(must_wait), self.blocked.eq(1)]
        with m.If(self.link.filled.valid & (self.link.filled.set == awaited_set)):
            m.d.sync += asleep.eq(0)
        return m

    def _hold_requests(self, m: Module) -> Any:
        """The request at the cursor."""
        m.submodules.slots = slots = memory.Memory(shape=REQUEST, depth=SLOTS, init=[])
        write = slots.write_port()
        current = slots.read_port(domain="comb")
        m.d.comb += [
            write.en.eq(fires(self.request)),
            write.addr.eq(self.tail),
            write.data.eq(self.request.payload),
            current.addr.eq(self.cursor),
        ]
        return current.data

    def _describe_access(self, m: Module, request: Any, second: Signal) -> None:
        access = self.link.access.p
        offset = request.address[:OFFSET_BITS]
        end = Signal(OFFSET_BITS + 1)
        line = Signal(LINE_NUMBER_BITS)
        m.d.comb += [
            end.eq(end_offset(request)),
            line.eq(request.address[OFFSET_BITS:] + second),
            self.sending.eq(Cat(offset, request.size, second, second | (end <= LINE_BYTES))),
            *self._geometry.locate(line, access),
            access.before.eq(Mux(second, 0, offset)),
            access.after.eq(Mux(self.sending.last, -end, 0)),
            access.write.eq(self._write),
            access.stream.eq(request.stream),
        ]

    def _follow_access(self, m: Module, missed: Signal) -> tuple[Signal, Signal]:
        """Follows an access through its bank. After a miss: whether a fill will come, and to which set."""
        link = self.link
        at_bank = Signal()
        part = Signal(PART, reset_less=True)
        part_set = Signal(self._geometry.set_bits, reset_less=True)
        must_wait = Signal(reset_less=True)
        awaited_set = Signal(self._geometry.set_bits, reset_less=True)

        m.d.sync += [
            at_bank.eq(fires(link.access)),
            missed.eq(0),
            self.fetched.eq(0),
            self.served.valid.eq(0),
        ]
        with m.If(fires(link.access)):
            m.d.sync += [part.eq(self.sending), part_set.eq(link.access.p.set)]
            m.d.sync += link.tag_bank.eq(link.access.p.bank)
        with m.If(at_bank & ~missed):
            m.d.sync += [
                missed.eq(~link.outcome.done),
                must_wait.eq(link.outcome.wait),
                self.fetched.eq(link.outcome.fetched),
                awaited_set.eq(part_set),
                link.data_bank.eq(link.tag_bank),
                self.served.valid.eq(link.outcome.done),
                self.served.payload.eq(part),
            ]
            with m.If(link.outcome.done):
                m.d.sync += self.error.eq(link.outcome.error | (part.second & self.error))
        return must_wait, awaited_set
