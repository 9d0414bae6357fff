"""Builds a bench, runs it in the simulator, and reads what became of each test."""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from tepin_spec.config import PRESETS, ChipConfig, describe, load_config
from tepin_spec.errors import InputError, ToolError
from tepin_spec.files import write_atomically
from tepin_spec.ports import IPS, channels

from ..build import Edit, build_bench
from ..progress import Progress
from ..tools import say
from .settings import Settings

MAX_SEED = 2**31 - 2
_STARTED = re.compile(r"running \S+\.(\w+) \((\d+/\d+)\)")
_ASSERTION = re.compile(r"^assertion failed.*", re.MULTILINE)
_QUOTED_LINES = 15


@dataclass(frozen=True)
class TestOutcome:
    """One test. `compared` counts the items its scoreboard checked; a failure has `message` and `repeat`."""

    __test__ = False  # pytest must not collect this

    name: str
    passed: bool
    compared: int
    cycles: int
    seconds: float
    message: str = ""
    repeat: str | None = None


@dataclass(frozen=True)
class BenchResult:
    bench: str
    seed: int
    tests: tuple[TestOutcome, ...]
    junit: Path
    log: Path
    waves: Path | None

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


def check_seed(seed: int) -> None:
    if type(seed) is not int or not 0 <= seed <= MAX_SEED:
        raise InputError(f"the seed must be a whole number from 0 to {MAX_SEED}, not {seed!r}")


def list_benches() -> tuple[str, ...]:
    """A bench has the name of its IP."""
    return IPS


def list_tests(name: str) -> dict[str, str]:
    """A bench's tests in running order, each with its one-line description."""
    return {test: summary for test, (_, summary) in _tests(name).items()}


def run_bench(
    name: str,
    config: ChipConfig | str | Path,
    *,
    seed: int,
    test: str | None = None,
    waves: bool = False,
    out_dir: Path,
    module: str | None = None,
    options: Mapping[str, Any] | None = None,
    edit: Edit | None = None,
    corrupt: str | None = None,
    progress: Progress = say,
) -> BenchResult:
    """Runs every test of a bench, or one. A test's stimulus depends only on its name, the chip and `seed`.

    `module` names a Python module whose tests run in place of the bench's own, and `options` (JSON-like)
    reaches them as `context.options`. Two arguments plant a fault: `edit` changes the Verilog, and `corrupt`
    names an output pin whose lowest bit the bench misreads, which needs no new build.
    """
    config = load_config(config)
    tests = _tests(name, module)
    if test is not None:
        if test not in tests:
            raise InputError(f"the {name} bench has no test {test!r}. It has {', '.join(tests)}.")
        tests = {test: tests[test]}
    if not tests:
        raise InputError(f"{module} holds no test")
    check_seed(seed)
    outputs = (channel for channel in channels(name, config).values() if channel.output)
    if corrupt not in (None, *(channel.prefix + field for channel in outputs for field, _ in channel.fields)):
        raise InputError(f"{name} has no output field {corrupt!r}")

    stem = "-".join(part for part in (name, test, f"seed{seed}") if part)
    junit, log, fst = (Path(out_dir).absolute() / f"{stem}.{suffix}" for suffix in ("xml", "log", "fst"))
    with _scratch(junit.parent) as folder:
        scratch = Path(folder)
        simulator = build_bench(config, name, waves=waves, edit=edit, progress=progress)
        settings = Settings(name, config, seed, str(scratch / "tally"), corrupt, dict(options or {}))
        _simulate(simulator, settings, tests, waves, scratch, log, progress)
        if waves and (scratch / "waves.fst").exists():
            (scratch / "waves.fst").replace(fst)
        report = _report(scratch / "results.xml", tests, log)
        tally = _tally(scratch / "tally")

    chip = _config_argument(config, junit.with_suffix(".toml"))
    _explain_stop(report, log)
    outcomes = []
    for case in report.iter("testcase"):
        repeat = ["tepin", "sim", name, "--config", chip, "--test", case.attrib["name"], "--seed", str(seed)]
        outcomes.append(_outcome(case, tally, shlex.join(repeat)))
    for suite in report.iter("testsuite"):
        suite.set("failures", str(len(suite.findall("testcase/failure"))))
    write_atomically(junit, ElementTree.tostring(report, encoding="utf-8", xml_declaration=True))
    return BenchResult(name, seed, tuple(outcomes), junit, log, fst if waves and fst.exists() else None)


def _tests(name: str, module: str | None = None) -> dict[str, tuple[str, str]]:
    """The module and the description of each test."""
    if name not in IPS:
        raise InputError(f"the bench must be one of {', '.join(IPS)}, not {name!r}")
    tests = {}
    for each in [module] if module else _modules(name):
        members = vars(import_module(each))
        # pyuvm registers the test class X under the module's attribute __X.
        for test in (test for test in members if f"__{test}" in members):
            tests[test] = each, (members[test].__doc__ or "").split("\n")[0]
    return tests


def _modules(name: str) -> list[str]:
    """A bench's tests are in the module of its name, and in any that adds a suffix to it."""
    files = sorted(Path(__file__).parent.glob(f"{name}_*.py"))
    return [f"{__package__}.{stem}" for stem in (name, *(file.stem for file in files))]


