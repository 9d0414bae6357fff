"""Turning commands and source lines into beats of operands."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tepin_spec.isa import VectorOp

from ..lib.select import mux_tree
from .beat import PATH_OPS, Path, beat_signature, ends_group, place_layout, receipt_layout
from .command import COMMAND, LINE_WORDS, SOURCES, Source, Walk
from .extremes import Extremes
from .lane import VectorLane
from .reader import source_lines
from .summation import PARTIALS, Summation


class Issuer(wiring.Component):
    """Issues a beat in each cycle in which its operands are there and its result has room.

    Each beat that will give results is announced on `receipts`, whose queue so reserves their room.
    `partials` are the sums that the columns from `column` on continue (spec: VU-3), and `absorbed` says
    that an earlier beat has been added to its own. It is `starved` while it lacks a line of a source.
    """

    def __init__(self, lanes: int) -> None:
        self._lanes = lanes
        super().__init__(
            {
                "commands": In(stream.Signature(COMMAND)),
                **{name: member.flip() for name, member in source_lines(lanes).items()},
                "column": Out(range(PARTIALS)),
                "partials": In(32).array(lanes),
                "absorbed": In(1),
                "beat": Out(beat_signature(lanes)),
                "receipts": Out(stream.Signature(receipt_layout(lanes))),
                "starved": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        walk = Walk(m, self.commands, self._lanes)
        place = Signal(place_layout(self._lanes))
        m.d.comb += [place[field].eq(getattr(walk, field)) for field, _ in place.shape()]
        m.d.comb += self.column.eq(walk.column)
        path = self._decode(m)
        sources = {name: Source.of(m, self.commands.p, name) for name in SOURCES}

        missing, failed = self._take_lines(m, walk.advance, place, sources)
        may_start = self._keep_order(m, walk.advance, path) & self._pace_sums(m, walk.advance, path, place)
        m.d.comb += [
            self.starved.eq(self.commands.valid & missing),
            walk.advance.eq(self.commands.valid & ~missing & may_start & self.receipts.ready),
        ]
        self._announce(m, walk.advance, path, place, failed)
        self._load_beat(m, walk.advance, path, place, sources)
        return m

    def _decode(self, m: Module) -> Any:
        path = Signal(Path)
        with m.Switch(self.commands.p.op):
            for taken, ops in PATH_OPS.items():
                with m.Case(*ops):
                    m.d.comb += path.eq(taken)
        return path

    def _take_lines(
        self, m: Module, issue: Value, place: Any, sources: dict[str, Source]
    ) -> tuple[Value, Value]:
        """Frees the lines that a beat uses up. Returns whether one is missing, and whether one failed."""
        missing, failed = [], []
        for name, source in sources.items():
            used_up = Mux(source.broadcast, place.ends_row, ends_group(place, self._lanes, LINE_WORDS))
            for index, line in enumerate(getattr(self, name)):
                needed = source.in_memory
                if index:
                    needed &= ~source.broadcast & (place.count > LINE_WORDS * index)
                m.d.comb += line.ready.eq(issue & needed & used_up)
                missing.append(needed & ~line.valid)
                failed.append(needed & line.p.error)
        return Cat(missing).any(), Cat(failed).any()

    def _keep_order(self, m: Module, issue: Value, path: Any) -> Value:
        """Whether a beat on `path` would finish after every earlier one."""
        leaves_lanes = VectorLane.LATENCY | {Path.EXTREME: Extremes.latency(self._lanes)}
        finishes = leaves_lanes | {Path.SUM: Summation.latency(self._lanes)}
        previous = Signal(Path)
        remaining = Signal(range(max(finishes.values())))
        with m.If(issue):
            m.d.sync += [
                previous.eq(path),
                remaining.eq(mux_tree(path, [finishes[taken] - 1 for taken in Path])),
            ]
        with m.Elif(remaining != 0):
            m.d.sync += remaining.eq(remaining - 1)
        return (path == previous) | (remaining < mux_tree(path, [leaves_lanes[taken] for taken in Path]))

    def _pace_sums(self, m: Module, issue: Value, path: Any, place: Any) -> Value:
        """Whether a beat's partial sums are up to date and, if it ends a row, the fold will be free."""
        beats = PARTIALS // self._lanes
        summing = issue & (path == Path.SUM)
        adding = Signal(range(max(beats, VectorLane.LATENCY[Path.SUM] + 1) + 1))
        folding = Signal(range(beats))
        m.d.sync += adding.eq(adding + summing - self.absorbed)
        with m.If(summing & place.ends_row):
            m.d.sync += folding.eq(beats - 1)
        with m.Elif(folding != 0):
            m.d.sync += folding.eq(folding - 1)
        stale = (place.column >= PARTIALS) & (adding >= beats)
        return (path != Path.SUM) | ~(stale | place.ends_row & (folding != 0))

    def _announce(self, m: Module, issue: Value, path: Any, place: Any, failed: Value) -> None:
        receipt = self.receipts.p
        failed_before = Signal()
        reduces = (path == Path.SUM) | (path == Path.EXTREME)
        m.d.comb += [
            self.receipts.valid.eq(issue & (place.ends_row | ~reduces)),
            receipt.place.eq(place),
            receipt.error.eq(failed_before | failed),
        ]
        with m.If(reduces):
            m.d.comb += [receipt.place.column.eq(0), receipt.place.count.eq(1)]
        with m.If(issue):
            m.d.sync += failed_before.eq(receipt.error & ~place.ends_command)

    def _load_beat(self, m: Module, issue: Value, path: Any, place: Any, sources: dict[str, Source]) -> None:
        command = self.commands.p
        control = {"op": command.op, "path": path, "format": command.d_format, "place": place}
        m.d.sync += self.beat.valid.eq(issue)
        for name, value in control.items():
            self._load(m, issue, getattr(self.beat, name), value, name)

        for lane in range(self._lanes):
            a, b, c = (self._element(name, source, place, lane) for name, source in sources.items())
            a = Mux(lane < place.count, Mux(command.op == VectorOp.VIOTA, place.column | lane, a), 0)
            b = Mux(path == Path.SUM, Mux(place.column >= PARTIALS, self.partials[lane], 0), b)
            for name, value in zip(SOURCES, (a, b, c), strict=True):
                self._load(m, issue, getattr(self.beat, name)[lane], value, f"{name}{lane}")

    def _load(self, m: Module, issue: Value, output: Signal, value: Value, name: str) -> None:
        register = Signal.like(output, reset_less=True, name=f"issued_{name}")
        m.d.comb += output.eq(register)
        with m.If(issue):
            m.d.sync += register.eq(value)

    def _element(self, name: str, source: Source, place: Any, lane: int) -> Value:
        """One lane's value of a source, widened (spec: TILE-2, NUM-4)."""
        lines = getattr(self, name)

        def read(line: int, index: int) -> Value:
            bits = lines[line].p.data
            return Mux(source.narrow, bits.word_select(index, 16).shift_left(16), bits.word_select(index, 32))

        line, first = divmod(lane, LINE_WORDS)
        candidates = [read(line, index) for index in range(first, LINE_WORDS, self._lanes)]
        own = mux_tree(place.column[exact_log2(self._lanes) :], candidates)
        return Mux(source.in_memory, Mux(source.broadcast, read(0, 0), own), source.address)
