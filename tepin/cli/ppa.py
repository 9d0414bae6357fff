"""The command `ppa`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tepin_verif.ppa import Energy, TimedPath
from tepin_verif.ppa.energy import SHIPPED_TABLE
from tepin_verif.ppa.size import Size

from ..api import ppa as api
from ..api.arguments import DEFAULT_CONFIG
from . import options
from .output import conclude, print_table, progress, say

_SIZES = ("cells", "flip-flops", "memory bits", "gate equivalents")


def ppa(
    config: options.Config = DEFAULT_CONFIG,
    ip: Annotated[str, Option(metavar="NAME", help="One block, such as tensor.")] = "top",
    module: Annotated[str | None, Option(metavar="NAME", help="One module, such as tensor_lane.")] = None,
    liberty: Annotated[
        Path | None, Option(metavar="FILE", help="Also give area and delay in this library's cells.")
    ] = None,
    max_depth: Annotated[
        int | None, Option(metavar="N", help="List each path over N levels, and fail if there is one.")
    ] = None,
    netlist: Annotated[
        Path | None, Option(metavar="DIR", help="Write the gate-level Verilog and its files.f.")
    ] = None,
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help="Also estimate the energy of one of its tokens.")
    ] = None,
    precision: options.OptionalPrecision = None,
    position: Annotated[int | None, Option(metavar="N", help="That token's position: 128.")] = None,
    energy_table: Annotated[Path | None, Option(metavar="FILE", help="Your own table of energies.")] = None,
    out: options.OutFolder = Path("out/ppa"),
    json: options.Json = False,
) -> None:
    """Synthesise with Yosys: size, logic depth, the critical path, and an estimate of energy."""
    result = api.ppa(
        config=config,
        ip=ip,
        module=module,
        liberty=liberty,
        max_depth=max_depth,
        netlist=netlist,
        model=model,
        precision=precision,
        position=position,
        energy_table=energy_table,
        out=out,
        progress=progress,
    )
    conclude(result, out, _summarise, json=json)


def _summarise(result: api.Ppa, out: Path) -> None:
    _tables(result)
    too_deep = [path for path in result.paths if result.max_depth and path.length > result.max_depth]
    for path in too_deep or result.paths[:1]:
        _show_path(path, "levels")
    size, library = result.size, result.library
    if library and library.critical_path:
        _show_path(library.critical_path, _unit(library))
    if result.energy_estimate:
        _show_energy(result.energy_estimate)
    say(
        f"\n{result.top}: {size.cells:,} cells, {size.flip_flops:,} of them flip-flops; "
        f"{size.memory_bits:,} memory bits; {size.gate_equivalents:,.0f} gate equivalents; "
        f"{result.logic_depth} levels deep" + ("" if result.passed else f", which is over {result.max_depth}")
    )
    if library:
        say(
            f"In {library.name}, with no wires and no memories: "
            f"area {size.area:,.0f}, delay {library.delay:.4g} {_unit(library)}"
        )
    say(f"The report is {out / api.REPORT}")


def _unit(library: api.LibraryTiming) -> str:
    """Liberty writes a unit as 1ns or 100ps."""
    return {"1ns": "ns", "1ps": "ps"}.get(library.time_unit, f"x {library.time_unit}")


def _tables(result: api.Ppa) -> None:
    area, delay = (("area",), ("delay",)) if result.library else ((), ())
    modules = sorted(result.modules.items(), key=lambda item: -(item[1].logic_depth or 0))
    rows = (
        (
            name,
            f"{module.instances:,}",
            *_sizes(module.size),
            *(f"{module.delay:.4g}" if module.delay else "" for _ in delay),
            module.logic_depth or "",
            next(iter(module.endpoints), ""),
        )
        for name, module in modules
    )
    print_table(("module", "instances", *_SIZES, *area, *delay, "depth", "at"), rows)
    if result.ips:
        say("")
        parts = ((ip, f"{part.instances:,}", *_sizes(part.size)) for ip, part in result.ips.items())
        print_table(("IP, with all in it", "instances", *_SIZES, *area), parts)


def _sizes(size: Size) -> list[str]:
    values = (size.cells, size.flip_flops, size.memory_bits, size.gate_equivalents, size.area)
    return [f"{value:,.0f}" for value in values if value is not None]


def _show_path(path: TimedPath, unit: str) -> None:
    say(f"\n{path.length:.4g} {unit} to {path.endpoint} in {path.module}")
    for step in path.steps:
        say(f"  {step.length:>7.4g}  {step.module}: {step.start} -> {step.end}")
        for line in step.lines:
            say(f"{'':13}{line.place}  {line.text}")


def _show_energy(energy: Energy) -> None:
    say(f"\nAn estimate of a decode token's energy, with the table: {energy.table}")
    saved = sum(energy.saved_by_gating.values())
    rows = {**energy.parts, "total": energy.joules}
    rows |= {f"saved by gating idle {unit} units": joules for unit, joules in energy.saved_by_gating.items()}
    rows["total with no gating"] = energy.joules + saved
    whole = energy.joules or 1  # a table may give nothing but zeros
    print_table(
        ("part", "microjoules", "of the total"),
        ((part, f"{joules * 1e6:,.3f}", f"{joules / whole:.1%}") for part, joules in rows.items()),
    )
    say(f"For your own figures, give --energy-table a changed copy of {SHIPPED_TABLE}")
