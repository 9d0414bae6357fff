"""Reduces failing programs to a few of their pieces, by delta debugging in the running simulator."""

import re
import struct
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from pathlib import Path

from tepin_spec.files import write_atomically

from ..settings import Settings
from ..stimulus.assembly import Piece, Program
from . import base

MAX_TRIES = 120
MAX_CYCLES = 300_000
_KIND_LENGTH = 100
_BYTES_IN_A_LINE = 16

Attempt = Callable[[Sequence[Program]], Awaitable[None]]


async def run_or_shrink(
    context: base.Context, programs: Sequence[Program], attempt: Attempt, reset: Callable[[], Awaitable[None]]
) -> None:
    """Makes an attempt with a program for each slice. If it fails, the failure names a smaller one's files.

    The bench option `shrink` turns this off.
    """
    wires, keys = context.wires, keys_of(programs)
    if not keys or not context.options.get("shrink", True):
        return await attempt(programs)
    wires.recoverable = True
    try:
        await attempt(programs)
    except AssertionError as failure:
        kind, deadline, tries = kind_of(failure), wires.cycle + MAX_CYCLES, 0

        async def fails(kept: Sequence[Hashable]) -> bool | None:
            nonlocal tries
            if tries == MAX_TRIES or wires.cycle > deadline:
                return None
            tries += 1
            try:
                # A failure leaves the inputs as they were, and the IP must not see a pulse twice.
                wires.dut.rst.value = 1
                await reset()
                await attempt(with_only(programs, kept))
            except Exception as error:
                return kind_of(error) == kind
            return False

        kept = await minimise(keys, fails)
        files = _write(context, with_only(programs, kept), str(failure))
        summary = (
            f"{tries} tries shrank the program from {len(keys)} steps to {len(kept)}: {', '.join(files)}"
        )
        raise type(failure)(f"{failure}\n{summary}") from failure
    finally:
        wires.recoverable = False


def kind_of(failure: Exception) -> tuple[type, str]:
    """What two failures share if they are of one kind: all but their numbers."""
    return type(failure), re.sub(r"\b(0x[0-9a-f]+|[0-9a-f]{2}|\d+)\b", "#", str(failure))[:_KIND_LENGTH]


async def minimise(
    items: Sequence[Hashable], fails: Callable[[Sequence[Hashable]], Awaitable[bool | None]]
) -> list[Hashable]:
    """Drops ever shorter runs of `items` while the rest `fails`, until no item can go or it answers None."""
    kept, size = list(items), len(items)
    while kept:
        size, before = -(-size // 2), len(kept)
        # From the end, since nothing after the fault is needed.
        for end in range(len(kept), 0, -size):
            rest = kept[: max(0, end - size)] + kept[end:]
            if (failed := await fails(rest)) is None:
                return kept
            if failed:
                kept = rest
        if size == 1 and len(kept) == before:
            break
        size = min(size, len(kept))
    return kept


def assembly_text(program: Program, heading: str) -> str:
    """A source file for `tepin exec`."""
    from tepin_compiler.assembly import disassemble

    (start, code), *image = program.image
    lines = [*(f"# {line}" for line in heading.splitlines()), f"        .org {start:#x}", "_start:"]
    for index, (word,) in enumerate(struct.iter_unpack("<I", code)):
        lines.append(f"        {disassemble(word, start + 4 * index):40} # {start + 4 * index:#x}")
    lines += ["", "        .data", *_data_lines(image)]
    lines.append(f"_end = {max(address + size for address, size in program.extent):#x}")
    return "\n".join(lines) + "\n"


def _data_lines(image: Sequence[tuple[int, bytes]]) -> Iterator[str]:
    data = {address + offset: byte for address, run in image for offset, byte in enumerate(run)}
    for address in sorted(data):
        if address - 1 not in data:
            yield f"        .org {address:#x}"
            row = []
        row.append(f"{data[address]:#04x}")
        if len(row) == _BYTES_IN_A_LINE or address + 1 not in data:
            yield f"        .byte {', '.join(row)}"
            row = []


def _key(piece: Piece) -> Hashable:
    return piece if piece.meeting is None else piece.meeting


def keys_of(programs: Sequence[Program]) -> list[Hashable]:
    return list(dict.fromkeys(_key(piece) for each in programs for piece in each.pieces if not piece.fixed))


def with_only(programs: Sequence[Program], kept: Sequence[Hashable]) -> list[Program]:
    keys = set(kept)
    return [
        program.with_only(piece for piece in program.pieces if piece.fixed or _key(piece) in keys)
        for program in programs
    ]


def _write(context: base.Context, programs: Sequence[Program], failure: str) -> list[str]:
    """Writes the program of each slice that has steps left, beside the log."""
    settings = Settings.from_environment()
    folder, files = Path(settings.tally).parent.parent, []
    left = [(index, each) for index, each in enumerate(programs) if keys_of([each])] or [(0, programs[0])]
    for index, program in left:
        suffix = f"-slice{index}" if len(programs) > 1 else ""
        path = folder / f"{context.ip}-{context.test}-seed{settings.seed}{suffix}.s"
        usage = f"tepin exec {path.name} --backend rtl --against fsim-rtl --argument {programs[0].argument}"
        write_atomically(
            path, assembly_text(program, f"Shrunk from: {failure}\nWith the same --config: {usage}")
        )
        files.append(str(path))
    return files
