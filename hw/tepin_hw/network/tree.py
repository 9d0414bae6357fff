"""The collective network: a node for each group, and a root over them."""

from amaranth import Module
from amaranth.lib import wiring

from tepin_spec.config import ChipConfig

from ..hierarchy import place
from ..interfaces import IP
from .link import WORD_BYTES, join
from .node import NetworkNode


class Network(IP):
    """Joins the slices' links (spec: NET-3 to NET-10). With one group, that group's node is the root."""

    def __init__(self, config: ChipConfig) -> None:
        super().__init__("network", config)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        groups, size = self.config.groups, self.config.slices_per_group
        words = self.config.link_bytes_per_cycle // WORD_BYTES
        nodes = [
            place(m, f"group{group}", NetworkNode, words=words, children=size, span=1, is_root=groups == 1)
            for group in range(groups)
        ]
        for index in range(self.config.slices):
            group, child = divmod(index, size)
            m.d.comb += join(self.port(f"up{index}"), nodes[group].ups[child])
            m.d.comb += join(nodes[group].downs[child], self.port(f"down{index}"))

        if groups > 1:
            root = place(m, "root", NetworkNode, words=words, children=groups, span=size, is_root=True)
            for group, node in enumerate(nodes):
                m.d.comb += node.first_slice.eq(group * size)
                wiring.connect(m, node.parent_up, root.ups[group])
                wiring.connect(m, root.downs[group], node.parent_down)
        return m
