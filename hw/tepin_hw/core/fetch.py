"""The instruction cache and the fetch address (PORT-9, ISA-7)."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tepin_spec.config import LINE_BYTES, ChipConfig
from tepin_spec.machine import Cause
from tepin_spec.ports import read_port

from ..hierarchy import place
from ..interfaces import members
from ..lib.queues import fires
from ..lib.ram import Ram
from ..lib.select import mux_tree
from .execution import CAUSE_BITS

CACHE_LINES = 128
BURST_LINES = 4
"""A miss reads on to the end of its aligned block of this many lines, so it never leaves the HBM."""

_LINE_BITS = exact_log2(LINE_BYTES)  # The address bits within a line.
_INDEX_BITS = exact_log2(CACHE_LINES)
_TAG_BITS = 32 - _LINE_BITS - _INDEX_BITS

INSTRUCTIONS = wiring.Signature(
    {
        "valid": Out(1),
        "word": Out(32),
        "cause": Out(CAUSE_BITS),
        "ready": In(1),
        "jump": In(1),
        "target": In(32),
    }
)
"""Consecutive words, or why one could not be fetched. After `jump` they go on from `target`."""


class InstructionFetch(wiring.Component):
    """A direct-mapped cache that gives a word a cycle, from the cycle after a jump.

    `invalidate` empties it, and comes with a jump. It asks the L1 for lines only with `enable`, and is
    `idle` when every request is answered. A line whose read failed is kept as such, so that it traps only
    if it is executed (TRAP-2).
    """

    def __init__(self, config: ChipConfig) -> None:
        self._config = config
        own = {"instructions": Out(INSTRUCTIONS), "invalidate": In(1), "enable": In(1), "idle": Out(1)}
        super().__init__(members(*read_port("fetch")) | own)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        lines = place(m, "lines", Ram, depth=CACHE_LINES, width=8 * LINE_BYTES)
        tags = place(m, "tags", Ram, depth=CACHE_LINES, width=_TAG_BITS + 1)
        filled = Signal(CACHE_LINES)
        just_filled = Signal()
        pc = Signal(32)
        self._look_up(m, lines, tags, filled, just_filled, pc)
        self._refill(m, lines, tags, filled, just_filled, pc)
        return m

    def _look_up(
        self, m: Module, lines: Ram, tags: Ram, filled: Signal, just_filled: Signal, pc: Signal
    ) -> None:
        out = self.instructions
        next_pc = Signal(32)
        look = Signal()
        present = Signal()
        index = next_pc[_LINE_BITS:][:_INDEX_BITS]
        m.d.comb += [
            next_pc.eq(Mux(out.jump, out.target, Mux(fires(out), pc + 4, pc))),
            look.eq(out.jump | fires(out) | just_filled),
        ]
        for ram in (lines, tags):
            m.d.comb += [ram.read_enable.eq(look), ram.read_address.eq(index)]
        with m.If(look):
            m.d.sync += [pc.eq(next_pc), present.eq(filled.bit_select(index, 1) & ~self.invalidate)]

        words = [lines.read_data[at : at + 32] for at in range(0, 8 * LINE_BYTES, 32)]
        m.d.comb += out.word.eq(mux_tree(pc[2:_LINE_BITS], words))
        with m.If(pc[:2].any()):
            m.d.comb += [out.valid.eq(1), out.cause.eq(Cause.MISALIGNED)]
        with m.Elif(pc >= self._config.hbm_bytes):
            m.d.comb += [out.valid.eq(1), out.cause.eq(Cause.BAD_ADDRESS)]
        with m.Elif(present & (tags.read_data[:_TAG_BITS] == pc[-_TAG_BITS:])):
            m.d.comb += [out.valid.eq(1), out.cause.eq(Mux(tags.read_data[-1], Cause.BUS_ERROR, 0))]

    def _refill(
        self, m: Module, lines: Ram, tags: Ram, filled: Signal, just_filled: Signal, pc: Signal
    ) -> None:
        request, response = self.fetch_req, self.fetch_resp
        requested = Signal(32 - _LINE_BITS)
        awaited = Signal.like(requested)
        m.d.comb += [
            self.idle.eq(~request.valid & (awaited == requested)),
            request.p.address.eq(requested << _LINE_BITS),
            request.p.size.eq(LINE_BYTES),
            response.ready.eq(1),
            lines.write_data.eq(response.p.data),
            tags.write_data.eq(Cat(awaited[_INDEX_BITS:], response.p.error)),
        ]
        for ram in (lines, tags):
            m.d.comb += [ram.write_enable.eq(response.valid), ram.write_address.eq(awaited[:_INDEX_BITS])]

        missed = ~self.instructions.valid & ~self.instructions.jump & ~just_filled
        with m.If(missed & self.idle & self.enable):
            m.d.sync += [request.valid.eq(1), requested.eq(pc[_LINE_BITS:]), awaited.eq(pc[_LINE_BITS:])]
        with m.If(fires(request)):
            is_last = requested[: exact_log2(BURST_LINES)].all()
            m.d.sync += [request.valid.eq(~is_last & self.enable), requested.eq(requested + 1)]

        m.d.sync += just_filled.eq(response.valid)
        with m.If(self.invalidate):
            m.d.sync += filled.eq(0)
        with m.Elif(response.valid):
            m.d.sync += [filled.eq(filled | 1 << awaited[:_INDEX_BITS]), awaited.eq(awaited + 1)]
