"""`diverge`: where a backend first disagrees with the golden, with another backend or with a dump."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tepin_spec.config import ChipConfig, describe
from tepin_spec.errors import InputError
from tepin_verif.backends import BACKENDS, check_backend
from tepin_verif.build import check_capacity, check_replacements
from tepin_verif.diverge.finding import Finding
from tepin_verif.diverge.results import GoldenResult
from tepin_verif.host import model_of
from tepin_verif.native.taps import check_watchable
from tepin_verif.own_ip import origins
from tepin_verif.progress import Progress, silent
from tepin_verif.reports.divergence import write_divergence_report

from .arguments import DEFAULT_MODEL, Config, Kernels, PathLike, Replace, output_folder, own_blocks, positive
from .verification import input_or_default
from .workload import Workload

if TYPE_CHECKING:
    from tepin_verif.diverge.against_golden import Reference
    from tepin_verif.diverge.lockstep import Outcome

GOLDEN, DUMP = "golden", "dump"


@dataclass(frozen=True, kw_only=True)
class Divergence:
    """What `report.json` holds. `replay` is the comparison with the golden, and `lockstep` any other.

    The RTL against the golden has both. `token_text` spells each token of `replay.predictions`.
    """

    passed: bool
    first_divergence: Finding | None
    verdict: str
    model: str
    precision: str
    chip: str
    chips: int
    config: ChipConfig
    backend: str
    against: str
    golden_model: str | None
    prompt: str | None
    prompt_tokens: tuple[int, ...]
    tokens: tuple[int, ...]
    text: str | None
    token_text: dict[str, str]
    replay: GoldenResult | None
    lockstep: "Outcome | None"
    replaced: dict[str, str]


def diverge(
    model: PathLike = DEFAULT_MODEL,
    *,
    out: PathLike = "out/diverge",
    backend: str = "fsim-rtl",
    against: str | None = None,
    golden: PathLike | None = None,
    golden_device: str = "auto",
    against_dump: PathLike | None = None,
    layers: str | None = None,
    config: Config | None = None,
    chips: int | None = None,
    precision: str | None = None,
    prompt: str | None = None,
    tokens: Sequence[int] | None = None,
    chat: bool = False,
    max_new_tokens: int = 2,
    ignore_eos: bool = False,
    max_context: int | None = None,
    score: bool = False,
    dump: PathLike | None = None,
    replace: Replace = None,
    tuning: PathLike | None = None,
    kernels: Kernels = None,
    progress: Progress = silent,
) -> Divergence:
    """Finds the first operation that is wrong, and writes `report.json` and `report.html` into `out`.

    `against` is `golden` (the default) or a backend. `golden` takes the golden from another checkpoint.
    """
    folder, dump_folder = output_folder(out), None if dump is None else output_folder(dump)
    positive("--max-new-tokens", None if score else max_new_tokens)
    against = _choose_reference(backend, against, against_dump, layers, golden=golden, dump=dump)
    count = 0 if score else max_new_tokens
    blocks = own_blocks(replace, runs_rtl="rtl" in (backend, against))
    workload = Workload(
        model, config, precision, max_context, progress, chips, tuning=tuning, kernels=kernels
    )
    check_replacements(blocks, workload.config)
    if "rtl" in (backend, against):
        check_capacity(workload.config, flat=bool(blocks))
    check_watchable(blocks, workload.config)
    bits = against != GOLDEN or backend == "rtl"
    if bits and against != DUMP:
        from tepin_verif.diverge.lockstep.rig import check_one_chip

        check_one_chip(workload.chips)
    ids = workload.admit(input_or_default(workload, prompt, tokens, chat), count)
    reference = _load_reference(workload, golden, golden_device, progress) if against == GOLDEN else None
    program = workload.program
    replay = outcome = None
    if bits:
        from tepin_verif.diverge import lockstep

        part = None if layers is None else lockstep.parse_layers(layers, model_of(program).layers)
    if reference:
        from tepin_verif.diverge.against_golden import diverge_from_golden

        replay = diverge_from_golden(
            program,
            reference,
            ids,
            count,
            backend="fsim-rtl" if backend == "rtl" else backend,
            ignore_eos=ignore_eos,
            dump=dump_folder,
            progress=progress,
        )
        count, reference = len(replay.tokens), None
    if against_dump is not None:
        outcome = lockstep.compare_dump(program, Path(against_dump), ids, count, progress=progress)
    elif bits:
        outcome = lockstep.compare_backends(
            program,
            ids,
            count,
            backend=backend,
            against="fsim-rtl" if against == GOLDEN else against,
            config=workload.config,
            layers=part,
            out=folder,
            replace=blocks,
            progress=progress,
        )

    new = replay.tokens if replay else ()
    first = next(
        (each.first_divergence for each in (replay, outcome) if each and each.first_divergence), None
    )
    result = Divergence(
        passed=first is None,
        first_divergence=first,
        verdict=_verdict(backend, against, replay, outcome),
        model=model_of(program).name,
        precision=workload.precision,
        chip=describe(workload.config),
        chips=workload.chips,
        config=workload.config,
        backend=backend,
        against=against,
        golden_model=None if golden is None else Path(golden).absolute().name,
        prompt=workload.tokenizer.decode(ids),
        prompt_tokens=tuple(ids),
        tokens=new,
        text=workload.tokenizer.decode(new, after=ids),
        token_text=_spell(workload, replay),
        replay=replay,
        lockstep=outcome,
        replaced=origins(blocks),
    )
    write_divergence_report(asdict(result), folder)
    return result


def _choose_reference(
    backend: str, against: str | None, against_dump: PathLike | None, layers: str | None, **for_golden: object
) -> str:
    """What the backend is compared with. An option that would have no effect is refused."""
    check_backend(backend)
    if against not in (None, GOLDEN, *BACKENDS):
        raise InputError(f"--against takes one of {', '.join((GOLDEN, *BACKENDS))}, not {against!r}")
    if against_dump is not None:
        if against is not None or layers is not None or backend != "fsim-rtl":
            raise InputError(
                "--against-dump compares a dump with a whole run of fsim-rtl. "
                "Leave out --against, --backend and --layers."
            )
        if not Path(against_dump).is_dir():
            raise InputError(f"{against_dump} is not a folder. Give the one that holds slice0.bin, ...")
        against = DUMP
    if against in (None, GOLDEN):
        if layers is not None and backend != "rtl":
            raise InputError(
                "--layers limits a comparison of two backends. Add --backend rtl, or leave it out."
            )
        return GOLDEN
    for option, value in for_golden.items():
        if value is not None:
            raise InputError(f"--{option} belongs to a comparison with the golden. Leave it out.")
    if against != DUMP:
        from tepin_verif.diverge.lockstep.engine import check_pairing

        check_pairing(backend, against)
    return against


def _load_reference(
    workload: Workload, golden: PathLike | None, device: str, progress: Progress
) -> "Reference":
    progress("loading PyTorch, the golden and its twin")
    from tepin_compiler import local_folder
    from tepin_verif.diverge.against_golden import Reference
    from tepin_verif.golden.model import choose_device

    choose_device("bf16", device)
    source = workload.source if golden is None else golden if isinstance(golden, str) else Path(golden)
    if Path(source).is_file():
        raise InputError(f"{source} is a file, and the golden needs a checkpoint. Give one with --golden.")
    return Reference(local_folder(source), workload.precision, device)


def _verdict(backend: str, against: str, replay: GoldenResult | None, outcome: "Outcome | None") -> str:
    sentences = []
    if backend == "rtl" and against == GOLDEN:
        sentences.append("This judges fsim-rtl against the golden, and the RTL against fsim-rtl.")
        backend, against = "fsim-rtl", backend
    if replay:
        count, wrong = len(replay.operations), sum(not each.passed for each in replay.operations)
        where = f"On {backend}, over {replay.positions:,} token{'s' * (replay.positions != 1)},"
        sentences.append(
            f"{where} {wrong:,} of {count:,} operations failed when replayed on their own inputs."
            if wrong
            else f"{where} all {count:,} operations are within their bounds, "
            f"and all {replay.weight_tensors:,} weight tensors are the checkpoint's."
        )
        if replay.first_divergence and replay.first_divergence.cause == "weight":
            sentences.append(
                "A weight differs before any instruction runs, so its kernel is not at fault: "
                "the golden has another checkpoint, or the compiler converted it wrongly."
            )
        if ties := len(replay.near_ties):
            sentences.append(
                f"{ties:,} of {replay.choices:,} choices of experts differ from the golden's as near-ties, "
                "which are no faults."
            )
    if outcome:
        other = "the dump" if against == DUMP else against
        agree = "agree to within rounding" if "fsim-torch" in (backend, against) else "agree bit for bit"
        sentences.append(f"The results of {backend} and {other} {agree if outcome.passed else 'differ'}.")
    return " ".join(sentences)


def _spell(workload: Workload, replay: GoldenResult | None) -> dict[str, str]:
    rows = replay.predictions if replay else ()
    ids = {token for row in rows for token in (row.token, row.chip, row.twin, row.golden)}
    spelled = {str(token): workload.tokenizer.decode([token]) for token in sorted(ids)}
    return {token: text for token, text in spelled.items() if text}
