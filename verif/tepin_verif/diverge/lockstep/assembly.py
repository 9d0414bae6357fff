"""Assembly text for a tile instruction with known operands, and for data."""

from collections.abc import Iterator

import numpy as np

from tepin_compiler import disassemble
from tepin_fsim import Operand, TileEvent
from tepin_spec.isa import RS1, RS2, Slot, Unit

from ...trace.instructions import MX_FORMATS, unit_of

_S0, _S1 = 8, 9
_BYTES_PER_LINE = 32


def set_slot(slot: Slot, operand: Operand, *, scales: bool) -> list[str]:
    """It uses t0 and t1."""
    name, flags = slot.name.lower(), ", broadcast" * operand.broadcast + ", stream" * operand.stream
    kind = operand.format.name.lower()
    lines = [f"li t0, {operand.address:#x}; li t1, {operand.stride}; tset {name}, t0, t1, {kind}{flags}"]
    if scales and slot != Slot.C:
        lines.append(
            f"li t0, {operand.scale_address:#x}; li t1, {operand.scale_stride}; tscale {name}, t0, t1"
        )
    return lines


def set_slots(event: TileEvent) -> Iterator[str]:
    for slot, operand in event.slots.items():
        yield from set_slot(slot, operand, scales=operand.format in MX_FORMATS)


def issue(event: TileEvent) -> Iterator[str]:
    """The instruction, with M in s0 and N in s1."""
    if unit_of(event.word) != Unit.VECTOR:
        yield f"li t0, {event.k}; tsetk t0"
    if event.slots:
        yield f"li s0, {event.m}; li s1, {event.n}"
        yield disassemble(event.word & ~(RS1.mask | RS2.mask) | RS1.place(_S0) | RS2.place(_S1))
    else:
        yield disassemble(event.word)


def data(addresses: np.ndarray, values: np.ndarray) -> Iterator[str]:
    """Directives that put `values` at ascending `addresses`."""
    starts = np.flatnonzero(np.diff(addresses, prepend=-2) != 1)
    for start, run in zip(starts, np.split(values, starts)[1:], strict=True):
        yield f".org {addresses[start]:#x}"
        whole = len(run) - len(run) % 4
        for at in range(0, whole, _BYTES_PER_LINE):
            words = run[at : min(at + _BYTES_PER_LINE, whole)].view("<u4")
            yield ".word " + ", ".join(f"{word:#010x}" for word in words)
        if whole < len(run):
            yield ".byte " + ", ".join(f"{byte:#04x}" for byte in run[whole:])
