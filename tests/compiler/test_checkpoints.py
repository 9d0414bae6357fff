"""Checkpoints as people save them, and the ones that must be refused."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

from tepin_compiler import compile_model, inspect_model, local_folder
from tepin_compiler.checkpoint import Source, read_settings
from tepin_compiler.families import build_model
from tepin_compiler.graph import Attention
from tepin_spec.config import PRESETS
from tepin_spec.errors import InputError
from tepin_spec.program_file import read_program, write_program

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
EMBEDDING, HEAD, NORM = "model.embed_tokens.weight", "lm_head.weight", "model.norm.weight"


@pytest.fixture
def folder(random_model, tmp_path):
    return shutil.copytree(random_model(), tmp_path / "model")


def configure(folder, *without, **changes):
    values = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(
        json.dumps({key: values[key] for key in values if key not in without})
    )


def store(folder, *without, **changes):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / WEIGHTS).items()} | changes
    save_file({name: tensors[name] for name in tensors if name not in without}, folder / WEIGHTS)
    return tensors


def images(folder, **options):
    return compile_model(folder, "tiny", max_context=32, **options).slices


def attention(folder):
    model = build_model(read_settings(Source(folder))[0])
    return next(node for node in model.nodes() if isinstance(node, Attention))


def shard(folder):
    """The first file also holds a stale copy of a tensor that the index puts in the second."""
    tensors = store(folder)
    save_file(tensors | {NORM: tensors[NORM] * 2}, folder / "a.safetensors")
    save_file({NORM: tensors[NORM]}, folder / "b.safetensors")
    (folder / WEIGHTS).unlink()
    files = dict.fromkeys(tensors, "a.safetensors") | {NORM: "b.safetensors"}
    (folder / INDEX).write_text(json.dumps({"weight_map": files}))


def with_bom_and_crlf(folder):
    path = folder / "config.json"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))


@pytest.mark.parametrize(
    "change",
    [
        shard,
        with_bom_and_crlf,
        lambda folder: store(folder, **{name: tensor.float() for name, tensor in store(folder).items()}),
        lambda folder: store(folder, **{"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(8)}),
        lambda folder: configure(folder, "rope_parameters", "head_dim", rope_theta=10000, rope_scaling=None),
        lambda folder: configure(folder, tie_word_embeddings=True),  # a stored head wins, as in Hugging Face
    ],
)
def test_other_forms_of_a_checkpoint_give_the_same_program(folder, change):
    expected = images(folder)
    change(folder)
    assert images(folder) == expected


@pytest.mark.parametrize("kept", [EMBEDDING, HEAD])
def test_tied_embeddings_are_stored_once_under_either_name(folder, kept):
    store(folder, *({EMBEDDING, HEAD} - {kept}))
    configure(folder, tie_word_embeddings=True)
    assert {piece.name for piece in compile_model(folder, "tiny").tensors} & {EMBEDDING, HEAD} == {kept}


@pytest.mark.parametrize(
    "rope",
    [
        {"rope_theta": 500000},
        {"rope_theta": 1.0, "rope_parameters": {"rope_type": "default", "rope_theta": 77.5}},
        {"rope_theta": 300, "rope_scaling": {"type": "linear", "factor": 2.5}},
        {
            "rope_scaling": {
                "rope_type": "llama3",
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
            }
        },
    ],
)
def test_rope_frequencies_are_hugging_faces(folder, rope):
    configure(folder, "rope_parameters", head_dim=128)
    configure(folder, **rope)
    expected = LlamaRotaryEmbedding(AutoConfig.from_pretrained(folder)).inv_freq.numpy()
    np.testing.assert_allclose(attention(folder).rotation.frequencies, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("settings", "windows"),
    [
        ({"model_type": "mistral"}, (4096, 4096)),
        ({"model_type": "mistral", "sliding_window": None}, (None, None)),
        ({"model_type": "qwen2", "sliding_window": 9, "max_window_layers": 0}, (None, None)),
        (
            {
                "model_type": "qwen3",
                "use_sliding_window": True,
                "layer_types": ["sliding_attention", "full_attention"],
            },
            (4096, None),
        ),
    ],
)
def test_windows_follow_each_familys_defaults(folder, settings, windows):
    configure(folder, "architectures", **settings)
    assert attention(folder).windows == windows


def test_end_tokens_context_and_tokenizer_travel_with_the_program(folder, tmp_path):
    configure(folder, eos_token_id=7, max_position_embeddings=100)
    assert inspect_model(folder).end_tokens == (7,)
    (folder / "generation_config.json").write_text('{"eos_token_id": [3, 9]}')
    (folder / "tokenizer.json").write_text('{"model": {}}')
    lines = []
    program = compile_model(folder, "tiny", progress=lines.append)
    write_program(program, tmp_path / "program")
    assert read_program(tmp_path / "program") == program
    assert (program.model.name, program.model.end_tokens, program.model.max_context) == ("model", (3, 9), 100)
    assert program.model.tokenizer_files["tokenizer.json"] == b'{"model": {}}'
    assert str(tmp_path).encode() not in (tmp_path / "program").read_bytes()
    assert [line for line in lines if "%" in line] == ["converting weights: 100%"]
    assert local_folder(folder) == folder


def test_code_compiles_from_the_settings_alone(folder):
    full = images(folder)
    (folder / WEIGHTS).unlink()
    for bare, image in zip(images(folder, weights=False), full, strict=True):
        assert bare == replace(image, segments=tuple(s for s in image.segments if s.section != "weights"))


def test_a_name_on_the_hub():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    facts = inspect_model(name)
    assert (facts.vocab_size, facts.context, facts.end_tokens) == (49152, 8192, (2,))
    assert "tokenizer.json" in facts.tokenizer_files and (local_folder(name) / WEIGHTS).exists()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model_type", "gpt2"),
        ("model_type", ["llama"]),
        ("architectures", ["LlamaForSequenceClassification"]),
        ("hidden_act", "gelu"),
        ("quantization_config", {"quant_method": "gptq"}),
        ("auto_map", {"AutoModelForCausalLM": "custom.Model"}),
        ("partial_rotary_factor", 0.5),
        ("rope_interleaved", True),
        ("rope_scaling", {"rope_type": "yarn", "factor": 4.0}),
        ("rope_scaling", {"type": "linear"}),
        ("rope_scaling", "linear"),
        ("rope_parameters", {"mrope_section": [2, 3, 3]}),
        ("sliding_window", 8),
        ("num_key_value_heads", 3),
        ("head_dim", 15),
        ("hidden_size", "64"),
        ("vocab_size", 0),
        ("num_hidden_layers", 10**9),
        ("rms_norm_eps", float("nan")),
        ("mlp_bias", "yes"),
        ("eos_token_id", "</s>"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused_by_name(folder, key, value):
    configure(folder, **{key: value})
    with pytest.raises(InputError, match=key):
        compile_model(folder, "tiny")


def edit_index(folder, file):
    shard(folder)
    index = json.loads((folder / INDEX).read_text())
    index["weight_map"][HEAD] = file
    (folder / INDEX).write_text(json.dumps(index))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / WEIGHTS).write_bytes((f / WEIGHTS).read_bytes()[:-1]), "truncated"),
        (lambda f: (f / WEIGHTS).write_bytes(b""), "truncated"),
        (lambda f: (f / WEIGHTS).rename(f / "pytorch_model.bin"), "only as a pickle"),
        (lambda f: (f / WEIGHTS).unlink(), "found neither"),
        (lambda f: (f / "config.json").unlink(), "no config.json"),
        (lambda f: (f / "config.json").write_text("{"), "not valid JSON"),
        (lambda f: (f / "config.json").write_text("[]"), "JSON object"),
        (lambda f: store(f, HEAD), "lacks the tensor 'lm_head.weight'"),
        (lambda f: store(f, **{NORM: torch.ones(63)}), r"shape \[63\]"),
        (lambda f: store(f, **{NORM: torch.ones(64, dtype=torch.int8)}), "I8"),
        (lambda f: store(f, **{"lm_head.bias": torch.ones(128)}), "would not use"),
        (lambda f: edit_index(f, "c.safetensors"), "lacks 'c.safetensors'"),
        (lambda f: edit_index(f, "b.safetensors"), "which its index puts there"),
        (lambda f: edit_index(f, "../a.safetensors"), "outside the checkpoint"),
        (shutil.rmtree, "neither a folder"),
    ],
)
def test_a_damaged_checkpoint_is_refused_before_any_code_is_made(folder, damage, message):
    damage(folder)
    lines = []
    with pytest.raises(InputError, match=message):
        compile_model(folder, "tiny", progress=lines.append)
    assert all(line.startswith("reading") for line in lines)


def test_a_model_too_big_for_the_chip_is_refused_before_its_weights_are_sought(folder):
    (folder / WEIGHTS).unlink()
    with pytest.raises(InputError, match="too big"):
        compile_model(folder, replace(PRESETS["tiny"], hbm_mib=1), max_sequences=8)
    configure(folder, hidden_size=8192, intermediate_size=28672, num_hidden_layers=80)
    with pytest.raises(InputError, match="too big"):
        compile_model(folder, "small")


@pytest.mark.parametrize(
    "option",
    [{"precision": "fp8"}, {"max_context": 0}, {"max_context": 10**9}, {"max_sequences": 0}, {"base": 4}],
)
def test_a_bad_option_is_refused_by_name(folder, option):
    with pytest.raises(InputError, match=next(iter(option))):
        compile_model(folder, "tiny", **option)
