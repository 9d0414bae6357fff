"""Compiled models on `fsim`, against Hugging Face and against themselves."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tepin_compiler import PRECISIONS, compile_model
from tepin_fsim import Simulator
from tepin_spec.config import MAX_CHIPS, PRESETS
from tepin_spec.errors import InputError
from tepin_spec.program import Row
from tepin_verif.golden import compare, golden_logits, twin_logits

CHIPS = {
    1: replace(PRESETS["small"], groups=1, slices_per_group=1, tensor_units=3),
    2: PRESETS["tiny"],
    4: PRESETS["small"],
    6: replace(PRESETS["small"], slices_per_group=3),
    64: PRESETS["wide"],
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
MODELS = {
    "llama": {},
    "ragged": {
        "hidden_size": 45,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "head_dim": 10,
        "intermediate_size": 77,
        "vocab_size": 101,
        "attention_bias": True,
        "mlp_bias": True,
        "tie_word_embeddings": True,
        "rope_parameters": LLAMA3_ROPE,
        "dtype": torch.float32,
    },
    "narrow": {
        "hidden_size": 32,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "intermediate_size": 40,
        "vocab_size": 50,
    },
    "mistral": {"family": "mistral", "sliding_window": 21, "num_key_value_heads": 4, "dtype": torch.float16},
    "qwen2": {
        "family": "qwen2",
        "use_sliding_window": True,
        "sliding_window": 40,
        "max_window_layers": 1,
        "rope_parameters": {"rope_type": "linear", "rope_theta": 1000.0, "factor": 4.0},
    },
    "qwen3": {"family": "qwen3", "head_dim": 24, "num_attention_heads": 6, "num_key_value_heads": 3},
}


def tokens_for(program, count, seed=0):
    return np.random.default_rng(seed).integers(program.model.vocab_size, size=count).tolist()


def error(logits, golden):
    """Each row's distance from the golden, relative to its size."""
    return np.linalg.norm(logits - golden, axis=1) / np.linalg.norm(golden, axis=1)


def assert_as_close_as_the_twin(logits, folder, tokens, precision):
    golden, twin = np.asarray(golden_logits(folder, tokens).logits), twin_logits(folder, tokens, precision)
    assert compare(golden, logits, tokens).kl < 1.5 * compare(golden, twin, tokens).kl
    assert error(logits, golden).max() < 2 * error(np.asarray(twin), golden).max()


def assert_same_bits(a, b):
    np.testing.assert_array_equal(a.view(np.uint32), b.view(np.uint32))


@pytest.mark.parametrize("slices", [1, 2, 4, 6])
@pytest.mark.parametrize("name", MODELS)
def test_logits_match_hugging_face_however_the_tokens_are_cut(host, random_model, name, slices):
    folder = random_model(**MODELS[name])
    program = compile_model(folder, CHIPS[slices], "bf16", max_context=230)
    tokens = tokens_for(program, 230)
    logits = host(program).score(tokens)
    assert_as_close_as_the_twin(logits, folder, tokens, "bf16")
    assert_same_bits(host(program).score(tokens, [1, 2, 7, 31, 32, 33, 100, 101, 190, 228, 229]), logits)


@pytest.mark.parametrize("precision", [name for name in PRECISIONS if name != "bf16"])
@pytest.mark.parametrize(("name", "slices"), [("llama", 2), ("ragged", 4), ("narrow", 6)])
def test_each_mx_precision_loses_what_its_twin_does(host, random_model, name, slices, precision):
    folder = random_model(**MODELS[name])
    program = compile_model(folder, CHIPS[slices], precision)
    tokens = tokens_for(program, 128)
    logits = host(program).score(tokens)
    assert_as_close_as_the_twin(logits, folder, tokens, precision)
    assert_same_bits(host(program).score(tokens, [1, 5, 70, 71]), logits)


@pytest.mark.parametrize(
    ("name", "slices", "chips", "precision"),
    [
        ("mistral", 2, 2, "bf16"),
        ("ragged", 2, 3, "bf16"),
        ("llama", 1, 8, "mxfp8"),
        ("qwen3", 1, 3, "mxfp4-ffn"),
        ("narrow", 4, 2, "mxfp4"),
        *(
            pytest.param(name, 2, chips, precision, marks=pytest.mark.regress)
            for name, chips in (("llama", 2), ("qwen2", 3), ("ragged", 8))
            for precision in PRECISIONS
        ),
    ],
)
def test_a_model_on_several_chips(host, random_model, name, slices, chips, precision):
    folder = random_model(**MODELS[name])
    program = compile_model(folder, CHIPS[slices], precision, chips=chips, max_context=128)
    tokens = tokens_for(program, 128)
    logits = host(program).score(tokens)
    assert_as_close_as_the_twin(logits, folder, tokens, precision)
    assert_same_bits(host(program).score(tokens, [1, 2, 7, 100, 101]), logits)
    # The same shares on one chip, whose groups stand for the chips. NET-3's tree is theirs for these counts.
    one_chip = replace(CHIPS[slices], groups=chips, slices_per_group=slices)
    assert_same_bits(host(compile_model(folder, one_chip, precision, max_context=128)).score(tokens), logits)


@pytest.mark.regress
def test_a_model_on_the_most_chips(host, random_model):
    folder = random_model(**MODELS["narrow"], num_hidden_layers=1)
    program = compile_model(folder, CHIPS[1], "bf16", chips=MAX_CHIPS, max_context=64)
    tokens = tokens_for(program, 40)
    assert_as_close_as_the_twin(host(program).score(tokens, [39]), folder, tokens, "bf16")


