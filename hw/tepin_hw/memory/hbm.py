"""One AXI4 master port, shared by some of the banks (MEM-9)."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tepin_spec.config import LINE_BYTES
from tepin_spec.ports import axi_master

from ..interfaces import members
from ..lib.queues import Fifo, fires
from ..lib.select import RoundRobin, mux_tree
from .geometry import LINE_BITS, OFFSET_BITS, Geometry

_INCR = 1
_BEAT = data.StructLayout({"data": LINE_BITS, "strobes": LINE_BYTES})


def _pulse(shape: Any) -> stream.Signature:
    return stream.Signature(shape, always_ready=True)


def _is_error(response: Value) -> Value:
    """SLVERR or DECERR."""
    return response[1]


class HbmPort(wiring.Component):
    """Sends the fetches and evictions of `banks`, and takes every response at once.

    A read's ID is the frame that it fills, so no table of misses is needed and responses may come in any
    order. A write's ID is its bank. No output depends on an AXI input in the same cycle.

    Members
    -------
    arriving, fill : a read's response in two successive cycles; the bank writes it in the second.
    acknowledged : the bank whose oldest write has been answered.
    write_failed : stays high once a write has failed (MEM-8).
    outstanding : the reads sent and not yet answered.
    """

    def __init__(self, geometry: Geometry, banks: range) -> None:
        self._geometry, self._banks = geometry, banks
        super().__init__(
            {
                **members(*axi_master("axi")),
                "fetches": In(stream.Signature(geometry.fetch)).array(len(banks)),
                "evictions": In(stream.Signature(geometry.eviction)).array(len(banks)),
                "arriving": Out(_pulse(geometry.frame)),
                "fill": Out(_pulse(geometry.fill)),
                "acknowledged": Out(_pulse(geometry.bank_bits)),
                "write_failed": Out(1),
                "outstanding": Out(range(geometry.lines + 1)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        read_sent = self._send_reads(m)
        self._send_writes(m)
        self._take_fills(m)
        m.d.sync += self.outstanding.eq(self.outstanding + read_sent - self.arriving.valid)

        response = self.axi_b
        m.d.comb += response.ready.eq(1)
        m.d.sync += [self.acknowledged.valid.eq(response.valid), self.acknowledged.payload.eq(response.p.id)]
        with m.If(response.valid & _is_error(response.p.resp)):
            m.d.sync += self.write_failed.eq(1)
        return m

    def _send_reads(self, m: Module) -> Value:
        addresses = self._address_queue(m, "read_addresses", self.axi_ar)
        valid, bank, fetch = self._choose(m, "read_arbiter", self.fetches, addresses.ready)
        frame = Signal(self._geometry.frame)
        m.d.comb += [
            frame.way.eq(fetch.way),
            frame.set.eq(fetch.set),
            frame.bank.eq(bank),
            addresses.valid.eq(valid),
            addresses.p.id.eq(frame),
            addresses.p.address.eq(self._geometry.address(bank, fetch.set, fetch.tag)),
        ]
        return fires(addresses)

    def _send_writes(self, m: Module) -> None:
        addresses = self._address_queue(m, "write_addresses", self.axi_aw)
        m.submodules.write_lines = lines = Fifo(_BEAT, 2)
        ready = addresses.ready & lines.input.ready
        valid, bank, chosen = self._choose(m, "write_arbiter", self.evictions, ready)
        eviction = Signal(self._geometry.eviction)
        m.d.comb += eviction.eq(chosen)
        # The other bytes are what the memory held before, or since power-up. They stay on the chip.
        strobed = Cat(
            Mux(strobe, eviction.data.word_select(n, 8), 0) for n, strobe in enumerate(eviction.strobes)
        )
        m.d.comb += [
            addresses.valid.eq(valid & ready),
            addresses.p.id.eq(bank),
            addresses.p.address.eq(self._geometry.address(bank, eviction.set, eviction.tag)),
            lines.input.valid.eq(valid & ready),
            lines.input.p.data.eq(strobed),
            lines.input.p.strobes.eq(eviction.strobes),
            self.axi_w.valid.eq(lines.output.valid),
            self.axi_w.p.data.eq(lines.output.p.data),
            self.axi_w.p.strb.eq(lines.output.p.strobes),
            self.axi_w.p.last.eq(1),
            lines.output.ready.eq(self.axi_w.ready),
        ]

    def _address_queue(self, m: Module, name: str, channel: Any) -> Any:
        """The input of a queue that drives an AXI address channel."""
        m.submodules[name] = queue = Fifo(
            data.StructLayout({"address": 32, "id": self._geometry.frame.size}), 2
        )
        m.d.comb += [
            channel.valid.eq(queue.output.valid),
            channel.p.id.eq(queue.output.p.id),
            channel.p.addr.eq(queue.output.p.address),
            channel.p.size.eq(OFFSET_BITS),
            channel.p.burst.eq(_INCR),
            queue.output.ready.eq(channel.ready),
        ]
        return queue.input

    def _choose(self, m: Module, name: str, sources: list[Any], ready: Value) -> tuple[Value, Value, Any]:
        """Whether any bank has a transaction, and the chosen bank's number and transaction."""
        m.submodules[name] = arbiter = RoundRobin(len(sources))
        bank = Signal(self._geometry.bank_bits)
        m.d.comb += [arbiter.advance.eq(ready), bank.eq(mux_tree(arbiter.index, self._banks))]
        for index, source in enumerate(sources):
            m.d.comb += [
                arbiter.requests[index].eq(source.valid),
                source.ready.eq(arbiter.grant[index] & ready),
            ]
        return arbiter.valid, bank, mux_tree(arbiter.index, [source.payload for source in sources])

    def _take_fills(self, m: Module) -> None:
        response = self.axi_r
        received = Signal(self._geometry.fill, reset_less=True)
        landing = Signal(self._geometry.fill, reset_less=True)
        m.d.comb += [
            response.ready.eq(1),
            self.arriving.payload.eq(received.frame),
            self.fill.payload.eq(landing),
        ]
        m.d.sync += [
            self.arriving.valid.eq(response.valid),
            self.fill.valid.eq(self.arriving.valid),
        ]
        with m.If(response.valid):
            m.d.sync += [
                received.data.eq(response.p.data),
                received.frame.eq(response.p.id),
                received.failed.eq(_is_error(response.p.resp)),
            ]
        with m.If(self.arriving.valid):
            m.d.sync += landing.eq(received)
