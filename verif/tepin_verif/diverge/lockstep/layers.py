"""Starts the RTL in the middle of a step, from the state that fsim reached there."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from tepin_compiler import assemble
from tepin_fsim import Operand, Simulator, TileEvent
from tepin_spec.config import LINE_BYTES
from tepin_spec.errors import InputError
from tepin_spec.isa import Slot
from tepin_spec.machine import Machine
from tepin_spec.program import Program

from ...dumps import copy_memory
from ...trace.instructions import Instruction
from .assembly import set_slot
from .rig import Run

_STUB_BYTES = 1024


@dataclass
class _Resumption:
    """A slice's state just after a tile instruction."""

    pc: int
    registers: tuple[int, ...]
    k: int
    slots: dict[Slot, Operand] = field(default_factory=dict)


def parse_layers(text: str, count: int) -> range:
    """`A:B` is the layers from A up to, but not including, B. Either may be left out."""
    match = re.fullmatch(r"([0-9]{0,6}):([0-9]{0,6})", text := str(text).strip())
    if not match:
        raise InputError(f"--layers takes A:B, such as 2:4 for the layers 2 and 3, not {text[:40]!r}")
    layers = range(int(match[1] or 0), int(match[2] or count))
    check_layers(layers, count)
    return layers


def check_layers(layers: range, count: int) -> None:
    if not 0 <= layers.start < layers.stop <= count or layers.step != 1:
        raise InputError(
            f"--layers {layers.start}:{layers.stop} is empty or outside the model. "
            f"Choose A < B from 0 to {count}."
        )


def skipped_before(instructions: Sequence[Sequence[Instruction]], layer: int) -> list[int]:
    """How many instructions of each slice precede a layer. The embedding goes with layer 0."""
    return [sum(each.order.depth < layer for each in own) if layer else 0 for own in instructions]


def enter(rtl: Machine, fsim: Simulator, program: Program, run: Run, skipped: Sequence[int]) -> int:
    """Makes `run` on fsim, and gives an empty RTL each slice's state after its `skipped` tile instructions.

    Returns the entry of the stubs, above the program's extents, that set the registers and the tile state.
    """
    run.write_to(fsim)
    counts = [0] * len(skipped)
    resumptions: dict[int, _Resumption] = {}

    def observe(event: TileEvent) -> None:
        counts[event.slice] += 1
        if counts[event.slice] == skipped[event.slice]:
            copy_memory(fsim, rtl, program, event.slice)
            resumptions[event.slice] = _Resumption(event.pc + 4, fsim.registers(event.slice), event.k)
        elif resumption := resumptions.get(event.slice):
            # A slot's next use shows either what it holds now, or what the program will set it to anyway.
            resumption.slots = {**event.slots, **resumption.slots}

    for index, count in enumerate(skipped):
        if not count:
            copy_memory(fsim, rtl, program, index)
    fsim.observe(observe if any(skipped) else None)
    try:
        fsim.run(run.entry, run.argument)
    finally:
        fsim.observe(None)

    entry = _aligned(program.extent) + _STUB_BYTES
    for index, image in enumerate(program.slices):
        stub, resumption = _aligned(image.extent), resumptions.get(index)
        lines = [f".org {entry}", f"li ra, {stub if resumption else run.entry}", "jr ra"]
        if resumption:
            lines += [f".org {stub}", *_stub(resumption)]
        for segment in assemble("\n".join(lines), rtl.config, name="the stub of --layers").slices[0].segments:
            rtl.write(index, segment.address, segment.data)
    return entry


def _aligned(address: int) -> int:
    return address + -address % LINE_BYTES


def _stub(resumption: _Resumption) -> list[str]:
    lines = [
        line for slot, operand in resumption.slots.items() for line in set_slot(slot, operand, scales=True)
    ]
    lines += [f"li t0, {resumption.k}", "tsetk t0"]
    lines += [f"li x{number}, {value:#x}" for number, value in enumerate(resumption.registers) if number]
    return [*lines, f"j {resumption.pc:#x}"]
