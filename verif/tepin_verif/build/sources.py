"""Lays a design's files out in a folder, and runs a tool on them."""

import errno
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tepin_spec.errors import InputError, ToolError
from tepin_spec.files import NO_ROOM

from ..own_ip.replacement import OWN_FOLDER
from .splice import OWN_LIST

_QUOTED_LINES = 25
_REMINDER_SECONDS = 30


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


def run_tool(
    command: Sequence[str | Path],
    folder: Path,
    env: Mapping[str, str],
    remind: Callable[[], None] = lambda: None,
) -> None:
    """Raises `OSError` if the tool ran out of room, and `ToolError` if it failed otherwise.

    `remind` is called now and then while the tool runs.
    """
    with subprocess.Popen(
        command,
        cwd=folder,
        # What a killed tool leaves then goes with the folder. Untranslated, its errors can be recognised.
        env={**env, "TMPDIR": str(folder.absolute()), "LANGUAGE": "C"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        try:
            output = _output_of(process, remind)
        except BaseException:
            process.kill()
            raise
    if status := process.returncode:
        _check_room(status, output)
        lines = output.splitlines()
        first = next((index for index, line in enumerate(lines) if "error" in line.lower()), 0)
        quoted = "\n".join(lines[first : first + _QUOTED_LINES])
        raise ToolError(f"{Path(command[0]).name} failed with status {status}:\n{quoted}")


def _output_of(process: subprocess.Popen[str], remind: Callable[[], None]) -> str:
    while True:
        try:
            return process.communicate(timeout=_REMINDER_SECONDS)[0]
        except subprocess.TimeoutExpired:
            remind()


def _check_room(status: int, output: str) -> None:
    for number in NO_ROOM:
        if os.strerror(number) in output:
            raise OSError(number, os.strerror(number))
    # A wrapper reports its child's death by the signal's name, or by its number plus 128.
    too_large = signal.SIGXFSZ
    if status in (-too_large, 128 + too_large) or str(signal.strsignal(too_large)) in output:
        raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
