"""A user's kernel in place of one of a model's operations.

The operation keeps its name, its kind and its tensors, so every tool judges the kernel as it would the
compiler's own.
"""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import cast

from tepin_spec.errors import InputError

from .. import language as tl
from ..graph import Attention, GatedSilu, Linear, Model, Node, RmsNorm
from ..kernels.attention import Context, Head, Softmax, Window
from ..kernels.pointwise import LOG2_E
from ..language.placements import LOCAL, REPLICATED, SUM, Partial, Placement, Sharded
from ..language.scalars import is_known, set_limit
from ..language.tensors import ROW_MAJOR, DType, Tensor
from ..language.trace import Origin
from ..language.workspace import Workspace
from ..launch.signature import Kernel, Signature, new_workspace
from ..memory import known
from ..placement import POSITION_BLOCK, Split
from .state import State, Value

_ARGUMENTS: dict[type, tuple[str, ...]] = {
    RmsNorm: ("x", "weight", "epsilon"),
    GatedSilu: ("gate", "up"),
    Linear: ("x", "weight"),
    Attention: ("q", "keys", "values", "mask", "scale"),
}
_HIDDEN = -1e30  # finite, so that a query that sees none of a slice's positions gives no NaN


def _name_of(node: Node, layer: object = "*") -> str:
    """The operation's name (PROG-9)."""
    return node.name.replace("{layer}", str(layer)) + ":attention" * isinstance(node, Attention)


def _matching(model: Model, nodes: Sequence[Node], pattern: str) -> list[Node]:
    found = []
    for node in nodes:
        hits = [fnmatchcase(_name_of(node, layer), pattern) for layer in range(model.layers)]
        if any(hits) and not all(hits):
            raise InputError(
                f"{pattern!r} names only some layers, and one piece of code serves them all. "
                f"Write {_name_of(node)!r}."
            )
        found += [node] * all(hits)
    if not found:
        names = list(map(_name_of, nodes))
        ending = [f"*{pattern}"] if any(fnmatchcase(name, f"*{pattern}") for name in names) else []
        guesses = difflib.get_close_matches(pattern, names, 1, 0.85) or ending
        close = "".join(f" Did you mean {guess!r}?" for guess in guesses)
        raise InputError(f"no kernel can replace {pattern!r}.{close} This model offers: {', '.join(names)}.")
    return found


def match_kernels(model: Model, kernels: Mapping[str, object]) -> dict[str, object]:
    """The kernel for each node that `kernels` names, by the node's name."""
    if not isinstance(kernels, Mapping) or not all(isinstance(pattern, str) for pattern in kernels):
        raise InputError("kernels must map patterns of operations' names to kernels")
    nodes = [node for node in model.nodes() if type(node) in _ARGUMENTS]
    matched: dict[str, object] = {}
    for pattern, kernel in kernels.items():
        signature = Signature(cast(Kernel, kernel))
        for node in _matching(model, nodes, pattern):
            arguments = _ARGUMENTS[type(node)]
            signature.check_count(arguments, f" for {_name_of(node)}: ({', '.join(arguments)})")
            if matched.setdefault(node.name, kernel) is not kernel:
                raise InputError(f"two patterns give {_name_of(node)} different kernels")
    return matched


def _tensor(tile: tl.Tile, placement: Placement, *, writable: bool = False) -> Tensor:
    return Tensor(tile, DType.of(tile.format), placement, writable=writable)


def _check_annotations(signature: Signature, node: Node, inputs: Sequence[object]) -> None:
    for position, given in enumerate(inputs):
        for trait, wanted in vars(signature.traits(position)).items():
            if wanted is not None and wanted != getattr(given, trait, None):
                raise signature.error(
                    f"{signature.inputs[position].name} is declared as {wanted}, and {_name_of(node)} "
                    f"gives it {given}"
                )


def _is_whole(result: Tensor, allocated: Tensor) -> bool:
    same_type = (result.dtype, result.layout, allocated.layout) == (DType.f32, ROW_MAJOR, ROW_MAJOR)
    pairs = zip((result.tile.address, *result.shape), (allocated.tile.address, *allocated.shape), strict=True)
    return same_type and all(is_known(a - b, 0) for a, b in pairs)


def _check_results(
    signature: Signature, node: Node, returned: object, outs: Sequence[tl.Tile], allowed: Sequence[Placement]
) -> tuple[Tensor, ...]:
    results = returned if isinstance(returned, tuple) else (returned,)
    if len(results) != len(outs):
        raise signature.error(
            f"{signature.name} returns {len(results)} results, and {_name_of(node)} needs {len(outs)}"
        )
    for result, out in zip(results, outs, strict=True):
        place = result.made or signature.place
        if isinstance(result.placement, Partial) and result.placement not in allowed:
            raise tl.KernelError(f"the kernel returns this, and {result.placement.advice}", place)
        fits = is_known(result.rows - out.rows, 0) and is_known(result.columns - out.columns, 0)
        if not fits or result.dtype != DType.f32 or not (result.placement in allowed or LOCAL in allowed):
            wanted = _tensor(out, allowed[0])
            raise tl.KernelError(
                f"the kernel returns this {result}, and {_name_of(node)} needs {wanted}", place
            )
    return results


