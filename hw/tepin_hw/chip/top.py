"""The chip: its slices, both networks, the scale-up port and the host registers (spec/ports.md)."""

from amaranth import Module

from tepin_spec.config import ChipConfig
from tepin_spec.ports import channels

from ..hierarchy import place
from ..host.registers import HostRegisters
from ..interfaces import IP
from ..mesh.mesh import Mesh
from ..network.tree import Network
from ..scaleup.port import ScaleUp
from ..verilog.library import MAX_BITS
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
        nets.add(self._add_mesh(m))
        to_mesh = {channel: f"port_{channel}" for channel in PACKET_CHANNELS}
        nets.add(place(m, "scaleup", ScaleUp, self.config), renamed=to_mesh)
        for index in range(self.config.slices):
            member = place(m, f"slice{index}", Slice, self.config)
            m.d.comb += member.slice.index.eq(index)
            links = {channel: f"{channel}{index}" for channel in ("up", "down", *PACKET_CHANNELS)}
            nets.add(member, prefix=f"slice{index}_", renamed={**links, "system": "system", "slice": None})
        nets.connect(m)
        return m

    def _add_mesh(self, m: Module) -> Mesh:
        """A mesh with more outputs than an instance may have is a plain submodule. It is only wiring."""
        pins = (pin for channel in channels("mesh", self.config).values() for pin in channel.pins())
        if sum(pin.width for pin in pins if pin.output) <= MAX_BITS:
            return place(m, "mesh", Mesh, self.config)
        m.submodules.mesh = mesh = Mesh(self.config)
        return mesh
