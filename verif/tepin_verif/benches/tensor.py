"""The tensor unit's bench (TU-1 to TU-8, PORT-7)."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import pyuvm

from tepin_refmodel import tensor
from tepin_refmodel.command import Command
from tepin_spec.isa import Format, TensorOp, Unit

from .kit import base
from .kit.unit import GatedTest, UnitDriver, UnitMonitor, UnitRig, UnitScoreboard, Work
from .stimulus import values
from .stimulus.operations import BF16_MODE, Mode, around, mx_modes, tensor_forms, tensor_op
from .stimulus.placement import Arena, Job, elements, filled, with_bus_error
from .stimulus.tiles import BITS, TileOp, blocks
from .stimulus.values import Flavour

_E4M3_MODE, _MIXED_MODE, _E2M1_MODE = (Format.E4M3,) * 2, (Format.E4M3, Format.E2M1), (Format.E2M1,) * 2
_RATES = {BF16_MODE: 4, _E4M3_MODE: 16, _MIXED_MODE: 32, _E2M1_MODE: 64}


class TensorScoreboard(UnitScoreboard):
    def execute(self, work: Work) -> None:
        tensor.execute(self.rig.reference, Command.from_fields(Unit.TENSOR, work.command))


class TensorTest(base.BenchTest):
    parts = base.Parts(UnitRig, UnitDriver, UnitMonitor, TensorScoreboard)

    def op(self, op: TensorOp, mode: Mode, m: int, n: int, k: int) -> TileOp:
        return tensor_op(Arena.anywhere(self.random, self.config), op, mode, m, n, k)

    def depth(self, mode: Mode, lines: float) -> int:
        """A K of up to so many lines of B, often next to the end of a group, a block or a line."""
        step = self.random.choice((4, 32) if mode == BF16_MODE else (32, 64))
        return around(self.random, step, int(lines * 512 // BITS[mode[1]]))

    def small(self, op: TensorOp, mode: Mode, flavour: Flavour) -> Job:
        m, n = self.random.randint(1, 5), around(self.random, self.config.tensor_lanes, 12)
        return filled(self.random, self.op(op, mode, m, n, self.depth(mode, 1.5)), flavour)


@pyuvm.test()
class Forms(TensorTest):
    """Every instruction in every mode, on one element and on a small matrix."""

    def stimulus(self) -> Iterator[Job]:
        for (op, mode), size in product(tensor_forms(self.config), ((1, 1, 1), (2, 3, 64), (3, 5, 0))):
            yield filled(self.random, self.op(op, mode, *size), Flavour.ORDINARY)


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
        for form in tensor_forms(self.config) * 4:
            job = self.small(*form, Flavour.ORDINARY)
            yield with_bus_error(self.random, job) if self.random.random() < 0.6 else job


@pyuvm.test()
class Gating(GatedTest, TensorTest):
    """The clock stops whenever `gate_enable` is low, and no result changes (PORT-12)."""

    def jobs(self) -> Iterator[Job]:
        forms = tensor_forms(self.config) * 4
        for op, mode in self.random.sample(forms, len(forms)):
            job = self.small(op, mode, Flavour.ORDINARY)
            yield with_bus_error(self.random, job) if self.random.random() < 0.1 else job


@pyuvm.test()
class Rates(TensorTest):
    """Each mode sustains 90% of its stated rate on a full tile with a long K (TU-8)."""

    calm = True

    def stimulus(self) -> Iterator[Job]:
        config = self.config
        m, n, steps = config.tile_rows, config.tile_columns, 64
        for op, mode in (*product([TensorOp.MM_NT], _RATES), (TensorOp.MM_NN, BF16_MODE)):
            placed = tensor_op(Arena(self.random, 0, aligned=True), op, mode, m, n, steps * _RATES[mode])
            ideal = m * n * steps // config.tensor_lanes
            yield replace(filled(self.random, placed, Flavour.ORDINARY), cycle_limit=int(ideal / 0.9))
