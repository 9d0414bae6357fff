"""Checks that the plans answer for every rule of the spec, and name nothing that does not exist."""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from ..benches import coverage, list_tests
from .plans import Plan
from .waivers import matcher


def spec_rules(spec: Path) -> list[str]:
    """The ids that the spec's pages define."""
    pages = (page.read_text() for page in sorted(spec.glob("*.md")))
    return [rule for page in pages for rule in re.findall(r"\*\*([A-Z]+-\d+)\b", page)]


def audit(plans: Sequence[Plan], rules: Sequence[str], proofs: Collection[str], root: Path) -> list[str]:
    """Every fault of the plans. The ids of pytest functions are relative to `root`."""
    planned = {rule.id for plan in plans for rule in plan.rules}
    faults = [f"{rule} has no check in any plan" for rule in rules if rule not in planned]
    for plan in plans:
        faults += (f"{plan.ip}: {fault}" for fault in _faults(plan, rules, proofs, root))
    return faults


def _faults(plan: Plan, rules: Collection[str], proofs: Collection[str], root: Path) -> Iterator[str]:
    if not plan.rules:
        yield "it has no plan"
    models = [coverage.points(plan.ip, chip) for chip in plan.chips.values()]
    tests, points = list_tests(plan.ip), {point for model in models for point in model}
    for rule in plan.rules:
        if rule.id not in rules:
            yield f"the spec has no rule {rule.id}"
        missing = [
            *(f"test {name}" for name in rule.names["tests"] if name not in tests),
            *(f"cover point {name}" for name in rule.names["coverage"] if name not in points),
            *(f"proof {name}" for name in rule.names["proofs"] if name not in proofs),
            *(f"pytest {name}" for name in rule.names["pytest"] if not _is_pytest(name, root)),
        ]
        yield from (f"{rule.id} names the {what}, which does not exist" for what in missing)
    bins = {f"{point}:{name}" for model in models for point, names in model.items() for name in names}
    for pattern in (each for waiver in plan.waivers if waiver.kind == "bins" for each in waiver.patterns):
        if not any(map(matcher(pattern), bins)):
            yield f"the waiver of {pattern} matches no bin"


def _is_pytest(node: str, root: Path) -> bool:
    file, _, function = node.partition("::")
    if not function.startswith("test_") or not file.endswith(".py") or not (root / file).is_file():
        return False
    body = ast.parse((root / file).read_text()).body
    return any(isinstance(item, ast.FunctionDef) and item.name == function for item in body)
