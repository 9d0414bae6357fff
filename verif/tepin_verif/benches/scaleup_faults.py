"""The scale-up port's tests of frames that it ignores, and of faults (ETH-6 to ETH-8)."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pyuvm

from tepin_refmodel.packet import Packet
from tepin_refmodel.scaleup import frame_bytes, with_crc
from tepin_spec.machine import Cause
from tepin_spec.packets import MAC_BEAT_BYTES

from .kit.packets import transfer_times
from .kit.scaleup import Stray
from .kit.scaleup_checks import LATE_CYCLES
from .scaleup import ScaleUpTest
from .stimulus.packets import HEADER_BYTES, System

_ADDRESS_AND_TYPE_BITS = (*range(8 * 6), *range(8 * 12, 8 * 14))
_CRC_BITS = range(8 * 28, 8 * 32)


def flipped(bit: int, frame: bytes) -> bytes:
    return (int.from_bytes(frame, "little") ^ 1 << bit).to_bytes(len(frame), "little")


def resealed(bit: int, frame: bytes) -> bytes:
    return with_crc(flipped(bit, frame))


def repeated(frame: bytes) -> bytes:
    """A long frame in which a port that loses count of the beats may find a good one."""
    return frame * 8


def embedded(beats: int, frame: bytes) -> bytes:
    """A frame for another address, which ends in one for this."""
    return (flipped(0, frame) * beats)[: beats * MAC_BEAT_BYTES] + frame


class FaultTest(ScaleUpTest):
    async def expect_fault(self, cause: Cause) -> None:
        """The scoreboard has checked the pins. This checks that the test met the fault that it was after."""
        await self.env.driver.drain()
        self.env.scoreboard.expect("fault_cause at the end (ETH-8)", self.rig.fault.get("cause"), cause)
        await self.context.wires.reset()

    async def suffer(self, fault: Callable[[int], list[Stray]], cause: Cause) -> None:
        """Good frames, a fault in those of one peer, and more frames, while the port goes on sending."""
        rig, random = self.rig, self.random
        peer = rig.system.other(random)
        rig.to_mesh["request"].open = random.random() < 0.5
        await self.start(
            *(self.incoming(peer=peer) for _ in range(random.choice((0, 1, 2, 3)))), *fault(peer)
        )
        later = Stray(self.incoming(peer=peer), ahead=random.choice((0, 1)), bad=random.random() < 0.5)
        dropped: list[Packet | Stray] = [self.incoming(peer=peer), self.incoming(), later]
        await self.start(*random.sample(dropped, len(dropped)), self.outgoing())
        await self.env.driver.wait(lambda: not rig.arriving)
        rig.to_mesh["request"].open = True
        await self.start(self.outgoing())
        await self.expect_fault(cause)

    async def suffer_frame(self, cause: Cause, network: str = "request", **changes: Any) -> None:
        await self.suffer(lambda peer: [Stray(self.incoming(network, peer), **changes)], cause)


@pyuvm.test()
class Foreign(FaultTest):
    """Frames for other addresses, of other types or too short for one change nothing (ETH-6)."""

    def stimulus(self) -> Iterator[System | Packet | Stray]:
        random, size = self.random, frame_bytes(self.config)
        yield System.draw(random, 16)
        peers = [self.rig.system.other(random) for _ in range(2)]
        strays: list[Callable[[Packet], Stray]] = [
            *(partial(Stray, edit=partial(resealed, bit)) for bit in _ADDRESS_AND_TYPE_BITS),
            *(partial(Stray, length=length, bad=length % 2 == 0) for length in range(1, HEADER_BYTES)),
            *[partial(Stray, edit=lambda _: random.randbytes(random.randint(60, 200)))] * 20,
            *(partial(Stray, edit=partial(embedded, beats)) for beats in range(1, 10)),
            *(
                partial(Stray, edit=lambda frame: b"\xff" * 6 + repeated(frame)[6:], length=length, bad=bad)
                for length in (HEADER_BYTES, 60, size, size + 1, 8 * size)
                for bad in (False, True)
            ),
        ]
        for stray in random.sample(strays, len(strays)):
            yield stray(self.incoming(peer=random.choice(peers)))
            yield from self.traffic(random.randrange(3), peers)
        yield System()
        for network, ahead, bad in (
            ("request", 0, 0),
            ("request", 1, 0),
            ("request", 0, 1),
            ("response", 0, 0),
        ):
            yield Stray(self.incoming(network, peer=1), ahead=ahead, bad=bool(bad))


@pyuvm.test()
class Corrupt(FaultTest):
    """`tuser`, a wrong length, and a flipped bit in every byte and all over the CRC (ETH-6, ETH-8)."""

    async def main(self) -> None:
        size = frame_bytes(self.config)
        await self.join(8)
        for ahead in (0, 0, 1):
            await self.suffer_frame(Cause.LINK_CORRUPT, bad=True, ahead=ahead)
        beats = range(MAC_BEAT_BYTES, 6 * size + 1, MAC_BEAT_BYTES)
        for length in sorted({HEADER_BYTES, 15, 33, size - 4, size - 1, size + 1, size + 4, *beats} - {size}):
            await self.suffer(partial(self.resized, length), Cause.LINK_CORRUPT)
        for bit in sorted({*(8 * byte + self.random.randrange(8) for byte in range(size)), *_CRC_BITS}):
            if bit in _ADDRESS_AND_TYPE_BITS:
                await self.suffer(partial(self.astray, bit), Cause.LINK_LOST)
            else:
                await self.suffer_frame(Cause.LINK_CORRUPT, edit=partial(flipped, bit))

    def resized(self, length: int, peer: int) -> list[Stray]:
        """An ignored frame first leaves the right bytes in the port, for one that is cut short."""
        packet = self.incoming(peer=peer)
        return [Stray(packet, partial(flipped, 0)), Stray(packet, repeated, length=length)]

    def astray(self, bit: int, peer: int) -> list[Stray]:
        """A frame that is no longer this port's is missed only when the next one comes."""
        return [
            Stray(self.incoming(peer=peer), partial(flipped, bit)),
            Stray(self.incoming(peer=peer), ahead=1),
        ]


