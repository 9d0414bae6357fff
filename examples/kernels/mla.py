"""DeepSeek-style latent attention (MLA) for one decode step: `python examples/kernels/mla.py`.

The up-projections are absorbed into the query, so every head attends to the same cache. A cache row is a
position's latent vector and then its RoPE key, and the latent vector is also its value.
"""

import math
from typing import Literal

import numpy as np

from tepin import language as tl

HEADS, LATENT, ROPE, CONTEXT = 16, 512, 64, 1024
SCALE = (128 + ROPE) ** -0.5  # by the size of a head before its up-projection was absorbed


@tl.kernel
def mla(
    q: tl.Tensor[tl.bf16],
    cache: tl.Tensor[tl.bf16, tl.Sharded(0)],
    *,
    block: Literal[64, 128, 256] = 64,
    strip: Literal[64, 128, 256] = 64,
):
    scores = tl.empty((q.rows, cache.rows), tl.Sharded(1))
    peak = tl.full((q.rows, 1), -math.inf, tl.Partial("max"))
    for part in tl.blocks(cache.rows, block):
        tl.dot(scores[:, part], q, cache[part].T)
        scores[:, part] *= SCALE * math.log2(math.e)
        tl.maximum(peak, peak, tl.reduce_max(scores[:, part]))
    scores -= tl.all_reduce_max(peak)
    weights = tl.exp2(tl.empty(scores.shape, tl.bf16, tl.Sharded(1)), scores)
    share = 1 / tl.all_reduce_sum(tl.reduce_sum(weights))
    out = tl.empty((q.rows, LATENT), tl.Partial("sum"))
    for part in tl.blocks(LATENT, strip):
        tl.dot(out[:, part], weights, cache[:, part])
        out[:, part] *= share
        tl.all_reduce_sum(out[:, part].assume(tl.Replicated()), out[:, part])
    return out.assume(tl.Replicated())


def reference(q, cache):
    return (q @ cache.T * SCALE).softmax(dim=1) @ cache[:, :LATENT]


def arguments(context=CONTEXT):
    generator = np.random.default_rng(0)
    return [generator.standard_normal((rows, LATENT + ROPE), np.float32) for rows in (HEADS, context)]


if __name__ == "__main__":
    result = tl.check(mla, reference, *arguments(), backend="rtl")
    print(
        f"{result.cycles:,} cycles; the worst error is {result.error:.2g}, of {result.tolerance:.2g} allowed"
    )
