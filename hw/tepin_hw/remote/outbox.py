"""The register through which the unit's packets enter the mesh."""

from amaranth import Module
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tepin_spec.config import ChipConfig
from tepin_spec.ports import packet_fields

from ..interfaces import layout
from ..lib.queues import Stage


def outgoing(config: ChipConfig) -> data.StructLayout:
    """A packet less its source."""
    return layout(tuple(field for field in packet_fields(config) if not field[0].startswith("source_")))


class RemoteOutbox(wiring.Component):
    """Holds a packet, and gives it `chip` and `slice` as its source (spec: GEN-9)."""

    inline = True

    def __init__(self, config: ChipConfig) -> None:
        self._outgoing = outgoing(config)
        super().__init__(
            {
                "chip": In(8),
                "slice": In(8),
                "input": In(stream.Signature(self._outgoing)),
                "output": Out(stream.Signature(layout(packet_fields(config)))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.stage = stage = Stage(self._outgoing)
        wiring.connect(m, wiring.flipped(self.input), stage.input)
        m.d.comb += [
            self.output.valid.eq(stage.output.valid),
            stage.output.ready.eq(self.output.ready),
            *(self.output.p[name].eq(stage.output.p[name]) for name in self._outgoing.members),
            self.output.p.source_chip.eq(self.chip),
            self.output.p.source_slice.eq(self.slice),
        ]
        return m
