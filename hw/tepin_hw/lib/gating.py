"""A unit's clock enable, and the gate that it drives (PORT-12)."""

from amaranth import ClockSignal, Module, ResetSignal, Signal
from amaranth.hdl import ValueLike
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..interfaces import IP
from .queues import fires

_OPEN_COMMAND_BITS = 16


def drive_gate(m: Module, unit: IP, *, busy: ValueLike = 0) -> None:
    """Enables the clock in reset, from each command's offer to its `done`, and while `busy`."""
    open_commands = Signal(_OPEN_COMMAND_BITS)
    with m.If(fires(unit.cmd) != unit.done.valid):
        m.d.sync += open_commands.eq(open_commands + fires(unit.cmd) - unit.done.valid)
    m.d.comb += unit.gate.enable.eq(ResetSignal() | unit.cmd.valid | open_commands.any() | busy)


class ClockGate(wiring.Component):
    """The place of an integrated clock gate. As generated it ignores `enable` and passes the clock on."""

    inline = True

    def __init__(self) -> None:
        super().__init__({"enable": In(1), "gated_clk": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.d.comb += self.gated_clk.eq(ClockSignal())
        return m
