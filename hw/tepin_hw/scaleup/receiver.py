"""Gathers frames from the MAC and checks them (spec: ETH-2, ETH-6)."""

from amaranth import Cat, Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tepin_spec.config import ChipConfig
from tepin_spec.ports import channels, packet_fields

from ..hierarchy import place
from ..interfaces import layout, members
from .frame import BEAT_BITS, HEADER, PREFIX, SWAPPED_ETHERTYPE, crc_of, frame_beats
from .sequences import SequenceTable

_ETHERNET_HEADER_BYTES = 14


def incoming(config: ChipConfig) -> data.StructLayout:
    """A packet less its `chip`, which is this one."""
    return layout(tuple(field for field in packet_fields(config) if field[0] != "chip"))


class FrameReceiver(wiring.Component):
    """Reports each frame that the port does not ignore, in the cycle after its last beat.

    Members:
        arrived: there is such a frame, which carries `packet`. The rest mean nothing without it.
        intact: the MAC passed it, and its length and its CRC are right.
        in_sequence: if it is intact, it has the number that comes next from its chip.
        take: counts it as taken.
    """

    def __init__(self, config: ChipConfig) -> None:
        self._beats = frame_beats(config)
        table = channels("scaleup", config)
        verdict = {
            "arrived": Out(1),
            "packet": Out(incoming(config)),
            "intact": Out(1),
            "in_sequence": Out(1),
        }
        super().__init__(members(table["system"], table["mac_rx_t"]) | verdict | {"take": In(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        mac, beats = self.mac_rx_t, self._beats
        header = Signal(HEADER, reset_less=True)
        body = [Signal(BEAT_BITS, name=f"body{at}", reset_less=True) for at in range(beats - 1)]
        beat = Signal(range(beats + 1))  # It stays at `beats` for the rest of a frame that is too long.
        has_ethertype = Signal(reset_less=True)
        is_whole = Signal(reset_less=True)
        ended = Signal()

        m.d.sync += ended.eq(mac.valid & mac.p.last)
        with m.If(mac.valid):
            for at, register in enumerate((header, *body)):
                with m.If(beat == at):
                    m.d.sync += register.eq(mac.p.data)
            with m.If(beat == 0):
                m.d.sync += has_ethertype.eq(mac.p.keep[_ETHERNET_HEADER_BYTES - 1])
            with m.If(mac.p.last):
                m.d.sync += [beat.eq(0), is_whole.eq((beat == beats - 1) & mac.p.keep.all() & ~mac.p.user)]
            with m.Elif(beat != beats):
                m.d.sync += beat.eq(beat + 1)

        # The first beat may come while the frame before is being counted, so the second one looks.
        sequences = place(m, "sequences", SequenceTable)
        is_ours = Cat(
            header.prefix == PREFIX, header.chip == self.system.chip, header.ethertype == SWAPPED_ETHERTYPE
        ).all()
        frame = Signal(beats * BEAT_BITS)
        m.d.comb += [
            sequences.look.eq(beat == 1),
            sequences.chip.eq(header.source_chip),
            sequences.advance.eq(self.take),
            frame.eq(Cat(header, *body)),
            self.arrived.eq(ended & has_ethertype & is_ours & self.system.last.any()),
            self.in_sequence.eq(header.sequence == sequences.count),
        ]
        for name in self.packet.shape().members:
            m.d.comb += self.packet[name].eq(Cat(body) if name == "data" else header[name])
        with m.If(ended):  # A simulator works the CRC out only when it counts.
            m.d.comb += self.intact.eq(is_whole & (crc_of(frame) == header.crc))
        return m
