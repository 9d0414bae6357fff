"""A group's rectangle of routers, for one of the two networks (spec: GEN-14)."""

from itertools import product

from amaranth import Module
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from tepin_spec.config import ChipConfig
from tepin_spec.ports import packet_fields

from ..hierarchy import place
from ..interfaces import layout
from .router import MeshRouter, Rectangle


class MeshGrid(wiring.Component):
    """Wiring only. `inputs` and `outputs` are the slices' links, and the north-west corner has the switch's.

    `chip` is this chip's number, and `first_slice` that of the group's first slice.
    """

    inline = True

    def __init__(self, config: ChipConfig) -> None:
        self._config = config
        link = stream.Signature(layout(packet_fields(config)))
        super().__init__(
            {
                "chip": In(8),
                "first_slice": In(8),
                "inputs": In(link).array(config.slices_per_group),
                "outputs": Out(link).array(config.slices_per_group),
                "from_switch": In(link),
                "to_switch": Out(link),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        rectangle = Rectangle.of(self._config)
        routers = {
            (row, column): place(m, f"router{row}_{column}", MeshRouter, self._config)
            for row, column in product(range(rectangle.rows), range(rectangle.columns))
        }
        for (row, column), router in routers.items():
            m.d.comb += [
                router.chip.eq(self.chip),
                router.first_slice.eq(self.first_slice),
                router.row.eq(row),
                router.column.eq(column),
            ]
            for side, opposite, at in (
                ("east", "west", (row, column + 1)),
                ("south", "north", (row + 1, column)),
            ):
                if at in routers:
                    wiring.connect(m, router.output(side), routers[at].input(opposite))
                    wiring.connect(m, routers[at].output(opposite), router.input(side))

        # The last row may have routers without a slice.
        for router, incoming, outgoing in zip(routers.values(), self.inputs, self.outputs, strict=False):
            wiring.connect(m, wiring.flipped(incoming), router.input("local"))
            wiring.connect(m, router.output("local"), wiring.flipped(outgoing))
        wiring.connect(m, wiring.flipped(self.from_switch), routers[0, 0].input("north"))
        wiring.connect(m, routers[0, 0].output("north"), wiring.flipped(self.to_switch))
        return m
