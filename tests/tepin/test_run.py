"""`tepin compile` and `tepin run`, as a script outside the project would call them."""

import json
import shutil

import numpy as np
import pytest

import tepin

TINY = ("--config", "tiny")


def test_the_rtl_and_fsim_write_the_same_files(cli, small_llama, tmp_path):
    results = {}
    for backend in ("rtl", "fsim-rtl"):
        files = ("--logits", tmp_path / backend / "logits.npy", "--dump", tmp_path / backend)
        arguments = ("--backend", backend, "--tokens", "1,2,3", "--max-new-tokens", 3, "--json")
        results[backend] = json.loads(cli("run", small_llama, *TINY, *arguments, *files).stdout)
    rtl, fsim = results.values()
    assert rtl["tokens"] == fsim["tokens"]
    assert [step["phase"] for step in rtl["steps"]] == ["prefill", "decode", "decode"]
    assert all(step["cycles"] > 0 and step["seconds"] > 0 for step in rtl["steps"])
    assert all(step["cycles"] is None for step in fsim["steps"])
    for name in ("logits.npy", "slice0.bin", "slice1.bin"):
        assert (tmp_path / "rtl" / name).read_bytes() == (tmp_path / "fsim-rtl" / name).read_bytes()
    logits = np.load(tmp_path / "rtl" / "logits.npy")
    assert (logits.dtype, logits.shape) == (np.float32, (3, 128))
    assert logits.argmax(axis=1).tolist() == rtl["tokens"]


def test_a_program_runs_without_its_checkpoint_and_only_where_it_fits(cli, small_llama, tmp_path):
    copy, program = shutil.copytree(small_llama, tmp_path / "model"), tmp_path / "model.tepin"
    assert cli("compile", copy, *TINY, "--out", program).returncode == 0
    shutil.rmtree(copy)
    assert (
        cli("run", program, "--tokens", "4,5").stdout
        == cli("run", small_llama, *TINY, "--tokens", "4,5").stdout
    )
    for option, message in (
        (("--config", "small"), "1 × 2 slices"),
        (("--precision", "bf16"), "compiled with"),
    ):
        refused = cli("run", program, "--tokens", "4", *option)
        assert (refused.returncode, message in refused.stderr) == (2, True)


def test_exec_says_that_a_model_needs_run_and_names_the_nearest_symbol(cli, small_llama, tmp_path):
    program = tepin.compile(small_llama, tmp_path / "model.tepin", config="tiny", max_context=8).path
    result = cli("exec", program, *TINY, "--show", "start")
    assert result.returncode == 2
    assert "`tepin run` does" in result.stderr and "Did you mean '_start'?" in result.stderr


@pytest.mark.parametrize("tokens", ["1,2", [1.5], 7])
def test_tokens_that_are_no_list_of_ids_are_refused(small_llama, tmp_path, tokens):
    with pytest.raises(tepin.InputError, match="a list of whole numbers"):
        tepin.compile(small_llama, tmp_path / "model", images=tmp_path, tokens=tokens)


def test_scoring_gives_the_logits_that_decoding_does(small_llama):
    prompt = [index * 5 % 128 for index in range(200)]
    decoded = tepin.run(small_llama, config="tiny", tokens=prompt, max_new_tokens=4)
    scored = tepin.run(small_llama, config="tiny", tokens=[*prompt, *decoded.tokens[:-1]], score=True)
    assert np.array_equal(scored.logits[-4:], decoded.logits)
    assert scored.tokens == ()
    assert scored.perplexity > 1


def test_an_end_token_stops_unless_ignored(small_llama, tmp_path):
    free = tepin.run(small_llama, config="tiny", tokens=[7], max_new_tokens=5).tokens
    folder = shutil.copytree(small_llama, tmp_path / "model")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [free[2]]}))
    options = {"config": "tiny", "tokens": [7], "max_new_tokens": 5}
    assert tepin.run(folder, **options).tokens == free[: free.index(free[2]) + 1]
    assert tepin.run(folder, ignore_eos=True, **options).tokens == free


def test_sampling_follows_its_seed(small_llama):
    def draw(**options):
        return tepin.run(small_llama, config="tiny", tokens=[7], max_new_tokens=8, **options).tokens

    assert draw(temperature=2, seed=1) == draw(temperature=2, seed=1) != draw(temperature=2, seed=2)
    assert draw(temperature=2, top_p=1e-9) == draw()


def test_smollm2_answers_in_text(cli, smollm2):
    arguments = (
        "--precision",
        "bf16",
        "--prompt",
        "The capital of France is",
        "--max-new-tokens",
        2,
        "--json",
    )
    result = json.loads(cli("run", smollm2, *arguments).stdout)
    assert (result["tokens"], result["text"]) == ([7042, 30], " Paris.")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "--prompt or --tokens"),
        (("--tokens", "1", "--prompt", "a"), "--prompt or --tokens"),
        (("--prompt", "a"), "no tokenizer"),
        (("--tokens", ""), "empty"),
        (("--tokens", "1,x"), "whole numbers"),
        (("--tokens", "1,128"), "outside the vocabulary"),
        (("--tokens", "-1"), "outside the vocabulary"),
        (("--tokens", "1,2,3", "--max-context", "4"), "do not fit in the context of 4"),
        (("--tokens", "1", "--max-new-tokens", "0"), "--max-new-tokens"),
        (("--tokens", "1", "--backend", "gpu"), "backend must be"),
        (("--tokens", "1", "--precision", "fp8"), "precision must be"),
        (("--tokens", "1", "--config", "huge"), "neither a preset"),
        (("--tokens", "1", "--waves", "a.fst"), "no waveforms"),
        (("--tokens", "1", "--temperature", "-1"), "temperature"),
        (("--tokens", "1", "--dump", "/dev/null/dump"), "not a folder"),
    ],
)
def test_bad_input_is_refused_before_compiling(cli, small_llama, tmp_path, monkeypatch, arguments, message):
    monkeypatch.delattr("tepin_compiler.compile_model")
    earlier = tmp_path / "logits.npy"
    earlier.write_text("earlier")
    result = cli("run", small_llama, "--logits", earlier, *arguments)
    assert (result.returncode, result.stdout, earlier.read_text()) == (2, "", "earlier")
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
