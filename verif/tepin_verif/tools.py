"""Finds Verilator, Yosys, Icarus and libpython, or installs them from conda-forge into the cache."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from find_libpython import find_libpython

from tepin_spec.errors import InputError, ToolError
from tepin_spec.files import cache_dir

from .progress import Progress, say

_CHANNEL = "conda-forge"
_COMPLETE = ".tepin-complete"
_HOME = ".tepin-home"
_PROBE_SECONDS = 60
_FIRST_BYTE_SECONDS = 30


@dataclass(frozen=True)
class _Recipe:
    program: str
    version_flag: str
    oldest: str
    packages: tuple[str, ...]
    purpose: str


_RECIPES = {
    "verilator": _Recipe(
        "verilator",
        "--version",
        "5.036",
        # The package brings a C++ compiler. FST waveforms need the headers of zlib and LZ4.
        ("verilator ==5.052", "make", "ccache", "zlib", "lz4-c"),
        "simulating the RTL",
    ),
    # Synthesis needs `write_aiger2`, and relies on the order in which that writes a graph's ports.
    "yosys": _Recipe("yosys", "-V", "0.69", ("yosys ==0.69",), "proofs, mutants and synthesis"),
    "icarus": _Recipe("iverilog", "-V", "12.0", ("iverilog ==13_0",), "a second simulator"),
}
_PYTHON = sysconfig.get_python_version()
# Any release of one minor version loads this environment's packages. The library needs its own Python's
# standard modules, since each build chooses which of them to link in.
_LIBPYTHON = _Recipe(
    "libpython", "", _PYTHON, (f"libpython {_PYTHON}.*", f"python {_PYTHON}.*"), "the benches"
)
_NO_LIBPYTHON = f"{sys.executable} has no shared library, which cocotb needs"


@dataclass(frozen=True)
class Tool:
    """A program that is ready to run. Run it with `env`, whose PATH holds its companions."""

    path: Path
    version: str
    env: Mapping[str, str] = field(repr=False)
    prefix: Path | None = None
    """The folder that Tepin installed it into, or None if it came from PATH."""

    def companion(self, program: str) -> Path | None:
        """Another program of the same installation, such as `make`, `ccache` or `vvp`."""
        found = shutil.which(program, path=self.env.get("PATH"))
        return Path(found) if found else None


@dataclass(frozen=True)
class EmbeddedPython:
    """The library that a simulator loads to run Python, and the variables that show it our modules."""

    library: Path
    env: Mapping[str, str]


@dataclass(frozen=True)
class ToolStatus:
    """One line of `tepin doctor`. `remedy` is empty when the tool was found."""

    name: str
    purpose: str
    found: bool
    source: Literal["PATH", "cache"] | None
    path: Path | None
    version: str | None
    remedy: str


class _Unusable(Exception):
    """Why a tool cannot be used."""


def require(name: str) -> Tool:
    """The tool `verilator`, `yosys` or `icarus`, installed first if no recent enough one is on PATH."""
    if name not in _RECIPES:
        raise InputError(f"the tool must be one of {', '.join(_RECIPES)}, not {name!r}")
    recipe = _RECIPES[name]
    try:
        return _probe(recipe, None)
    except _Unusable as reason:
        why = str(reason)
    prefix = _installed(recipe, why)
    try:
        return _probe(recipe, prefix)
    except _Unusable as reason:
        raise ToolError(f"{prefix} is damaged: {reason}. Delete that folder and try again.") from None


def require_libpython() -> EmbeddedPython:
    """This Python's shared library or, where it is linked statically, as Debian's is, conda-forge's."""
    paths = [os.path.abspath(entry) for entry in sys.path]
    if library := _own_libpython():
        return EmbeddedPython(library, {"PYTHONPATH": os.pathsep.join(paths)})
    prefix = _installed(_LIBPYTHON, _NO_LIBPYTHON)
    if not (library := _fetched_libpython()):
        raise ToolError(f"{prefix} is damaged: libpython is missing. Delete that folder and try again.")
    standard = Path(sysconfig.get_path("stdlib"))
    ours = (path for path in paths if Path(path) not in (standard, standard / "lib-dynload"))
    return EmbeddedPython(library, {"PYTHONHOME": str(prefix), "PYTHONPATH": os.pathsep.join(ours)})


def survey() -> list[ToolStatus]:
    """What `require` and `require_libpython` would find. Installs nothing."""
    return [*(_status(name, recipe) for name, recipe in _RECIPES.items()), _libpython_status()]


@contextmanager
def locked(path: Path, waiting_for: str, progress: Progress = say) -> Iterator[None]:
    """Holds the lock of one entry in the cache. The system releases it if the holder is killed."""
    lock = FileLock(path.with_name(path.name + ".lock"))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=1)
        except Timeout:
            progress(f"waiting for {waiting_for}")
            lock.acquire()
    except OSError as error:
        raise ToolError(
            f"cannot write in {path.parent}: {error.strerror}. Set TEPIN_CACHE to a writable folder."
        ) from error
    try:
        yield
    finally:
        lock.release()


def _status(name: str, recipe: _Recipe) -> ToolStatus:
    prefix = _prefix(recipe)
    remedy = ""
    for place in (None, prefix) if (prefix / _COMPLETE).exists() else (None,):
        try:
            tool = _probe(recipe, place)
        except _Unusable as reason:
            remedy = (
                f"{prefix} is damaged: {reason}. Delete that folder."
                if place
                else _remedy(recipe, str(reason))
            )
        else:
            source: Literal["PATH", "cache"] = "cache" if place else "PATH"
            return ToolStatus(name, recipe.purpose, True, source, tool.path, tool.version, "")
    return ToolStatus(name, recipe.purpose, False, None, None, None, remedy)


