"""The bench around the scale-up port: the mesh on one side, and a MAC and the other chips on the other."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass

from tepin_refmodel import mesh, remote, scaleup
from tepin_refmodel.packet import Packet
from tepin_spec.host import LINK_TIMEOUT_AT_RESET
from tepin_spec.packets import MAC_BEAT_BYTES

from ..stimulus.packets import NETWORKS, System
from . import base
from .memory import SparseMemory
from .packets import QUIET_CYCLES, Pacer, describe
from .ports import Monitor, Source

_SILENCE = 400
_CYCLES_PER_FRAME = 100


@dataclass(frozen=True)
class Stray:
    """A frame that no chip counts: that of `packet`, with its next sequence number plus `ahead`, edited."""

    packet: Packet
    edit: Callable[[bytes], bytes] = bytes
    ahead: int = 0
    length: int | None = None
    """If set, `tkeep` ends the frame here, although the rest of its bytes are still on `tdata`."""
    bad: bool = False


class ScaleUpRig:
    def __init__(self, context: base.Context) -> None:
        self.config, self.wires = context.config, context.wires
        wires = self.wires
        self.from_mesh = {network: wires.source(f"{network}_rx") for network in NETWORKS}
        self.mac_rx, self.mac_tx = self.attach_mac()
        self.to_mesh = {network: wires.sink(f"{network}_tx") for network in NETWORKS}
        self.fault, self.link, self._system_pins = (wires.level(name) for name in ("fault", "link", "system"))
        self.pacer = Pacer(wires)
        self.system = System()
        self._far_memory = SparseMemory(noise=context.random.getrandbits(32))
        self.forget()
        wires.reset_hooks.append(self.forget)

    def attach_mac(self) -> tuple[Source | Monitor, Monitor]:
        return self.wires.source("mac_rx_t"), self.wires.sink("mac_tx_t")

    def forget(self) -> None:
        self._system_pins.set(**vars(self.system))
        self.set_timeout(LINK_TIMEOUT_AT_RESET)
        for sink in self.to_mesh.values():
            sink.open = True
        self.receiver = scaleup.Receiver(self.config, self.system.chip, self.system.chips)
        self.window = scaleup.window(self.config, self.system.chips)
        self.unsent: dict[str, deque[Packet]] = {network: deque() for network in NETWORKS}
        """The packets that the port has taken, until their frames end."""
        self.stored: dict[str, deque[Packet]] = {network: deque() for network in NETWORKS}
        """The packets whose frames have arrived, until they leave for the mesh."""
        self.held = self.unanswered = self.arriving = 0
        """The places taken in the window, the unanswered requests, and the frames on their way here."""
        self.withheld: list[Packet] | None = None
        """While it is a list, the other chips' responses gather in it."""
        self._sequences: Counter[int] = Counter()

    def set_timeout(self, cycles: int) -> None:
        self.timeout = cycles
        self.link.set(timeout=cycles)

    def frame_of(self, packet: Packet, ahead: int = 0) -> bytes:
        return scaleup.frame_of(self.config, packet, self._sequences[packet.source_chip] + ahead)

    def arrive(self, packet: Packet, delay: int = 0) -> None:
        """Another chip sends a packet here."""
        self.receive(self.frame_of(packet), delay=delay)
        self._sequences[packet.source_chip] += 1

    def receive(self, frame: bytes, *, length: int | None = None, bad: bool = False, delay: int = 0) -> None:
        """The MAC hands a frame over. `tuser` means nothing before the last beat, and so carries noise."""
        assert isinstance(self.mac_rx, Source)
        length, random = length or len(frame), self.wires.random
        frame += random.randbytes(MAC_BEAT_BYTES)
        for start in range(0, length, MAC_BEAT_BYTES):
            last = start + MAC_BEAT_BYTES >= length
            beat = {
                "data": int.from_bytes(frame[start : start + MAC_BEAT_BYTES], "little"),
                "keep": (1 << min(MAC_BEAT_BYTES, length - start)) - 1,
                "last": last,
                "user": bad if last else random.getrandbits(1),
            }
            self.mac_rx.send(beat, delay)
        self.arriving += 1

    def transmitted(self, frame: bytes) -> None:
        """A frame has left the port. If it holds a request, its chip answers."""
        if not (packet := scaleup.packet_of(self.config, frame)).is_request:
            return
        response = remote.serve(self._far_memory, packet)
        if self.wires.random.random() < 0.2:
            response = Packet(**vars(response) | {"data": 0, "error": 1})
        if self.withheld is None:
            self.arrive(response)
        else:
            self.withheld.append(response)

    def release(self) -> None:
        for response in self.withheld or ():
            self.arrive(response)
        self.withheld = None

    def unfinished(self) -> str | None:
        """What the port can still do without help from the test, if anything."""
        if self.arriving:
            return "the MAC"
        for network in NETWORKS:
            if self.unsent[network]:
                return f"the frame of the {describe(self.unsent[network][0])}"
            if self.stored[network] and self.to_mesh[network].open:
                return f"the {describe(self.stored[network][0])} on {network}_tx (ETH-5)"
            if not self.from_mesh[network].idle and (network == "response" or self.held < self.window):
                return f"{network}_rx_ready, with {self.held} of {self.window} places taken (ETH-4)"
        return None

    @property
    def idle(self) -> bool:
        return not (self.arriving or any(self.unsent.values()) or self.unfinished())


class ScaleUpDriver(base.Driver):
    """A packet comes from the mesh or from the MAC, by its source. No more arrive than the port stores."""

    rig: ScaleUpRig

    async def drive(self, transaction: System | Packet | Stray) -> None:
        rig = self.rig
        if isinstance(transaction, System):
            await self.drain()
            rig.system = transaction
            await self.context.wires.reset()
        elif isinstance(transaction, Stray):
            frame = transaction.edit(rig.frame_of(transaction.packet, transaction.ahead))
            rig.receive(frame, length=transaction.length, bad=transaction.bad)
        elif transaction.source_chip == rig.system.chip:
            rig.from_mesh[mesh.network(transaction)].send(vars(transaction))
        else:
            await self.wait(lambda: rig.arriving + len(rig.stored["request"]) < rig.config.scale_up_packets)
            rig.arrive(transaction)

    async def wait(self, condition: Callable[[], object]) -> None:
        rig = self.rig
        if condition():
            return
        queued = sum(source.backlog for source in rig.from_mesh.values()) + sum(map(len, rig.stored.values()))
        limit = _SILENCE + _CYCLES_PER_FRAME * (queued + rig.arriving)
        await self.until(condition, limit, lambda: rig.unfinished() or "the port", silence=_SILENCE)

    async def drain(self) -> None:
        await self.wait(lambda: self.rig.idle)
        await self.context.wires.wait(QUIET_CYCLES)
