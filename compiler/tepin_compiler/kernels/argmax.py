"""The best token of logits that are spread over the slices."""

import math
from collections.abc import Sequence

from .. import language as tl


@tl.kernel
def argmax(
    system: tl.System,
    out: tl.Tile,
    strips: Sequence[tl.Tile],
    own: tl.Tile,
    gathered: tuple[tl.Tile, tl.Tile],
    pitch: int,
    strip_width: int,
) -> None:
    """Writes each row's token id to the column `out`, as an integer.

    Slice `s` holds the logits from `s × pitch` in `strips` of `strip_width`, some of them short or empty.
    Each strip offers its best value and that value's column. `own` has room for those, and `gathered` for
    every slice's values, and their columns.
    """
    count = len(strips)
    values, columns = own[:, :count], own[:, count:]
    for index, strip in enumerate(strips):
        if strip.columns == 0:
            tl.copy(values[:, index], -math.inf)
        tl.reduce_max(values[:, index], strip)
        tl.argmax(columns[:, index], strip)
    all_values, all_columns = gathered
    system.all_gather(all_values, values)
    system.all_gather(all_columns, columns)
    tl.argmax(out, all_values)
    for row in tl.range(out.rows):
        winner = tl.load(out[row].address)
        first_token = winner // count * pitch + winner % count * strip_width
        tl.store(out[row].address, first_token + tl.load(all_columns[row, winner].address))
