"""The rest of a system, on the whole chip's MAC pins. Its frames are the reference's (ETH-2, ETH-3)."""

from collections import defaultdict
from functools import partial

from tepin_refmodel import scaleup
from tepin_refmodel.packet import Packet
from tepin_spec.config import ChipConfig
from tepin_spec.packets import MAC_BEAT_BYTES

from .base import Mismatch
from .peers import BEFORE_START, Peers
from .ports import Fields
from .wires import Wires

_EVERY_BYTE = (1 << MAC_BEAT_BYTES) - 1


class OtherChips:
    """`peers[s]` are those of slice `s`. A frame that none of them expects fails the test."""

    def __init__(self, wires: Wires, config: ChipConfig) -> None:
        self.wires, self.config = wires, config
        self.tx, self.rx = wires.sink("mac_tx_t", self._beat), wires.source("mac_rx_t")
        self.peers = [Peers(wires, self._send, lambda: self.progress) for _ in range(config.slices)]
        self._reset()
        wires.reset_hooks.append(self._reset)

    def _reset(self) -> None:
        self.progress = BEFORE_START
        """Visits that are due by then may come. The chip's pins do not show how far its slices are."""
        self.silent = False
        """If set, the other chips' frames are lost."""
        self._senders: dict[int, scaleup.Sender] = defaultdict(partial(scaleup.Sender, self.config))
        self._frame = b""

    def frame_of(self, packet: Packet) -> bytes:
        """The next frame of the packet's source."""
        return self._senders[packet.source_chip].send(packet)

    def deliver(self, frame: bytes, *, length: int | None = None, bad: bool = False) -> None:
        """`tkeep` ends the frame after `length` bytes, and `bad` is `tuser`."""
        length = length or len(frame)
        for start in range(0, length, MAC_BEAT_BYTES):
            last = start + MAC_BEAT_BYTES >= length
            data = int.from_bytes(frame[start : start + MAC_BEAT_BYTES], "little")
            keep = (1 << length - start) - 1 & _EVERY_BYTE
            self.rx.send({"data": data, "keep": keep, "last": last, "user": bad and last})

    def _send(self, packet: Packet) -> None:
        if not self.silent:
            self.deliver(self.frame_of(packet))

    def _beat(self, beat: Fields) -> None:
        self._frame += beat["data"].to_bytes(MAC_BEAT_BYTES, "little")
        if beat["keep"] != _EVERY_BYTE or beat["last"] != (
            len(self._frame) == scaleup.frame_bytes(self.config)
        ):
            raise Mismatch(f"cycle {self.wires.cycle}: a frame has the wrong tkeep or length (ETH-2, ETH-3)")
        if beat["last"]:
            frame, self._frame = self._frame, b""
            packet = scaleup.packet_of(self.config, frame)
            if frame != (expected := self.frame_of(packet)) or packet.source_slice >= len(self.peers):
                raise Mismatch(
                    f"cycle {self.wires.cycle}: the chip sent {frame.hex()}, and the reference frames that "
                    f"packet as {expected.hex()} (ETH-3)"
                )
            self.peers[packet.source_slice].hear(packet)
