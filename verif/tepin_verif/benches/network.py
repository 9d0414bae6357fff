"""The collective network's bench (NET-3, NET-4, NET-6, NET-9, NET-10)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pyuvm

from tepin_refmodel.collective import Header, member_count, pack
from tepin_spec.isa import Collective, Scope

from .kit import base
from .kit.link import message
from .kit.network import NetworkDriver, NetworkMonitor, NetworkRig, NetworkScoreboard, Round
from .kit.scenarios import HUGE_SIZES
from .stimulus import corners
from .stimulus.operations import COLLECTIVES, around, collective_header, edges
from .stimulus.values import F32_SPECIALS, Flavour

_HALT = Header(Scope.CHIP, Collective.HALT, 0, 0, 0)


class NetworkTest(base.BenchTest):
    parts = base.Parts(NetworkRig, NetworkDriver, NetworkMonitor, NetworkScoreboard)

    @property
    def words(self) -> int:
        return self.config.link_bytes_per_cycle // 4

    @property
    def repeats(self) -> int:
        """A cycle costs more on a chip with more links, so it gets fewer rounds."""
        return max(1, 8 // self.config.slices)

    def header(self, op: Collective, scope: Scope, m: int | None = None, n: int | None = None) -> Header:
        widest = self.words * (6 if self.config.slices <= 8 else 2)
        m = self.random.randint(1, 3) if m is None else m
        n = around(self.random, self.words, widest) if n is None else n
        drawn = collective_header(self.random, self.config, op, scope, m, n)
        return Header(scope, op, drawn.m, drawn.n, drawn.k)

    def round(self, headers: Sequence[Sequence[Header]], flavour: Flavour = Flavour.ORDINARY) -> Round:
        """`headers` holds each slice's own, in order."""
        return Round(
            [
                [message(self.random, self.config, each, index, flavour) for each in own]
                for index, own in enumerate(headers)
            ]
        )

    def together(self, headers: Sequence[Header], flavour: Flavour = Flavour.ORDINARY) -> Round:
        return self.round([headers] * self.config.slices, flavour)


@pyuvm.test()
class Collectives(NetworkTest):
    """Every operation in every scope, back to back, with empty ones among them."""

    def stimulus(self) -> Iterator[Round]:
        for _ in range(self.repeats):
            headers = [self.header(op, scope) for op, scope in product(COLLECTIVES, Scope)]
            for op in COLLECTIVES:
                headers.append(
                    self.header(
                        op, self.random.choice(list(Scope)), *self.random.choice(((0, 0xFFF0), (0xFFFF, 0)))
                    )
                )
            yield self.together([*self.random.sample(headers, len(headers)), _HALT])


@pyuvm.test()
class Values(NetworkTest):
    """Sums and maxima of NaNs, infinities, zeros, subnormals and ties, in the order of NET-3."""

    def stimulus(self) -> Iterator[Round]:
        for flavour in list(Flavour) * self.repeats:
            cases = product(COLLECTIVES[:2], (Scope.GROUP, Scope.CHIP))
            yield self.together([self.header(op, scope, 4) for op, scope in cases], flavour)


@pyuvm.test()
class Corners(NetworkTest):
    """Hard sums and near ties of `max` between any two members, and copies of special values (NET-3)."""

    calm = True

    def stimulus(self) -> Iterator[Round]:
        config, rows, columns = self.config, 16, 16 * self.words
        kinds = [(Collective.ALLREDUCE_SUM, corners.addends, 0x8000_0000)] * 3
        kinds.append((Collective.ALLREDUCE_MAX, corners.rivals, 0xFF80_0000))
        for op, partner, neutral in kinds * self.repeats:
            matrices = np.full((config.slices, rows, columns), neutral, np.uint32)
            first = corners.floats(self.random, (rows, columns))
            for row, pair in enumerate(zip(first, partner(self.random, first), strict=True)):
                ranks = self.random.sample(range(config.slices), min(2, config.slices))
                matrices[ranks, row] = pair[: len(ranks)]
            header = Header(Scope.CHIP, op, rows, columns, 0).to_flit()
            yield Round([[[header, *pack(config, matrix)]] for matrix in matrices])
        specials = np.array([F32_SPECIALS], np.uint32)
        payload = pack(config, np.vstack((specials, specials | corners.SIGN)))
        for op, k in ((Collective.ALLGATHER, specials.size), (Collective.BROADCAST, 0)):
            header = Header(Scope.GROUP, op, 2, specials.size, k).to_flit()
            senders = (
                op == Collective.ALLGATHER or not index % config.slices_per_group
                for index in range(config.slices)
            )
            yield Round([[[header, *payload * sends]] for sends in senders])


@pyuvm.test()
class Edges(NetworkTest):
    """Rows that end in each way among flits, and a broadcast from each slice (NET-2, NET-7)."""

    def stimulus(self) -> Iterator[Round]:
        cases = product(COLLECTIVES[:4], edges(self.random, self.words))
        yield self.together([self.header(op, Scope.GROUP, n=n) for op, n in cases])
        yield self.together(
            [Header(Scope.CHIP, Collective.BROADCAST, 1, 2, root) for root in range(self.config.slices)]
        )


