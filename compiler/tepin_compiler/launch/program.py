"""A program that runs one kernel on every slice of a chip, with its inputs in memory."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tepin_spec.config import LINE_BYTES, ChipConfig, load_config
from tepin_spec.errors import ChipError, InputError
from tepin_spec.isa import Format
from tepin_spec.machine import Machine
from tepin_spec.program import Operation, Program, Segment, SliceImage

from .. import language as tl
from ..assembly.instructions import jump_to
from ..language.placements import LOCAL, Partial, Sharded
from ..language.tensors import Tensor
from ..language.workspace import Workspace
from ..memory import known
from . import arrays
from .inputs import Input, as_held, as_input, place_input
from .signature import Kernel, Signature, new_workspace

_NANS = memoryview(b"\xff" * (1 << 20))  # in every format that has a NaN, and as a scale


@dataclass(frozen=True)
class KernelProgram:
    """`inputs` are the arguments as the chip holds them, and `results` are each slice's parts of each."""

    program: Program
    inputs: tuple[Input, ...]
    results: tuple[tuple[Tensor, ...], ...]
    returns_tuple: bool
    workspaces: tuple[Workspace, ...]
    signature: Signature

    @property
    def rounded(self) -> set[Format]:
        """The formats that the kernel writes."""
        return {format for each in self.workspaces for format in each.rounded}

    def by_line(self) -> Program:
        """The same code, with an operation for each source line, so that a profile tells them apart."""
        own = [each for ranges in self.program.code_ranges for each in ranges if each.operation is not None]
        numbers = {
            line: number for number, line in enumerate(sorted({(each.file, each.line) for each in own}))
        }
        ranges = tuple(
            tuple(
                each if each.operation is None else replace(each, operation=numbers[each.file, each.line])
                for each in ranges
            )
            for ranges in self.program.code_ranges
        )
        operations = tuple(Operation(name=f"{file}:{line}", kind="kernel") for file, line in numbers)
        return replace(self.program, operations=operations, code_ranges=ranges)

    def spoil(self, machine: Machine) -> None:
        """Starts each new tensor as NaNs. The zeros of a fresh chip would hide a read before any write."""
        arguments = sum(isinstance(each, np.ndarray) for each in self.inputs)
        for index, space in enumerate(self.workspaces):
            for each in space.allocations[arguments:]:
                if each.size:
                    machine.write(index, known(each.address), _NANS[: each.size])

    def read(self, machine: Machine) -> tuple[np.ndarray, ...]:
        """The whole of each result, after a run."""
        return tuple(self._join(machine, parts) for parts in self.results)

    def _join(self, machine: Machine, parts: Sequence[Tensor]) -> np.ndarray:
        values = [
            arrays.decode(part, functools.partial(machine.read, index)) for index, part in enumerate(parts)
        ]
        if isinstance(placement := parts[0].placement, Sharded):
            return np.concatenate(values, placement.axis)
        for index, other in enumerate(values):
            if other.tobytes() != values[0].tobytes():
                file, line = parts[0].made or self.signature.place
                raise ChipError(
                    f"{file}:{line}: this result is replicated, but slices 0 and {index} differ in it"
                )
        return values[0]

    def locate(self, result: int, row: int, column: int) -> tuple[int, int]:
        """The slice and the address of an element of a whole result."""
        parts, at = self.results[result], [row, column]
        placement, index = parts[0].placement, 0
        while isinstance(placement, Sharded) and at[placement.axis] >= parts[index].shape[placement.axis]:
            at[placement.axis] -= known(parts[index].shape[placement.axis])
            index += 1
        return index, arrays.address_of(parts[index], *at)


class _Heap:
    """The jump to the code lies at 0, the data after it, and the code last."""

    def __init__(self, config: ChipConfig) -> None:
        self.end, self._limit = LINE_BYTES, config.hbm_bytes

    def allocate(self, size: int) -> int:
        address = self.end
        self.end += size + -size % LINE_BYTES
        if self.end > self._limit:
            raise tl.KernelError(
                f"the kernel's tensors do not fit a slice's {self._limit >> 20:,} MiB of HBM"
            )
        return address


def _check_result(signature: Signature, parts: Sequence[Tensor]) -> None:
    first = parts[0]
    place = first.made or signature.place
    if isinstance(first.placement, Partial):
        raise tl.KernelError(f"the kernel returns this, and {first.placement.advice}", place)
    if first.placement == LOCAL:
        message = (
            "the kernel returns this local tensor. Say how its parts join, as in `.assume(tl.Sharded(0))`."
        )
        raise tl.KernelError(message, place)
    if not all(isinstance(each, int) for part in parts for each in (*part.shape, part.tile.address)):
        raise tl.KernelError("a result's shape and place must be known at compile time", place)
    axes = [1 - first.placement.axis] if isinstance(first.placement, Sharded) else [0, 1]
    for index, part in enumerate(parts):
        if part.placement != first.placement or any(part.shape[axis] != first.shape[axis] for axis in axes):
            raise tl.KernelError(f"the result is {first} on slice 0, and {part} on slice {index}", place)


def build(
    kernel: Kernel,
    arguments: Sequence[object],
    config: ChipConfig | str | Path,
    parameters: Mapping[str, object] | None = None,
) -> KernelProgram:
    """Traces the kernel once for each slice. An array becomes a tensor, and a number stays a constant."""
    chip, signature = load_config(config), Signature(kernel, parameters)
    signature.check_count(arguments)
    inputs = [as_input(signature, position, given) for position, given in enumerate(arguments)]
    images, ranges, workspaces, returned = [], [], [], []
    for index in range(chip.slices):
        heap, segments = _Heap(chip), list[Segment]()
        with tl.Trace() as trace, trace.attribute_to(0):
            space = new_workspace(chip, index, chip.slices, tl.System(chip, 1, index), heap.allocate)
            with signature.running(space):
                placed = [
                    place_input(signature, position, each, segments) if isinstance(each, np.ndarray) else each
                    for position, each in enumerate(inputs)
                ]
                returned.append(signature.call(*placed))
            trace.kernel, trace.place = signature.name, signature.place  # for the halt
            spill_address = heap.allocate(tl.SPILL_BYTES)
        code = tl.generate(trace, heap.end, spill_address)
        if (end := code.address + len(code.data)) > chip.hbm_bytes:
            raise InputError(f"{signature.name} and its tensors do not fit a slice's HBM. Raise hbm_mib.")
        segments += [
            Segment("code", 0, memoryview(jump_to(code.address))),
            Segment("code", code.address, memoryview(code.data)),
        ]
        images.append(SliceImage(tuple(sorted(segments, key=lambda each: each.address)), end))
        ranges.append(code.ranges)
        workspaces.append(space)
    by_slice = [each if isinstance(each, tuple) else (each,) for each in returned]
    if len(set(map(len, by_slice))) > 1:
        raise signature.error(f"{signature.name} returns more results on one slice than on another")
    results = tuple(zip(*by_slice, strict=True))
    for parts in results:
        _check_result(signature, parts)
    program = Program(
        config=chip,
        entry=0,
        slices=tuple(images),
        symbols={"_start": 0},
        operations=(Operation(name=signature.name, kind="kernel"),),
        code_ranges=tuple(ranges),
    )
    held = tuple(as_held(signature, position, each) for position, each in enumerate(inputs))
    return KernelProgram(program, held, results, isinstance(returned[0], tuple), tuple(workspaces), signature)
