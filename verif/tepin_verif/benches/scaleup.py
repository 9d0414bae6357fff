"""The scale-up port's bench (ETH-2 to ETH-5). `scaleup_faults` has the tests of faults."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

import pyuvm

from tepin_refmodel.packet import Packet
from tepin_refmodel.scaleup import frame_bytes
from tepin_spec.config import MAX_CHIPS
from tepin_spec.packets import MAC_BEAT_BYTES

from .kit import base
from .kit.packets import PACES, QUIET_CYCLES, transfer_times
from .kit.scaleup import ScaleUpDriver, ScaleUpRig, Stray
from .kit.scaleup_checks import ScaleUpMonitor, ScaleUpScoreboard
from .kit.scaleup_mac import MacRig
from .stimulus.packets import NETWORKS, Place, System, any_packet


class ScaleUpTest(base.BenchTest):
    parts = base.Parts(ScaleUpRig, ScaleUpDriver, ScaleUpMonitor, ScaleUpScoreboard)
    rig: ScaleUpRig

    @property
    def beats(self) -> int:
        return frame_bytes(self.config) // MAC_BEAT_BYTES

    def _ends(self, peer: int | None) -> tuple[Place, Place]:
        system, slices = self.rig.system, self.config.slices
        peer = system.other(self.random) if peer is None else peer
        return (system.chip, self.random.randrange(slices)), (peer, self.random.randrange(slices))

    def outgoing(self, network: str | None = None, peer: int | None = None) -> Packet:
        return any_packet(
            self.random, self.config, network or self.random.choice(NETWORKS), *self._ends(peer)
        )

    def incoming(self, network: str = "request", peer: int | None = None) -> Packet:
        here, there = self._ends(peer)
        return any_packet(self.random, self.config, network, there, here)

    def traffic(self, count: int, peers: list[int] | None = None) -> Iterator[Packet]:
        """Packets both ways, with a few peers so that their sequence numbers grow."""
        peers = peers or [self.rig.system.other(self.random) for _ in range(6)]
        for peer in self.random.choices(peers, k=count):
            yield self.outgoing(peer=peer) if self.random.random() < 0.6 else self.incoming(peer=peer)

    async def join(self, chips: int | None = None) -> None:
        await self.start(System.draw(self.random, chips))

    async def start(self, *transactions: System | Packet | Stray) -> None:
        await self.play(transactions, drain=False)


@pyuvm.test()
class Traffic(ScaleUpTest):
    """Every kind of packet goes both ways, in small systems and the largest (ETH-3, ETH-5)."""

    def stimulus(self) -> Iterator[System | Packet]:
        most = MAX_CHIPS - 1
        for system in (System.draw(self.random, 5), System(most, most), System(0, most), System(1, 1)):
            yield system
            yield from self.traffic(70)


@pyuvm.test()
class Window(ScaleUpTest):
    """In systems of every size, the port takes as many requests as its window holds, and no more (ETH-4)."""

    async def main(self) -> None:
        rig = self.rig
        powers = [1 << bit for bit in range(1, MAX_CHIPS.bit_length())]
        for chips in (*powers, *(power + 1 for power in powers[:-1])):
            await self.join(chips)
            rig.withheld = []
            await self.play(self.outgoing("request") for _ in range(rig.window + 2))
            # Responses pass the waiting request, and those that arrive free no place until they leave.
            rig.to_mesh["response"].open = False
            rig.release()
            await self.play([*(self.outgoing("response") for _ in range(3)), self.incoming()])
            rig.to_mesh["response"].open = True


@pyuvm.test()
class Brim(ScaleUpTest):
    """Both stores fill to the brim at line rate, and each empties while the other is refused (ETH-5)."""

    calm = True

    async def main(self) -> None:
        rig = self.rig
        await self.join(2)
        for first, second in permutations(NETWORKS):
            rig.withheld = []
            await self.play(self.outgoing("request") for _ in range(rig.window))
            rig.to_mesh[first].open = rig.to_mesh[second].open = False
            rig.release()
            await self.play(self.incoming() for _ in range(self.config.scale_up_packets))
            rig.to_mesh[first].open = True
            await self.play([self.outgoing("response")])
            rig.to_mesh[second].open = True
            await self.play(self.traffic(9))


@pyuvm.test()
class Resets(ScaleUpTest):
    """A reset in the midst of frames empties the stores and the window, and restarts every count (PORT-1)."""

    async def main(self) -> None:
        rig, random = self.rig, self.random
        await self.join(MAX_CHIPS // 4)
        peers = [rig.system.other(random) for _ in range(3)]
        for attempt in range(16):
            for sink in rig.to_mesh.values():
                sink.open = random.random() < 0.5
            await self.interrupt(self.traffic(30, peers), random.randint(3, 40))
            await self.context.wires.wait(QUIET_CYCLES * (attempt % 3 == 0))
            await self.play(self.traffic(10, peers))


@pyuvm.test()
class Rates(ScaleUpTest):
    """With no stalls it sends a beat in every cycle, and under any stalls the two kinds take turns."""

    calm = True

    async def main(self) -> None:
        rig, frames = self.rig, 30
        await self.join(3)
        times = transfer_times(rig.mac_tx)
        for network in (*NETWORKS, None):
            await self.play([*(self.outgoing(network) for _ in range(frames)), self.incoming()])
            cycles = times[-1] - times[-frames * self.beats] + 1
            self.env.scoreboard.expect(f"the cycles for {frames} frames (ETH-5)", cycles, frames * self.beats)
        for pace in PACES:
            rig.pacer.pace([rig.mac_tx], pace)
            await self.play(self.outgoing(network) for network in NETWORKS * 10)


@pyuvm.test()
class Sequences(ScaleUpTest):
    """Each of 255 peers has counts of its own, and one peer's run high (ETH-3, ETH-6).

    The option `frames` says how many go each way to that one. Above 65,536 its numbers wrap.
    """

    calm = True

    async def main(self) -> None:
        for chip in self.random.sample(range(MAX_CHIPS), 2):
            await self.start(System(chip, MAX_CHIPS - 1))
            peers = [peer for peer in range(MAX_CHIPS) if peer != chip]
            await self.exchange(self.random.sample(peers * 3, 3 * len(peers)))
        frames, peer = self.context.options.get("frames", 1030), self.random.choice(peers)
        for start in range(0, frames, 1030):
            await self.exchange([peer] * min(1030, frames - start))

    async def exchange(self, peers: list[int]) -> None:
        await self.play(
            each for peer in peers for each in (self.outgoing("response", peer), self.incoming(peer=peer))
        )


@pyuvm.test()
class OutsideMac(ScaleUpTest):
    """cocotbext-eth's MAC carries the frames both ways at 50 Gb/s, and pads or cuts none (ETH-2, ETH-3)."""

    parts = replace(ScaleUpTest.parts, rig=MacRig)

    def stimulus(self) -> Iterator[System | Packet]:
        yield System.draw(self.random, 8)
        yield from self.traffic(60)
