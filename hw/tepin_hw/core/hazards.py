"""Finds the window's entries that an instruction must wait for (TILE-8)."""

from operator import or_
from types import SimpleNamespace
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..lib.select import reduce_tree
from .footprint import FOOTPRINT, OUTLINE, Region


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

        outline = {
            name: [register(getattr(self.footprint, name)[region], f"{name}{region:d}") for region in Region]
            for name in OUTLINE
        }
        writes_scales = register(self.footprint.writes_scales, "writes_scales")
        return SimpleNamespace(**outline, writes_scales=writes_scales)


def _in_gap(inner: Any, inner_region: Region, outer: Any, outer_region: Region) -> Value:
    """Whether the first run of one region lies between the first two runs of the other."""
    return (outer.first_run_ends[outer_region] <= inner.starts[inner_region]) & (
        inner.first_run_ends[inner_region] <= outer.second_run_starts[outer_region]
    )


def _overlap(new: Any, new_region: Region, old: Any, old_region: Region) -> Value:
    """Whether two regions may share a byte.

    With equal strides, a first run in the other's first gap puts every later run in a gap too. That tells
    apart the column strips of one matrix that start on the same row, and needs no division.
    """
    ranges_meet = (new.starts[new_region] < old.ends[old_region]) & (
        old.starts[old_region] < new.ends[new_region]
    )
    interleave = (new.strides[new_region] == old.strides[old_region]) & (
        _in_gap(new, new_region, old, old_region) | _in_gap(old, old_region, new, new_region)
    )
    return Mux(ranges_meet, ~interleave, 0)


def _hazard(new: Any, old: Any) -> Value:
    """Whether either footprint writes a byte that the other touches."""
    clashes = []
    for new_region in Region:
        for old_region in Region:
            overlap = _overlap(new, new_region, old, old_region)
            sides = ((new, new_region), (old, old_region))
            if Region.D in (new_region, old_region):
                clashes.append(overlap)
            elif writers := [side.writes_scales for side, region in sides if region == Region.D_OR_B_SCALES]:
                clashes.append(reduce_tree(or_, writers) & overlap)
    return reduce_tree(or_, clashes)
