"""One IP's runs held against its plan: its tests, its coverage, and the state of each rule."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..benches import coverage
from . import toggles
from .closure import Closure, functional_closure, toggle_closure
from .evidence import Proof
from .plans import Plan, Rule
from .runs import RunResult

_WORST_FIRST = ("failed", "open", "passed", "not_run")


@dataclass(frozen=True)
class TestTotals:
    __test__ = False  # pytest must not collect this

    name: str
    passed: int
    failed: int
    compared: int
    cycles: int


@dataclass(frozen=True)
class Check:
    """`state` is `passed`, `failed`, `not_run`, or `open` for a cover point with holes."""

    kind: str
    name: str
    state: str


@dataclass(frozen=True)
class RuleState:
    """`state` is the worst of its checks that ran."""

    id: str
    summary: str
    state: str
    checks: tuple[Check, ...]


@dataclass(frozen=True)
class Review:
    """`errors` counts the runs that gave no result, and `shortfalls` says what keeps the IP from sign-off."""

    ip: str
    configs: tuple[str, ...]
    runs: int
    errors: int
    tests: tuple[TestTotals, ...]
    functional: Closure
    toggle: Closure | None
    rules: tuple[RuleState, ...]
    shortfalls: tuple[str, ...]


def review(plan: Plan, results: Sequence[RunResult], proofs: Sequence[Proof]) -> Review:
    tests, bins = _totals(results), _bins(plan.ip, results)
    functional = functional_closure(bins, plan.waivers)
    counted = [result.toggles for result in results if result.toggles is not None]
    toggle = (
        toggle_closure(toggles.merged(map(toggles.from_data, counted)), plan.waivers) if counted else None
    )
    states = {
        "tests": {test.name: "failed" if test.failed else "passed" for test in tests},
        "coverage": {name.partition(":")[0]: "passed" for name in bins}
        | {hole.name.partition(":")[0]: "open" for hole in functional.holes},
        "proofs": {proof.name: "passed" if proof.passed else "failed" for proof in proofs},
    }
    errors, failed = sum(bool(result.error) for result in results), sum(test.failed for test in tests)
    ran = {result.run.chip.config for result in results}
    absent = [name for name, chip in plan.chips.items() if chip not in ran]
    uncounted = " (a run with a failed test counts no toggle)" if failed else ""
    shortfalls = (
        not plan.rules and "it has no plan",
        absent and f"chips of its plan were not run: {', '.join(absent)}",
        failed and f"{failed} of its tests failed",
        errors and f"{errors} of its runs gave no result",
        not functional.met and f"functional coverage is {functional.percent}%, short of {functional.goal}%",
        not toggle and "toggle coverage was not measured",
        toggle
        and not toggle.met
        and f"toggle coverage is {toggle.percent}%, short of {toggle.goal}%{uncounted}",
    )
    return Review(
        ip=plan.ip,
        configs=tuple(dict.fromkeys(result.run.chip.name for result in results)),
        runs=len(results),
        errors=errors,
        tests=tests,
        functional=functional,
        toggle=toggle,
        rules=tuple(_rule_state(rule, states) for rule in plan.rules),
        shortfalls=tuple(each for each in shortfalls if isinstance(each, str)),
    )


def _totals(results: Sequence[RunResult]) -> tuple[TestTotals, ...]:
    sums: dict[str, Counter[str]] = {}
    for test in (test for result in results for test in result.tests):
        counts = {"passed": int(test.passed), "failed": int(not test.passed)}
        sums.setdefault(test.name, Counter()).update(counts, compared=test.compared, cycles=test.cycles)
    return tuple(TestTotals(name, **counts) for name, counts in sums.items())


def _bins(ip: str, results: Sequence[RunResult]) -> dict[str, bool]:
    """Whether each bin that any of the chips has was hit, on any of them."""
    models = (coverage.points(ip, chip) for chip in dict.fromkeys(each.run.chip.config for each in results))
    names = (f"{point}:{name}" for model in models for point, bins in model.items() for name in bins)
    hit = {
        f"{point}:{name}"
        for result in results
        for point, bins in result.coverage.items()
        for name, count in bins.items()
        if count
    }
    return {name: name in hit for name in names}


def _rule_state(rule: Rule, states: Mapping[str, Mapping[str, str]]) -> RuleState:
    checks = tuple(
        Check(kind, name, states.get(kind, {}).get(name, "not_run"))
        for kind, names in rule.names.items()
        for name in names
    )
    return RuleState(
        rule.id, rule.checks, min((each.state for each in checks), key=_WORST_FIRST.index), checks
    )
