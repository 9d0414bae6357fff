"""The tensor unit's blocks, joined."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring

from tepin_spec.config import ChipConfig

from ..hierarchy import place
from ..interfaces import IP
from ..lib.gating import drive_gate
from ..lib.queues import Fifo, RamFifo, fires
from .accumulators import Accumulators
from .columns import ColumnStore
from .drain import Drain
from .lane import TensorLane
from .loader import Loader
from .reads import Requester
from .rows import RowStore
from .sequencer import Sequencer
from .stages import OPERAND_LATENCY
from .steps import SOURCES, StepWalker
from .work import STEP_BUFFERS, TILE_BANKS, step_layout


class TensorUnit(IP):
    """An output-stationary matrix multiplier (spec: TU-1 to TU-8).

    Steps flow from the walker through the loader and the sequencer, and tiles on to the drain. Each block
    goes at its own pace, across the ends of tiles and commands. The requester runs ahead of the loader by
    as many reads as the L1 will queue, and a new command is taken as the last one's requests end.
    """

    def __init__(self, config: ChipConfig) -> None:
        super().__init__("tensor", config)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, step = self.config, step_layout(self.config)
        m.submodules.loader = loader = Loader(config)
        m.submodules.loaded = loaded = Fifo(step, STEP_BUFFERS)
        m.submodules.sequencer = sequencer = Sequencer(config)
        m.submodules.rows = rows = RowStore(config)
        m.submodules.columns = columns = ColumnStore(config)
        m.submodules.accumulators = accumulators = Accumulators(
            config, latency=OPERAND_LATENCY + TensorLane.ADDEND_LATENCY
        )
        m.submodules.tiles = tiles = Fifo(step, TILE_BANKS)
        m.submodules.drain = drain = Drain(config)

        wiring.connect(m, self._request(m).output, loader.requested)
        wiring.connect(m, wiring.flipped(self.read_resp), loader.read_resp)
        wiring.connect(m, loader.fill, rows.fill, columns.fill, accumulators.fill)
        wiring.connect(m, loader.loaded, loaded.input)
        wiring.connect(m, loaded.output, sequencer.step)
        wiring.connect(m, sequencer.beat, rows.beat)
        wiring.connect(m, sequencer.beat, columns.beat)
        wiring.connect(m, sequencer.tile, tiles.input)
        wiring.connect(m, tiles.output, drain.tile)
        wiring.connect(m, drain.accumulators, accumulators.drain)
        for name in ("write_req", "write_resp", "done"):
            wiring.connect(m, wiring.flipped(self.port(name)), getattr(drain, name))
        m.d.comb += [
            accumulators.update.eq(sequencer.update),
            drain.settled.eq(accumulators.settled),
            loader.released.eq(fires(drain.tile)),
            # The lanes wait for operands, or for writes to free a bank.
            self.unit.starved.eq(Mux(loaded.output.valid, ~tiles.input.ready, loader.busy)),
        ]
        self._place_lanes(m, rows, columns, accumulators)
        drive_gate(m, self)
        return m

    def _request(self, m: Module) -> RamFifo:
        """Walks commands and sends their reads. Returns the queue of steps whose reads have begun."""
        config = self.config
        m.submodules.walker = walker = StepWalker(config)
        m.submodules.requester = requester = Requester(config)
        # Enough steps to keep the L1's fills busy, even if tiles are a quarter of their full width.
        depth = max(16, 4 * config.lines_in_flight // config.tile_columns)
        m.submodules.requested = requested = RamFifo(step_layout(config), depth)

        wiring.connect(m, wiring.flipped(self.cmd), walker.command)
        wiring.connect(m, wiring.flipped(self.read_req), requester.read_req)
        for name in SOURCES:
            wiring.connect(m, getattr(walker, name), getattr(requester, name))

        # The loader learns of a step first, so no response waits for a later request (PORT-4).
        announced = Signal()
        m.d.comb += [
            requested.input.valid.eq(walker.step.valid & ~announced),
            requested.input.p.eq(walker.step.p),
            requester.step.valid.eq(walker.step.valid & (announced | requested.input.ready)),
            requester.step.p.eq(walker.step.p),
            walker.step.ready.eq(fires(requester.step)),
        ]
        m.d.sync += announced.eq(requester.step.valid & ~requester.step.ready)
        return requested

    def _place_lanes(
        self, m: Module, rows: RowStore, columns: ColumnStore, accumulators: Accumulators
    ) -> None:
        lanes = [
            place(m, f"lane{index}", TensorLane, e5m2=self.config.e5m2)
            for index in range(self.config.tensor_lanes)
        ]
        wiring.connect(m, rows.row, *(lane.row for lane in lanes))
        m.d.comb += accumulators.results.eq(Cat(lane.result for lane in lanes))
        for index, lane in enumerate(lanes):
            m.d.comb += lane.accumulator.eq(accumulators.current.word_select(index, 32))
            for port, word in zip(lane.column, columns.columns[index], strict=True):
                m.d.comb += port.eq(word)
            for port, scales in zip(lane.scales, columns.scales, strict=True):
                m.d.comb += port.eq(scales.word_select(index, 8))
