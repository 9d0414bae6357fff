"""The L1's bench, continued: what flags need of it (GEN-12)."""

from collections.abc import Iterator
from dataclasses import replace

import pyuvm

from tepin_refmodel.remote import FLAG_BYTES
from tepin_spec.config import LINE_BYTES

from . import l1
from .kit.cache import CacheScoreboard, Flush, Request, Response

_POLLS = 60


class FlagScoreboard(CacheScoreboard):
    """Every write of its tests is one aligned word. `raced` counts the reads that met one."""

    raced = 0

    def write(self, seen: Request | Response | Flush) -> None:
        super().write(seen)
        if not isinstance(seen, Response) or (read := seen.request).data is not None:
            return
        data = seen.fields["data"].to_bytes(read.size, "little")
        for address in {write.address for write in read.racing}:
            word = slice(address - read.address, address - read.address + FLAG_BYTES)
            whole = {read.before[word], *(write.data for write in read.racing if write.address == address)}
            if data[word] not in whole:
                self.fail(f"{read} saw part of a write of the word at {address:#x} (GEN-12)")
            self.raced += 1


@pyuvm.test()
class Flags(l1.CacheTest):
    """A word that is written while it is polled, filled and evicted is never seen half written (GEN-12)."""

    parts = replace(l1.CacheTest.parts, scoreboard=FlagScoreboard)

    async def main(self) -> None:
        for lines in (self.lines(1), self.lines(2), self.crowd(12)):
            await self.play([*self._races(lines), Flush()])
        if not self.env.scoreboard.raced:
            self.env.scoreboard.fail("no read met a write of its flag")

    def _races(self, lines: list[int]) -> Iterator[Request]:
        random, clients = self.random, self.rig.clients
        readers = [port for port, client in clients.items() if not client.writes]
        for _ in range(_POLLS):
            flag = random.choice(lines) * LINE_BYTES + random.randrange(0, LINE_BYTES, FLAG_BYTES)
            port = random.choice(readers)
            width = clients[port].width
            yield Request("load", flag, FLAG_BYTES)
            yield Request("remote_write", flag, FLAG_BYTES, random.randbytes(FLAG_BYTES))
            yield Request(port, flag - flag % width, width)
            yield Request("load", flag, FLAG_BYTES)


@pyuvm.test()
class Polling(l1.CacheTest):
    """Each port gets at a line while `load` reads a word of it in every cycle (GEN-12)."""

    calm = True

    async def main(self) -> None:
        rig, (line,) = self.rig, self.lines(1)
        rig.backlog = _POLLS
        await self.play(self.whole("load", [line]))
        for port in (port for port in rig.clients if port != "load"):
            await self._beside_polls(port, line)

    async def _beside_polls(self, port: str, line: int) -> None:
        clients = self.rig.clients
        polls = [Request("load", line * LINE_BYTES, FLAG_BYTES) for _ in range(_POLLS)]
        await self.play([*polls, *self.whole(port, [line] * 4)], drain=False)
        await self.context.wires.until(lambda: not clients[port].requests, 20 * _POLLS, f"answers on {port}")
        if not clients["load"].requests:
            self.env.scoreboard.fail(f"{port} was answered only once the polling had ended (GEN-12)")
        await self.play([])
