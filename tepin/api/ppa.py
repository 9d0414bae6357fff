"""The job `ppa`: the size and the timing of the synthesised Verilog, and an estimate of a token's energy."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from tepin_spec.config import ChipConfig, load_config
from tepin_spec.errors import InputError
from tepin_spec.files import write_atomically
from tepin_spec.program import Row
from tepin_verif import tools
from tepin_verif.ppa import (
    Activity,
    Analysis,
    Energy,
    TimedPath,
    activity_of,
    estimate_energy,
    read_energy_table,
    read_liberty,
)
from tepin_verif.ppa.analysis import Module, Part, worst_by_module
from tepin_verif.ppa.export import check_folder, gate_level, write_netlist
from tepin_verif.ppa.size import Size
from tepin_verif.progress import Progress, silent

from .arguments import (
    DEFAULT_CONFIG,
    DEFAULT_POSITION,
    Config,
    PathLike,
    check_position,
    output_folder,
    positive,
)
from .workload import Input, Workload, as_checkpoint

REPORT = "ppa.json"
REPORT_VERSION = 1
MAX_DEEP_PATHS = 200


@dataclass(frozen=True)
class LibraryTiming:
    """The longest path in a library's cells, in its `time_unit`."""

    name: str
    time_unit: str
    delay: float
    critical_path: TimedPath | None


@dataclass(frozen=True)
class Token:
    """The decode step whose energy is estimated."""

    model: str
    precision: str
    position: int


@dataclass(frozen=True)
class Ppa:
    """What `ppa.json` holds. It has `passed` unless `logic_depth` is over `max_depth`.

    `paths` has each module's deepest and those over `max_depth`, deepest first. `token` is what
    `energy_estimate` is for.
    """

    version: int
    passed: bool
    yosys: str
    config: ChipConfig
    top: str
    size: Size
    logic_depth: int
    max_depth: int | None
    library: LibraryTiming | None
    token: Token | None
    energy_estimate: Energy | None
    ips: dict[str, Part]
    modules: dict[str, Module]
    paths: tuple[TimedPath, ...]


def ppa(
    *,
    config: Config = DEFAULT_CONFIG,
    ip: str = "top",
    module: str | None = None,
    liberty: PathLike | None = None,
    max_depth: int | None = None,
    netlist: PathLike | None = None,
    model: PathLike | None = None,
    precision: str | None = None,
    position: int | None = None,
    energy_table: PathLike | None = None,
    out: PathLike = "out/ppa",
    progress: Progress = silent,
) -> Ppa:
    """Synthesises the chip, one IP or one module of it, and writes `ppa.json` in `out`.

    `netlist` is a folder for the gate-level Verilog and its `files.f`. With `model`, it also estimates
    the energy of decoding one token at `position`.
    """
    chip, folder = load_config(config), output_folder(out)
    positive("--max-depth", max_depth)
    if netlist is not None:
        check_folder(output_folder(netlist))
    if model is None and (precision, position, energy_table) != (None, None, None):
        raise InputError("--precision, --position and --energy-table describe a token's energy. Add --model.")
    if model is not None and (ip, module) != ("top", None):
        raise InputError("a token's energy needs the whole chip. Leave out --ip and --module, or --model.")
    table = read_energy_table(energy_table)
    library = None if liberty is None else read_liberty(Path(liberty))
    position = DEFAULT_POSITION if position is None else position
    token, activity = (
        (None, None) if model is None else _decode_step(model, chip, precision, position, progress)
    )
    analysis = Analysis(chip, ip, module, library=library, progress=progress)
    found = analysis.synthesis()
    timed = None
    if library and analysis.times:
        slowest = analysis.paths(analysis.times, analysis.times.endpoints[:1])
        timed = LibraryTiming(library.name, library.time_unit, found.delay or 0, next(iter(slowest), None))
    report = Ppa(
        version=REPORT_VERSION,
        passed=max_depth is None or found.logic_depth <= max_depth,
        yosys=tools.require("yosys").version,
        config=chip,
        top=found.top,
        size=found.size,
        logic_depth=found.logic_depth,
        max_depth=max_depth,
        library=timed,
        token=token,
        energy_estimate=estimate_energy(activity, chip, found, table) if activity else None,
        ips=found.ips,
        modules=found.modules,
        paths=_paths(analysis, max_depth),
    )
    if netlist is not None:
        write_netlist(gate_level(analysis.gates, analysis.verilog), Path(netlist))
    write_atomically(folder / REPORT, json.dumps(asdict(report), indent=2) + "\n")
    return report


def _decode_step(
    model: PathLike, chip: ChipConfig, precision: str | None, position: int, progress: Progress
) -> tuple[Token, Activity]:
    from tepin_compiler.compile import MAX_CONTEXT

    with as_checkpoint(model) as source:
        workload = Workload(source, chip, precision, None, progress)
        if workload.chips > 1:
            raise InputError(f"{model} was compiled for {workload.chips} chips. Give a model for one.")
        check_position(position, min(workload.most_context, MAX_CONTEXT))
        workload.admit(Input(None, [0] * (position + 1)), 1)
        step = workload.timer().step([Row(0, position, 0, True)])
    return Token(str(model), workload.precision, position), activity_of(step)


def _paths(analysis: Analysis, max_depth: int | None) -> tuple[TimedPath, ...]:
    endpoints = analysis.levels.endpoints
    too_deep = [
        endpoint for endpoint in endpoints[:MAX_DEEP_PATHS] if max_depth and endpoint.time > max_depth
    ]
    chosen = {*too_deep, *worst_by_module(endpoints)}
    return analysis.paths(analysis.levels, [endpoint for endpoint in endpoints if endpoint in chosen])
