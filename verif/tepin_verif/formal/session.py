"""Runs Yosys and its ABC in a scratch folder, within one allowance of CPU time."""

import math
import os
import resource
import signal
import subprocess
from pathlib import Path

from tepin_spec.errors import ToolError

from .. import tools


class OutOfTime(Exception):
    """The allowance is spent."""


class Session:
    """`spent` counts CPU seconds, so a busy machine changes no verdict."""

    def __init__(self, folder: Path, cpu_seconds: float) -> None:
        self.folder = folder
        self.spent = 0.0
        self._allowance = cpu_seconds
        self._yosys = tools.require("yosys")

    def yosys(self, *commands: str) -> None:
        (self.folder / "run.ys").write_text("\n".join(commands) + "\n")
        self._run(self._yosys.path, "-q", "-s", "run.ys")

    def abc(self, *commands: str) -> str:
        """What ABC printed."""
        if not (abc := self._yosys.companion("yosys-abc")):
            raise ToolError(
                f"{self._yosys.path} has no yosys-abc. Take it off PATH, and Tepin installs its own."
            )
        return self._run(abc, "-s", "-c", "; ".join(commands))

    def _run(self, program: Path, *arguments: str) -> str:
        if (left := math.ceil(self._allowance - self.spent)) <= 0:
            raise OutOfTime
        log = self.folder / "log"
        with log.open("wb") as file:
            process = subprocess.Popen(
                [program, *arguments],
                cwd=self.folder,
                env=self._yosys.env,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                preexec_fn=lambda: _limit(left),
            )
        try:
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        finally:
            process.kill()
            process.wait()
        self.spent += usage.ru_utime + usage.ru_stime
        if process.returncode == -signal.SIGXCPU:
            raise OutOfTime
        output = log.read_text(errors="replace")
        if process.returncode:
            raise ToolError(
                f"{program.name} failed with status {process.returncode}: {output.strip()[-600:]}"
            )
        return output


def _limit(cpu_seconds: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds + 5))