@pyuvm.test()
class Groups(NetworkTest):
    """Groups run different collectives of their own, even while another waits at the root (NET-6)."""

    def stimulus(self) -> Iterator[Round]:
        size = self.config.slices_per_group
        for turn in range(2 * self.repeats + 1):
            shared = [self.header(self.random.choice(COLLECTIVES), Scope.CHIP)]
            headers = []
            for group in range(self.config.groups):
                own = [
                    self.header(op, Scope.GROUP)
                    for op in self.random.choices(COLLECTIVES, k=self.random.randint(1, 5))
                ]
                # In the first turn only the last group goes to the root, and waits there for ever.
                headers += [own + shared * (turn > 0 or group == self.config.groups - 1)] * size
            yield self.round(headers)


@pyuvm.test()
class Mismatches(NetworkTest):
    """One slice, or one whole group, differs in one field of the header, or halts instead (NET-4, NET-5)."""

    def stimulus(self) -> Iterator[Round]:
        size = self.config.slices_per_group
        for scope, whole_group in product((Scope.GROUP, Scope.CHIP), (False, True)):
            usual = self.header(Collective.ALLGATHER, scope)
            changes = (
                replace(usual, m=usual.m + 1),
                replace(usual, n=usual.n + 1),
                replace(usual, k=usual.k ^ 0x8000),
                replace(usual, scope=Scope.SYSTEM),
                replace(usual, operation=Collective.ALLREDUCE_MAX, k=0),
                _HALT,
            )
            for changed in changes:
                odd = self.random.randrange(self.config.slices)
                odd_ones = range(odd - odd % size, odd - odd % size + size) if whole_group else (odd,)
                before = self.header(Collective.BARRIER, Scope.CHIP)
                yield self.round(
                    [[before, changed if index in odd_ones else usual] for index in range(self.config.slices)]
                )


@pyuvm.test()
class HeaderBits(NetworkTest):
    """Headers that differ in any one bit of a field mismatch, in a group and at the root (NET-4)."""

    calm = True

    def stimulus(self) -> Iterator[Round]:
        slices, size = self.config.slices, self.config.slices_per_group
        empty = partial(Header, m=0, n=0, k=0)
        pairs = [(empty(Scope.CHIP, Collective.ALLREDUCE_SUM).to_flit(), bit) for bit in (0, 1, 2, 5)]
        pairs.append((empty(Scope.SYSTEM, Collective.ALLREDUCE_SUM).to_flit(), 6))
        if slices == 1:  # a lone member has none to differ from, so each of its headers is accepted
            yield Round([[[usual ^ 1 << bit] for usual, bit in pairs]])
        for bit in range(16, 64):
            sizes = self.random.choices(range(1 << 16), k=3)
            pairs.append((Header(Scope.CHIP, Collective.ALLGATHER, *sizes).to_flit(), bit))
        for (usual, bit), count in product(pairs, sorted({1, size} - {slices})):
            odd = self.random.randrange(slices // count)
            yield Round([[[usual ^ (index // count == odd) << bit]] for index in range(slices)])


@pyuvm.test()
class Resets(NetworkTest):
    """A reset in the midst of collectives leaves nothing behind (PORT-1)."""

    async def main(self) -> None:
        def draw(count: int) -> list[Round]:
            ops = self.random.choices(COLLECTIVES, k=count)
            return [self.together([self.header(op, self.random.choice(list(Scope))) for op in ops])]

        for _ in range(6 * self.repeats):
            await self.interrupt(draw(4), self.random.randint(2, 80))
            await self.play(draw(2), drain=False)


@pyuvm.test()
class Rates(NetworkTest):
    """With no stalls, a payload moves at a flit a cycle (NET-10)."""

    calm = True

    def stimulus(self) -> Iterator[Round]:
        flits, latency = 300, 80
        for op, scope in product(COLLECTIVES[:4], (Scope.GROUP, Scope.CHIP)):
            payloads = member_count(self.config, scope) if op == Collective.ALLGATHER else 1
            rows = -(-flits // payloads)
            played = self.together([self.header(op, scope, rows, self.words)])
            # Handing over from one rank's payload to the next may cost a few cycles.
            yield replace(played, cycle_limit=(rows + 4) * payloads + latency)


@pyuvm.test()
class Large(NetworkTest):
    """Thousands of rows, a row of over 32,768, and the start of a payload with each high bit of a size."""

    calm = True

    def stimulus(self) -> Iterator[Round]:
        slices = self.config.slices
        for size in HUGE_SIZES:
            for m, n in ((size, 1), (1, size)):
                root = self.random.randrange(slices)
                header = Header(Scope.CHIP, Collective.BROADCAST, m, n, root).to_flit()
                start = [self.random.getrandbits(32) for _ in range(4)]
                yield Round(
                    [[[header, *start * (index == root)]] for index in range(slices)], unfinished=True
                )
        for m, n in ((4200, 1), (1, 0x8000 + 70)) if slices <= 8 else ((1100, 1), (1, 1100)):
            yield self.together([self.header(Collective.BROADCAST, Scope.CHIP, m, n)])
