"""The smallest assembly program that still shows a difference between the RTL and fsim."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from tepin_compiler import assemble
from tepin_fsim import Operand, TileEvent
from tepin_spec.config import LINE_BYTES
from tepin_spec.errors import ChipError
from tepin_spec.isa import MX_BLOCK, SCOPE_SHIFT, Format, Scope, Slot, TensorOp, Unit, VectorOp

from ...dumps import compare_memory
from ...trace.instructions import MX_FORMATS, op_of, unit_of
from ...trace.regions import addresses_of, covered
from . import assembly
from .capture import Captured
from .checker import check_retired
from .rig import Rig
from .values import BITS, FORMAT_NAMES, Place, regions_of

HISTORY = (1, 4, 16, 64)
"""How many earlier instructions to add in turn, for a fault that needs the cache's state."""

MAX_DATA_BYTES = 512 << 10
_MAX_STORED_BYTES = 4096
_TILE_COLUMNS = 128
_WHOLE_ROW_OPS = (VectorOp.VREDSUM, VectorOp.VREDMAX, VectorOp.VARGMAX, VectorOp.VIOTA)


@dataclass(frozen=True)
class Attempt:
    """`what` says in words how much of the run `lines` repeat."""

    what: str
    lines: Sequence[str]

    @property
    def source(self) -> str:
        return "\n".join((f"# Repeats {self.what}.", *self.lines, ""))


def reproduces(rig: Rig, attempt: Attempt) -> bool:
    program = assemble(attempt.source, rig.config)
    with rig.fsim(program=program) as fsim, closing(rig.empty_rtl()) as rtl:
        program.load_into(rtl)
        if fsim.run(program.entry).traps:
            return False
        retired = [fsim.instructions(index) for index in range(rig.config.slices)]
        try:
            result = rtl.run(program.entry, poll=lambda: check_retired(rtl, retired))
            return bool(result.traps or compare_memory(rtl, fsim, program))
        except ChipError:
            return True


def unit_attempts(history: Sequence[Captured], place: Place | None, free: int) -> Iterator[Attempt]:
    """From small to large, for a tensor or vector instruction: the last of `history`.

    Data keeps its addresses, and so its lines and banks. The code goes at `free`.
    """
    last = history[-1]
    candidates = []
    if place:
        for width in (1, _TILE_COLUMNS):
            part = _cut(last, place, width)
            candidates.append(
                (f"{part.event.n} of the columns of row {place.row} of the instruction", [part])
            )
    candidates.append(("the whole instruction", [last]))
    for count in sorted({min(count, len(history) - 1) for count in HISTORY} - {0}):
        candidates.append((f"the instruction and the {count} before it", list(history[-1 - count :])))
    for what, steps in candidates:
        if lines := _sequence(steps, free):
            yield Attempt(what, lines)


def collective_attempts(members: Sequence[Captured], own: Captured) -> Iterator[Attempt]:
    """One image serves every slice, so each member's A gets a place of its own, which its rank selects."""
    event = own.event
    size = 4 * event.m * event.n
    if size * len(members) > MAX_DATA_BYTES:
        return
    code, table = list(assembly.issue(event)), []
    if size:
        d = event.slots[Slot.D]
        in_group = op_of(event.word) >> SCOPE_SHIFT == Scope.GROUP
        code[:0] = [
            "csrr t2, mhartid" + "; csrr t0, groupsize; remu t2, t2, t0" * in_group,
            f"li t0, {size}; mul t2, t2, t0; la t0, members; add t0, t0, t2",
            f"li t1, {4 * event.n}; tset a, t0, t1, f32",
            f"la t0, result; li t1, {4 * d.columns}; tset d, t0, t1, f32",
        ]
        values = np.concatenate([_rows_of_a(member) for member in members])
        _, *words = assembly.data(np.arange(len(values)), values)
        table = [".data", "members:", *words, ".bss", f"result: .space {4 * event.m * d.columns}"]
    yield Attempt("the collective, with every member's operand", [*code, "halt", *table])


