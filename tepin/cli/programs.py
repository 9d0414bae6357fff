"""The commands `exec` and `disasm`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tepin

from ..api.arguments import DEFAULT_CONFIG
from . import options
from .output import Failed, print_json, progress, say, say_replaced

File = Annotated[Path, Argument(metavar="FILE", help="An ELF file, an assembly file or a compiled program.")]


def exec(
    file: File,
    backend: options.Backend = "fsim-rtl",
    against: Annotated[str | None, Option(metavar="A", help="A second backend to compare with.")] = None,
    config: options.Config = DEFAULT_CONFIG,
    chips: options.Chips = None,
    argument: Annotated[int, Option(metavar="N", help="The first value of a0.")] = 0,
    extent: Annotated[
        int | None, Option(metavar="BYTES", help="Compare and dump this much, if the program declares less.")
    ] = None,
    limit: Annotated[
        int | None,
        Option(metavar="N", help="Give up after N cycles on rtl (5 M) or instructions on fsim (1 G)."),
    ] = None,
    show: Annotated[
        list[str] | None, Option(metavar="PLACE[:WORDS]", help="Print the words at a symbol or an address.")
    ] = None,
    dump: options.Dump = None,
    waves: options.Waves = None,
    replace: options.Replace = None,
    json: options.Json = False,
) -> None:
    """Run an ELF or assembly program on every slice."""
    result = tepin.exec(
        file,
        backend=backend,
        against=against,
        config=config,
        chips=chips,
        argument=argument,
        extent=extent,
        limit=limit,
        show=show or (),
        dump=dump,
        waves=waves,
        replace=options.replacements(replace),
        progress=progress,
    )
    failed = bool(result.difference) or any(result.returned or ())
    if json:
        traps = [{"slice": trap.slice, "cause": trap.cause.name, "pc": trap.pc} for trap in result.traps]
        print_json({"passed": not (result.traps or failed), **asdict(result), "traps": traps})
    else:
        say_replaced(result.replaced)
        if not result.traps:
            say(result.outcome + ("" if result.cycles is None else f" after {result.cycles:,} cycles"))
        if result.returned:
            wrong = [f"{status} on slice {index}" for index, status in enumerate(result.returned) if status]
            say(f"main returned {', '.join(wrong) or '0 on every slice'}")
        for place, slices in result.shown.items():
            for index, words in enumerate(slices):
                say(f"{place} on slice {index}: {' '.join(f'{word:08x}' for word in words)}")
        if against:
            agreement = (
                f"differs from {against}: {result.difference}"
                if result.difference
                else f"agrees with {against}"
            )
            say(f"{backend} {agreement}")
    if failed:
        raise Failed
    if result.traps:
        raise tepin.ChipError(f"the chip {result.outcome}")


def disasm(
    file: File,
    config: options.Config = DEFAULT_CONFIG,
    slice: Annotated[int, Option(metavar="S", help="Whose code to list, for a compiled program.")] = 0,
    json: options.Json = False,
) -> None:
    """List a program's instructions."""
    lines = tepin.disasm(file, config=config, slice=slice)
    if json:
        print_json({"lines": list(lines)})
    else:
        for line in lines:
            say(line)
