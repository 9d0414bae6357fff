"""A matrix product that keeps every tensor unit busy."""

from dataclasses import dataclass

from tepin_spec.config import LINE_BYTES, ChipConfig

from .. import language as tl

_LINE_COLUMNS = LINE_BYTES // 4


@dataclass(frozen=True)
class Units:
    """How a product is shared out. No choice here changes a bit of it (TU-3)."""

    count: int
    column_step: int
    rows_for_all: int
    """With this many rows, each unit gets a full tile of them."""

    @classmethod
    def of(cls, config: ChipConfig) -> "Units":
        count = config.tensor_units
        return cls(count, max(_LINE_COLUMNS, config.tensor_lanes), count * config.tile_rows)

    def staging_size(self, rows: int, columns: int) -> int:
        """The FP32 elements of staging that a product of at most this size needs."""
        return min(rows, self.rows_for_all) * columns if self.count > 1 else 0


@tl.kernel
def parallel_matmul(out: tl.Tile, a: tl.Tile, b: tl.Tile | tl.Transposed, staging: int, units: Units) -> None:
    """out = a × b, in parts whose outputs have disjoint byte ranges, so that they run together (TILE-8)."""
    rows, columns = out.rows, out.columns
    if units.count == 1:
        tl.matmul(out, a, b)
        return

    with tl.when(rows >= units.rows_for_all):
        height = tl.ceil_divide(rows, units.count)
        for top in tl.range(0, rows, height):
            band = slice(top, tl.smaller(top + height, rows))
            tl.matmul(out[band], a[band], b)

    with tl.when(rows < units.rows_for_all):
        width = tl.round_up(tl.ceil_divide(columns, units.count), units.column_step)

        def strip(left: tl.Int) -> slice:
            return slice(left, tl.smaller(left + width, columns))

        def staged(part: slice) -> tl.Tile:
            return tl.Tile.dense(staging + 4 * rows * (part.start - width), rows, part.stop - part.start)

        first = strip(0)
        tl.matmul(out[:, first], a, b[:, first])
        with tl.when(rows == 1):
            for part in map(strip, tl.range(width, columns, width)):
                tl.matmul(out[:, part], a, b[:, part])
        # Strips of several rows interleave in memory, so the other units write apart, and a copy follows.
        with tl.when(rows > 1):
            for part in map(strip, tl.range(width, columns, width)):
                tl.matmul(staged(part), a, b[:, part])
            for part in map(strip, tl.range(width, columns, width)):
                tl.copy(out[:, part], staged(part))
