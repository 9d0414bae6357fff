"""The vector unit's bench (VU-1 to VU-7, NUM-8 to NUM-12, PORT-7)."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, product

import numpy as np
import pyuvm

from tepin_spec.isa import MX_BLOCK, Format, VectorOp

from .kit import base
from .kit.arithmetic import VectorScoreboard
from .kit.scenarios import HUGE_SIZES, GatedTest, UnitTest
from .kit.unit import UnitDriver, UnitMonitor, UnitRig
from .stimulus import corners, values
from .stimulus.operations import around, edges, fp8_formats, vector_op
from .stimulus.placement import Arena, Job, filled
from .stimulus.tiles import ELEMENT_WISE, QUANTISERS, REDUCTIONS, Operand, TileOp, slots_of
from .stimulus.values import Bits, Flavour

_F32 = Format.F32
_PLAIN = (Flavour.ORDINARY, Flavour.ORDINARY, Flavour.WIDE)


class VectorTest(UnitTest):
    parts = base.Parts(UnitRig, UnitDriver, UnitMonitor, VectorScoreboard)

    def op(self, op: VectorOp, m: int, n: int, **formats: Format) -> TileOp:
        return self.placed(lambda placer: vector_op(placer, self.config, op, m, n, **formats))

    def any_job(self, op: VectorOp, flavour: Flavour, widest: int = 70, **formats: Format) -> Job:
        n = around(self.random, self.random.choice((self.config.vector_lanes, 16, 32, 64)), widest)
        return filled(self.random, self.op(op, self.random.randint(1, 4), n, **formats), flavour)

    def any_op(self) -> VectorOp:
        return self.random.choice(list(VectorOp))

    def least(self) -> Job:
        """A job that takes a few cycles."""
        return filled(self.random, self.op(self.any_op(), 1, self.random.randint(1, 4)), Flavour.ORDINARY)

    def given(self, op: VectorOp, d: Format = _F32, **sources: Bits) -> Job:
        """A job on exactly these FP32 values."""
        formats = dict.fromkeys(sources, _F32)
        placed = vector_op(self.dense(), self.config, op, *sources["a"].shape, d=d, **formats)
        return filled(self.random, placed, Flavour.ORDINARY, sources)


@pyuvm.test()
class Forms(VectorTest):
    """Every instruction with random formats, broadcasts, immediates, strides and alignments."""

    def stimulus(self) -> Iterator[Job]:
        for op in VectorOp:
            yield filled(self.random, self.op(op, 1, 1), Flavour.ORDINARY)
        for op in self.random.sample(list(VectorOp) * 8, 8 * len(VectorOp)):
            yield self.any_job(op, Flavour.ORDINARY)
        for op in self.random.sample(list(VectorOp), 6):
            yield filled(
                self.random, self.op(op, self.random.randint(20, 70), self.random.randint(1, 3)), Flavour.WIDE
            )


@pyuvm.test()
class Corners(VectorTest):
    """Thousands of ties, lone sticky bits, carries and near misses for each kind of arithmetic."""

    calm = True

    def stimulus(self) -> Iterator[Job]:
        random = self.random
        partners = {
            VectorOp.VADD: corners.addends,
            VectorOp.VSUB: corners.addends,
            VectorOp.VMUL: corners.factors,
        }
        for op in ELEMENT_WISE:
            a = corners.floats(random, (48 if op == VectorOp.VMUL else 16 if op in partners else 4, 256))
            if slots_of(op) == "dab":
                yield self.given(op, a=a, b=partners.get(op, corners.rivals)(random, a))
            elif slots_of(op) == "da":
                yield from (self.given(op, d, a=a) for d in (_F32, Format.BF16))
        a, b, c = (corners.floats(random, (32, 33)) for _ in "abc")
        c[:16] = [1 << bit & 0xFFFF_FFFF for bit in range(33)]
        yield self.given(VectorOp.VSEL, a=a, b=b, c=c)
        yield self.given(VectorOp.VITOF, a=corners.integers(random, (8, 256)))
        yield self.given(VectorOp.VEXP2, a=corners.powers(random, (12, 256)))
        for op in (VectorOp.VEXP2, VectorOp.VRCP, VectorOp.VRSQRT):
            yield self.given(op, a=corners.near_ties(random, op, 12))
        for op, d in product(QUANTISERS, (*fp8_formats(self.config), Format.E2M1)):
            # The codes of E5M2 span twice as many exponents.
            count = 640 if d == Format.E5M2 else 160
            yield self.given(op, d, a=corners.quantiser_blocks(random, count).reshape(-1, 4 * MX_BLOCK))


@pyuvm.test()
class Sources(VectorTest):
    """Each source of each instruction in every form, and rows that end in each way among the lanes (VU-1)."""

    def stimulus(self) -> Iterator[Job]:
        for op in VectorOp:
            sizes = edges(self.random, self.config.vector_lanes)
            forms = [*product((_F32, Format.BF16), (False, True)), (Format.IMM, False), (None, False)]
            cases = list(product(slots_of(op)[1:] or "d", forms))
            for (slot, (kind, broadcast)), n in zip(cases, cycle(sizes)):
                placed = self.op(
                    op, 2, n, **{slot: kind} if kind in (_F32, Format.BF16) and slot != "d" else {}
                )
                if slot != "d":
                    placed = replace(
                        placed, slots={**placed.slots, slot: self._source(placed, slot, kind, broadcast)}
                    )
                yield filled(self.random, placed, Flavour.SPECIAL)

    def _source(self, op: TileOp, slot: str, kind: Format | None, broadcast: bool) -> Operand:
        """With no format, the source is `d` itself where TILE-6 allows that."""
        if kind == Format.IMM:
            return Operand(int(corners.floats(self.random, (1, 1))[0, 0]), self.random.getrandbits(32), kind)
        if kind is None:
            return op.slots["d" if op.op in ELEMENT_WISE else slot]
        source = op.slots[slot]
        stride = self.random.choice((source.stride, source.stride, 0, min(source.stride, 4)))
        return replace(source, broadcast=broadcast, stride=stride)


@pyuvm.test()
class HardRows(VectorTest):
    """Rows in which two values make a hard sum at any level, or the largest wins by a bit (VU-3 to VU-5)."""

    calm = True

    def stimulus(self) -> Iterator[Job]:
        random, rng = self.random, values.numpy_random(self.random)
        for distance in (1, 2, 4, 8, 16, 32, 64):
            rows, a = np.arange(160 if distance < 64 else 40), np.zeros((160, 2 * distance), np.uint32)
            first, columns = corners.floats(random, (1, len(rows))), rng.integers(0, distance, len(rows))
            a[rows, columns], a[rows, columns + distance] = first, corners.addends(random, first)
            yield self.given(VectorOp.VREDSUM, a=a[rows])
        for op, (m, n) in product(REDUCTIONS[1:], ((200, 2), (150, 4), (100, 7), (40, 19), (12, 70))):
            yield self.given(op, a=corners.rivals(random, np.repeat(corners.floats(random, (m, 1)), n, 1)))


@pyuvm.test()
class Boundaries(VectorTest):
    """Every short row, and rows beside each end of a block and a line, for each width of result."""

    def stimulus(self) -> Iterator[Job]:
        forms = (
            *product((VectorOp.VSUB,), (_F32, Format.BF16)),
            *zip(self.random.sample(QUANTISERS, 2), (Format.E4M3, Format.E2M1), strict=True),
            *product(REDUCTIONS[::2], (_F32,)),
        )
        sizes = (*range(1, 19), *(end + step for end in (32, 48, 64, 96, 128) for step in (-1, 0, 1, 2)))
        for (op, d), n in product(forms, sizes):
            source = self.random.choice((_F32, Format.BF16))
            yield filled(self.random, self.op(op, 2, n, d=d, a=source), self.random.choice(_PLAIN))


@pyuvm.test()
class Values(VectorTest):
    """Every element-wise instruction on NaNs, infinities, zeros, subnormals, overflow and ties."""

    def stimulus(self) -> Iterator[Job]:
        for op, flavour in product(ELEMENT_WISE, Flavour):
            yield self.any_job(op, flavour)
        specials = np.array(values.F32_SPECIALS[:10], np.uint32)
        a, b = np.meshgrid(*[np.concatenate((specials, specials | 1 << 31))] * 2)
        for op in ELEMENT_WISE:
            if slots_of(op) == "dab":
                yield self.given(op, a=a, b=b)
        yield self.given(VectorOp.VSEL, a=a[:2], b=b[-2:], c=a[:2, ::-1])
        specials = np.array([values.F32_SPECIALS], np.uint32)
        for op, d in product(ELEMENT_WISE, (_F32, Format.BF16)):
            if slots_of(op) == "da":
                yield self.given(op, d, a=np.vstack((specials, specials | 1 << 31)))


@pyuvm.test()
class Cancellation(VectorTest):
    """Sums of nearly opposite values, and integers of every length (NUM-2, VU-2)."""

    def stimulus(self) -> Iterator[Job]:
        rng, shape = values.numpy_random(self.random), (4, 64)
        lengths = rng.integers(0, 32, shape, np.uint32)
        noise = rng.integers(0, 1 << 32, shape, np.uint32) >> lengths
        for flavour in (Flavour.ORDINARY, Flavour.SUBNORMAL):
            a = values.f32(self.random, shape, flavour)
            yield self.given(VectorOp.VSUB, a=a, b=a ^ noise >> 7)
            yield self.given(VectorOp.VADD, a=a, b=(a + (noise >> 8)) ^ 1 << 31)
        yield self.given(VectorOp.VITOF, a=np.vstack((noise, -noise, noise & ~np.uint32(0x3F))))
        yield filled(self.random, self.op(VectorOp.VIOTA, 1, 1100), Flavour.ORDINARY)


@pyuvm.test()
class SpecialFunctions(VectorTest):
    """Every segment of every curve, and the whole range of exponents (NUM-9 to NUM-12)."""

    def stimulus(self) -> Iterator[Job]:
        rng, shape = values.numpy_random(self.random), (4, 128)
        segments = np.arange(128, dtype=np.uint32)
        fractions = segments << 16 | rng.integers(0, 1 << 16, shape, np.uint32)
        exponents = rng.integers(0, 127, shape, np.uint32) * 2 + np.array([[0], [1], [0], [1]], np.uint32)
        for op in (VectorOp.VRCP, VectorOp.VRSQRT):
            yield self.given(op, a=exponents << 23 | fractions)
            yield self.given(op, a=fractions[:1] >> rng.integers(0, 23, (1, 128), np.uint32))
        within = (segments + rng.random(shape)) / 128
        for low, high in ((-2, 2), (-165, 130)):
            yield self.given(VectorOp.VEXP2, a=values.from_floats(rng.integers(low, high, shape) + within))
        yield self.given(VectorOp.VEXP2, a=values.from_floats(np.arange(-162, 130)))
        yield self.given(VectorOp.VEXP2, a=values.from_floats(-(2.0 ** -np.arange(60)) * [[1], [-1]]))


@pyuvm.test()
class Reductions(VectorTest):
    """Rows shorter and longer than the 64 partial sums, with ties and NaNs (VU-3 to VU-5)."""

    def stimulus(self) -> Iterator[Job]:
        for op, flavour, widest in product(REDUCTIONS, Flavour, (20, 300)):
            yield self.any_job(op, flavour, widest)
        for op, n in product(REDUCTIONS, (1, 64, 65)):
            rows = np.repeat(
                np.array([[0x8000_0000], [0xFF80_0000], [0xFF80_0001], [0x8000_0000]], np.uint32), n, 1
            )
            rows[3, n // 2] = 0
            yield self.given(op, a=rows)
        yield self.given(VectorOp.VARGMAX, a=values.from_floats(np.minimum(np.arange(1100), 1050)))


@pyuvm.test()
class Quantiser(VectorTest):
    """Both rules into every format, with short blocks and the values that NUM-8 lists."""

    def stimulus(self) -> Iterator[Job]:
        known = values.from_floats(corners.KNOWN_BLOCKS)
        for op, d in product(QUANTISERS, (*fp8_formats(self.config), Format.E2M1)):
            yield self.given(op, d, a=known)
            # Values with five fraction bits hit every tie, at every distance below the block's largest.
            yield self.given(
                op, d, a=values.f32(self.random, (4, 3 * MX_BLOCK), Flavour.ORDINARY) & np.uint32(0xFFFC_0000)
            )
            for flavour in Flavour:
                yield self.any_job(op, flavour, 140, d=d)


@pyuvm.test()
class BusErrors(VectorTest):
    """A failing line is reported for its own command, and for no other (PORT-7)."""

    def stimulus(self) -> Iterator[Job]:
        ops = self.random.sample(list(VectorOp) * 4, 4 * len(VectorOp))
        return self.failing((self.any_job(op, Flavour.ORDINARY, 40) for op in ops), 0.6)


@pyuvm.test()
class FullQueues(VectorTest):
    """The L1 falls silent, while many short commands or one long one fill every queue (PORT-4, PORT-7)."""

    async def main(self) -> None:
        for writes, depth in product((False, True), (1, 1024)):
            await self.congest(
                self.failing((self.least() for _ in range(40)), 0.3), writes=writes, cycles=200, depth=depth
            )
        for op, writes in product((VectorOp.VSEL, VectorOp.VQUANT_CEIL, *REDUCTIONS[:2]), (False, True)):
            job = filled(self.random, self.op(op, 70, self.random.randint(1, 6), a=_F32), Flavour.ORDINARY)
            await self.congest(
                [job], writes=writes, cycles=1100 if op == VectorOp.VREDSUM and writes else 300
            )
        for op in (VectorOp.VMOV, VectorOp.VADD, VectorOp.VREDSUM):
            await self.starve(self.any_job(op, Flavour.ORDINARY, a=_F32))
        await self.starve(Job(self.op(VectorOp.VIOTA, 200, 1)), writes=True)


@pyuvm.test()
class Resets(VectorTest):
    """A reset in the midst of work leaves nothing behind (PORT-1)."""

    async def main(self) -> None:
        await self.resets(lambda: self.any_job(self.any_op(), Flavour.ORDINARY), 30)
        # What a long row leaves behind may show only in a short row of the same instruction.
        for op in (*REDUCTIONS, *QUANTISERS) * 2:
            long, short = (vector_op(self.dense(), self.config, op, 2, n, a=_F32) for n in (400, 1))
            await self.interrupt([filled(self.random, long, Flavour.ORDINARY)], self.random.randint(40, 90))
            await self.play([filled(self.random, short, Flavour.ORDINARY)], drain=False)
            await self.env.driver.wait_for(0)


@pyuvm.test()
class Gating(GatedTest, VectorTest):
    """The clock stops whenever `gate_enable` is low, and no result changes (PORT-12)."""

    def jobs(self) -> Iterator[Job]:
        ops = self.random.sample(list(VectorOp) * 2, 2 * len(VectorOp))
        return self.failing((self.any_job(op, Flavour.ORDINARY) for op in ops), 0.1)


@pyuvm.test()
class Rates(VectorTest):
    """Each element-wise instruction with one or two sources sustains 80% of the lanes (VU-7)."""

    calm = True

    def stimulus(self) -> Iterator[Job]:
        ideal = 512
        for op in ELEMENT_WISE:
            if len(slots := slots_of(op)) in (2, 3):
                formats = dict.fromkeys(slots, _F32)
                arena, n = Arena(self.random, 0, aligned=True), ideal * self.config.vector_lanes // 2
                job = filled(
                    self.random, vector_op(arena, self.config, op, 2, n, **formats), Flavour.ORDINARY
                )
                yield replace(job, cycle_limit=int(ideal / 0.8))


@pyuvm.test()
class Large(VectorTest):
    """Thousands of rows, rows of over 32,768, and the start of a command with each high bit of a size."""

    calm = True

    async def main(self) -> None:
        def op(kind: VectorOp, m: int, n: int, d: Format = _F32) -> TileOp:
            return vector_op(self.dense(), self.config, kind, m, n, d=d, a=Format.BF16)

        sizes = (each for size in HUGE_SIZES for each in ((size, 1), (1, size)))
        await self.begin((op(VectorOp.VIOTA, *size, Format.BF16) for size in sizes), self.least())
        wide = 0x8000 + self.random.randint(1, 200)
        ops = (
            op(VectorOp.VIOTA, 1, wide),
            op(VectorOp.VQUANT_FLOOR, 2100, 1, Format.E2M1),
            op(VectorOp.VMOV, 1, 8300),
        )
        await self.play(filled(self.random, each, Flavour.ORDINARY) for each in ops)
        # Between them, the two answers have every bit of a column set.
        for count in (wide, 0x8000):
            await self.play([self.given(VectorOp.VARGMAX, a=values.from_floats(np.arange(count)))])
