"""`verify`: the five comparisons and their report."""

import dataclasses
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

from tepin_spec.config import ChipConfig, describe, load_config
from tepin_spec.errors import InputError
from tepin_verif.benches import check_seed
from tepin_verif.build import check_capacity, check_replacements, design_of
from tepin_verif.comparisons.benches import compare_ips, compare_top
from tepin_verif.comparisons.emulation import compare_emulation
from tepin_verif.comparisons.result import COMPARISONS, Comparison
from tepin_verif.comparisons.schedule import Job, run_comparisons
from tepin_verif.comparisons.verdict import Verdict, verdict_of
from tepin_verif.host import model_of
from tepin_verif.own_ip import origins
from tepin_verif.progress import Progress, silent
from tepin_verif.reports import write_report
from tepin_verif.reports.profile import roofline

from .arguments import (
    DEFAULT_CONFIG,
    DEFAULT_MODEL,
    DEFAULT_PRECISION,
    Config,
    Kernels,
    PathLike,
    Replace,
    output_folder,
    own_blocks,
    positive,
)
from .workload import Input, Workload

DEFAULT_PROMPT = "The capital of France is"
_TOLERANCE = ("fsim-torch", "fsim-rtl")


@dataclass(frozen=True, kw_only=True)
class Verification:
    """What `report.json` holds. `tokens` and `text` are what the RTL generated, if `emulation` ran."""

    passed: bool
    verdict: Verdict
    comparisons: tuple[Comparison, ...]
    chip: str
    chips: int = 1
    config: ChipConfig
    seed: int
    model: str | None = None
    precision: str | None = None
    prompt: str | None = None
    prompt_tokens: tuple[int, ...] = ()
    tokens: tuple[int, ...] = ()
    text: str | None = None
    replaced: dict[str, str] = field(default_factory=dict)


def verify(
    model: PathLike = DEFAULT_MODEL,
    *,
    out: PathLike = "out/verify",
    only: Sequence[str] = tuple(COMPARISONS),
    config: Config = DEFAULT_CONFIG,
    chips: int | None = None,
    precision: str = DEFAULT_PRECISION,
    prompt: str | None = None,
    tokens: Sequence[int] | None = None,
    chat: bool = False,
    max_new_tokens: int = 2,
    max_context: int | None = None,
    seed: int = 1,
    golden_device: str = "auto",
    replace: Replace = None,
    tuning: PathLike | None = None,
    kernels: Kernels = None,
    progress: Progress = silent,
) -> Verification:
    """Runs the comparisons named in `only`, and writes `report.json` and `report.html` into `out`.

    `emulation` continues the input. The comparisons with Hugging Face replay each operation on it, and
    measure KL on a text of their own. Those three run on `chips` chips; the benches always test one.
    """
    folder, chip = output_folder(out), load_config(config)
    only = [only] if isinstance(only, str) else only
    if not only or any(name not in COMPARISONS for name in only):
        raise InputError(f"--only takes some of {', '.join(COMPARISONS)}, not {','.join(only)!r}")
    positive("--max-new-tokens", max_new_tokens)
    check_seed(seed)
    if chips not in (None, 1) and set(only) <= {"ip", "top"}:
        raise InputError("the benches test one chip. Leave out --chips, or add emulation to --only.")
    if (tuning is not None or kernels) and set(only) <= {"ip", "top"}:
        raise InputError("the benches do not run MODEL. Leave out --tuning and --kernel, or add to --only.")
    runs_rtl = not set(only) <= set(_TOLERANCE)
    blocks = own_blocks(replace, runs_rtl=runs_rtl, remedy="Add ip, top or emulation to --only")
    check_replacements(blocks, chip)
    for name, ip in (("emulation", "top"), ("top", "top"), ("ip", "slice"), ("ip", "mesh")):
        if name in only:
            check_capacity(chip, ip, flat=name != "emulation" or bool(blocks))
    if blocks and {"top", "emulation"} & set(only):
        design_of(chip, "top", blocks, progress=progress).require_all(blocks)
    elif any(block.ip == "top" for block in blocks):
        raise InputError("the comparison ip does not run the top. Add top or emulation to --only.")
    jobs: dict[str, Job] = {
        "ip": partial(compare_ips, chip, seed, folder / "benches", blocks=blocks),
        "top": partial(compare_top, chip, seed, folder / "benches", blocks=blocks),
    }
    workload, ids = None, []
    if set(only) - jobs.keys():
        workload = Workload(
            model, chip, precision, max_context, progress, chips, tuning=tuning, kernels=kernels
        )
        ids = workload.admit(input_or_default(workload, prompt, tokens, chat), max_new_tokens)
        if set(only) & set(_TOLERANCE):
            progress("loading PyTorch for the golden")
            jobs |= _tolerance_jobs(workload, golden_device, ids, max_new_tokens)
        jobs["emulation"] = partial(compare_emulation, workload.program, ids, max_new_tokens, blocks=blocks)

    # The RTL takes one core, as the benches do, so it runs beside them; fsim and the golden take every core.
    order = ("ip", "top", "emulation", *_TOLERANCE)
    comparisons = run_comparisons({name: jobs[name] for name in order if name in only}, progress)
    result = Verification(
        passed=all(item.status != "failed" for item in comparisons),
        verdict=verdict_of(comparisons),
        comparisons=comparisons,
        chip=describe(chip),
        config=chip,
        seed=seed,
        replaced=origins(blocks),
    )
    if workload:
        new = tuple(comparisons[-1].details.get("tokens", ()))
        result = dataclasses.replace(
            result,
            model=model_of(workload.program).name,
            chips=workload.chips,
            precision=workload.precision,
            prompt=workload.tokenizer.decode(ids),
            prompt_tokens=tuple(ids),
            tokens=new,
            text=workload.tokenizer.decode(new, after=ids),
        )
    write_report("verify", asdict(result), folder, roofline=roofline)
    return result


def input_or_default(
    workload: Workload, prompt: str | None, tokens: Sequence[int] | None, chat: bool
) -> Input:
    if prompt is not None or tokens is not None:
        return Input(prompt, tokens, chat)
    if workload.tokenizer.exists:
        return Input(DEFAULT_PROMPT, None, chat)
    return Input(None, [token % workload.vocab_size for token in range(1, 6)], chat)


def _tolerance_jobs(workload: Workload, device: str, ids: Sequence[int], count: int) -> dict[str, Job]:
    from tepin_compiler import local_folder
    from tepin_verif.comparisons.tolerance import Gate

    if workload.is_compiled:
        raise InputError(
            f"{Path(workload.source).name} is a compiled program, and the golden needs the checkpoint. "
            "Give that, or choose --only ip,top,emulation."
        )
    gate = Gate(local_folder(workload.source), device, ids, count)
    if workload.context < len(gate.tokens):
        raise InputError(f"the golden comparisons score {len(gate.tokens):,} tokens. Raise --max-context.")
    return {backend: partial(gate.compare, workload.program, backend) for backend in _TOLERANCE}
