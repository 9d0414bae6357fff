"""The rest of the chip as one slice sees it: the other members, and the network's end of the link."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from tepin_refmodel import collective, endpoint, network
from tepin_refmodel.command import Command
from tepin_refmodel.memory import Storage
from tepin_spec.config import ChipConfig
from tepin_spec.isa import Collective

from ..stimulus import values
from .ports import Fields
from .wires import Wires


@dataclass
class Exchange:
    """One collective: the flits expected up, and those to send down.

    The slice's own payload reaches the results from result `offset` on. If it is not `exact`, its value is
    not known, as after a bus error.
    """

    up: list[int]
    down: list[int]
    offset: int = 0
    exact: bool = True
    delivered: bool = False
    """Whether its last flit has been taken."""


def message(
    random: Random, config: ChipConfig, header: collective.Header, index: int, flavour: values.Flavour
) -> list[int]:
    """What a slice sends up for a header, with random values (NET-8)."""
    if not endpoint.sends_payload(config, index, header):
        return [header.to_flit()]
    return [header.to_flit(), *collective.pack(config, values.f32(random, (header.m, header.n), flavour))]


def exchange(random: Random, config: ChipConfig, index: int, memory: Storage, command: Command) -> Exchange:
    """Meets a slice's collective with members that send random values."""
    header = endpoint.header_of(command)
    ups = [message(random, config, header, other, values.Flavour.ORDINARY) for other in range(config.slices)]
    ups[index] = endpoint.send(config, index, memory, command)
    before = collective.rank(config, header.scope, index) if header.operation == Collective.ALLGATHER else 0
    return Exchange(ups[index], network.answers(config, ups)[index], before * header.payload_flits(config))


class Link:
    """Plays the exchanges in `script` as a network that holds only a few flits would (NET-8 to NET-10)."""

    def __init__(self, wires: Wires) -> None:
        self.wires = wires
        self.up, self.down = wires.sink("up", self._received), wires.source("down", self._delivered)
        self.script: deque[Exchange] = deque()
        self.listeners: list[Callable[[Flit], None]] = []
        self._restart()
        wires.reset_hooks += (self.script.clear, self._restart)

    def _restart(self) -> None:
        self._ups = self._sent = self._downs = 0
        self._room = 64 if self.wires.calm else self.wires.random.choice((1, 2, 4, 64))
        self.up.open = True

    def _received(self, fields: Fields) -> None:
        if not self.script or self._ups == len(self.script[0].up):
            self.wires.refuse(
                f"the flit {fields['data']:#x} went up with no collective to send, "
                "or before the last one had come down (NET-8)"
            )
        current = self.script[0]
        if current.exact or not self._ups:
            for listener in self.listeners:
                listener(Flit(self._ups, fields["data"], current.up[self._ups]))
        self._ups += 1
        own = self._ups - 1
        ready = len(current.down) if self._ups == len(current.up) else 1 + current.offset + own
        for flit in current.down[self._sent : ready]:
            slow = not self._sent and not self.wires.calm
            self.down.send({"data": flit}, self.wires.random.choice((0, 0, 2, 2, 25, 50)) if slow else 0)
            self._sent += 1
        self._throttle(current)

    def _delivered(self, _: Fields) -> None:
        self._downs += 1
        current = self.script[0]
        self._throttle(current)
        if self._downs == len(current.down):
            current.delivered = True
            if current.down[0] != collective.MISMATCH:
                self.script.popleft()
                self._restart()

    def _throttle(self, current: Exchange) -> None:
        held = self._ups - 1 - max(0, self._downs - 1 - current.offset)
        self.up.open = held < self._room and current.down[0] != collective.MISMATCH


@dataclass(frozen=True)
class Flit:
    """A flit that went up, with its place in the message and what the reference sends there."""

    place: int
    seen: int
    expected: int

    def __str__(self) -> str:
        what = f"payload flit {self.place - 1}" if self.place else "the header"
        return f"{what} is {self.seen:#x}, and the reference sends {self.expected:#x} (NET-7, NET-8)"
