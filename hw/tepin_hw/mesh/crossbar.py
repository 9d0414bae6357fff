"""What a router and the switch share: each input chooses an output, and each output has a buffer."""

from collections.abc import Mapping
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.hdl import ShapeLike
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ..hierarchy import place
from ..lib.queues import Fifo
from ..lib.select import RoundRobin, mux_tree

# Two packets keep a link at full rate, with no path from its `ready` to the inputs'.
_LINK_DEPTH = 2

Route = Mapping[str, Value | None]
"""A packet takes the first of these outputs whose condition holds. The last one needs none."""


class MeshOutput(wiring.Component):
    """One link's buffer. Its `inputs` take turns (spec: GEN-13), and each is `ready` only while `valid`."""

    inline = True

    def __init__(self, packet: ShapeLike, count: int) -> None:
        self._packet = packet
        self.module_name = f"mesh_output_{count}"
        link = stream.Signature(packet)
        super().__init__({"inputs": In(link).array(count), "output": Out(link)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.buffer = buffer = Fifo(self._packet, _LINK_DEPTH)
        wiring.connect(m, buffer.output, wiring.flipped(self.output))
        asking = Cat(source.valid for source in self.inputs)
        grant, chosen = asking, self.inputs[0].payload
        if len(self.inputs) > 1:
            arbiter = place(m, "arbiter", RoundRobin, len(self.inputs))
            m.d.comb += [arbiter.requests.eq(asking), arbiter.advance.eq(buffer.input.ready)]
            grant, chosen = arbiter.grant, mux_tree(arbiter.index, [source.payload for source in self.inputs])
        m.d.comb += [
            buffer.input.valid.eq(asking.any()),
            buffer.input.payload.eq(chosen),
            Cat(source.ready for source in self.inputs).eq(Mux(buffer.input.ready, grant, 0)),
        ]
        return m


def forward(
    m: Module, inputs: Mapping[str, Any], outputs: Mapping[str, Any], routes: Mapping[str, Route]
) -> None:
    """Sends the packets of each input along its route. Only the turns that `routes` names are built."""
    turns: dict[tuple[str, str], Any] = {}
    for name, link in outputs.items():
        sources = [source for source, route in routes.items() if name in route]
        output = place(m, f"to_{name}", MeshOutput, link.payload.shape(), len(sources))
        wiring.connect(m, output.output, wiring.flipped(link))
        turns |= {(source, name): turn for source, turn in zip(sources, output.inputs, strict=True)}

    for source, route in routes.items():
        link = inputs[source]
        passed = link.valid
        for name, condition in route.items():
            turn = turns[source, name]
            m.d.comb += turn.payload.eq(link.payload)
            if condition is None:
                m.d.comb += turn.valid.eq(passed)
            else:
                takes = Signal(name=f"{source}_takes_{name}")
                m.d.comb += [takes.eq(condition), turn.valid.eq(passed & takes)]
                passed = passed & ~takes
        m.d.comb += link.ready.eq(Cat(turns[source, name].ready for name in route).any())
