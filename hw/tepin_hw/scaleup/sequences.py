"""A count of frames for each chip (spec: ETH-3, ETH-6)."""

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tepin_spec.config import MAX_CHIPS

from ..hierarchy import place
from ..lib.ram import Ram
from .frame import SEQUENCE_BITS


class SequenceTable(wiring.Component):
    """From the cycle after `look`, `count` is that of `chip`. `advance` then adds one for the next `look`.

    The two never come in one cycle. Reset clears a bit for each chip, so the memory needs no sweep.
    """

    inline = True

    def __init__(self) -> None:
        super().__init__({"look": In(1), "chip": In(8), "count": Out(SEQUENCE_BITS), "advance": In(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        counts = place(m, "counts", Ram, depth=MAX_CHIPS, width=SEQUENCE_BITS)
        counted = Signal(MAX_CHIPS)
        current = Signal.like(self.chip, name="current", reset_less=True)
        is_counted = Signal(reset_less=True)
        m.d.comb += [
            counts.read_enable.eq(self.look),
            counts.read_address.eq(self.chip),
            self.count.eq(Mux(is_counted, counts.read_data, 0)),
            counts.write_enable.eq(self.advance),
            counts.write_address.eq(current),
            counts.write_data.eq(self.count + 1),
        ]
        with m.If(self.look):
            m.d.sync += [current.eq(self.chip), is_counted.eq(counted.bit_select(self.chip, 1))]
        with m.If(self.advance):
            m.d.sync += counted.eq(counted | 1 << current)
        return m
