"""Walks the lines of `prefetch` instructions while the core goes on (TILE-7, PORT-10)."""

from amaranth import Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tepin_spec.config import LINE_BYTES, ChipConfig
from tepin_spec.ports import channels

from ..interfaces import members
from ..lib.queues import Fifo, fires
from .execution import EXECUTION
from .tile_rules import DIMENSION_BITS
from .tile_state import TILE_STATE

QUEUE_DEPTH = 8
_LINE_BITS = exact_log2(LINE_BYTES)  # The address bits within a line.
_JOB = data.StructLayout(
    {"address": 32, "stride": 32, "rows": DIMENSION_BITS, "size": DIMENSION_BITS, "stream": 1}
)


class PrefetchWalker(wiring.Component):
    """Names a line a cycle while `enable` is high. The core waits only if `QUEUE_DEPTH` walks are queued."""

    def __init__(self, config: ChipConfig) -> None:
        self._config = config
        own = {"execute": In(EXECUTION), "state": In(TILE_STATE), "enable": In(1), "idle": Out(1)}
        super().__init__(members(channels("core", config)["prefetch"]) | own)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.jobs = jobs = Fifo(_JOB, QUEUE_DEPTH)
        op, slot, queued = self.execute, self.state.a, jobs.input.p
        m.d.comb += [
            jobs.input.valid.eq(op.valid & op.rs1[:DIMENSION_BITS].any() & op.rs2[:DIMENSION_BITS].any()),
            queued.address.eq(slot.address),
            queued.stride.eq(slot.stride),
            queued.rows.eq(op.rs1),
            queued.size.eq(op.rs2),
            queued.stream.eq(slot.stream),
            op.done.eq(jobs.input.ready),
        ]
        self._walk(m, jobs)
        return m

    def _walk(self, m: Module, jobs: Fifo) -> None:
        out, job = self.prefetch, jobs.output.p
        hbm_bytes = self._config.hbm_bytes
        line = Signal(32 - _LINE_BITS, reset_less=True)
        last_line = Signal(33 - _LINE_BITS, reset_less=True)
        stream = Signal(reset_less=True)
        rows_begun = Signal(DIMENSION_BITS)
        following_row = Signal(33, reset_less=True)
        row = Signal(33)
        row_goes_on = Signal()
        m.d.comb += [
            out.p.address.eq(line << _LINE_BITS),
            out.p.stream.eq(stream),
            row.eq(Mux(rows_begun == 0, job.address, following_row)),
            row_goes_on.eq(out.valid & (line != last_line) & (line != hbm_bytes // LINE_BYTES - 1)),
            self.idle.eq(~out.valid & ~jobs.output.valid),
        ]
        with m.If(fires(out)):
            m.d.sync += [out.valid.eq(row_goes_on & self.enable), line.eq(line + 1)]
        with m.If(jobs.output.valid & self.enable & (~out.valid | out.ready & ~row_goes_on)):
            # Addresses do not wrap, so the first row past the HBM ends the walk.
            is_last = (rows_begun + 1 == job.rows) | (row >= hbm_bytes)
            m.d.comb += jobs.output.ready.eq(is_last)
            m.d.sync += [
                out.valid.eq(row < hbm_bytes),
                stream.eq(job.stream),
                line.eq(row[_LINE_BITS:]),
                last_line.eq((row + job.size - 1)[_LINE_BITS:]),
                following_row.eq(row + job.stride),
                rows_begun.eq(Mux(is_last, 0, rows_begun + 1)),
            ]
