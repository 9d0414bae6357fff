"""FP32 addition."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib.wiring import In

from . import fp32
from .bits import leading_zeros, rounds_up, shift_right_sticky
from .pipeline import Fp32Pipeline

_GUARD_BITS = 3
_ALIGNED_BITS = 24 + _GUARD_BITS
_SUM_BITS = _ALIGNED_BITS + 1


class Fp32Adder(Fp32Pipeline):
    """`result` is `add(a, b)` (spec: NUM-1, NUM-2), three cycles later. To subtract, flip `b`'s sign."""

    LATENCY = 3

    def __init__(self) -> None:
        super().__init__({"a": In(32), "b": In(32)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        align, add, finish = self.stage_enables(m)
        larger, aligned, subtract = self._align(m, align)
        self._round(m, finish, *self._add(m, add, larger, aligned, subtract))
        return m

    def _align(self, m: Module, load: Value) -> tuple[Signal, Signal, Signal]:
        """Orders the operands by magnitude. A NaN is the largest, so `larger` decides every special case."""
        swap = Signal()
        high = Signal(32)
        low = Signal(32)
        distance = Signal(8)
        a_exponent, b_exponent = fp32.effective_exponent(self.a), fp32.effective_exponent(self.b)
        m.d.comb += [
            swap.eq(fp32.absolute(self.b) > fp32.absolute(self.a)),
            high.eq(Mux(swap, self.b, self.a)),
            low.eq(Mux(swap, self.a, self.b)),
            distance.eq(Mux(swap, b_exponent - a_exponent, a_exponent - b_exponent)),
        ]
        shifted = shift_right_sticky(m, fp32.significand(low).shift_left(_GUARD_BITS), distance)

        larger = Signal(32, reset_less=True)
        aligned = Signal(_ALIGNED_BITS, reset_less=True)
        subtract = Signal(reset_less=True)
        cancels = (self.a ^ self.b) == 1 << 31
        with m.If(load):
            m.d.sync += [
                larger.eq(Mux(cancels, Mux(fp32.is_finite(self.a), 0, fp32.NAN), high)),
                aligned.eq(Mux(cancels, 0, shifted)),
                subtract.eq((self.a ^ self.b)[31]),
            ]
        return larger, aligned, subtract

    def _add(
        self, m: Module, load: Value, larger: Signal, aligned: Signal, subtract: Signal
    ) -> tuple[Signal, Signal, Signal]:
        """Adds, and counts how far to normalise. Only two zeros sum to zero here, at the lowest exponent."""
        exact = Signal(_SUM_BITS)
        addend = Mux(subtract, aligned ^ (1 << _SUM_BITS) - 1, aligned)
        m.d.comb += exact.eq(fp32.significand(larger).shift_left(_GUARD_BITS) + addend + subtract)
        # A marker stops the count where the result turns subnormal.
        exponent = fp32.effective_exponent(larger)
        marker = Mux(exponent[5:].any(), 0, Const(1 << _SUM_BITS - 1) >> exponent[:5])
        zeros = leading_zeros(m, exact | marker)

        leader = Signal(32, reset_less=True)
        total = Signal(_SUM_BITS, reset_less=True)
        shift = Signal(5, reset_less=True)
        with m.If(load):
            m.d.sync += [leader.eq(larger), total.eq(exact), shift.eq(zeros)]
        return leader, total, shift

    def _round(self, m: Module, load: Value, leader: Signal, total: Signal, shift: Signal) -> None:
        normal = Signal(_SUM_BITS)
        m.d.comb += normal.eq(total << shift)
        # The hidden bit, and any carry out of rounding, add themselves to the exponent.
        exponent = (fp32.effective_exponent(leader) - shift)[:8]
        dropped = _GUARD_BITS + 1
        rounded = (exponent.shift_left(23) + normal[dropped:] + rounds_up(normal, dropped))[:31]
        overflows = (fp32.FP32(leader).exponent == fp32.MAX_EXPONENT) & total[-1]
        magnitude = Mux(fp32.is_finite(leader) & ~overflows, rounded, fp32.INFINITY)

        result = Signal(32, reset_less=True, name="sum")
        with m.If(load):
            m.d.sync += result.eq(Mux(fp32.is_nan(leader), fp32.NAN, Cat(magnitude, leader[31])))
        m.d.comb += self.result.eq(result)
