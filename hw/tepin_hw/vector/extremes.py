"""The largest value of a row, for `vredmax` and `vargmax`, or of a block, for its scale."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from tepin_spec.isa import MX_BLOCK, Format, VectorOp

from ..arithmetic import fp32
from .beat import Path, beat_signature, blocks_per_beat, ends_group, latch, stage_valids, starts_group
from .command import COLUMN_BITS, QUANTISERS, is_one_of
from .quantiser import block_scale

_SIGN = 1 << 31
_NAN_KEY = (1 << 32) - 1
# A group is the run of beats that has one winner: a row, or a block.
_TAG = data.StructLayout(
    {"column": COLUMN_BITS, "op": 7, "format": 3, "starts_group": 1, "ends_group": 1, "quantises": 1}
)

Candidate = tuple[Value, Value]
"""A key, which orders values as an unsigned integer, and the lane that it came from."""


class Extremes(wiring.Component):
    """Holds a tournament across the lanes, and then along the beats (spec: VU-4, VU-5, NUM-8).

    Of equal values the first wins. `result` comes `latency` cycles after a row's last beat. `scales` has a
    byte for each block of a beat, and comes no later than that after the block's last.
    """

    def __init__(self, lanes: int, formats: tuple[Format, ...]) -> None:
        self._lanes, self._formats = lanes, formats
        super().__init__(
            {
                "beat": In(beat_signature(lanes)),
                "result_valid": Out(1),
                "result": Out(32),
                "scales_valid": Out(1),
                "scales": Out(8 * blocks_per_beat(lanes)),
            }
        )

    @staticmethod
    def latency(lanes: int) -> int:
        """The cycles from a row's last beat to its result."""
        return exact_log2(lanes) + 2

    def elaborate(self, platform: object) -> Module:
        m = Module()
        tag = self._tag(m)
        entering = self.beat.valid & ((self.beat.path == Path.EXTREME) | tag.quantises)
        load_keys, *rounds, load_best, finished = stage_valids(m, entering, self.latency(self._lanes))

        candidates: list[Candidate] = [
            (latch(m, load_keys, self._key(lane, tag), f"key{lane}"), Const(lane, range(self._lanes)))
            for lane in range(self._lanes)
        ]
        tag = latch(m, load_keys, tag, "key_tag")
        for number, load in enumerate(rounds):
            if len(candidates) == self._lanes // MX_BLOCK:
                self._give_scales(m, load, tag, [key for key, _ in candidates])
            pairs = enumerate(zip(candidates[::2], candidates[1::2], strict=True))
            candidates = [self._match(m, load, *pair, f"round{number}_{index}") for index, pair in pairs]
            tag = latch(m, load, tag, f"round{number}_tag")

        ((key, lane),) = candidates
        best = Signal(32, reset_less=True)
        best_column = Signal(COLUMN_BITS, reset_less=True)
        with m.If(load_best):
            with m.If(tag.starts_group | (key > best)):
                m.d.sync += [best.eq(key), best_column.eq(tag.column | lane)]
        tag = latch(m, load_best, tag, "best_tag")

        if blocks_per_beat(self._lanes) == 1:
            self._give_scales(m, finished, tag, [best])
        largest = Mux(best == _NAN_KEY, fp32.NAN, Mux(best[31], best ^ _SIGN, ~best))
        m.d.comb += [
            self.result_valid.eq(finished & tag.ends_group & ~tag.quantises),
            self.result.eq(Mux(tag.op == VectorOp.VARGMAX, best_column, largest)),
        ]
        return m

    def _tag(self, m: Module) -> Any:
        place = self.beat.place
        quantises = is_one_of(self.beat.op, QUANTISERS)
        tag = Signal(_TAG)
        m.d.comb += [
            tag.column.eq(place.column),
            tag.op.eq(self.beat.op),
            tag.format.eq(self.beat.format),
            tag.starts_group.eq(Mux(quantises, starts_group(place, MX_BLOCK), place.column == 0)),
            tag.ends_group.eq(Mux(quantises, ends_group(place, self._lanes, MX_BLOCK), place.ends_row)),
            tag.quantises.eq(quantises),
        ]
        return tag

    def _key(self, lane: int, tag: Any) -> Value:
        """A magnitude for a scale. Otherwise NaN ranks highest, and a lane past the row's end lowest."""
        value = self.beat.a[lane]
        rank = Mux(fp32.is_nan(value), _NAN_KEY, Mux(value[31], ~value, value | _SIGN))
        return Mux(tag.quantises, fp32.absolute(value), Mux(lane < self.beat.place.count, rank, 0))

    def _match(self, m: Module, load: Value, first: Candidate, second: Candidate, name: str) -> Candidate:
        winner = latch(m, load, Mux(second[0] > first[0], Cat(second), Cat(first)), name)
        return winner[:32], winner[32:]

    def _give_scales(self, m: Module, valid: Value, tag: Any, magnitudes: list[Value]) -> None:
        ceiling = tag.op == VectorOp.VQUANT_CEIL
        m.d.comb += [
            self.scales_valid.eq(valid & tag.ends_group & tag.quantises),
            self.scales.eq(Cat(block_scale(a, tag.format, ceiling, self._formats) for a in magnitudes)),
        ]
