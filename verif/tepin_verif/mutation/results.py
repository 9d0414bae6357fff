"""What became of each mutant, and the score."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tepin_spec.errors import InputError

VERSION = 1
TARGET = 0.98
KILLED, EQUIVALENT, SURVIVED, UNDECIDED = STATUSES = "killed", "equivalent", "survived", "undecided"
_MAX_FILE_BYTES = 64 << 20


@dataclass(frozen=True, kw_only=True)
class Mutant:
    """One fault. `source` is the Amaranth `file:line`, and `callers` are the lines that led there.

    `by` is the test that killed it, or the proof that showed it equivalent. `undecided` means that the
    simulator crashed or ran out of time, and counts as not killed.
    """

    name: str
    ip: str
    source: str
    callers: tuple[str, ...]
    module: str
    fault: str
    description: str
    status: str
    by: str = ""
    detail: str = ""


@dataclass(frozen=True, kw_only=True)
class Mutation:
    """What `mutation.json` holds. `survived` and `survivors` include the undecided.

    `score` is killed / (killed + survived), or None if every mutant is equivalent. A `retry` ran only the
    survivors of an earlier campaign, so its score is no measure of the benches.
    """

    version: int = VERSION
    passed: bool
    seed: int
    bench_seeds: tuple[int, ...]
    chip: str
    retry: bool
    count: int
    killed: int
    equivalent: int
    survived: int
    undecided: int
    score: float | None
    target: float = TARGET
    ips: dict[str, dict[str, int]]
    survivors: tuple[Mutant, ...]
    mutants: tuple[Mutant, ...]


def summarise(
    mutants: Sequence[Mutant], *, seed: int, bench_seeds: Sequence[int], chip: str, retry: bool
) -> Mutation:
    counts = _counts(mutants)
    survivors = tuple(mutant for mutant in mutants if mutant.status in (SURVIVED, UNDECIDED))
    scored = counts[KILLED] + len(survivors)
    score = counts[KILLED] / scored if scored else None
    ips = dict.fromkeys(mutant.ip for mutant in mutants)
    return Mutation(
        passed=score is None or score >= TARGET,
        seed=seed,
        bench_seeds=tuple(bench_seeds),
        chip=chip,
        retry=retry,
        count=len(mutants),
        killed=counts[KILLED],
        equivalent=counts[EQUIVALENT],
        survived=counts[SURVIVED],
        undecided=counts[UNDECIDED],
        score=score,
        ips={ip: _counts([mutant for mutant in mutants if mutant.ip == ip]) for ip in ips},
        survivors=survivors,
        mutants=tuple(mutants),
    )


def _counts(mutants: Sequence[Mutant]) -> dict[str, int]:
    counts = Counter(mutant.status for mutant in mutants)
    counts[SURVIVED] += counts[UNDECIDED]
    return {status: counts[status] for status in STATUSES}


def read_survivors(path: Path, seed: int, chip: str) -> set[str]:
    """The names of the survivors in an earlier campaign's file. A name means a fault only with its seed."""
    remedy = "--retry takes the mutation.json of an earlier campaign."
    try:
        if not path.is_file() or path.stat().st_size > _MAX_FILE_BYTES:
            raise InputError(f"{path} is not a file of at most {_MAX_FILE_BYTES >> 20} MiB. {remedy}")
        earlier = json.loads(path.read_bytes())
        if earlier["version"] != VERSION:
            raise InputError(f"{path} is not of version {VERSION}, which this Tepin reads. {remedy}")
        if (earlier["seed"], earlier["chip"]) != (seed, chip):
            raise InputError(
                f"{path} is for seed {earlier['seed']!r} and the chip {earlier['chip']!r}. "
                "Give the same --seed and --config."
            )
        return {str(survivor["name"]) for survivor in earlier["survivors"]}
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"cannot read the survivors in {path}. {remedy}") from error
