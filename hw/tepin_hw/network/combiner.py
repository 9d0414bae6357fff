"""One step of a reduction."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..arithmetic import fp32
from ..arithmetic.adder import Fp32Adder
from ..hierarchy import place
from .link import WORD_BITS, flits


class FlitCombiner(wiring.Component):
    """Pairs the flits of `left` and `right`, and gives their sum or maximum word by word (spec: NET-3).

    A sum takes the adder's latency and a maximum one cycle, so `maximum` changes only while it is empty.
    """

    def __init__(self, words: int) -> None:
        self._words = words
        super().__init__(
            {
                "maximum": In(1),
                "left": In(flits(words)),
                "right": In(flits(words)),
                "result": Out(flits(words)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        advance = Signal()
        take = Signal()
        m.d.comb += [
            advance.eq(~self.result.valid | self.result.ready),
            take.eq(self.left.valid & self.right.valid & advance),
            self.left.ready.eq(take),
            self.right.ready.eq(take),
        ]
        has_largest = Signal()
        with m.If(advance):
            m.d.sync += has_largest.eq(take & self.maximum)

        adders = [place(m, f"adder{word}", Fp32Adder) for word in range(self._words)]
        results = []
        for word, adder in enumerate(adders):
            left = self.left.payload.word_select(word, WORD_BITS)
            right = self.right.payload.word_select(word, WORD_BITS)
            m.d.comb += [
                adder.a.eq(left),
                adder.b.eq(right),
                adder.valid.eq(take & ~self.maximum),
                adder.enable.eq(advance),
            ]
            largest = Signal(WORD_BITS, reset_less=True, name=f"largest{word}")
            with m.If(take & self.maximum):
                m.d.sync += largest.eq(fp32.maximum(left, right))
            results.append(Mux(has_largest, largest, adder.result))

        m.d.comb += [
            self.result.valid.eq(has_largest | adders[0].result_valid),
            self.result.payload.eq(Cat(results)),
        ]
        return m