def test_a_system_of_too_many_slices_is_refused_before_the_model_is_read():
    with pytest.raises(InputError, match=r"2,112 slices.*--chips 32 or fewer"):
        compile_model("no/such-model", "jalapeno", chips=33)


def test_steps_with_no_output_and_several_sequences_on_two_chips(host, random_model):
    program = compile_model(random_model(), CHIPS[2], chips=2, max_context=64, max_sequences=2, base=1 << 20)
    first, second = tokens_for(program, 3), tokens_for(program, 3, seed=1)
    system = host(program)
    system.step([Row(s, at, text[at]) for at in range(2) for s, text in enumerate((first, second))])
    together = system.step([Row(0, 2, first[2], True), Row(1, 2, second[2], True)])
    assert_same_bits(together, np.stack([host(program).score(text)[2] for text in (first, second)]))


def test_a_model_with_fewer_blocks_heads_and_tokens_than_slices(host, random_model):
    folder = random_model(**MODELS["narrow"])
    program = compile_model(folder, CHIPS[64], "mxfp8")
    tokens = tokens_for(program, 100)
    logits = host(program).score(tokens)
    assert_as_close_as_the_twin(logits, folder, tokens, "mxfp8")
    assert_same_bits(host(program).score(tokens, [33, 99]), logits)


@pytest.mark.parametrize(("name", "mode"), [("llama", "torch"), ("mistral", "rtl")])
def test_a_context_longer_than_2048(host, random_model, name, mode):
    folder = random_model(**MODELS[name], max_position_embeddings=4096)
    program = compile_model(folder, CHIPS[4], "bf16", max_context=2100)
    tokens = tokens_for(program, 2100)
    assert_as_close_as_the_twin(host(program, mode=mode).score(tokens, [2099]), folder, tokens, "bf16")


@pytest.mark.parametrize(("name", "slices"), [("llama", 2), ("ragged", 4), ("narrow", 2)])
def test_decoding_in_a_long_context_gives_the_bits_of_a_prefill(host, random_model, name, slices):
    program = compile_model(random_model(**MODELS[name]), CHIPS[slices], max_context=640)
    tokens = tokens_for(program, 640)
    alone = [*range(253, 259), *range(478, 484), *range(509, 515), 600, 601, 639]
    assert_same_bits(host(program).score(tokens, alone), host(program).score(tokens))


def test_a_vocabulary_wider_than_an_instruction(host, random_model):
    folder = random_model(**MODELS["narrow"] | {"vocab_size": 140_001})
    program = compile_model(folder, replace(CHIPS[2], tensor_units=2), "bf16")
    tokens = tokens_for(program, 40)
    logits = host(program).score(tokens, [1, 4])
    assert_as_close_as_the_twin(logits, folder, tokens, "bf16")


def test_the_comparison_notices_a_window_that_is_off_by_one(host, random_model):
    program = compile_model(random_model(**MODELS["mistral"] | {"sliding_window": 22}), CHIPS[2], "bf16")
    tokens = tokens_for(program, 64)
    with pytest.raises(AssertionError):
        assert_as_close_as_the_twin(
            host(program).score(tokens), random_model(**MODELS["mistral"]), tokens, "bf16"
        )


@pytest.mark.parametrize("slices", [2, 6])
def test_sequences_in_one_step_give_what_each_gives_alone(host, random_model, slices):
    program = compile_model(random_model(), CHIPS[slices], max_context=64, max_sequences=3)
    texts = [tokens_for(program, 50, seed) for seed in range(3)]
    alone = [host(program).score(text) for text in texts]
    chip, reached = host(program), [0, 0, 0]
    chip.score(tokens_for(program, 64, seed=9), sequence=1)  # an earlier user's cache must not show
    generator = np.random.default_rng(0)
    while min(reached) < 50:
        rows = []
        for sequence in generator.integers(3, size=4).tolist():
            stop = min(reached[sequence] + int(generator.integers(1, 9)), 50)
            for position in range(reached[sequence], stop):
                rows.append(Row(sequence, position, texts[sequence][position], generator.random() < 0.3))
            reached[sequence] = stop
        if rows:
            expected = [alone[row.sequence][row.position] for row in rows if row.output]
            assert_same_bits(chip.step(rows), np.float32(expected).reshape(-1, 128))


def test_units_lanes_and_cache_change_no_bit(host, random_model):
    other = replace(CHIPS[4], tensor_units=5, tensor_lanes=4, l1_kib=8)
    first, second = (compile_model(random_model(), chip) for chip in (CHIPS[4], other))
    tokens = tokens_for(first, 100)
    assert_same_bits(host(first).score(tokens, [1, 9]), host(second).score(tokens, [1, 9]))


def test_two_programs_share_a_chip_and_keep_to_their_addresses(host, random_model):
    low = compile_model(random_model(), CHIPS[4], max_context=64)
    folder = random_model(**MODELS["ragged"])
    high = compile_model(folder, CHIPS[4], max_context=64, base=0xC000_0000)
    machine = Simulator(CHIPS[4])
    adjacent = compile_model(folder, CHIPS[4], max_context=64, base=low.extent)
    tokens = tokens_for(high, 40)
    sharers = [(host(program, machine), host(program).score(tokens)) for program in (low, adjacent, high)]
    for position, token in enumerate(tokens):
        for sharer, alone in sharers:
            assert_same_bits(sharer.step([Row(0, position, token, True)])[0], alone[position])
    for index, image in enumerate(high.slices):
        assert not any(
            machine.read(index, image.extent, 1 << 16) + machine.read(index, high.entry - 4096, 4096)
        )
