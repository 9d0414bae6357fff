"""Which expression of the generator's source made each of Amaranth's nodes.

Amaranth records a line. That cannot tell two operators on a line apart, nor the callers of a shared helper.
"""

import linecache
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from types import CodeType, FrameType

from amaranth import tracer

_PACKAGE = Path(__file__).parents[1]
_INSIDE, _OWN = f"{_PACKAGE}/", f"{Path(__file__).parent}/"


@dataclass(frozen=True)
class Expression:
    """A piece of source text. `file` is relative to the repository."""

    file: str
    line: int
    column: int
    function: str
    text: str


class Origin(tuple[str, int]):
    """A location as Amaranth keeps it, with the calls that led there from `elaborate`, innermost first."""

    calls: tuple[Expression, ...]


def calls_of(location: object) -> tuple[Expression, ...]:
    """Empty for a node that was made before the tracing began."""
    return location.calls if isinstance(location, Origin) else ()


@contextmanager
def traced() -> Iterator[None]:
    """Gives every node that is made meanwhile an `Origin`."""
    usual, tracer.get_src_loc = tracer.get_src_loc, _origin
    try:
        yield
    finally:
        tracer.get_src_loc = usual


def _origin(src_loc_at: int = 0) -> Origin:
    named = sys._getframe(2 + src_loc_at)
    origin = Origin((named.f_code.co_filename, named.f_lineno))
    calls: list[Expression] = []
    frame: FrameType | None = sys._getframe(1)
    while frame and not frame.f_code.co_filename.startswith(_OWN):
        if frame.f_code.co_filename.startswith(_INSIDE):
            calls.append(_expression(frame.f_code.co_filename, frame.f_code, frame.f_lasti))
            if frame.f_code.co_name == "elaborate":
                break
        frame = frame.f_back
    origin.calls = tuple(dict.fromkeys(calls))
    return origin


@cache
def _expression(file: str, code: CodeType, offset: int) -> Expression:
    first, last, start, stop = next(islice(code.co_positions(), offset // 2, None))
    first = first or code.co_firstlineno
    # Columns count bytes.
    lines = [linecache.getline(file, number).encode() for number in range(first, (last or first) + 1)]
    lines[-1] = lines[-1][:stop]
    lines[0] = lines[0][start:]
    if lines[0].startswith((b"with ", b"for ")):
        del lines[1:]
    text = " ".join(b" ".join(lines).decode(errors="replace").split())
    relative = Path("hw", _PACKAGE.name, Path(file).relative_to(_PACKAGE)).as_posix()
    return Expression(relative, first, start or 0, code.co_qualname, text)
