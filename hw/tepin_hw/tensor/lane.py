"""One lane: an adder tree for each mode, then rounding and the accumulator's adder (TU-3 to TU-6)."""

import operator
from collections.abc import Sequence

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.hdl import ShapeLike
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..arithmetic import fp32
from ..arithmetic.adder import Fp32Adder
from ..arithmetic.rounder import Fp32Rounder
from ..lib.select import reduce_tree
from . import elements
from .elements import BEAT_WORDS, BF16_PRODUCTS, FP4_PRODUCTS, FP8_PRODUCTS, MIXED_PRODUCTS, WORD_BITS, fields
from .work import Mode, at_most, register_for

_PARTIAL_SUMS = 4
_EXPONENT = signed(11)
# TU-5's constants.
_BF16_GUARD_BITS = 12
_BF16_UNIT = -280
# A block of E2M1 products sums to at most 32 × 12 × 12. The guard keeps a significand, a rounding bit and a
# sticky bit under the leading block's lowest bit, even after a borrow.
_FP4_SUM = signed(14)
_FP4_GUARD_BITS = 27


class TensorLane(wiring.Component):
    """Multiplies a beat of `row` by its own `column`, and adds the addend to an accumulator.

    It takes `accumulator` `ADDEND_LATENCY` cycles after the beat that completes an addend, and gives `result`
    the adder's latency after that. Every mode has the same latency, so any beat may follow any other.
    """

    ADDEND_LATENCY = 3 + Fp32Rounder.LATENCY

    def __init__(self, *, e5m2: bool) -> None:
        # The largest exact sum is a block of the largest FP8 products.
        self._sum_bits = 69 if e5m2 else 41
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
        products = _Products(self._sum_bits)
        terms = _Terms(self._sum_bits)

        m.d.sync += products.valid.eq(self.row.valid)
        with m.If(self.row.valid):
            m.d.sync += [products.mode.eq(self.row.mode), products.second_half.eq(self.row.second_half)]
            with m.If(self.row.mode == Mode.BF16):
                self._multiply_bf16(m, products)
            with m.Else():
                self._multiply_mx(m, products)

        m.d.sync += terms.valid.eq(products.valid & ((products.mode != Mode.FP8) | products.second_half))
        with m.If(products.valid):
            m.d.sync += [terms.exponent.eq(products.exponent), terms.infinities.eq(products.infinities)]
            with m.If(products.mode == Mode.BF16):
                _align_bf16(m, products, terms)
            with m.Elif(products.mode == Mode.FP4):
                _align_fp4(m, products, terms)
            with m.Else():
                _sum_fp8(m, products, terms)

        m.submodules.rounder = rounder = Fp32Rounder(width=self._sum_bits, exponent_width=_EXPONENT.width)
        _total(m, terms, rounder)

        m.submodules.adder = adder = Fp32Adder()
        m.d.comb += [
            adder.valid.eq(rounder.result_valid),
            adder.a.eq(self.accumulator),
            adder.b.eq(rounder.result),
            self.result.eq(adder.result),
        ]
        return m

    def _multiply_bf16(self, m: Module, products: "_Products") -> None:
        """TU-5 and TU-6. A zero product has the exponent 0, so it never sets the largest."""
        exponents, infinities = [], []
        for index, codes in enumerate(
            zip(self.row.elements.bf16, fields(self.column[0], 16, BF16_PRODUCTS), strict=True)
        ):
            a, b = (code.shift_left(16) for code in codes)
            negative = a[31] ^ b[31]
            exponent = Signal(9, name=f"product_exponent{index}")
            zero = fp32.is_zero(a) | fp32.is_zero(b)
            m.d.comb += exponent.eq(Mux(zero, 0, fp32.effective_exponent(a) + fp32.effective_exponent(b)))
            m.d.sync += [
                products.magnitudes[index].eq(fp32.significand(a)[16:] * fp32.significand(b)[16:]),
                products.exponents[index].eq(exponent),
                products.signs[index].eq(negative),
            ]
            invalid = fp32.is_nan(a) | fp32.is_nan(b) | zero
            infinity = Mux(invalid, _NAN, Mux(negative, _NEGATIVE, _POSITIVE))
            infinities.append(Mux(fp32.is_finite(a) & fp32.is_finite(b), 0, infinity))
            exponents.append(exponent)

        def larger(x: Value, y: Value) -> Signal:
            chosen = Signal(9, name="larger_exponent")
            m.d.comb += chosen.eq(Mux(x > y, x, y))
            return chosen

        m.d.sync += [
            products.exponent.eq(reduce_tree(larger, exponents)),
            products.infinities.eq(reduce_tree(operator.or_, infinities)),
        ]

    def _multiply_mx(self, m: Module, products: "_Products") -> None:
        """TU-4. Products are exact integers, and leave this stage summed in four parts."""
        row, column = self.row.elements, Cat(self.column)
        first, second = (
            exponent + scale for exponent, scale in zip(self.row.exponents, self.scales, strict=True)
        )
        special = self.row.special | self.scales[0].all() | self.scales[1].all()
        m.d.sync += [products.exponent.eq(first), products.infinities.eq(Mux(special, _NAN, 0))]

        def sum_in_parts(values: Sequence[Value]) -> None:
            size = len(values) // _PARTIAL_SUMS
            for index, partial in enumerate(products.partial_sums):
                m.d.sync += partial.eq(_sum(values[index * size : (index + 1) * size]))

        def times_e2m1(value: Value, code: Value) -> Value:
            return _small_product(value, code[3], elements.e2m1_magnitude(code))

        with m.If(self.row.mode == Mode.FP4):
            codes = fields(column, 4, FP4_PRODUCTS)
            sum_in_parts([times_e2m1(a.value, code) for a, code in zip(row.fp4, codes, strict=True)])
            m.d.sync += products.second_exponent.eq(second)
        with m.Elif(self.row.mode == Mode.MIXED):
            codes = fields(column, 4, MIXED_PRODUCTS)
            sum_in_parts(
                [times_e2m1(a.significand, code) << a.shift for a, code in zip(row.fp8, codes, strict=True)]
            )
        with m.Else():
            values, specials = [], []
            for index, code in enumerate(fields(column, 8, FP8_PRODUCTS)):
                a, b = row.fp8[index], elements.decode_fp8(code, self.row.b_e5m2)
                values.append(_small_product(a.significand, code[7], b.significand) << a.shift + b.shift)
                specials.append(b.special)
            sum_in_parts(values)
            m.d.sync += products.infinities.eq(Mux(special | reduce_tree(operator.or_, specials), _NAN, 0))


