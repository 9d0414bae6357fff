"""Users' kernels inside a model, judged by `diverge` as the compiler's own are."""

import functools
import math
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tepin import InputError
from tepin import language as tl
from tepin_compiler import compile_model
from tepin_spec.config import PRESETS
from tepin_verif.diverge.against_golden import Reference, diverge_from_golden
from tepin_verif.golden import save_random_model

EXAMPLE = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "kernels" / "substitute.py"))
ACTIVATION = "model.layers.*.mlp.act_fn"
SIX_SLICES = replace(PRESETS["tiny"], groups=2, slices_per_group=3)
QWEN3 = {"family": "qwen3", "head_dim": 24, "num_attention_heads": 6, "num_key_value_heads": 3}
WINDOWED = {"family": "qwen2", "use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}


def judge(folder, kernels, config="tiny", precision="mxfp8", length=5, chips=1):
    program = compile_model(folder, config, precision, max_context=96, kernels=kernels, chips=chips)
    prompt = np.random.default_rng(0).integers(0, 128, length).tolist()
    return diverge_from_golden(program, Reference(folder, precision), prompt, 2)


@pytest.mark.parametrize(
    ("options", "config", "precision", "length"),
    [({}, "tiny", "mxfp4", 3), (QWEN3, SIX_SLICES, "mxfp8", 70), (WINDOWED, "small", "bf16", 40)],
)
def test_the_examples_kernels_pass_in_place_of_the_compilers(tmp_path, options, config, precision, length):
    result = judge(save_random_model(tmp_path, **options), EXAMPLE["KERNELS"], config, precision, length)
    assert result.first_divergence is None
    theirs = {each.kind for each in result.operations if each.file == "substitute.py"}
    assert theirs >= {"rms_norm", "gated_silu", "linear", "attention"}


@pytest.mark.parametrize("chips", [1, 2])
def test_a_linear_layers_kernel_may_do_its_own_all_reduce(small_llama, chips):
    def fused(x: tl.Tensor[tl.mxfp8, tl.Sharded(1)], weight, *, strip):
        out = tl.empty((x.rows, weight.rows))
        for part in tl.blocks(weight.rows, strip):
            tl.all_reduce_sum(out[:, part], x @ weight[part].T)
        return out

    kernels = {"*.down_proj": functools.partial(fused, strip=24)}
    assert judge(small_llama, kernels, chips=chips).first_divergence is None


def wrong_swiglu(gate, up):
    return gate * up / (1 + tl.exp2(gate * -1.44))


def wrong_attention(q, keys, values, mask, scale):
    return EXAMPLE["attention"](q, keys, values, mask * 0, scale)


def test_a_wrong_kernel_is_found_at_its_own_line(small_llama):
    finding = judge(small_llama, {ACTIVATION: wrong_swiglu}).first_divergence
    assert (finding.op, finding.kernel) == ("model.layers.0.mlp.act_fn", "wrong_swiglu")
    assert (finding.file, finding.line) == (Path(__file__).name, wrong_swiglu.__code__.co_firstlineno + 1)
    finding = judge(small_llama, {"*:attention": wrong_attention}).first_divergence
    assert (finding.op, finding.file) == ("model.layers.0.self_attn:attention", "substitute.py")
    finding = judge(small_llama, {"*.down_proj": lambda x, weight: x @ weight.T * 1.01}).first_divergence
    assert (finding.op, finding.file) == ("model.layers.0.mlp.down_proj", Path(__file__).name)


def test_a_result_that_is_a_view_is_copied_out(small_llama):
    def padded(gate, up):
        wide = tl.empty((gate.rows, gate.columns + 8), gate.placement)
        return tl.divide(wide[:, 8:], gate * up, 1 + tl.exp2(gate * -math.log2(math.e)))

    assert judge(small_llama, {ACTIVATION: padded}).first_divergence is None


def test_a_models_stages_show_the_compilers_kernels_and_the_users(small_llama, tmp_path):
    options = {"weights": False, "kernels": {ACTIVATION: wrong_swiglu}}
    program = compile_model(small_llama, "tiny", stages=tmp_path, **options)
    assert program == compile_model(small_llama, "tiny", **options)
    assert "mlp.act_fn [96] = GatedSilu(" in (tmp_path / "1-graph.txt").read_text()
    assert "act_fn: columns 0:64 64:96, the user's kernel" in (tmp_path / "2-placement.txt").read_text()
    stages = {path.name: path.read_text() for path in (tmp_path / "slice1").iterdir()}
    assert "weight model.layers.1.mlp.up_proj.weight[64:96, 0:64] e4m3" in stages.pop("5-memory.txt")
    assert len(stages) == 5
    assert all(Path(__file__).name in text and "pointwise.py" in text for text in stages.values())


def declared_in_bf16(gate: tl.Tensor[tl.bf16], up):
    return gate


@pytest.mark.parametrize(
    ("kernels", "message"),
    [
        ({"model.layers.*.mlp.actfn": wrong_swiglu}, r"Did you mean 'model.layers.\*.mlp.act_fn'"),
        ({"act_fn": wrong_swiglu}, r"Did you mean '\*act_fn'"),
        ({"model.layers.1.mlp.act_fn": wrong_swiglu}, "only some layers"),
        ({"model.embed_tokens": wrong_swiglu}, "This model offers"),
        ({"model.norm": wrong_swiglu}, r"py:\d+: .*\(x, weight, epsilon\)"),
        ({ACTIVATION: wrong_swiglu, "*act_fn": declared_in_bf16}, "different kernels"),
        ({ACTIVATION: "swiglu"}, "Python function"),
        ({ACTIVATION: declared_in_bf16}, r"py:\d+: gate is declared as bf16"),
        ({ACTIVATION: lambda gate, up: gate.to(tl.bf16)}, r"py:\d+: the kernel returns this bf16"),
        ({ACTIVATION: lambda gate, up: tl.reduce_sum(gate)}, "partial sum"),
        ({ACTIVATION: lambda gate, up: gate[:, :3] + 1}, "needs f32"),
        ({ACTIVATION: lambda gate, up: tl.multiply(gate, gate, up)}, "Work on a copy"),
        ({ACTIVATION: lambda gate, up: (gate, up)}, "returns 2 results"),
        ({ACTIVATION: lambda gate, up: gate if gate.rows > 1 else up}, "only at run time"),
    ],
)
def test_a_kernel_that_does_not_fit_is_refused(small_llama, kernels, message):
    with pytest.raises(InputError, match=message):
        compile_model(small_llama, "tiny", weights=False, kernels=kernels)
