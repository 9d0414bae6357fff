"""A lane's first stage: one beat's products, in each mode (TU-4 to TU-6)."""

import operator
from collections.abc import Sequence

from amaranth import Const, Module, Mux, Signal, Value, signed
from amaranth.hdl import ShapeLike
from amaranth.lib import wiring
from amaranth.utils import exact_log2

from tepin_spec.isa import MX_BLOCK

from ..arithmetic import fp32
from ..lib.select import reduce_tree
from .elements import (
    BF16_PRODUCTS,
    FP4_PRODUCTS,
    FP8_PRODUCTS,
    MIXED_PRODUCTS,
    decode_fp8,
    e2m1_magnitude,
    fields,
)
from .work import Mode

EXPONENT = signed(11)
BF16_EXPONENT_BITS = 9
# The infinities among an addend's products. Both signs make NaN, and a NaN counts as both.
POSITIVE = 0b01
NEGATIVE = 0b10
NAN = POSITIVE | NEGATIVE

_PARTIAL_SUMS = 4

Term = tuple[Value, Value]


def register(name: str, shape: ShapeLike) -> Signal:
    return Signal(shape, name=name, reset_less=True)


def signed_sum(terms: Sequence[Term], width: int) -> Value:
    """The two's complement sum, in `width` bits, of (sign, magnitude) terms with magnitudes of one width.

    Each term is offset by a power of two, so the tree is unsigned and nothing is sign-extended. A negative
    term is then its magnitude inverted, and a carry. A constant takes the offsets away.
    """
    offset = 1 << len(terms[0][1])
    inverted = [magnitude ^ Mux(sign, offset - 1, offset) for sign, magnitude in terms]
    total = reduce_tree(operator.add, [*inverted, *(sign for sign, _ in terms)])
    return (total + Const(-offset * len(terms), width))[:width]


class Products:
    """The stage's registers. A block of products sums to a magnitude of `sum_bits`.

    In the MX modes they are exact integers in four `partial_sums`, whose unit is 2^`exponent`, or
    2^`second_exponent` for MXFP4's second block. In BF16 they are TU-5's `magnitudes`, `exponents` and
    `signs`, and `exponent` is the largest. `load` notes in `built` how many products it makes for each mode.
    """

    def __init__(self, sum_bits: int) -> None:
        self._product_bits = sum_bits - exact_log2(MX_BLOCK)
        self.built: dict[Mode, int] = {}
        self.valid = Signal(name="products_valid")
        self.mode = register("products_mode", Mode)
        self.second_half = register("products_second_half", 1)
        self.infinities = register("products_infinities", 2)
        self.exponent = register("products_exponent", EXPONENT)
        self.second_exponent = register("second_exponent", EXPONENT)
        # Each is an eighth of a block of FP8 products, and has a sign.
        self.partial_sums = [register(f"partial_sum{n}", signed(sum_bits - 2)) for n in range(_PARTIAL_SUMS)]
        self.magnitudes = [register(f"magnitude{n}", 16) for n in range(BF16_PRODUCTS)]
        self.exponents = [register(f"exponent{n}", BF16_EXPONENT_BITS) for n in range(BF16_PRODUCTS)]
        self.signs = [register(f"sign{n}", 1) for n in range(BF16_PRODUCTS)]

    def load(self, m: Module, row: wiring.PureInterface, column: Value, scales: Sequence[Value]) -> None:
        m.d.sync += self.valid.eq(row.valid)
        with m.If(row.valid):
            m.d.sync += [self.mode.eq(row.mode), self.second_half.eq(row.second_half)]
            with m.If(row.mode == Mode.BF16):
                self._multiply_bf16(m, row, column)
            with m.Else():
                self._multiply_mx(m, row, column, scales)

    def _multiply_bf16(self, m: Module, row: wiring.PureInterface, column: Value) -> None:
        """A zero product has the exponent 0, so it never sets the largest."""
        exponents, infinities = [], []
        for index, code in enumerate(fields(column, 16, BF16_PRODUCTS)):
            a, b = row.elements.bf16[index].shift_left(16), code.shift_left(16)
            negative = a[31] ^ b[31]
            zero = fp32.is_zero(a) | fp32.is_zero(b)
            exponent = Signal(BF16_EXPONENT_BITS, name=f"product_exponent{index}")
            m.d.comb += exponent.eq(Mux(zero, 0, fp32.effective_exponent(a) + fp32.effective_exponent(b)))
            m.d.sync += [
                self.magnitudes[index].eq(fp32.significand(a)[16:] * fp32.significand(b)[16:]),
                self.exponents[index].eq(exponent),
                self.signs[index].eq(negative),
            ]
            infinity = Mux(fp32.is_nan(a) | fp32.is_nan(b) | zero, NAN, Mux(negative, NEGATIVE, POSITIVE))
            infinities.append(Mux(fp32.is_finite(a) & fp32.is_finite(b), 0, infinity))
            exponents.append(exponent)
        self.built[Mode.BF16] = len(exponents)

        m.d.sync += [
            self.exponent.eq(reduce_tree(lambda x, y: Mux(x > y, x, y), exponents)),
            self.infinities.eq(reduce_tree(operator.or_, infinities)),
        ]

    def _multiply_mx(
        self, m: Module, row: wiring.PureInterface, column: Value, scales: Sequence[Value]
    ) -> None:
        special = row.special | scales[0].all() | scales[1].all()
        m.d.sync += [self.exponent.eq(row.exponents[0] + scales[0]), self.infinities.eq(Mux(special, NAN, 0))]
        e2m1 = fields(column, 4, FP4_PRODUCTS)

        with m.If(row.mode == Mode.FP4):
            pairs = zip(row.elements.fp4, e2m1, strict=True)
            terms = [(a.sign ^ b[3], a.magnitude * e2m1_magnitude(b)) for a, b in pairs]
            self._sum_in_parts(m, Mode.FP4, terms)
            m.d.sync += self.second_exponent.eq(row.exponents[1] + scales[1])
        with m.Elif(row.mode == Mode.MIXED):
            pairs = zip(row.elements.fp8, e2m1[:MIXED_PRODUCTS], strict=True)
            terms = [(a.sign ^ b[3], a.significand * e2m1_magnitude(b) << a.shift) for a, b in pairs]
            self._sum_in_parts(m, Mode.MIXED, terms)
        with m.Else():
            terms, specials = [], []
            for index, code in enumerate(fields(column, 8, FP8_PRODUCTS)):
                a, b = row.elements.fp8[index], decode_fp8(code, row.b_e5m2)
                magnitude = a.significand * b.significand << a.shift + b.shift
                terms.append((a.sign ^ code[7], magnitude[: self._product_bits]))
                specials.append(b.special)
            self._sum_in_parts(m, Mode.FP8, terms)
            m.d.sync += self.infinities.eq(Mux(special | reduce_tree(operator.or_, specials), NAN, 0))

    def _sum_in_parts(self, m: Module, mode: Mode, terms: Sequence[Term]) -> None:
        size = len(terms) // _PARTIAL_SUMS
        self.built[mode] = size * len(self.partial_sums)
        for index, partial in enumerate(self.partial_sums):
            m.d.sync += partial.eq(signed_sum(terms[index * size : (index + 1) * size], len(partial)))
