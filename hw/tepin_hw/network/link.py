"""What travels on a collective link, and the registers that drive one (spec: NET-7 to NET-10)."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tepin_spec.isa import SCOPE_SHIFT, Collective

from ..lib.queues import SkidBuffer, Stage, fires

WORD_BITS = 32
WORD_BYTES = 4

HEADER = data.StructLayout(
    {"operation": SCOPE_SHIFT, "scope": 2, "unused": 14 - SCOPE_SHIFT, "m": 16, "n": 16, "k": 16}
)


def flits(words: int) -> stream.Signature:
    """A stream of flits of `words` words."""
    return stream.Signature(words * WORD_BITS)


def is_reduction(operation: Value) -> Value:
    return operation.matches(Collective.ALLREDUCE_SUM, Collective.ALLREDUCE_MAX)


def has_payload(header: data.View) -> Value:
    """Whether any data moves. A barrier and a halt have M and N of zero (NET-4)."""
    return header.m.any() & header.n.any()


def join(source: stream.Interface, sink: stream.Interface) -> list:
    """Joins two streams whose payloads have the same bits, whatever their layouts."""
    return [sink.valid.eq(source.valid), sink.payload.eq(source.payload), source.ready.eq(sink.ready)]


class LinkBuffer(wiring.Component):
    """One cycle of a link at full rate. `output` and `input.ready` come straight from registers."""

    def __init__(self, words: int) -> None:
        self._width = words * WORD_BITS
        super().__init__({"input": In(flits(words)), "output": Out(flits(words))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.skid = skid = SkidBuffer(self._width)
        m.submodules.stage = stage = Stage(self._width)
        wiring.connect(m, wiring.flipped(self.input), skid.input)
        wiring.connect(m, skid.output, stage.input)
        wiring.connect(m, stage.output, wiring.flipped(self.output))
        return m


class Fanout(wiring.Component):
    """Offers each flit to all of `outputs` a cycle later. Each takes it in its own time."""

    def __init__(self, words: int, count: int) -> None:
        self._width = words * WORD_BITS
        super().__init__({"input": In(flits(words)), "outputs": Out(flits(words)).array(count)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.skid = skid = SkidBuffer(self._width)
        wiring.connect(m, wiring.flipped(self.input), skid.input)

        flit = Signal(self._width, reset_less=True)
        owed = Signal(len(self.outputs))
        refused = Signal(len(self.outputs))
        for index, output in enumerate(self.outputs):
            m.d.comb += [output.valid.eq(owed[index]), output.payload.eq(flit)]
        m.d.comb += [
            refused.eq(owed & ~Cat(output.ready for output in self.outputs)),
            skid.output.ready.eq(refused == 0),
        ]
        m.d.sync += owed.eq(refused)
        with m.If(fires(skid.output)):
            m.d.sync += [owed.eq(-1), flit.eq(skid.output.payload)]
        return m


class FlitCounter(wiring.Component):
    """Follows payloads of `rows` rows of `columns` words, a flit for each `step` (NET-7).

    The outputs describe the flit that the next `step` passes: `size` is its bytes of data. After a payload's
    last flit the counter is at the start of another, and only there may the shape change.
    """

    def __init__(self, words: int) -> None:
        self._words = words
        super().__init__(
            {
                "rows": In(16),
                "columns": In(16),
                "step": In(1),
                "size": Out(range(words * WORD_BYTES + 1)),
                "ends_row": Out(1),
                "ends_payload": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        word_bits = exact_log2(self._words)
        last_column = Signal(16)
        flit = Signal(16 - word_bits)
        row = Signal(16, init=1)
        m.d.comb += [
            last_column.eq(self.columns - 1),
            self.ends_row.eq(flit == last_column[word_bits:]),
            self.ends_payload.eq(self.ends_row & (row == self.rows)),
            self.size.eq(Mux(self.ends_row, last_column[:word_bits] + 1, self._words) * WORD_BYTES),
        ]
        with m.If(self.step):
            m.d.sync += flit.eq(Mux(self.ends_row, 0, flit + 1))
            with m.If(self.ends_row):
                m.d.sync += row.eq(Mux(self.ends_payload, 1, row + 1))
        return m
