"""Turns packets into frames (spec: ETH-2, ETH-3)."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In

from tepin_spec.config import ChipConfig
from tepin_spec.ports import channels

from ..hierarchy import place
from ..interfaces import members
from ..lib.queues import fires, following
from ..lib.select import RoundRobin, mux_tree
from .frame import BEAT_BITS, CRC_BITS, SEQUENCE_BITS, crc_of, frame_beats, frame_of
from .sequences import SequenceTable


class FrameSender(wiring.Component):
    """Requests and responses take turns, but a request goes only while the window `has_place` (ETH-4).

    A packet waits a cycle for its sequence number while the frame before it goes out, so beats have no gap.
    """

    def __init__(self, config: ChipConfig) -> None:
        self._beats = frame_beats(config)
        table = channels("scaleup", config)
        ends = members(table["request_rx"], table["response_rx"], table["mac_tx_t"])
        super().__init__(ends | {"has_place": In(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        sequences = place(m, "sequences", SequenceTable)
        waiting = Signal(self.request_rx.p.shape(), reset_less=True)
        is_waiting = Signal()
        self._take(m, sequences, waiting, is_waiting)
        self._send(m, sequences, waiting, is_waiting)
        return m

    def _take(self, m: Module, sequences: SequenceTable, waiting: Signal, is_waiting: Signal) -> None:
        request, response = self.request_rx, self.response_rx
        arbiter = place(m, "arbiter", RoundRobin, 2)
        chosen = mux_tree(arbiter.index, [request.payload, response.payload])
        m.d.comb += [
            arbiter.requests.eq(Mux(is_waiting, 0, Cat(request.valid & self.has_place, response.valid))),
            Cat(request.ready, response.ready).eq(arbiter.grant),
            sequences.look.eq(arbiter.valid),
            sequences.chip.eq(chosen.chip),
        ]
        with m.If(arbiter.valid):
            m.d.sync += [is_waiting.eq(1), waiting.eq(chosen)]

    def _send(self, m: Module, sequences: SequenceTable, waiting: Signal, is_waiting: Signal) -> None:
        mac, beats = self.mac_tx_t, self._beats
        packet = Signal.like(waiting, name="packet", reset_less=True)
        sequence = Signal(SEQUENCE_BITS, name="sequence_number", reset_less=True)
        crc = Signal(CRC_BITS, reset_less=True)
        beat = Signal(range(beats))
        unsealed = Signal(beats * BEAT_BITS)
        frame = frame_of(packet, sequence, crc, beats)
        m.d.comb += [
            unsealed.eq(frame_of(waiting, sequences.count, 0, beats)),
            sequences.advance.eq(is_waiting & (~mac.valid | mac.ready & mac.p.last)),
            mac.p.data.eq(mux_tree(beat, [frame.word_select(at, BEAT_BITS) for at in range(beats)])),
            mac.p.keep.eq(-1),
            mac.p.last.eq(beat == beats - 1),
        ]
        with m.If(fires(mac)):
            m.d.sync += [beat.eq(following(beat, beats)), mac.valid.eq(beat != beats - 1)]
        with m.If(sequences.advance):
            m.d.sync += [
                is_waiting.eq(0),
                mac.valid.eq(1),
                packet.eq(waiting),
                sequence.eq(sequences.count),
                crc.eq(crc_of(unsealed)),
            ]
