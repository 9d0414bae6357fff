"""The partial sums of `vredsum`, and their fold."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..arithmetic.adder import Fp32Adder
from ..hierarchy import place
from ..lib.select import mux_tree
from .beat import Path, beat_signature, carried, latch, stage_valids

PARTIALS = 64


class Summation(wiring.Component):
    """Keeps the 64 partial sums, and folds a row's while the lanes add up the next row (spec: VU-3).

    The lanes add a beat to its `partials`, which `column` selects, and return it on `sums` in a cycle with
    `absorbed`. A fold takes in a value for each lane and cycle, so rows must end 64 / `lanes` cycles apart.
    """

    def __init__(self, lanes: int) -> None:
        self._lanes = lanes
        self._beats = PARTIALS // lanes
        super().__init__(
            {
                "beat": In(beat_signature(lanes)),
                "column": In(range(PARTIALS)),
                "partials": Out(32).array(lanes),
                "sums": In(32).array(lanes),
                "absorbed": Out(1),
                "result_valid": Out(1),
                "result": Out(32),
            }
        )

    @staticmethod
    def latency(lanes: int) -> int:
        """The cycles from a row's last beat to its result."""
        return Fp32Adder.LATENCY * (1 + exact_log2(PARTIALS)) + 1 + PARTIALS // lanes

    def elaborate(self, platform: object) -> Module:
        m = Module()
        complete, partials = self._accumulate(m)
        valid, values = self._unload(m, complete, partials)
        while (half := len(values) // 2) >= 1:
            adders = [
                self._add(m, f"across{half}_{index}", valid, values[index], values[index + half])
                for index in range(half)
            ]
            valid, values = adders[0].result_valid, [adder.result for adder in adders]
        (value,) = values
        for level in range(exact_log2(self._beats)):
            valid, value = self._add_pairs(m, f"along{level}", valid, value)
        m.d.comb += [self.result_valid.eq(valid), self.result.eq(value)]
        return m

    def _accumulate(self, m: Module) -> tuple[Signal, list[Value]]:
        """Returns whether a row has just ended, and its partial sums: +0 where it had no column."""
        within = slice(exact_log2(self._lanes), exact_log2(PARTIALS))
        *loads, absorbed = stage_valids(m, self.beat.valid & (self.beat.path == Path.SUM), Fp32Adder.LATENCY)
        tag = carried(m, loads, Cat(self.beat.place.ends_row, self.beat.place.column[within]), "tag")
        ends_row, group = tag[0], tag[1:]

        complete = Signal()
        touched = Signal(self._beats)
        m.d.comb += self.absorbed.eq(absorbed)
        m.d.sync += [
            complete.eq(absorbed & ends_row),
            touched.eq(Mux(complete, 0, touched) | Mux(absorbed, 1 << group, 0)),
        ]
        partials = [Signal(32, reset_less=True, name=f"partial{index}") for index in range(PARTIALS)]
        with m.If(absorbed):
            for index, partial in enumerate(partials):
                with m.If(group == index // self._lanes):
                    m.d.sync += partial.eq(self.sums[index % self._lanes])
        for lane, output in enumerate(self.partials):
            m.d.comb += output.eq(mux_tree(self.column[within], partials[lane :: self._lanes]))
        return complete, [
            Mux(touched[index // self._lanes], value, 0) for index, value in enumerate(partials)
        ]

    def _unload(self, m: Module, complete: Signal, partials: list[Value]) -> tuple[Value, list[Value]]:
        """Copies the partial sums to a shift register for each lane, which holds a run of neighbours.

        The fold's first levels then pair the lanes. A run leaves in bit-reversed order, so that each of
        the remaining levels pairs a value with the next to arrive.
        """
        remaining = Signal(range(self._beats + 1))
        with m.If(complete):
            m.d.sync += remaining.eq(self._beats)
        with m.Elif(remaining != 0):
            m.d.sync += remaining.eq(remaining - 1)

        order = sorted(range(self._beats), key=lambda index: f"{index:06b}"[::-1])
        heads = []
        for lane in range(self._lanes):
            run = [Signal(32, reset_less=True, name=f"run{lane}_{step}") for step in range(self._beats)]
            with m.If(complete):
                m.d.sync += [run[step].eq(partials[lane * self._beats + at]) for step, at in enumerate(order)]
            with m.Elif(remaining != 0):
                m.d.sync += [run[step].eq(run[step + 1]) for step in range(self._beats - 1)]
            heads.append(run[0])
        return remaining != 0, heads

    def _add_pairs(self, m: Module, name: str, valid: Value, value: Value) -> tuple[Value, Value]:
        """Adds every second value of a sequence to the one before it."""
        second = Signal(name=f"{name}_second")
        with m.If(valid):
            m.d.sync += second.eq(~second)
        adder = self._add(m, name, valid & second, latch(m, valid, value, f"{name}_first"), value)
        return adder.result_valid, adder.result

    def _add(self, m: Module, name: str, valid: Value, a: Value, b: Value) -> Fp32Adder:
        adder = place(m, name, Fp32Adder)
        m.d.comb += [adder.valid.eq(valid), adder.a.eq(a), adder.b.eq(b)]
        return adder
