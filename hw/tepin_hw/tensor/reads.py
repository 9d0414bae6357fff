"""The reads of a step, in order. One walker sends the requests, and its twin names the responses."""

from enum import IntEnum

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tepin_spec.config import LINE_BYTES, ChipConfig
from tepin_spec.isa import MX_BLOCK
from tepin_spec.ports import read_port

from ..interfaces import members
from ..lib.queues import fires
from ..lib.select import lowest_set
from .steps import SOURCE, SOURCES
from .work import LINE_BF16, MAX_DEPTH, Mode, by_mode, piece_outputs, row_pieces, step_layout


class Region(IntEnum):
    """What a read is for. A step with no elements ends in one `NOTHING`, which goes to no port."""

    D = 0
    A_SCALE = 1
    B_SCALE = 2
    A = 3
    B = 4
    NOTHING = 5


def read_layout(config: ChipConfig) -> data.StructLayout:
    """A read is one `piece` of one `run` of a region (TILE-4). `last` ends the step."""
    return data.StructLayout(
        {
            "run": range(max(config.tile_columns, LINE_BF16)),
            "piece": range(row_pieces(config)),
            "size": range(LINE_BYTES + 1),
            "region": Region,
            "ends_run": 1,
            "last": 1,
        }
    )


class ReadWalker(wiring.Component):
    """Offers a step's reads, one a cycle with no gap between regions or steps.

    In a cycle with `opens`, it takes up the region `upcoming` of the step on offer. It lets the step go
    as it opens the last region.
    """

    def __init__(self, config: ChipConfig) -> None:
        self._config = config
        super().__init__(
            {
                "step": In(stream.Signature(step_layout(config))),
                "read": Out(stream.Signature(read_layout(config))),
                "opens": Out(1),
                "upcoming": Out(Region),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        read = self.read.p
        region = Signal(Region, reset_less=True)
        run = Signal.like(read.run, reset_less=True)
        last_run = Signal.like(run, reset_less=True)
        piece = Signal.like(read.piece, reset_less=True)
        run_bytes = Signal(range(max(4 * self._config.tile_columns, MAX_DEPTH) + 1), reset_less=True)
        bytes_left = Signal.like(run_bytes, reset_less=True)
        last_region = Signal(reset_less=True)

        full_size = Signal.like(read.size)
        ends_run = Signal()
        ends_region = Signal()
        vacant = Signal()
        m.d.comb += [
            full_size.eq(Mux(region == Region.D, 4 * piece_outputs(self._config), LINE_BYTES)),
            ends_run.eq(bytes_left <= full_size),
            ends_region.eq(ends_run & (run == last_run)),
            vacant.eq(~self.read.valid | self.read.ready & ends_region),
            self.opens.eq(vacant & self.step.valid),
            read.region.eq(region),
            read.run.eq(run),
            read.piece.eq(piece),
            read.size.eq(Mux(ends_run, bytes_left, full_size)),
            read.ends_run.eq(ends_run),
            read.last.eq(ends_region & last_region),
        ]
        closes_step = self._choose_region(m)
        m.d.comb += self.step.ready.eq(vacant & closes_step)

        with m.If(vacant):
            m.d.sync += self.read.valid.eq(self.step.valid)
        with m.If(self.opens):
            m.d.sync += [region.eq(self.upcoming), last_region.eq(closes_step), run.eq(0), piece.eq(0)]
            with m.Switch(self.upcoming):
                for kind, (runs, size) in self._extents().items():
                    with m.Case(kind):
                        m.d.sync += [last_run.eq(runs - 1), run_bytes.eq(size), bytes_left.eq(size)]
        with m.Elif(fires(self.read)):
            with m.If(ends_run):
                m.d.sync += [run.eq(run + 1), piece.eq(0), bytes_left.eq(run_bytes)]
            with m.Else():
                m.d.sync += [piece.eq(piece + 1), bytes_left.eq(bytes_left - full_size)]
        return m

    def _choose_region(self, m: Module) -> Signal:
        """Drives `upcoming`, and returns whether it is the step's last region."""
        step = self.step.p
        visited = Signal(Region.B.value)
        pending = Signal.like(visited)
        empty = step.depth == 0
        scaled = step.operation.mode != Mode.BF16
        operands = Mux(empty, 0, Cat(scaled, scaled, 1))
        closes_step = Signal()
        m.d.comb += [
            pending.eq(Cat(step.first & step.operation.accumulate, operands) & ~visited),
            closes_step.eq(pending == 0),
            self.upcoming.eq(Mux(closes_step, Mux(empty, Region.NOTHING, Region.B), lowest_set(pending))),
        ]
        with m.If(self.opens):
            m.d.sync += visited.eq(Mux(closes_step, 0, visited | pending & -pending))
        return closes_step

    def _extents(self) -> dict[Region, tuple[Value | int, Value | int]]:
        """Each region's runs, and the bytes in a run."""
        step = self.step.p
        mode, nn, depth = step.operation.mode, step.operation.nn, step.depth
        blocks = (depth + (MX_BLOCK - 1)).shift_right(exact_log2(MX_BLOCK))
        doubled, halved = depth.shift_left(1), (depth + 1).shift_right(1)
        a_bytes = by_mode(mode, bf16=doubled, fp8=depth, mixed=depth, fp4=halved)
        b_bytes = by_mode(mode, bf16=doubled, fp8=depth, mixed=halved, fp4=halved)
        return {
            Region.D: (step.rows, step.columns.shift_left(2)),
            Region.A_SCALE: (blocks, step.rows),
            Region.B_SCALE: (blocks, step.columns),
            Region.A: (step.rows, a_bytes),
            Region.B: (Mux(nn, depth, step.columns), Mux(nn, step.columns.shift_left(1), b_bytes)),
            Region.NOTHING: (1, 0),
        }


class Requester(wiring.Component):
    """Sends a step's read requests as fast as the L1 takes them, whatever has been answered (PORT-4)."""

    def __init__(self, config: ChipConfig) -> None:
        self._config = config
        super().__init__(
            {
                "step": In(stream.Signature(step_layout(config))),
                **{name: In(SOURCE) for name in SOURCES},
                **members(read_port("read")[0]),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.walker = walker = ReadWalker(self._config)
        wiring.connect(m, wiring.flipped(self.step), walker.step)
        read = walker.read.p

        address = Signal(32, reset_less=True)
        run_address = Signal(32, reset_less=True)
        stride = Signal(32, reset_less=True)
        streams = Signal(reset_less=True)
        sources = {Region.D: (self.step.p.d_address, self.step.p.d_stride, 0)}
        for name in SOURCES:
            source = getattr(self, name)
            sources[Region[name.upper()]] = (source.address, source.stride, source.stream)

        with m.If(walker.opens), m.Switch(walker.upcoming):
            for region, (start, pitch, hint) in sources.items():
                with m.Case(region):
                    m.d.sync += [address.eq(start), run_address.eq(start), stride.eq(pitch), streams.eq(hint)]
        with m.Elif(fires(walker.read)):
            with m.If(read.ends_run):
                m.d.sync += [address.eq(run_address + stride), run_address.eq(run_address + stride)]
            with m.Else():
                m.d.sync += address.eq(address + read.size)

        nothing = read.region == Region.NOTHING
        m.d.comb += [
            self.read_req.valid.eq(walker.read.valid & ~nothing),
            self.read_req.p.address.eq(address),
            self.read_req.p.size.eq(read.size),
            self.read_req.p.stream.eq(streams),
            walker.read.ready.eq(self.read_req.ready | nothing),
        ]
        return m
