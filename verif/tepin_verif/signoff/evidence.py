"""Reads what `tepin mutate` and `tepin prove` wrote, for the sign-off page."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from tepin_spec.errors import InputError
from tepin_spec.files import read_text

from ..mutation.results import TARGET
from .closure import percent

MUTATION_GOAL = round(100 * TARGET)
_VERSION = 1
_MAX_BYTES = 64 << 20
T = TypeVar("T")


@dataclass(frozen=True)
class Survivor:
    ip: str
    source: str
    description: str


@dataclass(frozen=True)
class MutationScore:
    """`percent` is the share killed of the mutants that were not shown equivalent."""

    seed: int
    ips: tuple[str, ...]
    killed: int
    survived: int
    equivalent: int
    percent: float
    goal: int
    met: bool
    survivors: tuple[Survivor, ...]


@dataclass(frozen=True)
class Proof:
    """`depth` is in cycles, and None if the proof is unbounded."""

    name: str
    claim: str
    rules: tuple[str, ...]
    status: str
    depth: int | None

    @property
    def passed(self) -> bool:
        return self.status == "proved"


def read_mutation(path: Path) -> MutationScore:
    return _read(path, "tepin mutate", _mutation)


def read_proofs(path: Path) -> tuple[Proof, ...]:
    return _read(path, "tepin prove", lambda report: tuple(map(_proof, report["proofs"])))


def _read(path: Path, command: str, parse: Callable[[Any], T]) -> T:
    text = read_text(path, limit=_MAX_BYTES)
    try:
        report = json.loads(text)
        if (version := report.get("version", _VERSION)) != _VERSION:
            raise InputError(f"{path} has version {version!r}, not {_VERSION}. Run this `{command}` again.")
        return parse(report)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        why = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not a report of `{command}` ({why}). Give the JSON it wrote.") from None


def _count(value: object) -> int:
    if type(value) is not int or value < 0:
        raise ValueError(f"{value!r} is no count")
    return value


def _mutation(report: Any) -> MutationScore:
    if report.get("retry"):
        raise ValueError("it only retried survivors, which gives no score")
    seed, killed, survived, equivalent = (
        _count(report[key]) for key in ("seed", "killed", "survived", "equivalent")
    )
    survivors = tuple(
        Survivor(str(each["ip"]), str(each["source"]), str(each["description"]))
        for each in report["survivors"]
    )
    met = killed > 0 and 100 * killed >= MUTATION_GOAL * (killed + survived)
    score = percent(killed, killed + survived)
    return MutationScore(
        seed,
        tuple(map(str, report["ips"])),
        killed,
        survived,
        equivalent,
        score,
        MUTATION_GOAL,
        met,
        survivors,
    )


def _proof(item: Any) -> Proof:
    depth = None if item["depth"] is None else _count(item["depth"])
    return Proof(
        str(item["name"]), str(item["claim"]), tuple(map(str, item["rules"])), str(item["status"]), depth
    )
