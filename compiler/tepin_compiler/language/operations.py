"""The tile instructions on tensors. Each checks types, works out the result's, and converts layouts."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from . import instructions, operands, placements
from .calls import ALONG_ROWS, Binary, Typed, Unary, operation, parse_form
from .instructions import Bits
from .layouts import Layout
from .placements import REPLICATED, Partial, Placed, Placement, Sharded
from .scalars import Int, is_known
from .tensors import COLUMN_MAJOR, ROW_MAJOR, DType, Tensor, empty
from .tiles import Tile, Transposed
from .trace import KernelError, current
from .workspace import workspace


def _tensor(name: str, value: object, *dtypes: DType) -> Tensor:
    if isinstance(value, Tensor) and value.dtype in dtypes:
        return value
    message = f"`{name}` needs a tensor of {' or '.join(map(str, dtypes))} here, not {value}."
    if isinstance(value, Tensor) and value.dtype.is_mx:
        message += " Only a product can read an MX tensor."
    elif isinstance(value, Tensor) and dtypes[0] != DType.i32:
        message += f" `.to(tl.{dtypes[0]})` converts one."
    raise KernelError(message)


def _destination(out: Tensor | None, shape: tuple[Int, Int], *traits: Any) -> Tensor:
    """`traits` are the result's: its placement, and then any others."""
    if out is None:
        return empty(shape, *traits)
    if not out.writable:
        raise KernelError("this writes one of the model's own tensors, which others read. Work on a copy.")
    placements.check_write(out.placement, traits[0])
    if not all(is_known(have - need, 0) for have, need in zip(out.shape, shape, strict=True)):
        raise KernelError(f"the result is {_size(shape)}, and its destination is {_size(out.shape)}")
    return out


def _size(shape: tuple[Int, Int]) -> str:
    return " × ".join(str(size) if isinstance(size, int) else "a run-time size" for size in shape)


def _broadcast(tensors: Sequence[Tensor], out: Tensor | None) -> tuple[Int, Int]:
    shapes = [each.shape for each in (tensors if out is None else (out, *tensors))]
    shape: list[Int] = []
    for axis in (0, 1):
        sizes = [each[axis] for each in shapes if not is_known(each[axis], 1)]
        if not all(is_known(size - sizes[0], 0) for size in sizes):
            raise KernelError(f"these shapes do not match: {' and '.join(map(_size, shapes))}")
        shape.append(sizes[0] if sizes else 1)
    return shape[0], shape[1]


def _placed(source: Tensor | float) -> Placed:
    if not isinstance(source, Tensor):
        return Placed()
    return Placed(source.placement, frozenset(axis for axis in (0, 1) if is_known(source.shape[axis], 1)))


def _typed_result(name: str, out: Tensor | None, sources: Sequence[Tensor | float], dtype: DType) -> Tensor:
    """Checks the shapes and placements of element-wise work. A new result keeps its sources' one layout."""
    tensors = [each for each in sources if isinstance(each, Tensor)]
    wanted = None if out is None else out.placement
    placement = placements.of_elementwise(name, [_placed(each) for each in sources], wanted)
    if name == "copy" and not tensors and sources[0] == 0 and wanted:
        placement = wanted  # zeros on every slice add up to zero
    alike = tensors and all(operands.is_alike(each, tensors[0]) for each in tensors)
    layout = tensors[0].layout if alike else ROW_MAJOR
    return _destination(out, _broadcast(tensors, out), placement, dtype, layout)


def _apply(instruction: Callable[..., None], out: Tensor, sources: Sequence[Tensor | float]) -> Tensor:
    if all(operands.is_alike(each, out) for each in sources if isinstance(each, Tensor)):
        workspace().rounded.add(out.tile.format)
        instruction(out.tile, *(each.tile if isinstance(each, Tensor) else each for each in sources))
        return out
    tiles = [operands.read(each) if isinstance(each, Tensor) else each for each in sources]
    with operands.written(out) as tile:
        instruction(tile, *tiles)
    return out


def _elementwise(form: str, meaning: str) -> Any:
    name, _ = parse_form(form)
    instruction = getattr(instructions, name)

    def on_tensors(out: Tensor | None, *sources: Tensor | float) -> Tensor:
        for each in (out, *sources):
            if isinstance(each, Tensor):
                _tensor(name, each, DType.f32, DType.bf16)
        return _apply(instruction, _typed_result(name, out, sources, DType.f32), sources)

    return operation(form, meaning, on_tensors, instruction)


