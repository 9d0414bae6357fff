"""Renders the spec's tables from this package's data: `python -m tepin_spec.tables FOLDER`."""

import re
import sys
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from . import isa, ports
from .config import LIMITS, PRESETS, ChipConfig
from .files import write_atomically

PAGES = ("encodings.md", "pins.md", "presets.md")
_OPERAND_LETTERS = {
    "rd": "d",
    "rs1": "a",
    "rs2": "b",
    "slot": "t",
    "format": "f",
    "broadcast": "r",
    "stream": "s",
    "scope": "c",
    "uimm": "u",
}
_FIELD_STARTS = (7, 12, 15, 20, 25)


def _pattern(instruction: isa.Instruction) -> str:
    """The word from bit 31 down: fixed bits as digits and operands as letters, spaced as an R-type."""
    letters = [str(instruction.match >> bit & 1) for bit in range(32)]
    for operand in instruction.operands:
        for bit in range(32):
            if operand.mask >> bit & 1:
                letters[bit] = _OPERAND_LETTERS.get(operand.name, "i")
    return "".join(letters[bit] + " " * (bit in _FIELD_STARTS) for bit in reversed(range(32)))


def _channel_rows(ip: str, config: ChipConfig) -> Iterator[ports.Channel]:
    """An IP's channels, with only the first of each numbered family."""
    for channel in ports.channels(ip, config).values():
        numbers = re.findall(r"\d+", channel.name)
        if all(number == "0" for number in numbers):
            yield channel


def render(page: str) -> str:
    templates = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return templates.get_template(f"{page}.j2").render(
        isa=isa,
        pattern=_pattern,
        ips=ports.IPS,
        channel_rows=_channel_rows,
        presets=PRESETS,
        limits=LIMITS,
        keys=[key.name for key in fields(ChipConfig)],
    )


if __name__ == "__main__":
    for name in PAGES:
        write_atomically(Path(sys.argv[1]) / name, render(name))
