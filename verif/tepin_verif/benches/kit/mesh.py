"""The bench around the mesh: a sender and a receiver at every end of both networks (GEN-13)."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from tepin_refmodel import mesh
from tepin_refmodel.packet import Packet

from ..stimulus.packets import NETWORKS, System
from . import base
from .mesh_routes import PORT, ends
from .packets import QUIET_CYCLES, Pacer, describe
from .ports import Fields

_SILENCE = 400
_CYCLES_PER_PACKET = 50


def channel(network: str, way: str, end: int) -> str:
    return f"port_{network}_{way}" if end == PORT else f"{network}_{way}{end}"


@dataclass(frozen=True)
class Crossing:
    """A packet that went in at an end, or came out at one."""

    way: str
    network: str
    end: int
    packet: Packet


class MeshRig:
    def __init__(self, context: base.Context) -> None:
        wires = context.wires
        places = [(network, end) for network in NETWORKS for end in ends(context.config)]
        self.senders = {place: wires.source(channel(place[0], "tx", place[1])) for place in places}
        self.receivers = {place: wires.sink(channel(place[0], "rx", place[1])) for place in places}
        self.pacer = Pacer(wires)
        self.system = System()
        self.owed: Counter[str] = Counter()
        """The packets that are queued or on their way, by the channel that they must come out on."""
        self._pins = wires.level("system")
        wires.reset_hooks.append(self._reset)

    def sender_of(self, packet: Packet) -> int:
        return packet.source_slice if packet.source_chip == self.system.chip else PORT

    def block(self, places: Iterable[tuple[str, int]] = ()) -> None:
        """These receivers refuse every packet, and all others take them."""
        blocked = set(places)
        for place, sink in self.receivers.items():
            sink.open = place not in blocked

    def _reset(self) -> None:
        self.owed.clear()
        self.block()
        self._pins.set(**vars(self.system))


class MeshDriver(base.Driver):
    """A transaction is a burst of packets, which all senders start on at once."""

    rig: MeshRig

    async def drive(self, transaction: System | list[Packet]) -> None:
        rig = self.rig
        if isinstance(transaction, System):
            await self.drain()
            rig.system = transaction
            await self.context.wires.reset()
            return
        for packet in transaction:
            rig.senders[mesh.network(packet), rig.sender_of(packet)].send(vars(packet))
            rig.owed[mesh.outlet(packet, rig.system.chip)] += 1

    async def deliver(self) -> None:
        """Waits until each receiver that is not blocked has all its packets."""
        owed = self.rig.owed
        names = [sink.name for sink in self.rig.receivers.values() if sink.open]
        await self.until(
            lambda: not any(map(owed.get, names)),
            _SILENCE + _CYCLES_PER_PACKET * owed.total(),
            lambda: next(f"{owed[name]} more packets on {name} (GEN-13)" for name in names if owed[name]),
            silence=_SILENCE,
        )

    async def drain(self) -> None:
        await self.deliver()
        await self.context.wires.wait(QUIET_CYCLES)


class MeshMonitor(base.Monitor):
    rig: MeshRig

    def connect_phase(self) -> None:
        for way, ports in (("tx", self.rig.senders), ("rx", self.rig.receivers)):
            for place, port in ports.items():
                port.listeners.append(partial(self._crossed, way, *place))

    def _crossed(self, way: str, network: str, end: int, fields: Fields) -> None:
        self.ap.write(Crossing(way, network, end, Packet(**fields)))


class MeshScoreboard(base.Scoreboard):
    """Keeps a queue for each sender and outlet, since only there is the order fixed."""

    rig: MeshRig

    def connect_phase(self) -> None:
        self._on_the_way: defaultdict[tuple[int, str], deque[Packet]] = defaultdict(deque)
        self.context.wires.reset_hooks.append(self._on_the_way.clear)

    def write(self, seen: Crossing) -> None:
        packet, rig = seen.packet, self.rig
        if seen.way == "tx":
            self._on_the_way[seen.end, mesh.outlet(packet, rig.system.chip)].append(packet)
            return
        outlet = channel(seen.network, "rx", seen.end)
        queue = self._on_the_way[rig.sender_of(packet), outlet]
        if not queue:
            self.fail(
                f"{outlet} gave a {describe(packet)}, but its sender has none on the way there (GEN-13)"
            )
        if packet != (expected := queue.popleft()):
            self.fail(f"{outlet} gave a {describe(packet)}, but next is the {describe(expected)} (GEN-13)")
        rig.owed[outlet] -= 1
        self.compared += 1
