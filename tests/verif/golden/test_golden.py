import json
import shutil

import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from tepin_spec.errors import InputError
from tepin_verif.golden import compare, gate_text, gate_tokens, golden_logits, save_random_model
from tepin_verif.golden.model import WidenedLinear, choose_device


@pytest.fixture
def copy(llama, tmp_path):
    return shutil.copytree(llama, tmp_path / "copy")


@pytest.fixture(scope="module")
def smollm2():
    return snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        allow_patterns=["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"],
    )


def edit_config(folder, **fields):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def plain_logits(folder, ids, dtype):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    return model(torch.tensor([ids])).logits[0].detach().float().numpy()


def test_fp32_is_the_plain_model(llama, tokens):
    run = golden_logits(llama, tokens[:16])
    assert (run.dtype, run.device, run.logits.dtype) == ("fp32", "cpu", np.float32)
    assert "FP32 on the CPU" in run.description
    np.testing.assert_array_equal(run.logits, plain_logits(llama, tokens[:16], torch.float32))


def test_bf16_through_fp32_kernels_is_much_nearer_to_native_bf16_than_fp32_is(llama, tokens, golden):
    ids = tokens[:128]
    run, native = (
        golden_logits(llama, ids, dtype="bf16", device="cpu"),
        plain_logits(llama, ids, torch.bfloat16),
    )
    assert (run.dtype, run.device, run.logits.dtype) == ("bf16", "cpu", np.float32)
    assert "BF16 on the CPU" in run.description
    assert compare(native, run.logits, ids).kl < compare(native, golden[:128], ids).kl / 4


def test_a_widened_layer_rounds_once_after_its_bias():
    x, weight, bias = (torch.tensor(v).bfloat16() for v in ([[1, 2**-8]], [[1, 1]], [2**-8]))
    with WidenedLinear():
        result = torch.nn.functional.linear(x, weight, bias)
    assert (result.dtype, result.item()) == (torch.bfloat16, 1 + 2**-7)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_bf16_on_a_gpu(llama, tokens, golden):
    run = golden_logits(llama, tokens, dtype="bf16")
    assert run.device == "cuda"
    assert 0 < compare(golden, run.logits, tokens).kl < 0.01


@pytest.mark.parametrize(
    ("gpu", "dtype", "device", "chosen"),
    [
        (True, "bf16", "auto", "cuda"),
        (True, "bf16", "cuda", "cuda"),
        (True, "bf16", "cpu", "cpu"),
        (True, "fp32", "auto", "cpu"),
        (False, "bf16", "auto", "cpu"),
    ],
)
def test_choice_of_device(gpu, dtype, device, chosen, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu)
    assert choose_device(dtype, device) == chosen


@pytest.mark.parametrize(
    ("ids", "options", "message"),
    [
        ([1], {"dtype": "fp16"}, "not 'fp16'"),
        ([1], {"device": "tpu"}, "not 'tpu'"),
        ([1], {"device": "cuda"}, "always runs on the CPU"),
        ([1], {"device": "cuda", "dtype": "bf16"}, "finds no GPU"),
        ([], {}, "at least one"),
        ([1.5], {}, "integer"),
        ([3, 128], {}, "0 to 127, not 128"),
        ([0] * 2049, {}, "context of 2048"),
    ],
)
def test_bad_arguments_are_refused(llama, ids, options, message, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match=message):
        golden_logits(llama, ids, **options)


def drop_a_tensor(folder):
    tensors = load_file(folder / "model.safetensors")
    del tensors["model.norm.weight"]
    save_file(tensors, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "has no config.json"),
        (lambda folder: (folder / "config.json").write_text("{"), "cannot read config.json"),
        (lambda folder: (folder / "model.safetensors").write_text("cut short"), "cannot read the weights"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "pickled"),
        (drop_a_tensor, "lacks model.norm.weight"),
        (lambda folder: edit_config(folder, intermediate_size=64), "lacks model.layers.0.mlp"),
    ],
)
def test_a_damaged_checkpoint_is_refused(copy, damage, message):
    damage(copy)
    with pytest.raises(InputError, match=message):
        golden_logits(copy, [1])


def test_code_in_the_folder_never_runs(copy):
    marker = copy / "ran"
    (copy / "custom.py").write_text(f"open({str(marker)!r}, 'w').close()")
    edit_config(copy, model_type="custom", auto_map={"AutoConfig": "custom.Config"})
    with pytest.raises(InputError, match="custom code"):
        golden_logits(copy, [1])
    assert not marker.exists()


def test_random_models_depend_on_the_seed_alone(llama, tmp_path, capfd):
    state = torch.get_rng_state()
    first, same, other = (
        (folder / "model.safetensors").read_bytes()
        for folder in (llama, save_random_model(tmp_path / "a"), save_random_model(tmp_path / "b", seed=1))
    )
    assert first == same != other
    assert torch.equal(torch.get_rng_state(), state)
    assert capfd.readouterr() == ("", "")


def test_a_random_model_is_far_from_uniform(golden, tokens):
    assert compare(golden, np.zeros_like(golden), tokens).kl > 2


def test_an_unknown_family_is_refused(tmp_path):
    with pytest.raises(InputError, match="not 'gpt2'"):
        save_random_model(tmp_path, family="gpt2")


def test_without_a_tokenizer_the_gate_takes_seeded_ids(llama, tokens):
    assert len(tokens) == 1024
    assert len(set(tokens)) > 120
    assert gate_tokens(llama, 10) == tokens[:10]
    for count in (0, 2049):
        with pytest.raises(InputError, match="from 1 to 2048"):
            gate_tokens(llama, count)


def test_the_text_fills_the_gate_with_a_margin(smollm2):
    ids = gate_tokens(smollm2)
    assert len(ids) == 1024
    assert gate_text().startswith(AutoTokenizer.from_pretrained(smollm2).decode(ids))
    with pytest.raises(InputError, match=r"only 1[2-9]\d\d tokens"):
        gate_tokens(smollm2, 2000)
