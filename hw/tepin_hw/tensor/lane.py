"""One lane: products, their exact or aligned sum, rounding and the accumulator's adder (TU-3 to TU-6)."""

import operator

from amaranth import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..arithmetic.adder import Fp32Adder
from ..arithmetic.rounder import Fp32Rounder
from ..lib.select import reduce_tree
from . import elements
from .elements import BEAT_WORDS, WORD_BITS
from .products import BF16_EXPONENT_BITS, EXPONENT, NAN, NEGATIVE, Products, register, signed_sum
from .work import Mode, at_most, register_for

# The largest exact sum is a block of the largest FP8 products.
_E4M3_SUM_BITS = 41
_E5M2_SUM_BITS = 69
# TU-5's constants.
_BF16_GUARD_BITS = 12
_BF16_UNIT = -280
# A block of E2M1 products sums to at most 32 × 12 × 12. Under the leading block's lowest bit, the guard
# keeps a significand, a rounding bit and a sticky bit, even after a borrow.
_FP4_SUM = signed(14)
_FP4_GUARD_BITS = 27
_FAR = 63
_MODE_NAMES = {Mode.BF16: "bf16", Mode.FP8: "mxfp8", Mode.MIXED: "mxfp8_mxfp4", Mode.FP4: "mxfp4"}


class TensorLane(wiring.Component):
    """Multiplies a beat of `row` by its own `column`, and adds the addend to an accumulator.

    It takes `accumulator` `ADDEND_LATENCY` cycles after the beat that completes an addend, and gives `result`
    the adder's latency after that. Every mode has the same latency, so any beat may follow any other.
    Once it is elaborated, `products` has the multipliers that were built for each mode.
    """

    ADDEND_LATENCY = 3 + Fp32Rounder.LATENCY

    def __init__(self, *, e5m2: bool) -> None:
        self._sum_bits = _E5M2_SUM_BITS if e5m2 else _E4M3_SUM_BITS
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
        m.submodules.rounder = rounder = Fp32Rounder(width=self._sum_bits, exponent_width=EXPONENT.width)
        m.submodules.adder = adder = Fp32Adder()
        products, terms = Products(self._sum_bits), _Terms(self._sum_bits)
        products.load(m, self.row, Cat(self.column), self.scales)
        self.products = {name: products.built[mode] for mode, name in _MODE_NAMES.items()}
        terms.load(m, products)
        _total(m, terms, rounder)
        m.d.comb += [
            adder.valid.eq(rounder.result_valid),
            adder.a.eq(self.accumulator),
            adder.b.eq(rounder.result),
            self.result.eq(adder.result),
        ]
        return m


class _Terms:
    """The second stage's registers: the addend is `round((left + right) × 2^exponent)`."""

    def __init__(self, sum_bits: int) -> None:
        self.valid = Signal(name="terms_valid")
        self.infinities = register("terms_infinities", 2)
        self.exponent = register("terms_exponent", EXPONENT)
        self.left = register("left_term", signed(sum_bits))
        self.right = register("right_term", signed(sum_bits))

    def load(self, m: Module, products: Products) -> None:
        m.d.sync += self.valid.eq(products.valid & ((products.mode != Mode.FP8) | products.second_half))
        with m.If(products.valid):
            m.d.sync += self.infinities.eq(products.infinities)
            with m.If(products.mode == Mode.BF16):
                self._align_bf16(m, products)
            with m.Elif(products.mode == Mode.FP4):
                self._align_fp4(m, products)
            with m.Else():
                self._sum_fp8(m, products)

    def _align_bf16(self, m: Module, products: Products) -> None:
        """TU-5: each magnitude is cut short before it takes its sign."""
        aligned = []
        for sign, magnitude, exponent in zip(
            products.signs, products.magnitudes, products.exponents, strict=True
        ):
            distance = (products.exponent - exponent)[:BF16_EXPONENT_BITS]
            aligned.append((sign, magnitude.shift_left(_BF16_GUARD_BITS) >> distance))
        m.d.sync += self.left.eq(signed_sum(aligned[:2], len(self.left)))
        m.d.sync += self.right.eq(signed_sum(aligned[2:], len(self.right)))
        m.d.sync += self.exponent.eq(products.exponent + _BF16_UNIT)

    def _align_fp4(self, m: Module, products: Products) -> None:
        """Shifts one block's sum under the other's. Setting the lowest bit for any lost rounds alike."""
        parts = [partial[: _FP4_SUM.width] for partial in products.partial_sums]
        first = Signal(_FP4_SUM)
        second = Signal(_FP4_SUM)
        distance = Signal(range(_FAR + 1))
        gap = products.exponent - products.second_exponent
        m.d.comb += [
            first.eq(parts[0] + parts[1]),
            second.eq(parts[2] + parts[3]),
            distance.eq(at_most(abs(gap), _FAR)),
        ]
        second_leads = (first == 0) | (second != 0) & (gap < 0)
        trailing = Mux(second_leads, first, second)
        past_guard = Const((1 << _FAR - _FP4_GUARD_BITS) - 1) >> ~distance
        sticky = (trailing.as_unsigned() & past_guard).any()
        m.d.sync += [
            self.left.eq(Mux(second_leads, second, first).shift_left(_FP4_GUARD_BITS)),
            self.right.eq(trailing.shift_left(_FP4_GUARD_BITS) >> distance | sticky),
            self.exponent.eq(
                Mux(second_leads, products.second_exponent, products.exponent) - _FP4_GUARD_BITS
            ),
        ]

    def _sum_fp8(self, m: Module, products: Products) -> None:
        """A block is one beat in the mixed mode, and two in MXFP8."""
        beat = Signal.like(self.left, name="beat_sum")
        m.d.comb += beat.eq(reduce_tree(operator.add, products.partial_sums))
        m.d.sync += self.exponent.eq(products.exponent)
        with m.If(products.second_half):
            m.d.sync += [self.right.eq(beat), self.infinities.eq(self.infinities | products.infinities)]
        with m.Else():
            m.d.sync += [self.left.eq(beat), self.right.eq(0)]


def _total(m: Module, terms: _Terms, rounder: Fp32Rounder) -> None:
    """The third stage, whose registers are the rounder's inputs. A total of zero is positive."""
    total = Signal(signed(len(terms.left) + 1))
    m.d.comb += total.eq(terms.left + terms.right)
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