def _call(
    state: State, node: Node, outs: Sequence[tl.Tile], inputs: Sequence[object], allowed: Sequence[Placement]
) -> Placement:
    """Leaves the kernel's results in `outs`, and gives the first one's placement.

    A rehearsal finds which of its tensors the kernel returns, so that `outs` can be their memory.
    """
    target, signature = state.target, Signature(cast(Kernel, state.target.kernels[node.name]))
    _check_annotations(signature, node, inputs)

    def traced(space: Workspace) -> tuple[Tensor, ...]:
        with signature.running(space):
            results = _check_results(signature, node, signature.call(*inputs), outs, allowed)
            for result, out in zip(results, outs, strict=True):
                state.trace.place = result.made or signature.place
                tl.copy(_tensor(out, result.placement, writable=True), result)  # nothing, if they are one
        return results

    end = 0

    def pretend(size: int) -> int:
        nonlocal end
        end += size + 1
        return -end

    place = target.config, state.slice, target.placement.slices, state.system
    rehearsal, space = new_workspace(*place, pretend), new_workspace(*place, state.memory.allocate)
    with state.trace.discarded():
        for result, out in zip(traced(rehearsal), outs, strict=True):
            for number, allocation in enumerate(rehearsal.allocations):
                if _is_whole(result, allocation.tensor):
                    space.given[number] = out
    first, operation = traced(space)[0], state.trace.operation
    # A wrong value is blamed on its last writer, which may be the all-reduce or the bias that follows.
    state.trace.credits[operation] = Origin(operation, signature.name, *(first.made or signature.place))
    return first.placement


def _placement_of(state: State, node: Node) -> Placement:
    shares = state.target.placement.held[node]
    if shares.copies == state.target.placement.slices:
        return REPLICATED
    return Sharded(1) if shares.copies == 1 else LOCAL


def _substitute_norm(state: State, node: RmsNorm, out: tl.Tile, x: tl.Tile) -> None:
    """The kernel sees a row for each run that is normalised: a token, or a token's head."""
    weight = _tensor(state.vector(f"{node.name}.weight", node.size, range(node.size)), REPLICATED)
    placement = REPLICATED if _placement_of(state, node) == REPLICATED else LOCAL
    runs, rows = known(x.columns) // node.size, x[: state.rows]
    if runs > 1:
        rows = rows if x.is_dense else tl.copy(state.scratch(known(x.columns)), rows)
        out, rows = out.split_rows(node.size), rows.split_rows(node.size)
    set_limit(out.rows, runs * state.target.max_rows)
    _call(state, node, [out], [_tensor(rows, placement), weight, node.epsilon], [placement])


def lower_substitute(state: State, node: Node, inputs: Sequence[Value]) -> Value:
    """A norm or the activation. A slice that holds none of a norm's columns does not run its kernel."""
    held = state.target.placement.held[node].of(state.slice)
    buffer = state.buffer(len(held))
    out, tiles = buffer[: state.rows], [each.columns(held) for each in inputs]
    kind = "rms_norm" if isinstance(node, RmsNorm) else "gated_silu"
    with state.operation(node.name, kind, [*(each.name for each in inputs), *node.parameters], [node.name]):
        if not isinstance(node, RmsNorm):
            placement = _placement_of(state, node)
            set_limit(out.rows, state.target.max_rows)
            _call(state, node, [out], [_tensor(tile[: state.rows], placement) for tile in tiles], [placement])
        elif held:
            _substitute_norm(state, node, out, tiles[0])
    return state.result(node.name, buffer, node.width, held.start)


def substitute_product(state: State, node: Linear, out: tl.Tile, x: tl.Tile, weight: tl.Tile) -> bool:
    """A linear layer's product, without its bias. Says whether the kernel did the all-reduce too."""
    set_limit(out.rows, state.target.max_rows)
    if not is_known(x.rows, 1):
        weight = replace(weight, stream=False)  # each tile of rows reads it again (TU-7)
    if state.target.placement.splits[node] == Split.DEPTH:
        inputs = _tensor(x, Sharded(1)), _tensor(weight, Sharded(1))
        return _call(state, node, [out], inputs, [SUM, REPLICATED]) == REPLICATED
    _call(state, node, [out], [_tensor(x, REPLICATED), _tensor(weight, Sharded(0))], [Sharded(1)])
    return False


@tl.kernel
def _fill_mask(
    mask: tl.Tile, query_positions: tl.Tile, key_positions: tl.Tile, window: Window | None
) -> None:
    if window:
        # A key is visible if its distance d has 0 <= d < size, that is |2d + 1 - size| < size.
        tl.subtract(mask, query_positions, key_positions)
        tl.multiply(mask, mask, 2.0)
        tl.add(mask, mask, 1.0)
        tl.subtract(mask, mask, window.as_float)
        tl.absolute(mask, mask)
        tl.less_or_equal(mask, window.as_float, mask)
    else:
        tl.less(mask, query_positions, key_positions)
    tl.multiply(mask, mask, _HIDDEN)


def substitute_attend(state: State, node: Attention, out: Softmax, head: Head, context: Context) -> None:
    """As `kernels.attention.attend`: one head and chunk, over the positions that this slice holds."""
    queries, keys, values = head.queries, head.keys, head.values
    length = context.positions.held_below(head.chunk.position + head.chunk.count)
    with tl.when(length > 0):
        set_limit(length, known(keys.rows))
        set_limit(queries.rows, POSITION_BLOCK * node.q.width // node.k.width)
        mask = tl.Tile.dense(context.scores[0].address, queries.rows, length)
        _fill_mask(mask, head.query_positions, context.key_positions[:, :length], context.window)
        tensors = [_tensor(tile, LOCAL) for tile in (queries, keys[:length], values[:length], mask)]
        _call(state, node, [out.mixed, out.peak, out.total], [*tensors, LOG2_E * context.scale], [LOCAL])
