"""A mixture of experts: the choice of experts, and the products of the chosen ones.

Every slice makes the same choice. The slices form teams, each of which holds some of the experts and divides
each of those as a dense FFN is divided. A slice adds its own experts' results in order of id.
"""

from dataclasses import dataclass, replace

import numpy as np

from tepin_spec.isa import MX_BLOCK, Format
from tepin_spec.program import TensorInfo

from .. import language as tl
from ..graph import Experts, Stacked
from ..kernels import pointwise
from ..kernels.experts import Groups, gather_rows, scatter_rows, softmax_of_sorted, top_k
from ..kernels.matmul import parallel_matmul
from ..language.tiles import ELEMENT_BITS
from ..memory import ELEMENT_NAMES, known
from ..placement import Shares
from ..weights import ExpertsPiece
from .state import State, Value


def _team_columns(node: Experts, slices: int) -> tuple[Shares, int]:
    """How a team divides an expert's activation, and how many slices that takes."""
    columns = Shares.even(node.size, slices, MX_BLOCK)
    return columns, -(-node.size // columns.pitch)


def expert_teams(node: Experts, slices: int) -> np.ndarray:
    """The team that holds each expert. Each has a run of ids, and none more than slice 0's team, 0."""
    teams = min(slices // _team_columns(node, slices)[1], node.count)
    return np.arange(node.count) * teams // node.count


@dataclass(frozen=True)
class ExpertShare:
    """The experts that a slice works on, and the columns of each one's activation that it computes."""

    experts: range
    columns: range

    @classmethod
    def of(cls, node: Experts, slices: int, index: int) -> "ExpertShare":
        """Slices that are left over after the last whole team hold nothing."""
        columns, team_size = _team_columns(node, slices)
        team, member = divmod(index, team_size)
        experts = range(*np.searchsorted(expert_teams(node, slices), (team, team + 1)).tolist())
        return cls(experts, columns.of(member)) if experts else cls(range(0), range(0))


def _lower_choice(state: State, node: Experts, scores: Value) -> tuple[Value, Value]:
    """Each row's experts, and their weights."""
    name, weighting = f"{scores.name}:top_k", f"{scores.name}:softmax"
    experts = Value(f"{name}:experts", state.buffer(node.chosen))
    shape = state.target.max_rows, node.chosen
    state.memory.describe(experts.name, experts.tile, shape, (0, 0), element="u32")
    best = state.result(f"{name}:scores", state.buffer(node.chosen), node.chosen)
    rows = slice(0, state.rows)
    with state.operation(name, "top_k", [scores.name], [experts.name, best.name]):
        scratch = tuple(state.scratch(columns) for columns in (*[node.count] * 3, 1))
        top_k(experts.tile[rows], best.tile[rows], scores.tile[rows], scratch)
    weights = state.result(weighting, state.buffer(node.chosen), node.chosen)
    with state.operation(weighting, "softmax", [best.name], [weights.name]):
        softmax_of_sorted(weights.tile[rows], best.tile[rows], state.scratch(1))
    state.memory.release_buffer(best.tile)
    return experts, weights


class _Weights:
    """One matrix of each of a slice's experts. It has one entry for each layer in the tensor table."""

    def __init__(self, state: State, stacked: Stacked, experts: range, rows: range, columns: range) -> None:
        target, memory = state.target, state.memory
        encoding, layers = target.operands["ffn"].weight, target.model.layers
        piece = ExpertsPiece(stacked.name, stacked.shape, rows, columns, encoding, layers, stacked, experts)
        self._state, self._piece = state, piece
        if experts and piece not in memory.weights:
            memory.weights[piece] = memory.allocate(piece.size)
            memory.tensors.update((self._entry(layer), None) for layer in range(layers))

    def _address(self, layer: tl.Int, expert: tl.Int) -> tl.Int:
        piece = self._piece
        return self._state.memory.weights[piece] + layer * piece.layer_bytes + expert * piece.matrix_bytes

    def _entry(self, layer: int) -> TensorInfo:
        piece, address = self._piece, known(self._address(layer, 0))
        bits, is_scaled = ELEMENT_BITS[piece.encoding.format], piece.encoding.rule is not None
        return TensorInfo(
            name=piece.name.format(layer=layer),
            layer=layer,
            slice=self._state.slice,
            kind="weight",
            format=ELEMENT_NAMES[piece.encoding.format],
            address=address,
            shape=(len(piece.experts), len(piece.rows), len(piece.columns)),
            strides=(piece.matrix_bytes * 8 // bits, piece.stride * 8 // bits, 1),
            origin=(piece.experts.start, piece.stacked.first_row + piece.rows.start, piece.columns.start),
            logical_shape=piece.logical_shape,
            scale_address=address + piece.scales_offset if is_scaled else None,
            scale_strides=(piece.matrix_bytes, 1, len(piece.rows)) if is_scaled else (),
        )

    def of(self, expert: tl.Int) -> tl.Tile:
        return self._piece.tile(self._address(self._state.layer, expert))


class _Grouped:
    """A result inside the experts. Its axes are a row's place in its group, the expert and the column."""

    def __init__(self, state: State, node: Experts, share: ExpertShare, name: str, format: Format) -> None:
        rows, experts = state.target.max_rows, len(share.experts)
        # An odd pitch keeps the experts' first rows, which decoding uses, in different sets of the L1.
        self.name, self._pitch = name, rows | 1
        self.tile = tile = state.memory.buffer(experts * self._pitch, len(share.columns), format)
        stride = known(tile.stride) * 8 // ELEMENT_BITS[format]
        entry = TensorInfo(
            name=name,
            layer=None,
            slice=state.slice,
            kind="activation",
            format=ELEMENT_NAMES[format],
            address=known(tile.address),
            shape=(rows, experts, len(share.columns)),
            strides=(stride, self._pitch * stride, 1),
            origin=(0, share.experts.start, share.columns.start),
            logical_shape=(rows, node.count, node.size),
            scale_address=known(tile.scales.address) if tile.scales else None,
            scale_strides=(1, self._pitch, known(tile.scales.stride)) if tile.scales else (),
        )
        if experts:
            state.memory.tensors[entry] = None

    def of(self, expert: tl.Int, rows: tl.Int) -> tl.Tile:
        top = expert * self._pitch
        return self.tile[top : top + rows]


class _Products:
    """One slice's work on its chosen experts.

    An expert's vector work overlaps the next one's products, so each operation has all of an expert's stages
    in one loop, and keeps every stage's result.
    """

    def __init__(self, state: State, node: Experts, experts: Value) -> None:
        target = state.target
        self._state, self._node, self._experts = state, node, experts
        self._share = share = ExpertShare.of(node, target.placement.slices, state.slice)
        self._encoding = target.operands["ffn"].activation
        self._gate, self._up = (
            _Weights(state, each, share.experts, share.columns, range(node.width))
            for each in (node.gate, node.up)
        )
        self._down = _Weights(state, node.down, share.experts, range(node.width), share.columns)
        formats = {":gate": Format.F32, ":up": Format.F32, ".act_fn": Format.F32}
        formats[".act_fn:quantize"] = self._encoding.format
        self._stages = [_Grouped(state, node, share, node.name + name, formats[name]) for name in formats]
        table = state.memory.take(
            4 * Groups.words(len(share.experts), target.max_rows), 8 * len(share.experts)
        )
        self._groups = Groups(experts.tile[: state.rows], share.experts, table, target.max_rows)

    def release(self) -> None:
        for stage in self._stages:
            self._state.memory.release_buffer(stage.tile)
        self._state.memory.release(self._groups.address)

    def _rows_of(self, expert: tl.Int) -> tl.Int:
        return 1 if self._state.is_decoding else self._groups.count(expert)

    def _two_buffers(self, format: Format) -> tl.Tile:
        """Successive experts take the two halves of its rows in turn."""
        return self._state.memory.buffer(2 * self._state.target.max_rows, self._node.width, format)

    def _half(self, buffers: tl.Tile, turn: tl.Int, expert: tl.Int) -> tl.Tile:
        top = turn * self._state.target.max_rows
        return buffers[top : top + self._rows_of(expert)]

    def _activate(self, expert: tl.Int, x: tl.Tile) -> None:
        gate, up, gated, converted = (stage.of(expert, x.rows) for stage in self._stages)
        parallel_matmul(gate, x, self._gate.of(expert).T, self._state.units)
        parallel_matmul(up, x, self._up.of(expert).T, self._state.units)
        pointwise.gated_silu(gated, gate, up)
        pointwise.convert(converted, gated, self._encoding.rule)

    @tl.kernel
    def expert_gate_up(self, x: Value) -> None:
        state, groups, name = self._state, self._groups, self._node.gate.name
        inputs, outputs = [x.name, self._experts.name, name], [stage.name for stage in self._stages]
        packed = self._two_buffers(self._encoding.format)
        with state.operation(name, "expert_gate_up", inputs, outputs):
            if self._share.experts and state.is_decoding:
                # One row's scales can share a line.
                row = replace(packed[:1], scales=packed.scales and replace(packed.scales, stride=1))
                pointwise.convert(row, x.tile[:1], self._encoding.rule)
                for _, expert in groups.picks():
                    self._activate(expert, row)
                groups.fill()  # last, so that it delays no product
            elif self._share.experts:
                groups.fill()
                turn = tl.Variable(0)
                for expert in groups.chosen():
                    rows = self._half(packed, turn.get(), expert)
                    gather_rows(rows, x.tile, groups, expert, self._encoding.rule)
                    self._activate(expert, rows)
                    turn.set(1 - turn.get())
        state.memory.release_buffer(packed)

    @tl.kernel
    def expert_down(self, weights: Value) -> Value:
        state, node = self._state, self._node
        out, results = state.buffer(node.width), self._two_buffers(Format.F32)
        inputs = [self._stages[-1].name, self._experts.name, weights.name, node.down.name]
        with state.operation(node.down.name, "expert_down", inputs, [node.name]):
            tl.copy(out[: state.rows], 0.0)
            if self._share.experts:
                self._add_own_experts(out, results, weights.tile)
            if state.target.placement.slices > 1:
                for band in state.bands:
                    state.system.all_reduce_sum(out[band], out[band])
        state.memory.release_buffer(results)
        return state.result(node.name, out, node.width)

    def _add_own_experts(self, out: tl.Tile, results: tl.Tile, weights: tl.Tile) -> None:
        """An expert's rows are added after the next product is issued, or they would block the window."""
        turn, previous = tl.Variable(0), tl.Variable(-1)

        def add_previous() -> None:
            expert = previous.get()
            with tl.when(expert >= 0):
                scatter_rows(out, self._half(results, 1 - turn.get(), expert), weights, self._groups, expert)

        for expert in self._groups.chosen():
            own = self._half(results, turn.get(), expert)
            parallel_matmul(
                own, self._stages[-1].of(expert, own.rows), self._down.of(expert).T, self._state.units
            )
            add_previous()
            previous.set(expert)
            turn.set(1 - turn.get())
        add_previous()


def lower_experts(state: State, node: Experts, x: Value, scores: Value) -> Value:
    experts, weights = _lower_choice(state, node, scores)
    products = _Products(state, node, experts)
    products.expert_gate_up(x)
    result = products.expert_down(weights)
    products.release()
    for value in (experts, weights):
        state.memory.release_buffer(value.tile)
    return result
