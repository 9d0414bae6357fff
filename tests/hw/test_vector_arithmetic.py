"""The vector unit's quantiser and special functions against exact arithmetic (spec: NUM-8, NUM-13)."""

import bisect
import itertools
import math
import random
import struct

import pytest

from tepin_hw.vector.beat import Path
from tepin_hw.vector.lane import VectorLane
from tepin_hw.vector.quantiser import ElementQuantiser
from tepin_spec.isa import Format, VectorOp

# The sign's bit, the fraction bits, the bias and the largest value (NUM-5).
FORMATS = {Format.E4M3: (7, 3, 7, 448), Format.E5M2: (7, 2, 15, 57344), Format.E2M1: (3, 1, 1, 6)}


def word_of(value):
    return struct.unpack("<I", struct.pack("<f", value))[0]


def value_of(word):
    return struct.unpack("<f", struct.pack("<I", word))[0]


def magnitudes(form):
    sign_bit, p, bias, largest = FORMATS[form]
    fields = (divmod(code, 1 << p) for code in range(1 << sign_bit))
    values = (2.0 ** (max(e, 1) - bias) * ((e > 0) + f / 2**p) for e, f in fields)
    return [value for value in values if value <= largest]


def nearest_code(values, x):
    above = min(bisect.bisect_left(values, x), len(values) - 1)
    return min({max(above - 1, 0), above}, key=lambda code: (abs(values[code] - x), code % 2))


@pytest.mark.parametrize("form", FORMATS, ids=lambda form: form.name)
def test_quantiser_rounds_at_and_beside_every_code_and_tie(simulate, form):
    """Scales 0 and 3 make the small inputs FP32 subnormals."""
    values = magnitudes(form)
    ties = [(low + high) / 2 for low, high in itertools.pairwise(values)]
    points = [*values, *ties, *(values[1] / 2**k for k in range(2, 9)), values[-1] * 1.1, values[-1] * 64]
    quantiser = ElementQuantiser(tuple(FORMATS))
    rng = random.Random(1)

    async def bench(ctx):
        ctx.set(quantiser.format, form)
        for scale, point, nudge in itertools.product((0, 3, 127, 230), points, (-1, 0, 1)):
            word, sign = max(0, word_of(point * 2.0 ** (scale - 127)) + nudge), rng.getrandbits(1)
            ctx.set(quantiser.scale, scale)
            ctx.set(quantiser.value, word | sign << 31)
            code = nearest_code(values, value_of(word) / 2.0 ** (scale - 127))
            assert ctx.get(quantiser.code) == code | sign << FORMATS[form][0], (hex(word), scale)
        ctx.set(quantiser.scale, 255)
        assert ctx.get(quantiser.code) == 0

    simulate(quantiser, bench, clocked=False)


def special_function_cases():
    """A point on every segment of every curve, and arguments whose result is exact, each with its bound."""
    rng = random.Random(2)
    for segment in range(128):
        v = (segment + rng.random()) / 128
        power = 4.0 ** rng.randrange(-60, 60)
        yield VectorOp.VEXP2, v + rng.randrange(-20, 20), lambda x: 2**x, 1
        yield VectorOp.VRCP, -(1 + v) * power, lambda x: 1 / x, 1
        yield VectorOp.VRSQRT, (1 + v) * power, lambda x: x**-0.5, 1
        yield VectorOp.VRSQRT, (2 + 2 * v) * power, lambda x: x**-0.5, 1
    for n in (-149, -127, -1, 0, 127):
        yield VectorOp.VEXP2, n, lambda x: 2**x, 0
        yield VectorOp.VRCP, 2.0 ** max(n, -127), lambda x: 1 / x, 0
        yield VectorOp.VRSQRT, 4.0 ** int(n / 2), lambda x: 1 / math.sqrt(x), 0


def test_special_functions_are_within_an_ulp_on_every_segment(simulate):
    cases = list(special_function_cases())
    lane = VectorLane()
    results = []

    async def bench(ctx):
        ctx.set(lane.path, Path.SPECIAL)
        for cycle in range(len(cases) + VectorLane.LATENCY[Path.SPECIAL]):
            ctx.set(lane.valid, cycle < len(cases))
            if cycle < len(cases):
                ctx.set(lane.op, cases[cycle][0])
                ctx.set(lane.a, word_of(cases[cycle][1]))
            if ctx.get(lane.result_valid):
                results.append(value_of(ctx.get(lane.result)))
            await ctx.tick()

    simulate(lane, bench)
    for (op, x, function, ulps), result in zip(cases, results, strict=True):
        true = function(value_of(word_of(x)))
        ulp = 2.0 ** (math.frexp(true)[1] - 24)
        assert abs(result - true) < ulp if ulps else result == true, (op, x)
