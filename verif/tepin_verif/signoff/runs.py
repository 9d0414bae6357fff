"""One bench on one chip with one seed, as a job whose result comes back as data."""

import shlex
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from tepin_spec.config import ChipConfig
from tepin_spec.errors import ToolError
from tepin_spec.files import write_atomically

from ..benches import TestOutcome, run_bench
from ..cluster import Job, Outcome
from ..own_ip import Replacement, replace_options
from ..progress import say
from . import toggles

_KEPT_BYTES = 1 << 20
_KEPT_SUFFIXES = (".log", ".s")
_FOLDER = "<folder>"
"""Stands for the worker's folder in a message, until the files have one on this machine."""


@dataclass(frozen=True)
class Chip:
    """`argument` is what `--config` takes to give it."""

    name: str
    config: ChipConfig
    argument: str


@dataclass(frozen=True)
class Run:
    bench: str
    chip: Chip
    seed: int
    blocks: tuple[Replacement, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.bench} on {self.chip.name}, seed {self.seed}"

    def job(self, *, count_toggles: bool) -> Job:
        arguments = {
            "bench": self.bench,
            "config": self.chip.config.to_dict(),
            "seed": self.seed,
            "count_toggles": count_toggles,
            "blocks": [block.to_dict() for block in self.blocks],
        }
        return Job(self.name, simulate, arguments)

    def repeat(self, test: str | None = None) -> str:
        words = ["tepin", "sim", self.bench, "--config", self.chip.argument]
        words += [*(["--test", test] if test else []), "--seed", str(self.seed)]
        return shlex.join([*words, *replace_options(self.blocks)])


@dataclass(frozen=True)
class RunResult:
    """A run with an `error` gave no test's result. Only one that did not pass has a `log`."""

    run: Run
    tests: tuple[TestOutcome, ...] = ()
    coverage: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    toggles: Mapping[str, str] | None = None
    error: str | None = None
    log: Path | None = None


def simulate(
    bench: str, config: Mapping[str, Any], seed: int, count_toggles: bool, blocks: Sequence[dict[str, Any]]
) -> dict[str, Any]:
    """Runs on a worker."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            result = run_bench(
                bench,
                ChipConfig(**config),
                seed=seed,
                toggles=count_toggles,
                replace=tuple(map(Replacement.from_dict, blocks)),
                out_dir=Path(folder),
                progress=say,
            )
        except ToolError as error:
            raise ToolError(str(error).replace(f"{folder}/", "")) from error
        signals = toggles.read_toggles(result.toggles) if result.toggles else None
        if signals and not result.passed:
            # The counts are of all its tests together, and a failed test shows nothing to be right.
            signals = {name: toggles.Signal(signal.bits) for name, signal in signals.items()}
        kept = [path for path in Path(folder).iterdir() if path.suffix in _KEPT_SUFFIXES]
        tests = (replace(test, message=test.message.replace(folder, _FOLDER)) for test in result.tests)
        return {
            "tests": [asdict(replace(test, repeat=None)) for test in tests],
            "coverage": result.coverage,
            "toggles": None if signals is None else toggles.to_data(signals),
            "log": result.log.name,
            "files": {} if result.passed else {path.name: _tail(path) for path in kept},
        }


def summary(outcome: Outcome) -> str:
    failed = [test["name"] for test in outcome.value["tests"] if not test["passed"]]
    return f"failed {', '.join(failed)}" if failed else f"passed in {outcome.seconds:.0f} s"


def unpack(run: Run, outcome: Outcome, logs: Path) -> RunResult:
    """The result of a run. The files of one that did not pass are written under `logs`."""
    folder = logs / run.chip.name
    if outcome.error:
        log = folder / f"{run.bench}-seed{run.seed}.log"
        write_atomically(log, f"{outcome.detail}\n{outcome.error}\n".lstrip())
        return RunResult(run, error=outcome.error, log=log)
    value = outcome.value
    for name, text in value["files"].items():
        write_atomically(folder / Path(name).name, text)
    tests = (TestOutcome(**test) for test in value["tests"])
    return RunResult(
        run,
        tuple(test if test.passed else _placed(test, run, folder) for test in tests),
        value["coverage"],
        value["toggles"],
        log=folder / Path(value["log"]).name if value["files"] else None,
    )


def _placed(test: TestOutcome, run: Run, folder: Path) -> TestOutcome:
    return replace(test, message=test.message.replace(_FOLDER, str(folder)), repeat=run.repeat(test.name))


def _tail(path: Path) -> str:
    return path.read_bytes()[-_KEPT_BYTES:].decode(errors="replace")
