"""Converting results to the destination's format, and finding their addresses."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tepin_spec.config import LINE_BYTES, ChipConfig
from tepin_spec.isa import MX_BLOCK, Format

from ..arithmetic import fp32
from ..arithmetic.bits import rounds_up
from ..hierarchy import place
from ..lib.queues import Stage
from ..lib.select import mux_tree
from .beat import blocks_per_beat, ends_group, latch, receipt_layout, starts_group
from .command import COLUMN_BITS, COMMAND, QUANTISERS, is_one_of, lines_per_beat
from .quantiser import ElementQuantiser, mx_formats

_SIZE_LOG2 = {Format.F32: 3, Format.BF16: 2, Format.E4M3: 1, Format.E5M2: 1, Format.E2M1: 0}
"""An element has 4 × 2^this bits."""


def parcel_layout(lanes: int) -> data.StructLayout:
    """Where a beat of encoded results goes.

    It belongs to a span of whole lines at `address`, from the nibble `position` to the byte `end`, and
    `flush` says that the span is complete. `new_scales` marks the blocks whose scale is still to be written.
    """
    span_bytes = LINE_BYTES * lines_per_beat(lanes)
    blocks = blocks_per_beat(lanes)
    return data.StructLayout(
        {
            "address": 32,
            "scale_addresses": data.ArrayLayout(32, blocks),
            "scales": data.ArrayLayout(8, blocks),
            "new_scales": blocks,
            "position": range(2 * span_bytes),
            "end": range(span_bytes + 1),
            "size_log2": 2,
            "flush": 1,
            "ends_command": 1,
            "error": 1,
        }
    )


def _narrowed(word: Value) -> Value:
    """FP32 to BF16 (spec: NUM-4)."""
    return Mux(fp32.is_nan(word), fp32.NAN >> 16, (word[16:] + rounds_up(word, 16))[:16])


class Encoder(wiring.Component):
    """One pipeline stage that joins each beat of `results` with its receipt, its scales and its command.

    While `parcels` is valid, `elements` has each lane's result in its low bits (spec: VU-2, VU-6).
    """

    def __init__(self, config: ChipConfig) -> None:
        self._lanes, self._formats = config.vector_lanes, mx_formats(config)
        super().__init__(
            {
                "commands": In(stream.Signature(COMMAND)),
                "receipts": In(stream.Signature(receipt_layout(self._lanes))),
                "results": In(stream.Signature(32 * self._lanes)),
                "scales": In(stream.Signature(8 * blocks_per_beat(self._lanes))),
                "parcels": Out(stream.Signature(parcel_layout(self._lanes))),
                "elements": Out(32).array(self._lanes),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.stage = stage = Stage(parcel_layout(self._lanes))
        wiring.connect(m, stage.output, wiring.flipped(self.parcels))
        spot = self.receipts.p.place
        quantises = Signal()
        take = Signal()
        m.d.comb += [
            quantises.eq(is_one_of(self.commands.p.op, QUANTISERS)),
            stage.input.valid.eq(self.results.valid & (self.scales.valid | ~quantises)),
            take.eq(stage.input.valid & stage.input.ready),
            self.results.ready.eq(take),
            self.receipts.ready.eq(take),
            self.scales.ready.eq(take & quantises & ends_group(spot, self._lanes, MX_BLOCK)),
            self.commands.ready.eq(take & spot.ends_command),
            stage.input.p.ends_command.eq(spot.ends_command),
            stage.input.p.error.eq(self.receipts.p.error),
        ]
        self._locate_elements(m, take, stage.input.p)
        self._locate_scales(m, take, quantises, stage.input.p)
        self._encode(m, take, quantises)
        return m

    def _locate_elements(self, m: Module, take: Value, parcel: Any) -> None:
        """Applies TILE-2. Spans start at the row's start, so an aligned row is written in whole lines."""
        command, spot = self.commands.p, self.receipts.p.place
        row_offset = Signal(32)
        with m.If(take & spot.ends_row):
            m.d.sync += row_offset.eq(Mux(spot.ends_command, 0, row_offset + command.d_stride))

        within = len(parcel.position)
        size_log2 = Signal(2)
        start = Signal(COLUMN_BITS + 3)
        end = Signal(within + 1)
        m.d.comb += [
            size_log2.eq(mux_tree(command.d_format, [_SIZE_LOG2[form] for form in sorted(_SIZE_LOG2)])),
            start.eq(spot.column << size_log2),
            end.eq(start[:within] + (spot.count << size_log2)),
            parcel.address.eq(command.d_address + row_offset + start[within:].shift_left(within - 1)),
            parcel.position.eq(start),
            parcel.end.eq(end + 1 >> 1),
            parcel.size_log2.eq(size_log2),
            parcel.flush.eq(spot.ends_row | end[-1]),
        ]

    def _locate_scales(self, m: Module, take: Value, quantises: Value, parcel: Any) -> None:
        """Applies TILE-3. A scale goes with its block's first beat, which seldom also ends a span."""
        command, spot = self.commands.p, self.receipts.p.place
        blocks = blocks_per_beat(self._lanes)
        row = Signal(COLUMN_BITS)
        offset = Signal(32, name="scale_offset")
        with m.If(take & quantises):
            with m.If(spot.ends_row):
                m.d.sync += [register.eq(Mux(spot.ends_command, 0, row + 1)) for register in (row, offset)]
            with m.Elif(ends_group(spot, self._lanes, MX_BLOCK)):
                m.d.sync += offset.eq(offset + command.d_scale_stride.shift_left(exact_log2(blocks)))

        present = Cat(spot.count > MX_BLOCK * block for block in range(blocks))
        m.d.comb += [
            parcel.scales.eq(self.scales.payload),
            parcel.new_scales.eq(Mux(quantises & starts_group(spot, MX_BLOCK), present, 0)),
            *(
                address.eq(command.d_scale_address + offset + (command.d_scale_stride if block else 0))
                for block, address in enumerate(parcel.scale_addresses)
            ),
        ]

    def _encode(self, m: Module, take: Value, quantises: Value) -> None:
        form = self.commands.p.d_format
        for lane, element in enumerate(self.elements):
            word = self.results.payload.word_select(lane, 32)
            quantiser = place(m, f"quantiser{lane}", ElementQuantiser, self._formats)
            encoded = Mux(quantises, quantiser.code, Mux(form == Format.BF16, _narrowed(word), word))
            m.d.comb += [
                quantiser.value.eq(word),
                quantiser.scale.eq(self.scales.payload.word_select(lane // MX_BLOCK, 8)),
                quantiser.format.eq(form),
                element.eq(latch(m, take, encoded, f"element{lane}")),
            ]
