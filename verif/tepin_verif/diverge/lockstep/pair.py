"""The RTL and fsim as one machine, which stops at the first run in which they differ."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np

from tepin_fsim import Simulator
from tepin_spec.machine import RunResult

from ...dumps import compare_memory
from ...native import RtlMachine
from ...trace.instructions import Instruction, record_run
from ...trace.regions import read_at
from .checker import Checker, Mismatch, Written, watch
from .layers import enter, skipped_before
from .rig import Rig, Run, replay

_WORD = np.arange(4)


@dataclass(eq=False)
class Diverged(Exception):
    """`instructions` are those of the last run, and `stored` is the RTL's scalar stores up to the mismatch.

    For a difference in memory, `expected` holds fsim's bytes at the addresses of `mismatch.written`.
    """

    mismatch: Mismatch
    instructions: Sequence[Sequence[Instruction]]
    stored: Written
    expected: np.ndarray | None = None


class Pair:
    """A `Machine`, read from fsim. With `layers`, each run starts a fresh RTL at the first of them."""

    def __init__(self, rig: Rig, layers: range | None = None) -> None:
        self.config, self.chips, self.rig, self.layers = rig.config, rig.program.chips, rig, layers
        self.runs: list[Run] = []
        self.checked = 0
        self._writes: list[tuple[int, int, bytes]] = []
        self._skipped = [0] * rig.config.slices
        with ExitStack() as stack:
            self._fsim = stack.enter_context(rig.fsim())
            # Where a layer begins is known only once fsim is past it, so a second one is a run behind.
            self._behind = stack.enter_context(rig.fsim()) if layers else None
            self._rtl = None if layers else stack.enter_context(closing(rig.empty_rtl()))
            if self._rtl:
                rig.program.load_into(self._rtl)
                watch(self._rtl)
            self._stack = stack.pop_all()

    def write(self, slice_index: int, address: int, data: bytes | memoryview) -> None:
        self._writes.append((slice_index, address, bytes(data)))

    def read(self, slice_index: int, address: int, size: int) -> bytes:
        return self._fsim.read(slice_index, address, size)

    def run(self, entry: int, argument: int = 0) -> RunResult:
        run, self._writes = Run(tuple(self._writes), entry, argument), []
        self.runs.append(run)
        run.write_to(self._fsim)
        expected, instructions = record_run(self._fsim, self.rig.program, entry, argument, checksums=True)
        if self._rtl:
            run.write_to(self._rtl)
            return self._check(self._rtl, entry, expected, instructions)
        assert self.layers and self._behind
        self._skipped = skipped_before(instructions, self.layers.start)
        with closing(self.rig.empty_rtl()) as rtl:
            watch(rtl)
            stub = enter(rtl, self._behind, self.rig.program, run, self._skipped)
            return self._check(rtl, stub, expected, instructions)

    def close(self) -> None:
        self._stack.close()

    def fsim_before_last_run(self) -> Simulator:
        """A new simulator, without that run's writes. The caller closes it."""
        fsim = self.rig.fsim()
        replay(fsim, self.runs[:-1])
        return fsim

    def prepare_last_run(self, rtl: RtlMachine) -> int:
        """Brings an empty RTL to where the last run began, cycle for cycle, and gives the entry."""
        if self.layers:
            with self.fsim_before_last_run() as fsim:
                return enter(rtl, fsim, self.rig.program, self.runs[-1], self._skipped)
        self.rig.program.load_into(rtl)
        replay(rtl, self.runs[:-1])
        self.runs[-1].write_to(rtl)
        return self.runs[-1].entry

    def _check(
        self, rtl: RtlMachine, entry: int, expected: RunResult, instructions: list[list[Instruction]]
    ) -> RunResult:
        model = self.rig.program.model
        end_depth = self.layers.stop if self.layers and model and self.layers.stop < model.layers else None
        remaining = [own[count:] for own, count in zip(instructions, self._skipped, strict=True)]
        retired = [self._fsim.instructions(index) for index in range(self.config.slices)]
        checker = Checker(rtl, remaining, retired, end_depth)
        result = checker.run(entry, self.runs[-1].argument, expected)
        self.checked += checker.checked
        if isinstance(result, Mismatch):
            began = result.instruction and result.instruction.start
            raise Diverged(result, instructions, checker.stored(result.slice, began or result.cycle))
        if result is None:
            return expected
        if not result.traps and (difference := compare_memory(rtl, self._fsim, self.rig.program)):
            index, cycle = difference.slice, rtl.harness.cycle
            word = difference.address // len(_WORD) * len(_WORD) + _WORD
            held = Written(word, read_at(rtl, index, word), np.full(len(word), cycle))
            count = f"{difference.count:,} bytes of HBM differ after the run"
            mismatch = Mismatch(
                kind="memory", slice=index, cycle=cycle, instruction=None, written=held, message=count
            )
            raise Diverged(
                mismatch, instructions, checker.stored(index, cycle), read_at(self._fsim, index, word)
            )
        return result
