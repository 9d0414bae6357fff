"""How the pipeline's last stage hands its instruction to the block that executes it."""

from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

CAUSE_BITS = 4

EXECUTION = wiring.Signature(
    {
        "valid": Out(1),
        "word": Out(32),
        "rs1": Out(32),
        "rs2": Out(32),
        "immediate": Out(32),
        "done": In(1),
        "result": In(32),
        "cause": In(CAUSE_BITS),
    }
)
"""The instruction and its operands hold until the block answers `done`, or a `cause` that is not 0.

The answers count only while `valid` is high. `valid` falls early only when the slice traps or stops, which
only reset undoes, so no block has to abandon an instruction and take another.
"""
