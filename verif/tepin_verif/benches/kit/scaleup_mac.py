"""Puts cocotbext-eth's MAC in place of the bench's own drivers of the two AXI4-Streams (ETH-2)."""

import logging
from typing import ClassVar

import cocotb
from cocotbext.eth import EthMac, EthMacFrame
from cocotbext.eth.eth_mac import AxiStreamBus

from .ports import Monitor
from .scaleup import ScaleUpRig

_BITS_A_SECOND = 50 * 10**9


class _TransmitBus(AxiStreamBus):
    """`mac_tx` has no `tuser`."""

    _signals: ClassVar = ["tvalid", "tdata", "tkeep", "tlast"]


class MacRig(ScaleUpRig):
    """The other chips hear only what the MAC has put on the wire, with an FCS added and stripped."""

    def attach_mac(self) -> tuple[Monitor, Monitor]:
        dut = self.wires.dut
        for name in ("mac_tx", "mac_rx"):
            logging.getLogger(f"cocotb.{dut._name}.{name}").setLevel(logging.WARNING)
        self.mac = EthMac(
            tx_bus=_TransmitBus.from_prefix(dut, "mac_tx"),
            tx_clk=dut.clk,
            tx_rst=dut.rst,
            rx_bus=AxiStreamBus.from_prefix(dut, "mac_rx"),
            rx_clk=dut.clk,
            rx_rst=dut.rst,
            speed=_BITS_A_SECOND,
        )
        self.in_the_mac: list[bytes] = []
        cocotb.start_soon(self._carry())
        return self.wires.monitor("mac_rx_t"), self.wires.monitor("mac_tx_t")

    def transmitted(self, frame: bytes) -> None:
        self.in_the_mac.append(frame)

    def receive(self, frame: bytes, *, length: int | None = None, bad: bool = False, delay: int = 0) -> None:
        self.mac.rx.send_nowait(_over_the_wire(frame))
        self.arriving += 1

    def unfinished(self) -> str | None:
        return "the MAC" if self.in_the_mac else super().unfinished()

    async def _carry(self) -> None:
        while True:
            frame = _over_the_wire(bytes(await self.mac.tx.recv()))
            if frame != (sent := self.in_the_mac.pop(0)):
                self.wires.refuse(f"the MAC made {frame.hex()} of the frame {sent.hex()} (ETH-2)")
            super().transmitted(frame)


def _over_the_wire(frame: bytes) -> bytes:
    """One MAC pads the frame to Ethernet's least length and adds the FCS, which the other strips."""
    return bytes(EthMacFrame.from_payload(frame).get_payload())
