"""Attention: rotation, the KV cache and the softmax, for the KV heads and positions that a slice holds."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from tepin_spec.isa import Format
from tepin_spec.program import TensorInfo

from .. import language as tl
from ..graph import Attention
from ..kernels import attention as kernels
from ..kernels import pointwise
from ..kernels.gather import gather_columns
from ..kernels.matmul import Units
from ..kernels.request import Chunks, look_up_angles, spread_positions
from ..placement import POSITION_BLOCK
from .state import State, Value
from .substitution import substitute_attend

_ANGLES = "model.rotary_emb"
_COS, _SIN = f"{_ANGLES}:cos", f"{_ANGLES}:sin"
_SHORT_CONTEXT = 64  # the positions that are prefetched, and whose scores are kept apart in the L1


class AttentionLowering:
    """Made before the loop over layers, where it prepares what they all share."""

    def __init__(self, state: State, node: Attention, chunks: Chunks) -> None:
        target = state.target
        self.state, self.node = state, node
        self.shares = target.placement.heads(node)
        self.heads = self.shares.of(state.slice)
        self.group = node.q.width // node.k.width
        self.group_width = self.group * node.head_dim
        self.positions = kernels.Positions(state.slice % self.shares.copies, self.shares.copies)
        self.rounds = -(-target.max_context // (POSITION_BLOCK * self.positions.ways))
        self.capacity = self.rounds * POSITION_BLOCK
        self.keys = self._allocate_cache(f"{node.name}:keys")
        self.values = self._allocate_cache(f"{node.name}:values")
        self.cos, self.sin = state.buffer(self.group_width), state.buffer(self.group_width)
        self.query_positions = state.buffer(self.group)
        with state.operation(_ANGLES, "rope_angles", [], [_COS, _SIN]):
            if self.heads:
                self._prepare_rows(chunks)

    def _prepare_rows(self, chunks: Chunks) -> None:
        state, rotation, context = self.state, self.node.rotation, self.state.target.max_context
        table = state.memory.constant(rotation, context, rotation.head_dim, lambda: rotation.table(context))
        state.memory.describe(
            f"{_ANGLES}:table", table, (context, rotation.head_dim), (0, 0), kind="constant"
        )
        look_up_angles(self.cos[: state.rows], self.sin[: state.rows], chunks, table)
        spread_positions(self.query_positions[: state.rows], chunks.request)
        state.result(_COS, self.cos, rotation.head_dim)
        state.result(_SIN, self.sin, rotation.head_dim)

    def _allocate_cache(self, name: str) -> int:
        """A BF16 matrix of this slice's positions for each layer, head and sequence, in that order."""
        target, size = self.state.target, self.node.head_dim
        layers, sequences = target.model.layers, target.max_sequences
        head_bytes = 2 * sequences * self.capacity * size
        address = self.state.memory.allocate(layers * len(self.heads) * head_bytes)
        for layer in range(layers):
            for index, head in enumerate(self.heads):
                piece = TensorInfo(
                    name=name.format(layer=layer),
                    layer=layer,
                    slice=self.state.slice,
                    kind="cache",
                    format="bf16",
                    address=address + (layer * len(self.heads) + index) * head_bytes,
                    shape=(sequences, self.rounds, 1, POSITION_BLOCK, size),
                    strides=(self.capacity * size, POSITION_BLOCK * size, 0, size, 1),
                    origin=(0, 0, self.positions.way, 0, head * size),
                    logical_shape=(
                        sequences,
                        self.rounds,
                        self.positions.ways,
                        POSITION_BLOCK,
                        self.node.k.width,
                    ),
                )
                self.state.memory.tensors[piece] = None
        return address

    def _cache(self, address: int, head: tl.Int, sequence: tl.Int) -> tl.Tile:
        size = self.node.head_dim
        index = (self.state.layer * len(self.heads) + head) * self.state.target.max_sequences + sequence
        tile = tl.Tile.dense(address + index * 2 * self.capacity * size, self.capacity, size, Format.BF16)
        return replace(tile, stream=True)

    def _own(self, value: Value, width: int, head: tl.Int) -> tl.Tile:
        """The step's rows of one of this slice's heads, which has `width` columns."""
        ours = value.columns(range(self.heads.start * width, self.heads.stop * width))
        return ours[: self.state.rows, head * width : (head + 1) * width]

    def _stacked(self, tile: tl.Tile, head: tl.Int) -> tl.Tile:
        """The step's rows in a buffer that stacks this slice's heads."""
        top = head * self.state.target.max_rows
        return tile[top : top + self.state.rows]

    def _rotate(self, x: Value, name: str, width: int) -> tl.Tile:
        """Returns the heads stacked, so that each one's queries are the rows of a dense matrix."""
        state, rows = self.state, self.state.target.max_rows
        out = state.memory.buffer(len(self.heads) * rows, width, Format.BF16)
        scratch = state.scratch(width), state.scratch(width)
        cos, sin = self.cos[: state.rows, :width], self.sin[: state.rows, :width]
        for head in tl.range(len(self.heads)):
            pointwise.rotate(
                self._stacked(out, head), self._own(x, width, head), cos, sin, scratch, self.node.head_dim
            )
        for index, number in enumerate(self.heads):
            state.result(
                name, out[index * rows : (index + 1) * rows], self.node.kv_heads * width, number * width
            )
        return out

    def _window(self) -> kernels.Window | None:
        state, context = self.state, self.state.target.max_context
        sizes = np.array([min(size or context, context) for size in self.node.windows], np.uint32)
        if (sizes == context).all():
            return None
        both = np.stack([sizes, sizes.astype(np.float32).view(np.uint32)], axis=1)
        entry = state.memory.constant("windows", len(sizes), 2, lambda: both)[state.layer]
        return kernels.Window(tl.load(entry.address), entry[:, 1])

    def _context(self) -> kernels.Context:
        state, positions, queries = self.state, self.positions, POSITION_BLOCK * self.group

        def key_positions() -> np.ndarray:
            dealt = np.arange(self.capacity * positions.ways, dtype=np.float32)
            return dealt.reshape(self.rounds, positions.ways, POSITION_BLOCK)[:, positions.way]

        def two_rows(words: int) -> tl.Tile:
            return tl.Tile.dense(state.scratch_words(2 * words, hot), 2, words)

        hot = self.group * _SHORT_CONTEXT
        return kernels.Context(
            positions=positions,
            key_positions=state.memory.constant(positions, 1, self.capacity, key_positions),
            window=self._window(),
            units=Units.of(state.target.config),
            scale=self.node.scale or self.node.head_dim**-0.5,
            scores=two_rows(queries * self.capacity),
            weights=two_rows(queries * self.capacity // 2),
            hidden=state.scratch_words(queries * (kernels.SUM_PERIOD + POSITION_BLOCK)),
        )

    def _attend(self, softmax: kernels.Softmax, q: tl.Tile, head: tl.Int, context: kernels.Context) -> None:
        """`softmax` and `q` have a row for each of the step's rows."""
        size, is_substituted = self.node.head_dim, self.node.name in self.state.target.kernels
        attend = partial(substitute_attend, self.state, self.node) if is_substituted else kernels.attend
        for chunk in self.state.chunks:
            out = softmax.queries(chunk.rows, size)
            operands = kernels.Head(
                chunk=chunk,
                queries=q[chunk.rows].split_rows(size),
                query_positions=self.query_positions[chunk.rows].split_rows(1),
                keys=self._cache(self.keys, head, chunk.sequence),
                values=self._cache(self.values, head, chunk.sequence),
            )
            attend(out, operands, context)

    def _each_head(self, q: tl.Tile, rounds: int) -> Iterator[tuple[tl.Int, kernels.Softmax]]:
        """A run-time loop that attends with this slice's next head, if it has one left.

        Heads take two sets of scratch memory in turn, so that one's softmax overlaps the other's products.
        """
        state, count = self.state, len(self.heads)
        turns = 2 if count > 1 else 1
        rows = turns * state.target.max_rows
        stacks = [
            tl.Tile.dense(state.scratch_words(rows * width, width), rows, width)
            for width in (self.group_width, self.group, self.group)
        ]
        context = self._context() if count else None
        for head in tl.range(rounds, unroll=rounds == 1):
            turn = head % 2 if count > 1 else 0
            softmax = kernels.Softmax(*(self._stacked(stack, turn) for stack in stacks))
            if context:
                with tl.when(count == rounds or head < count):
                    own = replace(context, turn=turn if state.has_few_rows else 0)
                    self._attend(softmax, self._stacked(q, head), head, own)
            yield head, softmax

    def _mix_heads(self, out: tl.Tile, q: tl.Tile) -> None:
        width = self.group_width
        for head, softmax in self._each_head(q, len(self.heads)):
            for band in self.state.bands:
                columns = slice(head * width, (head + 1) * width)
                kernels.normalize(out[band, columns], softmax[band], self.node.head_dim)

    def _broadcast_heads(self, out: tl.Tile, q: tl.Tile) -> None:
        """Each head goes to every slice as soon as it is ready."""
        state, width, pitch, total = self.state, self.group_width, self.shares.pitch, self.node.kv_heads
        for head, softmax in self._each_head(q, pitch):
            for band in state.bands:
                with tl.when(len(self.heads) == pitch or (bool(self.heads) and head < len(self.heads))):
                    kernels.normalize(softmax.mixed[band], softmax[band], self.node.head_dim)
                for root, first in enumerate(range(0, total, pitch)):
                    with tl.when(first + pitch <= total or first + head < total):
                        columns = out[band, (first + head) * width : (first + head + 1) * width]
                        state.system.broadcast(columns, softmax.mixed[band], root)

    def _whole_heads(self, q: tl.Tile) -> Value:
        """Each head's positions are all on one slice."""
        state, node = self.state, self.node
        shares, needed = self.shares.scaled(self.group_width), state.target.placement.held[node]
        held = needed.of(state.slice)
        out = state.buffer(len(held))
        if needed == shares:
            self._mix_heads(out[: state.rows], q)
        elif state.target.chips == 1 and state.target.placement.head_rounds(node):
            self._broadcast_heads(out[: state.rows], q)
        else:
            with gather_columns(state.system, out[: state.rows], shares.of(state.slice), state.bands) as own:
                self._mix_heads(own, q)
        return state.result(node.name + ":attention", out, node.width, held.start)

    def _shared_heads(self, q: tl.Tile) -> Value:
        """Several slices share each head, and a slice has one head or none."""
        state, node = self.state, self.node
        out, group = state.buffer(node.width), self.group * len(self.heads)
        softmax = kernels.Softmax(*map(state.scratch, (group * node.head_dim, group, group)))
        if self.heads:
            kernels.clear(softmax)
            self._attend(softmax, self._stacked(q, 0), 0, self._context())
        own = range(self.heads.start * self.group, self.heads.stop * self.group)
        kernels.merge(
            state.system,
            out[: state.rows],
            softmax,
            state.scratch(node.width // node.head_dim),
            own,
            node.head_dim,
        )
        return state.result(node.name + ":attention", out, node.width)

    def is_context_short(self) -> tl.Condition | bool:
        """Of a step of one row."""
        (chunk,) = self.state.chunks
        return self.positions.held_below(chunk.position) < kernels.LONG_CONTEXT

    def _prefetch_inputs(self) -> None:
        """Asks for the angles and the start of each cache, whose latency nothing else would hide."""
        for angles in (self.cos, self.sin) if self.heads else ():
            tl.prefetch(angles[: self.state.rows])
        for head in tl.range(len(self.heads)):
            for chunk in self.state.chunks:
                held = tl.smaller(self.positions.held_below(chunk.position), _SHORT_CONTEXT)
                for cache in (self.keys, self.values):
                    tl.prefetch(self._cache(cache, head, chunk.sequence)[:held])

    @tl.kernel
    def lower_attention(self, q: Value, k: Value, v: Value) -> Value:
        state, name, size = self.state, self.node.name, self.node.head_dim
        q_name, k_name, caches = f"{name}:rope_q", f"{name}:rope_k", [f"{name}:keys", f"{name}:values"]
        if state.has_few_rows:
            self._prefetch_inputs()
        with state.operation(f"{name}:rope", "rope", [q.name, k.name, _COS, _SIN], [q_name, k_name]):
            queries, keys = self._rotate(q, q_name, self.group_width), self._rotate(k, k_name, size)
        with state.operation(f"{name}:kv_cache", "kv_append", [k_name, v.name], caches):
            for head in tl.range(len(self.heads)):
                for chunk in state.chunks:
                    for cache, new in (
                        (self.keys, self._stacked(keys, head)),
                        (self.values, self._own(v, size, head)),
                    ):
                        kernels.append(
                            self._cache(cache, head, chunk.sequence), new[chunk.rows], chunk, self.positions
                        )
        with state.operation(f"{name}:attention", "attention", [q_name, *caches], [f"{name}:attention"]):
            return self._whole_heads(queries) if self.positions.ways == 1 else self._shared_heads(queries)
