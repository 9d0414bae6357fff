"""Compiled models on fsim, against Hugging Face on the gate's 1,024 tokens."""

import json
import shutil

import pytest

from tepin_compiler import PRECISIONS, compile_model
from tepin_spec.config import PRESETS
from tepin_verif import golden
from tepin_verif.backends import open_backend
from tepin_verif.comparisons.tolerance import Gate
from tepin_verif.host import Host
from tepin_verif.progress import silent

MODES = ("fsim-torch", "fsim-rtl")


@pytest.mark.parametrize("backend", MODES)
def test_the_gate_passes_the_model_and_fails_another_rope_base(small_llama, tmp_path, backend):
    other = shutil.copytree(small_llama, tmp_path / "other")
    config = json.loads((other / "config.json").read_text())
    config["rope_parameters"]["rope_theta"] *= 2
    (other / "config.json").write_text(json.dumps(config))
    gate = Gate(small_llama, "cpu")
    right, wrong = (compile_model(folder, PRESETS["tiny"], "mxfp8") for folder in (small_llama, other))
    assert gate.compare(right, backend, silent).status == "passed"
    assert gate.compare(wrong, backend, silent).status == "failed"


@pytest.mark.regress
@pytest.mark.parametrize("precision", PRECISIONS)
def test_smollm2_against_fp32(smollm2, precision):
    tokens = golden.gate_tokens(smollm2)
    reference = golden.golden_logits(smollm2, tokens).logits
    twin = golden.compare(reference, golden.twin_logits(smollm2, tokens, precision), tokens)
    program = compile_model(smollm2, PRESETS["small"], precision)
    for backend in MODES:
        with open_backend(backend, program.config, program) as machine:
            chip = golden.compare(reference, Host(machine, program).score(tokens).logits, tokens)
        print(f"{precision} on {backend}: {chip}; the twin: {twin}")
        assert chip.kl <= (0.001 if precision == "bf16" else 1.25 * twin.kl)
