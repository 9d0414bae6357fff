"""The general network: for requests and for responses, a grid for each group and a switch over them."""

from amaranth import Module
from amaranth.lib import stream, wiring

from tepin_spec.config import ChipConfig

from ..hierarchy import place
from ..interfaces import IP
from .grid import MeshGrid
from .switch import MeshSwitch


class Mesh(IP):
    """Joins the slices and the scale-up port (spec: GEN-13, GEN-14). Wiring only."""

    def __init__(self, config: ChipConfig) -> None:
        super().__init__("mesh", config)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        for network in ("request", "response"):
            self._add_network(m, network)
        return m

    def _add_network(self, m: Module, network: str) -> None:
        size = self.config.slices_per_group
        switch = place(m, f"{network}_switch", MeshSwitch, self.config)
        m.d.comb += switch.chip.eq(self.system.chip)
        self._attach(m, f"port_{network}_{{}}", switch.inputs[-1], switch.outputs[-1])
        for group in range(self.config.groups):
            grid = place(m, f"{network}_group{group}", MeshGrid, self.config)
            m.d.comb += [grid.chip.eq(self.system.chip), grid.first_slice.eq(group * size)]
            wiring.connect(m, grid.to_switch, switch.inputs[group])
            wiring.connect(m, switch.outputs[group], grid.from_switch)
            for position in range(size):
                name = f"{network}_{{}}{group * size + position}"
                self._attach(m, name, grid.inputs[position], grid.outputs[position])

    def _attach(self, m: Module, name: str, inward: stream.Interface, outward: stream.Interface) -> None:
        """`name` is that of a pair of channels, with a gap for `tx` or `rx`."""
        wiring.connect(m, wiring.flipped(self.port(name.format("tx"))), inward)
        wiring.connect(m, outward, wiring.flipped(self.port(name.format("rx"))))