def _scratch(out_dir: Path) -> tempfile.TemporaryDirectory[str]:
    try:
        out_dir.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix=".running-", dir=out_dir)
    except OSError as error:
        raise InputError(f"cannot write in {out_dir}: {error.strerror}. Choose another folder.") from error


def _simulate(
    simulator: Path,
    settings: Settings,
    tests: Mapping[str, tuple[str, str]],
    waves: bool,
    scratch: Path,
    log: Path,
    progress: Progress,
) -> None:
    # State that reset does not clear starts random, as it would in silicon.
    command = [str(simulator), "+verilator+rand+reset+2", f"+verilator+seed+{settings.seed + 1}"]
    if waves:
        command += ["--trace", "--trace-file", "waves.fst"]
    with (
        (scratch / "log").open("w") as file,
        subprocess.Popen(
            command,
            cwd=scratch,
            env=_environment(settings, tests),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process,
    ):
        assert process.stdout
        try:
            for line in process.stdout:
                file.write(line)
                if started := _STARTED.search(line):
                    progress(f"{settings.ip} bench: {started[1]} ({started[2]})")
        except BaseException:
            process.kill()
            raise
    (scratch / "log").replace(log)


def _environment(settings: Settings, tests: Mapping[str, tuple[str, str]]) -> dict[str, str]:
    from cocotb_tools.config import pygpi_entry_point
    from find_libpython import find_libpython

    if not (libpython := os.environ.get("LIBPYTHON_LOC") or find_libpython()):
        raise ToolError(
            f"cocotb needs Python's shared library, and {sys.executable} has none. "
            "Install it (Debian: libpython3-dev), or set LIBPYTHON_LOC to its path."
        )
    return {
        **{key: value for key, value in os.environ.items() if not key.startswith("COCOTB_")},
        **settings.to_environment(),
        "GPI_USERS": f"{libpython};{pygpi_entry_point()}",
        "PYGPI_PYTHON_BIN": sys.executable,
        "PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path),
        "PYTHONUNBUFFERED": "1",
        "TOPLEVEL_LANG": "verilog",
        "COCOTB_TOPLEVEL": f"tepin_{settings.ip}",
        "COCOTB_TEST_MODULES": ",".join(dict.fromkeys(module for module, _ in tests.values())),
        "COCOTB_TEST_FILTER": rf"\.({'|'.join(tests)})$",
        "COCOTB_RANDOM_SEED": str(settings.seed),
        "COCOTB_RESULTS_FILE": "results.xml",
        "COCOTB_TRUST_INERTIAL_WRITES": "1",
        "COCOTB_ANSI_OUTPUT": "0",
        # By default cocotb rewrites the assertions of every module imported, which is slow for large ones.
        "COCOTB_REWRITE_ASSERTION_FILES": "",
    }


def _report(results: Path, tests: Mapping[str, object], log: Path) -> ElementTree.Element:
    """cocotb's JUnit report. The simulator's exit status says nothing of the tests."""
    try:
        report = ElementTree.parse(results).getroot()
        missing = set(tests) - {case.get("name") for case in report.iter("testcase")}
    except (OSError, ElementTree.ParseError):
        missing = set(tests)
    if missing:
        tail = "\n".join(log.read_text().splitlines()[-_QUOTED_LINES:])
        raise ToolError(f"the simulator gave no result for {', '.join(sorted(missing))}. {log} ends:\n{tail}")
    return report


def _explain_stop(report: ElementTree.Element, log: Path) -> None:
    """An assertion in the Verilog ends the simulator, and cocotb fails the remaining tests with no reason."""
    if assertion := _ASSERTION.search(log.read_text()):
        stopped = [each for each in report.iter() if each.get("type") == "SimFailure"]
        for index, failure in enumerate(stopped):
            failure.set("message", "not run: the simulator had stopped" if index else assertion[0])


def _tally(path: Path) -> dict[str, dict[str, int]]:
    records = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
    return {record.pop("test"): record for record in records}


def _outcome(case: ElementTree.Element, tally: Mapping[str, Mapping[str, int]], repeat: str) -> TestOutcome:
    name, seconds = case.attrib["name"], float(case.get("time", 0))
    counts = tally.get(name, {"compared": 0, "cycles": 0})
    problem = next((child for child in case if child.tag in ("failure", "error", "skipped")), None)
    if problem is None and counts["compared"]:
        return TestOutcome(name, True, counts["compared"], counts["cycles"], seconds)
    if problem is None:
        problem = ElementTree.SubElement(case, "failure", message="the scoreboard compared nothing")
    problem.text = f"{problem.text or ''}\nTo repeat it: {repeat}"
    message = problem.get("message") or problem.get("type") or problem.tag
    return TestOutcome(name, False, counts["compared"], counts["cycles"], seconds, message, repeat)


def _config_argument(config: ChipConfig, toml: Path) -> str:
    """What `--config` takes to give this chip: a preset's name, or a file written for the purpose."""
    if (name := describe(config)) in PRESETS:
        return name
    write_atomically(
        toml, "".join(f"{key} = {json.dumps(value)}\n" for key, value in config.to_dict().items())
    )
    return str(toml)
