"""One lane: products, their exact or aligned sum, rounding and the accumulator's adder (TU-3 to TU-6)."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..arithmetic.adder import Fp32Adder
from ..arithmetic.rounder import Fp32Rounder
from . import elements
from .elements import BEAT_WORDS, WORD_BITS
from .products import EXPONENT, NAN, NEGATIVE, Products
from .sums import Sums
from .terms import Terms, sum_bits
from .work import Mode, register_for

_MODE_NAMES = {Mode.BF16: "bf16", Mode.FP8: "mxfp8", Mode.MIXED: "mxfp8_mxfp4", Mode.FP4: "mxfp4"}


class TensorLane(wiring.Component):
    """Multiplies a beat of `row` by its own `column`, and adds the addend to an accumulator.

    It takes `accumulator` `ADDEND_LATENCY` cycles after the beat that completes an addend, and gives `result`
    the adder's latency after that. Every mode has the same latency, so any beat may follow any other.
    Once it is elaborated, `products` has the products a cycle that were built for each mode.
    """

    ADDEND_LATENCY = 4 + Fp32Rounder.LATENCY

    def __init__(self, *, e5m2: bool) -> None:
        self._e5m2 = e5m2
        self.products: dict[str, int] = {}
        super().__init__(
            {
                "row": In(elements.row_signature(e5m2)),
                "column": In(WORD_BITS).array(BEAT_WORDS),
                "scales": In(8).array(2),
                "accumulator": In(32),
                "result": Out(32),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        e5m2 = self._e5m2
        m.submodules.rounder = rounder = Fp32Rounder(width=sum_bits(e5m2), exponent_width=EXPONENT.width)
        m.submodules.adder = adder = Fp32Adder()
        products, sums, terms = Products(e5m2=e5m2), Sums(e5m2=e5m2), Terms(e5m2=e5m2)
        products.load(m, self.row, Cat(self.column), self.scales)
        self.products = {name: products.built[mode] for mode, name in _MODE_NAMES.items()}
        sums.load(m, products)
        terms.load(m, sums)
        _total(m, terms, rounder)
        m.d.comb += [
            adder.valid.eq(rounder.result_valid),
            adder.a.eq(self.accumulator),
            adder.b.eq(rounder.result),
            self.result.eq(adder.result),
        ]
        return m


def _total(m: Module, terms: Terms, rounder: Fp32Rounder) -> None:
    """The fourth stage, whose registers are the rounder's inputs. A total of zero is positive."""
    total = Signal(signed(len(rounder.magnitude) + 1))
    m.d.comb += total.eq(terms.lower + terms.upper)
    inputs = [
        (rounder.sign, Mux(terms.infinities.any(), terms.infinities == NEGATIVE, total[-1])),
        (rounder.magnitude, abs(total)),
        (rounder.exponent, terms.exponent),
        (rounder.infinite, terms.infinities.any()),
        (rounder.nan, terms.infinities == NAN),
    ]
    loads = [register_for(m, port).eq(value) for port, value in inputs]
    m.d.sync += rounder.valid.eq(terms.valid)
    with m.If(terms.valid):
        m.d.sync += loads
