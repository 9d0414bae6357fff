"""Connects channels by name."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from amaranth import Module
from amaranth.lib import wiring

PACKET_CHANNELS = ("request_tx", "request_rx", "response_tx", "response_rx")


class Nets:
    """Joins each channel of a component and of its parts to the others of the same name."""

    def __init__(self, outer: wiring.Component) -> None:
        self._ends: dict[str, list[Any]] = defaultdict(list)
        for name in outer.signature.members:
            self._ends[name].append(wiring.flipped(getattr(outer, name)))

    def add(
        self, part: wiring.Component, *, prefix: str = "", renamed: Mapping[str, str | None] = {}
    ) -> None:
        """A channel's name takes `prefix`, unless `renamed` gives it another, or None to leave it out."""
        for name in part.signature.members:
            if (net := renamed.get(name, prefix + name)) is not None:
                self._ends[net].append(getattr(part, name))

    def connect(self, m: Module) -> None:
        for net, ends in self._ends.items():
            if len(ends) < 2:
                raise ValueError(f"the channel {net} has only one end")
            wiring.connect(m, *ends)
