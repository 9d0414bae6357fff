"""Whether the evidence is enough to sign off, and if not, what it lacks."""

from collections.abc import Sequence
from dataclasses import dataclass

from tepin_spec.ports import IPS

from .evidence import MutationScore, Proof
from .review import Review


@dataclass(frozen=True)
class Verdict:
    """It speaks of what ran. `not_run` names the evidence that it leaves out."""

    passed: bool
    shortfalls: tuple[str, ...]
    not_run: tuple[str, ...]


def verdict_of(
    reviews: Sequence[Review], mutation: MutationScore | None, proofs: Sequence[Proof] | None, *, steady: bool
) -> Verdict:
    """`steady` says that every run had the same sources."""
    shortfalls = [f"{review.ip}: {each}" for review in reviews for each in review.shortfalls]
    if mutation and not mutation.met:
        shortfalls.append(f"{mutation.percent}% of the mutants were killed, short of {mutation.goal}%")
    shortfalls += (
        f"the proof {each.name} is not proved: {each.status}" for each in proofs or () if not each.passed
    )
    if not steady:
        shortfalls.append("Tepin's sources changed during the run")
    planned = {
        c.name for review in reviews for rule in review.rules for c in rule.checks if c.kind == "proofs"
    }
    absent = [ip for ip in IPS if ip not in {review.ip for review in reviews}]
    not_run = [f"benches ({', '.join(absent)})"] if absent else []
    if mutation is None:
        not_run.append("mutation")
    elif spared := [review.ip for review in reviews if review.ip not in mutation.ips]:
        not_run.append(f"mutation ({', '.join(spared)})")
    if proofs is None:
        not_run.append("proofs")
    elif unproved := sorted(planned - {proof.name for proof in proofs}):
        not_run.append(f"proofs ({', '.join(unproved)})")
    return Verdict(not shortfalls, tuple(shortfalls), tuple(not_run))
