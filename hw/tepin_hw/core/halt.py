"""Executes `ecall` (ISA-3, PORT-11)."""

from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tepin_spec.config import ChipConfig
from tepin_spec.ports import channels

from ..interfaces import members
from .execution import EXECUTION


class HaltSequence(wiring.Component):
    """Waits until the core is `quiet`, joins the other slices, and has the L1 written back.

    `join` puts `HALT` in the empty window, where a mismatch traps as any other does (NET-5).
    """

    def __init__(self, config: ChipConfig) -> None:
        table = channels("core", config)
        own = {"execute": In(EXECUTION), "quiet": In(1), "flushing": Out(1), "join": Out(1)}
        super().__init__(members(table["flush_req"], table["flush_resp"]) | own)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        op = self.execute
        with m.FSM():
            with m.State("DRAIN"), m.If(op.valid & self.quiet):
                m.d.comb += self.join.eq(1)
                m.next = "JOIN"
            with m.State("JOIN"), m.If(op.valid & self.quiet):
                m.next = "REQUEST"
            with m.State("REQUEST"):
                m.d.comb += [self.flush_req.valid.eq(1), self.flushing.eq(1)]
                with m.If(self.flush_req.ready):
                    m.next = "FLUSH"
            with m.State("FLUSH"):
                m.d.comb += [self.flushing.eq(1), op.done.eq(self.flush_resp.valid)]
                with m.If(self.flush_resp.valid):
                    m.next = "DRAIN"
        return m
