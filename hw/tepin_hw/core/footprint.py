"""The bytes that an instruction may touch, as an outline of each of its regions (TILE-4, TILE-8)."""

from enum import IntEnum

from amaranth.lib import wiring
from amaranth.lib.wiring import Out


class Region(IntEnum):
    """No instruction has more than five regions, so some that never occur together share a place."""

    D = 0
    A = 1
    B = 2
    C_OR_A_SCALES = 3
    D_OR_B_SCALES = 4


OUTLINE = {"starts": 32, "ends": 33, "strides": 32, "first_run_ends": 33, "second_run_starts": 33}
"""What is known of each region: its bounding range, and the columns that it takes within its stride."""

FOOTPRINT = wiring.Signature(
    {**{name: Out(width).array(len(Region)) for name, width in OUTLINE.items()}, "writes_scales": Out(1)}
)
"""A range that ends at 0 is empty. `D` is written, and so is `D_OR_B_SCALES` with `writes_scales`."""
