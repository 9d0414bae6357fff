"""The way that GEN-14 gives a packet through the mesh."""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from tepin_spec.config import ChipConfig

PORT = -1
"""The scale-up port as an end of the mesh. The other ends are the slices, by index."""


class Link(NamedTuple):
    """`way` is a point of the compass, `in` or `out` at an end, or `up` or `down` at the switch."""

    way: str
    group: int
    row: int = 0
    column: int = 0


def ends(config: ChipConfig) -> list[int]:
    return [*range(config.slices), PORT]


def route(config: ChipConfig, sender: int, receiver: int) -> list[Link]:
    first, last = _at(config, "in", sender), _at(config, "out", receiver)
    if first.group == last.group:
        return [first, *_within_a_group(first, last), last]
    links = [first]
    if sender != PORT:
        links += (*_within_a_group(first, up := Link("up", first.group)), up)
    if receiver != PORT:
        links += (down := Link("down", last.group), *_within_a_group(down, last))
    return [*links, last]


def rounds(config: ChipConfig, senders: Iterable[int], receiver: int) -> dict[int, int]:
    """GEN-13: of how many packets at the receiver each sender gets one, if turns are taken at every link."""
    steps = {sender: list(pairwise(route(config, sender, receiver))) for sender in senders}
    rivals = defaultdict(set)
    for before, link in (step for each in steps.values() for step in each):
        rivals[link].add(before)
    return {sender: math.prod(len(rivals[link]) for _, link in each) for sender, each in steps.items()}


def _at(config: ChipConfig, way: str, end: int) -> Link:
    if end == PORT:
        return Link(way, PORT)
    group, position = divmod(end, config.slices_per_group)
    return Link(way, group, *divmod(position, math.ceil(math.sqrt(config.slices_per_group))))


def _within_a_group(start: Link, end: Link) -> list[Link]:
    """Along the row, and then along the column. A link has the place of the router that it leaves."""
    across, step = ("east", 1) if end.column > start.column else ("west", -1)
    links = [Link(across, start.group, start.row, column) for column in range(start.column, end.column, step)]
    along, step = ("south", 1) if end.row > start.row else ("north", -1)
    return links + [Link(along, start.group, row, end.column) for row in range(start.row, end.row, step)]
