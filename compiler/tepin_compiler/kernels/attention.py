"""Attention for one KV head, over the positions that this slice holds.

A query is a row of the step and one of the head's query heads. A hidden position adds exactly +0 to every
sum, and sums start at fixed positions, so a query's bits do not depend on its chunk (TU-3, VU-3).
"""

import math
from dataclasses import dataclass

from tepin_spec.isa import Format

from .. import language as tl
from ..placement import POSITION_BLOCK
from .gather import gather_columns
from .matmul import Units, parallel_matmul
from .pointwise import LOG2_E
from .request import Bands, Chunk

SUM_PERIOD = 64  # of `reduce_sum`'s partial sums (VU-3), and so of the places where a window may start
NO_PEAK = -3e38  # finite, so that a query that sees none of this slice's positions gives no NaN
_LINE_OF_BF16 = 32
LONG_CONTEXT = 256  # positions on one slice
_MERGED_ROWS = 64  # in each all-reduce of the heads' results
_COVER = 4  # a product over this part of the positions takes as long as two vector passes over the rest


@dataclass(frozen=True)
class Positions:
    """Blocks of positions are dealt in turn to `ways` slices. This one is `way`, and packs its own."""

    way: int
    ways: int

    def held_below(self, position: tl.Int) -> tl.Int:
        """How many of the positions below `position` this slice holds."""
        if self.ways == 1:
            return position
        rounds = position // (POSITION_BLOCK * self.ways)
        into_block = position - (rounds * self.ways + self.way) * POSITION_BLOCK
        return rounds * POSITION_BLOCK + tl.smaller(tl.larger(into_block, 0), POSITION_BLOCK)


@dataclass(frozen=True)
class Window:
    """How many positions a query sees, as an integer and as a 1 × 1 FP32 tile."""

    size: tl.Int
    as_float: tl.Tile


@dataclass(frozen=True)
class Softmax:
    """For each query: the weighted sum of values, the peak score, and the total of the weights."""

    mixed: tl.Tile
    peak: tl.Tile
    total: tl.Tile

    def __getitem__(self, rows: slice) -> "Softmax":
        return Softmax(self.mixed[rows], self.peak[rows], self.total[rows])

    def queries(self, rows: slice, head_dim: int) -> "Softmax":
        """Some of the step's rows, with a row for each query."""
        return Softmax(
            self.mixed[rows].split_rows(head_dim),
            self.peak[rows].split_rows(1),
            self.total[rows].split_rows(1),
        )


@dataclass(frozen=True)
class Head:
    """One KV head in one chunk: its queries, a column of their positions, and its sequence's whole cache."""

    chunk: Chunk
    queries: tl.Tile
    query_positions: tl.Tile
    keys: tl.Tile
    values: tl.Tile


@dataclass(frozen=True)
class Context:
    """What every head and chunk of a layer shares. `hidden` is the address of scratch memory.

    `scores` and `weights` have two rows. Chunks take them in turn, so a softmax overlaps the next product.
    """

    positions: Positions
    key_positions: tl.Tile
    window: Window | None
    units: Units
    scale: float
    scores: tl.Tile
    weights: tl.Tile
    hidden: int
    turn: tl.Int = 0
    """The row that the first chunk takes."""


@tl.kernel
def append(cache: tl.Tile, rows: tl.Tile, chunk: Chunk, positions: Positions) -> None:
    start, stop = positions.held_below(chunk.position), positions.held_below(chunk.position + chunk.count)
    with tl.when(positions.ways == 1 or stop > start):
        tl.copy(cache[start:stop], rows)


@tl.kernel
def _hide_later(scores: tl.Tile, query_positions: tl.Tile, key_positions: tl.Tile, scratch: int) -> None:
    hidden = tl.Tile.dense(scratch, scores.rows, scores.columns)
    tl.less(hidden, query_positions, key_positions)
    tl.select(scores, hidden, -math.inf, scores)


@tl.kernel
def _hide_distant(
    scores: tl.Tile, query_positions: tl.Tile, key_positions: tl.Tile, scratch: int, window: Window
) -> None:
    hidden = tl.Tile.dense(scratch, scores.rows, scores.columns)
    tl.subtract(hidden, query_positions, key_positions)
    tl.less_or_equal(hidden, window.as_float, hidden)
    tl.select(scores, hidden, -math.inf, scores)


def _score(scores: tl.Tile, queries: tl.Tile, keys: tl.Tile, context: Context) -> None:
    """Scaled so that `exp2` gives the softmax's weights."""
    parallel_matmul(scores, queries, keys.T, context.units)
    tl.multiply(scores, scores, LOG2_E * context.scale)


def _weigh(weights: tl.Tile, scores: tl.Tile, peak: tl.Tile) -> None:
    tl.subtract(scores, scores, peak)
    tl.exp2(weights, scores)


