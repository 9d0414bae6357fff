"""What a host sees of a chip, whichever backend stands for it."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Protocol

from .config import ChipConfig


class Cause(IntEnum):
    """Why a slice trapped (TRAP-1)."""

    NONE = 0
    ILLEGAL_INSTRUCTION = 1
    BREAKPOINT = 2
    MISALIGNED = 3
    BAD_ADDRESS = 4
    BAD_OPERAND = 5
    BUS_ERROR = 6
    WRITEBACK_ERROR = 7
    COLLECTIVE_MISMATCH = 8
    LINK_CORRUPT = 9
    LINK_LOST = 10


class State(IntEnum):
    """What a slice is doing (HOST-5)."""

    IDLE = 0
    RUNNING = 1
    HALTED = 2
    TRAPPED = 3
    STOPPED = 4


class Activity(IntEnum):
    """What a slice spends a cycle on (HOST-6)."""

    IDLE = 0
    COMPUTE = 1
    MEMORY = 2
    COLLECTIVE = 3
    DEPENDENCY = 4
    FRONT_END = 5


@dataclass(frozen=True)
class Trap:
    slice: int
    cause: Cause
    pc: int

    def __str__(self) -> str:
        return f"slice {self.slice}: {self.cause.name.lower().replace('_', ' ')} at pc {self.pc:#010x}"


@dataclass(frozen=True)
class LinkFault(Trap):
    """A fault of a chip's scale-up port (HOST-9). It has no PC, and `slice` is that chip's first."""

    chip: int

    def __str__(self) -> str:
        return f"chip {self.chip}: {self.cause.name.lower().replace('_', ' ')}"


@dataclass(frozen=True)
class RunResult:
    """One run, from start to done or to a trap.

    `traps` is in slice order. The RTL reports those that happened before the chip stopped; `fsim` reports
    every slice that can reach one, so the RTL's are among them (TRAP-4). `cycles` is None and `activity`
    (cycles by `Activity`, for each slice) is empty on `fsim`.
    """

    cycles: int | None = None
    traps: tuple[Trap, ...] = ()
    activity: tuple[dict[Activity, int], ...] = field(default=(), compare=False)


class Machine(Protocol):
    """A system of `chips` chips and their HBM, which starts zeroed.

    Slices are counted through the system, here and in a `RunResult`: chip × `config.slices` + slice. A run
    that hangs or is undefined raises `ChipError`.
    """

    config: ChipConfig
    chips: int

    def write(self, slice_index: int, address: int, data: bytes | memoryview) -> None: ...

    def read(self, slice_index: int, address: int, size: int) -> bytes: ...

    def run(self, entry: int, argument: int = 0) -> RunResult: ...

    def close(self) -> None: ...
