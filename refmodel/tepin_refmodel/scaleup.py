"""The scale-up port: frames, the window and faults (ETH-3 to ETH-6, ETH-8). It keeps no time, so no ETH-7."""

import zlib
from collections import Counter

from tepin_spec.config import ChipConfig
from tepin_spec.machine import Cause
from tepin_spec.packets import ETHERTYPE, MAC_PREFIX

from .packet import Packet

SEQUENCE_MODULUS = 1 << 16
_ETHERTYPE = ETHERTYPE.to_bytes(2, "big")


def mac_address(chip: int) -> bytes:
    """ETH-3."""
    return MAC_PREFIX + bytes([chip])


def frame_bytes(config: ChipConfig) -> int:
    """ETH-3."""
    return 96 if config.link_bytes_per_cycle == 64 else 64


def with_crc(frame: bytes) -> bytes:
    """ETH-3: the frame with the right CRC in bytes 28 to 31."""
    crc = zlib.crc32(frame[:28] + bytes(4) + frame[32:])
    return frame[:28] + crc.to_bytes(4, "little") + frame[32:]


def frame_of(config: ChipConfig, packet: Packet, sequence: int) -> bytes:
    """ETH-3: a packet's frame, when `sequence` frames have gone from its source to its chip before."""
    return with_crc(
        mac_address(packet.chip)
        + mac_address(packet.source_chip)
        + _ETHERTYPE
        + (sequence % SEQUENCE_MODULUS).to_bytes(2, "little")
        + bytes([packet.kind | packet.error << 7, packet.size, packet.slice, packet.source_slice])
        + packet.address.to_bytes(4, "little")
        + bytes(8)
        + packet.data.to_bytes(frame_bytes(config) - 32, "little")
    )


def packet_of(config: ChipConfig, frame: bytes) -> Packet:
    """ETH-3: the packet that a good frame carries."""
    return Packet(
        kind=frame[16] & 7,
        chip=frame[5],
        slice=frame[18],
        source_chip=frame[11],
        source_slice=frame[19],
        address=int.from_bytes(frame[20:24], "little"),
        size=frame[17],
        data=int.from_bytes(frame[32 : 32 + config.link_bytes_per_cycle], "little"),
        error=frame[16] >> 7,
    )


def window(config: ChipConfig, chips: int) -> int:
    """ETH-4: how many requests may hold a place at once."""
    power = 1
    while power < chips:
        power *= 2
    return config.scale_up_packets // power


class Sender:
    """A port's sending half, from reset."""

    def __init__(self, config: ChipConfig) -> None:
        self.config = config
        self.sent: Counter[int] = Counter()

    def send(self, packet: Packet) -> bytes:
        """ETH-3: the next frame. Requests and responses to one chip share a sequence."""
        frame = frame_of(self.config, packet, self.sent[packet.chip])
        self.sent[packet.chip] += 1
        return frame


class Receiver:
    """A port's receiving half, from reset. `fault` is `fault_cause` (ETH-8)."""

    def __init__(self, config: ChipConfig, chip: int, chips: int) -> None:
        self.config = config
        self.chip = chip
        self.chips = chips
        self.taken: Counter[int] = Counter()
        self.fault = Cause.NONE

    def receive(
        self, frame: bytes, *, bad: bool = False, unanswered: int = 0, waiting: int = 0
    ) -> Packet | Cause | None:
        """The packet to pass on, the first fault's cause, or None for a frame that is ignored or dropped.

        `bad` is `tuser` on the last beat. Timing decides the other two, so the caller counts them: the port's
        own requests that are `unanswered`, and those of other chips that are `waiting` in it.
        """
        if self.fault or self._ignores(frame):
            return None
        self.fault = self._check(frame, bad, unanswered, waiting)
        if self.fault:
            return self.fault
        packet = packet_of(self.config, frame)
        self.taken[packet.source_chip] += 1
        return packet

    def _ignores(self, frame: bytes) -> bool:
        """ETH-6. A frame of under 14 bytes has no EtherType."""
        return self.chips == 1 or frame[:6] != mac_address(self.chip) or frame[12:14] != _ETHERTYPE

    def _check(self, frame: bytes, bad: bool, unanswered: int, waiting: int) -> Cause:
        """ETH-6's table, in order."""
        if bad or len(frame) != frame_bytes(self.config) or frame != with_crc(frame):
            return Cause.LINK_CORRUPT
        packet = packet_of(self.config, frame)
        if int.from_bytes(frame[14:16], "little") != self.taken[packet.source_chip] % SEQUENCE_MODULUS:
            return Cause.LINK_LOST
        if not packet.is_request and unanswered == 0:
            return Cause.LINK_CORRUPT
        if packet.is_request and waiting >= self.config.scale_up_packets:
            return Cause.LINK_CORRUPT
        return Cause.NONE
