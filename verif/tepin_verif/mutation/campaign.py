"""Draws the mutants, has them tried in batches, and gathers the verdicts."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from random import Random
from typing import Any

from tepin_spec.config import ChipConfig, describe
from tepin_spec.errors import InputError, ToolError

from ..build.mutants import possible_mutants
from ..cluster import Job, Outcome, run_jobs
from ..progress import Progress
from .results import Mutant, Mutation, summarise
from .trial import try_batch

MAX_COUNT = 10_000
_BATCH = 20
Drawn = dict[str, Any]


def run_campaign(
    config: ChipConfig,
    ips: Sequence[str],
    *,
    seed: int,
    count: int,
    bench_seeds: Sequence[int],
    retry: Collection[str] | None,
    journal: Path,
    workers: int | None,
    scheduler: str | None,
    progress: Progress,
) -> Mutation:
    """Tries `count` mutants drawn across `ips`, or those that `retry` names."""
    possible = {}
    for ip in ips:
        possible[ip] = possible_mutants(config, ip, seed)
        progress(f"{ip} has {len(possible[ip]):,} sites")
    drawn = draw(possible, seed, count) if retry is None else _named(possible, retry, progress)
    jobs = _jobs(config, drawn, seed, bench_seeds)
    verdicts: dict[str, Any] = {}
    for outcome in run_jobs(
        jobs, journal, workers=workers, scheduler=scheduler, progress=progress, describe=_describe
    ):
        if outcome.error:
            raise ToolError(f"the campaign is void, for {outcome.name} gave no verdicts: {outcome.error}")
        verdicts |= outcome.value
    mutants = [Mutant(**mutant, **verdicts[mutant["name"]]) for mutant in drawn]
    return summarise(
        mutants, seed=seed, bench_seeds=bench_seeds, chip=describe(config), retry=retry is not None
    )


def draw(possible: dict[str, list[Drawn]], seed: int, count: int) -> list[Drawn]:
    """One mutant of each IP, and the rest uniformly over all sites.

    Each site draws its own rank, so an edit to the design changes little of what a seed draws.
    """
    every = [mutant for mutants in possible.values() for mutant in mutants]
    if count > len(every):
        raise InputError(f"there are {len(every):,} sites, and each takes one mutant. Lower --count.")
    rank = {mutant["name"]: Random(f"{seed} rank {mutant['name']}").random() for mutant in every}
    for mutants in filter(None, possible.values()):
        rank[min((mutant["name"] for mutant in mutants), key=rank.__getitem__)] -= 1
    chosen = set(sorted(rank, key=rank.__getitem__)[:count])
    return [mutant for mutant in every if mutant["name"] in chosen]


def _named(possible: dict[str, list[Drawn]], names: Collection[str], progress: Progress) -> list[Drawn]:
    found = [mutant for mutants in possible.values() for mutant in mutants if mutant["name"] in names]
    wanted = {name for name in names if name.rpartition("-")[0] in possible}
    for name in sorted(wanted - {mutant["name"] for mutant in found}):
        progress(f"{name} is left out: its source has changed")
    return found


def _jobs(config: ChipConfig, drawn: list[Drawn], seed: int, bench_seeds: Sequence[int]) -> list[Job]:
    """Every IP's first batch comes first, so that workers start different builds."""
    jobs = []
    for ip in dict.fromkeys(mutant["ip"] for mutant in drawn):
        names = [mutant["name"] for mutant in drawn if mutant["ip"] == ip]
        shared = {"chip": config.to_dict(), "ip": ip, "seed": seed, "bench_seeds": list(bench_seeds)}
        for first in range(0, len(names), _BATCH):
            batch = names[first : first + _BATCH]
            title = f"{ip} mutants {first + 1} to {first + len(batch)}"
            jobs.append((first, Job(title, try_batch, {**shared, "names": names, "batch": batch})))
    return [job for _, job in sorted(jobs, key=lambda pair: pair[0])]


def _describe(outcome: Outcome) -> str:
    counts = Counter(verdict["status"] for verdict in outcome.value.values())
    return ", ".join(f"{count} {status}" for status, count in counts.most_common())
