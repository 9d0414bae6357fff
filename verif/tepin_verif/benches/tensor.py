"""The tensor unit's bench (TU-1 to TU-8, PORT-7)."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import pyuvm

from tepin_refmodel import tensor
from tepin_refmodel.command import Command
from tepin_spec.isa import MAX_DIMENSION, Format, TensorOp, Unit

from .kit import base
from .kit.arithmetic import TensorScoreboard
from .kit.memory import SparseMemory
from .kit.scenarios import HUGE_SIZES, GatedTest, UnitTest
from .kit.unit import UnitDriver, UnitMonitor, UnitRig
from .stimulus import corners, values
from .stimulus.operations import BF16_MODE, Mode, around, edges, mx_modes, tensor_forms, tensor_op
from .stimulus.placement import Arena, Job, elements, filled
from .stimulus.tiles import BITS, TileOp, blocks
from .stimulus.values import Flavour

_E4M3_MODE, _MIXED_MODE, _E2M1_MODE = (Format.E4M3,) * 2, (Format.E4M3, Format.E2M1), (Format.E2M1,) * 2
RATES = {BF16_MODE: 4, _E4M3_MODE: 16, _MIXED_MODE: 32, _E2M1_MODE: 64}
# Sums that rounding carries up to a power of two: 1 - 2^-26, and 12 × 448 × 6 + 256 × 2 - 2^-9 × 0.5.
_CARRIES = (
    (BF16_MODE, [0x3F80, 0xB280], [0x3F80, 0x3F80]),
    (_MIXED_MODE, [0x7E] * 12 + [0x78, 0x81], [7] * 12 + [4, 1]),
)


class TensorTest(UnitTest):
    parts = base.Parts(UnitRig, UnitDriver, UnitMonitor, TensorScoreboard)

    def op(self, op: TensorOp, mode: Mode, m: int, n: int, k: int) -> TileOp:
        return self.placed(lambda placer: tensor_op(placer, op, mode, m, n, k))

    def depth(self, mode: Mode, lines: float) -> int:
        """A K of up to so many lines of B, often next to the end of a group, a block or a line."""
        step = self.random.choice((4, 32) if mode == BF16_MODE else (32, 64))
        return around(self.random, step, int(lines * 512 // BITS[mode[1]]))

    def small(self, op: TensorOp, mode: Mode, flavour: Flavour) -> Job:
        m, n = self.random.randint(1, 5), around(self.random, self.config.tensor_lanes, 12)
        return filled(self.random, self.op(op, mode, m, n, self.depth(mode, 1.5)), flavour)

    def any_job(self) -> Job:
        return self.small(*self.random.choice(tensor_forms(self.config)), Flavour.ORDINARY)

    def least(self, m: int = 1, n: int = 1, k: int | None = None) -> Job:
        """A job that takes a few cycles, unless a size is given."""
        form = self.random.choice(tensor_forms(self.config))
        k = self.random.randint(0, 4) if k is None else k
        return filled(self.random, self.op(*form, m, n, k), Flavour.ORDINARY)


@pyuvm.test()
class Forms(TensorTest):
    """Every instruction in every mode, on one element and on a small matrix."""

    def stimulus(self) -> Iterator[Job]:
        for (op, mode), size in product(
            tensor_forms(self.config), ((1, 1, 1), (2, 3, 64), (3, 5, 0), (1, 1, 0))
        ):
            yield filled(self.random, self.op(op, mode, *size), Flavour.ORDINARY)


@pyuvm.test()
class Corners(TensorTest):
    """Addends that tie, cancel, overflow and underflow, and a D that is hard to add to (TU-3 to TU-5)."""

    calm = True

    def stimulus(self) -> Iterator[Job]:
        modes = [BF16_MODE, BF16_MODE, *mx_modes(self.config), _E2M1_MODE]
        for turn in range(180):
            mode, m, n = modes[turn % len(modes)], 16, 16
            k = 4 if mode == BF16_MODE else 64 if mode == _E2M1_MODE else 32
            given = corners.tensor_operands(self.random, mode, m, n, k)
            job = filled(
                self.random, tensor_op(self.dense(), TensorOp.MM_NT, mode, m, n, k), Flavour.WIDE, given
            )
            if self.random.random() < 0.3:
                given["d"] = corners.addends(self.random, self._result(job))
                job = filled(self.random, replace(job.op, op=TensorOp.MMA_NT), Flavour.WIDE, given)
            yield job
        for _ in range(10):
            op = tensor_op(self.dense(), TensorOp.MM_NT, _E2M1_MODE, 16, 16, 64)
            yield filled(self.random, op, Flavour.WIDE, corners.lopsided_blocks(self.random, 16, 16))

    def _result(self, job: Job) -> values.Bits:
        memory, command = SparseMemory(), Command.from_fields(Unit.TENSOR, job.op.command(self.random))
        memory.load(job.image)
        tensor.execute(memory, command)
        return command.d.read_fp32(memory, command.m, command.n)


@pyuvm.test()
class Ragged(TensorTest):
    """M, N and K that end inside tiles, lanes, groups and blocks, with any stride and alignment."""

    def stimulus(self) -> Iterator[Job]:
        random, config = self.random, self.config
        rows, columns = config.tile_rows, config.tile_columns
        for op, mode in tensor_forms(config):
            sizes = (
                (1, around(random, columns, 3 * columns + 1), self.depth(mode, 4)),
                (rows + random.randint(1, rows + 2), random.randint(1, 5), self.depth(mode, 2)),
                (rows + random.randint(0, 2), columns + random.randint(0, 5), self.depth(mode, 1.3)),
                (
                    around(random, rows, rows),
                    around(random, config.tensor_lanes, columns),
                    self.depth(mode, 3),
                ),
                (random.randint(1, 2), random.randint(1, 3), self.depth(mode, 20)),
            )
            for size in sizes:
                yield filled(random, self.op(op, mode, *size), Flavour.ORDINARY)


@pyuvm.test()
class Edges(TensorTest):
    """Each way for M and N to end among tiles, and for K to end among groups, in every form (TU-3, TU-7)."""

    def stimulus(self) -> Iterator[Job]:
        random, config = self.random, self.config
        for turn, (m, n) in enumerate(
            product(edges(self.random, config.tile_rows), edges(self.random, config.tile_columns))
        ):
            op = list(TensorOp)[turn % len(TensorOp)]
            mode = random.choice([mode for each, mode in tensor_forms(config) if each == op])
            yield filled(random, self.op(op, mode, m, n, random.randint(1, 4)), Flavour.ORDINARY)
        for op, mode in tensor_forms(config):
            for k in edges(self.random, tensor.GROUP_SIZES[mode]):
                yield filled(
                    random, self.op(op, mode, random.randint(1, 2), random.randint(1, 5), k), Flavour.ORDINARY
                )


@pyuvm.test()
class Boundaries(TensorTest):
    """K beside every end of a beat, a block and a line, after a command that leaves NaNs behind (TU-3)."""

    def stimulus(self) -> Iterator[Job]:
        random = self.random
        forms = [(TensorOp.MM_NN, BF16_MODE), *product([TensorOp.MM_NT], (BF16_MODE, *mx_modes(self.config)))]
        for op, mode in forms:
            ends = (4, 8, 32, 64) if mode == BF16_MODE else (16, 32, 48, 64, 96, 128, 160, 256)
            for k in (end + step for end in ends for step in (-1, 0, 1, 2)):
                yield self._poison(op, mode)
                yield filled(
                    random, self.op(op, mode, random.randint(1, 2), random.randint(1, 4), k), Flavour.ORDINARY
                )
        for size in range(1, 35):
            for op, mode in (forms[0], random.choice(forms[1:])):
                shape = (2, size) if op == TensorOp.MM_NN or random.random() < 0.5 else (size, 2)
                yield filled(random, self.op(TensorOp(op + size % 2), mode, *shape, 2), Flavour.ORDINARY)

    def _poison(self, op: TensorOp, mode: Mode) -> Job:
        """Two lines of ones for each row of B: every scale and every BF16 or FP8 element is a NaN."""
        placed = self.op(op, mode, 2, 4, 1024 // BITS[mode[1]])
        regions = (region for slot in "ab" for region in placed.regions(slot))
        return Job(placed, [(start, b"\xff" * region.size) for region in regions for start in region.starts])


@pyuvm.test()
class Values(TensorTest):
    """NaNs, infinities, zeros, subnormals, overflow and ties, in every form (TU-4 to TU-6)."""

    def stimulus(self) -> Iterator[Job]:
        flavours = (*Flavour, Flavour.SPECIAL, Flavour.SUBNORMAL)
        for (op, mode), flavour in product(tensor_forms(self.config), flavours):
            yield self.small(op, mode, flavour)


@pyuvm.test()
class Cancellation(TensorTest):
    """Products that cancel inside a group or across groups, wholly or all but one."""

    def stimulus(self) -> Iterator[Job]:
        random, m, n = self.random, 4, 6
        for mode, half in product((BF16_MODE, *mx_modes(self.config)), (1, 2, 4, 32, 32, 64)):
            a, b = (
                elements(random, (rows, half), Flavour.ORDINARY, kind)
                for rows, kind in zip((m, n), mode, strict=True)
            )
            negated = b ^ (1 << BITS[mode[1]] - 1)
            negated[1::2, random.randrange(half)] ^= 1
            given = {"a": np.hstack((a, a)), "b": np.hstack((b, negated))}
            for slot, rows in (("a", m), ("b", n)):
                flavour = random.choice((Flavour.ORDINARY, Flavour.SUBNORMAL))
                given[f"{slot}_scales"] = np.tile(
                    values.scales(random, (1, rows), flavour), (blocks(2 * half), 1)
                )
            op = self.op(random.choice((TensorOp.MM_NT, TensorOp.MMA_NT)), mode, m, n, 2 * half)
            yield filled(random, op, Flavour.SPARSE, given)


@pyuvm.test()
class KnownValues(TensorTest):
    """Every element code, the scale bytes 0, 134 and 255, and the packed byte 0x71 (NUM-5 to NUM-8)."""

    def stimulus(self) -> Iterator[Job]:
        ones = {Format.E4M3: 0x38, Format.E5M2: 0x3C, Format.E2M1: 0x2}
        scales = np.array([[0, 134, 255, 127]], np.uint32)
        for mode in mx_modes(self.config):
            arena = Arena(self.random, 0, aligned=True)
            codes = [np.arange(1 << BITS[kind], dtype=np.uint32)[:, None] for kind in mode]
            units = [np.full((1, 1), ones[kind], np.uint32) for kind in mode]
            for a, b in ((codes[0], units[1]), (units[0], codes[1])):
                op = tensor_op(arena, TensorOp.MM_NT, mode, len(a), len(b), 1)
                yield filled(self.random, op, Flavour.COARSE, {"a": a, "b": b})
            a = np.array([[ones[mode[0]], 0], [0, ones[mode[0]]]] * 2, np.uint32)
            given = {"a": a, "b": np.array([[1, 7]] * 4, np.uint32), "a_scales": scales, "b_scales": scales}
            yield filled(self.random, tensor_op(arena, TensorOp.MM_NT, mode, 4, 4, 2), Flavour.COARSE, given)
        for mode, row, column in _CARRIES:
            given = {"a": np.array([row], np.uint32), "b": np.array([column], np.uint32)}
            yield filled(self.random, self.op(TensorOp.MM_NT, mode, 1, 1, len(row)), Flavour.COARSE, given)


@pyuvm.test()
class SameAddresses(TensorTest):
    """One command again and again on new data, so that nothing may linger in the operand registers."""

    def stimulus(self) -> Iterator[Job]:
        for form in tensor_forms(self.config):
            op = self.small(*form, Flavour.ORDINARY).op
            yield from (filled(self.random, op, Flavour.ORDINARY) for _ in range(2))


@pyuvm.test()
class BusErrors(TensorTest):
    """A failing line is reported for its own command, and for no other (PORT-7)."""

    def stimulus(self) -> Iterator[Job]:
        yield from self.failing(
            (self.small(*form, Flavour.ORDINARY) for form in tensor_forms(self.config) * 4), 0.6
        )
        rows, columns = self.config.tile_rows, self.config.tile_columns
        yield from self.failing((self.least(*size) for size in ((rows + 1, 1), (1, columns + 1)) * 6), 0.7)


@pyuvm.test()
class FullQueues(TensorTest):
    """The L1 falls silent, while many short commands or one long one fill every queue (PORT-4, PORT-7)."""

    async def main(self) -> None:
        for writes, depth in product((False, True), (1, 1024)):
            await self.congest(
                self.failing((self.least() for _ in range(40)), 0.2), writes=writes, cycles=300, depth=depth
            )
        await self.congest([self.least(300, 1, 0)], writes=True, cycles=1200)
        await self.congest([self.least(1, 2, 3000)], writes=False, cycles=400)
        for form in self.random.sample(tensor_forms(self.config), 3):
            await self.starve(self.small(*form, Flavour.ORDINARY))
        await self.starve(self.least(8 * self.config.tile_rows, 1, 1), writes=True)


@pyuvm.test()
class Resets(TensorTest):
    """A reset in the midst of work leaves nothing behind (PORT-1)."""

    async def main(self) -> None:
        await self.resets(self.any_job, 24)


@pyuvm.test()
class Gating(GatedTest, TensorTest):
    """The clock stops whenever `gate_enable` is low, and no result changes (PORT-12)."""

    def jobs(self) -> Iterator[Job]:
        forms = tensor_forms(self.config) * 4
        jobs = (self.small(*form, Flavour.ORDINARY) for form in self.random.sample(forms, len(forms)))
        return self.failing(jobs, 0.1)


@pyuvm.test()
class Rates(TensorTest):
    """Each mode sustains 90% of its stated rate on a full tile with a long K (TU-8)."""

    calm = True

    def stimulus(self) -> Iterator[Job]:
        config = self.config
        m, n, steps = config.tile_rows, config.tile_columns, 64
        for op, mode in (*product([TensorOp.MM_NT], RATES), (TensorOp.MM_NN, BF16_MODE)):
            placed = tensor_op(Arena(self.random, 0, aligned=True), op, mode, m, n, steps * RATES[mode])
            ideal = m * n * steps // config.tensor_lanes
            yield replace(filled(self.random, placed, Flavour.ORDINARY), cycle_limit=int(ideal / 0.9))


@pyuvm.test()
class Large(TensorTest):
    """M and N in the thousands, the largest K in every way to reach a tile, and each high bit of a size.

    A command with a high bit is only started. It has a tile to spare, so the bit must outlast that tile.
    """

    calm = True

    async def main(self) -> None:
        def op(mode: Mode, *size: int) -> TileOp:
            return tensor_op(self.dense(), TensorOp.MM_NT, mode, *size)

        rows, columns = self.config.tile_rows, self.config.tile_columns
        sizes = (
            each
            for size in HUGE_SIZES
            for each in (
                (min(size + rows, MAX_DIMENSION), 1, 0),
                (1, min(size + columns, MAX_DIMENSION), 0),
                (1, 1, size),
            )
        )
        await self.begin((op(_E2M1_MODE, *size) for size in sizes), self.any_job(), 80 + rows)
        # All ones, unless the HBM is too small.
        tall = min(0x7FF, self.config.hbm_bytes // (8 * columns))
        deep = min(MAX_DIMENSION, self.config.hbm_bytes // columns)
        for size in ((tall, columns + 1, 1), (1, 4200, 1), (rows + 1, 1, deep), (1, columns + 1, deep)):
            await self.play([filled(self.random, op(_E2M1_MODE, *size), Flavour.COARSE)])
