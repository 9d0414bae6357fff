"""`sweep`: a token's latency, size and energy over ranges of configuration values."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from tepin_spec.config import ChipConfig, load_config
from tepin_spec.files import write_atomically
from tepin_verif import tools
from tepin_verif.cluster import Job, check_placement, run_jobs
from tepin_verif.ppa import read_energy_table, read_liberty
from tepin_verif.progress import Progress, silent
from tepin_verif.reports import write_report
from tepin_verif.reports.plot import short_energy
from tepin_verif.sweep.results import Point, as_csv, mark_front
from tepin_verif.sweep.space import Value, points_of

from .arguments import (
    DEFAULT_CONFIG,
    DEFAULT_MODEL,
    DEFAULT_POSITION,
    DEFAULT_PRECISION,
    Config,
    PathLike,
    check_position,
    output_folder,
)
from .workload import as_checkpoint

TABLE = "sweep.csv"


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """What `report.json` holds. It has `passed` if any point has figures. `config` gives the other keys."""

    passed: bool
    model: str
    precision: str
    position: int
    config: ChipConfig
    energy_table: str
    library: str | None
    points: tuple[Point, ...]


def sweep(
    model: PathLike = DEFAULT_MODEL,
    *,
    vary: Mapping[str, Sequence[Value]],
    config: Config = DEFAULT_CONFIG,
    precision: str = DEFAULT_PRECISION,
    position: int = DEFAULT_POSITION,
    liberty: PathLike | None = None,
    energy_table: PathLike | None = None,
    out: PathLike = "out/sweep",
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> Sweep:
    """Times a decode step at `position` on every combination in `vary`, and synthesises each chip.

    Writes `sweep.csv`, `report.json` and `report.html` into `out`, and reuses the points in its journal.
    """
    from tepin_verif.sweep.job import evaluate

    base, folder, points = load_config(config), output_folder(out), points_of(vary)
    check_placement(jobs, scheduler)
    table = read_energy_table(energy_table)
    library = None if liberty is None else read_liberty(Path(liberty))
    settings, context = _settings(model, precision, position)
    if scheduler is None:
        tools.require("yosys")  # or else every point would try to fetch it, and fail alike
    shared = {
        "settings": settings,
        "context": context,
        "precision": precision,
        "position": position,
        "energies": asdict(table),
        "liberty": None if liberty is None else _stamped(Path(liberty)),
    }
    outcomes = run_jobs(
        [Job(point_name(each), evaluate, {**shared, "config": base.to_dict() | each}) for each in points],
        folder / "journal.jsonl",
        workers=jobs,
        scheduler=scheduler,
        progress=progress,
        describe=lambda outcome: "{cycles:,} cycles, {gate_equivalents:,.0f} gates".format(**outcome.value),
    )
    found = [
        Point(values, **(outcome.value or {}), error=outcome.error)
        for values, outcome in zip(points, outcomes, strict=True)
    ]
    result = Sweep(
        passed=any(each.error is None for each in found),
        model=str(model),
        precision=precision,
        position=position,
        config=base,
        energy_table=table.name,
        library=library.name if library else None,
        points=mark_front(found),
    )
    write_atomically(folder / TABLE, as_csv(result.points))
    write_report("sweep", asdict(result), folder, point_name=point_name, short_energy=short_energy)
    return result


def point_name(values: Mapping[str, Value]) -> str:
    return " ".join(f"{key}={json.dumps(value)}" for key, value in values.items())


def _settings(model: PathLike, precision: str, position: int) -> tuple[str, int]:
    """The model's `config.json`, and the context that `ppa` would give it. Refuses what no point can run."""
    from tepin_compiler.checkpoint import Source
    from tepin_compiler.compile import DEFAULT_CONTEXT, MAX_CONTEXT, model_graph
    from tepin_compiler.precision import operands_by_role

    operands_by_role(precision)
    with as_checkpoint(model) as checkpoint:
        source = checkpoint if isinstance(checkpoint, str) else Path(checkpoint)
        longest = model_graph(source).context
        check_position(position, min(longest, MAX_CONTEXT))
        settings = json.dumps(Source(source).read_json("config.json", needed=True))
    return settings, max(position + 1, min(longest, DEFAULT_CONTEXT))


def _stamped(path: Path) -> tuple[str, str]:
    """Too large to send with each job. Its digest makes the journal forget the points of an older file."""
    with path.open("rb") as file:
        return str(path.resolve()), hashlib.file_digest(file, "sha256").hexdigest()
