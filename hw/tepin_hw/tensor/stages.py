"""What the operand memories share: a beat on its way to the lanes, and its part of a line."""

from amaranth import Module, Signal, Value
from amaranth.lib import data

from ..lib.select import mux_tree
from .elements import WORD_BITS, fields
from .work import LINE_BITS, Mode

LINE_WORDS = LINE_BITS // WORD_BITS
# From a beat's issue to its operands at the lanes. A is read at once and then decoded. B and the scales are
# read a cycle later, which may be the first cycle of their buffer's refill: `Ram` then gives the old word.
OPERAND_LATENCY = 3


class BeatStage:
    """A beat at one point of the pipeline."""

    def __init__(self, valid: Value, beat: data.View) -> None:
        self.valid, self.beat = valid, beat
        self.operation = beat.operation
        self.mode = beat.operation.mode

    @property
    def is_scaled(self) -> Value:
        return self.valid & (self.mode != Mode.BF16)

    def delayed(self, m: Module, name: str) -> "BeatStage":
        valid = Signal(name=f"{name}_valid")
        beat = Signal(self.beat.shape(), reset_less=True, name=name)
        m.d.sync += valid.eq(self.valid)
        with m.If(self.valid):
            m.d.sync += beat.eq(self.beat)
        return BeatStage(valid, beat)


def beat_words(line: Value, first: Value) -> list[Value]:
    """The words from word `first` of a line. A beat of one, two or four words is aligned to its size."""
    words = fields(line, WORD_BITS, LINE_WORDS)
    return [
        mux_tree(first, words),
        mux_tree(first[1:], words[1::2]),
        mux_tree(first[2:], words[2::4]),
        mux_tree(first[2:], words[3::4]),
    ]
