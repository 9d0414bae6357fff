"""One router of a group's rectangle (spec: GEN-14)."""

import math
from dataclasses import dataclass

from amaranth import Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from tepin_spec.config import ChipConfig
from tepin_spec.ports import packet_fields

from ..interfaces import layout
from .crossbar import Route, forward

# Where a packet from each side may go on to. One from the switch enters from the north, and may turn east.
_TURNS = {
    "local": ("west", "east", "north", "south"),
    "east": ("west", "north", "south", "local"),
    "west": ("east", "north", "south", "local"),
    "south": ("north", "local"),
    "north": ("east", "south", "local"),
}
_MAY_LEAVE = ("local", "east", "south")


@dataclass(frozen=True)
class Rectangle:
    """The shape of a group's routers."""

    rows: int
    columns: int

    @classmethod
    def of(cls, config: ChipConfig) -> "Rectangle":
        columns = math.isqrt(config.slices_per_group - 1) + 1
        return cls(math.ceil(config.slices_per_group / columns), columns)

    @property
    def sides(self) -> tuple[str, ...]:
        """The sides on which some router has a link."""
        across = ("east", "west") if self.columns > 1 else ()
        return "local", "north", *across, *(("south",) if self.rows > 1 else ())


class MeshRouter(wiring.Component):
    """Passes a packet along its row and then along its column, in a cycle.

    Members:
        chip, first_slice: this chip's number, and that of the group's first slice.
        row, column: where the router stands.
        `<side>_in`, `<side>_out`: the links on each of `Rectangle.sides`.
    """

    def __init__(self, config: ChipConfig) -> None:
        self._size, self._rectangle = config.slices_per_group, Rectangle.of(config)
        link = stream.Signature(layout(packet_fields(config)))
        super().__init__(
            {
                "chip": In(8),
                "first_slice": In(8),
                "row": In(range(self._rectangle.rows)),
                "column": In(range(self._rectangle.columns)),
                **{f"{side}_in": In(link) for side in self._rectangle.sides},
                **{f"{side}_out": Out(link) for side in self._rectangle.sides},
            }
        )

    def input(self, side: str) -> stream.Interface:
        return getattr(self, f"{side}_in")

    def output(self, side: str) -> stream.Interface:
        return getattr(self, f"{side}_out")

    def elaborate(self, platform: object) -> Module:
        m = Module()
        sides = self._rectangle.sides
        inputs = {side: self.input(side) for side in sides}
        outputs = {side: self.output(side) for side in sides}
        forward(m, inputs, outputs, {side: self._route(m, side) for side in sides})
        return m

    def _route(self, m: Module, source: str) -> Route:
        *choices, last = (side for side in _TURNS[source] if side in self._rectangle.sides)
        if source == "west" and self._rectangle.rows == 1:
            choices.remove("north")
        if not choices:
            return {last: None}

        packet = self.input(source).p
        position = Signal(8, name=f"{source}_position")
        m.d.comb += position.eq(packet.slice - self.first_slice)
        places = [divmod(index, self._rectangle.columns) for index in range(self._size)]
        row, column = (_select(table, position) for table in zip(*places, strict=True))
        northward = row < self.row
        if source in _MAY_LEAVE:
            leaves = Signal(name=f"{source}_leaves")
            m.d.comb += leaves.eq((packet.chip != self.chip) | (position >= self._size))
            column = Mux(leaves, 0, column)
            northward = leaves | northward if self._rectangle.rows > 1 else leaves
        conditions = {
            "west": column < self.column,
            "east": column > self.column,
            "north": northward,
            "south": row > self.row,
        }
        return {**{side: conditions[side] for side in choices}, last: None}


def _select(table: tuple[int, ...], index: Value) -> Value:
    """`table[index]`, as an expression that costs nothing where no route needs it."""
    width = max(1, *table).bit_length()
    packed = sum(entry << at * width for at, entry in enumerate(table))
    index_bits = ceil_log2(len(table))
    return Const(packed, width << index_bits).word_select(index[:index_bits], width)
