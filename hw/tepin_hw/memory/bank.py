"""One bank of the L1: its tags, its lines, and the decision that it takes for each operation."""

import operator
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, memory, stream, wiring
from amaranth.lib.wiring import In, Out

from ..hierarchy import place
from ..lib.assertion import require
from ..lib.ram import Ram
from ..lib.select import index_of, reduce_tree
from .directory import ARRIVALS, SET_STATE, SetTable, choose_victim, most_recent
from .geometry import LINE_BITS, OUTCOME, STORE, WAYS, Geometry
from .scheduler import Operation, Scheduler
from .traffic import Traffic


class Bank(wiring.Component):
    """Takes an operation a cycle: it reads the set's tags, then decides and reads or writes the line.

    A miss never waits here. It claims a way, queues the fetch and tells the port to come back, so a bank
    can have as many fills outstanding as it has lines.

    Members
    -------
    access, hint : lookups from the ports. A hint only starts a fill.
    cancel, store, outcome : belong to the access of the cycle before. A cancelled access acts as a hint.
    line : what an access read, a cycle after its outcome.
    fill : a line from HBM. No write access may be taken in the cycle before.
    filled : the set of the fill of the cycle before.
    fetches, evictions, acknowledge : see `Traffic`.
    may_hint, flush, busy : see `Scheduler`.
    """

    module_name = "l1_bank"

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        super().__init__(
            {
                "access": In(stream.Signature(geometry.lookup)),
                "hint": In(stream.Signature(geometry.lookup)),
                "cancel": In(1),
                "store": In(STORE),
                "outcome": Out(OUTCOME),
                "line": Out(LINE_BITS),
                "fill": In(stream.Signature(geometry.fill, always_ready=True)),
                "filled": Out(geometry.filled),
                "fetches": Out(stream.Signature(geometry.fetch)),
                "evictions": Out(stream.Signature(geometry.eviction)),
                "acknowledge": In(1),
                "may_hint": In(1),
                "flush": In(1),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        geometry = self._geometry
        m.submodules.scheduler = self._scheduler = Scheduler(geometry)
        m.submodules.traffic = self._traffic = Traffic(geometry)
        m.submodules.tags = self._tags = SetTable(data.ArrayLayout(geometry.tag_bits, WAYS), geometry.sets)
        m.submodules.states = self._states = SetTable(SET_STATE, geometry.sets)
        self._operation = Signal(Operation, name="operation")
        self._lookup = Signal(geometry.lookup, name="lookup", reset_less=True)
        self._way = Signal(WAYS, name="way")  # One-hot: the way that the operation works on.
        self._reads = Signal(name="reads")
        self._writes = Signal(name="writes")

        self._enter(m)
        self._decide(m, self._track_fills(m))
        self._move_line(m)
        return m

    def _enter(self, m: Module) -> None:
        scheduler, traffic = self._scheduler, self._traffic
        wiring.connect(m, wiring.flipped(self.access), scheduler.access)
        wiring.connect(m, wiring.flipped(self.hint), scheduler.hint)
        wiring.connect(m, traffic.fetches, wiring.flipped(self.fetches))
        wiring.connect(m, traffic.evictions, wiring.flipped(self.evictions))
        entering = Signal()
        m.d.comb += [
            scheduler.may_hint.eq(self.may_hint),
            scheduler.roomy.eq(traffic.roomy),
            scheduler.flush.eq(self.flush),
            scheduler.all_acknowledged.eq(traffic.all_acknowledged),
            self.busy.eq(scheduler.busy),
            traffic.acknowledge.eq(self.acknowledge),
            entering.eq(scheduler.operation != Operation.NONE),
        ]
        for table in (self._tags, self._states, traffic):
            m.d.comb += [table.look.eq(entering), table.set.eq(scheduler.lookup.set)]
        m.d.sync += self._operation.eq(scheduler.operation)
        with m.If(entering):
            m.d.sync += self._lookup.eq(scheduler.lookup)

    def _track_fills(self, m: Module) -> Any:
        """The current set's arrivals. They are flip-flops, so that a fill takes no cycle from lookups."""
        m.submodules.arrivals = arrivals = memory.Memory(shape=ARRIVALS, depth=self._geometry.sets, init=[])
        current = arrivals.read_port(domain="comb")
        before = arrivals.read_port(domain="comb")
        after = arrivals.write_port()
        frame = self.fill.p.frame
        m.d.comb += [current.addr.eq(self._lookup.set), before.addr.eq(frame.set)]
        m.d.sync += self.filled.eq(Cat(frame.set, self.fill.valid))
        with m.If(self.fill.valid):
            way = (1 << frame.way)[:WAYS]
            m.d.comb += [
                after.en.eq(1),
                after.addr.eq(frame.set),
                after.data.arrived.eq(before.data.arrived ^ way),
                after.data.failed.eq(_assign(before.data.failed, way, self.fill.p.failed)),
            ]
        with m.Else():
            m.d.comb += [after.en.eq(self._operation == Operation.SWEEP), after.addr.eq(self._lookup.set)]
        return current.data

    def _decide(self, m: Module, arrivals: Any) -> None:
        state, tags, lookup = self._states.record, self._tags.record, self._lookup
        filling = Signal(WAYS)
        hit = Signal(WAYS)
        m.d.comb += filling.eq(state.requested ^ arrivals.arrived)
        m.d.comb += hit.eq(state.valid & Cat(tag == lookup.tag for tag in tags))
        victim = choose_victim(m, state, filling)
        for index, tag in enumerate(tags):
            m.d.comb += self._tags.updated[index].eq(Mux(victim[index], lookup.tag, tag))

        with m.Switch(self._operation):
            with m.Case(Operation.ACCESS, Operation.HINT):
                # A line that was dirtied after a failed fill was written whole, and is good.
                self._look_up(m, hit, victim, filling, failed=arrivals.failed & ~state.dirty)
            with m.Case(Operation.SWEEP):
                m.d.comb += [self._states.update.eq(1), self._traffic.clear.eq(1)]
            with m.Case(Operation.FLUSH):
                self._flush_set(m, filling)

    def _look_up(self, m: Module, hit: Value, victim: Value, filling: Value, failed: Value) -> None:
        state, lookup, traffic, way = self._states.record, self._lookup, self._traffic, self._way
        is_access = Signal()
        present = Signal()
        must_evict = Signal()
        claims = Signal()
        done = Signal()
        wait = Signal()
        error = Signal()
        has_room = (traffic.can_evict | ~must_evict) & Mux(lookup.whole, is_access, traffic.can_fetch)
        m.d.comb += [
            is_access.eq((self._operation == Operation.ACCESS) & ~self.cancel),
            present.eq(hit.any()),
            way.eq(Mux(present, hit, victim)),
            must_evict.eq((victim & state.dirty).any()),
            claims.eq(~present & victim.any() & has_room),
            wait.eq((hit & filling).any() | (claims & ~lookup.whole)),
            done.eq(is_access & (present | claims) & ~wait),
            error.eq((hit & failed).any() & ~lookup.whole),
            self.outcome.eq(Cat(done, wait, error)),
            self._reads.eq(done & ~lookup.write),
            self._writes.eq(done & lookup.write & ~error),
            self._tags.update.eq(claims),
            self._states.update.eq(present | claims),
            traffic.fetch.valid.eq(claims & ~lookup.whole),
            traffic.evict.valid.eq(claims & must_evict),
        ]
        updated = self._states.updated
        m.d.comb += [
            updated.newer.eq(most_recent(state.newer, way)),
            updated.valid.eq(state.valid | way),
            updated.dirty.eq(_assign(state.dirty, way, self._writes | (hit & state.dirty).any())),
            updated.requested.eq(state.requested ^ Mux(traffic.fetch.valid, way, 0)),
            updated.held.eq(Mux(is_access, _assign(state.held, way, wait), state.held)),
            updated.streamed.eq(
                Mux(done | claims, _assign(state.streamed, way, done & lookup.stream), state.streamed)
            ),
            updated.spent.eq(_assign(state.spent, way, done & lookup.stream & lookup.to_end)),
        ]

    def _flush_set(self, m: Module, filling: Value) -> None:
        """Drops the clean lines and evicts one dirty line. Lines still on their way stay for a later pass."""
        state, updated = self._states.record, self._states.updated
        still_dirty = state.dirty & (state.dirty - 1)
        m.d.comb += [
            self._way.eq(state.dirty & -state.dirty),
            self._traffic.evict.valid.eq(state.dirty.any()),
            self._scheduler.leftover.eq((still_dirty | filling).any()),
            self._states.update.eq(1),
            updated.valid.eq(still_dirty | filling),
            updated.dirty.eq(still_dirty),
            updated.requested.eq(state.requested),
        ]

    def _move_line(self, m: Module) -> None:
        lookup, traffic, fill = self._lookup, self._traffic, self.fill
        lines = place(m, "lines", Ram, depth=self._geometry.sets * WAYS, width=LINE_BITS, granularity=8)
        way_index = Signal(range(WAYS))
        old_tags = [Mux(chosen, tag, 0) for chosen, tag in zip(self._way, self._tags.record, strict=True)]
        m.d.comb += [
            way_index.eq(index_of(self._way)),
            traffic.fetch.p.way.eq(way_index),
            traffic.fetch.p.set.eq(lookup.set),
            traffic.fetch.p.tag.eq(lookup.tag),
            traffic.evict.payload.eq(reduce_tree(operator.or_, old_tags)),
            lines.read_enable.eq(self._reads | traffic.evict.valid),
            lines.read_address.eq(Cat(way_index, lookup.set)),
            lines.write_enable.eq(Mux(fill.valid, -1, Mux(self._writes, self.store.mask, 0))),
            lines.write_address.eq(
                Mux(fill.valid, Cat(fill.p.frame.way, fill.p.frame.set), lines.read_address)
            ),
            lines.write_data.eq(Mux(fill.valid, fill.p.data, self.store.data)),
            traffic.line.eq(lines.read_data),
            self.line.eq(lines.read_data),
        ]
        require(m, ~(fill.valid & self._writes), "a fill and a write need the same memory port")


def _assign(bits: Value, way: Value, value: Value) -> Value:
    """`bits` with the bit of the one-hot `way` set to `value`."""
    return Mux(value, bits | way, bits & ~way)
