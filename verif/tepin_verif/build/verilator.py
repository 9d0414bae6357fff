"""Runs Verilator and the C++ compiler over a set of files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tepin_spec.errors import ToolError
from tepin_spec.files import cache_dir

from ..cores import tools_at_once
from ..progress import Progress
from ..tools import Tool, require
from .cache import cached, digest
from .sources import inputs_of, run_tool, write_sources

_INPUT_SUFFIXES = (".vlt", ".v", ".sv", ".cpp")
_INCLUDED_RULES = ("_classes.mk", "_hier.mk")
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
    if any(character.isspace() for character in str(cache_dir())):
        raise ToolError(
            f"make cannot build in {str(cache_dir())!r}. Set TEPIN_CACHE to a path with no space."
        )
    verilator = require("verilator")
    # The job's flags come first, since -O3 would turn the optimisers back on.
    flags = [*job.flags, *_COMMON_FLAGS, *(["--trace-fst"] if job.waves else []), "--top-module", job.top]

    def make(scratch: Path) -> Path:
        def remind() -> None:
            done = sum(1 for _ in scratch.rglob("*.o"))
            progress(f"still compiling {title}" + f"; C++ files done: {done}" * bool(done))

        how = f"{'with waves ' * job.waves}in Verilator {verilator.version}"
        progress(f"compiling {title} {how}. It may take minutes, and is cached")
        write_sources(job.files, scratch)
        inputs = inputs_of(job.files, *_INPUT_SUFFIXES)
        env = _environment(verilator, scratch)
        run_tool([verilator.path, *flags, "--Mdir", ".", "-o", "simulator", *inputs], scratch, env, remind)
        (rules,) = (path.name for path in scratch.glob("V*.mk") if not path.name.endswith(_INCLUDED_RULES))
        compiler_cache = "ccache" if verilator.companion("ccache") else ""
        options = ["-s", f"-j{tools_at_once()}", "-f", rules, f"OBJCACHE={compiler_cache}"]
        run_tool(["make", *options, *job.make_variables], scratch, env, remind)
        return scratch / "simulator"

    key = digest(dict(job.files), flags, job.make_variables, verilator.path, verilator.version)
    return cached("builds", f"{job.top}-{key}", make, progress)


def _environment(verilator: Tool, scratch: Path) -> dict[str, str]:
    # An outer make's options and variables, such as WAVES or OUT, must not reach this one.
    # Nor must this Python's modules reach the Python that Verilator's rules run.
    private = ("MAKEFLAGS", "MFLAGS", "PYTHONPATH", "PYTHONHOME")
    env = {key: value for key, value in verilator.env.items() if key not in private}
    # With paths made relative, every build shares the objects of Verilator's runtime.
    env["CCACHE_BASEDIR"] = str(scratch)
    env.setdefault("CCACHE_DIR", str(cache_dir() / "ccache"))
    env.setdefault("CCACHE_MAXSIZE", "2G")
    if verilator.prefix:
        # zlib and LZ4, which FST needs, lie outside the compiler's own search paths.
        env["CXXFLAGS"] = f"-isystem {verilator.prefix / 'include'}"
        env["LDFLAGS"] = f"-L{verilator.prefix / 'lib'} -Wl,-rpath,{verilator.prefix / 'lib'}"
    return env