def _copy(out: Tensor | None, source: Tensor | float) -> Tensor:
    dtype = source.dtype if isinstance(source, Tensor) else DType.f32
    out = _typed_result("copy", out, [source], dtype)
    if isinstance(source, Tensor) and operands.is_same(out, source):
        return out  # as `x[a:b] += y` asks, once it has added in place
    if dtype.is_mx:
        raise KernelError(f"only a product can read a tensor of {dtype}")
    if out.dtype.is_mx:
        rule = out.dtype.value[1]
        if isinstance(source, Tensor):
            _tensor("copy", source, DType.f32, DType.bf16)
        return _apply(functools.partial(instructions.quantize, rule=rule), out, [source])
    if out.dtype == DType.i32 != dtype:
        raise KernelError("the chip has no conversion to i32")
    if dtype == DType.i32 != out.dtype:
        return _apply(instructions.int_to_float, out, [source])
    same_shape = isinstance(source, Tensor) and all(
        is_known(have - need, 0) for have, need in zip(out.shape, source.shape, strict=True)
    )
    if isinstance(source, Tensor) and same_shape and not operands.is_alike(out, source):
        workspace().rounded.add(out.tile.format)
        operands.move(out, source)
        return out
    return _apply(instructions.copy, out, [source])


def _divide(out: Tensor | None, a: Tensor | float, b: Tensor | float) -> Tensor:
    if isinstance(b, float) and not b:
        raise KernelError("this divides by zero")
    inverse = reciprocal(b) if isinstance(b, Tensor) else 1 / b
    if out is None and isinstance(inverse, Tensor) and isinstance(a, float) and a == 1:
        return inverse
    return multiply(a, inverse) if out is None else multiply(out, a, inverse)


def _reduction(name: str, meaning: str, of_nothing: float | Bits, dtype: DType = DType.f32) -> Any:
    instruction, kind = getattr(instructions, name), name.removeprefix("reduce_")

    def on_tensors(out: Tensor | None, a: Tensor) -> Tensor:
        if out is not None and isinstance(a, float):
            raise KernelError(f"`{name}` takes no axis. {ALONG_ROWS}")
        placement = placements.of_reduction(kind, _tensor(name, a, DType.f32, DType.bf16).placement)
        out = _tensor(name, _destination(out, (a.rows, 1), placement, dtype), dtype)
        with operands.written(out) as tile:
            if not isinstance(a.columns, int) or not a.columns:
                instructions.copy(tile, of_nothing)  # an empty row writes nothing (TILE-5)
            instruction(tile, operands.read(a))
        return out

    return operation(f"{name}(a)", meaning, on_tensors, instruction)


def _check_factors(name: str, a: Tensor, b: Tensor) -> None:
    """TU-1 and TU-2, in the language's own words."""
    for each in (a, b):
        _tensor(name, each, DType.bf16, DType.mxfp8, DType.mxfp4)
    if a.dtype != b.dtype and (a.dtype, b.dtype) != (DType.mxfp8, DType.mxfp4):
        raise KernelError(f"cannot multiply {a.dtype} by {b.dtype}. Use one format, or mxfp8 by mxfp4.")
    if b.dtype.is_mx and b.layout != COLUMN_MAJOR:
        raise KernelError(
            "MX blocks must lie along the depth, so the second operand is a transpose: `x @ w.T`"
        )


def _product(name: str, multiplier: Callable[[], Callable[..., None]]) -> Typed:
    def on_tensors(out: Tensor | None, a: Tensor, b: Tensor, *, accumulate: bool = False) -> Tensor:
        _check_factors(name, a, b)
        if accumulate and out is None:
            raise KernelError("to accumulate, give the destination first")
        placement = placements.of_product(a.placement, b.placement)
        if not is_known(a.columns - b.rows, 0):
            raise KernelError(f"cannot multiply {_size(a.shape)} by {_size(b.shape)}: the depths differ")
        out = _tensor(name, _destination(out, (a.rows, b.columns), placement), DType.f32)
        left, right = operands.read(a), Transposed(b.tile) if b.layout == COLUMN_MAJOR else operands.read(b)
        with operands.written(out, keep=accumulate) as tile:
            multiplier()(tile, left, right, accumulate=accumulate)
        return out

    return on_tensors


def _all_reduce(kind: str) -> Any:
    name = f"all_reduce_{kind}"

    def on_tensors(out: Tensor | None, a: Tensor) -> Tensor:
        if _tensor(name, a, DType.f32).placement not in (Partial(kind), placements.LOCAL):
            raise KernelError(f"`{name}` takes a partial {kind} or a local tensor, and this is {a.placement}")
        out = _tensor(name, _destination(out, a.shape, REPLICATED), DType.f32)
        with operands.written(out) as tile:
            getattr(workspace().system, name)(tile, operands.read(a))
        return out

    meaning = f"The {kind} of every slice's `a`, which is partial or local. The result is replicated."
    return operation(f"{name}(a)", meaning, on_tensors, getattr(instructions, name))


