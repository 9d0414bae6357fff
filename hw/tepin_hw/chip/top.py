"""The chip: its slices, the collective network and the host registers (spec/ports.md)."""

from amaranth import Module

from tepin_spec.config import ChipConfig

from ..hierarchy import place
from ..host.registers import HostRegisters
from ..interfaces import IP
from ..network.tree import Network
from .nets import Nets
from .slice import Slice


class Top(IP):
    """A slice's channel `x` meets the channel `slice<index>_x` of the host registers or of the chip."""

    def __init__(self, config: ChipConfig) -> None:
        super().__init__("top", config)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        nets = Nets(self)
        nets.add(place(m, "host", HostRegisters, self.config))
        nets.add(place(m, "network", Network, self.config))
        for index in range(self.config.slices):
            member = place(m, f"slice{index}", Slice, self.config)
            m.d.comb += member.slice.index.eq(index)
            links = {"up": f"up{index}", "down": f"down{index}"}
            nets.add(member, prefix=f"slice{index}_", renamed={**links, "slice": None})
        nets.connect(m)
        return m
