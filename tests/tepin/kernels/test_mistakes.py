"""What is refused before a kernel runs, with its line and its remedy."""

import math
import pickle

import numpy as np
import pytest
import torch

from tepin import InputError
from tepin import language as tl

X = np.random.default_rng(0).standard_normal((8, 64), np.float32)


def carried_round_a_loop(x):
    peak = x[0]
    for row in tl.range(8):  # here
        peak = tl.maximum(peak, x[row])
    return peak


def carried_out_of_a_conditional(x):
    result = x
    with tl.when(tl.argmax(x[0]).item() > 3):  # here
        result = x + 1
    return result


def left_early(x):  # here
    for row in tl.range(8):
        return x[row]


def counted_by_python(x):
    for row in range(tl.argmax(x[0]).item()):  # here
        x[row] = 0


def misspelt(x):
    return x.colums  # here


def indexed(indices: tl.Tensor[tl.i32]):
    return indices


def barely_annotated(x: tl.bf16):
    return x


def square(x):
    return x[:, :8].to(tl.bf16)


MISTAKES = [
    (lambda x: x + x[:3], "shapes do not match: 8 × 64 and 3 × 64"),
    (lambda x: tl.add(x[0], x, x), "the result is 8 × 64, and its destination is 1 × 64"),
    (lambda x: x @ x.T, r"needs a tensor of bf16 or .* `.to\(tl.bf16\)` converts"),
    (lambda x: x.to(tl.bf16) @ x.to(tl.bf16), "depths differ"),
    (lambda x: x.to(tl.mxfp8) @ x.to(tl.bf16).T, "cannot multiply mxfp8 by bf16"),
    (lambda x: x[:, :8].to(tl.mxfp8) @ x.to(tl.mxfp8), "is a transpose"),
    (lambda x: x.to(tl.mxfp8) + 1, "f32 or bf16 .* Only a product"),
    (lambda x: x.to(tl.mxfp8)[:, 16:], "multiple of 32"),
    (lambda x: x.to(tl.i32), "no conversion to i32"),
    (lambda x: x[4:9], "4:9 lies outside an axis of size 8"),
    (lambda x: x[1.5], "expected an integer"),
    (lambda x: x[:, -1], "cannot be negative"),
    (lambda x: x[..., :32], "always has two axes"),
    (lambda x: x[::2], "no step"),
    (lambda x: x + X, "not numpy.ndarray. An array enters a kernel as an argument"),
    (lambda x: tl.add(x), r"write `tl.add\(a, b\)`, or `tl.add\(out, a, b\)`"),
    (lambda x: tl.add(x, x, out=x), "destination first"),
    (lambda x: tl.exp2(tl.reduce_sum(x.shard(1))), "partial sum. Finish it with `tl.all_reduce_sum`"),
    (lambda x: tl.reduce_sum(x.shard(1)) + 1, "partial sum"),
    (lambda x: x - tl.reduce_max(x.shard(1)), "partial max"),
    (lambda x: tl.reduce_sum(x.shard(1)), "returns this, and .* partial sum"),
    (lambda x: tl.copy(x[:, 0], tl.reduce_sum(x.shard(1))), "partial sum"),
    (lambda x: tl.full((1, 1), 1, tl.Partial("sum")), r"Replicated\(\), and its destination is Partial"),
    (lambda x: tl.all_reduce_sum(x), "this is Replicated"),
    (lambda x: tl.all_reduce_sum(tl.reduce_max(x.shard(1))), r"this is Partial\('max'\)"),
    (lambda x: x.shard(0) + x[:2], r"\.shard\(0\)"),
    (lambda x: x.shard(0) + x.shard(1), "by rows and another by columns"),
    (lambda x: square(x).shard(0) @ square(x).shard(1), "no slice has the operands"),
    (lambda x: (x + 0).assume(tl.Local()), "how its parts join"),
    (lambda x: x if x[0, 0] > 0 else -x, "tl.select"),
    (lambda x: x if tl.argmax(x[0]).item() > 0 else -x, "only at run time"),
    (lambda x: tl.empty((tl.argmax(x[0]).item(), 1)), "nothing bounds it"),
    (lambda x: tl.empty((1 << 20, 1 << 20)), "does not fit"),
    (lambda x: x[:3].to(tl.Blocked(2, 2)), "powers of two"),
    (lambda x: x.to(tl.Linear([1, 2, 4], [1, 2, 4, 8, 16, 32])), "offset of its own"),
    (lambda x: x.to(tl.Swizzled(4, 32))[:4, :32], "one stride"),
    (lambda x: x.to("bf16"), "expected a format"),
    (lambda x: x.to(tl.ColumnMajor), "Call it"),
    (lambda x: x.shard(2), "axis 0 or 1"),
    (lambda x: tl.reduce_sum(x, axis=0), "no option `axis`. A reduction works along each row"),
    (lambda x: tl.reduce_sum(x, 1), "takes no axis"),
    (lambda x: x.sum(1), r"no `sum`. Write `tl.reduce_sum\(x\)`"),
    (lambda x: x.tanh(), "a tensor has no `tanh`. Write `2 / "),
    (lambda x: tl.log(x), "the kernel language has no `log`. The chip's only special functions"),
    (lambda x: tl.recipocal(x), "Did you mean `reciprocal`"),
    (lambda x: math.exp(x), "Python cannot compute"),
    (lambda x: x * [2][1], "IndexError"),
    (lambda x: x.reshape(64, 8), "always has two axes"),
    (lambda x: x**2, r"Write `x \* x`"),
    (lambda x: abs(x), "tl.absolute"),
    (lambda x: (x > 0) & (x < 1), r"write `a \* b`"),
    (lambda x: torch.tanh(x), "PyTorch cannot compute"),
    (lambda x: None, "must return a tensor"),
    (lambda x, y: x, "is given 1$"),
    (carried_round_a_loop, r"`peak\[:\] = "),
    (carried_out_of_a_conditional, "`result` is given a new value"),
    (left_early, "left a run-time loop"),
    (counted_by_python, "Use `tl.range`"),
    (misspelt, "Did you mean `columns`"),
    (barely_annotated, r"annotate x as `tl.Tensor\[tl.bf16\]`"),
]


