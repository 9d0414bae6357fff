"""Fresh machines for one comparison, and the runs that bring one to the state of another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tepin_fsim import Simulator
from tepin_spec.config import ChipConfig
from tepin_spec.machine import Machine
from tepin_spec.program import REQUEST_HEADER, REQUEST_ROW, Program, Row

from ...backends import require_one_chip, source_of
from ...build import Edit
from ...jit import announce_compiling
from ...native import RtlMachine
from ...native.process import EVERY_CYCLE
from ...own_ip import Replacement
from ...progress import Progress

Opener = Callable[[str], Machine | None]
"""Takes a backend's name, and gives a fresh machine with empty memory, or None for the usual one."""


@dataclass(frozen=True)
class Run:
    """What the host wrote since the last run, as (slice, address, bytes), and how it started this one."""

    writes: tuple[tuple[int, int, bytes], ...]
    entry: int
    argument: int

    def write_to(self, machine: Machine) -> None:
        for write in self.writes:
            machine.write(*write)

    def rows(self, program: Program) -> list[Row]:
        """The step's request (PROG-5), or nothing for a program that is no model."""
        address = program.model.request_address if program.model else None
        request = next((data for _, start, data in self.writes if start == address), b"")
        return [Row(*words) for words in REQUEST_ROW.iter_unpack(request[REQUEST_HEADER.size :])]


def replay(machine: Machine, runs: Sequence[Run]) -> None:
    for run in runs:
        run.write_to(machine)
        machine.run(run.entry, run.argument)


def check_one_chip(chips: int) -> None:
    require_one_chip(
        chips,
        "a comparison of two backends, instruction by instruction,",
        "Compare fsim with the golden, or use `run --dump` and `diverge --against-dump`.",
    )


@dataclass(frozen=True)
class Rig:
    """Each machine that it opens is fresh from reset. The caller closes it."""

    program: Program
    config: ChipConfig
    edit: Edit | None
    plusargs: Sequence[str]
    open_machine: Opener | None
    progress: Progress
    replace: Sequence[Replacement] = ()

    def __post_init__(self) -> None:
        check_one_chip(self.program.chips)

    def fsim(self, backend: str = "fsim-rtl", program: Program | None = None) -> Simulator:
        """A simulator that holds `program`, by default the rig's."""
        announce_compiling()
        machine = self.open_machine and self.open_machine(backend)
        machine = machine or Simulator(self.config, "rtl" if backend == "fsim-rtl" else "torch")
        assert isinstance(machine, Simulator)
        (program or self.program).load_into(machine)
        return machine

    def empty_rtl(self, waves: Path | None = None, wave_cycles: range = EVERY_CYCLE) -> RtlMachine:
        machine = (self.open_machine and self.open_machine("rtl")) or RtlMachine(
            self.config,
            waves=waves,
            wave_cycles=wave_cycles,
            locate=partial(source_of, self.program),
            replace=self.replace,
            edit=self.edit,
            plusargs=self.plusargs,
            progress=self.progress,
        )
        assert isinstance(machine, RtlMachine)
        return machine
