"""Compiled models on fsim, against Hugging Face on the gate's 1,024 tokens."""

import json
import shutil
from collections import Counter

import pytest

from tepin_compiler import PRECISIONS, compile_model
from tepin_spec.config import PRESETS
from tepin_spec.program import Row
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


@pytest.fixture(scope="module")
def mxfp8_gate(smollm2):
    tokens = golden.gate_tokens(smollm2)
    reference = golden.golden_logits(smollm2, tokens).logits
    return tokens, reference, golden.compare(reference, golden.twin_logits(smollm2, tokens, "mxfp8"), tokens)


@pytest.mark.regress
@pytest.mark.parametrize(("preset", "chips"), [("small", 8), ("jalapeno", 1)])
def test_smollm2_on_many_slices(smollm2, mxfp8_gate, preset, chips):
    tokens, reference, twin = mxfp8_gate
    program = compile_model(smollm2, PRESETS[preset], "mxfp8", chips=chips)
    with open_backend("fsim-rtl", program.config, program) as machine:
        chip = golden.compare(reference, Host(machine, program).score(tokens).logits, tokens)
    print(f"{chips} × {preset}: {chip}; the twin: {twin}")
    assert chip.kl <= 1.25 * twin.kl


@pytest.mark.regress
@pytest.mark.parametrize(("preset", "chips"), [("small", 8), ("jalapeno", 1)])
def test_every_slice_shares_smollm2s_multiply_adds(smollm2, preset, chips):
    program = compile_model(smollm2, PRESETS[preset], "mxfp8", chips=chips, weights=False)
    slices, products = len(program.slices), Counter()

    def count(event):
        if event.name.startswith("mm"):
            products[event.slice] += event.m * event.n * event.k

    with open_backend("fsim-rtl", program.config, program) as machine:
        machine.observe(count)
        program.model.write_request(machine, [Row(0, 1024, 0, True)])
        assert machine.run(program.entry).traps == ()
    counts, mean = [products[index] for index in range(slices)], products.total() / slices
    print(
        f"{chips} × {preset}: slices by their share of the mean", Counter(round(n / mean, 2) for n in counts)
    )
    # The FFN has 48 blocks, so some slices have none. Attention's projections and the head divide evenly.
    assert min(counts) >= 576 * (30 * (2 * 576 + 2 * 192) + 49152) / slices
    assert max(counts) < 1.25 * mean