@pytest.mark.parametrize(("kernel", "message"), MISTAKES)
def test_a_mistake_points_at_its_line(place_of, kernel, message):
    with pytest.raises(tl.KernelError, match=rf"^{place_of(kernel)}: .*{message}") as caught:
        tl.run(kernel, X)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tl.run(print, X), "Python function"),
        (lambda: tl.run(misspelt, X[None]), "1 or 2 axes"),
        (lambda: tl.run(misspelt, "text"), "array of real numbers"),
        (lambda: tl.run(indexed, X), "32-bit integers"),
        (lambda: tl.run(indexed, 1), "is a tensor"),
        (lambda: tl.run(misspelt, X, parameters={"block": 1}), "no parameter 'block'"),
        (lambda: tl.run(misspelt, X, backend="gpu"), "or timing"),
        (lambda: tl.run(misspelt, X, trace="trace.json"), "backend rtl"),
        (lambda: tl.run(misspelt, X, profile=True), "backend rtl"),
        (lambda: tl.check(misspelt, abs, X, tolerance=float("nan")), "finite"),
        (lambda: tl.kernel(misspelt)(X), "tl.run"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_endless_unrolling_is_stopped(place_of, monkeypatch):
    def kernel(x):
        while True:
            x += 1  # here

    monkeypatch.setattr("tepin_compiler.language.trace.MAX_STEPS", 100)
    with pytest.raises(tl.KernelError, match=rf"{place_of(kernel)}: the code has grown"):
        tl.run(kernel, X)


def test_a_missing_name_is_still_an_attribute_error():
    assert not hasattr(tl, "tanh")
    tl.run(lambda x: x + hasattr(x, "tanh"), X)


def test_the_formulas_that_errors_give_are_pytorchs():
    elementwise = ("exp", "sigmoid", "tanh", "sqrt", "relu", "abs", "zeros_like")
    reductions = ("sum", "mean", "amax", "amin")

    def kernel(x):
        results = []
        for name in (*elementwise, *reductions):
            with pytest.raises(tl.KernelError) as caught:
                getattr(tl, name)
            results.append(eval(caught.value.message.split("`")[3], {"tl": tl, "math": math, "x": x}))
        return tuple(results)

    def reference(x):
        by_element = [getattr(torch, name)(x) for name in elementwise]
        return by_element + [getattr(torch, name)(x, 1) for name in reductions]

    tl.check(kernel, reference, X + 1, config="tiny")
