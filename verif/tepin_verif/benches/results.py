"""What became of each test of a bench, read from the simulator's report, its log and the tally."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from tepin_spec.errors import ToolError

STARTED = re.compile(r"running \S+\.(\w+) \((\d+/\d+)\)")
_ASSERTION = re.compile(r"^assertion failed.*|%(Error|Fatal): .*Assertion failed.*", re.MULTILINE)
_QUOTED_LINES = 15

Coverage = dict[str, dict[str, int]]
"""The hits of each bin, by its coverage point."""


@dataclass(frozen=True)
class TestOutcome:
    """One test. `compared` counts the items its scoreboard checked.

    A failure has `message`, `repeat`, and as its `kind` the name of what was raised, such as `Mismatch`.
    """

    __test__ = False  # pytest must not collect this

    name: str
    passed: bool
    compared: int
    cycles: int
    seconds: float
    message: str = ""
    repeat: str | None = None
    kind: str = ""


@dataclass(frozen=True)
class BenchResult:
    bench: str
    seed: int
    tests: tuple[TestOutcome, ...]
    junit: Path
    log: Path
    waves: Path | None
    coverage: Coverage = field(default_factory=dict)
    """Summed over the tests that passed."""
    toggles: Path | None = None
    """Verilator's coverage file, if toggles were counted."""
    replaced: dict[str, str] = field(default_factory=dict)
    """The file list that stood in for each replaced block."""

    @property
    def failures(self) -> tuple[TestOutcome, ...]:
        return tuple(test for test in self.tests if not test.passed)

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def compared(self) -> int:
        return sum(test.compared for test in self.tests)

    @property
    def repeat(self) -> str | None:
        """The command that repeats the first failure."""
        return next((test.repeat for test in self.failures), None)


def read_report(results: Path, tests: Sequence[str], log: Path) -> ElementTree.Element:
    """cocotb's JUnit report. The simulator's exit status says nothing of the tests."""
    try:
        report = ElementTree.parse(results).getroot()
        missing = set(tests) - {case.get("name") for case in report.iter("testcase")}
    except (OSError, ElementTree.ParseError):
        missing = set(tests)
    if missing:
        tail = "\n".join(log.read_text().splitlines()[-_QUOTED_LINES:])
        raise ToolError(f"the simulator gave no result for {', '.join(sorted(missing))}. {log} ends:\n{tail}")
    _explain_stop(report, log)
    return report


def drop_after_first_failure(report: ElementTree.Element) -> None:
    failed = False
    for suite in report.iter("testsuite"):
        for case in suite.findall("testcase"):
            if failed:
                suite.remove(case)
            failed = failed or _problem(case) is not None


def note_replaced(report: ElementTree.Element, replaced: Mapping[str, str]) -> None:
    for suite in report.iter("testsuite") if replaced else ():
        suite.insert(0, properties := ElementTree.Element("properties"))
        for ip, origin in replaced.items():
            ElementTree.SubElement(properties, "property", name=f"replaced {ip}", value=origin)


def judge(
    report: ElementTree.Element, tally: Path, repeat: Callable[[str], str]
) -> tuple[tuple[TestOutcome, ...], Coverage]:
    """The outcomes and their coverage. Each failure in `report` gets the command that repeats it."""
    lines = tally.read_text().splitlines(keepends=True) if tally.exists() else ()
    whole = (json.loads(line) for line in lines if line.endswith("\n"))  # a killed simulator may leave half
    records = {record["test"]: record for record in whole}
    outcomes = tuple(
        _outcome(case, records.get(case.attrib["name"], {}), repeat) for case in report.iter("testcase")
    )
    for suite in report.iter("testsuite"):
        suite.set("tests", str(len(suite.findall("testcase"))))
        suite.set("failures", str(len(suite.findall("testcase/failure"))))
    hits: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for name in (outcome.name for outcome in outcomes if outcome.passed):
        for point, bins in records[name].get("coverage", {}).items():
            hits[point].update(bins)
    return outcomes, {point: dict(bins) for point, bins in hits.items()}


def _explain_stop(report: ElementTree.Element, log: Path) -> None:
    """An assertion in the Verilog ends the simulator, and cocotb fails the remaining tests with no reason."""
    if assertion := _ASSERTION.search(log.read_text()):
        stopped = [each for each in report.iter() if each.get("type") == "SimFailure"]
        for index, failure in enumerate(stopped):
            failure.set("message", "not run: the simulator had stopped" if index else assertion[0])


def _problem(case: ElementTree.Element) -> ElementTree.Element | None:
    return next((child for child in case if child.tag in ("failure", "error", "skipped")), None)


def _outcome(
    case: ElementTree.Element, record: Mapping[str, Any], repeat: Callable[[str], str]
) -> TestOutcome:
    name, seconds = case.attrib["name"], float(case.get("time", 0))
    compared, cycles = record.get("compared", 0), record.get("cycles", 0)
    problem = _problem(case)
    if problem is None and compared:
        return TestOutcome(name, True, compared, cycles, seconds)
    if problem is None:
        problem = ElementTree.SubElement(case, "failure", message="the scoreboard compared nothing")
    problem.text = f"{problem.text or ''}\nTo repeat it: {repeat(name)}"
    kind = problem.get("type", "")
    message = problem.get("message") or kind or problem.tag
    return TestOutcome(name, False, compared, cycles, seconds, message, repeat(name), kind)
