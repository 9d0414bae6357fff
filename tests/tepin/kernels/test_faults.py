"""What goes wrong once a kernel runs: run-time indices, faults on the chip, and wrong results."""

import functools

import numpy as np
import pytest
import torch

from tepin import ChipError
from tepin import language as tl

X = np.random.default_rng(0).standard_normal((8, 64), np.float32)


def gather(table, indices: tl.Tensor[tl.i32], length: tl.Tensor[tl.i32]):
    out = tl.full((indices.columns, 1), -1)
    for row in tl.range(indices.columns):
        index = indices[0, row].item()
        with tl.when(index != 3):
            out[row] = 0
            for part in tl.blocks(length.item(), 16):
                out[row] += tl.reduce_sum(table[index, part] * 2)  # here
    return out


def test_indices_and_lengths_may_come_at_run_time():
    def reference(table, indices, length):
        return torch.where(indices == 3, -1, 2 * table[indices, :length].sum(1))

    tl.check(gather, reference, X, np.array([7, 3, 0, 5]), np.array([37]))


def overlap(x, *_):
    x[:, 1:] = x[:, :63]  # here
    return x


def uneven_gather(x, *_):
    tl.all_gather(x[:, :7].shard(1))  # here
    return x


def false_promise(x, *_):
    return (x.shard(0) + 1).assume(tl.Replicated())  # here


@pytest.mark.parametrize(
    ("kernel", "index", "length", "backend", "message"),
    [
        (gather, 8, 5, "fsim-rtl", "outside its tensor"),
        (gather, -1, 5, "fsim-rtl", "outside its tensor"),
        (gather, 0, 65, "fsim-torch", "outside its tensor"),
        (overlap, 0, 0, "rtl", "TILE-6"),
        (uneven_gather, 0, 0, "fsim-rtl", "same sizes"),
        (false_promise, 0, 0, "fsim-rtl", "slices 0 and 1 differ"),
    ],
)
def test_a_fault_at_run_time_points_at_its_line(place_of, kernel, index, length, backend, message):
    arguments = [X, np.array([index]), np.array([length])] if kernel is gather else [X]
    with pytest.raises(ChipError, match=rf"^{place_of(kernel)}: .*{message}"):
        tl.run(kernel, *arguments, config="tiny", backend=backend)


def test_a_mismatch_names_the_worst_element_and_who_wrote_it(
    place_of,
):
    def kernel(x: tl.Tensor[tl.Sharded(1)]):
        out = x * 2
        out[5, 3] += 0.002 * (tl.arange(64).shard(1)[0, 3] == 35) + 0.001  # here
        return out

    expected = rf"in 4 of 512 .* worst is \[5, 35\].* Slice 2 .*{place_of(kernel)}\.$"
    with pytest.raises(tl.Mismatch, match=expected):
        tl.check(kernel, lambda x: 2 * x, X)
    tl.check(kernel, lambda x: 2 * x, X, tolerance=1e-2)


@pytest.mark.parametrize(
    ("kernel", "reference", "message"),
    [
        (lambda x: tl.empty(x.shape), lambda x: x, "never wrote it"),
        (lambda x: x * float("nan"), lambda x: x, "nan for"),
        (lambda x: x, lambda x: x / 0, "for -?inf"),
        (lambda x: x, lambda x: x.T, "shape"),
        (lambda x: x, lambda x: (x, x), "gives 1 results"),
        (lambda x: tl.argmax(x.to(tl.bf16)), lambda x: x.argmax(1) * 1.001, "where 0 is allowed"),
    ],
)
def test_no_wrong_result_passes(kernel, reference, message):
    with pytest.raises(tl.Mismatch, match=message):
        tl.check(kernel, reference, X)


@pytest.mark.parametrize("backend", ["fsim-rtl", "fsim-torch", "rtl"])
def test_a_sum_into_a_tensor_that_nothing_cleared_does_not_pass(backend):
    def kernel(x, *, start):
        total = start((8, 1))
        total += tl.reduce_sum(x)
        return total

    check = functools.partial(tl.check, kernel, lambda x: x.sum(1), X, config="tiny", backend=backend)
    check(parameters={"start": lambda shape: tl.full(shape, 0)})
    with pytest.raises(tl.Mismatch, match=r"nan for .* `tl.empty` starts as NaNs"):
        check(parameters={"start": tl.empty})
