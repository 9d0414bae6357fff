"""The mesh's bench (GEN-13, GEN-14)."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, permutations, product
from typing import TypeVar

import pyuvm

from tepin_refmodel.packet import Packet
from tepin_spec.config import MAX_CHIPS

from .kit import base
from .kit.mesh import MeshDriver, MeshMonitor, MeshRig, MeshScoreboard
from .kit.mesh_routes import PORT, ends, rounds, route
from .kit.packets import PACES, QUIET_CYCLES, transfer_times
from .kit.ports import Fields
from .stimulus.packets import NETWORKS, Place, System, any_packet

Pair = tuple[int, int]
"""A sender and a receiver."""
Each = TypeVar("Each")

_JAM = 32
"""More packets than a route holds."""


class MeshTest(base.BenchTest):
    parts = base.Parts(MeshRig, MeshDriver, MeshMonitor, MeshScoreboard)
    rig: MeshRig

    @property
    def ends(self) -> list[int]:
        return ends(self.config)

    @property
    def pairs(self) -> list[Pair]:
        return [(sender, receiver) for sender, receiver in permutations(self.ends, 2)]

    def some(self, choices: Sequence[Each], most: int) -> list[Each]:
        return self.random.sample(choices, min(most, len(choices)))

    def place(self, end: int) -> Place:
        system = self.rig.system
        if end == PORT:
            return system.other(self.random), self.random.randrange(self.config.slices)
        return system.chip, end

    def burst(
        self, pairs: Iterable[Pair], count: int = 1, networks: Iterable[str] = NETWORKS
    ) -> list[Packet]:
        """So many packets for each pair on each network, in any order."""
        cases = list(product(networks, pairs)) * count
        self.random.shuffle(cases)
        return [
            any_packet(self.random, self.config, network, self.place(sender), self.place(receiver))
            for network, (sender, receiver) in cases
        ]

    def all_to_all(self, packets: int, networks: Iterable[str] = NETWORKS) -> list[Packet]:
        """About so many on each network."""
        return self.burst(self.some(self.pairs, packets), max(1, packets // len(self.pairs)), networks)

    async def join(self) -> None:
        await self.play([System.draw(self.random)], drain=False)

    async def deliver(self, packets: list[Packet]) -> None:
        await self.play([packets], drain=False)
        await self.env.driver.deliver()

    async def jam(self, packets: list[Packet], receivers: Iterable[tuple[str, int]]) -> None:
        """Blocks some receivers, and lets packets for them fill their routes."""
        self.rig.block(receivers)
        await self.play([packets], drain=False)
        await self.context.wires.wait(_JAM)

    async def unblock(self) -> None:
        self.rig.block()
        await self.env.driver.deliver()


@pyuvm.test()
class AllToAll(MeshTest):
    """Every end saturates both networks with packets for every other, as several chips (GEN-13)."""

    def stimulus(self) -> Iterator[System | list[Packet]]:
        for system in (System(0, MAX_CHIPS - 1), System(MAX_CHIPS - 1, MAX_CHIPS - 1), System(1, 1)):
            yield system
            yield self.all_to_all(240)
        for _ in range(3):
            yield System.draw(self.random)
            yield self.all_to_all(120)
        yield System()
        yield self.burst(self.some([pair for pair in self.pairs if PORT not in pair], 100), 2)


@pyuvm.test()
class HotSpots(MeshTest):
    """All senders compete for one receiver, and none waits for more than two rounds of turns (GEN-13)."""

    calm = True

    async def main(self) -> None:
        await self.join()
        self._due: dict[int, int] = {}
        for sink in self.rig.receivers.values():
            sink.listeners.append(self._arrived)
        spots = [PORT, *self.some(self.ends[:-1], 2)]
        cases = list(product(spots, NETWORKS, PACES))
        if self.config.slices > 2:
            cases = [(*case, pace) for case, pace in zip(product(spots, NETWORKS), cycle((*PACES[1:], 1, 2)))]
        for spot, network, pace in cases:
            await self.compete(spot, network, pace)

    async def compete(self, spot: int, network: str, pace: int | None) -> None:
        senders = self.some([end for end in self.ends if end != spot], 10)
        self._rounds = rounds(self.config, senders, spot)
        # Each competes to the end, which is well after the slowest is first due.
        total = min(400, 2 * _JAM + max(_JAM, 3 * max(self._rounds.values())))
        self._left = {sender: max(2, total // turn) for sender, turn in self._rounds.items()}
        pairs = [(sender, spot) for sender, count in self._left.items() for _ in range(count)]
        await self.jam(self.burst(pairs, 1, [network]), [(network, spot)])
        self._count, self._due = 0, {sender: _JAM + 2 * turn for sender, turn in self._rounds.items()}
        self.rig.pacer.pace([self.rig.receivers[network, spot]], pace)
        await self.unblock()

    def _arrived(self, fields: Fields) -> None:
        sender = self.rig.sender_of(Packet(**fields))
        self._count += 1
        self._left[sender] -= 1
        self._due[sender] = self._count + 2 * self._rounds[sender]
        for other, due in self._due.items():
            if self._left[other] and self._count >= due:
                name = "the port" if other == PORT else f"slice {other}"
                self.env.scoreboard.fail(
                    f"{name} missed two turns, each one packet in {self._rounds[other]} (GEN-13)"
                )


@pyuvm.test()
class Blocked(MeshTest):
    """One network is jammed while the other flows, and the port's packets pass those that wait for it."""

    async def main(self) -> None:
        await self.join()
        slices = self.ends[:-1]
        for jammed, free in permutations(NETWORKS):
            await self.jam(self.all_to_all(8 * len(self.ends), [jammed]), product([jammed], self.ends))
            await self.deliver(self.all_to_all(110, [free]))
            await self.unblock()
        outward = self.burst(product(slices, [PORT]), max(8, _JAM // len(slices)))
        await self.jam(outward, product(NETWORKS, [PORT]))
        await self.deliver(self.burst(product([PORT], slices), 8))
        await self.unblock()


@pyuvm.test()
class Routes(MeshTest):
    """A jammed route holds up no packet whose own route has no link in common with it (GEN-14)."""

    async def main(self) -> None:
        await self.join()
        routes = {pair: set(route(self.config, *pair)) for pair in self.some(self.pairs, 400)}
        for pair, network in self.some(list(product(routes, NETWORKS)), 12):
            await self.jam(self.burst([pair], _JAM, [network]), [(network, pair[1])])
            clear = [other for other, links in routes.items() if links.isdisjoint(routes[pair])]
            await self.deliver(self.burst(self.some(clear, 60), 1, [network]))
            await self.unblock()


@pyuvm.test()
class Resets(MeshTest):
    """A reset with packets on every link leaves none behind (PORT-1)."""

    async def main(self) -> None:
        await self.join()
        for attempt in range(8):
            self.rig.block(self.some(list(self.rig.receivers), attempt % 3 * len(self.ends)))
            await self.interrupt([self.all_to_all(20 * len(self.ends))], self.random.randint(3, 30))
            await self.context.wires.wait(QUIET_CYCLES * (attempt % 2))
            await self.deliver(self.all_to_all(30))


@pyuvm.test()
class Rates(MeshTest):
    """With no stalls or competition, a sender moves a packet a cycle, to one receiver or many (GEN-13)."""

    calm = True

    async def main(self) -> None:
        await self.join()
        times = {place: transfer_times(source) for place, source in self.rig.senders.items()}
        single = [[pair] * 2 * _JAM for pair in self.some(self.pairs, 8)]
        spread = [
            self.random.choices([pair for pair in self.pairs if pair[0] == sender], k=2 * _JAM)
            for sender in (PORT, *self.some(self.ends[:-1], 2))
        ]
        for pairs in (*single, *spread):
            await self.deliver(self.burst(pairs))
            for place in product(NETWORKS, pairs[0][:1]):
                if (cycles := times[place][-1] - times[place][-len(pairs)] + 1) > len(pairs):
                    name = self.rig.senders[place].name
                    self.env.scoreboard.fail(f"{name} took {cycles} cycles for {len(pairs)} packets (GEN-13)")
