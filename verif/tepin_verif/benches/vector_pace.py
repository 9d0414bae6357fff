"""The vector unit's bench, continued: its pace in every form, and across commands (VU-7, PORT-7)."""

from collections.abc import Sequence
from dataclasses import replace

import pyuvm

from tepin_spec.isa import Format, VectorOp

from . import vector
from .stimulus.operations import vector_op
from .stimulus.placement import Arena, Job
from .stimulus.tiles import QUANTISERS, REDUCTIONS, TileOp, blocks, slots_of

_SHARE = 0.8
_MOST_LANES = 8
_PARTIALS = 64
_COMMAND_CYCLES, _START_CYCLES, _SUM_CYCLES = 4, 24, 48
_KINDS = (VectorOp.VMOV, VectorOp.VADD, VectorOp.VMUL, VectorOp.VRCP, VectorOp.VQUANT_CEIL, *REDUCTIONS)


class PaceTest(vector.VectorTest):
    calm = True

    def plain(self, arena: Arena, op: VectorOp, m: int, n: int, **formats: Format) -> TileOp:
        usual = dict.fromkeys(slots_of(op), Format.F32) | ({"d": Format.E4M3} if op in QUANTISERS else {})
        return vector_op(arena, self.config, op, m, n, **usual | formats)


@pyuvm.test()
class Pace(PaceTest):
    """Reductions, conversions, short rows and runs of commands keep the lanes or the ports busy (VU-7)."""

    async def main(self) -> None:
        arena, lanes = self.dense(), self.config.vector_lanes
        for op in (*REDUCTIONS, VectorOp.VIOTA):
            await self._run([self.plain(arena, op, 2, 128 * lanes)])
        for op, d in zip((*QUANTISERS, VectorOp.VADD), (Format.E4M3, Format.E2M1, Format.BF16), strict=True):
            await self._run([self.plain(arena, op, 2, 128 * lanes, d=d, a=Format.BF16)])
        select = self.plain(arena, VectorOp.VSEL, 2, 128 * lanes)
        await self._run(
            [replace(select, slots={**select.slots, "c": replace(select.slots["c"], broadcast=True)})]
        )
        for op in _KINDS:
            rows = 24 if op == VectorOp.VREDSUM else 96
            await self._run([self.plain(arena, op, rows, lanes)])
            await self._run([self.plain(arena, op, rows // 4, 5 * lanes)])
            await self._run([self.plain(arena, op, 1, lanes) for _ in range(16)])
        kinds = [op for op in _KINDS if op != VectorOp.VREDSUM]
        await self._run([self.plain(arena, op, 1, 8 * lanes) for op in self.random.choices(kinds, k=24)])

    async def _run(self, ops: Sequence[TileOp]) -> None:
        limit = sum(op.m * self._row_cycles(op) / _SHARE + _COMMAND_CYCLES for op in ops) + _START_CYCLES
        limit += _SUM_CYCLES * (ops[-1].op == VectorOp.VREDSUM)
        await self.timed(
            f"{len(ops)} like {ops[0].name} {ops[0].m} x {ops[0].n} (VU-7)", [*map(Job, ops)], limit
        )

    def _row_cycles(self, op: TileOp) -> int:
        lanes = min(self.config.vector_lanes, _MOST_LANES)
        reads = sum(region.pieces for slot in op.slots if slot != "d" for region in op.regions(slot))
        writes = op.destination[0].pieces // op.m + blocks(op.n) * (op.op in QUANTISERS)
        columns = max(op.n, _PARTIALS) if op.op == VectorOp.VREDSUM else op.n
        return max(-(-columns // lanes), reads // op.m, writes)


@pyuvm.test()
class RunAhead(PaceTest):
    """Reads and writes go on while the L1 answers none (PORT-7)."""

    async def main(self) -> None:
        for writes in (False, True):
            op = self.plain(self.dense(), VectorOp.VMOV, 2 * self.config.lines_in_flight + 16, 16)
            await self.run_ahead(Job(op), writes=writes)
        await self.play([self.least()])
