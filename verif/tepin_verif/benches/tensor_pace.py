"""The tensor unit's bench, continued: its pace on every shape, and across commands (TU-8, PORT-7)."""

from itertools import product

import pyuvm

from tepin_refmodel.tensor import GROUP_SIZES
from tepin_spec.isa import MAX_DIMENSION, TensorOp

from . import tensor
from .kit.arithmetic import moves_of, reads_of, tiles_of
from .stimulus.operations import BF16_MODE, Mode, tensor_op
from .stimulus.placement import Job
from .stimulus.tiles import TileOp

_SHARE = 0.8
_ADDEND_CYCLES, _LEAST_CYCLES, _TILE_CYCLES, _START_CYCLES = 6, 8, 4, 48


@pyuvm.test()
class Pace(tensor.TensorTest):
    """Reads, arithmetic and writes overlap, on short, narrow and empty tiles and across commands (TU-8)."""

    calm = True

    async def main(self) -> None:
        rows, columns, lanes = self.config.tile_rows, self.config.tile_columns, self.config.tensor_lanes
        for turn, mode in enumerate(tensor.RATES):
            group, form = GROUP_SIZES[mode], (TensorOp.MM_NT, TensorOp.MMA_NT)[turn % 2]
            await self._run(form, mode, rows, columns, 2 * group, count=4)
            await self._run(form, mode, 1, 2 * columns, 16 * group)
            await self._run(form, mode, 7, lanes, 16 * group)
            await self._run(form, mode, 1, 1, 24 * group)
            await self._run(form, mode, 1, 1, 1, count=12)
        for form, k in product((TensorOp.MM_NN, TensorOp.MMA_NN), (0, 4)):
            await self._run(form, BF16_MODE, 2 * rows, 2 * columns, k)
            await self._run(form, BF16_MODE, 1, 1, k, count=12)
        await self._run(TensorOp.MM_NT, BF16_MODE, 12 * rows, 1, 4)
        await self._run(TensorOp.MM_NT, BF16_MODE, 1, 24 * columns, 0)

    async def _run(self, form: TensorOp, mode: Mode, m: int, n: int, k: int, count: int = 1) -> None:
        arena = self.dense()
        ops = [tensor_op(arena, form, mode, m, n, k) for _ in range(count)]
        costs = [self._costs(tile, mode) for op in ops for tile in tiles_of(self.config, op)]
        # The first reads and the last writes have nothing to overlap.
        ends = min(costs[0][0], 3 * self.config.tile_rows + self.config.tile_columns) + costs[-1][-1]
        limit = (
            sum(max(*each, _LEAST_CYCLES) / _SHARE + _TILE_CYCLES for each in costs) + ends + _START_CYCLES
        )
        await self.timed(
            f"{count} of {ops[0].name} {mode[0].name} {mode[1].name} {m} x {n} x {k} (TU-8)",
            [*map(Job, ops)],
            limit,
        )

    def _costs(self, tile: TileOp, mode: Mode) -> tuple[int, int, int]:
        """The cycles of a tile's reads, of its arithmetic and of its writes."""
        group = GROUP_SIZES[mode]
        beats = tile.m * -(-tile.n // self.config.tensor_lanes) * group // tensor.RATES[mode]
        arithmetic = -(-tile.k // group) * max(beats, _ADDEND_CYCLES)
        return reads_of(self.config, tile), arithmetic, moves_of(self.config, tile)


@pyuvm.test()
class RunAhead(tensor.TensorTest):
    """Reads and writes go on while the L1 answers none (PORT-7)."""

    calm = True

    async def main(self) -> None:
        rows, columns, lines = self.config.tile_rows, self.config.tile_columns, self.config.lines_in_flight
        k = min(32 * lines, MAX_DIMENSION)
        for size, writes in (((1, columns // 4, k), False), ((4 * rows, columns, 4), True)):
            await self.run_ahead(
                Job(tensor_op(self.dense(), TensorOp.MM_NT, BF16_MODE, *size)), writes=writes
            )
        await self.play([self.least()])
