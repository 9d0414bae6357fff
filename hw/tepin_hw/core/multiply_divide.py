"""The M extension (ISA-1)."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In

from .decode import is_one_of
from .execution import EXECUTION

_HALF = 16


class ScalarMultiplier(wiring.Component):
    """Takes three cycles: it widens the operands, forms two partial products, and adds them."""

    def __init__(self) -> None:
        super().__init__({"execute": In(EXECUTION)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        op = self.execute
        left = Signal(signed(33), reset_less=True)
        right = Signal(signed(33), reset_less=True)
        low = Signal(signed(34 + _HALF), reset_less=True)
        high = Signal(signed(34 + _HALF), reset_less=True)
        upper = Signal(64 - _HALF)
        m.d.comb += [
            upper.eq(high + low[_HALF:].as_signed()),
            op.result.eq(Mux(is_one_of(op.word, "mul"), Cat(low[:_HALF], upper[:_HALF]), upper[_HALF:])),
        ]
        with m.FSM():
            with m.State("WIDEN"), m.If(op.valid):
                m.d.sync += [
                    left.eq(Cat(op.rs1, op.rs1[-1] & is_one_of(op.word, "mulh mulhsu"))),
                    right.eq(Cat(op.rs2, op.rs2[-1] & is_one_of(op.word, "mulh"))),
                ]
                m.next = "MULTIPLY"
            with m.State("MULTIPLY"):
                m.d.sync += [low.eq(left * right[:_HALF]), high.eq(left * right[_HALF:].as_signed())]
                m.next = "ADD"
            with m.State("ADD"):
                m.d.comb += op.done.eq(1)
                m.next = "WIDEN"
        return m


class ScalarDivider(wiring.Component):
    """Takes 35 cycles: restoring division of the magnitudes, a bit a cycle, and then the sign.

    Overflow needs no special case, and division by zero only keeps its quotient's sign from changing.
    """

    def __init__(self) -> None:
        super().__init__({"execute": In(EXECUTION)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        op = self.execute
        divisor = Signal(32, reset_less=True)
        remainder = Signal(32, reset_less=True)
        quotient = Signal(32, reset_less=True)  # The dividend shifts out as the quotient shifts in.
        negate = Signal(reset_less=True)
        step = Signal(range(32))
        trial = Signal(signed(34))
        wants_quotient = is_one_of(op.word, "div divu")
        shifted = Cat(quotient[-1], remainder)
        m.d.comb += trial.eq(shifted - divisor)
        with m.FSM():
            with m.State("LOAD"), m.If(op.valid):
                rs1_negative, rs2_negative = (x[-1] & is_one_of(op.word, "div rem") for x in (op.rs1, op.rs2))
                m.d.sync += [
                    quotient.eq(Mux(rs1_negative, -op.rs1, op.rs1)),
                    divisor.eq(Mux(rs2_negative, -op.rs2, op.rs2)),
                    remainder.eq(0),
                    negate.eq(
                        Mux(wants_quotient, (rs1_negative ^ rs2_negative) & op.rs2.any(), rs1_negative)
                    ),
                ]
                m.next = "DIVIDE"
            with m.State("DIVIDE"):
                m.d.sync += [
                    remainder.eq(Mux(trial[-1], shifted, trial)),
                    quotient.eq(Cat(~trial[-1], quotient)),
                    step.eq(step + 1),
                ]
                with m.If(step.all()):
                    m.next = "SIGN"
            with m.State("SIGN"):
                magnitude = Mux(wants_quotient, quotient, remainder)
                m.d.sync += op.result.eq(Mux(negate, -magnitude, magnitude))
                m.next = "DONE"
            with m.State("DONE"):
                m.d.comb += op.done.eq(1)
                m.next = "LOAD"
        return m
