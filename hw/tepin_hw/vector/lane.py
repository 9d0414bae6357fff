"""One lane of the element-wise arithmetic."""

from typing import Any, ClassVar

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tepin_spec.isa import VectorOp

from ..arithmetic import fp32
from ..arithmetic.adder import Fp32Adder
from ..arithmetic.rounder import Fp32Rounder
from ..hierarchy import place
from .beat import Path
from .special import SCALING, SpecialFunction

_ONE = 0x3F80_0000
_PRODUCT_BITS = 48
_UNIT_EXPONENT = fp32.BIAS + 23
"""A significand counts in ones at this exponent field."""


class VectorLane(wiring.Component):
    """Gives one element of an element-wise instruction, `LATENCY[path]` cycles later (spec: VU-2).

    `viota` converts `a`, `vredsum` adds `a` to `b`, and the quantisers copy `a`. Two results must not
    fall due in one cycle.
    """

    LATENCY: ClassVar[dict[Path, int]] = {
        Path.SELECT: 1,
        Path.ADD: Fp32Adder.LATENCY,
        Path.SUM: Fp32Adder.LATENCY,
        Path.PRODUCT: 1 + Fp32Rounder.LATENCY,
        Path.SPECIAL: SpecialFunction.LATENCY + Fp32Rounder.LATENCY,
    }

    def __init__(self) -> None:
        inputs = {"valid": In(1), "op": In(7), "path": In(Path), "a": In(32), "b": In(32), "c": In(32)}
        super().__init__(inputs | {"result_valid": Out(1), "result": Out(32)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        selected_valid, selected = self._select(m)
        adder = place(m, "adder", Fp32Adder)
        rounder = self._multiply_or_interpolate(m)
        m.d.comb += [
            adder.valid.eq(self._starts(Path.ADD) | self._starts(Path.SUM)),
            adder.a.eq(self.a),
            adder.b.eq(self.b ^ (self.op == VectorOp.VSUB).shift_left(31)),
            self.result_valid.eq(selected_valid | adder.result_valid | rounder.result_valid),
            self.result.eq(
                Mux(selected_valid, selected, Mux(adder.result_valid, adder.result, rounder.result))
            ),
        ]
        return m

    def _starts(self, path: Path) -> Value:
        return self.valid & (self.path == path)

    def _select(self, m: Module) -> tuple[Signal, Signal]:
        """The instructions whose result is an operand or a constant (spec: NUM-3)."""
        a, b, op = self.a, self.b, self.op
        selected_valid = Signal()
        selected = Signal(32, reset_less=True)
        m.d.sync += selected_valid.eq(self._starts(Path.SELECT))
        with m.If(self._starts(Path.SELECT)):
            unordered, below, equal = Signal(name="unordered"), Signal(name="below"), Signal(name="equal")
            m.d.comb += [
                unordered.eq(fp32.is_nan(a) | fp32.is_nan(b)),
                below.eq(fp32.precedes(a, b)),
                equal.eq((a == b) | fp32.is_zero(a | b)),
            ]
            with m.Switch(op):
                with m.Case(VectorOp.VMIN, VectorOp.VMAX):
                    m.d.sync += selected.eq(
                        Mux(unordered, fp32.NAN, Mux(below == (op == VectorOp.VMIN), a, b))
                    )
                with m.Case(VectorOp.VLT, VectorOp.VLE, VectorOp.VEQ):
                    holds = Mux(equal, op != VectorOp.VLT, below & (op != VectorOp.VEQ))
                    m.d.sync += selected.eq(Mux(holds & ~unordered, _ONE, 0))
                with m.Case(VectorOp.VSEL):
                    m.d.sync += selected.eq(Mux(fp32.is_zero(self.c), b, a))
                with m.Case(VectorOp.VABS):
                    m.d.sync += selected.eq(a[:31])
                with m.Default():
                    m.d.sync += selected.eq(a)
        return selected_valid, selected

    def _multiply_or_interpolate(self, m: Module) -> Fp32Rounder:
        """The rounder that products, integers and the special functions share."""
        product_valid, product, product_scaling = self._multiply(m)
        m.submodules.special = special = SpecialFunction()
        rounder = place(m, "rounder", Fp32Rounder, width=_PRODUCT_BITS)
        scaling = Signal(SCALING)
        m.d.comb += [
            special.valid.eq(self._starts(Path.SPECIAL)),
            special.op.eq(self.op),
            special.x.eq(self.a),
            scaling.eq(Mux(product_valid, product_scaling, special.scaling)),
            rounder.valid.eq(product_valid | special.result_valid),
            rounder.magnitude.eq(Mux(product_valid, product, special.magnitude)),
            *(getattr(rounder, field).eq(scaling[field]) for field, _ in SCALING),
        ]
        return rounder

    def _multiply(self, m: Module) -> tuple[Signal, Signal, Any]:
        """The exact value of `a × b` (spec: NUM-2), or of `a` as an integer."""
        a, b = self.a, self.b
        product_valid = Signal()
        product = Signal(_PRODUCT_BITS, reset_less=True)
        product_scaling = Signal(SCALING, reset_less=True)
        m.d.sync += product_valid.eq(self._starts(Path.PRODUCT))
        with m.If(self._starts(Path.PRODUCT)):
            with m.If(self.op == VectorOp.VMUL):
                infinite = fp32.is_infinite(a) | fp32.is_infinite(b)
                zero = fp32.is_zero(a) | fp32.is_zero(b)
                exponent = fp32.effective_exponent(a) + fp32.effective_exponent(b) - 2 * _UNIT_EXPONENT
                m.d.sync += [
                    product.eq(fp32.significand(a) * fp32.significand(b)),
                    product_scaling.exponent.eq(exponent),
                    product_scaling.sign.eq(a[31] ^ b[31]),
                    product_scaling.infinite.eq(infinite),
                    product_scaling.nan.eq(fp32.is_nan(a) | fp32.is_nan(b) | infinite & zero),
                ]
            with m.Else():
                m.d.sync += [
                    product.eq(abs(a.as_signed())),
                    product_scaling.eq(0),
                    product_scaling.sign.eq(a[31]),
                ]
        return product_valid, product, product_scaling
