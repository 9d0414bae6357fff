"""`K` and the four operand slots (TILE-1)."""

from amaranth import Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tepin_spec import isa
from tepin_spec.isa import Slot

from .decode import field, is_one_of
from .execution import EXECUTION

_PLAIN = {"address": Out(32), "stride": Out(32), "format": Out(3), "broadcast": Out(1), "stream": Out(1)}
_SCALED = wiring.Signature(_PLAIN | {"scale_address": Out(32), "scale_stride": Out(32)})

TILE_STATE = wiring.Signature(
    {
        "k": Out(32),
        "d": Out(_SCALED),
        "a": Out(_SCALED),
        "b": Out(_SCALED),
        "c": Out(wiring.Signature(_PLAIN)),
    }
)


class TileState(wiring.Component):
    """Executes `tset`, `tscale` and `tsetk` in one cycle. `clear` zeroes the state (ISA-2)."""

    def __init__(self) -> None:
        super().__init__({"execute": In(EXECUTION), "clear": In(1), "state": Out(TILE_STATE)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        op = self.execute
        m.d.comb += op.done.eq(1)
        self._set(m, is_one_of(op.word, "tsetk"), [(self.state.k, op.rs1)])
        for index in Slot:
            slot = getattr(self.state, index.name.lower())
            named = field(op.word, isa.SLOT) == index
            elements = [
                (slot.address, op.rs1),
                (slot.stride, op.rs2),
                (slot.format, field(op.word, isa.FORMAT)),
                (slot.broadcast, field(op.word, isa.BROADCAST)),
                (slot.stream, field(op.word, isa.STREAM)),
            ]
            self._set(m, named & is_one_of(op.word, "tset"), elements)
            if isa.SCALED_SLOT.admits(index):
                scales = [(slot.scale_address, op.rs1), (slot.scale_stride, op.rs2)]
                self._set(m, named & is_one_of(op.word, "tscale"), scales)
        return m

    def _set(self, m: Module, chosen: Value, updates: list[tuple[Signal, Value]]) -> None:
        with m.If(self.clear):
            m.d.sync += [register.eq(0) for register, _ in updates]
        with m.Elif(self.execute.valid), m.If(chosen):
            m.d.sync += [register.eq(value) for register, value in updates]
