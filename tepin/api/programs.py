"""`exec` and `disasm`: programs that are no model."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from tepin_spec.config import ChipConfig, load_config
from tepin_spec.errors import InputError
from tepin_spec.machine import Machine, RunResult, Trap
from tepin_spec.program import Program, check_chips
from tepin_verif.backends import check_backend, describe_traps, open_backend, source_of
from tepin_verif.build import check_capacity
from tepin_verif.dumps import compare_memory, write_dump
from tepin_verif.native.taps import hiding_block
from tepin_verif.own_ip import Replacement, origins
from tepin_verif.progress import Progress, silent

from .arguments import (
    DEFAULT_CONFIG,
    Config,
    PathLike,
    Replace,
    output_file,
    output_folder,
    own_blocks,
    positive,
)

DEFAULT_LIMIT = {"rtl": 5_000_000, "fsim-rtl": 1_000_000_000, "fsim-torch": 1_000_000_000}
MAX_SHOWN_WORDS = 4096


@dataclass(frozen=True)
class Execution:
    """One run to a halt or a trap. `difference` is None if the backends agree, or only one ran.

    `shown` holds, for each place that was asked for, its 32-bit words on each slice. `returned` holds what
    `main` returned on each slice, for a C program that halted.
    """

    cycles: int | None
    traps: tuple[Trap, ...]
    outcome: str
    difference: str | None
    shown: dict[str, tuple[tuple[int, ...], ...]]
    replaced: dict[str, str]
    returned: tuple[int, ...] | None


def exec(
    file: PathLike,
    *,
    backend: str = "fsim-rtl",
    against: str | None = None,
    config: Config = DEFAULT_CONFIG,
    chips: int | None = None,
    argument: int = 0,
    extent: int | None = None,
    limit: int | None = None,
    show: Sequence[str] = (),
    dump: PathLike | None = None,
    waves: PathLike | None = None,
    replace: Replace = None,
    progress: Progress = silent,
) -> Execution:
    """Runs an ELF or assembly program on every slice. `against` names a second backend to compare.

    `chips` is 1 by default, or a compiled program's own.
    """
    from tepin_compiler import load_executable

    chip = load_config(config)
    waves_file = None if waves is None else output_file(waves)
    dump_folder = None if dump is None else output_folder(dump)
    check_backend(backend, waves=waves_file)
    check_backend(against or backend)
    blocks = own_blocks(replace, runs_rtl="rtl" in (backend, against))
    positive("--limit", limit)
    if "rtl" in (backend, against):
        check_capacity(chip, flat=bool(blocks or waves_file))
    positive("--extent", extent)
    if chips is not None:
        check_chips(chips)
    if not 0 <= argument < 1 << 32:
        raise InputError(f"the argument must fit in 32 bits, not {argument}")
    program = _extended(load_executable(Path(file), chip, chips or 1), extent or 0)
    program.check_fits(chip, chips)
    if program.model:
        progress(f"{file} is a model, and `exec` gives it no input. `tepin run` does.")
    places = {place: _resolve(place, program, chip) for place in show}

    with ExitStack() as stack:

        def start(name: str, fst: Path | None = None) -> tuple[Machine, RunResult]:
            most = limit or DEFAULT_LIMIT[name]
            opened = open_backend(
                name, chip, program, limit=most, waves=fst, replace=blocks, progress=progress
            )
            machine = stack.enter_context(opened)
            return machine, machine.run(program.entry, argument)

        machine, result = start(backend, waves_file)
        difference = _compare(program, (machine, result), start(against), against) if against else None
        can_follow = program.chips == 1 and {backend, against} == {"rtl", "fsim-rtl"}
        if difference and can_follow and not hiding_block(blocks, chip):
            difference += _first_instruction(program, chip, argument, blocks)
        if dump_folder:
            write_dump(machine, program, dump_folder)
        shown = {place: _words(machine, *where) for place, where in places.items()}
        returned = None if result.traps else _returned(machine, program)
    return Execution(
        result.cycles, result.traps, _outcome(program, result), difference, shown, origins(blocks), returned
    )


def disasm(file: PathLike, *, config: Config = DEFAULT_CONFIG, slice: int = 0) -> Iterator[str]:
    """The lines of a listing of an ELF file, an assembly file, or one slice of a compiled program."""
    from tepin_compiler import listing, load_executable

    program = load_executable(Path(file), load_config(config))
    if not 0 <= slice < len(program.slices):
        raise InputError(f"the slice must be from 0 to {len(program.slices) - 1}, not {slice}")
    return listing(program, slice)


def _first_instruction(
    program: Program, config: ChipConfig, argument: int, blocks: Sequence[Replacement]
) -> str:
    from tepin_verif.diverge.lockstep import compare_program

    finding = compare_program(program, argument, config=config, replace=blocks).first_divergence
    if finding is None or finding.pc is None or finding.slice is None:
        return ""
    place = f"pc {finding.pc:#010x}{source_of(program, finding.slice, finding.pc)}"
    return f". It begins at {place}, {finding.instruction}: {finding.message}"


def _extended(program: Program, extent: int) -> Program:
    images = tuple(dataclasses.replace(image, extent=max(image.extent, extent)) for image in program.slices)
    return dataclasses.replace(program, slices=images)


def _resolve(place: str, program: Program, config: ChipConfig) -> tuple[int, int]:
    """The address and the word count of `SYMBOL[:WORDS]` or `ADDRESS[:WORDS]`."""
    name, _, count = place.partition(":")
    if name not in program.symbols and not name[:1].isdigit():
        close = "".join(
            f" Did you mean {each!r}?" for each in get_close_matches(name[:60], program.symbols, 1)
        )
        raise InputError(f"--show takes a symbol or an address, and the program has no {name[:60]!r}.{close}")
    try:
        address = program.symbols[name] if name in program.symbols else int(name, 0)
        words = int(count or "1", 0)
    except ValueError:
        raise InputError(
            f"--show takes a symbol or an address, then :WORDS or nothing, not {place!r}"
        ) from None
    if not 1 <= words <= MAX_SHOWN_WORDS or not 0 <= address <= config.hbm_bytes - 4 * words:
        raise InputError(f"--show takes from 1 to {MAX_SHOWN_WORDS} words inside the HBM, not {place!r}")
    return address, words


def _words(machine: Machine, address: int, count: int) -> tuple[tuple[int, ...], ...]:
    slices = range(machine.chips * machine.config.slices)
    return tuple(tuple(memoryview(machine.read(index, address, 4 * count)).cast("I")) for index in slices)


def _returned(machine: Machine, program: Program) -> tuple[int, ...] | None:
    from tepin_compiler.assembly.sdk import EXIT_STATUS

    address = program.symbols.get(EXIT_STATUS)
    if address is None or not 0 <= address <= machine.config.hbm_bytes - 4:
        return None
    return tuple((word ^ 1 << 31) - (1 << 31) for (word,) in _words(machine, address, 1))


def _outcome(program: Program, result: RunResult) -> str:
    return f"trapped: {describe_traps(program, result.traps)}" if result.traps else "halted"


def _compare(
    program: Program, ours: tuple[Machine, RunResult], theirs: tuple[Machine, RunResult], against: str
) -> str | None:
    (machine, result), (other, expected) = ours, theirs
    if not result.traps and not expected.traps:
        difference = compare_memory(machine, other, program)
        return None if difference is None else str(difference)
    # TRAP-4: the RTL, the backend that counts cycles, may stop before every slice reaches its trap.
    mine, others = set(result.traps), set(expected.traps)
    partial = (result.cycles is not None and mine < others) or (expected.cycles is not None and others < mine)
    if mine and others and (mine == others or partial):
        return None
    return f"it {_outcome(program, result)}, and {against} {_outcome(program, expected)}"
