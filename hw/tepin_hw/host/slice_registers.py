"""One slice's host registers: its status, its counters and its fuses (HOST-5 to HOST-7)."""

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tepin_spec.config import ChipConfig
from tepin_spec.host import SLICE_STRIDE, SliceRegister
from tepin_spec.machine import Activity
from tepin_spec.ports import channels

from ..interfaces import signature


def strobed(old: Value, data: Value, strobes: Value) -> Value:
    """`old` with the bytes of `data` that `strobes` selects (HOST-1)."""
    mask = Cat(strobe.replicate(8) for strobe in strobes)
    return (old & ~mask | data & mask)[: len(old)]


class SliceRegisters(wiring.Component):
    """`read_data` is the register at `read_offset` from the cycle after `read`, or 0 if there is none.

    `clear` zeroes the counters, and `write_fuse` writes `FUSE`.
    """

    def __init__(self, config: ChipConfig) -> None:
        self._config = config
        super().__init__(
            {
                "status": In(signature(channels("slice", config)["status"])),
                "fuse": Out(config.built_tensor_units),
                "clear": In(1),
                "read": In(1),
                "read_offset": In(range(SLICE_STRIDE)),
                "read_data": Out(32),
                "write_fuse": In(1),
                "write_data": In(32),
                "write_strobes": In(4),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        registers = {
            SliceRegister.STATE: self.status.state,
            SliceRegister.CAUSE: self.status.cause,
            SliceRegister.PC: self.status.pc,
            SliceRegister.ACTIVITY: self.status.activity,
            SliceRegister.FUSE: self._fuse(m),
            SliceRegister.RETIRED: self._counter(m, "retired", self.status.retired),
        }
        for activity in Activity:
            if activity != Activity.IDLE:
                name = f"{activity.name}_CYCLES"
                counter = self._counter(m, name.lower(), self.status.activity == activity)
                registers[SliceRegister[name]] = counter
        with m.If(self.read), m.Switch(self.read_offset):
            for offset, value in registers.items():
                with m.Case(offset):
                    m.d.sync += self.read_data.eq(value)
            with m.Default():
                m.d.sync += self.read_data.eq(0)
        return m

    def _counter(self, m: Module, name: str, event: Value) -> Signal:
        count = Signal(32, name=name)
        with m.If(self.clear):
            m.d.sync += count.eq(0)
        with m.Elif(event):
            m.d.sync += count.eq(count + 1)
        return count

    def _fuse(self, m: Module) -> Signal:
        spares = (1 << self._config.spare_tensor_units) - 1 << self._config.tensor_units
        fused = Signal(len(self.fuse), init=spares)
        written = strobed(fused, self.write_data, self.write_strobes)
        with m.If(self.write_fuse):
            with m.If(~written.all()):
                m.d.sync += fused.eq(written)
        m.d.comb += self.fuse.eq(fused)
        return fused
