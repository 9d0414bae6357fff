"""The special functions, up to their last rounding (spec: NUM-9 to NUM-12)."""

import math
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tepin_spec.isa import VectorOp

from ..arithmetic import fp32
from ..arithmetic.bits import leading_zeros
from ..lib.select import lookup
from .beat import carried, latch, stage_valids

_FRACTION_BITS = 26
_OFFSET_BITS = 19
_SEGMENTS = 1 << _FRACTION_BITS - _OFFSET_BITS
_SAMPLE_BITS = 30
# From this exponent field up, |x| is at least 256, and its exp2 is zero or infinite.
_SATURATING_EXPONENT = fp32.BIAS + 8

SCALING = data.StructLayout({"exponent": signed(11), "sign": 1, "infinite": 1, "nan": 1})
"""What the rounder needs beside a magnitude."""


class Curve(IntEnum):
    EXP2 = 0
    RCP = 1
    RSQRT_EVEN = 2
    RSQRT_ODD = 3


_CURVES: dict[Curve, Callable[[float], float]] = {
    Curve.EXP2: lambda v: 2**v,
    Curve.RCP: lambda v: 1 / (1 + v),
    Curve.RSQRT_EVEN: lambda v: 1 / math.sqrt(1 + v),
    Curve.RSQRT_ODD: lambda v: 1 / math.sqrt(2 + 2 * v),
}


@cache
def coefficients() -> tuple[tuple[int, int, int], ...]:
    """`(y0, c1, c2)` for each segment of each curve in turn (spec: NUM-9)."""
    table = []
    for curve in _CURVES.values():
        samples = [round(2**_SAMPLE_BITS * curve(j / (2 * _SEGMENTS))) for j in range(2 * _SEGMENTS + 1)]
        for segment in range(_SEGMENTS):
            y0, y1, y2 = samples[2 * segment : 2 * segment + 3]
            table.append((y0, 4 * y1 - 3 * y0 - y2, 2 * (y0 - 2 * y1 + y2)))
    return tuple(table)


class SpecialFunction(wiring.Component):
    """Gives `vexp2`, `vrcp` or `vrsqrt` of `x` as a `magnitude` and its `scaling`, four cycles later."""

    LATENCY = 4

    def __init__(self) -> None:
        inputs = {"valid": In(1), "op": In(7), "x": In(32)}
        outputs = {"result_valid": Out(1), "magnitude": Out(_SAMPLE_BITS + 2), "scaling": Out(SCALING)}
        super().__init__(inputs | outputs)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        reduce, look_up, bend, finish, done = stage_valids(m, self.valid, self.LATENCY)
        curve = Signal(Curve, reset_less=True)
        fraction = Signal(_FRACTION_BITS, reset_less=True)
        scaling = Signal(SCALING, reset_less=True)
        vanishes = Signal(reset_less=True)
        self._reduce(m, reduce, curve, fraction, scaling, vanishes)

        y0, c1, c2 = self._look_up(m, look_up, Cat(fraction[_OFFSET_BITS:], curve))
        offset = latch(m, look_up, fraction[:_OFFSET_BITS], "offset")
        slope = latch(m, bend, (c1 + (c2 * offset >> _OFFSET_BITS))[: len(c1)].as_signed(), "slope")
        rise = slope * latch(m, bend, offset, "bent_offset")
        height = (latch(m, bend, y0, "bent_y0").shift_left(_OFFSET_BITS) + rise).shift_right(_OFFSET_BITS)
        magnitude = Mux(carried(m, [look_up, bend], vanishes, "vanishes"), 0, height[: len(self.magnitude)])
        m.d.comb += [
            self.result_valid.eq(done),
            self.magnitude.eq(latch(m, finish, magnitude, "height")),
            self.scaling.eq(carried(m, [look_up, bend, finish], scaling.as_value(), "scaling")),
        ]
        return m

    def _reduce(
        self, m: Module, load: Value, curve: Signal, fraction: Signal, scaling: Any, vanishes: Signal
    ) -> None:
        """Splits `x` into a point on a curve and a power of two, and settles the special cases."""
        x = self.x
        negative = fp32.FP32(x).sign
        with m.If(load):
            with m.If(self.op == VectorOp.VEXP2):
                fixed = self._to_fixed_point(m)
                saturates = fp32.FP32(x).exponent >= _SATURATING_EXPONENT
                m.d.sync += [
                    curve.eq(Curve.EXP2),
                    fraction.eq(fixed),
                    scaling.exponent.eq(fixed.shift_right(_FRACTION_BITS) - _SAMPLE_BITS),
                    scaling.sign.eq(0),
                    scaling.infinite.eq(saturates & ~negative),
                    scaling.nan.eq(fp32.is_nan(x)),
                    vanishes.eq(saturates),
                ]
            with m.Else():
                normal, exponent = self._normalise(m)
                root = self.op == VectorOp.VRSQRT
                m.d.sync += [
                    curve.eq(Mux(root, Mux(exponent[0], Curve.RSQRT_ODD, Curve.RSQRT_EVEN), Curve.RCP)),
                    fraction.eq(normal.shift_left(_FRACTION_BITS - len(normal))),
                    scaling.exponent.eq(-_SAMPLE_BITS - Mux(root, exponent >> 1, exponent)),
                    scaling.sign.eq(negative),
                    scaling.infinite.eq(fp32.is_zero(x)),
                    scaling.nan.eq(fp32.is_nan(x) | root & negative & ~fp32.is_zero(x)),
                    vanishes.eq(fp32.is_infinite(x)),
                ]

    def _to_fixed_point(self, m: Module) -> Signal:
        """⌊x × 2^26⌋, unless `x` saturates (spec: NUM-10)."""
        significand = fp32.significand(self.x)
        largest = _SATURATING_EXPONENT - 1
        at_largest = Mux(fp32.FP32(self.x).sign, -significand, significand).shift_left(
            largest - fp32.BIAS - (len(significand) - 1) + _FRACTION_BITS
        )
        distance = (largest - fp32.FP32(self.x).exponent)[:8]
        fixed = Signal(at_largest.shape())
        m.d.comb += fixed.eq(at_largest >> Mux(distance[6:].any(), 63, distance[:6]))
        return fixed

    def _normalise(self, m: Module) -> tuple[Value, Signal]:
        """The bits below the highest set bit of |x|, and that bit's power of two."""
        significand = fp32.significand(self.x)
        zeros = leading_zeros(m, significand)
        exponent = Signal(signed(9))
        m.d.comb += exponent.eq(fp32.effective_exponent(self.x) - fp32.BIAS - zeros)
        return (significand << zeros)[: len(significand) - 1], exponent

    def _look_up(self, m: Module, load: Value, segment: Value) -> list[Signal]:
        registers = []
        for name, column in zip(("y0", "c1", "c2"), zip(*coefficients(), strict=True), strict=True):
            shape = Const(0, range(min(column), max(column) + 1)).shape()
            register = Signal(shape, reset_less=True, name=name)
            with m.If(load):
                m.d.sync += register.eq(lookup(m, segment, column, shape.width))
            registers.append(register)
        return registers
