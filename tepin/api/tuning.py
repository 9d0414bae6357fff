"""`tune`: a measured search for a model's schedule, or for a kernel's parameters."""

from dataclasses import asdict, dataclass
from itertools import islice, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tepin_spec.config import ChipConfig, load_config
from tepin_spec.errors import ChipError, InputError
from tepin_verif.build import check_capacity
from tepin_verif.cluster import check_placement
from tepin_verif.progress import Progress, silent
from tepin_verif.tuning.search import Candidate, Search

from .arguments import DEFAULT_CONFIG, Config, PathLike, output_folder, positive
from .tuning_jobs import Runner
from .workload import Input, Workload

if TYPE_CHECKING:
    from tepin_verif.tuning.model import ModelStep

    from .tuned_kernel import KernelRun

DEFAULT_ROUNDS, DEFAULT_FINALISTS = 4, 2
MAX_ROUNDS = 100
# Each phase's rows and first position, unless they are given.
PHASES = {"prefill": (128, 0), "decode": (1, 5), "draft": (1, 5), "verify": (4, 5)}


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """What `tuning.json` holds. `best` has the `schedule`, and `default` is where the search began.

    `unconfirmed` says why the RTL did not run. `roofline` is the step's floor. A kernel has no `shape`.
    """

    model: str
    config: ChipConfig
    chips: int = 1
    shape: str | None = None
    precision: str | None = None
    phase: str | None = None
    position: int | None = None
    rows: int | None = None
    roofline: int | None = None
    schedule: dict[str, Any]
    unconfirmed: str | None
    best: Candidate
    default: Candidate
    candidates: tuple[Candidate, ...]


def tune(
    model: PathLike,
    *,
    config: Config = DEFAULT_CONFIG,
    chips: int | None = None,
    precision: str | None = None,
    max_context: int | None = None,
    phase: str | None = None,
    position: int | None = None,
    rows: int | None = None,
    rounds: int = DEFAULT_ROUNDS,
    finalists: int = DEFAULT_FINALISTS,
    out: PathLike = "out/tune",
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> Tuning:
    """Searches for the fastest schedule of one step, and writes `tuning.json` into `out`.

    `model` is a checkpoint, or `FILE.py:NAME` for a kernel. The best `finalists` run on the RTL, beside the
    default; with 0, none does. The journal in `out` lets an interrupted search resume.
    """
    from tepin_verif.tuning.record import write_record

    chip, folder = load_config(config), output_folder(out)
    check_placement(jobs, scheduler)
    for name, value, low in (("--rounds", rounds, 1), ("--finalists", finalists, 0)):
        if type(value) is not int or not low <= value <= MAX_ROUNDS:
            raise InputError(f"{name} must be a whole number from {low} to {MAX_ROUNDS}, not {value!r}")
    subject: ModelStep | KernelRun
    about: dict[str, Any] = {}
    if str(model).endswith(".py") or str(model).rpartition(":")[0].endswith(".py"):
        if any(each is not None for each in (chips, precision, max_context, phase, position, rows)):
            raise InputError(
                "a kernel brings its own arguments, so it takes no option that describes a model's step"
            )
        subject, files = _kernel_run(str(model), chip)
    else:
        workload = Workload(model, chip, precision, max_context, progress, chips)
        subject, about = _model_step(workload, phase or "decode", position, rows)
        files = _checkpoint_files(workload, progress)

    runner = Runner(subject, files, folder / "journal.jsonl", jobs, scheduler, progress)
    search = Search(subject.default(), subject.choices(), runner.estimate, runner.check)
    search.descend(rounds)
    unconfirmed = _why_no_rtl(chip, finalists, scheduler)
    best = next(search.correct()) if unconfirmed else _confirm(search, finalists, runner)
    result = Tuning(
        model=str(model),
        config=chip,
        **about,
        schedule=best.schedule,
        unconfirmed=unconfirmed,
        best=best,
        default=search.default,
        candidates=tuple(search.candidates),
    )
    write_record(folder, asdict(result))
    return result


def _kernel_run(named: str, config: ChipConfig) -> tuple["KernelRun", list[Path]]:
    from .tuned_kernel import KernelRun

    subject = KernelRun.open(named, config)
    return subject, subject.files


def _model_step(
    workload: Workload, phase: str, position: int | None, rows: int | None
) -> tuple["ModelStep", dict[str, Any]]:
    from tepin_compiler.compile import MAX_CONTEXT, MAX_ROWS, model_graph
    from tepin_compiler.roofline import step_work
    from tepin_verif.tuning.model import ModelStep
    from tepin_verif.tuning.record import shape_digest

    if workload.is_compiled:
        raise InputError(f"{workload.source} is compiled already. Give the checkpoint.")
    if phase not in PHASES:
        raise InputError(f"--phase must be one of {', '.join(PHASES)}, not {phase!r}")
    positive("--rows", rows)
    rows, position = rows or PHASES[phase][0], PHASES[phase][1] if position is None else position
    if rows > MAX_ROWS or type(position) is not int or not 0 <= position < MAX_CONTEXT:
        raise InputError(f"a step has up to {MAX_ROWS} --rows, from a --position of 0 to {MAX_CONTEXT - 1:,}")
    workload.admit(Input(None, [0] * (position + rows)), 0)
    outputs, graph = rows if phase == "verify" else 1, model_graph(workload.source)
    work = step_work(graph, workload.precision, [range(position, position + rows)], outputs)
    shared: dict[str, Any] = {
        "chips": workload.chips,
        "precision": workload.precision,
        "position": position,
        "rows": rows,
    }
    source = Path(workload.source)
    step = ModelStep(
        model=str(source.resolve() if source.is_dir() else workload.source),
        config=workload.config.to_dict(),
        max_context=workload.context,
        outputs=outputs,
        **shared,
    )
    roofline = work.roofline(workload.config, workload.chips)[0]
    return step, {**shared, "shape": shape_digest(graph), "phase": phase, "roofline": roofline}


def _checkpoint_files(workload: Workload, progress: Progress) -> list[Path]:
    """A check runs the whole model, so one with no weights or on too many slices is refused here."""
    from tepin_compiler import local_folder
    from tepin_compiler.compile import check_slices

    check_slices(workload.config, workload.chips)
    progress(f"reading {workload.source}")
    folder = local_folder(workload.source)
    return sorted([folder / "config.json", *folder.glob("*.safetensors")])


def _why_no_rtl(config: ChipConfig, finalists: int, scheduler: str | None) -> str | None:
    if not finalists:
        return "no finalists were asked for"
    try:
        if scheduler is None:  # a cluster's workers check their own memory
            check_capacity(config)
    except InputError as error:
        return str(error)
    return None


def _confirm(search: Search, finalists: int, runner: Runner) -> Candidate:
    """The fastest on the RTL. The default always runs, so the record is never slower than no record."""
    faster = takewhile(lambda each: each is not search.default, search.correct())
    field = [search.default, *islice(faster, finalists)]
    for each, result in zip(field, runner.confirm([each.schedule for each in field]), strict=True):
        each.rtl_cycles, each.dropped = (None, result) if isinstance(result, str) else (result, None)
    if search.default.dropped:
        raise ChipError(
            f"the default is right on fsim, and wrong on the RTL: {search.default.dropped} "
            "Add --finalists 0 to tune without the RTL."
        )
    return min((each for each in field if each.rtl_cycles), key=lambda each: each.rtl_cycles or 0)
