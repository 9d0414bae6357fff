"""Chooses the operation that enters a bank in each cycle."""

from amaranth import Module, Signal
from amaranth.lib import enum, stream, wiring
from amaranth.lib.wiring import In, Out

from ..lib.queues import Fifo, fires
from .geometry import Geometry

_HINT_DEPTH = 4
# The cycles for which a hint gives way to accesses.
_PATIENCE = 7


class Operation(enum.Enum, shape=3):  # type: ignore[call-arg]
    NONE = 0
    ACCESS = 1
    HINT = 2
    SWEEP = 3
    FLUSH = 4


class Scheduler(wiring.Component):
    """Sweeps the sets after reset, then lets in accesses, and hints in the cycles that those leave.

    A flush (PORT-11) passes over the sets until a pass leaves no line behind, and discards hints.

    Members
    -------
    may_hint, roomy : a hint needs both, and a step of a flush needs `roomy`.
    operation, lookup : what enters the bank.
    flush : starts a flush, which ends only once the bank's writes are `all_acknowledged`.
    leftover : a cycle after a step of a flush, its set still has a line.
    busy : a sweep or a flush is under way.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        super().__init__(
            {
                "access": In(stream.Signature(geometry.lookup)),
                "hint": In(stream.Signature(geometry.lookup)),
                "may_hint": In(1),
                "roomy": In(1),
                "operation": Out(Operation),
                "lookup": Out(geometry.lookup),
                "flush": In(1),
                "leftover": In(1),
                "all_acknowledged": In(1),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.hints = hints = Fifo(self._geometry.lookup, _HINT_DEPTH)
        wiring.connect(m, wiring.flipped(self.hint), hints.input)
        cursor = Signal(self._geometry.set_bits)
        again = Signal()
        with m.If(self.leftover):
            m.d.sync += again.eq(1)

        with m.FSM() as fsm:
            with m.State("sweep"):
                m.d.comb += [self.operation.eq(Operation.SWEEP), self.lookup.set.eq(cursor)]
                m.d.sync += cursor.eq(cursor + 1)
                with m.If(cursor.all()):
                    m.next = "serve"
            with m.State("serve"):
                self._serve(m, hints.output)
                with m.If(self.flush):
                    m.next = "flush"
            with m.State("flush"):
                m.d.comb += [self.lookup.set.eq(cursor), hints.output.ready.eq(1)]
                with m.If(self.roomy):
                    m.d.comb += self.operation.eq(Operation.FLUSH)
                    m.d.sync += cursor.eq(cursor + 1)
                    with m.If(cursor.all()):
                        m.next = "end of pass"
            with m.State("end of pass"):
                m.d.sync += again.eq(0)
                m.next = "drain"
                with m.If(again | self.leftover):
                    m.next = "flush"
            with m.State("drain"):
                m.d.comb += hints.output.ready.eq(1)
                with m.If(self.all_acknowledged & ~hints.output.valid):
                    m.next = "serve"
        m.d.comb += self.busy.eq(~fsm.ongoing("serve"))
        return m

    def _serve(self, m: Module, hint: stream.Interface) -> None:
        waited = Signal(range(_PATIENCE + 1))
        hint_can_go = hint.valid & self.may_hint & self.roomy
        m.d.comb += self.access.ready.eq(~hint_can_go | (waited != _PATIENCE))
        with m.If(fires(self.access)):
            m.d.comb += [self.operation.eq(Operation.ACCESS), self.lookup.eq(self.access.payload)]
            m.d.sync += waited.eq(waited + hint_can_go)
        with m.Elif(hint_can_go):
            m.d.comb += [self.operation.eq(Operation.HINT), self.lookup.eq(hint.payload), hint.ready.eq(1)]
            m.d.sync += waited.eq(0)
