"""Runs a model or a program on two backends, and finds the first instruction in which they differ."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from tepin_spec.config import ChipConfig
from tepin_spec.errors import InputError
from tepin_spec.machine import Machine
from tepin_spec.program import Program

from ...backends import check_backend
from ...build import Edit
from ...host import Host, model_of
from ...own_ip import Replacement
from ...progress import Progress, silent
from .evidence import Evidence
from .files import remove_earlier
from .layers import check_layers
from .modes import compare_modes
from .outcome import Outcome
from .pair import Diverged, Pair
from .rig import Opener, Rig


def compare_backends(
    program: Program,
    prompt: Sequence[int],
    new_tokens: int,
    *,
    backend: str = "rtl",
    against: str = "fsim-rtl",
    config: ChipConfig | None = None,
    layers: range | None = None,
    out: Path | None = None,
    waves: bool = True,
    replace: Sequence[Replacement] = (),
    edit: Edit | None = None,
    plusargs: Sequence[str] = (),
    open_machine: Opener | None = None,
    before_waves: Callable[[Outcome], object] = lambda outcome: None,
    progress: Progress = silent,
) -> Outcome:
    """Continues `prompt` for `new_tokens`, past any end token, or with 0 scores it.

    After a difference, `out` gets a reproducer and, with `waves`, a waveform. That takes a long build, so
    `before_waves` gets all the rest first. A fault campaign gives `edit` and `plusargs` for the RTL, or opens
    the machines itself.
    """
    check_pairing(backend, against)
    if layers is not None:
        check_layers(layers, model_of(program).layers)
    rig = Rig(program, config or program.config, edit, plusargs, open_machine, progress, replace)

    def drive(machine: Machine) -> None:
        Host(machine, program, progress).follow(prompt, new_tokens)

    if "rtl" not in (backend, against):
        return compare_modes(rig, drive, layers)
    return _compare(rig, drive, layers, out, waves, before_waves)


def compare_program(
    program: Program,
    argument: int = 0,
    *,
    config: ChipConfig | None = None,
    out: Path | None = None,
    waves: bool = True,
    replace: Sequence[Replacement] = (),
    edit: Edit | None = None,
    plusargs: Sequence[str] = (),
    open_machine: Opener | None = None,
    progress: Progress = silent,
) -> Outcome:
    """One run of any program, on the RTL against fsim in rtl mode."""
    rig = Rig(program, config or program.config, edit, plusargs, open_machine, progress, replace)
    return _compare(rig, lambda machine: machine.run(program.entry, argument), None, out, waves)


def check_pairing(backend: str, against: str) -> None:
    check_backend(backend)
    check_backend(against)
    if backend == against:
        raise InputError(f"{backend} cannot differ from itself. Choose another backend to compare it with.")
    if "fsim-rtl" not in (backend, against):
        raise InputError("rtl and fsim-torch round differently. Compare each of them with fsim-rtl.")


def _compare(
    rig: Rig,
    drive: Callable[[Machine], object],
    layers: range | None,
    out: Path | None,
    waves: bool,
    before_waves: Callable[[Outcome], object] = lambda outcome: None,
) -> Outcome:
    rig.program.check_fits(rig.config)
    diverged = None
    with closing(Pair(rig, layers)) as pair:
        try:
            drive(pair)
        except Diverged as error:
            diverged = error
    where = f" of layers {layers.start}:{layers.stop}" if layers else ""
    summary = (
        f"{pair.checked:,} instructions{where} in {len(pair.runs)} runs: rtl against fsim-rtl, bit for bit"
    )
    outcome = Outcome(summary=summary, steps=len(pair.runs), instructions=pair.checked)
    evidence = Evidence(pair, diverged) if diverged else None
    if evidence:
        outcome = evidence.add_to(outcome, out)
    if out:
        remove_earlier(out, outcome)
    if evidence and out and waves:
        before_waves(outcome)
        outcome = evidence.add_waveform(outcome, out)
    return outcome
