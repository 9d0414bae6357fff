"""A correct chip raises no alarm, whatever the family, precision, chip or mode, and is not disturbed."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tepin_compiler import compile_model
from tepin_spec.config import PRESETS
from tepin_verif.backends import open_backend
from tepin_verif.diverge.against_golden import Reference, diverge_from_golden
from tepin_verif.dumps import write_dump
from tepin_verif.golden import PRECISIONS, golden_logits, save_random_model, twin_logits
from tepin_verif.host import Host

LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
MODELS = {
    "llama": {"tie_word_embeddings": True, "rope_parameters": LLAMA3},
    "ragged": {
        "hidden_size": 50,
        "head_dim": 10,
        "num_attention_heads": 5,
        "num_key_value_heads": 1,
        "intermediate_size": 77,
        "vocab_size": 101,
        "attention_bias": True,
        "mlp_bias": True,
        "dtype": torch.float32,
        "rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 1e4},
    },
    "mistral": {"family": "mistral", "sliding_window": 9, "num_key_value_heads": 4, "dtype": torch.float16},
    "qwen2": {"family": "qwen2", "use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
    "qwen3": {"family": "qwen3", "head_dim": 24, "num_attention_heads": 6, "num_key_value_heads": 3},
}
CHIPS = [
    PRESETS["tiny"],
    PRESETS["small"],
    PRESETS["slice"],
    replace(PRESETS["tiny"], groups=2, slices_per_group=3),
    replace(PRESETS["tiny"], groups=3, slices_per_group=1),
]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("model", MODELS)
def test_no_false_alarm(tmp_path, model, precision):
    """Three runs each make 60. Every model and every precision meets every chip."""
    number = list(MODELS).index(model) + 2 * list(PRECISIONS).index(precision)
    folder = save_random_model(tmp_path, seed=number, **MODELS[model])
    reference, random = Reference(folder, precision), np.random.default_rng(number)
    first, second = (
        compile_model(folder, CHIPS[(number + n) % 5], precision, max_context=96) for n in (0, 1)
    )
    for program, backend, length, new_tokens in (
        (first, "fsim-rtl", 63, 3),
        (second, "fsim-rtl", 35, 0),
        (first, "fsim-torch", 1 + number, 2),
    ):
        prompt = random.integers(0, program.model.vocab_size, length).tolist()
        result = diverge_from_golden(program, reference, prompt, new_tokens, backend=backend)
        assert result.first_divergence is None
        assert all(each.compared and each.error <= each.bound for each in result.operations)
        names = {each.name_in(layer) for each in program.operations for layer in range(2)}
        assert {each.op for each in result.operations} == names


def test_tracing_changes_nothing_and_the_free_runs_go_on_across_steps(tmp_path):
    folder = save_random_model(tmp_path / "model", **MODELS["qwen2"])
    program = compile_model(folder, "small", "bf16", max_context=160)
    prompt = [7 * token % 128 for token in range(135)]
    result = diverge_from_golden(program, folder, prompt, 3, dump=tmp_path / "traced")
    with open_backend("fsim-rtl", program.config, program) as machine:
        plain = Host(machine, program).generate(prompt, 3)
        write_dump(machine, program, tmp_path / "plain")
    assert result.passed and (result.steps, result.positions, result.tokens) == (4, 137, plain.tokens)
    for name in (f"slice{index}.bin" for index in range(4)):
        assert (tmp_path / "traced" / name).read_bytes() == (tmp_path / "plain" / name).read_bytes()

    tokens = [*prompt, *plain.tokens[:-1]]
    golden, twin = golden_logits(folder, tokens).logits[-3:], twin_logits(folder, tokens, "bf16")[-3:]
    assert [row.golden for row in result.predictions] == golden.argmax(axis=1).tolist()
    assert [(row.position, row.chip) for row in result.predictions] == list(enumerate(plain.tokens, 134))
    head = next(each for each in result.operations if each.op == "lm_head")
    drift, loss = (
        np.mean(np.linalg.norm(logits - golden, axis=1) / np.linalg.norm(golden, axis=1))
        for logits in (plain.logits, twin)
    )
    assert head.drift == pytest.approx(drift, rel=0.01)
    # The twin's roundings flip with the order of its sums, which depends on how many tokens it takes at once.
    assert head.quantization_loss == pytest.approx(loss, rel=0.3)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_bf16_golden_changes_the_drift_and_not_the_judgement(small_llama, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    program = compile_model(small_llama, "tiny", "bf16", max_context=32)
    narrow = Reference(small_llama, "bf16", device)
    assert narrow.dtype == {"cpu": "fp32", "cuda": "bf16"}[device]
    narrow.golden.bfloat16()
    ours, theirs = (
        diverge_from_golden(program, reference, range(1, 9))
        for reference in (narrow, Reference(small_llama, "bf16", "cpu"))
    )
    assert ours.passed and ours.device == device
    assert [each.error for each in ours.operations] == [each.error for each in theirs.operations]
    assert theirs.operations[-2].drift != ours.operations[-2].drift < 0.1
