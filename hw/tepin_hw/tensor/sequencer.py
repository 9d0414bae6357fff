"""Issues the beats of each loaded step."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tepin_spec.config import ChipConfig

from ..lib.queues import fires
from .accumulators import UPDATE_INTERVAL
from .elements import BF16_PRODUCTS, FP4_PRODUCTS, FP8_PRODUCTS, MIXED_PRODUCTS
from .work import MAX_DEPTH, Mode, beat_layout, by_mode, groups, step_layout, update_layout


class Sequencer(wiring.Component):
    """Walks passes, then rows, then groups, over only those that exist (TU-7).

    It holds `step` until its last beat, and then offers a tile's last step as `tile`. `tile.ready` means
    that a bank of accumulators is free, and no beat is issued without one. `update` goes with `beat`.
    """

    def __init__(self, config: ChipConfig) -> None:
        self._config = config
        super().__init__(
            {
                "step": In(stream.Signature(step_layout(config))),
                "tile": Out(stream.Signature(step_layout(config))),
                "beat": Out(stream.Signature(beat_layout(config), always_ready=True)),
                "update": Out(update_layout(config)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        step, beat = self.step.p, self.beat.p
        mode = step.operation.mode
        start = Signal(range(MAX_DEPTH))
        row = Signal(range(self._config.tile_rows))
        group = Signal(range(groups(self._config)))
        second_half = Signal()
        buffer = Signal()
        bank = Signal()
        # A pass never stalls, so spacing the starts of passes spaces each accumulator's updates.
        rest = Signal(range(UPDATE_INTERVAL))
        in_pass = Signal()

        issues = Signal()
        empty = Signal()
        gives_addend = Signal()
        ends_row = Signal()
        ends_pass = Signal()
        ends_step = Signal()
        following = Signal(range(MAX_DEPTH + 1))
        addend = by_mode(
            mode, bf16=BF16_PRODUCTS, fp8=2 * FP8_PRODUCTS, mixed=MIXED_PRODUCTS, fp4=FP4_PRODUCTS
        )
        m.d.comb += [
            issues.eq(self.step.valid & self.tile.ready & (in_pass | (rest == 0))),
            empty.eq(step.depth == 0),
            gives_addend.eq(second_half | (mode != Mode.FP8)),
            ends_row.eq(
                gives_addend & ((group + 1).shift_left(exact_log2(self._config.tensor_lanes)) >= step.columns)
            ),
            ends_pass.eq(empty | ends_row & (row + 1 == step.rows)),
            following.eq(start + addend),
            ends_step.eq(ends_pass & (following >= step.depth)),
            self.step.ready.eq(issues & ends_step),
            self.tile.valid.eq(fires(self.step) & step.last),
            self.tile.p.eq(step),
            self.beat.valid.eq(issues & ~empty),
            beat.position.eq(start | Mux(second_half, FP8_PRODUCTS, 0)),
            beat.left.eq(step.depth - start),
            beat.row.eq(row),
            beat.group.eq(group),
            beat.buffer.eq(buffer),
            beat.operation.eq(step.operation),
            self.update.index.eq(Cat(group, row)),
            self.update.bank.eq(bank),
            self.update.valid.eq(self.beat.valid & gives_addend),
            self.update.fresh.eq(step.first & ~step.operation.accumulate & (start == 0)),
            self.update.closes.eq(self.tile.valid),
        ]

        with m.If(issues & ~in_pass):
            m.d.sync += rest.eq(UPDATE_INTERVAL - 1)
        with m.Elif(rest != 0):
            m.d.sync += rest.eq(rest - 1)
        with m.If(issues):
            m.d.sync += [in_pass.eq(~ends_pass), second_half.eq(~gives_addend & ~empty)]
            with m.If(ends_step):
                m.d.sync += [
                    start.eq(0),
                    row.eq(0),
                    group.eq(0),
                    buffer.eq(~buffer),
                    bank.eq(bank ^ step.last),
                ]
            with m.Elif(ends_pass):
                m.d.sync += [start.eq(following), row.eq(0), group.eq(0)]
            with m.Elif(ends_row):
                m.d.sync += [row.eq(row + 1), group.eq(0)]
            with m.Elif(gives_addend):
                m.d.sync += group.eq(group + 1)
        return m
