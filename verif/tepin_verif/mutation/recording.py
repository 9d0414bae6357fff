"""A bench's run with no mutant selected, recorded so that a mutant can replay it without Python.

Up to a mutant's first difference at the pins, the bench would drive and see exactly what it did in that run.
So a mutant that never differs survives, and any other need only start at the test in which it does.
"""

import json
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from zipfile import ZIP_DEFLATED, ZipFile

from tepin_spec.config import ChipConfig
from tepin_spec.errors import ToolError
from tepin_spec.ports import channels

from ..benches import TestOutcome, run_bench
from ..benches.process import verilator_command
from ..build.cache import cached, digest
from ..build.mutants import build_recording_bench
from ..cluster import fingerprint
from ..progress import say
from .forking import OPTIONS, ForkingBench

_VERDICT = re.compile(r"^differs at (\d+)$|^never differs$", re.MULTILINE)
_TRACE, _TESTS = "trace", "tests.json"
# A mutant may slow the bench down, or hang it until one of its own limits.
_PATIENCE, _LEAST_SECONDS = 5, 300


def build_simulator(verilog: Mapping[str, str], config: ChipConfig, ip: str) -> Path:
    lines = ["INPUT(clk)", "INPUT(rst)"]
    for channel in channels(ip, config).values():
        qualified = () if channel.kind == "level" else ("ready", *dict(channel.fields))
        fields = {channel.prefix + field for field in qualified}
        for pin in channel.pins():
            valid = f"&{channel.prefix}valid" if pin.name in fields else "nullptr"
            lines.append(f"OUTPUT({pin.name}, {valid})" if pin.output else f"INPUT({pin.name})")
    sources = {"pins.h": "\n".join(lines), "replay.cpp": Path(__file__).with_name("replay.cpp").read_text()}
    return build_recording_bench({**verilog, **sources}, config, ip, say)


class Recording:
    """The bench of `ip` on `simulator` with one seed. It must pass with no mutant selected."""

    def __init__(self, simulator: Path, config: ChipConfig, ip: str, seed: int, folder: Path) -> None:
        self._simulator, self._config, self._ip, self._seed = simulator, config, ip, seed
        self._folder = folder / f"seed{seed}"
        self._folder.mkdir()
        name = f"{ip}-{digest(simulator.name, fingerprint(), seed)}.zip"
        with ZipFile(cached("recordings", name, self._record, say)) as archive:
            archive.extractall(self._folder, (_TRACE, _TESTS))
        self._tests: list[dict[str, Any]] = json.loads((self._folder / _TESTS).read_text())
        self._cpu_seconds = _LEAST_SECONDS + _PATIENCE * int(sum(test["seconds"] for test in self._tests))
        self._bench = ForkingBench(simulator, config, ip, seed, self._folder)
        # If a fork could not pass, every mutant would seem killed.
        quickest = min(self._tests, key=lambda test: test["seconds"])["name"]
        if failure := self._bench.first_failure(0, [quickest], self._cpu_seconds):
            self.close()
            raise ToolError(f"with no mutant selected, {quickest} of {ip} fails alone: {failure.message}")

    def close(self) -> None:
        self._bench.close()

    def first_difference(self, number: int) -> str | None:
        """The first test in which a mutant's outputs differ, or it fails an assertion."""
        time = self._replay(number, self._folder / _TRACE)
        if time is None:
            return None
        return [test["name"] for test in self._tests if test["start"] <= time][-1]

    def first_failure(self, number: int, first: str) -> TestOutcome | None:
        """Runs the real bench on a mutant, from the test `first` on."""
        names = [test["name"] for test in self._tests]
        return self._bench.first_failure(number, names[names.index(first) :], self._cpu_seconds)

    def _record(self, scratch: Path) -> Path:
        result = run_bench(
            self._ip,
            self._config,
            seed=self._seed,
            out_dir=scratch,
            executable=self._simulator,
            plusargs=[f"+record={scratch / _TRACE}"],
            options=OPTIONS,
            fail_fast=True,
            progress=say,
        )
        for test in result.failures:
            raise ToolError(
                f"with no mutant selected, the {self._ip} bench fails {test.name}: {test.message}\n"
                f"Mend that first. To repeat it: {test.repeat}"
            )
        if self._replay(0, scratch / _TRACE) is not None:
            raise ToolError(f"with no mutant selected, {self._ip} does not repeat its own recording")
        starts = ElementTree.parse(result.junit).iterfind(".//property[@name='sim_time_start']")
        tests = [
            {"name": test.name, "start": float(start.attrib["value"]), "seconds": test.seconds}
            for test, start in zip(result.tests, starts, strict=True)
        ]
        (scratch / _TESTS).write_text(json.dumps(tests))
        with ZipFile(scratch / "archive", "w", ZIP_DEFLATED, compresslevel=1) as archive:
            for name in (_TRACE, _TESTS):
                archive.write(scratch / name, name)
        return scratch / "archive"

    def _replay(self, number: int, trace: Path) -> int | None:
        command = verilator_command(self._simulator, self._seed, waves=False, toggles=False)
        result = subprocess.run(
            [*command, f"+mutant={number}", f"+replay={trace}"],
            cwd=self._folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if not (verdict := _VERDICT.search(result.stdout)):
            raise ToolError(f"the replay ended with status {result.returncode}: {result.stderr[-300:]}")
        return int(verdict[1]) if verdict[1] else None
