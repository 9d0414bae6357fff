"""The scoreboards of the tensor and vector units: the reference's result, and no needless request."""

from dataclasses import replace
from itertools import product

from tepin_refmodel import tensor, vector
from tepin_refmodel.command import Command
from tepin_spec.config import LINE_BYTES, ChipConfig
from tepin_spec.isa import TensorOp, Unit

from ..stimulus.tiles import Region, TileOp
from .unit import UnitScoreboard, Work

_READ_ELEMENTS = 16


def tiles_of(config: ChipConfig, op: TileOp) -> list[TileOp]:
    """An instruction of the size of each of its tiles (TU-7)."""
    rows, columns = config.tile_rows, config.tile_columns
    return [
        replace(op, m=min(rows, op.m - row), n=min(columns, op.n - column))
        for row, column in product(range(0, op.m, rows), range(0, op.n, columns))
    ]


def _sources_of(op: TileOp) -> list[Region]:
    """What an instruction reads, with D last."""
    slots = "abd" if op.op in (TensorOp.MMA_NT, TensorOp.MMA_NN) else "ab"
    return [region for slot in slots for region in op.regions(slot)]


def reads_of(config: ChipConfig, tile: TileOp) -> int:
    """The most requests that TU-8 allows for a tile."""
    operands = [region for slot in "ab" for region in tile.regions(slot)]
    accumulates = len(_sources_of(tile)) > len(operands)
    return sum(region.pieces for region in operands) + accumulates * moves_of(config, tile)


def moves_of(config: ChipConfig, tile: TileOp) -> int:
    """The steps in which a tile of D may come or go: an output for each lane, and a line at most."""
    return tile.m * -(-tile.n // min(config.tensor_lanes, LINE_BYTES // 4))


class _TrafficScoreboard(UnitScoreboard):
    def check_traffic(self, work: Work, *, read_bytes: int, reads: int, writes: int) -> None:
        """The most that the unit may ask of the L1 for a command."""
        read = [access.size for access in work.accesses if not access.write]
        for what, seen, most in (
            ("bytes read", sum(read), read_bytes),
            ("reads", len(read), reads),
            ("writes", len(work.accesses) - len(read), writes),
        ):
            if seen > most:
                self.fail(f"{work.job.op} took {seen} {what}, and TU-8 or VU-7 allows {most}")


class TensorScoreboard(_TrafficScoreboard):
    def execute(self, work: Work) -> None:
        tensor.execute(self.rig.reference, Command.from_fields(Unit.TENSOR, work.command))
        tiles = tiles_of(self.context.config, work.job.op)
        sources = [region for tile in tiles for region in _sources_of(tile)]
        self.check_traffic(
            work,
            read_bytes=sum(region.rows * region.size for region in sources),
            reads=sum(reads_of(self.context.config, tile) for tile in tiles),
            writes=sum(tile.destination[0].pieces for tile in tiles),
        )


class VectorScoreboard(_TrafficScoreboard):
    def execute(self, work: Work) -> None:
        vector.execute(self.rig.reference, Command.from_fields(Unit.VECTOR, work.command))
        op = work.job.op
        sources = [region for slot in op.slots if slot != "d" for region in op.regions(slot)]
        results, *scales = op.destination
        self.check_traffic(
            work,
            read_bytes=sum(region.rows * region.size for region in sources),
            reads=len(sources) * op.m * -(-op.n // _READ_ELEMENTS),
            writes=results.pieces + sum(region.rows * region.size for region in scales),
        )
