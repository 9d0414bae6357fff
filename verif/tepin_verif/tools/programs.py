"""Verilator, Yosys and Icarus: a recent one on PATH, or else a pinned one in the cache."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tepin_spec.errors import InputError, ToolError

from .installation import Installation, Unusable
from .status import ToolStatus

_PROBE_SECONDS = 60


@dataclass(frozen=True)
class _Recipe:
    program: str
    version_flag: str
    oldest: str
    packages: tuple[str, ...]
    purpose: str

    @property
    def installation(self) -> Installation:
        return Installation(self.program, self.packages, f"put {self.program} {self.oldest} or later on PATH")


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


def require(name: str) -> Tool:
    """The tool `verilator`, `yosys` or `icarus`, installed first if no recent enough one is on PATH."""
    if name not in _RECIPES:
        raise InputError(f"the tool must be one of {', '.join(_RECIPES)}, not {name!r}")
    recipe = _RECIPES[name]
    try:
        return _probe(recipe, None)
    except Unusable as reason:
        why = str(reason)
    recipe.installation.complete(why)
    try:
        return _probe(recipe, recipe.installation)
    except Unusable as reason:
        raise ToolError(recipe.installation.damage(reason)) from None


def statuses() -> list[ToolStatus]:
    return [_status(name, recipe) for name, recipe in _RECIPES.items()]


def _status(name: str, recipe: _Recipe) -> ToolStatus:
    ours, remedy = recipe.installation, ""
    for place in (None, ours) if ours.is_complete else (None,):
        try:
            tool = _probe(recipe, place)
        except Unusable as reason:
            remedy = ours.damage(reason) if place else ours.remedy(reason)
        else:
            return ToolStatus(
                name, recipe.purpose, True, "cache" if place else "PATH", tool.path, tool.version, ""
            )
    return ToolStatus(name, recipe.purpose, False, None, None, None, remedy)


def _probe(recipe: _Recipe, installation: Installation | None) -> Tool:
    env, prefix = dict(os.environ), None
    search = env.get("PATH", os.defpath)
    if installation:
        installation.check_not_moved()
        prefix = installation.prefix
        env["PATH"] = os.pathsep.join((str(prefix / "bin"), search))
        # It would point the installed wrapper at another Verilator's files.
        env.pop("VERILATOR_ROOT", None)
        search = str(prefix / "bin")
    if not (found := shutil.which(recipe.program, path=search)):
        raise Unusable(f"{recipe.program} is {'missing' if prefix else 'not on PATH'}")
    path = Path(found).absolute()
    if not (match := re.search(r"\d+\.\d+", _ask(path, env, recipe.version_flag))):
        raise Unusable(f"{path} does not state its version")
    if _numbers(match[0]) < _numbers(recipe.oldest):
        raise Unusable(f"{path} is version {match[0]}, older than {recipe.oldest}")
    tool = Tool(path, match[0], env, prefix)
    if recipe.program == "verilator":
        for program in (_cxx_compiler(tool), "make"):
            if not tool.companion(program):
                raise Unusable(f"{path} needs {program}, which is not on PATH")
    return tool


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]


def _cxx_compiler(verilator: Tool) -> str:
    """The name of the C++ compiler that this Verilator was configured with."""
    root = Path(_ask(verilator.path, verilator.env, "--getenv", "VERILATOR_ROOT").strip())
    try:
        rules = (root / "include" / "verilated.mk").read_text()
    except OSError:
        raise Unusable(f"{verilator.path} has no verilated.mk") from None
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
        raise Unusable(f"{path} does not run ({error})") from None
