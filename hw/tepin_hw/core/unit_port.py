"""The core's end of one unit's command and done channels (PORT-7)."""

from amaranth import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tepin_spec.config import ChipConfig
from tepin_spec.machine import Cause
from tepin_spec.ports import channels

from ..interfaces import members
from ..lib.assertion import require
from ..lib.queues import Fifo
from .command import COMMAND


class UnitPort(wiring.Component):
    """Offers a unit its commands, and remembers which entries they came from.

    While it is `free`, `claim` gives it the one-hot `entry`, whose `command` follows in the next cycle. It
    has at most `depth` entries, and is `idle` with none. `working` means that the unit itself has taken one.
    `finished`, `failed` and `mismatched` name an entry in the cycle of its `done`. A command that arrives
    without `enable` is never offered (TRAP-3).
    """

    inline = True

    def __init__(self, config: ChipConfig, ip: str, *, depth: int) -> None:
        self._depth = depth
        self.module_name = f"core_{ip}_port"
        table = channels(ip, config)
        entries = config.issue_window
        super().__init__(
            {
                **members(table["cmd"].flipped(), table["done"].flipped()),
                "enable": In(1),
                "claim": In(1),
                "entry": In(entries),
                "command": In(COMMAND),
                "free": Out(1),
                "idle": Out(1),
                "working": Out(1),
                "finished": Out(entries),
                "failed": Out(entries),
                "mismatched": Out(entries),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.entries = entries = Fifo(len(self.entry), self._depth)
        loading = Signal()
        held = Signal(self.cmd.p.shape(), reset_less=True)
        m.d.comb += [
            entries.input.valid.eq(self.claim),
            entries.input.payload.eq(self.entry),
            entries.output.ready.eq(self.done.valid),
            self.cmd.payload.eq(held),
            self.free.eq(entries.input.ready & ~loading & ~self.cmd.valid),
            self.idle.eq(~entries.output.valid),
            self.working.eq(entries.level != (loading | self.cmd.valid)),
        ]
        m.d.sync += loading.eq(self.claim)
        with m.If(loading):
            m.d.sync += self.cmd.valid.eq(self.enable)
            m.d.sync += [held[name].eq(self.command[name]) for name in held.shape().members]
        with m.Elif(self.cmd.ready):
            m.d.sync += self.cmd.valid.eq(0)

        with m.If(self.done.valid):
            require(m, self.working, "PORT-7: a unit is done with a command that it never took")
            with m.If(self.done.p.cause == Cause.NONE):
                m.d.comb += self.finished.eq(entries.output.payload)
            with m.Else():
                m.d.comb += self.failed.eq(entries.output.payload)
            with m.If(self.done.p.cause == Cause.COLLECTIVE_MISMATCH):
                m.d.comb += self.mismatched.eq(entries.output.payload)
        return m
