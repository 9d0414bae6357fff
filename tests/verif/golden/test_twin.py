import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import GPT2Config

from tepin_spec.errors import InputError
from tepin_verif.golden import (
    PRECISIONS,
    Precision,
    compare,
    golden_logits,
    load_twin,
    save_random_model,
    twin,
    twin_logits,
)
from tepin_verif.golden.fake_quant import E2M1, E4M3, MxQuantiser, round_bf16

FP8, FP4_CEIL, FP4_FLOOR = MxQuantiser(E4M3, "ceil"), MxQuantiser(E2M1, "ceil"), MxQuantiser(E2M1, "floor")


@pytest.mark.parametrize(
    "model",
    [
        {"family": "llama", "attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True},
        {"family": "mistral", "sliding_window": 8},
        {"family": "qwen2", "num_key_value_heads": 1},
        {"family": "qwen3", "head_dim": 24},
    ],
    ids=lambda model: model["family"],
)
def test_rounding_is_all_that_separates_twin_from_golden(model, tmp_path, tokens, monkeypatch):
    folder, ids = save_random_model(tmp_path, **model), tokens[:48]
    golden = golden_logits(folder, ids).logits
    assert 1e-6 < compare(golden, twin_logits(folder, ids, "bf16"), ids).kl < 1e-3

    monkeypatch.setattr(twin, "round_bf16", torch.clone)
    unrounded = twin_logits(folder, ids, Precision(torch.clone, torch.clone, torch.clone))
    np.testing.assert_allclose(unrounded, golden, atol=1e-4)


@pytest.mark.parametrize(
    ("precision", "activations", "attention", "ffn"),
    [
        ("bf16", round_bf16, round_bf16, round_bf16),
        ("mxfp8", FP8, FP8, FP8),
        ("mxfp4-ffn", FP8, FP8, FP4_CEIL),
        ("mxfp4", FP4_FLOOR, FP4_FLOOR, FP4_FLOOR),
    ],
)
def test_each_operand_has_its_format(precision, activations, attention, ffn, tmp_path):
    save_random_model(tmp_path, dtype=torch.float32, attention_bias=True, intermediate_size=80)
    stored, model = load_file(tmp_path / "model.safetensors"), load_twin(tmp_path, precision)
    generator = torch.Generator().manual_seed(0)

    for key, original in stored.items():
        name = key.removesuffix(".weight")
        if original.ndim == 1:
            assert torch.equal(model.get_parameter(key), original), key
        elif "embed_tokens" in name:
            assert torch.equal(model.get_parameter(key), round_bf16(original))
        else:
            weights = ffn if "mlp" in name else attention
            inputs, weights = (round_bf16, round_bf16) if name == "lm_head" else (activations, weights)
            x = torch.randn(3, original.shape[1], generator=generator)
            expected = inputs(x) @ weights(original).T + stored.get(f"{name}.bias", 0)
            torch.testing.assert_close(model.get_submodule(name)(x), expected, msg=name)


def test_attention_rounds_both_operands_of_both_matmuls_and_neither_result():
    almost_one = torch.full((1, 257), 1 + 2**-10)
    assert twin.attention_scores(almost_one, almost_one, 0.5).item() == 128.5
    assert twin.attention_output(almost_one, almost_one.T).item() == 257


def test_narrower_formats_lose_more(llama, tokens, golden):
    losses = [compare(golden, twin_logits(llama, tokens, name), tokens).kl for name in PRECISIONS]
    assert losses == sorted(set(losses))


def test_an_unknown_precision_or_family_is_refused(llama, tmp_path):
    with pytest.raises(InputError, match="mxfp4-ffn, mxfp4, not 'int8'"):
        load_twin(llama, "int8")
    GPT2Config().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="'gpt2' model has no twin"):
        load_twin(tmp_path, "bf16")
