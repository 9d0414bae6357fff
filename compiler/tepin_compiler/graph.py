"""The model graph: what a step computes, with no word of families, slices or memory.

A node stands for its result, a matrix with a row for each token and `width` columns. Its name is the Hugging
Face module's, in which `{layer}` stands for the layer's index.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from .rope import Rotation

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True, eq=False)
class Node:
    name: str

    @property
    def inputs(self) -> tuple["Node", ...]:
        return tuple(value for value in vars(self).values() if isinstance(value, Node))

    @property
    def width(self) -> int:
        return self.inputs[0].width

    @property
    def parameters(self) -> Shapes:
        """The checkpoint's tensors that this node reads."""
        return {}


@dataclass(frozen=True, eq=False)
class Stream(Node):
    """The residual stream, as a layer or the head receives it."""

    size: int

    @property
    def width(self) -> int:
        return self.size


@dataclass(frozen=True, eq=False)
class Embedding(Node):
    vocabulary: int
    size: int
    table: str
    factor: float = 1.0

    @property
    def width(self) -> int:
        return self.size

    @property
    def parameters(self) -> Shapes:
        return {self.table: (self.vocabulary, self.size)}


@dataclass(frozen=True, eq=False)
class RmsNorm(Node):
    """Normalises each run of `size` columns: a whole row, or a head."""

    x: Node
    size: int
    epsilon: float

    @property
    def parameters(self) -> Shapes:
        return {f"{self.name}.weight": (self.size,)}


@dataclass(frozen=True, eq=False)
class Linear(Node):
    """`role` picks the number formats. `tied_to` names the weight, where it is stored under another name."""

    x: Node
    size: int
    role: Literal["attention", "ffn", "router", "head"]
    bias: bool = False
    tied_to: str | None = None

    @property
    def width(self) -> int:
        return self.size

    @property
    def weight(self) -> str:
        return self.tied_to or f"{self.name}.weight"

    @property
    def parameters(self) -> Shapes:
        bias: Shapes = {f"{self.name}.bias": (self.size,)} if self.bias else {}
        return {self.weight: (self.size, self.x.width), **bias}


@dataclass(frozen=True, eq=False)
class Attention(Node):
    """Causal attention over the KV cache, after rotating `q` and `k`.

    `windows` gives, for each layer, how many positions a token sees, its own included; None is all of them.
    `scale` multiplies the scores; None is one over the square root of the head's size.
    """

    q: Node
    k: Node
    v: Node
    rotation: Rotation
    windows: tuple[int | None, ...]
    scale: float | None = None

    @property
    def head_dim(self) -> int:
        return self.rotation.head_dim

    @property
    def kv_heads(self) -> int:
        return self.k.width // self.head_dim


@dataclass(frozen=True, eq=False)
class GatedSilu(Node):
    """silu(gate) × up."""

    gate: Node
    up: Node


@dataclass(frozen=True)
class Stacked:
    """One matrix of every expert: the rows from `first_row` of the module's parameter `name`, of `shape`.

    The checkpoint calls it `stored`. With `{expert}` in that name, each matrix is a tensor by itself.
    """

    name: str
    shape: tuple[int, int, int]
    first_row: int
    stored: str

    @property
    def is_fused(self) -> bool:
        return "{expert}" not in self.stored

    def stored_shapes(self, rows: int) -> Shapes:
        if self.is_fused:
            return {self.stored: self.shape}
        count, _, columns = self.shape
        return {self.stored.replace("{expert}", str(expert)): (rows, columns) for expert in range(count)}


@dataclass(frozen=True, eq=False)
class Experts(Node):
    """For each row of `x`, the `chosen` gated FFNs that `scores` ranks highest, of `size` columns each.

    Their results are weighted by a softmax of their own scores, and added. Ties go to the lowest id.
    """

    x: Node
    scores: Node
    chosen: int
    size: int
    gate: Stacked
    up: Stacked
    down: Stacked

    @property
    def count(self) -> int:
        return self.scores.width

    @property
    def parameters(self) -> Shapes:
        return {
            **self.gate.stored_shapes(self.size),
            **self.up.stored_shapes(self.size),
            **self.down.stored_shapes(self.width),
        }


@dataclass(frozen=True, eq=False)
class Scale(Node):
    x: Node
    factor: float


@dataclass(frozen=True, eq=False)
class Add(Node):
    a: Node
    b: Node


def in_order(result: Node, inputs: Callable[[Node], Iterable[Node]] = lambda node: node.inputs) -> list[Node]:
    """Every node that `result` depends on, each after its inputs, which come in the order of `inputs`."""
    seen: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in seen:
            for source in inputs(node):
                visit(source)
            seen[node] = None

    visit(result)
    return list(seen)


@dataclass(frozen=True)
class Model:
    """`embedding` starts the stream, `layer` gives its next value `layers` times, and `logits` ends it."""

    stream: Stream
    embedding: Embedding
    layer: Node
    layers: int
    logits: Node
    context: int
    """The longest sequence that it was trained for."""

    def nodes(self) -> Iterator[Node]:
        yield self.embedding
        yield from in_order(self.layer)
        yield from in_order(self.logits)

    def parameters(self) -> Shapes:
        """The name and shape of every tensor that the checkpoint must hold."""
        return {
            name.format(layer=layer): shape
            for node in self.nodes()
            for name, shape in node.parameters.items()
            for layer in range(self.layers if "{layer}" in name else 1)
        }
