"""The vector unit (spec: vector.md)."""

from amaranth import Cat, Module, Mux
from amaranth.lib import stream, wiring

from tepin_spec.config import ChipConfig

from ..hierarchy import place
from ..interfaces import IP
from ..lib.assertion import require
from ..lib.gating import drive_gate
from ..lib.queues import Fifo, RamFifo
from .beat import receipt_layout
from .command import SOURCES, CommandQueue
from .encoder import Encoder
from .extremes import Extremes
from .issuer import Issuer
from .lane import VectorLane
from .quantiser import mx_formats
from .reader import Reader
from .summation import Summation
from .writer import Writer

# Covers the slowest element-wise path, and the wait of a block's first beat for its scale, at full rate.
_BEATS_IN_FLIGHT = 16


class VectorUnit(IP):
    """Runs vector commands from memory to memory, an element for each lane and cycle (spec: VU-7).

        reader → issuer → lanes, summation, extremes → result queue → encoder → writer

    The reader, the issuer and the encoder each work on a command of their own. The arithmetic never
    stalls: a beat is issued only once the queue has room for its results.
    """

    def __init__(self, config: ChipConfig) -> None:
        super().__init__("vector", config)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        lanes = self.config.vector_lanes
        m.submodules.queue = queue = CommandQueue()
        m.submodules.reader = reader = Reader(self.config)
        m.submodules.issuer = issuer = Issuer(lanes)
        m.submodules.pending = pending = Fifo(receipt_layout(lanes), _BEATS_IN_FLIGHT)
        m.submodules.encoder = encoder = Encoder(self.config)
        m.submodules.writer = writer = Writer(self.config)

        wiring.connect(m, wiring.flipped(self.cmd), queue.command)
        wiring.connect(m, queue.reading, reader.commands)
        wiring.connect(m, queue.issuing, issuer.commands)
        wiring.connect(m, queue.writing, encoder.commands)
        for name in SOURCES:
            for output, line in zip(getattr(reader, name), getattr(issuer, name), strict=True):
                wiring.connect(m, output, line)
        wiring.connect(m, issuer.receipts, pending.input)
        wiring.connect(m, pending.output, encoder.receipts)
        self._compute(m, issuer, encoder.results, encoder.scales)
        wiring.connect(m, encoder.parcels, writer.parcels)
        m.d.comb += [
            into.eq(element) for into, element in zip(writer.elements, encoder.elements, strict=True)
        ]

        writes = (self.port(f"write{port}_req") for port in range(self.config.vector_write_ports))
        refused = Cat(request.valid & ~request.ready for request in writes).any()
        m.d.comb += self.unit.starved.eq(issuer.starved | refused)  # PORT-7
        drive_gate(m, self)
        for block in (reader, writer):
            for name in self.channels:
                if name in block.signature.members:
                    wiring.connect(m, wiring.flipped(self.port(name)), getattr(block, name))
        return m

    def _compute(
        self, m: Module, issuer: Issuer, results: stream.Interface, scales: stream.Interface
    ) -> None:
        """The arithmetic, from the issuer's beats to the queues of `results` and `scales`."""
        count, beat = self.config.vector_lanes, issuer.beat
        lanes = [place(m, f"lane{index}", VectorLane) for index in range(count)]
        m.submodules.summation = summation = Summation(count)
        m.submodules.extremes = extremes = Extremes(count, mx_formats(self.config))
        wiring.connect(m, beat, summation.beat, extremes.beat)
        m.d.comb += [summation.column.eq(issuer.column), issuer.absorbed.eq(summation.absorbed)]
        for index, lane in enumerate(lanes):
            m.d.comb += [
                *(getattr(lane, name).eq(getattr(beat, name)) for name in ("valid", "op", "path")),
                *(getattr(lane, name).eq(getattr(beat, name)[index]) for name in SOURCES),
                summation.sums[index].eq(lane.result),
                issuer.partials[index].eq(summation.partials[index]),
            ]

        m.submodules.result_queue = result_queue = RamFifo(32 * count, _BEATS_IN_FLIGHT)
        m.submodules.scale_queue = scale_queue = Fifo(len(extremes.scales), _BEATS_IN_FLIGHT)
        wiring.connect(m, result_queue.output, results)
        wiring.connect(m, scale_queue.output, scales)
        due = Cat(lanes[0].result_valid & ~summation.absorbed, summation.result_valid, extremes.result_valid)
        require(m, (due & due - 1) == 0, "two paths of the vector unit finished in one cycle")
        first = Mux(summation.result_valid, summation.result, lanes[0].result)
        first = Mux(extremes.result_valid, extremes.result, first)
        m.d.comb += [
            result_queue.input.valid.eq(due.any()),
            result_queue.input.payload.eq(Cat(first, *(lane.result for lane in lanes[1:]))),
            scale_queue.input.valid.eq(extremes.scales_valid),
            scale_queue.input.payload.eq(extremes.scales),
        ]