@pyuvm.test()
class OutOfTurn(FaultTest):
    """A frame that is lost or repeated, a response too many, and a request too many (ETH-6, ETH-8)."""

    async def main(self) -> None:
        rig = self.rig
        await self.join(16)
        for ahead in (-1, *(1 << bit for bit in range(16))):
            await self.suffer_frame(Cause.LINK_LOST, ahead=ahead)
        await self.suffer_frame(Cause.LINK_LOST, "response", ahead=1)
        for answered, passed_on in ((0, True), (1, True), (1, False), (5, True), (5, False)) * 2:
            rig.withheld, rig.to_mesh["response"].open = [], passed_on
            await self.play(self.outgoing("request") for _ in range(answered))
            rig.release()
            await self.play([Stray(self.incoming("response")), self.incoming()])
            rig.to_mesh["response"].open = True
            await self.expect_fault(Cause.LINK_CORRUPT)
        for ahead, cause in ((0, Cause.LINK_CORRUPT), (1, Cause.LINK_LOST)):
            await self.overflow(ahead, cause)

    async def overflow(self, ahead: int, cause: Cause) -> None:
        """A full store of requests still lets a response in."""
        rig = self.rig
        rig.to_mesh["request"].open = False
        await self.play(self.incoming() for _ in range(self.config.scale_up_packets))
        await self.play([self.outgoing("request")])
        await self.play([Stray(self.incoming(), ahead=ahead)])
        rig.to_mesh["request"].open = True
        await self.expect_fault(cause)


@pyuvm.test()
class Timeouts(FaultTest):
    """A response in the last cycle is in time, and with none the link is lost (ETH-7, ETH-8)."""

    calm = True

    async def main(self) -> None:
        await self.join(8)
        for timeout in (self.random.randint(40, 62), 64, 127, 129):
            await self.just_in_time(timeout)
        for bit in range(6, 32):
            await self.ask(1, (1 << bit) + self.random.randrange(3))
            self.rig.release()
            await self.env.driver.wait(lambda: self.rig.idle)
        await self.expect_fault(Cause.NONE)
        for timeout in (1, 2, 31, self.random.randint(100, 500), 4100):
            await self.ask(1 if timeout < 100 else 3, timeout)
            await self.context.wires.wait(timeout + LATE_CYCLES)
            self.rig.release()
            await self.start(self.incoming(), Stray(self.incoming(), bad=True), self.outgoing("response"))
            await self.expect_fault(Cause.LINK_LOST)
        await self.ask(1, 80)
        await self.start(Stray(self.incoming(), bad=True))
        await self.context.wires.wait(80)
        await self.expect_fault(Cause.LINK_CORRUPT)

    async def ask(self, requests: int, timeout: int) -> None:
        self.rig.set_timeout(timeout)
        self.rig.withheld = []
        await self.play(self.outgoing("request") for _ in range(requests))

    async def just_in_time(self, timeout: int) -> None:
        """Only a response starts the wait anew: neither a request, in or out, nor a response that leaves."""
        rig, wires = self.rig, self.context.wires
        await self.context.wires.wait(timeout + LATE_CYCLES)
        taken = transfer_times(rig.from_mesh["request"])
        await self.ask(3, timeout)
        assert rig.withheld
        for turn in (1, 2):
            rig.arrive(rig.withheld.pop(0), delay=taken[0] + turn * timeout - self.beats - wires.cycle)
        rig.to_mesh["response"].open = False
        await wires.wait(taken[0] + 2 * timeout + timeout // 2 + 4 - wires.cycle)
        rig.to_mesh["response"].open = True
        await self.start(self.incoming(), self.outgoing("request"), self.outgoing("response"))
        await wires.wait(timeout // 2)
        await self.expect_fault(Cause.LINK_LOST)
