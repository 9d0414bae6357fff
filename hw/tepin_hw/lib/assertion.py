"""Assertions that a design can be generated without."""

from amaranth import Assert, ClockSignal, Elaboratable, Instance, Module, ResetSignal, Signal, Value
from amaranth.hdl import ValueLike

from ..hierarchy import Emitter


def require(m: Module, condition: ValueLike, message: str) -> None:
    """Stops a simulation at a clock edge, outside reset, at which `condition` is false.

    Inside `m.If` or a state, it applies only while that branch is taken.
    """
    assertion = _Assertion(message)
    m.submodules += assertion
    m.d.comb += assertion.violated.eq(~Value.cast(condition).bool())


class _Assertion(Elaboratable):
    def __init__(self, message: str) -> None:
        self._message = message
        self.violated = Signal()

    def elaborate(self, platform: object) -> Elaboratable:
        if not isinstance(platform, Emitter):
            m = Module()
            m.d.sync += Assert(~self.violated | ResetSignal(), self._message)
            return m
        if (checker := platform.assertion_module()) is None:
            return Module()
        ports = {"i_clk": ClockSignal(), "i_rst": ResetSignal(), "i_violated": self.violated}
        return Instance(checker, p_MESSAGE=self._message, **ports)
