"""Where a program runs: which slice of which chip, and so which peers it has (GEN-1, HOST-8)."""

from dataclasses import dataclass, field
from random import Random

from tepin_spec.config import ChipConfig
from tepin_spec.isa import PEER_CHIP_SHIFT, Scope

from .packets import Place, System


@dataclass(frozen=True)
class Seat:
    """If it is `aloof`, its programs deal only with other chips."""

    slice: int = 0
    system: System = field(default_factory=System)
    aloof: bool = False

    @classmethod
    def draw(cls, random: Random, config: ChipConfig, index: int) -> "Seat":
        """That slice, in a system where it has a peer."""
        alone = config.slices > 1 and random.random() < 0.25
        return cls(index, System() if alone else System.draw(random))

    @property
    def place(self) -> Place:
        return self.system.chip, self.slice

    @property
    def scopes(self) -> list[Scope]:
        """Those that a collective may have (NET-1)."""
        return [scope for scope in Scope if scope != Scope.SYSTEM or self.system.chips == 1]

    def peer(self, random: Random, config: ChipConfig) -> Place:
        near = config.slices > 1 and not self.aloof and random.random() < 0.3
        if near or self.system.chips == 1:
            return self.system.chip, (self.slice + random.randrange(1, config.slices)) % config.slices
        return self.system.other(random), random.choice((self.slice, random.randrange(config.slices)))


def k_of(peer: Place) -> int:
    return peer[0] << PEER_CHIP_SHIFT | peer[1]
