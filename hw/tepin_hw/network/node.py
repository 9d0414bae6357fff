"""A node of the collective network: a group's, or the root."""

from itertools import count

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import enum, stream, wiring
from amaranth.lib.wiring import In, Out

from tepin_spec.isa import Collective, Scope

from ..hierarchy import place
from ..lib.queues import fires, following
from ..lib.select import index_of, mux_tree, reduce_tree
from .combiner import FlitCombiner
from .link import HEADER, Fanout, FlitCounter, LinkBuffer, flits, has_payload, is_reduction

_RANK_BITS = 8


class _Phase(enum.Enum):
    MATCH = 0
    ANNOUNCE = 1
    REDUCE = 2
    COPY = 3
    DEAD = 4


class NetworkNode(wiring.Component):
    """Matches its children's headers and merges their payloads into one message (spec: NET-3, NET-4).

    The message goes back down if this node spans the scope. Otherwise it goes to the parent, to which the
    node looks like an endpoint, and the parent's answer is passed down. No child sends a header before it has
    the whole of the last answer (NET-8). So the node is empty once every child offers one, and it need count
    only the flits of its own message.

    Parameters:
        words: the words in a flit.
        children: the links below, `ups` and `downs`.
        span: the slices below each child.
        is_root: if not, there are the links `parent_up` and `parent_down`, and `first_slice` is the index
            of the first slice below.
    """

    def __init__(self, *, words: int, children: int, span: int, is_root: bool) -> None:
        self._words, self._children, self._span, self._is_root = words, children, span, is_root
        self.module_name = "network_root" if is_root else "network_group"
        link = flits(words)
        below = {"ups": In(link).array(children), "downs": Out(link).array(children)}
        above = {"first_slice": In(_RANK_BITS), "parent_up": Out(link), "parent_down": In(link)}
        super().__init__(below if is_root else below | above)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        phase = Signal(_Phase)
        header = Signal(HEADER, reset_less=True)
        mismatch = Signal(reset_less=True)
        source = Signal(range(self._children), reset_less=True)
        message = flits(self._words).create(path=("message",))

        answers = Signal()
        m.d.comb += answers.eq(mismatch | (header.scope == Scope.GROUP) | self._is_root)
        self._route(m, message, answers)
        reduced = self._reduce(m, phase == _Phase.REDUCE, header.operation == Collective.ALLREDUCE_MAX)
        finished = self._count(m, header, source, fires(message) & (phase != _Phase.ANNOUNCE))

        with m.Switch(phase):
            with m.Case(_Phase.MATCH):
                with m.If(Cat(up.valid for up in self.ups).all()):
                    first, *others = (up.payload[: HEADER.size] for up in self.ups)
                    m.d.comb += [up.ready.eq(1) for up in self.ups]
                    m.d.sync += [
                        header.eq(first),
                        mismatch.eq(Cat(other != first for other in others).any()),
                        phase.eq(_Phase.ANNOUNCE),
                    ]
            with m.Case(_Phase.ANNOUNCE):
                m.d.comb += message.valid.eq(1)
                with m.If(message.ready):
                    self._begin(m, phase, header, mismatch, source)
            with m.Case(_Phase.REDUCE):
                m.d.comb += [message.valid.eq(reduced.valid), reduced.ready.eq(message.ready)]
            with m.Case(_Phase.COPY):
                m.d.comb += message.valid.eq(mux_tree(source, [up.valid for up in self.ups]))
                m.d.comb += [up.ready.eq(message.ready & (source == at)) for at, up in enumerate(self.ups)]
        with m.If(finished):
            m.d.sync += phase.eq(_Phase.MATCH)

        announcement = Mux(answers, mismatch, header.as_value())
        copied = mux_tree(source, [up.payload for up in self.ups])
        merged = Mux(phase == _Phase.REDUCE, reduced.payload, copied)
        m.d.comb += message.payload.eq(Mux(phase == _Phase.ANNOUNCE, announcement, merged))
        return m

    def _begin(self, m: Module, phase: Signal, header: Signal, mismatch: Signal, source: Signal) -> None:
        """Chooses what follows the status or the header."""
        m.d.sync += source.eq(0)
        with m.If(mismatch):
            m.d.sync += phase.eq(_Phase.DEAD)
        with m.Elif(~has_payload(header)):
            m.d.sync += phase.eq(_Phase.MATCH)
        with m.Elif(is_reduction(header.operation)):
            m.d.sync += phase.eq(_Phase.REDUCE)
        with m.Elif(header.operation == Collective.ALLGATHER):
            m.d.sync += phase.eq(_Phase.COPY)
        with m.Else():
            holders = self._broadcast_holders(m, header)
            m.d.sync += [
                source.eq(index_of(holders)),
                phase.eq(Mux(holders.any(), _Phase.COPY, _Phase.MATCH)),
            ]

    def _broadcast_holders(self, m: Module, header: Signal) -> Signal:
        """A bit for each child, set if the broadcast's root is below it."""
        first_rank = 0 if self._is_root else Mux(header.scope == Scope.GROUP, 0, self.first_slice)
        offset = Signal(_RANK_BITS)
        holders = Signal(self._children)
        shares = (range(child * self._span, (child + 1) * self._span) for child in range(self._children))
        m.d.comb += [
            offset.eq(header.k - first_rank),
            holders.eq(Cat(offset.matches(*share) for share in shares)),
        ]
        return holders

    def _reduce(self, m: Module, active: Value, maximum: Value) -> stream.Interface:
        """The tree of NET-3. An odd child needs no delay line: its link holds until its partner comes."""
        names = (f"combiner{index}" for index in count())

        def combine(left: stream.Interface, right: stream.Interface) -> stream.Interface:
            combiner = place(m, next(names), FlitCombiner, self._words)
            m.d.comb += combiner.maximum.eq(maximum)
            wiring.connect(m, left, combiner.left)
            wiring.connect(m, right, combiner.right)
            return combiner.result

        leaves = [flits(self._words).create(path=(f"leaf{child}",)) for child in range(self._children)]
        for leaf, up in zip(leaves, self.ups, strict=True):
            m.d.comb += [leaf.valid.eq(up.valid & active), leaf.payload.eq(up.payload)]
            m.d.comb += up.ready.eq(leaf.ready & active)
        return reduce_tree(combine, leaves)

    def _count(self, m: Module, header: Signal, source: Signal, step: Value) -> Value:
        """Whether the message ends in this cycle. An all-gather takes `span` payloads from each child."""
        m.submodules.counter = counter = FlitCounter(self._words)
        m.d.comb += [counter.rows.eq(header.m), counter.columns.eq(header.n), counter.step.eq(step)]
        ends_payload = counter.step & counter.ends_payload
        gathers = header.operation == Collective.ALLGATHER
        member = Signal(range(self._span))
        ends_child = member == self._span - 1
        with m.If(ends_payload & gathers):
            m.d.sync += member.eq(following(member, self._span))
            with m.If(ends_child):
                m.d.sync += source.eq(following(source, self._children))
        return ends_payload & (~gathers | ends_child & (source == self._children - 1))

    def _route(self, m: Module, message: stream.Interface, answers: Value) -> None:
        """Sends the message down if this node `answers` it, and otherwise up."""
        m.submodules.fanout = fanout = Fanout(self._words, self._children)
        for output, down in zip(fanout.outputs, self.downs, strict=True):
            wiring.connect(m, output, wiring.flipped(down))
        if self._is_root:
            wiring.connect(m, message, fanout.input)
            return

        m.submodules.uplink = uplink = LinkBuffer(self._words)
        wiring.connect(m, uplink.output, wiring.flipped(self.parent_up))
        m.d.comb += [
            uplink.input.valid.eq(message.valid & ~answers),
            uplink.input.payload.eq(message.payload),
            fanout.input.valid.eq(message.valid & answers | self.parent_down.valid),
            fanout.input.payload.eq(Mux(self.parent_down.valid, self.parent_down.payload, message.payload)),
            message.ready.eq(Mux(answers, fanout.input.ready, uplink.input.ready)),
            self.parent_down.ready.eq(fanout.input.ready),
        ]