# The infinities among an addend's products. Both signs make NaN, and a NaN counts as both.
_POSITIVE = 0b01
_NEGATIVE = 0b10
_NAN = _POSITIVE | _NEGATIVE


def _register(name: str, shape: ShapeLike) -> Signal:
    return Signal(shape, name=name, reset_less=True)


class _Products:
    """The first stage's registers. `exponent` is the largest in BF16, and the first block's otherwise."""

    def __init__(self, sum_bits: int) -> None:
        self.valid = Signal(name="products_valid")
        self.mode = _register("products_mode", Mode)
        self.second_half = _register("products_second_half", 1)
        self.infinities = _register("products_infinities", 2)
        self.exponent = _register("products_exponent", _EXPONENT)
        self.second_exponent = _register("second_exponent", _EXPONENT)
        # Each is an eighth of a block of FP8 products, and has a sign.
        self.partial_sums = [_register(f"partial_sum{n}", signed(sum_bits - 2)) for n in range(_PARTIAL_SUMS)]
        self.magnitudes = [_register(f"magnitude{n}", 16) for n in range(BF16_PRODUCTS)]
        self.exponents = [_register(f"exponent{n}", 9) for n in range(BF16_PRODUCTS)]
        self.signs = [_register(f"sign{n}", 1) for n in range(BF16_PRODUCTS)]


