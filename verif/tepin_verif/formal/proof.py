"""What a proof is made of, and what comes of running it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Verilog = tuple[str, dict[str, str]]
"""A top module's name, and the text of each file."""

Status = Literal["proved", "failed", "vacuous", "unknown"]


@dataclass(frozen=True)
class Case:
    """A harness around one module with one set of parameters.

    An abstraction only adds behaviour, so it can make a proof fail but never pass.
    """

    title: str
    design: Callable[[], Verilog]
    harness: str
    """A template in `harnesses/`, which is filled in with `values`."""
    values: Mapping[str, Any] = field(default_factory=dict)
    free_modules: tuple[str, ...] = ()
    """Patterns of modules that are left out. Their outputs take any value in every cycle."""
    free_wires: tuple[str, ...] = ()
    """Patterns of wires that take any value in every cycle."""
    independent: Mapping[str, str] = field(default_factory=dict)
    """For an output, the input that it must not depend on in the same cycle."""
    inductive: bool = False
    """Whether the assertions are their own invariant. That only makes the proof quicker."""
    depth: int | None = None
    """The cycles after reset that are searched, or None for an unbounded proof."""
    cover_depth: int = 20
    """The cycles after reset within which each cover must be reached."""


@dataclass(frozen=True)
class Proof:
    """A claim about `rules` of the spec, which holds if each of its cases does."""

    name: str
    claim: str
    rules: tuple[str, ...]
    cases: tuple[Case, ...]

    @property
    def depth(self) -> int | None:
        """The shallowest case's depth, or None if all are unbounded."""
        return min((case.depth for case in self.cases if case.depth), default=None)


@dataclass(frozen=True)
class ProofResult:
    """Only `proved` is a pass: for ever if `depth` is None, and otherwise for that many cycles after reset.

    `failed` has a counterexample, `vacuous` has a cover that was not reached, and `unknown` ran out of time.
    `detail` says which, and `trace` names the counterexample's VCD file in the output folder.
    """

    name: str
    claim: str
    rules: tuple[str, ...]
    cases: tuple[str, ...]
    status: Status
    depth: int | None
    assertions: int
    covers: int
    cpu_seconds: float
    detail: str
    trace: str | None
