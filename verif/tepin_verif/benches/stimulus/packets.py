"""Systems of chips, and the packets that cross them (GEN-9, ETH-1)."""

from dataclasses import dataclass
from random import Random

from tepin_refmodel.packet import Packet
from tepin_refmodel.remote import FLAG_BYTES
from tepin_spec.config import MAX_CHIPS, ChipConfig
from tepin_spec.packets import Kind

KINDS = {"request": (Kind.PUT, Kind.FLAG, Kind.GET), "response": (Kind.ACK, Kind.DATA)}
NETWORKS = tuple(KINDS)
HEADER_BYTES = 14
"""A frame's two addresses and its EtherType. The port ignores a shorter frame (ETH-6)."""

Place = tuple[int, int]
"""A chip and one of its slices."""


@dataclass(frozen=True)
class System:
    """What `SYSTEM` holds. As a transaction, it resets the IP and then places it in that system."""

    chip: int = 0
    last: int = 0

    @classmethod
    def draw(cls, random: Random, chips: int | None = None) -> "System":
        """Any chip of a system that has so many, or else of one that has at least two."""
        chips = chips or random.choice((MAX_CHIPS, MAX_CHIPS, random.randint(2, MAX_CHIPS)))
        return cls(random.randrange(chips), chips - 1)

    @property
    def chips(self) -> int:
        return self.last + 1

    def other(self, random: Random) -> int:
        """Another chip, whose number often differs from this one's in a single bit."""
        near = self.chip ^ 1 << random.randrange(8)
        if near <= self.last and random.random() < 0.5:
            return near
        return (self.chip + random.randint(1, self.last)) % self.chips


def any_packet(random: Random, config: ChipConfig, network: str, source: Place, target: Place) -> Packet:
    """Most carry data, and many of those a full load."""
    width = config.link_bytes_per_cycle
    kind = random.choice((*KINDS[network], Kind.PUT if network == "request" else Kind.DATA))
    size = (
        FLAG_BYTES
        if kind == Kind.FLAG
        else random.choice((width, width, 1, random.randint(1, width), random.randint(1, width)))
    )
    address = random.randint(0, config.hbm_bytes - size)
    if kind == Kind.FLAG:
        address -= address % FLAG_BYTES
    error = network == "response" and random.random() < 0.2
    data = 0 if error or kind in (Kind.GET, Kind.ACK) else random.getrandbits(8 * size)
    return Packet(int(kind), *target, *source, address, size, data, int(error))
