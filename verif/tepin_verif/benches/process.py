"""Starts the simulator of a bench, with cocotb in it."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tepin_spec.errors import ToolError

from ..progress import Progress
from ..tools import require, require_libpython
from .results import STARTED
from .settings import Settings

REPORT, LOG, WAVES, TOGGLES = "results.xml", "log", "waves.fst", "coverage.dat"
"""What a simulator leaves in its folder."""


@dataclass(frozen=True)
class Launch:
    """One run of a simulator. `tests` gives each test's module."""

    simulator: str
    command: Sequence[str]
    settings: Settings
    tests: Mapping[str, str]
    fail_fast: bool


def verilator_command(executable: Path, seed: int, *, waves: bool, toggles: bool) -> list[str]:
    # State that reset does not clear starts random, as it would in silicon. But where toggles are counted
    # it starts at zero, or what drains out of it would count as stimulus.
    command = [str(executable), f"+verilator+rand+reset+{0 if toggles else 2}", f"+verilator+seed+{seed + 1}"]
    return [*command, "--trace", "--trace-file", WAVES] if waves else command


def icarus_command(program: Path, *, waves: bool) -> list[str]:
    from cocotb_tools.config import lib_entry

    icarus = require("icarus")
    if not (vvp := icarus.companion("vvp")):
        raise ToolError(f"{icarus.path} needs vvp, which is not on PATH")
    return [str(vvp), "-n", "-m", lib_entry("vpi", "icarus"), str(program), "-fst" if waves else "-none"]


def simulate(launch: Launch, folder: Path, progress: Progress) -> None:
    """Runs the simulator in `folder`."""
    with (
        (folder / LOG).open("w") as file,
        subprocess.Popen(
            launch.command,
            cwd=folder,
            env=environment(launch),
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
                if started := STARTED.search(line):
                    progress(f"{launch.settings.ip} bench: {started[1]} ({started[2]})")
        except BaseException:
            process.kill()
            raise


def environment(launch: Launch) -> dict[str, str]:
    from cocotb_tools.config import pygpi_entry_point

    python = require_libpython()
    return {
        **{key: value for key, value in os.environ.items() if not key.startswith("COCOTB_")},
        **launch.settings.to_environment(),
        "GPI_USERS": f"{python.library};{pygpi_entry_point()}",
        "PYGPI_PYTHON_BIN": sys.executable,
        **python.env,
        "PYTHONUNBUFFERED": "1",
        "TOPLEVEL_LANG": "verilog",
        "COCOTB_TOPLEVEL": f"tepin_{launch.settings.ip}",
        "COCOTB_TEST_MODULES": ",".join(dict.fromkeys(launch.tests.values())),
        "COCOTB_TEST_FILTER": rf"\.({'|'.join(launch.tests)})$",
        "COCOTB_RANDOM_SEED": str(launch.settings.seed),
        "COCOTB_RESULTS_FILE": REPORT,
        "COCOTB_MAX_FAILURES": str(int(launch.fail_fast)),
        "COCOTB_TRUST_INERTIAL_WRITES": str(int(launch.simulator == "verilator")),
        "COCOTB_ANSI_OUTPUT": "0",
        # By default cocotb rewrites the assertions of every module imported, which is slow for large ones.
        "COCOTB_REWRITE_ASSERTION_FILES": "",
    }
