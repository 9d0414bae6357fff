"""`regress`: benches × configurations × seeds, and the sign-off page."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from tepin_spec.config import ChipConfig, load_config
from tepin_spec.errors import InputError
from tepin_spec.files import write_atomically
from tepin_verif.benches import check_seed, list_benches
from tepin_verif.build import check_capacity, check_replacements
from tepin_verif.cluster import MAX_JOBS, check_placement, fingerprint, run_jobs
from tepin_verif.own_ip import Replacement, origins
from tepin_verif.progress import Progress, silent
from tepin_verif.reports import write_report
from tepin_verif.signoff.chips import name_chips, write_chips
from tepin_verif.signoff.evidence import MutationScore, Proof, read_mutation, read_proofs
from tepin_verif.signoff.failures import FailureGroup, group_failures
from tepin_verif.signoff.junit import junit
from tepin_verif.signoff.plans import Plan, load_plan
from tepin_verif.signoff.review import Review, review
from tepin_verif.signoff.runs import Run, summary, unpack
from tepin_verif.signoff.verdict import Verdict, verdict_of

from .arguments import Config, PathLike, output_folder, own_blocks, positive

DEFAULT_SEEDS = 3


@dataclass(frozen=True, kw_only=True)
class Regression:
    """What `report.json` holds. `passed` speaks of the tests alone, and `sign_off` of all the evidence.

    Of the `runs`, `reused` came from the journal and `errors` gave no result.
    """

    passed: bool
    sign_off: Verdict
    runs: int
    reused: int
    errors: int
    tests: int
    failed: int
    first_seed: int
    seeds: int
    sources: str
    configs: dict[str, ChipConfig]
    replaced: dict[str, str]
    failures: tuple[FailureGroup, ...]
    ips: tuple[Review, ...]
    mutation: MutationScore | None
    proofs: tuple[Proof, ...] | None


def regress(
    *,
    benches: Sequence[str] = (),
    configs: Sequence[Config] = (),
    seeds: int = DEFAULT_SEEDS,
    seed: int = 1,
    out: PathLike = "out/regress",
    jobs: int | None = None,
    scheduler: str | None = None,
    replace: Mapping[str, PathLike] | None = None,
    toggles: bool = True,
    mutation: PathLike | None = None,
    proofs: PathLike | None = None,
    progress: Progress = silent,
) -> Regression:
    """Runs `benches` (default: all) on `configs` (default: those of each one's plan), for `seeds` seeds.

    Writes `junit.xml`, `report.json` and `report.html` into `out`, and reuses the runs that its journal
    holds for the same sources. `mutation` and `proofs` are the JSON reports of `mutate` and `prove`.
    """
    folder, plans = output_folder(out), _plans(benches)
    check_placement(jobs, scheduler)
    score = None if mutation is None else read_mutation(Path(mutation))
    proved = None if proofs is None else read_proofs(Path(proofs))
    blocks = own_blocks(replace)
    runs = _runs(plans, configs, _seeds(seed, seeds), blocks, folder / "configs")
    if scheduler is None:  # a cluster's workers check their own memory
        for config, bench in dict.fromkeys((run.chip.config, run.bench) for run in runs):
            check_capacity(config, bench, flat=True)
    chips = {run.chip.name: run.chip for run in runs}
    for chip in chips.values():
        check_replacements(blocks, chip.config)

    sources = fingerprint()
    outcomes = run_jobs(
        [run.job(count_toggles=toggles) for run in runs],
        folder / "journal.jsonl",
        workers=jobs,
        scheduler=scheduler,
        progress=progress,
        describe=summary,
    )
    write_chips(chips.values())
    results = [unpack(run, outcome, folder / "logs") for run, outcome in zip(runs, outcomes, strict=True)]
    reviews = tuple(
        review(plan, [result for result in results if result.run.bench == plan.ip], proved or ())
        for plan in plans
    )
    failures, tests = group_failures(results), [test for result in results for test in result.tests]
    regression = Regression(
        passed=not failures,
        sign_off=verdict_of(reviews, score, proved, steady=all(each.sources == sources for each in outcomes)),
        runs=len(runs),
        reused=sum(outcome.reused for outcome in outcomes),
        errors=sum(each.errors for each in reviews),
        tests=len(tests),
        failed=sum(not test.passed for test in tests),
        first_seed=seed,
        seeds=seeds,
        sources=sources,
        configs={name: chip.config for name, chip in chips.items()},
        replaced=origins(blocks),
        failures=failures,
        ips=reviews,
        mutation=score,
        proofs=proved,
    )
    write_atomically(folder / "junit.xml", junit(results))
    write_report("regress", asdict(regression), folder)
    return regression


def _plans(benches: Sequence[str]) -> list[Plan]:
    if isinstance(benches, str):
        raise InputError(f"benches must be a list of names, such as [{benches!r}]")
    for bench in benches:
        if bench not in list_benches():
            raise InputError(f"the bench must be one of {', '.join(list_benches())}, not {bench!r}")
    return [load_plan(bench) for bench in list_benches() if bench in benches or not benches]


def _seeds(first: int, count: int) -> range:
    positive("--seeds", count)
    check_seed(first)
    check_seed(first + count - 1)
    return range(first, first + count)


def _runs(
    plans: Sequence[Plan],
    configs: Sequence[Config],
    seeds: range,
    blocks: tuple[Replacement, ...],
    folder: Path,
) -> list[Run]:
    if isinstance(configs, str | Path | ChipConfig):
        raise InputError("configs must be a list, even of one configuration")
    given = [
        ("custom" if isinstance(each, ChipConfig) else Path(each).stem, load_config(each)) for each in configs
    ]
    wanted = {plan.ip: given or list(plan.chips.items()) for plan in plans}
    chips = name_chips((each for pairs in wanted.values() for each in pairs), folder)
    # The longest benches, which come last, start first, and runs that start together need different builds.
    builds = dict.fromkeys((ip, chips[config]) for ip in reversed(wanted) for _, config in wanted[ip])
    if (count := len(builds) * len(seeds)) > MAX_JOBS:
        raise InputError(f"a regression takes at most {MAX_JOBS:,} runs, not {count:,}. Lower --seeds.")
    return [Run(ip, chip, seed, blocks) for seed in seeds for ip, chip in builds]
