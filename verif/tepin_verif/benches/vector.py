"""The vector unit's bench (VU-1 to VU-7, NUM-8 to NUM-12, PORT-7)."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import pyuvm

from tepin_refmodel import vector
from tepin_refmodel.command import Command
from tepin_spec.isa import MX_BLOCK, Format, Unit, VectorOp

from .kit import base
from .kit.unit import GatedTest, UnitDriver, UnitMonitor, UnitRig, UnitScoreboard, Work
from .stimulus import values
from .stimulus.operations import around, fp8_formats, vector_op
from .stimulus.placement import Arena, Job, filled, with_bus_error
from .stimulus.tiles import ELEMENT_WISE, QUANTISERS, REDUCTIONS, TileOp, slots_of
from .stimulus.values import Bits, Flavour

_F32 = Format.F32
# Each row is a block. Its first value sets the scale, and the rest are the cases of NUM-8's table.
_KNOWN_BLOCKS = (
    (6, 0.25, 1.25, 2.5, 5),
    (448, 1.0625001, 1.0625, -0.0, 2**-10),
    (465, 464, 1.0625001, -465, 449),
    (57344, 1.125, 1.375, 2**-17, 3 * 2**-17),
    (957, 956, 1, 0, -957),
    (0, 0, 0, 0, 0),
    (-0.0, 0, -0.0, 0, 0),
    (2**-149, 2**-127, 2**-126, 0, 0),
    (3.4028235e38, 1, -3e38, 0, 2**120),
    (1, 2, np.inf, 3, 4),
    (1, 2, 3, 4, np.nan),
    (np.nextafter(np.float32(256), np.float32(0)), 1, 2, 3, 4),
    (np.nextafter(np.float32(448), np.float32(512)), 1, 2, 3, 4),
    (np.nextafter(np.float32(6), np.float32(8)), 1, 2, 3, 4),
)


class VectorScoreboard(UnitScoreboard):
    def execute(self, work: Work) -> None:
        vector.execute(self.rig.reference, Command.from_fields(Unit.VECTOR, work.command))


class VectorTest(base.BenchTest):
    parts = base.Parts(UnitRig, UnitDriver, UnitMonitor, VectorScoreboard)

    def op(self, op: VectorOp, m: int, n: int, **formats: Format) -> TileOp:
        return vector_op(Arena.anywhere(self.random, self.config), self.config, op, m, n, **formats)

    def any_job(self, op: VectorOp, flavour: Flavour, widest: int = 70, **formats: Format) -> Job:
        n = around(self.random, self.random.choice((self.config.vector_lanes, 16, 32, 64)), widest)
        return filled(self.random, self.op(op, self.random.randint(1, 4), n, **formats), flavour)

    def given(self, op: VectorOp, d: Format = _F32, **sources: Bits) -> Job:
        """A job on exactly these FP32 values."""
        arena = Arena.anywhere(self.random, self.config, aligned=True)
        formats = dict.fromkeys(sources, _F32)
        placed = vector_op(arena, self.config, op, *sources["a"].shape, d=d, **formats)
        return filled(self.random, placed, Flavour.ORDINARY, sources)


@pyuvm.test()
class Forms(VectorTest):
    """Every instruction with random formats, broadcasts, immediates, strides and alignments."""

    def stimulus(self) -> Iterator[Job]:
        for op in VectorOp:
            yield filled(self.random, self.op(op, 1, 1), Flavour.ORDINARY)
        for op in self.random.sample(list(VectorOp) * 6, 6 * len(VectorOp)):
            yield self.any_job(op, Flavour.ORDINARY)
        for op in self.random.sample(list(VectorOp), 6):
            yield filled(
                self.random, self.op(op, self.random.randint(20, 70), self.random.randint(1, 3)), Flavour.WIDE
            )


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
        known = values.from_floats(_KNOWN_BLOCKS)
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
        for op in self.random.sample(list(VectorOp) * 2, 2 * len(VectorOp)):
            job = self.any_job(op, Flavour.ORDINARY, 40)
            yield with_bus_error(self.random, job) if self.random.random() < 0.6 else job


@pyuvm.test()
class Gating(GatedTest, VectorTest):
    """The clock stops whenever `gate_enable` is low, and no result changes (PORT-12)."""

    def jobs(self) -> Iterator[Job]:
        for op in self.random.sample(list(VectorOp) * 2, 2 * len(VectorOp)):
            job = self.any_job(op, Flavour.ORDINARY)
            yield with_bus_error(self.random, job) if self.random.random() < 0.1 else job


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