class _Terms:
    """The second stage's registers: the addend is `round((left + right) × 2^exponent)`."""

    def __init__(self, sum_bits: int) -> None:
        self.valid = Signal(name="terms_valid")
        self.infinities = _register("terms_infinities", 2)
        self.exponent = _register("terms_exponent", _EXPONENT)
        self.left = _register("left_term", signed(sum_bits))
        self.right = _register("right_term", signed(sum_bits))


def _sum(values: Sequence[Value]) -> Value:
    return reduce_tree(operator.add, values)


def _small_product(value: Value, negative: Value, magnitude: Value) -> Value:
    return elements.negate_if(negative, value)[: len(value)].as_signed() * magnitude


def _align_bf16(m: Module, products: _Products, terms: _Terms) -> None:
    """TU-5: each magnitude is cut short before it takes its sign."""
    aligned = []
    for magnitude, exponent, sign in zip(
        products.magnitudes, products.exponents, products.signs, strict=True
    ):
        distance = (products.exponent[:9] - exponent)[:9]
        shifted = magnitude.shift_left(_BF16_GUARD_BITS) >> distance
        aligned.append((shifted ^ sign.as_signed()) + sign)
    m.d.sync += [
        terms.left.eq(_sum(aligned[:2])),
        terms.right.eq(_sum(aligned[2:])),
        terms.exponent.eq(products.exponent + _BF16_UNIT),
    ]


def _align_fp4(m: Module, products: _Products, terms: _Terms) -> None:
    """Shifts one block's sum under the other's. Setting the lowest bit for any that are lost rounds alike."""
    parts = [partial[: _FP4_SUM.width].as_signed() for partial in products.partial_sums]
    first = Signal(_FP4_SUM)
    second = Signal(_FP4_SUM)
    second_leads = Signal()
    distance = Signal(6)
    gap = products.exponent - products.second_exponent
    m.d.comb += [
        first.eq(_sum(parts[:2])),
        second.eq(_sum(parts[2:])),
        second_leads.eq((first == 0) | (second != 0) & (gap < 0)),
        distance.eq(at_most(abs(gap), 63)),
    ]
    trailing = Mux(second_leads, first, second).shift_left(_FP4_GUARD_BITS)
    lost = (trailing.as_unsigned() & (Const(1) << distance)[:64] - 1).any()
    m.d.sync += [
        terms.left.eq(Mux(second_leads, second, first).shift_left(_FP4_GUARD_BITS)),
        terms.right.eq(trailing >> distance | lost),
        terms.exponent.eq(Mux(second_leads, products.second_exponent, products.exponent) - _FP4_GUARD_BITS),
    ]


def _sum_fp8(m: Module, products: _Products, terms: _Terms) -> None:
    """A block is one beat in the mixed mode, and two in MXFP8."""
    with m.If(products.second_half):
        m.d.sync += [
            terms.right.eq(_sum(products.partial_sums)),
            terms.infinities.eq(terms.infinities | products.infinities),
        ]
    with m.Else():
        m.d.sync += [terms.left.eq(_sum(products.partial_sums)), terms.right.eq(0)]


def _total(m: Module, terms: _Terms, rounder: Fp32Rounder) -> None:
    """The third stage, whose registers are the rounder's inputs. A total of zero is positive."""
    sign, magnitude, exponent, infinite, nan = (
        register_for(m, port)
        for port in (rounder.sign, rounder.magnitude, rounder.exponent, rounder.infinite, rounder.nan)
    )
    total = Signal(signed(len(terms.left) + 1))
    m.d.comb += total.eq(terms.left + terms.right)
    m.d.sync += rounder.valid.eq(terms.valid)
    with m.If(terms.valid):
        m.d.sync += [
            sign.eq(Mux(terms.infinities.any(), terms.infinities == _NEGATIVE, total[-1])),
            magnitude.eq((total ^ total[-1].as_signed()) + total[-1]),
            exponent.eq(terms.exponent),
            infinite.eq(terms.infinities.any()),
            nan.eq(terms.infinities == _NAN),
        ]
