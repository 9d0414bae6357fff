"""The shared FP32 blocks against numpy (spec: NUM-1 to NUM-3)."""

import itertools
import random

import numpy as np
import pytest
from amaranth import Module, Signal

from tepin_hw.arithmetic import fp32
from tepin_hw.arithmetic.adder import Fp32Adder
from tepin_hw.arithmetic.bits import leading_zeros
from tepin_hw.arithmetic.rounder import Fp32Rounder

NAN = 0x7FC00000
MAGNITUDES = [0, 1, 2, 0x7FFFFF, 0x800000, 0x800001, 0x33800000, 0x33800001, 0x3F7FFFFF, 0x3F800000]
MAGNITUDES += [0x3F800001, 0x72FFFFFF, 0x73000000, 0x7F000000, 0x7F7FFFFF, 0x7F800000, 0x7F800001, 0x7FFFFFFF]
EDGES = [magnitude | sign for magnitude in MAGNITUDES for sign in (0, 1 << 31)]


def value_of(word):
    return np.uint32(word).view(np.float32)


def word_of(value):
    return NAN if np.isnan(value) else int(np.float32(value).view(np.uint32))


def runs_of_bits(rng, width):
    """Long runs of ones and zeros, which reach ties and carries far more often than uniform bits."""
    bits = rng.getrandbits(width) if rng.random() < 0.3 else 0
    for _ in range(rng.randrange(5)):
        bits ^= (1 << rng.randint(0, width)) - 1
    return bits


def run_pipeline(simulate, block, cases, rng):
    """Feeds the cases with gaps and stalls, checks the latency, and returns the results."""
    results = []

    async def bench(ctx):
        waiting = list(reversed(cases))
        in_flight = [0] * block.LATENCY
        while len(results) < len(cases):
            valid, enable = bool(waiting) and rng.random() < 0.9, rng.random() < 0.9
            ctx.set(block.valid, valid)
            ctx.set(block.enable, enable)
            if valid and enable:
                for name, value in waiting.pop().items():
                    ctx.set(getattr(block, name), value)
            assert ctx.get(block.result_valid) == in_flight[0]
            if enable:
                if in_flight[0]:
                    results.append(ctx.get(block.result))
                in_flight = [*in_flight[1:], valid]
            await ctx.tick()

    simulate(block, bench)
    return results


def evaluate(simulate, m, inputs, outputs, cases):
    results = []

    async def bench(ctx):
        for case in cases:
            for signal, value in zip(inputs, case, strict=True):
                ctx.set(signal, value)
            results.append(tuple(ctx.get(output) for output in outputs))

    simulate(m, bench, clocked=False)
    return results


def test_adder_matches_numpy(simulate):
    rng = random.Random(1)
    pairs = list(itertools.product(EDGES, repeat=2))
    for _ in range(6000):
        first = rng.choice([rng.randrange(255), rng.randrange(30), 254])
        second = min(max(first + rng.choice([-1, 0, 1, rng.randint(-40, 40)]), 0), 254)
        pairs.append([rng.getrandbits(1) << 31 | e << 23 | runs_of_bits(rng, 23) for e in (first, second)])
    results = run_pipeline(simulate, Fp32Adder(), [{"a": a, "b": b} for a, b in pairs], rng)
    with np.errstate(all="ignore"):
        for (a, b), result in zip(pairs, results, strict=True):
            assert result == word_of(value_of(a) + value_of(b)), f"{a:#x} + {b:#x}"


@pytest.mark.parametrize("width", [8, 26, 31, 48, 72])
def test_rounder_matches_numpy(simulate, width):
    rng = random.Random(width)
    cases = []
    for _ in range(1500):
        # At most 53 bits are significant, so binary64 holds the exact value.
        magnitude = runs_of_bits(rng, min(width, 53)) << rng.randint(0, max(width - 53, 0))
        top = rng.choice([rng.randint(-153, -123), rng.randint(126, 130), rng.randint(-900, 900), 0])
        cases.append(
            {
                "sign": rng.getrandbits(1),
                "magnitude": magnitude,
                "exponent": top - magnitude.bit_length(),
                "infinite": rng.random() < 0.02,
                "nan": rng.random() < 0.02,
            }
        )
    results = run_pipeline(simulate, Fp32Rounder(width=width), cases, rng)
    with np.errstate(all="ignore"):
        for case, result in zip(cases, results, strict=True):
            exact = np.inf if case["infinite"] else np.ldexp(float(case["magnitude"]), case["exponent"])
            assert result == word_of(np.nan if case["nan"] else -exact if case["sign"] else exact), case


@pytest.mark.parametrize("width", [1, 2, 7, 8, 9])
def test_leading_zeros_of_every_value(simulate, width):
    m = Module()
    value = Signal(width)
    counts = evaluate(simulate, m, [value], [leading_zeros(m, value)], [(n,) for n in range(1 << width)])
    assert counts == [(width - n.bit_length(),) for n in range(1 << width)]


def test_maximum_matches_numpy_and_orders_zeros(simulate):
    a, b = Signal(32), Signal(32)
    pairs = list(itertools.product(EDGES, repeat=2))
    results = evaluate(simulate, Module(), [a, b], [fp32.maximum(a, b)], pairs)
    with np.errstate(all="ignore"):
        for (x, y), (result,) in zip(pairs, results, strict=True):
            expected = word_of(np.maximum(value_of(x), value_of(y)))
            assert result == (0 if {x, y} == {0, 1 << 31} else expected), f"{x:#x}, {y:#x}"
