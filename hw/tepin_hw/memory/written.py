"""Which bytes of each line have been written, so that a write never needs a fill (MEM-11)."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from tepin_spec.config import LINE_BYTES

from ..hierarchy import place
from ..lib.ram import Ram
from .geometry import WAYS, Geometry


class WrittenBytes(wiring.Component):
    """A mask for each of a bank's frames. Lookups and fills each read a copy, so neither waits for the other.

    Members
    -------
    look, set : the set of the operation that enters the bank. The next six members come a cycle later.
    hit, of_hit : a way's index, and its mask.
    way, of_way : another. `update` replaces this one with `updated`.
    arriving, of_fill : a fill's frame, and a cycle later its mask, without an update of that same cycle.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._sets = geometry.sets
        super().__init__(
            {
                "look": In(1),
                "set": In(geometry.set_bits),
                "hit": In(range(WAYS)),
                "of_hit": Out(LINE_BYTES),
                "way": In(range(WAYS)),
                "of_way": Out(LINE_BYTES),
                "update": In(1),
                "updated": In(LINE_BYTES),
                "arriving": In(stream.Signature(geometry.frame, always_ready=True)),
                "of_fill": Out(LINE_BYTES),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        by_set = place(m, "by_set", Ram, depth=self._sets, width=WAYS * LINE_BYTES, granularity=LINE_BYTES)
        by_frame = place(m, "by_frame", Ram, depth=self._sets * WAYS, width=LINE_BYTES)
        current_set = Signal.like(self.set, reset_less=True)
        # The memory misses an update in the cycle that reads it.
        is_stale = Signal(reset_less=True)
        last_way = Signal.like(self.way, reset_less=True)
        last_mask = Signal(LINE_BYTES, reset_less=True)
        with m.If(self.look):
            m.d.sync += [current_set.eq(self.set), is_stale.eq(self.update & (self.set == current_set))]
        with m.If(self.update):
            m.d.sync += [last_way.eq(self.way), last_mask.eq(self.updated)]

        def mask(way: Value) -> Value:
            return Mux(is_stale & (way == last_way), last_mask, by_set.read_data.word_select(way, LINE_BYTES))

        m.d.comb += [
            by_set.read_enable.eq(self.look),
            by_set.read_address.eq(self.set),
            by_set.write_enable.eq(self.update << self.way),
            by_set.write_address.eq(current_set),
            by_set.write_data.eq(self.updated.replicate(WAYS)),
            by_frame.read_enable.eq(self.arriving.valid),
            by_frame.read_address.eq(Cat(self.arriving.p.way, self.arriving.p.set)),
            by_frame.write_enable.eq(self.update),
            by_frame.write_address.eq(Cat(self.way, current_set)),
            by_frame.write_data.eq(self.updated),
            self.of_hit.eq(mask(self.hit)),
            self.of_way.eq(mask(self.way)),
            self.of_fill.eq(by_frame.read_data),
        ]
        return m
