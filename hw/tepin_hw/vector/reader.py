"""Fetching the sources."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tepin_spec.config import LINE_BYTES, ChipConfig
from tepin_spec.ports import read_port

from ..interfaces import members
from ..lib.queues import Fifo, RamFifo, Stage, fires
from ..lib.select import lowest_set, mux_tree
from .command import COMMAND, LINE_WORDS, SOURCES, Source, Walk, lines_per_beat

LINE = data.StructLayout({"data": 8 * LINE_BYTES, "error": 1})
# Requests that a port has on the way through the L1 even when every one hits.
_HITS_IN_FLIGHT = 16


def source_lines(lanes: int) -> dict[str, wiring.Member]:
    """For each source, a stream for each line of a beat, as the reader sees them."""
    return {name: Out(stream.Signature(LINE)).array(lines_per_beat(lanes)) for name in SOURCES}


class Reader(wiring.Component):
    """Requests each command's sources, far ahead of their use, and sorts the responses (spec: PORT-4).

    A row is read in pieces of a line for each 16 lanes. Line `i` of a piece comes out on `a[i]`, `b[i]` or
    `c[i]`, unless the row ends before it. A broadcast source gives only line 0, once for each row.
    With several ports, `b` has the upper half to itself.
    """

    def __init__(self, config: ChipConfig) -> None:
        self._config = config
        self._lines = lines_per_beat(config.vector_lanes)
        ports = [channel for port in range(config.vector_read_ports) for channel in read_port(f"read{port}")]
        commands = {"commands": In(stream.Signature(COMMAND))}
        super().__init__(commands | members(*ports) | source_lines(config.vector_lanes))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        walk = Walk(m, self.commands, LINE_WORDS * self._lines)
        sources = {name: Source.of(m, self.commands.p, name) for name in SOURCES}
        offsets = {name: self._row_offset(m, walk, name, source) for name, source in sources.items()}

        teams = [SOURCES] if self._config.vector_read_ports == 1 else [("a", "c"), ("b",)]
        finished: list[Value] = []
        for team in teams:
            for line in range(self._lines):
                port = f"read{len(finished)}"
                served = [(sources[name], offsets[name]) for name in team]
                tags = self._route(m, port, [getattr(self, name)[line] for name in team])
                finished.append(self._request(m, port, walk, line, served, tags))
        m.d.comb += walk.advance.eq(self.commands.valid & Cat(finished).all())
        return m

    def _row_offset(self, m: Module, walk: Walk, name: str, source: Source) -> Signal:
        offset = Signal(32, name=f"{name}_row_offset")
        with m.If(walk.advance & walk.ends_row):
            m.d.sync += offset.eq(Mux(walk.ends_command, 0, offset + source.stride))
        return offset

    def _request(
        self,
        m: Module,
        port: str,
        walk: Walk,
        line: int,
        served: list[tuple[Source, Signal]],
        tags: stream.Interface,
    ) -> Value:
        """Asks for one line of the piece from each served source in turn. Returns whether none is left."""
        output = getattr(self, f"{port}_req")
        m.submodules[f"{port}_request"] = request = Stage(output.p.shape())
        wiring.connect(m, request.output, wiring.flipped(output))

        skipped = LINE_WORDS * line
        starts_row = (walk.column == 0) if line == 0 else 0
        in_row = (walk.count > skipped) if line else 1
        wanted = Cat(source.in_memory & (~source.broadcast | starts_row) for source, _ in served)
        asking = Signal(name=f"{port}_asking")
        sent = Signal(len(served), name=f"{port}_sent")
        pending = Signal(len(served), name=f"{port}_pending")
        later = Signal(len(served), name=f"{port}_later")
        turn = Signal(range(len(served)), name=f"{port}_turn")
        m.d.comb += [
            pending.eq(wanted & ~sent),
            asking.eq(self.commands.valid & in_row & pending.any()),
            later.eq(pending & pending - 1),
            turn.eq(lowest_set(pending)),
            request.input.valid.eq(asking & tags.ready),
            tags.valid.eq(fires(request.input)),
            tags.payload.eq(turn),
        ]
        with m.If(walk.advance):
            m.d.sync += sent.eq(0)
        with m.Elif(fires(request.input)):
            m.d.sync += sent.eq(sent | pending ^ later)

        narrow = mux_tree(turn, [source.narrow for source, _ in served])
        broadcast = mux_tree(turn, [source.broadcast for source, _ in served])
        elements = Mux(
            broadcast, 1, Mux(walk.count >= skipped + LINE_WORDS, LINE_WORDS, walk.count - skipped)
        )
        column = walk.column | skipped
        m.d.comb += [
            request.input.p.address.eq(
                mux_tree(turn, [source.address for source, _ in served])
                + mux_tree(turn, [offset for _, offset in served])
                + Mux(narrow, column.shift_left(1), column.shift_left(2))
            ),
            request.input.p.size.eq(Mux(narrow, elements.shift_left(1), elements.shift_left(2))),
            request.input.p.stream.eq(mux_tree(turn, [source.stream for source, _ in served])),
        ]
        return ~asking | fires(request.input) & ~later.any()

    def _route(self, m: Module, port: str, outputs: list[stream.Interface]) -> stream.Interface:
        """Queues each response for its source. Returns the stream that names each request's source."""
        response = getattr(self, f"{port}_resp")
        depth = self._config.lines_in_flight + _HITS_IN_FLIGHT
        m.submodules[f"{port}_tags"] = tags = RamFifo(range(max(2, len(outputs))), depth)
        accepts = []
        for index, output in enumerate(outputs):
            m.submodules[f"{port}_queue{index}"] = queue = Fifo(LINE, 2)
            wiring.connect(m, queue.output, wiring.flipped(output))
            m.d.comb += [
                queue.input.valid.eq(response.valid & tags.output.valid & (tags.output.payload == index)),
                queue.input.p.data.eq(response.p.data),
                queue.input.p.error.eq(response.p.error),
            ]
            accepts.append(queue.input.ready)
        m.d.comb += [
            response.ready.eq(tags.output.valid & mux_tree(tags.output.payload, accepts)),
            tags.output.ready.eq(fires(response)),
        ]
        return tags.input
