"""Groups failures by signature, so that one bug that fails a hundred runs reads as one."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from .runs import RunResult

_NUMBER = re.compile(
    r"""(?<![A-Za-z0-9])(?<![A-Z]-)-?           # not in a name such as e4m3 or l1, nor in a rule's id
        (?: 0[xb][0-9a-fA-F_]+
          | \d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?
          | (?=[a-f]*\d)[0-9a-f]+ | [a-f]{8,}   # hexadecimal with no prefix
        )(?![A-Za-z0-9])""",
    re.VERBOSE,
)
_NAMES = re.compile(r"bf16|f32")
_LIST = re.compile(r"#(?:[, ]+#)+")
_LONGEST = 200


@dataclass(frozen=True)
class Failure:
    """`test` is None for a run that gave no result."""

    config: str
    seed: int
    test: str | None
    message: str
    repeat: str
    log: Path | None


@dataclass(frozen=True)
class FailureGroup:
    """`failures` starts with the one that failed in the fewest cycles."""

    bench: str
    signature: str
    failures: tuple[Failure, ...]


def signature(message: str) -> str:
    """A message's first line, with its numbers and addresses masked."""
    line = next(iter(message.strip().splitlines()), "")
    masked = _NUMBER.sub(lambda number: number[0] if _NAMES.fullmatch(number[0]) else "#", line)
    return _LIST.sub("#", masked)[:_LONGEST]


def group_failures(results: Iterable[RunResult]) -> tuple[FailureGroup, ...]:
    """The largest group comes first."""
    groups: dict[tuple[str, str], list[tuple[int, Failure]]] = {}
    for result in results:
        for cycles, failure in _failures(result):
            groups.setdefault((result.run.bench, signature(failure.message)), []).append((cycles, failure))
    return tuple(
        FailureGroup(*key, tuple(failure for _, failure in sorted(members, key=lambda member: member[0])))
        for key, members in sorted(groups.items(), key=lambda group: -len(group[1]))
    )


def _failures(result: RunResult) -> Iterator[tuple[int, Failure]]:
    run = result.run
    if result.error:
        yield 0, Failure(run.chip.name, run.seed, None, result.error, run.repeat(), result.log)
    for test in (test for test in result.tests if not test.passed):
        repeat = run.repeat(test.name)
        yield test.cycles, Failure(run.chip.name, run.seed, test.name, test.message, repeat, result.log)
