"""The whole chip's bench, continued: the general network within a chip, against `fsim` (GEN-1 to GEN-6)."""

from dataclasses import replace
from itertools import permutations

import pyuvm

from tepin_spec.host import SliceRegister

from .kit.chip import ChipTest, Run
from .stimulus.exchanges import Exchanges

_FLOOD_BYTES = 4096
_CROWD_BYTES = 16384
_LEAST_BYTES = 128
_MOST_PEERS = 7


@pyuvm.test()
class Messages(ChipTest):
    """Random race-free programs of puts, gets, flags, barriers and collectives (GEN-4 to GEN-6, PORT-11)."""

    async def main(self) -> None:
        for _ in range(2):
            exchanges = Exchanges(self.random, self.config).at_random(10 if self.config.slices <= 8 else 5)
            await self.scenario(exchanges.finish("a program of exchanges"))


@pyuvm.test()
class Floods(ChipTest):
    """All-to-all and hot-spot traffic beside collectives of the chip and of each group (GEN-11, GEN-13)."""

    async def main(self) -> None:
        hot, everyone = self.random.choice(self.slices), list(permutations(self.slices, 2))
        patterns = {
            "all to all": self.random.sample(everyone, min(len(everyone), _MOST_PEERS * self.config.slices)),
            "a hot spot": [(index, hot) for index in self.slices if index != hot],
        }
        for name, pairs in patterns.items():
            size = _LEAST_BYTES * max(1, _FLOOD_BYTES // _LEAST_BYTES // max(2, len(pairs)))
            await self.scenario(Exchanges(self.random, self.config).flood(pairs, size).finish(name))


@pyuvm.test()
class Fairness(ChipTest):
    """Short copies and a collective end while the other slices still flood their peer (GEN-11, GEN-13)."""

    calm = True

    async def main(self) -> None:
        if self.config.slices == 1:
            await self.scenario(Exchanges(self.random, self.config).at_random(1).finish("a lone slice"))
            return
        light, hot = self.random.sample(self.slices, 2)
        if self.config.slices == 2:
            hot = light
        hogs = [index for index in self.slices if index not in (light, hot)]
        flood = _CROWD_BYTES * self.config.link_bytes_per_cycle * max(1, self.config.hbm_latency // 32) // 16
        size = min(_CROWD_BYTES, _LEAST_BYTES * max(8, flood // _LEAST_BYTES // len(hogs)))
        programs = Exchanges(self.random, self.config).crowd(light, hot, size)
        run = Run(programs[0].name, programs[0].entry, 0, [each.extent for each in programs], programs)

        async def at_its_ecall(index: int) -> bool:
            return await self.rig.chip.get_slice(index, SliceRegister.RETIRED) >= lengths[index] - 1

        async def watch() -> None:
            deadline = self.context.wires.cycle + size * len(hogs)
            while not await at_its_ecall(light) and self.context.wires.cycle < deadline:
                await self.context.wires.wait(20)
            finished = [await at_its_ecall(index) for index in (light, *hogs)]
            self.check(
                "whether the light slice, and then all others, had ended (GEN-13)",
                (finished[0], all(finished)),
                (True, False),
            )

        lengths = [len(run.trace(self.config, index)) for index in self.slices]
        await self.run(replace(run, meanwhile=watch))
