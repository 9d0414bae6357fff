"""Puts each read's response where it belongs."""

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from tepin_spec.config import ChipConfig
from tepin_spec.ports import read_port

from ..interfaces import members
from ..lib.queues import fires
from .reads import ReadWalker, Region, read_layout
from .work import LINE_BITS, STEP_BUFFERS, TILE_BANKS, step_layout


def fill_signature(config: ChipConfig) -> wiring.Signature:
    """With `valid`, `data` answers `read`. Operands go to `buffer`, and D to the accumulators' `bank`."""
    return wiring.Signature(
        {
            "valid": Out(1),
            "read": Out(read_layout(config)),
            "nn": Out(1),
            "buffer": Out(range(STEP_BUFFERS)),
            "bank": Out(range(TILE_BANKS)),
            "data": Out(LINE_BITS),
        }
    )


class Loader(wiring.Component):
    """Takes the responses for each `requested` step, and passes it on as `loaded` with the last of them.

    A response waits in the L1 until there is room: `loaded.ready` means that a step's buffer is free, and
    `released` frees a bank of accumulators. `loaded.valid` is high only with `loaded.ready`. It is `busy`
    while it has a step.
    """

    def __init__(self, config: ChipConfig) -> None:
        self._config = config
        super().__init__(
            {
                "requested": In(stream.Signature(step_layout(config))),
                "loaded": Out(stream.Signature(step_layout(config))),
                "fill": Out(fill_signature(config)),
                "released": In(1),
                "busy": Out(1),
                **members(read_port("read")[1]),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.walker = walker = ReadWalker(self._config)
        wiring.connect(m, wiring.flipped(self.requested), walker.step)
        read = walker.read.p

        step = Signal(step_layout(self._config), reset_less=True)
        with m.If(fires(self.requested)):
            m.d.sync += step.eq(self.requested.p)

        undrained = Signal(range(STEP_BUFFERS + TILE_BANKS + 1))
        failed = Signal()
        fails = Signal()
        has_room = Signal()
        nothing = read.region == Region.NOTHING
        m.d.comb += [
            has_room.eq(Mux(read.region == Region.D, undrained < TILE_BANKS, self.loaded.ready)),
            walker.read.ready.eq(has_room & (self.read_resp.valid | nothing)),
            self.read_resp.ready.eq(has_room & walker.read.valid & ~nothing),
            self.fill.valid.eq(fires(self.read_resp)),
            self.fill.read.eq(read),
            self.fill.nn.eq(step.operation.nn),
            self.fill.data.eq(self.read_resp.p.data),
            fails.eq(failed | self.fill.valid & self.read_resp.p.error),
            self.loaded.valid.eq(fires(walker.read) & read.last),
            self.loaded.p.eq(step),
            self.loaded.p.error.eq(fails),
            self.busy.eq(walker.read.valid),
        ]

        ends_tile = self.loaded.valid & step.last
        m.d.sync += [
            failed.eq(fails & ~(self.loaded.valid & step.final)),
            undrained.eq(undrained + ends_tile - self.released),
            self.fill.buffer.eq(self.fill.buffer ^ self.loaded.valid),
            self.fill.bank.eq(self.fill.bank ^ ends_tile),
        ]
        return m