def _libpython_status() -> ToolStatus:
    name, purpose, own = _LIBPYTHON.program, _LIBPYTHON.purpose, _own_libpython()
    if library := own or _fetched_libpython():
        return ToolStatus(name, purpose, True, "PATH" if own else "cache", library, _PYTHON, "")
    return ToolStatus(name, purpose, False, None, None, None, _remedy(_LIBPYTHON, _NO_LIBPYTHON))


def _own_libpython() -> Path | None:
    found = os.environ.get("LIBPYTHON_LOC") or find_libpython()
    return Path(found) if found else None


def _fetched_libpython() -> Path | None:
    prefix = _prefix(_LIBPYTHON)
    library = prefix / "lib" / f"libpython{_PYTHON}.so.1.0"
    return library if (prefix / _COMPLETE).exists() and library.exists() else None


def _remedy(recipe: _Recipe, reason: str) -> str:
    return f"{reason}. Tepin installs it from {_CHANNEL} on first use; or {_by_hand(recipe)}."


def _by_hand(recipe: _Recipe) -> str:
    if recipe is _LIBPYTHON:
        return f"install it (Debian: libpython{_PYTHON}), or set LIBPYTHON_LOC to its path"
    return f"put {recipe.program} {recipe.oldest} or later on PATH"


def _prefix(recipe: _Recipe) -> Path:
    pins = hashlib.sha256(" ".join(recipe.packages).encode()).hexdigest()[:8]
    return cache_dir() / "tools" / f"{recipe.program}-{pins}"


def _probe(recipe: _Recipe, prefix: Path | None) -> Tool:
    env = dict(os.environ)
    search = env.get("PATH", os.defpath)
    if prefix:
        _check_not_moved(prefix)
        env["PATH"] = os.pathsep.join((str(prefix / "bin"), search))
        # It would point the installed wrapper at another Verilator's files.
        env.pop("VERILATOR_ROOT", None)
        search = str(prefix / "bin")
    if not (found := shutil.which(recipe.program, path=search)):
        raise _Unusable(f"{recipe.program} is {'missing' if prefix else 'not on PATH'}")
    path = Path(found).absolute()
    if not (match := re.search(r"\d+\.\d+", _ask(path, env, recipe.version_flag))):
        raise _Unusable(f"{path} does not state its version")
    if _numbers(match[0]) < _numbers(recipe.oldest):
        raise _Unusable(f"{path} is version {match[0]}, older than {recipe.oldest}")
    tool = Tool(path, match[0], env, prefix)
    if recipe.program == "verilator":
        for program in (_cxx_compiler(tool), "make"):
            if not tool.companion(program):
                raise _Unusable(f"{path} needs {program}, which is not on PATH")
    return tool


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]


def _check_not_moved(prefix: Path) -> None:
    """An installation names its own folder in many of its files."""
    if (prefix / _HOME).exists():
        home = os.fsdecode((prefix / _HOME).read_bytes())
        if not os.path.isdir(home):
            raise _Unusable(f"it was installed as {home}, and works only under that name")


def _cxx_compiler(verilator: Tool) -> str:
    """The name of the C++ compiler that this Verilator was configured with."""
    root = Path(_ask(verilator.path, verilator.env, "--getenv", "VERILATOR_ROOT").strip())
    try:
        rules = (root / "include" / "verilated.mk").read_text()
    except OSError:
        raise _Unusable(f"{verilator.path} has no verilated.mk") from None
    match = re.search(r"^CXX *\??= *(\S+)", rules, re.MULTILINE)
    return match[1] if match else "c++"


def _ask(path: Path, env: Mapping[str, str], *arguments: str) -> str:
    try:
        return subprocess.run(
            [path, *arguments],
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PROBE_SECONDS,
        ).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _Unusable(f"{path} does not run ({error})") from None


def _installed(recipe: _Recipe, why: str) -> Path:
    """The recipe's folder in the cache, filled first if it must be."""
    prefix = _prefix(recipe)
    if not (prefix / _COMPLETE).exists():
        with locked(prefix, f"another process to install {recipe.program}"):
            if not (prefix / _COMPLETE).exists():
                say(f"{why}. Installing {recipe.packages[0].replace('==', '')} from {_CHANNEL} in {prefix}")
                _install(recipe, prefix)
    return prefix


def _install(recipe: _Recipe, prefix: Path) -> None:
    """Installs in place, as conda packages embed their prefix. The marker, written last, makes it count."""
    downloads = prefix.with_name(prefix.name + ".downloads")
    for abandoned in (prefix, downloads):
        shutil.rmtree(abandoned, ignore_errors=True)
    try:
        _fetch(recipe.packages, prefix, downloads)
        shutil.rmtree(downloads, ignore_errors=True)
        (prefix / _HOME).write_bytes(bytes(prefix))
        (prefix / _COMPLETE).touch()
    except (OSError, _Unusable) as error:
        raise ToolError(
            f"cannot install {recipe.program} from {_CHANNEL}: {str(error).rstrip('.')}. "
            f"Check the network and the free space in {prefix.parent}, or {_by_hand(recipe)}."
        ) from error
    finally:
        if not (prefix / _COMPLETE).exists():
            for unfinished in (prefix, downloads):
                shutil.rmtree(unfinished, ignore_errors=True)


def _fetch(packages: tuple[str, ...], prefix: Path, downloads: Path) -> None:
    script = Path(__file__).with_name("fetch.py")
    arguments = (_CHANNEL, prefix, downloads, _FIRST_BYTE_SECONDS, *packages)
    with subprocess.Popen(
        [sys.executable, "-P", script, *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as child:
        assert child.stdout
        cause = child.stdout.read().strip()
    if child.returncode:
        raise _Unusable(cause or f"the installer ended with status {child.returncode}")
