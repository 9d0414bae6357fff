"""Linear layers: the conversion of the input, the product, and the collective that completes it."""

from tepin_spec.isa import MAX_DIMENSION

from .. import language as tl
from ..graph import Linear, Node
from ..kernels import pointwise
from ..kernels.matmul import parallel_matmul, prefetch_start
from ..memory import known
from ..placement import Shares, Split
from ..precision import Encoding
from .state import State, Value

_NARROWEST_STRIP, _WIDEST_STRIP = 3072, MAX_DIMENSION // 64 * 64
_STRIPS = 4


def strip_width(columns: int) -> int:
    """A strip fits one instruction. A wide result has several, so that its reader overlaps its product."""
    return min(max(-(-columns // (64 * _STRIPS)) * 64, _NARROWEST_STRIP), _WIDEST_STRIP)


def strips(columns: int, pitch: int) -> list[slice]:
    """The strips of `pitch` columns, cut off after `columns`. The last may be short or empty."""
    width = strip_width(pitch)
    return [slice(min(left, columns), min(left + width, columns)) for left in range(0, pitch, width)]


def lower_conversion(state: State, node: Node, x: Value, encoding: Encoding) -> Value:
    """A linear layer's input in the format that its product takes."""
    name = f"{node.name}:quantize"
    held = state.target.placement.held[node].of(state.slice)
    out = state.buffer(len(held), encoding.format)
    with state.operation(name, f"quantize.{encoding.rule or 'bf16'}", [x.name], [name]):
        for band in state.bands:
            pointwise.convert(out[band], x.columns(held)[band], encoding.rule)
    return state.result(name, out, node.width, held.start)


def _own_columns(state: State, node: Linear) -> range:
    placement = state.target.placement
    match placement.splits[node]:
        case Split.COLUMNS:
            return placement.held[node].of(state.slice)
        case Split.GATHERED_COLUMNS:
            return Shares.even(node.width, placement.slices).of(state.slice)
    return range(node.width)


def _weight(state: State, node: Linear) -> tl.Tile:
    depth = state.target.placement.held[node.x].of(state.slice)
    encoding = state.target.operands[node.role].weight
    return state.matrix(node.weight, node.parameters[node.weight], _own_columns(state, node), depth, encoding)


def prefetch_weight(state: State, node: Linear, size: int) -> None:
    """Asks for about `size` bytes of the weights that the layer reads first."""
    weight = _weight(state, node)
    columns = known(weight.rows)
    prefetch_start(weight[: min(columns, strip_width(columns))], size, state.units)


def _product(state: State, out: tl.Tile, x: tl.Tile, weight: tl.Tile) -> None:
    columns = known(weight.rows)
    for strip in strips(columns, columns):
        parallel_matmul(out[:, strip], x, weight[strip].T, state.units)


def _add_bias(state: State, node: Linear, out: tl.Tile, columns: range) -> None:
    if node.bias:
        pointwise.add(out, out, state.vector(f"{node.name}.bias", node.width, columns))


@tl.kernel
def lower_linear(state: State, node: Linear, x: Value) -> Value:
    placement, columns = state.target.placement, _own_columns(state, node)
    split = placement.splits[node]
    with state.operation(node.name, "linear", [x.name, *node.parameters], [node.name]):
        weight = _weight(state, node)
        if split == Split.GATHERED_COLUMNS:
            pitch = Shares.even(node.width, placement.slices).pitch
            out, own = state.buffer(pitch * placement.slices), state.scratch(pitch)
        else:
            out = own = state.buffer(len(columns))
        for band in state.bands:
            _product(state, own[band], x.tile[band], weight)
            if split == Split.DEPTH and placement.slices > 1:
                state.system.all_reduce_sum(out[band], out[band])
            _add_bias(state, node, own[band, : len(columns)], columns)
            if split == Split.GATHERED_COLUMNS:
                state.system.all_gather(out[band], own[band])
    return state.result(node.name, out, node.width, columns.start if split == Split.COLUMNS else 0)
