"""The chip: its slices, both networks, the scale-up port and the host registers (spec/ports.md)."""

from amaranth import Module

from tepin_spec.config import ChipConfig

from ..hierarchy import place
from ..host.registers import HostRegisters
from ..interfaces import IP
from ..mesh.mesh import Mesh
from ..network.tree import Network
from ..scaleup.port import ScaleUp
from .nets import PACKET_CHANNELS, Nets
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
        nets.add(place(m, "mesh", Mesh, self.config))
        to_mesh = {channel: f"port_{channel}" for channel in PACKET_CHANNELS}
        nets.add(place(m, "scaleup", ScaleUp, self.config), renamed=to_mesh)
        for index in range(self.config.slices):
            member = place(m, f"slice{index}", Slice, self.config)
            m.d.comb += member.slice.index.eq(index)
            links = {channel: f"{channel}{index}" for channel in ("up", "down", *PACKET_CHANNELS)}
            nets.add(member, prefix=f"slice{index}_", renamed={**links, "system": "system", "slice": None})
        nets.connect(m)
        return m
