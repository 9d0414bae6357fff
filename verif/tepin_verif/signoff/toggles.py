"""Reads Verilator's toggle counts, and merges them by module, signal and bit."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tepin_spec.errors import ToolError

_POINT = re.compile(
    r"\x01page\x02v_toggle/(?P<module>[^\x01]+)"
    r"\x01o\x02(?P<signal>[^\x01]+?)(?:\[(?P<bit>\d+)\])?:(?P<edge>0->1|1->0)[\x01'].* (?P<count>\d+)$"
)
_MANGLED = re.compile(r"__0([0-9a-fA-F]{2})")


@dataclass
class Signal:
    """Masks of the bits that exist, that rose and that fell, in any instance of the module."""

    bits: int = 0
    rose: int = 0
    fell: int = 0

    @property
    def toggled(self) -> int:
        return self.rose & self.fell


Toggles = dict[str, Signal]
"""By `module:signal`."""


def read_toggles(path: Path) -> Toggles:
    signals: Toggles = {}
    with path.open(errors="replace") as file:
        for line in (line for line in file if "\x02v_toggle/" in line):
            if not (point := _POINT.search(line)):
                raise ToolError(
                    "this Verilator does not count a bit's rises and falls apart. "
                    "Use a newer one, or leave toggle coverage out with --no-toggles."
                )
            signal = signals.setdefault(f"{point['module']}:{point['signal']}", Signal())
            bit = 1 << int(point["bit"] or 0)
            signal.bits |= bit
            if int(point["count"]) and point["edge"] == "0->1":
                signal.rose |= bit
            elif int(point["count"]):
                signal.fell |= bit
    return {_MANGLED.sub(lambda code: chr(int(code[1], 16)), name): each for name, each in signals.items()}


def merged(runs: Iterable[Toggles]) -> Toggles:
    total: Toggles = {}
    for run in runs:
        for name, signal in run.items():
            into = total.setdefault(name, Signal())
            into.bits |= signal.bits
            into.rose |= signal.rose
            into.fell |= signal.fell
    return total


def to_data(signals: Toggles) -> dict[str, str]:
    return {name: f"{each.bits:x} {each.rose:x} {each.fell:x}" for name, each in signals.items()}


def from_data(data: Mapping[str, str]) -> Toggles:
    return {name: Signal(*(int(mask, 16) for mask in masks.split())) for name, masks in data.items()}
