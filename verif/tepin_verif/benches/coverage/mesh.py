"""The mesh's coverage (GEN-13, GEN-14)."""

from collections import Counter
from functools import cache
from itertools import pairwise, permutations

from tepin_spec.config import MAX_CHIPS, ChipConfig

from ..kit.mesh import Crossing
from ..kit.mesh_routes import PORT, ends, route
from ..stimulus.packets import NETWORKS
from . import packets
from .group import Cross, Model, Point

_JAMMED_CYCLES = 24
_CHIP_BITS = (MAX_CHIPS - 1).bit_length()


def model(config: ChipConfig) -> Model:
    pairs = list(permutations(ends(config), 2))
    several = config.slices > 1
    return (
        *packets.model("packet"),
        Point("network", NETWORKS),
        Point("path", (_path(config, *pair) for pair in pairs)),
        Point("turn", (turn for pair in pairs for turn in _turns(config, *pair))),
        Point("chip", ("first", "last", "between", *["alone"] * several)),
        Point("other_chip", (f"differs in bit {bit}" for bit in range(_CHIP_BITS))),
        Point("competition", ("to a slice", "to the port") * several),
        Point("jam", ("on the other network", "at the port, which sends", "at a slice")),
        Point("reset_while", ("packets move", "a sender is refused")),
        *(
            Cross(f"network_x_{point}", ("network", point))
            for point in ("path", "turn", "other_chip", "jam", *["competition"] * several)
        ),
    )


def _path(config: ChipConfig, sender: int, receiver: int) -> str:
    if PORT in (sender, receiver):
        return "from the port" if sender == PORT else "to the port"
    same = sender // config.slices_per_group == receiver // config.slices_per_group
    return "within a group" if same else "to a later group" if sender < receiver else "to an earlier group"


@cache
def _turns(config: ChipConfig, sender: int, receiver: int) -> tuple[str, ...]:
    return tuple(f"{a.way} then {b.way}" for a, b in pairwise(route(config, sender, receiver)))


class Collector(packets.Collector):
    def forget(self) -> None:
        self._on_the_way: Counter[tuple[str, int, int]] = Counter()
        self._last_sender: dict[tuple[str, int], int] = {}

    def interrupted(self) -> None:
        if self._on_the_way.total():
            self.sample(reset_while="packets move")
        if any(source.seen.last_stall == self.wires.cycle for source in self.rig.senders.values()):
            self.sample(reset_while="a sender is refused")

    def write(self, seen: Crossing) -> None:
        packet, system, network = seen.packet, self.rig.system, seen.network
        if seen.way == "tx":
            self._on_the_way[network, seen.end, packet.slice if packet.chip == system.chip else PORT] += 1
            return
        sender, receiver = self.rig.sender_of(packet), seen.end
        self._on_the_way[network, sender, receiver] -= 1
        self.note_packet("packet", packet)
        self.note(network=network, path=_path(self.config, sender, receiver))
        for turn in _turns(self.config, sender, receiver):
            self.note(network=network, turn=turn)
        place = "first" if system.chip == 0 else "last" if system.chip == system.last else "between"
        self.note(chip=place if system.last else "alone")
        if (difference := packet.chip ^ system.chip).bit_count() == 1:
            self.note(network=network, other_chip=f"differs in bit {difference.bit_length() - 1}")
        before = self._last_sender.get((network, receiver), sender)
        if before != sender and self._on_the_way[network, before, receiver]:
            self.note(network=network, competition="to the port" if receiver == PORT else "to a slice")
        self._last_sender[network, receiver] = sender
        self._note_jams(network, sender)

    def _note_jams(self, network: str, sender: int) -> None:
        """What had long been refused when this packet got through."""
        for (other, end), sink in self.rig.receivers.items():
            if sink.waiting and self.wires.cycle > sink.offered + _JAMMED_CYCLES:
                if other != network:
                    self.note(network=network, jam="on the other network")
                elif end != PORT:
                    self.note(network=network, jam="at a slice")
                elif sender == PORT:
                    self.note(network=network, jam="at the port, which sends")
