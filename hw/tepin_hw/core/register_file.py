"""The 32 scalar registers."""

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..hierarchy import place
from ..lib.ram import Ram

_COUNT = 32


class RegisterFile(wiring.Component):
    """Two synchronous read ports and a write port.

    After `read`, `rs1` and `rs2` give the registers as they are at the end of that cycle, and hold while
    there is no other read. `clear` zeroes every register but one that is written with it (ISA-2): a bit
    for each register says whether it has been written since, so the memories need no sweep.
    """

    def __init__(self) -> None:
        super().__init__(
            {
                "clear": In(1),
                "read": In(1),
                "rs1_index": In(range(_COUNT)),
                "rs2_index": In(range(_COUNT)),
                "rs1": Out(32),
                "rs2": Out(32),
                "write": In(1),
                "write_index": In(range(_COUNT)),
                "write_data": In(32),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        writes = Signal()
        written = Signal(_COUNT)
        m.d.comb += writes.eq(self.write & (self.write_index != 0))
        with m.If(writes | self.clear):
            m.d.sync += written.eq(Mux(self.clear, 0, written) | writes << self.write_index)

        forwarded = Signal(32, reset_less=True)
        with m.If(self.read):
            m.d.sync += forwarded.eq(self.write_data)
        for name, index, value in (("rs1", self.rs1_index, self.rs1), ("rs2", self.rs2_index, self.rs2)):
            copy = place(m, f"{name}_copy", Ram, depth=_COUNT, width=32)
            is_forwarded = Signal(name=f"{name}_is_forwarded")
            is_written = Signal(name=f"{name}_is_written")
            with m.If(self.read):
                m.d.sync += [
                    is_forwarded.eq(writes & (self.write_index == index)),
                    is_written.eq(written.bit_select(index, 1)),
                ]
            m.d.comb += [
                copy.write_enable.eq(writes),
                copy.write_address.eq(self.write_index),
                copy.write_data.eq(self.write_data),
                copy.read_enable.eq(self.read),
                copy.read_address.eq(index),
                value.eq(Mux(is_forwarded, forwarded, Mux(is_written, copy.read_data, 0))),
            ]
        return m
