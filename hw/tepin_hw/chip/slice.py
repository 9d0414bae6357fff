"""One slice: a core, its units and its L1 (spec/ports.md)."""

from collections.abc import Callable

from amaranth import Module, Signal

from tepin_spec.config import ChipConfig

from ..core.core import Core
from ..hierarchy import place, place_on_clock
from ..interfaces import IP
from ..lib.gating import ClockGate
from ..memory.l1 import L1
from ..network.endpoint import Endpoint
from ..remote.unit import Remote
from ..tensor.unit import TensorUnit
from ..vector.unit import VectorUnit
from .nets import PACKET_CHANNELS, Nets


class Slice(IP):
    """A unit's channel `x` meets `<unit>_x` of the core or the L1. Other names match as they are."""

    def __init__(self, config: ChipConfig) -> None:
        super().__init__("slice", config)
        # HOST-7: the last units are fused off at reset.
        self.spares = tuple(f"tensor{n}" for n in range(config.tensor_units, config.built_tensor_units))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self.config
        nets = Nets(self)
        nets.add(place(m, "core", Core, config))
        nets.add(place(m, "l1", L1, config))
        for number in range(config.built_tensor_units):
            self._add_unit(m, nets, f"tensor{number}", TensorUnit)
        self._add_unit(m, nets, "vector", VectorUnit)
        self._add_unit(m, nets, "endpoint", Endpoint)
        outer = {channel: channel for channel in ("slice", "system", *PACKET_CHANNELS)}
        nets.add(place(m, "remote", Remote, config), prefix="remote_", renamed=outer)
        nets.connect(m)
        return m

    def _add_unit(self, m: Module, nets: Nets, name: str, kind: Callable[[ChipConfig], IP]) -> None:
        """PORT-12: each unit's clock comes through a gate of its own."""
        gate = place(m, f"{name}_gate", ClockGate)
        clock = Signal(name=f"{name}_clk")
        unit = place_on_clock(m, name, clock, kind, self.config)
        m.d.comb += [gate.enable.eq(unit.gate.enable), clock.eq(gate.gated_clk)]
        outer = {channel: channel for channel in ("slice", "up", "down")}
        nets.add(unit, prefix=f"{name}_", renamed={**outer, "gate": None})
