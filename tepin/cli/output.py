"""How commands speak: results on standard output, progress on standard error."""

import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tepin_spec.files import NO_ROOM

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_STYLES = {"passed": "bold green", "failed": "bold red", "not run": "dim"}
_PIPE_COLUMNS, _FOLDED_COLUMNS, _COLUMN_GAP = 200, 30, 2
_BEGAN = time.monotonic()


class Failed(Exception):
    """A comparison failed, and the command has already said so."""


def plain(text: str) -> str:
    """Escapes control characters, so that a model's text or a name cannot drive the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def say(text: str) -> None:
    print(plain(text))


def progress(message: str) -> None:
    minutes, seconds = divmod(int(time.monotonic() - _BEGAN), 60)
    sys.stderr.write(f"{minutes:2}:{seconds:02} {plain(message)}\n")


@contextmanager
def resumable() -> Iterator[None]:
    """For a job that keeps a journal: tells whoever interrupts it that the work is not lost."""
    try:
        yield
    except KeyboardInterrupt:
        progress("interrupted. Every finished job is kept: run the same command again to resume.")
        raise


def system_failure(error: OSError) -> str:
    """The message for an error of the system that no job explained. Drops any output that is stuck."""
    try:
        sys.stdout.flush()
    except OSError:  # Python would try again as it exits, and complain
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    cause = f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error)
    if error.errno in NO_ROOM:
        return f"{cause}. Free some space for the output, for TEPIN_CACHE and for TMPDIR."
    return cause


def print_json(value: dict[str, Any]) -> None:
    print(json.dumps(value, default=str, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Only the last column folds. A table too wide for the terminal runs on, since a cut number misleads."""
    table = Table(box=None, pad_edge=False)
    for number, title in enumerate(header, 1):
        table.add_column(title, overflow="fold", no_wrap=number < len(header))
    for row in rows:
        table.add_row(*(Text(plain(str(cell)), _STYLES.get(str(cell), "")) for cell in row))
    widths = [max(cell_len(str(cell)) for cell in (column.header, *column.cells)) for column in table.columns]
    console = Console(width=None if sys.stdout.isatty() else _PIPE_COLUMNS)
    least = sum(width + _COLUMN_GAP for width in widths[:-1]) + min(widths[-1], _FOLDED_COLUMNS)
    console.width = max(console.width, least)
    with console.capture() as captured:
        console.print(table)
    for line in captured.get().splitlines():
        print(line.rstrip())


def say_replaced(replaced: Mapping[str, str], tell: Callable[[str], None] = say) -> None:
    for ip, origin in replaced.items():
        tell(f"The {ip} is replaced by {origin}")


def conclude(result: Any, out: Path, summarise: Callable[[Any, Path], None], *, json: bool) -> None:
    """Prints a job's result as JSON or as a summary, and fails the command unless it `passed`."""
    if json:
        print_json(asdict(result))
    else:
        summarise(result, out)
    if not result.passed:
        raise Failed
