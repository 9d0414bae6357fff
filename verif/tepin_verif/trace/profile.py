"""Where the cycles of a run went, for each operation of each slice."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tepin_spec.config import LINE_BYTES
from tepin_spec.machine import Activity
from tepin_spec.program import Program

from .instructions import Instruction
from .regions import size_of

CONTROL = "(control)"
"""Stands for the code of no operation: set-up, loop control and the halt with its write-back."""

ACTIVITIES = {activity.name.lower(): activity for activity in Activity if activity is not Activity.IDLE}


@dataclass(frozen=True, kw_only=True)
class OperationProfile:
    """One operation on one slice, summed over the layers, for which its name has a `*`.

    A cycle belongs to the operation of the slice's oldest unfinished instruction. `cycles` splits those by
    activity (HOST-6), and `hbm_bytes` moved in them, prefetches for later operations included. The rest sums
    the operation's own tile instructions: the cycles from `cmd` to `done` by kind of unit, the bytes of their
    regions, and M × N × K of the tensor instructions.
    """

    name: str
    kind: str
    slice: int
    cycles: dict[str, int]
    hbm_bytes: int
    instructions: int
    unit_cycles: dict[str, int]
    bytes_read: int
    bytes_written: int
    products: int


@dataclass(frozen=True)
class StepProfile:
    """One run from start to done."""

    cycles: int
    operations: tuple[OperationProfile, ...]


@dataclass
class Stay:
    """Consecutive cycles in which one operation holds the oldest instruction, counted by `Activity`."""

    operation: int
    start: int
    cycles: np.ndarray = field(default_factory=lambda: np.zeros(len(Activity), np.int64))
    lines: int = 0


def by_activity(cycles: np.ndarray) -> dict[str, int]:
    return {name: int(cycles[activity]) for name, activity in ACTIVITIES.items()}


def operation_label(program: Program, operation: int) -> str:
    return CONTROL if operation < 0 else program.operations[operation].name.replace("{layer}", "*")


def busy_spans(instructions: Sequence[Instruction]) -> Iterator[tuple[Instruction, int, int]]:
    """Each instruction with its first and last cycle as the oldest on its unit, so that none overlap."""
    free: dict[str | None, int] = defaultdict(int)
    spans = [(each.end, each.start, each) for each in instructions if each.start and each.end]
    for end, start, instruction in sorted(spans, key=lambda span: span[0]):
        yield instruction, max(start, free[instruction.station]), end
        free[instruction.station] = end


class SliceProfiler:
    """Turns a slice's `status` and HBM requests in one run into stays. -1 stands for no operation."""

    def __init__(self, program: Program, slice_index: int) -> None:
        self._program, self._slice = program, slice_index
        ranges = program.code_ranges[slice_index] if program.code_ranges else ()
        # The leading entry takes every PC below the first range.
        self._starts = np.array([-1, *(code.start for code in ranges)])
        self._ends = np.array([-1, *(code.end for code in ranges)])
        self._owners = np.array([-1, *(-1 if code.operation is None else code.operation for code in ranges)])
        self._last = (0, -1, int(Activity.IDLE))
        self.stays: list[Stay] = []

    def add(self, records: Mapping[str, np.ndarray]) -> None:
        status, first = records["status"], max(len(self.stays) - 1, 0)
        places = np.searchsorted(self._starts, status["pc"], "right") - 1
        operations = np.where(status["pc"] < self._ends[places], self._owners[places], -1)
        for change in zip(
            status["cycle"].tolist(), operations.tolist(), status["activity"].tolist(), strict=True
        ):
            (since, _, activity), (cycle, operation, following) = self._last, change
            if activity != Activity.IDLE:
                self.stays[-1].cycles[activity] += cycle - since
            if following != Activity.IDLE and (not self.stays or self.stays[-1].operation != operation):
                self.stays.append(Stay(operation, cycle))
            self._last = change
        if recent := self.stays[first:]:
            requests = np.concatenate(
                [each["cycle"] for name, each in records.items() if name.startswith("hbm")]
            )
            owners = np.searchsorted([stay.start for stay in recent[1:]], requests, "right")
            for stay, lines in zip(recent, np.bincount(owners, minlength=len(recent)), strict=True):
                stay.lines += int(lines)

    def operations(self, instructions: Sequence[Instruction]) -> Iterator[OperationProfile]:
        stays: dict[int, list[Stay]] = defaultdict(list)
        for stay in self.stays:
            stays[stay.operation].append(stay)
        own: dict[int, list[Instruction]] = defaultdict(list)
        busy: dict[int, Counter[str]] = defaultdict(Counter)
        for instruction, start, end in busy_spans(instructions):
            operation = -1 if instruction.operation is None else instruction.operation
            own[operation].append(instruction)
            busy[operation][instruction.unit] += end - start
        for operation in sorted(stays.keys() | own.keys()):
            cycles = sum((stay.cycles for stay in stays[operation]), np.zeros(len(Activity), np.int64))
            yield OperationProfile(
                name=operation_label(self._program, operation),
                kind="control" if operation < 0 else self._program.operations[operation].kind,
                slice=self._slice,
                cycles=by_activity(cycles),
                hbm_bytes=LINE_BYTES * sum(stay.lines for stay in stays[operation]),
                instructions=len(own[operation]),
                unit_cycles=dict(busy[operation]),
                bytes_read=sum(each.bytes_read for each in own[operation]),
                bytes_written=sum(size_of(region) for each in own[operation] for region in each.writes),
                products=sum(each.products for each in own[operation]),
            )
