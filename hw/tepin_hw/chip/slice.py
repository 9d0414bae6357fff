"""One slice: a core, its units and its L1 (spec/ports.md)."""

from amaranth import Module

from tepin_spec.config import ChipConfig

from ..core.core import Core
from ..hierarchy import place
from ..interfaces import IP
from ..memory.l1 import L1
from ..network.endpoint import Endpoint
from ..tensor.unit import TensorUnit
from ..vector.unit import VectorUnit
from .nets import Nets


class Slice(IP):
    """A unit's channel `x` meets `<unit>_x` of the core or the L1. Other names match as they are."""

    def __init__(self, config: ChipConfig) -> None:
        super().__init__("slice", config)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self.config
        nets = Nets(self)
        nets.add(place(m, "core", Core, config))
        nets.add(place(m, "l1", L1, config))
        for number in range(config.built_tensor_units):
            nets.add(place(m, f"tensor{number}", TensorUnit, config), prefix=f"tensor{number}_")
        nets.add(place(m, "vector", VectorUnit, config), prefix="vector_")
        endpoint = place(m, "endpoint", Endpoint, config)
        nets.add(endpoint, prefix="endpoint_", renamed={name: name for name in ("slice", "up", "down")})
        nets.connect(m)
        return m