@tl.kernel
def _attend_overlapped(
    out: Softmax,
    queries: tl.Tile,
    cache: tuple[tl.Tile, tl.Tile],
    scratch: tuple[tl.Tile, tl.Tile],
    context: Context,
) -> None:
    """The same bits where nothing is hidden (TU-3). Each product is cut in two, to overlap the softmax."""
    (keys, values), (scores, weights) = cache, scratch
    short = scores.columns // (_COVER * _LINE_OF_BF16) * _LINE_OF_BF16
    last = tl.round_up(scores.columns - short, _LINE_OF_BF16)
    for part, peak in ((slice(0, last), out.peak), (slice(last, None), out.total)):
        _score(scores[:, part], queries, keys[part], context)
        tl.reduce_max(peak, scores[:, part])
    tl.maximum(out.peak, out.peak, out.total)
    first, rest = slice(0, short), slice(short, None)
    _weigh(weights[:, first], scores[:, first], out.peak)
    tl.prefetch(values[: LONG_CONTEXT // _COVER])
    parallel_matmul(out.mixed, weights[:, first], values[first], context.units)
    tl.wait_for(scores)  # or the rest would reach the vector unit first
    _weigh(weights[:, rest], scores[:, rest], out.peak)
    parallel_matmul(out.mixed, weights[:, rest], values[rest], context.units, accumulate=True)
    tl.reduce_sum(out.total, weights)


@tl.kernel
def attend(out: Softmax, head: Head, context: Context) -> None:
    """One chunk's queries against its sequence's cache. With nothing to see here, `out` is left as it is."""
    queries, query_positions, chunk = head.queries, head.query_positions, head.chunk
    held_below, window = context.positions.held_below, context.window
    end = chunk.position + chunk.count
    start: tl.Int = 0
    if window:
        start = held_below(tl.larger(chunk.position + 1 - window.size, 0)) // SUM_PERIOD * SUM_PERIOD
    stop = held_below(end)
    length, key_positions = stop - start, context.key_positions[:, start:stop]
    pitch = tl.round_up(length, _LINE_OF_BF16)
    turn = (chunk.number + context.turn) % 2
    scores = tl.Tile.dense(context.scores[turn].address, queries.rows, pitch)[:, :length]
    weights = tl.Tile.dense(context.weights[turn].address, queries.rows, pitch, Format.BF16)[:, :length]
    cache = head.keys[start:stop], head.values[start:stop]

    may_overlap = isinstance(chunk.count, int) and not window
    with tl.when(may_overlap), tl.when(length >= LONG_CONTEXT):
        _attend_overlapped(out, queries, cache, (scores, weights), context)
    with tl.when(length > 0), tl.when(not may_overlap or length < LONG_CONTEXT):
        _score(scores, queries, cache[0], context)
        with tl.when(chunk.count > 1):
            own = slice(held_below(chunk.position) - start, length)
            _hide_later(scores[:, own], query_positions, key_positions[:, own], context.hidden)
        if window:
            edge = held_below(tl.larger(end - window.size, 0)) - start
            with tl.when(edge > 0):
                _hide_distant(
                    scores[:, :edge], query_positions, key_positions[:, :edge], context.hidden, window
                )
        tl.reduce_max(out.peak, scores)
        if context.positions.ways > 1:
            tl.maximum(out.peak, out.peak, NO_PEAK)
        _weigh(weights, scores, out.peak)
        tl.reduce_sum(out.total, weights)
        parallel_matmul(out.mixed, weights, cache[1], context.units)


@tl.kernel
def clear(softmax: Softmax) -> None:
    """What `attend` gives where every position is hidden."""
    tl.copy(softmax.mixed, 0.0)
    tl.copy(softmax.peak, NO_PEAK)
    tl.copy(softmax.total, 0.0)


@tl.kernel
def normalize(out: tl.Tile, softmax: Softmax, head_dim: int) -> None:
    """Divides by the total weights, where this slice holds every position."""
    each = softmax.queries(slice(None), head_dim)
    tl.reciprocal(softmax.total, softmax.total)
    tl.multiply(out.split_rows(head_dim) if out.is_dense else each.mixed, each.mixed, each.total)
    if not out.is_dense:
        tl.copy(out, softmax.mixed)


@tl.kernel
def merge(
    system: tl.System, out: tl.Tile, softmax: Softmax, shared: tl.Tile, own: range, head_dim: int
) -> None:
    """Joins the slices' parts of every head. This one has the query heads `own`; `shared` fits all."""
    ours = shared[:, own.start : own.stop]
    factor = softmax.peak
    tl.copy(shared, NO_PEAK)
    tl.copy(ours, softmax.peak)
    system.all_reduce_max(shared, shared)
    tl.subtract(factor, softmax.peak, ours)
    tl.exp2(factor, factor)

    tl.copy(shared, 0.0)
    tl.multiply(ours, softmax.total, factor)
    system.all_reduce_sum(shared, shared)
    tl.reciprocal(softmax.total, ours)
    tl.multiply(factor, factor, softmax.total)

    heads = softmax.mixed.split_rows(head_dim)
    tl.multiply(heads, heads, factor.split_rows(1))
    columns = range(own.start * head_dim, own.stop * head_dim)
    with gather_columns(system, out, columns, Bands(out.rows, _MERGED_ROWS)) as part:
        tl.copy(part, softmax.mixed)
