"""Whole models on the RTL, bit for bit against fsim in rtl mode."""

from dataclasses import replace

import pytest

from tepin_compiler import PRECISIONS, compile_model
from tepin_spec.config import PRESETS
from tepin_verif.backends import open_backend
from tepin_verif.comparisons.emulation import compare_emulation, compare_generation
from tepin_verif.golden import save_random_model
from tepin_verif.progress import silent

CHIPS = {
    "tiny": PRESETS["tiny"],
    "small": PRESETS["small"],
    "2x3": replace(PRESETS["tiny"], groups=2, slices_per_group=3),
}
MODELS = {
    "plain": {},
    # One MX block and one head: fewer of each than any of the chips has slices.
    "narrow": {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
    },
}


def assert_identical(program, prompt, count=2):
    result = compare_emulation(program, prompt, count, silent)
    assert (result.status, result.problems) == ("passed", ())
    assert len(result.details["tokens"]) == count
    return result.details["steps"]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("chip", ["tiny", "small", pytest.param("2x3", marks=pytest.mark.regress)])
def test_random_llama(tmp_path, chip, model, precision):
    folder = save_random_model(tmp_path, **MODELS[model])
    assert_identical(compile_model(folder, CHIPS[chip], precision, max_context=64), [5, 17, 99])


def test_a_real_layer(smollm2_layer):
    assert_identical(compile_model(smollm2_layer, CHIPS["small"], "mxfp8", max_context=64), [504, 282, 314])


@pytest.mark.regress
def test_the_whole_of_smollm2(smollm2):
    steps = assert_identical(compile_model(smollm2, CHIPS["small"], "mxfp8"), [504, 3575, 282, 4649, 314])
    assert steps[1]["cycles"] <= 2_000_000


@pytest.mark.regress
def test_a_context_of_2048(tmp_path):
    shape = {**MODELS["narrow"], "num_hidden_layers": 1, "head_dim": 8}
    program = compile_model(save_random_model(tmp_path, **shape), CHIPS["tiny"], "mxfp8", max_context=2048)
    prompt = [index * 7 % 128 for index in range(2047)]
    assert_identical(program, prompt)


def test_one_flipped_weight_bit_fails_the_comparison(small_llama):
    program = compile_model(small_llama, CHIPS["tiny"], "mxfp8", max_context=64)
    weight = next(tensor for tensor in program.tensors if "down_proj.weight" in tensor.name)
    with (
        open_backend("rtl", program.config, program) as rtl,
        open_backend("fsim-rtl", program.config, program) as fsim,
    ):
        rtl.write(weight.slice, weight.address, bytes([rtl.read(weight.slice, weight.address, 1)[0] ^ 0x80]))
        result = compare_generation(rtl, fsim, program, [5], 1, silent)
    assert result.status == "failed"
    assert any("logits differ" in problem for problem in result.problems)
    assert any(problem.startswith("HBM:") for problem in result.problems)
