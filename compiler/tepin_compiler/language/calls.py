"""How an operation is called: `f(out, *sources)` writes `out`, and `f(*sources)` makes its result."""

import numbers
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any, Protocol, TypeVar, overload

from . import operands
from .instructions import Bits
from .scalars import Scalar
from .tensors import Tensor
from .tiles import Tile
from .trace import KernelError, current

Operand = Tensor | Scalar | float
Out = TypeVar("Out", Tile, Tensor)
Typed = Callable[..., Tensor]
"""An operation on tensors. It takes the destination or None, and then the sources."""

ALONG_ROWS = "A reduction works along each row, and gives one column. For columns, give it `x.T`."
_OPTIONS_ELSEWHERE = {
    **dict.fromkeys(("axis", "dim", "keepdim", "keepdims", "keep_dims"), ALONG_ROWS),
    "out": "Give the destination first.",
}


class Unary(Protocol):
    @overload
    def __call__(self, a: Operand, /) -> Tensor: ...
    @overload
    def __call__(self, out: Out, a: Operand | Tile, /) -> Out: ...


class Binary(Protocol):
    @overload
    def __call__(self, a: Operand, b: Operand, /) -> Tensor: ...
    @overload
    def __call__(self, out: Out, a: Operand | Tile, b: Operand | Tile, /) -> Out: ...


def _source(value: object) -> Tensor | float:
    if isinstance(value, Tensor):
        return value
    if isinstance(value, Scalar):
        return operands.as_float(Bits(value))
    if isinstance(value, numbers.Real):
        return float(value)
    kind = f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
    raise KernelError(
        f"expected a tl.Tensor or a number, not {kind}. An array enters a kernel as an argument."
    )


def parse_form(form: str) -> tuple[str, list[str]]:
    """The name and the sources in text such as `add(a, b)`."""
    name, _, sources = form.removesuffix(")").partition("(")
    return name, sources.split(", ")


def operation(form: str, meaning: str, on_tensors: Typed, on_tiles: Callable[..., None] | None = None) -> Any:
    """`form`, such as `add(a, b)`, and `meaning` are what `help` shows. Bare tiles go to `on_tiles`."""
    (name, names), defaults = parse_form(form), on_tensors.__kwdefaults__ or {}
    count, with_out = len(names), f"{name}(out, {', '.join(names)})"

    def call(*arguments: Any, **options: Any) -> Any:
        if on_tiles and arguments and isinstance(arguments[0], Tile):
            on_tiles(*arguments, **options)
            return arguments[0]
        for option in options.keys() - defaults.keys():
            remedy = _OPTIONS_ELSEWHERE.get(option, f"Write `tl.{form}`.")
            raise KernelError(f"`{name}` has no option `{option}`. {remedy}")
        out = arguments[0] if len(arguments) == count + 1 else None
        if len(arguments) != count and not isinstance(out, Tensor):
            raise KernelError(f"write `tl.{form}`, or `tl.{with_out}` where `out` is a tensor to write")
        with current().summarised() as summary:
            sources = [_source(each) for each in arguments[-count:]]
            result = on_tensors(out, *sources, **options)
            summary(lambda show: f"{show(result)} = {name}({', '.join(map(show, sources))})")
        return result

    call.__name__ = call.__qualname__ = name
    call.__doc__ = f"{meaning}\n\n`{form}` makes a new tensor. `{with_out}` writes `out`, and returns it."
    call.__signature__ = Signature(  # type: ignore[attr-defined]
        [Parameter(each, Parameter.POSITIONAL_ONLY) for each in names]
        + [Parameter(each, Parameter.KEYWORD_ONLY, default=value) for each, value in defaults.items()]
    )
    return call
