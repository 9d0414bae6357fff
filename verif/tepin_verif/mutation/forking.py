"""Runs a bench on many mutants from one simulator, which forks once Python has imported the bench.

The imports cost more than most mutants take to fail. Each fork starts at time zero, as a new simulator would.
"""

import gc
import json
import os
import re
import resource
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from tepin_spec.config import ChipConfig
from tepin_spec.errors import ToolError

from ..benches import process, results
from ..benches.catalogue import find_tests
from ..benches.results import TestOutcome
from ..benches.settings import Settings

OPTIONS = {"shrink": False}
_ENTRY_POINTS = (
    "cocotb.logging:_configure",
    "cocotb._init:init_package_from_simulation",
    f"{__name__}:serve",
    "cocotb.regression:_run_regression",
)
_ENDED = "the fork ended with status "


class ForkingBench:
    """The bench of `ip` with one seed, on a simulator from `build_simulator`. It writes in `folder`."""

    def __init__(self, simulator: Path, config: ChipConfig, ip: str, seed: int, folder: Path) -> None:
        self._folder, self._tally = folder, folder / "tally"
        command = process.verilator_command(simulator, seed, waves=False, toggles=False)
        settings = Settings(ip, config, seed, str(self._tally), None, OPTIONS)
        tests = {test: module for test, (module, _) in find_tests(ip).items()}
        launch = process.Launch("verilator", command, settings, tests, True)
        self._server = subprocess.Popen(
            command,
            cwd=folder,
            env={**process.environment(launch), "PYGPI_USERS": ",".join(_ENTRY_POINTS)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )

    def first_failure(self, number: int, tests: Sequence[str], cpu_seconds: int) -> TestOutcome | None:
        """Runs `tests` on a mutant. Raises `ToolError` if the simulator crashes or runs out of time."""
        report, log = self._folder / process.REPORT, self._folder / process.LOG
        for stale in (report, self._tally):
            stale.unlink(missing_ok=True)
        status = self._ask({"mutant": number, "tests": tests, "cpu_seconds": cpu_seconds})
        if status == -signal.SIGXCPU:
            raise ToolError(f"the bench gave no verdict in {cpu_seconds} s of CPU time")
        outcomes, _ = results.judge(results.read_report(report, tests, log), self._tally, lambda _: "")
        failure = next((outcome for outcome in outcomes if not outcome.passed), None)
        if failure and failure.kind == "SimFailure" and not failure.message.startswith("assertion failed"):
            raise ToolError(f"the simulator stopped in {failure.name}: {failure.message}")
        return failure

    def close(self) -> None:
        self._server.kill()
        with suppress(OSError):
            self._server.communicate()

    def _ask(self, request: dict[str, object]) -> int:
        assert self._server.stdin and self._server.stdout
        with suppress(BrokenPipeError):
            print(json.dumps(request), file=self._server.stdin, flush=True)
        said = ""
        for line in self._server.stdout:
            if line.startswith(_ENDED):
                return int(line.removeprefix(_ENDED))
            said = (said + line)[-1000:]
        raise ToolError(f"the simulator has ended: {said}")


def serve() -> None:
    """Runs inside the simulator. It returns only in a fork, where cocotb goes on to run the tests."""
    for module in os.environ["COCOTB_TEST_MODULES"].split(","):
        import_module(module)
    gc.freeze()
    for line in sys.stdin:
        if not (child := os.fork()):
            return _become(**json.loads(line))
        print(f"{_ENDED}{os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])}", flush=True)
    os._exit(0)


def _become(mutant: int, tests: list[str], cpu_seconds: int) -> None:
    with open(process.LOG, "w") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, resource.getrlimit(resource.RLIMIT_CPU)[1]))
    os.environ["TEPIN_MUTANT"] = f"+mutant={mutant}"
    os.environ["COCOTB_TEST_FILTER"] = rf"\.({'|'.join(map(re.escape, tests))})$"
