"""Lays a design's files out in a folder, and runs a tool on them."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from tepin_spec.errors import InputError, ToolError

from ..own_ip.replacement import OWN_FOLDER
from .splice import OWN_LIST

_QUOTED_LINES = 25


def write_sources(files: Mapping[str, str], folder: Path) -> None:
    for name, text in files.items():
        parts = Path(name).parts
        if name.startswith(("-", "+", ".")) or ".." in parts or (len(parts) > 1 and parts[0] != OWN_FOLDER):
            raise InputError(f"a source's name must be a plain file name, not {name!r}")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def inputs_of(files: Mapping[str, str], *suffixes: str) -> list[str]:
    """A compiler's arguments. Users' files come last, so that their directives reach no generated file."""
    names = [
        name for suffix in suffixes for name in sorted(files) if name.endswith(suffix) and "/" not in name
    ]
    return [*names, *files.get(OWN_LIST, "").split()]


def run_tool(command: Sequence[str | Path], folder: Path, env: Mapping[str, str]) -> None:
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
