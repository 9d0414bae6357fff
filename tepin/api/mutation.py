"""`mutate`: how many planted faults the benches catch."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from tepin_spec.config import describe, load_config
from tepin_spec.errors import InputError
from tepin_spec.files import write_atomically
from tepin_spec.ports import IPS
from tepin_verif.benches import check_seed
from tepin_verif.build import check_capacity
from tepin_verif.cluster import check_placement
from tepin_verif.mutation import MAX_COUNT, Mutation, read_survivors, run_campaign
from tepin_verif.progress import Progress, silent

from .arguments import Config, PathLike, output_folder

__all__ = ["Mutation", "mutate"]

REPORT = "mutation.json"
DEFAULT_BENCH_SEEDS = 1
_MAX_BENCH_SEEDS = 100


def mutate(
    *,
    seed: int = 1,
    count: int = 300,
    config: Config = "tiny",
    ips: Sequence[str] = IPS,
    bench_seeds: int = DEFAULT_BENCH_SEEDS,
    retry: PathLike | None = None,
    out: PathLike = "out/mutate",
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> Mutation:
    """Draws `count` faults across `ips`, runs each one's bench, and writes `mutation.json` into `out`.

    A bench runs with up to `bench_seeds` seeds, from `seed` on, until one fails. `retry` names the file of
    an earlier campaign, whose survivors are tried in place of a draw. The same call resumes a campaign.
    """
    folder, chip = output_folder(out), load_config(config)
    if not ips or isinstance(ips, str) or any(ip not in IPS for ip in ips):
        raise InputError(f"--ip takes some of {', '.join(IPS)}, not {ips!r}")
    _check_range("--count", count, MAX_COUNT)
    _check_range("--bench-seeds", bench_seeds, _MAX_BENCH_SEEDS)
    check_seed(seed)
    check_seed(seed + bench_seeds - 1)
    check_placement(jobs, scheduler)
    if scheduler is None:  # a cluster's workers check their own memory
        for ip in ips:
            check_capacity(chip, ip, flat=True)
    survivors = None if retry is None else read_survivors(Path(retry), seed, describe(chip))
    if retry is not None and (folder / REPORT).resolve() == Path(retry).resolve():
        raise InputError(f"a retry would replace the whole campaign in {retry}. Choose another --out.")
    result = run_campaign(
        chip,
        [ip for ip in IPS if ip in ips],
        seed=seed,
        count=count,
        bench_seeds=range(seed, seed + bench_seeds),
        retry=survivors,
        journal=folder / "journal.jsonl",
        workers=jobs,
        scheduler=scheduler,
        progress=progress,
    )
    write_atomically(folder / REPORT, json.dumps(asdict(result), indent=1) + "\n")
    return result


def _check_range(option: str, value: int, most: int) -> None:
    if type(value) is not int or not 1 <= value <= most:
        raise InputError(f"{option} must be a whole number from 1 to {most:,}, not {value!r}")
