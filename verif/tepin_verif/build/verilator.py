"""Runs Verilator and the C++ compiler over a set of files."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tepin_spec.errors import InputError, ToolError
from tepin_spec.files import cache_dir

from ..progress import Progress
from ..tools import Tool, require
from .cache import cached, digest

_INPUT_SUFFIXES = (".vlt", ".v", ".sv", ".cpp")
_QUOTED_LINES = 25
_COMMON_FLAGS = (
    *("--cc", "--exe", "--no-timing", "--assert", "--timescale", "1ns/1ns"),
    # Lint is a check of its own; a build must also take a design with a planted fault.
    *("-Wno-fatal", "-Wno-lint", "-Wno-style"),
    # These optimisers specialise each instance, which defeats the sharing of their code.
    *("-fno-dfg", "-fno-table"),
    # Lets large expressions move under their register's enable, so that an idle unit costs little.
    *("--gate-stmts", "100000"),
    # The compiler's own libraries must not stand in for those that an embedded Python loads later.
    *("-LDFLAGS", "-Wl,--enable-new-dtags"),
)


@dataclass(frozen=True)
class Job:
    """Everything that decides an executable's content."""

    top: str
    files: Mapping[str, str]
    flags: Sequence[str]
    make_variables: Sequence[str]
    waves: bool


def verilate(job: Job, title: str, progress: Progress) -> Path:
    """The job's executable, from the cache if it was built before."""
    for name in job.files:
        if Path(name).name != name or name.startswith(("-", "+", ".")):
            raise InputError(f"a source's name must be a plain file name, not {name!r}")
    if any(character.isspace() for character in str(cache_dir())):
        raise ToolError(
            f"make cannot build in {str(cache_dir())!r}. Set TEPIN_CACHE to a path with no space."
        )
    verilator = require("verilator")
    # The job's flags come first, since -O3 would turn the optimisers back on.
    flags = [*job.flags, *_COMMON_FLAGS, *(["--trace-fst"] if job.waves else []), "--top-module", job.top]

    def make(scratch: Path) -> Path:
        progress(f"compiling {title} with Verilator {verilator.version}")
        for name, text in job.files.items():
            (scratch / name).write_text(text)
        inputs = [name for suffix in _INPUT_SUFFIXES for name in sorted(job.files) if name.endswith(suffix)]
        env = _environment(verilator, scratch)
        _run([verilator.path, *flags, "--Mdir", ".", "-o", "simulator", *inputs], scratch, env)
        (rules,) = (path.name for path in scratch.glob("V*.mk") if not path.name.endswith("_classes.mk"))
        compiler_cache = "ccache" if verilator.companion("ccache") else ""
        _run(
            ["make", "-s", f"-j{_jobs()}", "-f", rules, f"OBJCACHE={compiler_cache}", *job.make_variables],
            scratch,
            env,
        )
        return scratch / "simulator"

    key = digest(dict(job.files), flags, job.make_variables, verilator.path, verilator.version)
    return cached("builds", f"{job.top}-{key}", make, progress)


def _jobs() -> int:
    text = os.environ.get("TEPIN_JOBS")
    if not text:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not text.isdecimal() or int(text) < 1:
        raise InputError(f"TEPIN_JOBS must be a positive whole number, not {text!r}")
    return int(text)


def _environment(verilator: Tool, scratch: Path) -> dict[str, str]:
    # An outer make's options and variables, such as WAVES or OUT, must not reach this one.
    env = {key: value for key, value in verilator.env.items() if key not in ("MAKEFLAGS", "MFLAGS")}
    # With paths made relative, every build shares the objects of Verilator's runtime.
    env["CCACHE_BASEDIR"] = str(scratch)
    env.setdefault("CCACHE_DIR", str(cache_dir() / "ccache"))
    env.setdefault("CCACHE_MAXSIZE", "2G")
    if verilator.prefix:
        # zlib and LZ4, which FST needs, lie outside the compiler's own search paths.
        env["CXXFLAGS"] = f"-isystem {verilator.prefix / 'include'}"
        env["LDFLAGS"] = f"-L{verilator.prefix / 'lib'} -Wl,-rpath,{verilator.prefix / 'lib'}"
    return env


def _run(command: Sequence[str | Path], folder: Path, env: Mapping[str, str]) -> None:
    result = subprocess.run(
        command,
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if result.returncode:
        lines = result.stdout.splitlines()
        first = next((index for index, line in enumerate(lines) if "error" in line.lower()), 0)
        quoted = "\n".join(lines[first : first + _QUOTED_LINES])
        raise ToolError(f"{Path(command[0]).name} failed with status {result.returncode}:\n{quoted}")
