"""The bytes that an instruction may touch, as the bounding range of each of its regions (TILE-4, TILE-8)."""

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


FOOTPRINT = wiring.Signature(
    {"starts": Out(32).array(len(Region)), "ends": Out(33).array(len(Region)), "writes_scales": Out(1)}
)
"""A range that ends at 0 is empty. `D` is written, and so is `D_OR_B_SCALES` with `writes_scales`."""
