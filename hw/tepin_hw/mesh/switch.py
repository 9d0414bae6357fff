"""The crossbar between the groups and the scale-up port (spec: GEN-14)."""

from amaranth import Module, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from tepin_spec.config import ChipConfig
from tepin_spec.ports import packet_fields

from ..interfaces import layout
from .crossbar import Route, forward


class MeshSwitch(wiring.Component):
    """`inputs` and `outputs` have a link for each group, and then one for the scale-up port.

    `chip` is this chip's number. A packet takes a cycle, and never goes back the way it came.
    """

    def __init__(self, config: ChipConfig) -> None:
        self._config = config
        link = stream.Signature(layout(packet_fields(config)))
        ports = config.groups + 1
        super().__init__({"chip": In(8), "inputs": In(link).array(ports), "outputs": Out(link).array(ports)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        names = [*(f"group{group}" for group in range(self._config.groups)), "port"]
        inputs = dict(zip(names, self.inputs, strict=True))
        outputs = dict(zip(names, self.outputs, strict=True))
        forward(m, inputs, outputs, {name: self._route(name, link) for name, link in inputs.items()})
        return m

    def _route(self, source: str, link: stream.Interface) -> Route:
        route: dict[str, Value | None] = {"port": link.p.chip != self.chip}
        for group in range(self._config.groups):
            route[f"group{group}"] = link.p.slice < (group + 1) * self._config.slices_per_group
        del route[source]
        route[next(reversed(route))] = None
        return route
