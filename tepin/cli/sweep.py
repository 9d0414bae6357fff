"""The command `sweep`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tepin
from tepin_verif.reports.plot import short_energy, short_number, short_time
from tepin_verif.sweep.results import Point
from tepin_verif.sweep.space import parse_ranges

from ..api.arguments import DEFAULT_CONFIG, DEFAULT_MODEL, DEFAULT_POSITION, DEFAULT_PRECISION
from ..api.sweep import TABLE, point_name
from . import options
from .output import conclude, print_table, progress, resumable, say


def sweep(
    model: Annotated[
        str, Argument(metavar="MODEL", help="A Hugging Face name, a folder or a config.json.")
    ] = DEFAULT_MODEL,
    vary: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUES", help="Such as tensor_units=1,2,4 or l1_kib=16..128. May be repeated."),
    ] = None,
    config: options.Config = DEFAULT_CONFIG,
    precision: options.Precision = DEFAULT_PRECISION,
    position: Annotated[int, Option(metavar="N", help="The decode step's position.")] = DEFAULT_POSITION,
    liberty: Annotated[
        Path | None, Option(metavar="FILE", help="Also give area and delay in this library's cells.")
    ] = None,
    energy_table: Annotated[Path | None, Option(metavar="FILE", help="Your own table of energies.")] = None,
    out: options.OutFolder = Path("out/sweep"),
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    json: options.Json = False,
) -> None:
    """Time and synthesise a range of chips, and plot token latency against size and energy."""
    with resumable():
        result = tepin.sweep(
            model,
            vary=parse_ranges(vary or ()),
            config=config,
            precision=precision,
            position=position,
            liberty=liberty,
            energy_table=energy_table,
            out=out,
            jobs=jobs,
            scheduler=scheduler,
            progress=progress,
        )
    conclude(result, out, _summarise, json=json)


def _summarise(result: tepin.Sweep, out: Path) -> None:
    if result.passed:
        in_library = ("area", "delay") if result.library else ()
        header = ("latency", "gate equivalents", "energy", "depth", *in_library, "Pareto", "point")
        say(f"A decode token at position {result.position:,}. Latency is projected, and energy estimated.")
        print_table(header, (_row(each) for each in result.points if each.error is None))
    for each in result.points:
        if each.error:
            say(f"{point_name(each.values)} failed: {each.error}")
    if result.passed:
        say(f"\nThe plot is {out / 'report.html'}, and the table {out / TABLE}")


def _row(point: Point) -> tuple[object, ...]:
    return (
        short_time(point.latency_seconds or 0),
        short_number(point.gate_equivalents or 0),
        short_energy(point.energy_joules or 0),
        point.logic_depth,
        *(short_number(figure) for figure in (point.area, point.delay) if figure is not None),
        "yes" if point.pareto else "",
        point_name(point.values),
    )
