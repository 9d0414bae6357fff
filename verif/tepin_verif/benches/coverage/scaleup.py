"""The scale-up port's coverage (ETH-2 to ETH-8)."""

from functools import partial

from tepin_refmodel import mesh, scaleup
from tepin_refmodel.packet import Packet
from tepin_spec.config import MAX_CHIPS, ChipConfig
from tepin_spec.machine import Cause
from tepin_spec.packets import ETHERTYPE

from ..kit.ports import Fields
from ..kit.scaleup_checks import Arrived, Passed, Raised, Sent
from ..stimulus.packets import HEADER_BYTES, NETWORKS
from . import packets
from .group import Cross, Model, Point

_HIGH_SEQUENCE = 1024
_POWERS = [1 << bit for bit in range(1, MAX_CHIPS.bit_length())]
_FAULTS = ("tuser", "short", "long", "CRC", "sequence", "surplus response", "surplus request")


def model(config: ChipConfig) -> Model:
    return (
        *packets.model("sent"),
        *packets.model("passed"),
        Point("way", ("out", "in")),
        Point("sequence", ("0", "1", "over 255", f"{_HIGH_SEQUENCE} or more")),
        Point("peer", ("chip 0", f"chip {MAX_CHIPS - 1}", "each of the others")),
        *(Cross(f"way_x_{point}", ("way", point)) for point in ("sequence", "peer")),
        Point("full_window", sorted(chips for power in _POWERS for chips in {power // 2 + 1, power})),
        Point("window", ("a response passes a waiting request", "held by stored responses", "turns")),
        Point("store", NETWORKS),
        Point("level", ("full", "empties while the other is full")),
        Cross("store_x_level", ("store", "level")),
        Point("ignored", ("address", "EtherType", "runt", "13 bytes", "one chip", "tuser", "long")),
        Point("fault", _FAULTS),
        Point("two_faults", (f"sequence and {other}" for other in ("tuser", "CRC", *_FAULTS[-2:]))),
        Point("length", (HEADER_BYTES, *(scaleup.frame_bytes(config) + step for step in (-1, 1)))),
        Point("sequence_error", ("repeat", *(1 << bit for bit in range(16)))),
        Point("cause", ("LINK_CORRUPT", "LINK_LOST", "timeout")),
        Point("timeout", ("answered in the last cycle", "2^31 or more", "over 4096 passes", "1 passes")),
        Point("after_fault", ("a good frame", "another fault", "sends", "passes on an earlier packet")),
        Point("reset_while", ("a frame goes out", "a frame comes in", "places are held", "stored", "faulty")),
    )


class Collector(packets.Collector):
    def forget(self) -> None:
        self._peers: dict[str, set[int]] = {"out": set(), "in": set()}
        self._under_way: dict[str, bool] = {}
        self._last_sent = ""

    def watch(self) -> None:
        for name, port in (("a frame goes out", self.rig.mac_tx), ("a frame comes in", self.rig.mac_rx)):
            port.listeners.append(partial(self._beat, name))
        # Before the rig forgets its counts.
        self.wires.reset_hooks.insert(0, self._note_reset)

    def _beat(self, name: str, beat: Fields) -> None:
        self._under_way[name] = not beat["last"]

    def _note_reset(self) -> None:
        rig = self.rig
        state = {
            "places are held": rig.held,
            "stored": any(rig.stored.values()),
            "faulty": rig.receiver.fault,
        }
        self.sample(reset_while=[name for name, holds in (state | self._under_way).items() if holds])

    def write(self, seen: Sent | Arrived | Passed | Raised) -> None:
        if isinstance(seen, Sent):
            self._sent(seen.frame)
        elif isinstance(seen, Passed):
            self._passed(seen)
        elif isinstance(seen, Raised):
            self.note(cause="timeout" if seen.timed_out else Cause(seen.cause).name)
            if seen.timed_out and not 1 < self.rig.timeout <= 4096:
                self.note(timeout="1 passes" if self.rig.timeout == 1 else "over 4096 passes")
        elif isinstance(seen.verdict, Packet):
            self._stored(seen, seen.verdict)
        elif seen.verdict:
            self._faulted(seen)
        else:
            self._dropped(seen)

    def _note_frame(self, way: str, peer: int, frame: bytes) -> None:
        number = _sequence(frame)
        if number < 2 or number > 255:
            high = f"{_HIGH_SEQUENCE} or more" if number >= _HIGH_SEQUENCE else "over 255"
            self.note(way=way, sequence=number if number < 2 else high)
        self._peers[way].add(peer)
        if peer in (0, MAX_CHIPS - 1):
            self.note(way=way, peer=f"chip {peer}")
        if len(self._peers[way]) == MAX_CHIPS - 1:
            self.note(way=way, peer="each of the others")

    def _sent(self, frame: bytes) -> None:
        packet, rig = scaleup.packet_of(self.config, frame), self.rig
        self.note_packet("sent", packet)
        self._note_frame("out", packet.chip, frame)
        if rig.receiver.fault:
            self.note(after_fault="sends")
        waits = {network: bool(source.valid.value) for network, source in rig.from_mesh.items()}
        if rig.held == rig.window and waits["request"]:
            chips = rig.system.chips
            if 1 in (chips.bit_count(), (chips - 1).bit_count()):
                self.note(full_window=chips)
            if not packet.is_request:
                self.note(window="a response passes a waiting request")
            if rig.stored["response"]:
                self.note(window="held by stored responses")
        elif all(waits.values()) and self._last_sent != mesh.network(packet):
            self.note(window="turns")
        self._last_sent = mesh.network(packet)

    def _is_full(self, network: str) -> bool:
        return len(self.rig.stored[network]) == self.config.scale_up_packets // (1 + (network == "response"))

    def _passed(self, seen: Passed) -> None:
        self.note_packet("passed", seen.packet)
        if any(self._is_full(other) for other in NETWORKS if other != seen.network):
            self.note(store=seen.network, level="empties while the other is full")
        if self.rig.receiver.fault:
            self.note(after_fault="passes on an earlier packet")

    def _stored(self, seen: Arrived, packet: Packet) -> None:
        self._note_frame("in", packet.source_chip, seen.frame)
        if self._is_full(network := mesh.network(packet)):
            self.note(store=network, level="full")
        if not packet.is_request and seen.silence == self.rig.timeout:
            self.note(timeout="answered in the last cycle")
        if not packet.is_request and self.rig.timeout >> 31:
            self.note(timeout="2^31 or more")

    def _faults(self, seen: Arrived) -> list[str]:
        """All of ETH-6's conditions that a frame meets, in order."""
        frame, rig, size = seen.frame, self.rig, scaleup.frame_bytes(self.config)
        if len(frame) != size:
            return ["short" if len(frame) < size else "long"]
        packet = scaleup.packet_of(self.config, frame)
        met = {
            "tuser": seen.bad,
            "CRC": frame != scaleup.with_crc(frame),
            "sequence": self._sequence_error(frame),
            "surplus response": not (packet.is_request or rig.unanswered),
            "surplus request": packet.is_request and self._is_full("request"),
        }
        return [name for name, holds in met.items() if holds]

    def _sequence_error(self, frame: bytes) -> int:
        expected = self.rig.receiver.taken[scaleup.packet_of(self.config, frame).source_chip]
        return (_sequence(frame) - expected) % scaleup.SEQUENCE_MODULUS

    def _faulted(self, seen: Arrived) -> None:
        faults, size = self._faults(seen), scaleup.frame_bytes(self.config)
        if len(faults) == 1:
            self.note(fault=faults[0])
        elif len(faults) == 2 and "sequence" in faults:
            self.note(two_faults=f"sequence and {next(each for each in faults if each != 'sequence')}")
        if len(seen.frame) in (HEADER_BYTES, size - 1, size + 1):
            self.note(length=len(seen.frame))
        if faults == ["sequence"]:
            error = self._sequence_error(seen.frame)
            if error.bit_count() == 1 or error == scaleup.SEQUENCE_MODULUS - 1:
                self.note(sequence_error=error if error.bit_count() == 1 else "repeat")

    def _dropped(self, seen: Arrived) -> None:
        frame, system = seen.frame, self.rig.system
        if len(frame) < HEADER_BYTES:
            self.note(ignored="13 bytes" if len(frame) == HEADER_BYTES - 1 else "runt")
        elif frame[:6] != scaleup.mac_address(system.chip):
            long = len(frame) > scaleup.frame_bytes(self.config)
            self.note(ignored="tuser" if seen.bad else "long" if long else "address")
        elif int.from_bytes(frame[12:14], "big") != ETHERTYPE:
            self.note(ignored="EtherType")
        elif not system.last:
            self.note(ignored="one chip")
        else:
            self.note(after_fault="another fault" if self._faults(seen) else "a good frame")


def _sequence(frame: bytes) -> int:
    return int.from_bytes(frame[14:16], "little")
