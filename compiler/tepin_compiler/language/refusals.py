"""What numpy, PyTorch and Triton have and the language does not, each refused with what to write instead."""

import difflib
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NoReturn

from .trace import KernelError

_FORMULAS = {
    "exp": "tl.exp2(x * math.log2(math.e))",
    "sigmoid": "1 / (1 + tl.exp2(x * -math.log2(math.e)))",
    "tanh": "2 / (1 + tl.exp2(x * (-2 * math.log2(math.e)))) - 1",
    "sqrt": "tl.reciprocal(tl.rsqrt(x))",
    "relu": "tl.maximum(x, 0)",
    "abs": "tl.absolute(x)",
    "sum": "tl.reduce_sum(x)",
    "mean": "tl.reduce_sum(x) / x.columns",
    "where": "tl.select(condition, a, b)",
    "zeros": "tl.full(shape, 0)",
    "ones": "tl.full(shape, 1)",
    "zeros_like": "tl.full(x.shape, 0, x.placement)",
    "empty_like": "tl.empty(x.shape, x.placement)",
    "float32": "tl.f32",
    "int32": "tl.i32",
    "jit": "@tl.kernel",
    **dict.fromkeys(("max", "amax"), "tl.reduce_max(x)"),
    **dict.fromkeys(("min", "amin"), "-tl.reduce_max(-x)"),
    **dict.fromkeys(("clamp", "clip"), "tl.minimum(tl.maximum(x, low), high)"),
    **dict.fromkeys(("copy", "clone"), "tl.copy(x)"),
    **{name: f"tl.{name}(x)" for name in ("argmax", "exp2", "reciprocal", "rsqrt")},
}
_REMEDIES = {
    **{name: f"Write `{formula}`." for name, formula in _FORMULAS.items()},
    **dict.fromkeys(("astype", "float"), "Write `x.to(tl.f32)` or `x.to(tl.bf16)`."),
    "bfloat16": "The format is `tl.bf16`, and `x.to(tl.bf16)` converts to it.",
    **dict.fromkeys(
        ("reshape", "view", "flatten", "squeeze", "unsqueeze", "transpose"),
        "Index it, or use `.T`: a tensor always has two axes.",
    ),
    **dict.fromkeys(("cat", "concatenate", "stack"), "Make the whole with `tl.empty`, and assign to slices."),
    **dict.fromkeys(
        ("log", "log2", "erf", "sin", "cos", "pow"),
        "The chip's only special functions are `tl.exp2`, `tl.reciprocal` and `tl.rsqrt`.",
    ),
}


class MissingName(KernelError, AttributeError):
    """An `AttributeError` too, so that `hasattr` works."""


def refuse_name(owner: str, names: Iterable[str], name: str) -> NoReturn:
    """For a `__getattr__` of `owner`, which has only `names`."""
    close = difflib.get_close_matches(name, names, 1, 0.8)
    guess = f"Did you mean `{close[0]}`?" if close else "docs/kernels.md lists what it has."
    raise MissingName(f"{owner} has no `{name}`. {_REMEDIES.get(name, guess)}")


def _refusal(message: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise KernelError(message)

    return refuse


class Refusals:
    """A base of `Tensor`."""

    __bool__ = _refusal("a tensor's values are known only at run time. Choose with `tl.select`, not `if`.")
    __float__ = _refusal("Python cannot compute on a kernel's tensor, which lies on the chip. Use `tl`.")
    __iter__ = _refusal("a tensor cannot be iterated. Index it in a loop over `tl.range` or `tl.blocks`.")
    __abs__ = _refusal("`abs` takes no tensor. Write `tl.absolute(x)`.")
    __pow__ = __rpow__ = _refusal("a tensor has no `**`. Write `x * x`, `tl.rsqrt(x)` or `tl.exp2(x)`.")
    __and__ = __or__ = __invert__ = _refusal(
        "a tensor has no `&`, `|` or `~`. True is 1.0, so write `a * b`, `tl.maximum(a, b)` or `1 - a`."
    )
    __torch_function__ = classmethod(
        _refusal("PyTorch cannot compute on a kernel's tensor, which lies on the chip. Use `tl`.")
    )

    if not TYPE_CHECKING:  # a type checker would take any name for present

        def __getattr__(self, name: str) -> NoReturn:
            refuse_name("a tensor", dir(self), name)