def _rows_of_a(member: Captured) -> np.ndarray:
    a = member.event.slots[Slot.A]
    if not len(member.inputs):  # NET-2: only a broadcast's root reads it
        return np.zeros(4 * a.rows * a.columns, np.uint8)
    addresses = np.add.outer(a.address + a.stride * np.arange(a.rows), np.arange(4 * a.columns)).ravel()
    return member.inputs[np.searchsorted(member.read_addresses, addresses)]


def _sequence(steps: Sequence[Captured], free: int) -> list[str] | None:
    """The instructions in order, with the bytes that they find in memory. None if that is too much."""
    addresses = np.unique(
        np.concatenate([part for each in steps for part in (each.read_addresses, each.written_addresses)])
    )
    memory, initial = np.zeros((2, len(addresses)), np.uint8)
    known, is_initial = np.zeros((2, len(addresses)), bool)
    code = []
    for step in steps:
        reads = np.searchsorted(addresses, step.read_addresses)
        fresh = ~known[reads]
        initial[reads[fresh]], is_initial[reads[fresh]] = step.inputs[fresh], True
        stored = ~fresh & (memory[reads] != step.inputs)
        if stored.sum() > _MAX_STORED_BYTES or is_initial.sum() > MAX_DATA_BYTES:
            return None
        for address, value in zip(step.read_addresses[stored], step.inputs[stored], strict=True):
            code.append(f"li t0, {address:#x}; li t1, {value:#x}; sb t1, 0(t0)")
        code += [f"# pc {step.event.pc:#x} of slice {step.event.slice}", *assembly.set_slots(step.event)]
        code += assembly.issue(step.event)
        writes = np.searchsorted(addresses, step.written_addresses)
        memory[reads], known[reads] = step.inputs, True
        memory[writes], known[writes] = step.outputs, True
    data = assembly.data(addresses[is_initial], initial[is_initial])
    return [f".org {free + -free % LINE_BYTES:#x}", "_start:", *code, "halt", ".data", *data]


def _cut(whole: Captured, place: Place, width: int) -> Captured:
    """The instruction for the row of `place` and, if it can be split, the aligned `width` columns there."""
    event, is_tensor = whole.event, unit_of(whole.event.word) == Unit.TENSOR
    if event.slots[Slot.D].format in MX_FORMATS:
        width = max(width, MX_BLOCK)
    splits = is_tensor or op_of(event.word) not in _WHOLE_ROW_OPS
    first = place.column // width * width if splits else 0
    count = min(width, event.n - first) if splits else event.n
    slots = {}
    for slot, operand in event.slots.items():
        rows, columns = range(place.row, place.row + 1), range(first, first + count)
        if not splits or (is_tensor and slot == Slot.A):
            columns = range(operand.columns)
        elif is_tensor and slot == Slot.B:  # TU-1
            transposed = op_of(event.word) in (TensorOp.MM_NT, TensorOp.MMA_NT)
            rows, columns = (columns, range(event.k)) if transposed else (range(event.k), columns)
        slots[slot] = _part(operand, rows, columns)
    return _with_operands(whole, replace(event, m=1, n=count, slots=slots))


def _part(operand: Operand, rows: range, columns: range) -> Operand:
    if operand.format == Format.IMM:
        return operand
    skipped = 0 if operand.broadcast else columns.start * BITS[FORMAT_NAMES[operand.format]] // 8
    return replace(
        operand,
        address=operand.address + rows.start * operand.stride + skipped,
        scale_address=operand.scale_address + columns.start // MX_BLOCK * operand.scale_stride + rows.start,
        rows=len(rows),
        columns=len(columns),
    )


def _with_operands(whole: Captured, event: TileEvent) -> Captured:
    touched = [region for operand in event.slots.values() for region in regions_of(operand)]
    read = covered(touched, whole.read_addresses)
    writes = addresses_of(regions_of(event.slots[Slot.D]))
    outputs = whole.outputs[np.searchsorted(whole.written_addresses, writes)]
    return Captured(event, whole.read_addresses[read], whole.inputs[read], writes, outputs)
