"""One slice's whole step: the embedding, the loop over layers, the head and the argmax."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from tepin_spec.config import LINE_BYTES
from tepin_spec.program import LogitsShard, Operation

from .. import language as tl
from ..assembly.instructions import jump_to
from ..graph import Add, Attention, Experts, GatedSilu, Linear, Node, RmsNorm, Scale
from ..kernels.argmax import argmax
from ..kernels.request import Chunks, Request, embed, find_chunks, only_chunk, select_outputs
from ..memory import Memory, known
from ..precision import BF16, Encoding
from .attention import AttentionLowering
from .experts import lower_experts
from .linear import lower_conversion, lower_linear, strip_width, strips
from .order import ordered
from .prefetch import find_gaps, prefetch_code
from .rowwise import lower_add, lower_gated_silu, lower_norm, lower_scale
from .state import State, Target, Value
from .substitution import lower_substitute
from .system import allocate_mailbox

_LAYER_CODE, _OTHER_CODE = 6 << 10, 1 << 10  # in bytes, roughly


@dataclass(frozen=True, kw_only=True)
class SliceProgram:
    """`entry_code` lies at the base and jumps to `code`. The three addresses are the same in every slice."""

    memory: Memory
    entry_code: bytes
    code: tl.Code
    operations: tuple[Operation, ...]
    logits: LogitsShard
    request_address: int
    argmax_address: int
    layer_address: int


def _lower_graph(
    state: State, result: Node, stream: Value, attention: dict[Node, AttentionLowering], *, in_place: bool
) -> Value:
    """Lowers each node in turn, freeing a result after its last use. `in_place` puts `result` in `stream`."""
    nodes = ordered(result, state.target.schedule)
    uses = Counter(source for node in nodes for source in node.inputs)
    gaps = find_gaps(state, nodes)
    values: dict[Node, Value] = {state.target.model.stream: stream}
    converted: dict[Node, dict[Encoding, Value]] = {node: {} for node in nodes}
    for node in nodes:
        inputs, issued = [values[source] for source in node.inputs], state.trace.issued
        if node.name in state.target.kernels and isinstance(node, RmsNorm | GatedSilu):
            values[node] = lower_substitute(state, node, inputs)
        elif isinstance(node, Experts):
            values[node] = lower_experts(state, node, *inputs)
        elif isinstance(node, Scale):
            values[node] = lower_scale(state, node, *inputs)
        elif isinstance(node, RmsNorm):
            values[node] = lower_norm(state, node, *inputs)
        elif isinstance(node, Linear):
            encoding, forms = state.target.operands[node.role].activation, converted[node.x]
            if encoding not in forms:
                forms[encoding] = lower_conversion(state, node.x, inputs[0], encoding)
                if gap := gaps.get(node.x):
                    mixer = attention.get(node.x) if state.is_decoding else None
                    # A long cache keeps the HBM busy itself, and needs the room in the L1.
                    with tl.when(mixer.is_context_short() if mixer else True):
                        gap.fill(values)
            values[node] = lower_linear(state, node, forms[encoding])
        elif isinstance(node, Attention):
            values[node] = attention[node].lower_attention(*inputs)
        elif isinstance(node, GatedSilu):
            values[node] = lower_gated_silu(state, node, *inputs)
        elif isinstance(node, Add):
            into = stream if in_place and node is result else None
            values[node] = lower_add(state, node, inputs[0], inputs[1], into)
        # What follows these waits for them anyway, so it may reuse their inputs' lines of the L1.
        is_awaited = isinstance(node, Add | Attention | Linear) and state.trace.issued > issued
        for source in node.inputs:
            uses[source] -= 1
            if not uses[source] and values[source] is not stream:
                state.memory.release_buffer(values[source].tile, rests=not is_awaited)
                for value in converted[source].values():
                    state.memory.release_buffer(value.tile)
    return values[result]


def _lower_embedding(state: State, request: Request) -> Value:
    model = state.target.model
    node = model.embedding
    tokens = state.target.placement.vocabulary(node.vocabulary).of(state.slice)
    stream = state.result(model.stream.name, state.buffer(node.width), node.width)
    with state.operation(node.name, "embedding", [node.table], [stream.name]):
        table = state.matrix(node.table, node.parameters[node.table], tokens, range(node.width), BF16)
        embed(state.system, stream.tile[: state.rows], request, table, tokens.start)
        if node.factor != 1:
            tl.multiply(stream.tile[: state.rows], stream.tile[: state.rows], node.factor)
    return stream


def _lower_argmax(state: State, logits: Value, address: int) -> None:
    target, name = state.target, f"{logits.name}:argmax"
    pitch = target.placement.held[target.model.logits].pitch
    out = tl.Tile.dense(address, target.max_rows, 1)
    state.memory.describe(name, out, (target.max_rows, 1), (0, 0), element="u32")
    with state.operation(name, "argmax", [logits.name], [name]):
        count = target.schedule.wide_strips
        parts = [
            logits.tile[: state.rows, strip] for strip in strips(known(logits.tile.columns), pitch, count)
        ]
        own, offers = state.scratch(2 * len(parts)), len(parts) * target.placement.slices
        if target.chips == 1:
            both = state.scratch(2 * offers)
            gathered = both[:, :offers], both[:, offers:]
        else:  # a gather between chips fills dense tiles
            gathered = state.scratch(offers), state.scratch(offers)
        argmax(state.system, out[: state.rows], parts, own, gathered, pitch, strip_width(pitch, count))


def _versions(state: State) -> Iterator[None]:
    """Lowers its body on the same buffers for many rows, for a few, and with constant sizes for one."""
    mark, rows = state.memory.mark(), state.rows
    few = min(state.target.schedule.few_rows, state.target.config.tile_rows)
    with tl.when(rows > few):
        yield
    state.has_few_rows = True
    if few > 1:
        with tl.when(rows > 1), tl.when(rows <= few), state.memory.repeat(mark):
            yield
    with tl.when(rows == 1), state.memory.repeat(mark):
        state.rows = 1
        yield
    state.rows, state.has_few_rows = rows, False


@tl.kernel
def step(state: State, request_address: int, argmax_address: int, layer_address: int) -> Value:
    """Returns this slice's logits."""
    model, rows = state.target.model, state.target.max_rows
    prefetch_code(state, _OTHER_CODE)
    state.rows = tl.load(request_address)
    request = Request(request_address, state.rows)
    stream = _lower_embedding(state, request)
    chunks = find_chunks(request, state.memory.allocate(Chunks.size(rows), hot=LINE_BYTES))
    attention: dict[Node, AttentionLowering] = {
        node: AttentionLowering(state, node, chunks) for node in model.nodes() if isinstance(node, Attention)
    }

    for _ in _versions(state):
        prefetch_code(state, _LAYER_CODE)
        state.chunks = [only_chunk(request)] if state.is_decoding else chunks
        for state.layer in tl.range(model.layers, unroll=False):
            tl.store(layer_address, state.layer)
            _lower_graph(state, model.layer, stream, attention, in_place=True)

    name = "model:select_outputs"
    selected = state.result(name, state.buffer(model.stream.width), model.stream.width)
    with state.operation(name, "select_outputs", [stream.name], [name]):
        state.rows = select_outputs(selected.tile, stream.tile, request)
    for _ in _versions(state):
        prefetch_code(state, _OTHER_CODE)
        logits = _lower_graph(state, model.logits, selected, attention, in_place=False)
        _lower_argmax(state, logits, argmax_address)
    return logits


def lower(target: Target, slice_index: int) -> SliceProgram:
    memory = Memory(target.config, slice_index, target.base)
    memory.allocate(len(jump_to(0)))
    layer_address = memory.allocate(4, hot=4)
    request_address = memory.allocate(Request.size(target.max_rows))
    argmax_address = memory.allocate(4 * target.max_rows)
    spill_address = memory.allocate(tl.SPILL_BYTES)
    mailbox = allocate_mailbox(target, memory)
    with tl.Trace() as trace:
        system = tl.System(target.config, target.chips, slice_index, mailbox)
        state = State(target, slice_index, memory, trace, system)
        logits = step(state, request_address, argmax_address, layer_address)
        system.finish()
    code = tl.generate(trace, memory.allocate(0, hot=LINE_BYTES), spill_address)
    memory.allocate(len(code.data))
    tile = logits.tile
    return SliceProgram(
        memory=memory,
        entry_code=jump_to(code.address),
        code=code,
        operations=tuple(state.operations),
        logits=LogitsShard(
            slice_index, known(tile.address), known(tile.stride), logits.first, known(tile.columns)
        ),
        request_address=request_address,
        argmax_address=argmax_address,
        layer_address=layer_address,
    )
