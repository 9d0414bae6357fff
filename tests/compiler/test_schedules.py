"""Every schedule gives a correct program, each knob acts, and only placement changes a bit."""

import json
import random
from dataclasses import asdict, fields, replace

import numpy as np
import pytest

from tepin_compiler import compile_model
from tepin_compiler.schedule import CHANGES_BITS, CHOICES, Schedule
from tepin_spec.config import PRESETS
from tepin_spec.errors import InputError

# Wide enough for every cut: a tail on each product, and strips of logits.
WIDE = {
    "hidden_size": 300,
    "num_attention_heads": 6,
    "num_key_value_heads": 3,
    "head_dim": 32,
    "intermediate_size": 330,
    "vocab_size": 13_000,
    "attention_bias": True,
    "mlp_bias": True,
}
CUTS = [1, 2, 5, 21, 22, 62]


def chip(slices):
    return replace(PRESETS["tiny"], slices_per_group=slices, tensor_units=2)


def drawn(generator, knobs):
    return {knob: generator.choice(CHOICES[knob]) for knob in sorted(knobs)}


@pytest.mark.parametrize(
    ("seed", "slices", "chips", "family"),
    [(0, 2, 1, "llama"), (1, 3, 1, "llama"), (2, 6, 1, "llama"), (3, 2, 2, "llama"), (4, 2, 1, "qwen3")]
    + [pytest.param(seed, 1 + seed % 7, 1, "llama", marks=pytest.mark.regress) for seed in range(5, 30)],
)
def test_a_random_schedule_is_correct(host, random_model, seed, slices, chips, family):
    folder = random_model(**WIDE | {"vocab_size": 6500, "family": family, "mlp_bias": family == "llama"})
    generator, tokens = random.Random(seed), list(range(100))

    def logits(cuts=(), **knobs):
        schedule = Schedule(**knobs)
        program = compile_model(folder, chip(slices), "bf16", chips=chips, max_context=100, schedule=schedule)
        return host(program).score(tokens, cuts)

    placement = drawn(generator, CHANGES_BITS)
    placed, default = logits(**placement), logits()
    assert np.linalg.norm(placed - default) < 0.02 * np.linalg.norm(default)
    scheduled = logits(CUTS, **placement, **drawn(generator, CHOICES.keys() - CHANGES_BITS))
    np.testing.assert_array_equal(scheduled.view(np.uint32), placed.view(np.uint32))


@pytest.mark.parametrize("knob", CHOICES)
def test_each_knob_changes_the_code(random_model, knob):
    def code(value):
        schedule = Schedule(**{knob: value})
        slices = 6 if knob == "head_ways" else 2
        program = compile_model(random_model(**WIDE), chip(slices), weights=False, schedule=schedule)
        return bytes(program.slices[0].segments[-1].data)

    first, *others = CHOICES[knob]
    assert any(code(value) != code(first) for value in others)


def test_every_knob_has_choices_that_hold_its_default():
    default, knobs = Schedule(), [knob.name for knob in fields(Schedule)]
    assert knobs == list(CHOICES) and set(knobs) > CHANGES_BITS
    assert all(getattr(default, knob) in CHOICES[knob] for knob in knobs)
    assert Schedule(**json.loads(json.dumps(asdict(default)))) == default


@pytest.mark.parametrize(
    "knobs",
    [
        {"qkv_order": "qq"},
        {"o_split": ["heads"]},
        {"few_rows": 0},
        {"few_rows": 2.0},
        {"head_ways": True},
        {"tail": float("nan")},
        {"gap_prefetch": 2},
        {"gap_prefetch": "0.4"},
    ],
)
def test_a_bad_value_is_refused_by_name(knobs):
    with pytest.raises(InputError, match=f"{next(iter(knobs))} must be"):
        Schedule(**knobs)
