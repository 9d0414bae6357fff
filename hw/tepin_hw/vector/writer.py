"""Writing results, and reporting each command once its writes are answered."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In
from amaranth.utils import exact_log2

from tepin_spec.config import LINE_BYTES, ChipConfig
from tepin_spec.machine import Cause
from tepin_spec.ports import channels, write_port

from ..interfaces import members
from ..lib.assertion import require
from ..lib.queues import Fifo, fires
from .beat import latch
from .encoder import parcel_layout

_WRITES_IN_FLIGHT = 32
_TICKETS = 8


class Writer(wiring.Component):
    """Gathers beats into a line for each port, and writes the lines and the scales (spec: PORT-5, PORT-7).

    A write carries its command's ticket through a queue, so that `done` and an error find their command
    however the ports' answers interleave.
    """

    def __init__(self, config: ChipConfig) -> None:
        self._lanes, self._ports = config.vector_lanes, config.vector_write_ports
        ports = [channel for port in range(self._ports) for channel in write_port(f"write{port}")]
        inputs = {
            "parcels": In(stream.Signature(parcel_layout(self._lanes))),
            "elements": In(32).array(self._lanes),
        }
        super().__init__(inputs | members(*ports, channels("vector", config)["done"]))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        take = Signal()
        holding = Signal()
        sent = Signal()
        writing = Signal(range(_TICKETS))
        retiring = Signal(range(_TICKETS))
        parcel = latch(m, take, self.parcels.payload, "parcel")
        span = self._gather(m, take)

        queues = [Fifo(range(_TICKETS), _WRITES_IN_FLIGHT) for _ in range(self._ports)]
        finished = []
        for port, tickets in enumerate(queues):
            m.submodules[f"tickets{port}"] = tickets
            m.d.comb += tickets.input.payload.eq(writing)
            line = span.word_select(port, 8 * LINE_BYTES)
            finished.append(self._send(m, port, take, parcel, line, tickets.input))

        # The parcel that is held, and the one that is taken now, may each use up a ticket.
        tickets_left = (writing - retiring)[: len(writing)] < _TICKETS - 2
        m.d.comb += [
            sent.eq(Cat(finished).all()),
            self.parcels.ready.eq(sent & tickets_left),
            take.eq(fires(self.parcels)),
        ]
        with m.If(sent):
            m.d.sync += holding.eq(take)
        closes = holding & sent & parcel.ends_command
        with m.If(closes):
            m.d.sync += writing.eq(writing + 1)
        read_failed = Mux(closes & parcel.error, 1 << writing, 0)
        self._retire(m, writing, retiring, read_failed, [tickets.output for tickets in queues])
        return m

    def _gather(self, m: Module, take: Value) -> Value:
        """The span. A beat fills 1, 2, 4 or 8 aligned cells, each of which has a nibble for every lane."""
        cell_bits = 4 * self._lanes
        count = 8 * LINE_BYTES * self._ports // cell_bits
        cells = [Signal(cell_bits, reset_less=True, name=f"cell{index}") for index in range(count)]
        first = self.parcels.p.position[exact_log2(self._lanes) :]
        with m.If(take):
            with m.Switch(self.parcels.p.size_log2):
                for size_log2 in range(4):
                    packed = Cat(element[: 4 << size_log2] for element in self.elements)
                    with m.Case(size_log2):
                        for index, cell in enumerate(cells):
                            group, part = divmod(index, 1 << size_log2)
                            with m.If(first[size_log2:] == group):
                                m.d.sync += cell.eq(packed.word_select(part, cell_bits))
        return Cat(cells)

    def _send(
        self, m: Module, port: int, take: Value, parcel: Any, line: Value, tickets: stream.Interface
    ) -> Value:
        """Sends a port's scale, then its line. Returns whether neither is left after this cycle.

        Scales take the last ports, which short rows leave free.
        """
        request = getattr(self, f"write{port}_req")
        arriving = self.parcels.p
        skipped = LINE_BYTES * port
        block = self._ports - 1 - port
        has_scale = block < len(parcel.new_scales)
        line_due = Signal(name=f"line{port}_due")
        scale_due = Signal(name=f"scale{port}_due")
        with m.If(take):
            m.d.sync += [
                line_due.eq(arriving.flush & (arriving.end > skipped)),
                scale_due.eq(arriving.new_scales[block] if has_scale else Const(0)),
            ]
        with m.Elif(fires(request)):
            m.d.sync += [line_due.eq(line_due & scale_due), scale_due.eq(0)]

        m.d.comb += [
            request.valid.eq((line_due | scale_due) & tickets.ready),
            request.p.address.eq(parcel.address + skipped),
            request.p.size.eq(Mux(parcel.end >= skipped + LINE_BYTES, LINE_BYTES, parcel.end - skipped)),
            request.p.data.eq(line),
            tickets.valid.eq(fires(request)),
        ]
        if has_scale:
            with m.If(scale_due):
                m.d.comb += [
                    request.p.address.eq(parcel.scale_addresses[block]),
                    request.p.size.eq(1),
                    request.p.data[:8].eq(parcel.scales[block]),
                ]
        return Mux(fires(request), ~(line_due & scale_due), ~(line_due | scale_due))

    def _retire(
        self,
        m: Module,
        writing: Signal,
        retiring: Signal,
        newly_failed: Value,
        queues: list[stream.Interface],
    ) -> None:
        """Pulses `done` for the oldest command once all its writes are sent and none is in a queue."""
        for port, tickets in enumerate(queues):
            response = getattr(self, f"write{port}_resp")
            m.d.comb += tickets.ready.eq(response.valid)
            require(m, tickets.valid | ~response.valid, "PORT-5: a write was answered that was not asked")
            newly_failed |= Mux(response.valid & response.p.error, 1 << tickets.payload, 0)

        failed = Signal(_TICKETS)
        waiting = Cat(tickets.valid & (tickets.payload == retiring) for tickets in queues).any()
        m.d.comb += [
            self.done.valid.eq((retiring != writing) & ~waiting),
            self.done.p.cause.eq(Mux(failed.bit_select(retiring, 1), Cause.BUS_ERROR, 0)),
        ]
        m.d.sync += failed.eq(failed & ~(self.done.valid << retiring) | newly_failed)
        with m.If(self.done.valid):
            m.d.sync += retiring.eq(retiring + 1)
