"""Turns AXI4-Lite transactions into single-cycle register accesses (HOST-1)."""

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tepin_spec.config import ChipConfig
from tepin_spec.ports import HOST_ADDRESS_BITS, Channel, channels

from ..interfaces import members
from ..lib.queues import fires

_OKAY = 0
_SLVERR = 2

WRITE = wiring.Signature(
    {"valid": Out(1), "address": Out(HOST_ADDRESS_BITS), "data": Out(32), "strobes": Out(4), "error": In(1)}
)
READ = wiring.Signature({"valid": Out(1), "address": Out(HOST_ADDRESS_BITS), "data": In(32), "error": In(1)})


def host_channels(config: ChipConfig) -> list[Channel]:
    """The five AXI4-Lite channels, seen from the chip."""
    return [channel for name, channel in channels("top", config).items() if name.startswith("host_")]


class AxiLiteSlave(wiring.Component):
    """Holds one write and one read. Every input is registered before anything looks at it.

    `write.valid` and `read.valid` last one cycle, and their addresses are aligned. `write.error` answers in
    that cycle; `read.data` and `read.error` answer in the next, and hold until the next read.
    """

    def __init__(self, config: ChipConfig) -> None:
        super().__init__(members(*host_channels(config)) | {"write": Out(WRITE), "read": Out(READ)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        self._write(m)
        self._read(m)
        return m

    def _write(self, m: Module) -> None:
        has_address = Signal()
        has_data = Signal()
        m.d.comb += [
            self.host_aw.ready.eq(~has_address),
            self.host_w.ready.eq(~has_data),
            self.write.valid.eq(has_address & has_data & ~self.host_b.valid),
        ]
        with m.If(fires(self.host_aw)):
            m.d.sync += [has_address.eq(1), self.write.address.eq(self.host_aw.p.addr[2:] << 2)]
        with m.If(fires(self.host_w)):
            m.d.sync += [
                has_data.eq(1),
                self.write.data.eq(self.host_w.p.data),
                self.write.strobes.eq(self.host_w.p.strb),
            ]
        with m.If(self.write.valid):
            m.d.sync += [
                has_address.eq(0),
                has_data.eq(0),
                self.host_b.valid.eq(1),
                self.host_b.p.resp.eq(Mux(self.write.error, _SLVERR, _OKAY)),
            ]
        with m.Elif(self.host_b.ready):
            m.d.sync += self.host_b.valid.eq(0)

    def _read(self, m: Module) -> None:
        m.d.comb += [
            self.host_ar.ready.eq(~self.read.valid & ~self.host_r.valid),
            self.host_r.p.data.eq(self.read.data),
            self.host_r.p.resp.eq(Mux(self.read.error, _SLVERR, _OKAY)),
        ]
        m.d.sync += self.read.valid.eq(fires(self.host_ar))
        with m.If(fires(self.host_ar)):
            m.d.sync += self.read.address.eq(self.host_ar.p.addr[2:] << 2)
        with m.If(self.read.valid):
            m.d.sync += self.host_r.valid.eq(1)
        with m.Elif(self.host_r.ready):
            m.d.sync += self.host_r.valid.eq(0)
