"""Writes finished tiles to D, and finishes commands."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tepin_spec.config import LINE_BYTES, ChipConfig
from tepin_spec.machine import Cause
from tepin_spec.ports import channels

from ..interfaces import members
from ..lib.queues import fires
from .accumulators import piece_signature
from .work import LINE_OUTPUTS, TILE_BANKS, at_most, piece_outputs, step_layout

_UNANSWERED_BITS = 8


class Drain(wiring.Component):
    """Once a `tile` has `settled`, writes each of its rows from the start, a line's worth at a time.

    It holds the tile until it has read all of it. After a command's last write it waits for every answer,
    and then pulses `done` (PORT-7).
    """

    def __init__(self, config: ChipConfig) -> None:
        self._config = config
        ports = channels("tensor", config)
        super().__init__(
            {
                "tile": In(stream.Signature(step_layout(config))),
                "settled": In(1),
                "accumulators": Out(piece_signature(config)),
                **members(ports["write_req"], ports["write_resp"], ports["done"]),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        tile, port = self.tile.p, self.accumulators
        outputs = piece_outputs(self._config)
        slot_bits = exact_log2(LINE_OUTPUTS // outputs)

        # The piece that the accumulators' memory is showing.
        held = Signal()
        held_piece = Signal.like(port.piece, reset_less=True)
        held_ends_row = Signal(reset_less=True)
        held_ends_tile = Signal(reset_less=True)
        gathers = Signal()

        settled_tiles = Signal(range(TILE_BANKS + 1))
        ends_row = (port.piece + 1).shift_left(exact_log2(outputs)) >= tile.columns
        ends_tile = ends_row & (port.row + 1 == tile.rows)
        m.d.comb += [
            gathers.eq(held & (~self.write_req.valid | self.write_req.ready) & self._may_write(m)),
            port.enable.eq((settled_tiles != 0) & (~held | gathers & ~held_ends_tile)),
            self.tile.ready.eq(gathers & held_ends_tile),
        ]
        m.d.sync += [
            settled_tiles.eq(settled_tiles + self.settled - self.tile.ready),
            held.eq(port.enable | held & ~gathers),
            port.bank.eq(port.bank ^ self.tile.ready),
        ]
        with m.If(port.enable):
            m.d.sync += [
                held_piece.eq(port.piece),
                held_ends_row.eq(ends_row),
                held_ends_tile.eq(ends_tile),
                port.piece.eq(Mux(ends_row, 0, port.piece + 1)),
                port.row.eq(Mux(ends_tile, 0, port.row + ends_row)),
            ]

        row_offset = Signal(32)
        address = Signal(32, reset_less=True)
        size = Signal(range(LINE_BYTES + 1), reset_less=True)
        slots = [Signal.like(port.data, reset_less=True, name=f"slot{n}") for n in range(1 << slot_bits)]
        slot, line_offset = held_piece[:slot_bits], held_piece[slot_bits:].shift_left(exact_log2(LINE_BYTES))
        # With K = 0, `mm` has put nothing in the accumulators (TU-3).
        untouched = (tile.depth == 0) & ~tile.operation.accumulate
        with m.If(self.write_req.ready):
            m.d.sync += self.write_req.valid.eq(0)
        with m.If(gathers):
            m.d.sync += [
                self.write_req.valid.eq(held_ends_row | (slot == len(slots) - 1)),
                address.eq(tile.d_address + row_offset + line_offset),
                size.eq(at_most((tile.columns.shift_left(2) - line_offset).as_unsigned(), LINE_BYTES)),
            ]
            for index, register in enumerate(slots):
                with m.If(slot == index):
                    m.d.sync += register.eq(Mux(untouched, 0, port.data))
            with m.If(held_ends_row):
                m.d.sync += row_offset.eq(Mux(held_ends_tile, 0, row_offset + tile.d_stride))
        m.d.comb += [
            self.write_req.p.address.eq(address),
            self.write_req.p.size.eq(size),
            self.write_req.p.data.eq(Cat(slots)),
        ]
        return m

    def _may_write(self, m: Module) -> Value:
        """Counts the answers and drives `done`. Returns whether another write may be prepared."""
        unanswered = Signal(_UNANSWERED_BITS)
        closing = Signal()
        failed = Signal()
        m.d.comb += [
            self.done.valid.eq(closing & ~self.write_req.valid & (unanswered == 0)),
            self.done.p.cause.eq(Mux(failed, Cause.BUS_ERROR, 0)),
        ]
        m.d.sync += unanswered.eq(unanswered + fires(self.write_req) - self.write_resp.valid)

        ends_command = self.tile.ready & self.tile.p.final
        with m.If(self.done.valid):
            m.d.sync += [closing.eq(0), failed.eq(0)]
        with m.If(ends_command):
            m.d.sync += closing.eq(1)
        with m.If(ends_command & self.tile.p.error | self.write_resp.valid & self.write_resp.p.error):
            m.d.sync += failed.eq(1)
        return ~closing & ~unanswered[-1]
