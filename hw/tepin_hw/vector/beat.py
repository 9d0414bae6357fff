"""What travels down the unit: a beat is up to one element of a row for each lane."""

from enum import IntEnum

from amaranth import Module, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import Out
from amaranth.utils import exact_log2

from tepin_spec.isa import MX_BLOCK, VectorOp

from .command import COLUMN_BITS, EXTREMES


class Path(IntEnum):
    """The arithmetic that a beat goes through. Each has a fixed latency, and none can stall."""

    SELECT = 0
    ADD = 1
    PRODUCT = 2
    SPECIAL = 3
    SUM = 4
    EXTREME = 5


PATH_OPS = {
    Path.ADD: (VectorOp.VADD, VectorOp.VSUB),
    Path.PRODUCT: (VectorOp.VMUL, VectorOp.VITOF, VectorOp.VIOTA),
    Path.SPECIAL: (VectorOp.VEXP2, VectorOp.VRCP, VectorOp.VRSQRT),
    Path.SUM: (VectorOp.VREDSUM,),
    Path.EXTREME: EXTREMES,
}
"""Every other instruction takes `Path.SELECT`."""


def place_layout(lanes: int) -> data.StructLayout:
    """Where a beat lies in its command: `count` columns from `column`."""
    return data.StructLayout(
        {"column": COLUMN_BITS, "count": range(lanes + 1), "ends_row": 1, "ends_command": 1}
    )


def receipt_layout(lanes: int) -> data.StructLayout:
    """Announces a beat of results. `error` says that a read of its command has failed."""
    return data.StructLayout({"place": place_layout(lanes), "error": 1})


def beat_signature(lanes: int) -> wiring.Signature:
    """A beat of operands, as the issuer sees it. Past the end of a row, `a` is +0."""
    control = {"valid": 1, "op": 7, "path": Path, "format": 3, "place": place_layout(lanes)}
    operands = {name: Out(32).array(lanes) for name in "abc"}
    return wiring.Signature({name: Out(shape) for name, shape in control.items()} | operands)


def blocks_per_beat(lanes: int) -> int:
    """The MX blocks that a beat touches."""
    return max(1, lanes // MX_BLOCK)


def starts_group(place: data.View, columns: int) -> Value:
    """Whether a beat is the first of one of the aligned groups of `columns` in its row."""
    return place.column[: exact_log2(columns)] == 0


def ends_group(place: data.View, lanes: int, columns: int) -> Value:
    """Whether a beat is the last of one of the aligned groups of `columns` in its row."""
    return place.ends_row | (place.column | lanes - 1)[: exact_log2(columns)].all()


def latch(m: Module, load: Value, value: Value, name: str) -> Signal:
    """A datapath register that takes `value` in the cycles with `load`."""
    register = Signal(value.shape(), reset_less=True, name=name)
    with m.If(load):
        m.d.sync += register.eq(value)
    return register


def stage_valids(m: Module, valid: Value, stages: int) -> list[Value]:
    """`valid`, delayed by each count of cycles from 0 to `stages`."""
    entering = Signal()
    occupied = Signal(stages)
    m.d.comb += entering.eq(valid)
    m.d.sync += occupied.eq(occupied << 1 | entering)
    return [entering, *occupied]


def carried(m: Module, loads: list[Value], value: Value, name: str) -> Signal:
    """`value` after a register for each of `loads`."""
    for stage, load in enumerate(loads):
        value = latch(m, load, value, f"{name}{stage}")
    return value
