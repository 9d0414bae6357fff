"""What the benches of the general network share: packets on pins, and the pace of a channel."""

from collections.abc import Iterable

from tepin_refmodel.packet import Packet
from tepin_spec.packets import Kind

from .ports import Port
from .wires import Wires

QUIET_CYCLES = 24
"""How long a bench watches an IP that should have nothing more to say."""
PACES = (1, 2, 3, None)


def describe(packet: Packet) -> str:
    kind = Kind(packet.kind).name if packet.kind <= max(Kind) else f"kind {packet.kind}"
    return (
        f"{kind} of {packet.size} bytes at {packet.address:#x} "
        f"from {packet.source_chip}.{packet.source_slice} to {packet.chip}.{packet.slice} "
        f"with data {packet.data:#x}{' and error' * packet.error}"
    )


def transfer_times(port: Port) -> list[int]:
    """A list that gains the cycle of each transfer from now on."""
    times: list[int] = []
    port.listeners.append(lambda _: times.append(port.wires.cycle))
    return times


class Pacer:
    """Stalls some channels in a rhythm, which starves a sender if an arbiter moves on during a stall."""

    def __init__(self, wires: Wires) -> None:
        self._wires = wires
        self._ports: list[Port] = []
        self._period: int | None = 1
        wires.hooks.append(self._tick)

    def pace(self, ports: Iterable[Port], period: int | None) -> None:
        """Only these move, from now on, once in `period` cycles, or at random if it is None."""
        for port in self._ports:
            port.odds = 0
        self._ports, self._period = list(ports), period

    def _tick(self) -> None:
        for port in self._ports:
            port.odds = 0.6 if self._period is None else self._wires.cycle % self._period != 0
