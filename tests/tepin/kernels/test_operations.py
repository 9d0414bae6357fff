"""What a kernel computes: operations, formats, placements and run-time integers."""

import numpy as np
import pytest
import torch

from tepin import language as tl
from tepin_compiler.kernels import pointwise

X = np.random.default_rng(0).standard_normal((8, 64), np.float32)


def test_the_compilers_own_kernel_runs_on_tensors():
    def kernel(gate, up):
        pointwise.gated_silu(out := tl.empty(gate.shape), gate, up)
        return out

    tl.check(kernel, lambda gate, up: torch.nn.functional.silu(gate) * up, X, X[::-1])


def test_each_operation_is_pytorchs():
    def kernel(a, b, two):
        return (
            *(a + b, two - a, -a * b, a / b, 3 / a, a < b, a <= 0, a > b, a >= a, a == b, a != a),
            *(tl.minimum(a, b), tl.maximum(0, a), tl.absolute(a), tl.exp2(a), tl.rsqrt(a * a), tl.copy(b)),
            *(tl.select(a > 0, b, 1e39), tl.reduce_sum(a * a), tl.reduce_max(a), tl.argmax(a)),
            *(tl.argmax(a).to(tl.f32), tl.arange(8).T + b, tl.full((2, 3), two), np.float32(2) * a[2:5, 7]),
        )

    def reference(a, b, two):
        return (
            *(a + b, two - a, -a * b, a / b, 3 / a, a < b, a <= 0, a > b, a >= a, a == b, a != a),
            *(torch.minimum(a, b), a.relu(), a.abs(), a.exp2(), (a * a).rsqrt(), b),
            *(torch.where(a > 0, b, torch.inf), (a * a).sum(1), a.amax(1), a.argmax(1)),
            *(a.argmax(1), torch.arange(8)[:, None] + b, torch.full((2, 3), two), 2 * a[2:5, 7]),
        )

    assert tl.check(kernel, reference, torch.tensor(X), X[3], 2).tolerance == 2**-14


@pytest.mark.parametrize(("dtype", "tolerance"), [(tl.bf16, 2**-6), (tl.mxfp8, 0.25), (tl.mxfp4, 0.75)])
def test_formats_round_alike_on_the_host_and_on_the_chip(dtype, tolerance):
    def kernel(x, rounded: tl.Tensor[dtype]):
        return x.to(dtype), x.to(dtype) @ rounded.T

    x = X[:, :45]
    result = tl.check(kernel, lambda x, rounded: (x, x @ rounded.T), x, x)
    assert result.tolerance == tolerance and result.error > tolerance / 8
    tl.check(kernel, lambda x, rounded: (rounded, rounded @ rounded.T), x, x, tolerance=1e-6)
    with pytest.raises(tl.Mismatch):
        tl.check(kernel, lambda x, rounded: (x, -x @ rounded.T), x, x)


def test_placements_follow_each_operation():
    def kernel(x, by_rows: tl.Tensor[tl.Sharded(0)], by_columns: tl.Tensor[tl.Sharded(1)]):
        partial = tl.reduce_sum(by_columns) * 2 + tl.reduce_sum(x.shard(1))
        own_peak = tl.reduce_max(by_columns).assume(tl.Local())
        found = [
            each.placement for each in (partial, own_peak, by_rows.T, by_rows * x[0], by_columns - x[:, 0])
        ]
        assert found == [tl.Partial("sum"), tl.Local(), tl.Sharded(1), tl.Sharded(0), tl.Sharded(1)]
        return (
            tl.all_reduce_sum(partial),
            tl.all_reduce_max(own_peak),
            *map(tl.all_gather, (by_rows, by_columns)),
        )

    tl.check(kernel, lambda x, *_: (3 * x.sum(1), x.amax(1), x, x), X, X, X)


def test_shares_end_at_their_step_and_at_mx_blocks():
    def kernel(x: tl.Tensor[tl.Sharded(1)], stepped: tl.Tensor[tl.Sharded(1, 32)], w: tl.Tensor[tl.mxfp8]):
        assert x.columns in (12, 9) and stepped.columns in (32, 13, 0)
        return tl.all_reduce_sum(stepped.to(tl.mxfp8) @ w.shard(1).T)

    tl.check(kernel, lambda x, stepped, w: w @ w.T, *[X[:, :45]] * 3, tolerance=1e-6)


def test_a_share_along_mx_blocks_keeps_its_step_too():
    def kernel(w: tl.Tensor[tl.mxfp8, tl.Sharded(1, 48)]):
        assert w.columns in (96, 32)
        return tl.all_reduce_sum(w @ w.T)

    tl.check(kernel, lambda w: w @ w.T, X.reshape(4, 128), config="tiny", tolerance=1e-6)


def test_a_run_time_integer_may_be_a_divisor():
    def kernel(x):
        for row in tl.range(1, x.rows):
            x[row] = 100 * (10 // row) + 10 % row
        return x

    output = tl.run(kernel, X).output
    assert output[1:, 0].tolist() == [100 * (10 // row) + 10 % row for row in range(1, 8)]


def test_a_run_time_integer_mixes_with_tensors_on_either_side():
    def kernel(x):
        for row in tl.range(x.rows):
            x[row] = row * x[row] + (row - x[row]) * (row < tl.arange(64))
        return x

    rows = torch.arange(8)[:, None]
    tl.check(kernel, lambda x: rows * x + (rows - x) * (rows < torch.arange(64)), X)