def _all_gather(out: Tensor | None, a: Tensor) -> Tensor:
    placement, space = _tensor("all_gather", a, DType.f32).placement, workspace()
    if not isinstance(placement, Sharded):
        raise KernelError(f"`all_gather` takes a sharded tensor, and this is {placement}")
    if placement.axis == 1:
        out = _destination(out, (a.rows, a.columns * space.slices), REPLICATED)
        with operands.written(_tensor("all_gather", out, DType.f32)) as tile:
            space.system.all_gather(tile, operands.read(a))
        return out
    # Side by side, parts that are each one long row are the parts one below another.
    part, whole = a.to(ROW_MAJOR).tile, empty((a.rows * space.slices, a.columns))
    if not (part.is_dense and whole.tile.is_dense):
        raise KernelError("gathering rows needs a width that is known at compile time")
    size = a.rows * a.columns
    space.system.all_gather(
        Tile.dense(whole.tile.address, 1, size * space.slices), Tile.dense(part.address, 1, size)
    )
    return whole if out is None else copy(out, whole)


copy: Unary = operation("copy(a)", "`a`, in the destination's format and layout.", _copy, instructions.copy)
absolute: Unary = _elementwise("absolute(a)", "|a|.")
exp2: Unary = _elementwise("exp2(a)", "2 to the power `a`.")
reciprocal: Unary = _elementwise("reciprocal(a)", "1 / a.")
rsqrt: Unary = _elementwise("rsqrt(a)", "1 / √a.")
add: Binary = _elementwise("add(a, b)", "a + b.")
subtract: Binary = _elementwise("subtract(a, b)", "a − b.")
multiply: Binary = _elementwise("multiply(a, b)", "a × b, element by element.")
minimum: Binary = _elementwise("minimum(a, b)", "The smaller of each pair of elements.")
maximum: Binary = _elementwise("maximum(a, b)", "The larger of each pair of elements.")
less: Binary = _elementwise("less(a, b)", "1.0 where a < b, and 0.0 elsewhere.")
less_or_equal: Binary = _elementwise("less_or_equal(a, b)", "1.0 where a ≤ b, and 0.0 elsewhere.")
equal: Binary = _elementwise("equal(a, b)", "1.0 where a = b, and 0.0 elsewhere.")
select: Callable[..., Any] = _elementwise("select(condition, a, b)", "`b` where `condition` is 0, else `a`.")
divide: Binary = operation("divide(a, b)", "`a` times the reciprocal of `b`.", _divide)
reduce_sum: Unary = _reduction("reduce_sum", "A column with each row's sum.", 0.0)
reduce_max: Unary = _reduction("reduce_max", "A column with each row's largest element.", -float("inf"))
argmax: Unary = _reduction("argmax", "An i32 column: where each row is first largest.", Bits(0), DType.i32)
matmul: Callable[..., Any] = operation(
    "matmul(a, b)",
    "As `dot`, but as one instruction on one tensor unit.",
    _product("matmul", lambda: instructions.matmul),
    instructions.matmul,
)
dot: Typed = operation(
    "dot(a, b)",
    "a @ b in f32, of bf16 or MX tensors, on all the tensor units. `accumulate` adds it to the destination.",
    _product("dot", lambda: workspace().product),
)
all_reduce_sum: Callable[..., Any] = _all_reduce("sum")
all_reduce_max: Callable[..., Any] = _all_reduce("max")
all_gather: Callable[..., Any] = operation(
    "all_gather(a)", "The whole of a sharded tensor, on every slice.", _all_gather, instructions.all_gather
)


def full(shape: tuple[Int, Int], value: float, *traits: DType | Placement | Layout) -> Tensor:
    """As `empty`, with every element set."""
    return copy(empty(shape, *traits), value)


def arange(count: Int) -> Tensor:
    """One row: 0, 1, 2 and so on, in FP32."""
    out = empty((1, count))
    with current().summarised() as summary:
        instructions.column_index(out.tile)
        summary(lambda show: f"{show(out)} = arange()")
    return out


def prefetch(operand: Tensor | Tile) -> None:
    """Asks the L1 for it. No result depends on that (TILE-7)."""
    if not isinstance(operand, Tensor | Tile):
        raise KernelError(f"`prefetch` takes a tensor, not {type(operand).__name__}")
    instructions.prefetch(operand.tile if isinstance(operand, Tensor) else operand)
