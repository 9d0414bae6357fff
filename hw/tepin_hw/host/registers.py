"""The host's view of the chip: start, status, the first trap and the counters (spec/host.md)."""

from dataclasses import replace
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.hdl import ValueLike
from amaranth.lib import wiring
from amaranth.utils import exact_log2

from tepin_spec.config import ChipConfig
from tepin_spec.host import (
    CHIP_ID,
    LINK_TIMEOUT_AT_RESET,
    SLICE_BASE,
    SLICE_STRIDE,
    Control,
    Register,
    SliceRegister,
    slice_address,
)
from tepin_spec.machine import Cause, State
from tepin_spec.ports import channels

from ..hierarchy import place
from ..interfaces import members
from ..lib.select import mux_tree, reduce_tree
from .axi_lite import AxiLiteSlave, host_channels
from .slice_registers import SliceRegisters, strobed

_OFFSET_BITS = exact_log2(SLICE_STRIDE)
_FIRST_PAGE = SLICE_BASE // SLICE_STRIDE


def _page(address: Value) -> Value:
    """Which block of `SLICE_STRIDE` bytes an address lies in."""
    return address[_OFFSET_BITS:]


class HostRegisters(wiring.Component):
    """The AXI4-Lite port and the `chip` pins on one side, and every slice's control on the other.

    Slice `i` has the members `slice{i}_start`, `slice{i}_control` and `slice{i}_status` (PORT-8). `system`
    goes to the whole chip, and `link` and `fault` join the scale-up port.
    """

    def __init__(self, config: ChipConfig) -> None:
        self._config = config
        table = channels("slice", config)
        per_slice = (
            replace(table[name].flipped(), name=f"slice{index}_{name}")
            for index in range(config.slices)
            for name in ("start", "control", "status")
        )
        scale_up = (channels("scaleup", config)[name].flipped() for name in ("system", "link", "fault"))
        super().__init__(
            members(*host_channels(config), channels("top", config)["chip"], *scale_up, *per_slice)
        )

    def port(self, name: str) -> Any:
        """The channel with a computed name."""
        return getattr(self, name)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.bus = bus = AxiLiteSlave(self._config)
        for channel in host_channels(self._config):
            wiring.connect(m, wiring.flipped(self.port(channel.name)), getattr(bus, channel.name))

        start = Signal()
        busy = Signal()
        registers: dict[Register, ValueLike] = {
            Register.ID: CHIP_ID,
            Register.SHAPE: self._shape(),
            Register.CONTROL: 0,
            Register.STATUS: Cat(busy, self.chip.done, self.chip.trap),
            **self._writes(m, bus.write, start, busy),
            **self._run(m, start, busy),
        }
        slices = []
        for index in range(self._config.slices):
            slices.append(self._slice(m, index, bus, start, busy))
            launch = self.port(f"slice{index}_start")
            m.d.comb += [
                launch.valid.eq(start),
                launch.p.entry.eq(registers[Register.ENTRY]),
                launch.p.argument.eq(registers[Register.ARGUMENT]),
            ]
        self._reads(m, bus.read, registers, slices)
        return m

    def _shape(self) -> int:
        config = self._config
        return config.groups | config.slices_per_group << 8 | config.built_tensor_units << 16

    def _in_slices(self, address: Value) -> Value:
        return (_page(address) >= _FIRST_PAGE) & (_page(address) < _FIRST_PAGE + self._config.slices)

    def _writes(self, m: Module, write: Any, start: Signal, busy: Signal) -> dict[Register, Signal]:
        """HOST-1, HOST-2."""
        writable = {
            Register.ENTRY: Signal(32, name="entry"),
            Register.ARGUMENT: Signal(32, name="argument"),
            Register.LINK_TIMEOUT: Signal(32, name="timeout", init=LINK_TIMEOUT_AT_RESET),
        }
        for address, register in writable.items():
            with m.If(write.valid & (write.address == address)):
                m.d.sync += register.eq(strobed(register, write.data, write.strobes))
        writable[Register.SYSTEM] = self._system(m, write, busy)
        is_fuse = self._in_slices(write.address) & (write.address[:_OFFSET_BITS] == SliceRegister.FUSE)
        asks_start = (
            (write.address == Register.CONTROL) & write.strobes[0] & (write.data & Control.START).any()
        )
        m.d.comb += [
            write.error.eq(~(is_fuse | write.address.matches(Register.CONTROL, *writable))),
            start.eq(write.valid & asks_start & ~busy & ~self.chip.trap),
            self.link.timeout.eq(writable[Register.LINK_TIMEOUT]),
        ]
        return writable

    def _system(self, m: Module, write: Any, busy: Signal) -> Signal:
        """HOST-8."""
        numbers = Signal(16)
        written = Signal.like(numbers, name="written_numbers")
        m.d.comb += [
            written.eq(strobed(numbers, write.data, write.strobes)),
            Cat(self.system.chip, self.system.last).eq(numbers),
        ]
        with m.If(write.valid & (write.address == Register.SYSTEM) & ~busy & (written[:8] <= written[8:])):
            m.d.sync += numbers.eq(written)
        return numbers

    def _run(self, m: Module, start: Signal, busy: Signal) -> dict[Register, Value]:
        """HOST-2 to HOST-4, and HOST-9."""
        statuses = [self.port(f"slice{index}_status") for index in range(self._config.slices)]
        cycles = Signal(64)
        trap_slice = Signal(8)
        trap_cause = Signal(4)
        trap_pc = Signal(32)
        reports = [
            (status.state == State.TRAPPED, index, status.cause, status.pc)
            for index, status in enumerate(statuses)
        ]
        trapped, *lowest = reduce_tree(_first_trapped, reports)
        with m.If(busy):
            m.d.sync += cycles.eq(cycles + 1)
        with m.If(start):
            m.d.sync += [busy.eq(1), self.chip.done.eq(0), cycles.eq(0)]
        with m.Elif(busy & trapped):
            m.d.sync += [busy.eq(0), self.chip.trap.eq(1)]
            for register, value in zip((trap_slice, trap_cause, trap_pc), lowest, strict=True):
                m.d.sync += register.eq(value)
        with m.Elif((self.fault.cause != Cause.NONE) & ~self.chip.trap):
            m.d.sync += [busy.eq(0), self.chip.trap.eq(1), trap_cause.eq(self.fault.cause)]
        with m.Elif(busy & Cat(status.state == State.HALTED for status in statuses).all()):
            m.d.sync += [busy.eq(0), self.chip.done.eq(1)]
        return {
            Register.TRAP_SLICE: trap_slice,
            Register.TRAP_CAUSE: trap_cause,
            Register.TRAP_PC: trap_pc,
            Register.CYCLES_LOW: cycles[:32],
            Register.CYCLES_HIGH: cycles[32:],
        }

    def _slice(self, m: Module, index: int, bus: AxiLiteSlave, start: Signal, busy: Signal) -> Signal:
        """Places one slice's registers, and returns what a read of them gave."""
        block = place(m, f"slice{index}", SliceRegisters, self._config)
        wiring.connect(m, wiring.flipped(self.port(f"slice{index}_status")), block.status)
        control = self.port(f"slice{index}_control")
        fuse_address = slice_address(index, SliceRegister.FUSE)
        m.d.comb += [
            control.stop.eq(self.chip.trap),
            control.fuse.eq(block.fuse),
            block.clear.eq(start),
            block.read.eq(bus.read.valid),
            block.read_offset.eq(bus.read.address),
            block.write_fuse.eq(bus.write.valid & (bus.write.address == fuse_address) & ~busy),
            block.write_data.eq(bus.write.data),
            block.write_strobes.eq(bus.write.strobes),
        ]
        return block.read_data

    def _reads(
        self, m: Module, read: Any, registers: dict[Register, ValueLike], slices: list[Signal]
    ) -> None:
        """HOST-1: every slice looks up the offset, and the answer is chosen in the next cycle."""
        chip_data = Signal(32)
        from_slice = Signal()
        slice_index = Signal(8)
        with m.If(read.valid):
            m.d.sync += [
                from_slice.eq(self._in_slices(read.address)),
                slice_index.eq(_page(read.address) - _FIRST_PAGE),
            ]
            with m.Switch(read.address):
                for address, value in registers.items():
                    with m.Case(address):
                        m.d.sync += [chip_data.eq(value), read.error.eq(0)]
                with m.Default():
                    exists = self._in_slices(read.address) & read.address[:_OFFSET_BITS].matches(
                        *SliceRegister
                    )
                    m.d.sync += [chip_data.eq(0), read.error.eq(~exists)]
        m.d.comb += read.data.eq(Mux(from_slice, mux_tree(slice_index, slices), chip_data))


def _first_trapped(low: tuple[Any, ...], high: tuple[Any, ...]) -> tuple[Any, ...]:
    """Of two (trapped, slice, cause, PC), the lower slice's if it has trapped."""
    return (low[0] | high[0], *(Mux(low[0], a, b) for a, b in zip(low[1:], high[1:], strict=True)))
