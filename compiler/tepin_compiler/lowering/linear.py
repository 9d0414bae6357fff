"""Linear layers: the conversion of the input, the product, and the collective that completes it."""

from tepin_spec.isa import MAX_DIMENSION

from .. import language as tl
from ..graph import Linear, Node
from ..kernels import pointwise
from ..kernels.gather import gather_columns
from ..kernels.matmul import parallel_matmul
from ..memory import known
from ..placement import Shares, Split
from ..precision import Encoding
from .state import State, Value

STRIP_COLUMNS = MAX_DIMENSION // 64 * 64


def strips(columns: int, count: int) -> list[slice]:
    """`count` runs of columns that each fit one instruction. The last may be short or empty."""
    edges = [min(index * STRIP_COLUMNS, columns) for index in range(count + 1)]
    return [slice(edges[index], edges[index + 1]) for index in range(count)]


def lower_conversion(state: State, node: Node, x: Value, encoding: Encoding) -> Value:
    """A linear layer's input in the format that its product takes."""
    name = f"{node.name}:quantize"
    held = state.target.placement.held[node].of(state.slice)
    out = state.buffer(len(held), encoding.format)
    with state.operation(name, f"quantize.{encoding.rule or 'bf16'}", [x.name], [name]):
        if encoding.rule:
            state.prepare_to_write(out)
        pointwise.convert(out[: state.rows], x.columns(held)[: state.rows], encoding.rule)
    return state.result(name, out, node.width, held.start)


def _product(state: State, node: Linear, out: tl.Tile, x: Value, columns: range, depth: range) -> None:
    encoding = state.target.operands[node.role].weight
    weight = state.matrix(node.weight, node.parameters[node.weight], columns, depth, encoding)
    for strip in strips(len(columns), -(-len(columns) // STRIP_COLUMNS)):
        staging = state.scratch_words(
            state.units.staging_size(state.target.max_rows, strip.stop - strip.start)
        )
        parallel_matmul(out[: state.rows, strip], x.tile[: state.rows], weight[strip].T, staging, state.units)


def _add_bias(state: State, node: Linear, out: tl.Tile, columns: range) -> None:
    if node.bias:
        part = out[: state.rows]
        pointwise.add(part, part, state.vector(f"{node.name}.bias", node.width, columns))


@tl.kernel
def lower_linear(state: State, node: Linear, x: Value) -> Value:
    placement, whole = state.target.placement, range(node.width)
    depth = range(x.first, x.first + known(x.tile.columns))
    with state.operation(node.name, "linear", [x.name, *node.parameters], [node.name]):
        match placement.splits[node]:
            case Split.COLUMNS:
                held = placement.held[node].of(state.slice)
                out = state.buffer(len(held))
                _product(state, node, out, x, held, depth)
                _add_bias(state, node, out, held)
                return state.result(node.name, out, node.width, held.start)
            case Split.GATHERED_COLUMNS:
                share, out = (
                    Shares.even(node.width, placement.slices).of(state.slice),
                    state.buffer(node.width),
                )
                with gather_columns(out[: state.rows], share) as own:
                    _product(state, node, own, x, share, depth)
                    _add_bias(state, node, own, share)
            case Split.DEPTH:
                out = state.buffer(node.width)
                _product(state, node, out, x, whole, depth)
                if placement.slices > 1:
                    tl.all_reduce_sum(out[: state.rows], out[: state.rows])
                _add_bias(state, node, out, whole)
        return state.result(node.name, out, node.width)
