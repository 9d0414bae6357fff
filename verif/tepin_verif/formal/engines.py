"""Asks ABC for a counterexample to the assertions, and for a trace to each cover."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from tepin_spec.errors import ToolError

from .model import GRAPH, Model
from .proof import Case
from .session import Session

_PROVED = re.compile(r"^(Property proved\.|UNSATISFIABLE|Networks are equivalent)", re.MULTILINE)
_ASSERTED = re.compile(r"Output +(\d+) (?:of miter \S+ )?was asserted in frame +(\d+)")

# After `enlarge`, an assertion is about the next cycle. So the invariant need not relate each bit that a
# harness remembers for a cycle to the design's own. The first cycle has a search of its own.
_LOOK_AHEAD = ("enlarge -F 2", "scleanup", "lcorr", "addflop", "pdr")
# `scorr` removes the assertions that follow from one another a cycle later; `dprove` judges the rest.
_INDUCTION = ("scleanup", "scorr -o -C 100000000", "addflop", "dprove")


@dataclass(frozen=True)
class Counterexample:
    assertion: str
    cycle: int


def refute(case: Case, model: Model, session: Session) -> Counterexample | None:
    """None means that ABC has stated a proof, unbounded or to the case's depth. Its silence is an error."""
    read = _read(without=model.covers)
    if case.depth:
        return _search(model, session, read, case.depth)
    if found := _search(model, session, read, 1):
        return found
    output = session.abc(*read, *(_INDUCTION if case.inductive else _LOOK_AHEAD))
    if "Property UNDECIDED" in output:  # `pdr` says so if nothing is left for it to prove.
        output = session.abc(*read, *_INDUCTION)
    if _PROVED.search(output):
        return None
    failure = _ASSERTED.search(output)
    if found := _search(model, session, read, int(failure[2]) + 2 if failure else case.cover_depth):
        return found
    raise _no_verdict(output)


def unreached(case: Case, model: Model, session: Session) -> list[str]:
    """The covers that no trace within the assumptions reaches in `cover_depth` cycles."""
    # Without -x, ABC may crash once it has reached them all.
    output = session.abc(*_read(without=model.assertions), f"bmc3 -a -x -F {case.cover_depth}")
    reached = {int(number) for number, _ in _ASSERTED.findall(output)}
    return [label for number, label in model.covers.items() if number not in reached]


def _search(model: Model, session: Session, read: list[str], cycles: int) -> Counterexample | None:
    """The shortest counterexample of at most `cycles`, whose inputs are left in `trace.cex`."""
    output = session.abc(*read, f"bmc3 -F {cycles}", "write_cex -a trace.cex")
    if found := _ASSERTED.search(output):
        return Counterexample(model.assertions[int(found[1])], int(found[2]))
    if f"No output asserted in {cycles} frames" in output or "Explored all reachable states" in output:
        return None
    raise _no_verdict(output)


def _read(*, without: Iterable[int]) -> list[str]:
    """After `fold`, an output can rise only while every assumption has held so far."""
    return [
        f"read_aiger {GRAPH}",
        "fold",
        "strash",
        *(f"zeropo -s -N {number}" for number in without),
        "strash",
        "addflop",
    ]


def _no_verdict(output: str) -> ToolError:
    return ToolError(f"ABC gave no verdict: {output.strip()[-600:]}")
