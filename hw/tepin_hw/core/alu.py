"""The single-cycle arithmetic of RV32I, and its branch conditions (ISA-1)."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from .decode import funct3, funct3_of, is_one_of


class Alu(wiring.Component):
    """Combinational. `result` is for an arithmetic `word` and `condition` for a branch."""

    def __init__(self) -> None:
        super().__init__(
            {
                "word": In(32),
                "alternate": In(1),
                "left": In(32),
                "right": In(32),
                "result": Out(32),
                "condition": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        left, right = self.left, self.right
        below = Signal()
        less = Signal()
        m.d.comb += [below.eq(left < right), less.eq(below ^ left[-1] ^ right[-1])]

        results = {
            "add": left + (right ^ self.alternate.replicate(32)) + self.alternate,
            "sll": left << right[:5],
            "slt": less,
            "sltu": below,
            "xor": left ^ right,
            "srl": Cat(left, left[-1] & self.alternate).as_signed() >> right[:5],
            "or": left | right,
            "and": left & right,
        }
        with m.Switch(funct3(self.word)):
            for name, value in results.items():
                with m.Case(funct3_of(name)):
                    m.d.comb += self.result.eq(value)

        ordered = Mux(is_one_of(self.word, "blt bge"), less, below)
        holds = Mux(is_one_of(self.word, "beq bne"), left == right, ordered)
        m.d.comb += self.condition.eq(holds ^ is_one_of(self.word, "bne bge bgeu"))
        return m
