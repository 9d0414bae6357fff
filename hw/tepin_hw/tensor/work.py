"""How a command is cut up, and the descriptors of its parts.

A command is tiles of D. A tile is *steps* along K, each a line of B deep. A step is *passes* over the
tile, each of which gives every output one addend. A *beat* is one cycle of a pass: one row against one
*group* of columns, a column for each lane.
"""

from enum import IntEnum
from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data

from tepin_spec.config import LINE_BYTES, ChipConfig

LINE_BITS = 8 * LINE_BYTES
LINE_OUTPUTS = LINE_BYTES // 4
LINE_BF16 = LINE_BYTES // 2
MAX_DEPTH = 2 * LINE_BYTES
STEP_BUFFERS = 2
TILE_BANKS = 2


class Mode(IntEnum):
    """The pairs of operand formats (TU-2)."""

    BF16 = 0
    FP8 = 1
    MIXED = 2
    FP4 = 3


def by_mode(
    mode: Value, *, bf16: Value | int, fp8: Value | int, mixed: Value | int, fp4: Value | int
) -> Value:
    return Mux(mode[1], Mux(mode[0], fp4, mixed), Mux(mode[0], fp8, bf16))


def at_most(value: Value, limit: Value | int) -> Value:
    return Mux(value < limit, value, limit)


def register_for(m: Module, port: Any) -> Any:
    """A datapath register, which has no reset, that drives `port`."""
    register = Signal(port.shape(), name=f"{Value.cast(port).name}_register", reset_less=True)
    m.d.comb += port.eq(register)
    return register


def groups(config: ChipConfig) -> int:
    return config.tile_columns // config.tensor_lanes


def piece_outputs(config: ChipConfig) -> int:
    """The accumulators that move to or from the L1 in a cycle: a *piece* of a row."""
    return min(config.tensor_lanes, LINE_OUTPUTS)


def row_pieces(config: ChipConfig) -> int:
    return config.tile_columns // piece_outputs(config)


def operation_layout(config: ChipConfig) -> data.StructLayout:
    """What stays the same through a command."""
    e5m2 = int(config.e5m2)
    return data.StructLayout({"mode": Mode, "nn": 1, "accumulate": 1, "a_e5m2": e5m2, "b_e5m2": e5m2})


def step_layout(config: ChipConfig) -> data.StructLayout:
    """A step of `depth` elements. With K = 0, each tile has one step of none.

    `first` and `last` place it in its tile, and `final` ends the command. On the final step, `error` says
    whether any of the command's reads failed.
    """
    return data.StructLayout(
        {
            "d_address": 32,
            "d_stride": 32,
            "depth": range(MAX_DEPTH + 1),
            "rows": range(config.tile_rows + 1),
            "columns": range(config.tile_columns + 1),
            "operation": operation_layout(config),
            "first": 1,
            "last": 1,
            "final": 1,
            "error": 1,
        }
    )


def beat_layout(config: ChipConfig) -> data.StructLayout:
    """A beat starts at element `position` of the step in `buffer`. `left` elements exist from its pass on."""
    return data.StructLayout(
        {
            "position": range(MAX_DEPTH),
            "left": range(MAX_DEPTH + 1),
            "row": range(config.tile_rows),
            "group": range(groups(config)),
            "buffer": range(STEP_BUFFERS),
            "operation": operation_layout(config),
        }
    )


def update_layout(config: ChipConfig) -> data.StructLayout:
    """What a cycle does to the accumulators. `fresh` ones start from +0, and `closes` ends the tile."""
    return data.StructLayout(
        {
            "index": range(config.tile_rows * groups(config)),
            "bank": range(TILE_BANKS),
            "valid": 1,
            "fresh": 1,
            "closes": 1,
        }
    )
