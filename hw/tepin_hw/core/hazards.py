"""Finds the window's entries that an instruction must wait for (TILE-8)."""

from operator import or_
from types import SimpleNamespace
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..lib.select import reduce_tree
from .footprint import FOOTPRINT, Region


class HazardTable(wiring.Component):
    """Keeps each entry's footprint, and compares a new one with all of them at once.

    `record` is one-hot, and stores `footprint` for that entry. From the cycle after `probe`, `conflicts` has
    a bit for each `occupied` entry that `footprint` had a hazard with. Nothing is compared at any other time.
    """

    def __init__(self, entries: int) -> None:
        self._entries = entries
        super().__init__(
            {
                "footprint": In(FOOTPRINT),
                "record": In(entries),
                "probe": In(1),
                "occupied": In(entries),
                "conflicts": Out(entries),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        hazards = []
        for entry in range(self._entries):
            kept = self._keep(m, entry)
            hazards.append(Mux(self.occupied[entry], _hazard(self.footprint, kept), 0))
        with m.If(self.probe):
            m.d.sync += self.conflicts.eq(Cat(hazards))
        return m

    def _keep(self, m: Module, entry: int) -> SimpleNamespace:
        """An entry's copy of the footprint."""

        def register(value: Signal, name: str) -> Signal:
            copy = Signal(len(value), name=f"entry{entry}_{name}", reset_less=True)
            with m.If(self.record[entry]):
                m.d.sync += copy.eq(value)
            return copy

        new = self.footprint
        return SimpleNamespace(
            starts=[register(start, f"start{region}") for region, start in enumerate(new.starts)],
            ends=[register(end, f"end{region}") for region, end in enumerate(new.ends)],
            writes_scales=register(new.writes_scales, "writes_scales"),
        )


def _hazard(new: Any, old: Any) -> Value:
    """Whether either footprint writes a byte that the other touches."""
    clashes = []
    for new_region in Region:
        for old_region in Region:
            overlap = (new.starts[new_region] < old.ends[old_region]) & (
                old.starts[old_region] < new.ends[new_region]
            )
            sides = ((new, new_region), (old, old_region))
            if Region.D in (new_region, old_region):
                clashes.append(overlap)
            elif writers := [side.writes_scales for side, region in sides if region == Region.D_OR_B_SCALES]:
                clashes.append(reduce_tree(or_, writers) & overlap)
    return reduce_tree(or_, clashes)
