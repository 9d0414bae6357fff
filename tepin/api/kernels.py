"""`tl.run`: a kernel alone, on arrays."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tepin_compiler.language.notes import keeping_traces
from tepin_compiler.launch import Kernel, KernelProgram, build
from tepin_compiler.stages import dump_kernel
from tepin_spec.config import load_config
from tepin_spec.errors import ChipError, InputError
from tepin_spec.machine import Cause, Machine
from tepin_spec.program import Program
from tepin_verif.backends import BACKENDS, open_backend
from tepin_verif.build import check_capacity
from tepin_verif.progress import Progress, say

from .arguments import DEFAULT_CONFIG, Config, PathLike, output_file, output_folder

if TYPE_CHECKING:
    from tepin_verif.trace import StepProfile

TIMING = "timing"
MAX_INSTRUCTIONS = 1_000_000_000

_EXPLANATIONS = {
    Cause.BREAKPOINT: "a run-time index lies outside its tensor, or a loop's step is not positive",
    Cause.COLLECTIVE_MISMATCH: "the slices do not all make this collective with the same sizes",
}


@dataclass(frozen=True)
class Result:
    """`output` is an array, or a tuple of them if the kernel returns one. `cycles` is None on fsim alone.

    `check` also gives the worst element's `error`, and the `tolerance` that it was held to. `profile`, if
    asked for, has a slice's mean cycles for each source line, by activity.
    """

    output: Any
    cycles: int | None
    error: float | None = None
    tolerance: float | None = None
    profile: dict[str, dict[str, int]] = field(default_factory=dict, repr=False)


def _source(program: Program, slice_index: int, pc: int) -> str:
    code = program.locate(slice_index, pc)
    return f"{code.file}:{code.line}: " if code else ""


def _run_on(machine: Machine, program: Program) -> int | None:
    try:
        result = machine.run(program.entry)
    except ChipError as error:
        if not (found := re.search(r"slice (\d+)\b.*?\bpc (0x[0-9a-f]+)", str(error))):
            raise
        raise ChipError(f"{_source(program, int(found[1]), int(found[2], 16))}{error}") from None
    if result.traps:
        # A slice that waits in a collective traps too, once another has gone wrong.
        trap = min(result.traps, key=lambda each: each.cause == Cause.COLLECTIVE_MISMATCH)
        explanation = _EXPLANATIONS.get(trap.cause, "the chip trapped")
        raise ChipError(f"{_source(program, trap.slice, trap.pc)}{explanation} ({trap})")
    return result.cycles


@contextmanager
def open_kernel(backend: str, built: KernelProgram, progress: Progress = say) -> Iterator[Machine]:
    limit = None if backend == "rtl" else MAX_INSTRUCTIONS
    with open_backend(
        backend, built.program.config, built.program, limit=limit, progress=progress
    ) as machine:
        built.spoil(machine)
        yield machine


def _result(built: KernelProgram, machine: Machine) -> Result:
    cycles = _run_on(machine, built.program)
    outputs = built.read(machine)
    return Result(outputs if built.returns_tuple else outputs[0], cycles)


def _cycles_by_line(profile: "StepProfile", program: Program) -> dict[str, dict[str, int]]:
    sums: dict[str, Counter[str]] = {each.name: Counter() for each in program.operations}
    for each in profile.operations:
        sums.setdefault(each.name, Counter()).update(each.cycles)
    return {
        line: {activity: round(count / program.config.slices) for activity, count in cycles.items() if count}
        for line, cycles in sums.items()
        if cycles.total()
    }


def _watched_result(built: KernelProgram, trace: Path | None, progress: Progress) -> Result:
    from tepin_verif.trace import open_traced

    program = built.by_line()
    with open_traced(program.config, program, trace=trace, progress=progress) as machine:
        built.spoil(machine)
        return replace(_result(built, machine), profile=_cycles_by_line(machine.profiles[0], program))


def build_and_run(
    kernel: Kernel,
    arguments: tuple[object, ...],
    config: Config,
    backend: str,
    parameters: Mapping[str, object] | None,
    progress: Progress,
    *,
    stages: PathLike | None = None,
    trace: PathLike | None = None,
    profile: bool = False,
) -> tuple[KernelProgram, Result]:
    chip = load_config(config)
    if backend not in (*BACKENDS, TIMING):
        raise InputError(f"the backend must be one of {', '.join(BACKENDS)} or {TIMING}, not {backend!r}")
    if (trace or profile) and backend != "rtl":
        raise InputError(f"{backend} gives no trace or profile. Choose the backend rtl.")
    folder, trace_file = output_folder(stages) if stages else None, output_file(trace) if trace else None
    if backend == "rtl":
        check_capacity(chip, flat=False)
    keeping: AbstractContextManager[list[Any]] = keeping_traces() if folder else nullcontext([])
    with keeping as traces:
        built = build(kernel, arguments, chip, parameters)
    if folder:
        dump_kernel(folder, built, traces)
    # fsim runs before the RTL, which would not notice what the spec leaves undefined.
    with open_kernel("fsim-torch" if backend == "fsim-torch" else "fsim-rtl", built) as machine:
        result = _result(built, machine)
    if trace or profile:
        result = _watched_result(built, trace_file, progress)
    elif backend == "rtl":
        with open_kernel(backend, built, progress) as machine:
            result = _result(built, machine)
    elif backend == TIMING:
        from tepin_fsim.timing import TimingModel

        result = replace(result, cycles=TimingModel(built.program).run().cycles)
    return built, result


def run(
    kernel: Kernel,
    *arguments: object,
    config: Config = DEFAULT_CONFIG,
    backend: str = "fsim-rtl",
    parameters: Mapping[str, object] | None = None,
    stages: PathLike | None = None,
    trace: PathLike | None = None,
    profile: bool = False,
    progress: Progress = say,
) -> Result:
    """Runs a kernel on every slice of one chip, from a cold L1 to its results in HBM.

    `stages` names a folder for the compiler's stages. On `rtl`, `trace` names a Perfetto file of the run, and
    `profile` asks for each source line's cycles.
    """
    return build_and_run(
        kernel, arguments, config, backend, parameters, progress, stages=stages, trace=trace, profile=profile
    )[1]
