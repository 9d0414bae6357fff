"""What the fixed-latency FP32 blocks have in common."""

from amaranth import Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out


class Fp32Pipeline(wiring.Component):
    """Takes operands with `valid`, and gives `result` with `result_valid` after `LATENCY` enabled cycles.

    Nothing moves while `enable` is low; left undriven, it is high. A stage's registers load only when
    it has work, so `result` holds until the next one.
    """

    LATENCY: int

    def __init__(self, operands: dict[str, wiring.Member]) -> None:
        control = {"enable": In(1, init=1), "valid": In(1), "result": Out(32), "result_valid": Out(1)}
        super().__init__(operands | control)

    def stage_enables(self, m: Module) -> list[Value]:
        """For each stage, whether its registers load in this cycle."""
        occupied = Signal(self.LATENCY)
        loads = Signal(self.LATENCY)
        arriving = occupied << 1 | self.valid
        with m.If(self.enable):
            m.d.sync += occupied.eq(arriving)
            m.d.comb += loads.eq(arriving)
        m.d.comb += self.result_valid.eq(occupied[-1])
        return list(loads)
