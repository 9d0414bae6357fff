"""Choosing one of many, in logarithmic depth."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from amaranth import Cat, Const, Module, Mux, Shape, Signal, Value
from amaranth.hdl import ShapeLike, ValueCastable, ValueLike
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

Item = TypeVar("Item")


def reduce_tree(combine: Callable[[Item, Item], Item], items: Sequence[Item]) -> Item:
    """Combines neighbours, level by level. An odd one out passes up unchanged."""
    while len(items) > 1:
        paired = [combine(left, right) for left, right in zip(items[::2], items[1::2], strict=False)]
        items = [*paired, *items[2 * len(paired) :]]
    return items[0]


def mux_tree(index: ValueLike, choices: Sequence[ValueLike]) -> Any:
    """`choices[index]`, keeping their layout. An index past the end gives one of them."""
    index = Value.cast(index)
    level = [Value.cast(choice) for choice in choices]
    for bit in index[: ceil_log2(len(choices))]:
        paired = [Mux(bit, odd, even) for even, odd in zip(level[::2], level[1::2], strict=False)]
        level = [*paired, *level[2 * len(paired) :]]
    first = choices[0]
    return first.shape()(level[0]) if isinstance(first, ValueCastable) else level[0]


def lowest_set(bits: Value) -> Value:
    """The index of the lowest set bit. With none set, it is the highest index."""
    width = ceil_log2(len(bits))
    leaves = [(bit, Const(index, width)) for index, bit in enumerate(bits)]
    return reduce_tree(lambda low, high: (low[0] | high[0], Mux(low[0], low[1], high[1])), leaves)[1]


def index_of(one_hot: Value) -> Value:
    """The index of the only set bit, or zero."""
    positions = range(len(one_hot))
    masks = [sum(1 << at for at in positions if at >> bit & 1) for bit in range(ceil_log2(len(one_hot)))]
    return Cat((one_hot & mask).any() for mask in masks)


def lookup(m: Module, index: Value, table: Sequence[int], width: int) -> Signal:
    """`table[index]` as logic, or zero past its end: a constant table that needs no initialised memory."""
    entry = Signal(width)
    with m.Switch(index):
        for position, value in enumerate(table):
            with m.Case(position):
                m.d.comb += entry.eq(value)
    return entry


class Selector(wiring.Component):
    """`mux_tree` as a component, so that a crossbar can `place` many and elaborate one."""

    inline = True

    def __init__(self, shape: ShapeLike, count: int) -> None:
        self.module_name = f"selector_{count}x{Shape.cast(shape).width}"
        super().__init__({"index": In(range(count)), "choices": In(shape).array(count), "chosen": Out(shape)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.d.comb += self.chosen.eq(mux_tree(self.index, self.choices))
        return m


class RoundRobin(wiring.Component):
    """Grants one of `requests` in the same cycle, as the one-hot `grant` and its `index`.

    In a cycle with `advance`, the granted requester moves to the back of the line.
    """

    inline = True

    def __init__(self, count: int) -> None:
        self._count = count
        self.module_name = f"round_robin_{count}"
        super().__init__(
            {
                "requests": In(count),
                "advance": In(1, init=1),
                "valid": Out(1),
                "grant": Out(count),
                "index": Out(range(count)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        after_last = Signal(self._count)
        favoured = Signal(self._count)
        candidates = Signal(self._count)
        m.d.comb += [
            favoured.eq(self.requests & after_last),
            candidates.eq(Mux(favoured.any(), favoured, self.requests)),
            self.valid.eq(self.requests.any()),
            self.grant.eq(candidates & -candidates),
            self.index.eq(index_of(self.grant)),
        ]
        with m.If(self.valid & self.advance):
            m.d.sync += after_last.eq(candidates ^ -candidates)
        return m
