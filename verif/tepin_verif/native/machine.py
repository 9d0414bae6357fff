"""The RTL as a `Machine`: starts it through the host port, reports its progress and watches for a hang."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from tepin_spec.config import ChipConfig
from tepin_spec.errors import ChipError, InputError
from tepin_spec.host import Control, Register, SliceRegister, slice_address
from tepin_spec.machine import Activity, Cause, RunResult, State, Trap

from ..build import Edit
from ..own_ip import Replacement
from ..progress import Progress, silent
from .process import EVERY_CYCLE, Harness, Outcome, build_harness

PATIENCE = 20_000
"""Cycles with no instruction and no HBM transfer, on any slice, after which the chip has hung."""

COMPUTING_PATIENCE = 2_000_000
"""The same while a unit computes, since one long instruction may work from the L1 alone."""

_CYCLES_PER_POLL = 2_000
_SECONDS_PER_REPORT = 10
_WAITS_FOR = {
    Activity.IDLE: "is not running",
    Activity.COMPUTE: "waits for a tensor or vector unit",
    Activity.MEMORY: "waits for memory",
    Activity.COLLECTIVE: "waits for a collective",
    Activity.DEPENDENCY: "waits for an earlier tile instruction",
    Activity.FRONT_END: "fetches or runs scalar code",
}


class RtlMachine:
    """The generated Verilog under Verilator.

    `seed` picks the random state that reset must overcome. A run longer than `max_cycles` is an error.
    `waves` names an FST file for `wave_cycles`, counted from reset. `locate` turns a slice and a PC into
    words for the watchdog's report. `edit` changes the Verilog before it is built, and may read `plusargs`.
    `replace` holds users' blocks. During a run, `retired` holds each slice's `RETIRED` at the last poll.
    """

    def __init__(
        self,
        config: ChipConfig,
        *,
        seed: int = 0,
        max_cycles: int | None = None,
        waves: Path | None = None,
        wave_cycles: range = EVERY_CYCLE,
        locate: Callable[[int, int], str] = lambda slice_index, pc: "",
        replace: Sequence[Replacement] = (),
        edit: Edit | None = None,
        plusargs: Sequence[str] = (),
        progress: Progress = silent,
    ) -> None:
        self.config = config
        self._max_cycles, self._locate, self._progress = max_cycles, locate, progress
        executable = build_harness(
            config, waves=waves is not None, replace=replace, edit=edit, progress=progress
        )
        self.harness = Harness(executable, config, seed=seed, plusargs=plusargs)
        self._trapped = False
        self.retired = [0] * config.slices
        if waves:
            self.harness.record_waves(waves, wave_cycles)

    def write(self, slice_index: int, address: int, data: bytes | memoryview) -> None:
        view = memoryview(data)
        self._check(slice_index, address, view.nbytes)
        self.harness.write_memory(slice_index, address, view)

    def read(self, slice_index: int, address: int, size: int) -> bytes:
        self._check(slice_index, address, size)
        return self.harness.read_memory(slice_index, address, size)

    def run(self, entry: int, argument: int = 0, *, poll: Callable[[], None] = lambda: None) -> RunResult:
        """`poll` is called every few thousand cycles and at the end. If it raises, the run is abandoned."""
        if self._trapped:
            raise ChipError("the chip has trapped, and only a reset clears that (TRAP-3)")
        self.harness.write_register(Register.ENTRY, entry)
        self.harness.write_register(Register.ARGUMENT, argument)
        self.harness.write_register(Register.CONTROL, Control.START)
        self._trapped = self._watch(poll) is Outcome.TRAPPED
        read = self.harness.read_register
        cycles = read(Register.CYCLES_HIGH) << 32 | read(Register.CYCLES_LOW)
        slices = range(self.config.slices)
        traps = tuple(
            Trap(index, Cause(self._slice(index, SliceRegister.CAUSE)), self._slice(index, SliceRegister.PC))
            for index in slices
            if self._slice(index, SliceRegister.STATE) == State.TRAPPED
        )
        if self._trapped and not traps:
            raise ChipError(self.report("the chip signals a trap that no slice reports (HOST-4)"))
        return RunResult(cycles, traps, tuple(self._activity(index) for index in slices))

    def _each_slice(self, register: SliceRegister) -> list[int]:
        return [self._slice(index, register) for index in range(self.config.slices)]

    def close(self) -> None:
        self.harness.close()

    def _check(self, slice_index: int, address: int, size: int) -> None:
        if not (
            0 <= slice_index < self.config.slices and 0 <= address <= address + size <= self.config.hbm_bytes
        ):
            raise InputError(f"{size:,} bytes at {address:#x} of slice {slice_index} are not all in the HBM")

    def _slice(self, slice_index: int, register: SliceRegister) -> int:
        return self.harness.read_register(slice_address(slice_index, register))

    def _activity(self, slice_index: int) -> dict[Activity, int]:
        counted = (activity for activity in Activity if activity is not Activity.IDLE)
        return {kind: self._slice(slice_index, SliceRegister[f"{kind.name}_CYCLES"]) for kind in counted}

    def _watch(self, poll: Callable[[], None]) -> Outcome:
        """Clocks the chip until it is done or traps."""
        first = last_change = self.harness.cycle
        began = reported = time.monotonic()
        work = None
        self.retired = [0] * self.config.slices
        while True:
            outcome, lines = self.harness.advance(_CYCLES_PER_POLL)
            poll()
            if outcome is not Outcome.RUNNING:
                return outcome
            cycle, now = self.harness.cycle, time.monotonic()
            self.retired = self._each_slice(SliceRegister.RETIRED)
            if work != (work := (lines, self.retired)):
                last_change = cycle
            elif cycle - last_change >= self._patience():
                raise ChipError(
                    self.report(f"the chip hung: nothing moved for {cycle - last_change:,} cycles")
                )
            if self._max_cycles is not None and cycle - first > self._max_cycles:
                raise ChipError(self.report(f"the chip is still running after {self._max_cycles:,} cycles"))
            # A read takes cycles, so it is made in every poll: wall time must not move the cycle numbers.
            pc = self._slice(0, SliceRegister.PC)
            if now - reported >= _SECONDS_PER_REPORT:
                reported = now
                where = self._locate(0, pc)
                self._progress(
                    f"RTL cycle {cycle - first:,} ({(cycle - first) / (now - began):,.0f} a second){where}"
                )

    def _patience(self) -> int:
        return (
            COMPUTING_PATIENCE if Activity.COMPUTE in self._each_slice(SliceRegister.ACTIVITY) else PATIENCE
        )

    def report(self, headline: str) -> str:
        """Adds where each slice is, and what it waits for."""
        lines = [headline]
        for index in range(self.config.slices):
            pc, activity = self._slice(index, SliceRegister.PC), self._slice(index, SliceRegister.ACTIVITY)
            lines.append(
                f"  slice {index}: pc {pc:#010x} {_WAITS_FOR[Activity(activity)]}{self._locate(index, pc)}"
            )
        return "\n".join(lines)
