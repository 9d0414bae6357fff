"""After a mismatch: the finding, a reproducer and a waveform."""

import shlex
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from tepin_spec.errors import ChipError
from tepin_spec.files import write_atomically
from tepin_spec.isa import SCOPE_SHIFT, Scope, Unit

from ...own_ip import replace_options
from ...trace.instructions import HALT_WORD, Instruction, op_of, unit_of
from .capture import Captured, capture
from .explain import Explainer, result_place, wrong_addresses
from .files import WAVEFORM, write_reproducer
from .outcome import Outcome
from .pair import Diverged, Pair
from .reproducer import HISTORY, Attempt, collective_attempts, reproduces, unit_attempts

_MARGIN_CYCLES = 100
_REACH_CYCLES = 2000


class _WindowEnded(Exception):
    """The waveform has all its cycles."""


def _is_remote(instruction: Instruction) -> bool:
    """A reproducer gives every slice the same code, so it cannot name a peer."""
    return unit_of(instruction.word) == Unit.REMOTE


class Evidence:
    def __init__(self, pair: Pair, diverged: Diverged) -> None:
        self._pair, self._rig, self._diverged = pair, pair.rig, diverged
        self._mismatch = diverged.mismatch
        self._captured: Mapping[Instruction, Captured] = {}
        self._wrong = np.empty(0, np.int64)

    def add_to(self, outcome: Outcome, out: Path | None, waves: bool) -> Outcome:
        """Files are made only with a folder to put them in."""
        blamed, run = self._mismatch.instruction, self._pair.runs[-1]
        if blamed:
            with self._pair.fsim_before_last_run() as fsim:
                self._captured = capture(
                    fsim, run, self._context(blamed) if out and not _is_remote(blamed) else [blamed]
                )
        own = self._captured.get(blamed) if blamed else None
        if own and self._mismatch.written:
            self._wrong = wrong_addresses(self._mismatch.written, own)
        program = self._rig.program
        finding = Explainer(program, self._diverged, len(self._pair.runs) - 1, run.rows(program)).finding(own)
        outcome = replace(outcome, first_divergence=finding)
        if out is None:
            return outcome
        self._rig.progress(f"found{f' in {finding.op}' if finding.op else ''}: {finding.message}")
        reproducer, note = self._write_reproducer(out, own if finding.cause != "store" else None)
        outcome = replace(outcome, reproducer=reproducer, notes=(note,))
        if waves:
            self._rig.progress(note)  # the waveform's first build is long, and this is of use meanwhile
            waveform, note = self._write_waveform(out)
            outcome = replace(outcome, waveform=waveform, notes=(*outcome.notes, note))
        return outcome

    def _context(self, blamed: Instruction) -> list[Instruction]:
        """A collective with the other members' parts, or an instruction with those before it."""
        instructions, order = self._diverged.instructions, blamed.order
        if order.is_collective:
            size = self._rig.config.slices_per_group
            if op_of(blamed.word) >> SCOPE_SHIFT == Scope.GROUP:
                first = blamed.slice // size * size
                return [
                    each
                    for own in instructions[first : first + size]
                    for each in own
                    if each.order[:3] == order[:3]
                ]
            epoch = order.chip_collectives
            return [
                [each for each in own if each.order.chip_collectives == epoch][-1] for own in instructions
            ]
        recent = instructions[blamed.slice][max(order.ordinal - max(HISTORY), 0) : order.ordinal + 1]
        return [
            each for each in recent if each.order[:3] == order[:3] and each.fields and not _is_remote(each)
        ]

    def _attempts(self, blamed: Instruction, own: Captured) -> Iterator[Attempt]:
        context = [self._captured[each] for each in self._context(blamed) if each.word != HALT_WORD]
        if blamed.order.is_collective:
            return collective_attempts(context, own)
        place = result_place(own, int(self._wrong[0])) if len(self._wrong) else None
        return unit_attempts(context, place, self._rig.program.extent)

    def _write_reproducer(self, out: Path, own: Captured | None) -> tuple[Path | None, str]:
        if not (own and self._mismatch.instruction):
            return None, "There is no reproducer, since no tile instruction is at fault."
        if _is_remote(self._mismatch.instruction):
            return None, "There is no reproducer, since the instruction depends on another slice's memory."
        tried = None
        for tried in self._attempts(self._mismatch.instruction, own):
            self._rig.progress(f"trying as a reproducer {tried.what}")
            if reproduces(self._rig, tried):
                source, chip = write_reproducer(out, tried.source, self._rig.config)
                files = shlex.join([str(source), "--config", str(chip), *replace_options(self._rig.replace)])
                command = f"tepin exec {files} --backend rtl --against fsim-rtl"
                return source, f"This repeats {tried.what}, and still differs: {command}"
        if tried is None:
            return None, "There is no reproducer, since the instruction's operands are too large for one."
        return None, (
            f"There is no reproducer: the RTL agrees with fsim on {tried.what}. "
            "The fault needs more of the run's history, or lies in scalar code or in how memory was loaded."
        )

    def _window(self) -> range:
        """From the instruction's command to its end, but not far from its first wrong write."""
        mismatch, blamed = self._mismatch, self._mismatch.instruction
        began = blamed.start if blamed else None
        focus = began if began and mismatch.kind == "hang" else mismatch.cycle
        if mismatch.written and (is_wrong := np.isin(mismatch.written.addresses, self._wrong)).any():
            focus = int(mismatch.written.cycles[is_wrong].min())
        first = max(began or 0, focus - _REACH_CYCLES) - _MARGIN_CYCLES
        return range(max(first, 0), min(mismatch.cycle, focus + _REACH_CYCLES) + _MARGIN_CYCLES)

    def _write_waveform(self, out: Path) -> tuple[Path | None, str]:
        """The RTL repeats itself cycle for cycle, so a build with waves can record only the window."""
        if self._rig.open_machine:
            return None, "There is no waveform, since the machines were supplied."
        window = self._window()
        with tempfile.TemporaryDirectory() as scratch:
            recording = Path(scratch) / WAVEFORM
            with closing(self._rig.empty_rtl(recording, window)) as rtl:

                def poll() -> None:
                    if rtl.harness.cycle >= window.stop:
                        raise _WindowEnded

                entry = self._pair.prepare_last_run(rtl)
                with suppress(_WindowEnded, ChipError):
                    rtl.run(entry, self._pair.runs[-1].argument, poll=poll)
            write_atomically(out / WAVEFORM, recording.read_bytes())
        return (
            out / WAVEFORM,
            f"The waveform holds the cycles {window.start:,} to {window.stop:,} from reset.",
        )
