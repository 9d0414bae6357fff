"""Normalising and rounding, in operations on whole words."""

from amaranth import Cat, Module, Mux, Signal, Value


def leading_zeros(m: Module, value: Value) -> Signal:
    """The zeros above the highest set bit: `len(value)` if there is none. The depth is logarithmic."""
    width = len(value)
    smeared = Signal(width)
    m.d.comb += smeared.eq(value)
    for step in range((width - 1).bit_length()):
        wider = Signal(width, name="smeared")
        m.d.comb += wider.eq(smeared | smeared >> (1 << step))
        smeared = wider

    highest = Signal(width)
    zeros = Signal(range(width + 1))
    masks = [
        sum(1 << position for position in range(width) if (width - 1 - position) >> bit & 1)
        for bit in range(len(zeros))
    ]
    m.d.comb += [
        highest.eq(smeared ^ smeared >> 1),
        zeros.eq(Mux(smeared[0], Cat((highest & mask).any() for mask in masks), width)),
    ]
    return zeros


def shift_left(m: Module, value: Value, distance: Value) -> Signal:
    """`value << distance` at the width of `value`.

    Amaranth widens a shift by its greatest distance. Taking long distances a bit at a time keeps every
    intermediate of a value up to 49 bits within a simulator's 64-bit word.
    """
    shifted = Signal(len(value))
    m.d.comb += shifted.eq(value << distance[:4])
    for bit in range(4, len(distance)):
        further = Signal(len(value), name="shifted")
        m.d.comb += further.eq(Mux(distance[bit], shifted.shift_left(1 << bit)[: len(value)], shifted))
        shifted = further
    return shifted


def shift_right_sticky(m: Module, value: Value, distance: Value) -> Value:
    """`value >> distance`, with bit 0 also set if any set bit was shifted out."""
    width = len(value)
    bits = width.bit_length()
    limited = Mux(distance[bits:].any(), (1 << bits) - 1, distance[:bits])
    room = (1 << bits) - 1
    shifted = Signal(width + room)
    m.d.comb += shifted.eq(value.shift_left(room) >> limited)
    return shifted[room:] | shifted[:room].any()


def rounds_up(value: Value, dropped: int) -> Value:
    """Whether dropping the low `dropped` bits, to nearest with ties to even, adds one to the rest."""
    half = 1 << dropped - 1
    return value[dropped - 1] & (value & (2 * half | half - 1)).any()
