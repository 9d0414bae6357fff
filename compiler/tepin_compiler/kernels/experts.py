"""Kernels of a mixture of experts: the choice, and the step's rows in groups by expert."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from .. import language as tl
from ..language.scalars import is_known
from . import pointwise

_WORD = 4
_LOWEST_FINITE = -(2 - 2.0**-23) * 2.0**127


@tl.kernel
def top_k(experts: tl.Tile, best: tl.Tile, scores: tl.Tile, scratch: tuple[tl.Tile, ...]) -> None:
    """The columns of each row's best scores, as integers, and those scores. The best comes first (VU-5).

    `scratch` is three tiles like `scores`, and a column. No scalar code sees a value.
    """
    left, columns, taken, column = scratch
    tl.column_index(columns)
    # Only a column that is taken may be −∞, or it could be chosen twice.
    tl.maximum(left, scores, _LOWEST_FINITE)
    for slot in tl.range(experts.columns):
        tl.argmax(experts[:, slot], left)
        tl.reduce_max(best[:, slot], left)
        with tl.when(slot + 1 < experts.columns):
            tl.int_to_float(column, experts[:, slot])
            tl.equal(taken, columns, column)
            tl.select(left, taken, -math.inf, left)


@tl.kernel
def softmax_of_sorted(out: tl.Tile, x: tl.Tile, column: tl.Tile) -> None:
    """Each row of `x` has its largest value first."""
    tl.subtract(out, x, x[:, 0])
    tl.multiply(out, out, pointwise.LOG2_E)
    tl.exp2(out, out)
    tl.reduce_sum(column, out)
    tl.reciprocal(column, column)
    tl.multiply(out, out, column)


@dataclass(frozen=True)
class Groups:
    """A table of the rows that chose each of the experts `own`, which it numbers from 0.

    It has a count for each expert, and then room for `max_rows` picks for each. A pick is a place in
    `choices`: its row × the number chosen + its slot.
    """

    choices: tl.Tile
    own: range
    address: int
    max_rows: int

    @staticmethod
    def words(experts: int, max_rows: int) -> int:
        return experts * (1 + max_rows)

    def count(self, expert: tl.Int) -> tl.Int:
        return tl.load(self.address + _WORD * expert)

    def _pick_address(self, expert: tl.Int, member: tl.Int) -> tl.Int:
        return self.address + _WORD * (len(self.own) + member * len(self.own) + expert)

    def member(self, expert: tl.Int, member: tl.Int) -> tuple[tl.Int, tl.Int]:
        """The row and the slot of one of a group's members, which are in the order of their rows."""
        pick = tl.load(self._pick_address(expert, member))
        if is_known(self.choices.rows, 1):
            return 0, pick
        return pick // self.choices.columns, pick % self.choices.columns

    def picks(self) -> Iterator[tuple[tl.Int, tl.Int]]:
        """A run-time loop over the picks of these experts, each with its expert. It needs no table."""
        for pick in tl.range(self.choices.rows * self.choices.columns, unroll=False):
            expert = tl.load(self.choices.address + _WORD * pick) - self.own.start
            with tl.when(expert >= 0), tl.when(expert < len(self.own)):
                yield pick, expert

    def fill(self) -> None:
        for expert in tl.range(len(self.own)):
            tl.store(self.address + _WORD * expert, 0)
        for pick, expert in self.picks():
            count = self.count(expert)
            tl.store(self._pick_address(expert, count), pick)
            tl.store(self.address + _WORD * expert, count + 1)

    def chosen(self) -> Iterator[tl.Int]:
        """A run-time loop over the experts that any row chose, in order of id."""
        for expert in tl.range(len(self.own), unroll=False):
            with tl.when(self.count(expert) > 0):
                yield expert


@tl.kernel
def gather_rows(out: tl.Tile, x: tl.Tile, groups: Groups, expert: tl.Int, rule: str | None) -> None:
    """Packs the rows of `x` that chose `expert`, converting them to the format of `out`."""
    for member in tl.range(out.rows):
        row, _ = groups.member(expert, member)
        pointwise.convert(out[member], x[row], rule)


@tl.kernel
def scatter_rows(out: tl.Tile, results: tl.Tile, weights: tl.Tile, groups: Groups, expert: tl.Int) -> None:
    """Weights an expert's results in place, and adds each to its own row of `out`."""
    for member in tl.range(results.rows):
        row, slot = groups.member(expert, member)
        tl.multiply(results[member], results[member], weights[row, slot])
        tl.add(out[row], out[row], results[member])
