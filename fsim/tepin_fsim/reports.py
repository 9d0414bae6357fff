"""The words for instructions, slices, accesses and waits."""

import functools
from collections.abc import Sequence
from itertools import groupby

from tepin_spec.isa import INSTRUCTIONS, Collective, Scope

from .collectives import Header
from .state import Core, Touch

_TOUCHES = {
    Touch.READ: "read",
    Touch.WAIT: "read",
    Touch.WRITE: "write",
    Touch.RAISING_FLAG: "flag write",
    Touch.LOWERING_FLAG: "lowering flag write",
}


@functools.cache
def mnemonic(word: int) -> str:
    """Of a legal instruction."""
    return next(each.name for each in INSTRUCTIONS.values() if word & each.mask == each.match)


def _ranges(noun: str, numbers: Sequence[int]) -> str:
    """As "slices 0-3, 7"."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    spans = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"{noun}{'s' if len(numbers) > 1 else ''} {spans}"


def name_slices(*cores: Core) -> str:
    """Slices in order, each by its chip and its index there. A system of one chip needs no chip."""
    size = cores[0].groups * cores[0].group_size
    chips: dict[str, list[int]] = {}
    for chip, members in groupby(cores, lambda core: core.index // size):
        chips.setdefault(_ranges("slice", [core.index % size for core in members]), []).append(chip)
    if cores[0].chips == 1:
        return next(iter(chips))
    return " and ".join(f"{_ranges('chip', numbers)} {slices}" for slices, numbers in chips.items())


def describe_places(places: Sequence[tuple[Core, str]]) -> str:
    """Says each place once, with all the slices that are there."""
    cores: dict[str, list[Core]] = {}
    for core, place in places:
        cores.setdefault(place, []).append(core)
    return "; ".join(
        f"{'each of ' if len(there) > 1 else ''}{name_slices(*there)} {place}"
        for place, there in cores.items()
    )


def describe_collective(header: Header) -> str:
    if header.operation == Collective.HALT:
        return "its chip to halt"
    name = Collective(header.operation).name.lower().replace("_", ".")
    return f"its {Scope(header.scope).name.lower()}'s {name}"


def describe_access(core: Core, touch: Touch, pc: int, word: int) -> str:
    return f"the {_TOUCHES[touch]} by {name_slices(core)} ({mnemonic(word)} at pc {pc:#010x})"
