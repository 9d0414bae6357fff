"""`tepin diverge` as a user meets it: exit statuses, the two files, and bad input."""

import json
import re
import shutil
from contextlib import suppress

import pytest
from safetensors.torch import load_file, save_file

import tepin
from tepin_verif.golden import save_random_model
from tepin_verif.native import RtlMachine
from tepin_verif.reports.divergence import write_divergence_report

SMALL = ("--config", "tiny", "--max-context", "32", "--tokens", "5,6,7,8")
HOSTILE = "<img src=x onerror=alert(1)>"


def altered(source, folder, tensor):
    """A copy of a checkpoint in which one tensor is 2% larger."""
    shutil.copytree(source, folder)
    tensors = load_file(source / "model.safetensors")
    tensors[tensor] = tensors[tensor] * 1.02
    save_file(tensors, folder / "model.safetensors")
    return folder


def test_a_clean_run_passes_and_writes_both_files(cli, small_llama, tmp_path):
    done = cli("diverge", small_llama, *SMALL, "--out", tmp_path, "--golden-device", "cpu", "--json")
    report = json.loads((tmp_path / "report.json").read_text())
    assert done.returncode == 0
    assert report == {"format": "tepin-diverge", "version": 1, **json.loads(done.stdout)}
    assert (report["passed"], report["first_divergence"], report["lockstep"]) == (True, None, None)
    assert (report["replay"]["dtype"], report["replay"]["device"]) == ("fp32", "cpu")

    page = (tmp_path / "report.html").read_text()
    assert "No divergence" in page and not re.search(r"<script|src=|https?:|@import|url\(", page)
    links = set(re.findall(r'href="#(op\d+)"', page))
    assert links == set(re.findall(r'id="(op\d+)"', page))
    assert len(links) == len(report["replay"]["operations"])


@pytest.mark.parametrize(
    ("module", "layer", "precision"),
    [
        ("model.layers.1.mlp.down_proj", 1, "mxfp8"),
        ("model.layers.0.self_attn.k_proj", 0, "mxfp4"),
        ("model.layers.1.post_attention_layernorm", 1, "bf16"),
        ("model.embed_tokens", None, "mxfp8"),
        ("lm_head", None, "mxfp4-ffn"),
    ],
)
def test_a_golden_with_one_weight_2_percent_off_names_that_module(
    cli, small_llama, tmp_path, module, layer, precision
):
    golden = altered(small_llama, tmp_path / "golden", f"{module}.weight")
    done = cli(
        "diverge", small_llama, *SMALL, "--precision", precision, "--golden", golden, "--out", tmp_path
    )
    report = json.loads((tmp_path / "report.json").read_text())
    first = report["first_divergence"]
    assert (done.returncode, report["passed"]) == (1, False)
    assert (first["op"], first["layer"], first["cause"]) == (module, layer, "weight")
    assert all(type(first[key]) is int for key in ("token", "slice", "pc", "line"))
    (wrong,) = (each for each in report["replay"]["operations"] if not each["passed"])
    assert wrong["out_of_bounds"] and wrong["error"] > wrong["bound"]
    assert f"First divergence: {module}" in done.stdout and "kernel is not at fault" in report["verdict"]
    assert f"First divergence at <code>{module}</code>" in (tmp_path / "report.html").read_text()


def test_a_compiled_program_takes_its_golden_from_a_checkpoint(small_llama, tmp_path):
    program = tepin.compile(small_llama, tmp_path / "program", config="tiny", max_context=32).path
    with pytest.raises(tepin.InputError, match="--golden"):
        tepin.diverge(program, out=tmp_path)
    result = tepin.diverge(program, golden=small_llama, out=tmp_path, tokens=[1, 2, 3], score=True)
    assert result.passed and [row.position for row in result.replay.predictions] == [0, 1, 2]


def test_names_and_prompts_stay_text(small_llama, tmp_path):
    golden = altered(small_llama, tmp_path / HOSTILE, "lm_head.weight")
    tepin.diverge(small_llama, golden=golden, out=tmp_path, config="tiny", tokens=[1, 2])
    report = json.loads((tmp_path / "report.json").read_text())
    report |= dict.fromkeys(("model", "prompt", "text"), HOSTILE) | {"token_text": {"2": HOSTILE}}
    write_divergence_report(report, tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<img" not in page and page.count("&lt;img src=x") == 6


def test_the_rtl_is_judged_through_fsim(cli, small_llama, tmp_path):
    done = cli("diverge", small_llama, *SMALL, "--backend", "rtl", "--layers", "1:2", "--out", tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    assert done.returncode == 0 and report["replay"]["operations"] and report["lockstep"]["instructions"]
    assert "fsim-rtl against the golden, and the RTL against fsim-rtl" in done.stdout


@pytest.mark.parametrize("stop", [tepin.ToolError("no zlib.h"), KeyboardInterrupt()])
def test_a_waveform_that_is_not_built_loses_nothing_else(small_llama, tmp_path, monkeypatch, stop):
    class WrongToken(RtlMachine):
        def __init__(self, config, *, waves, **options):
            if waves:
                raise stop
            super().__init__(config, **options)

        def write(self, slice_index, address, data):
            is_request = len(data) < 64
            super().write(slice_index, address, bytes(data).replace(b"\x75", b"\x76") if is_request else data)

    monkeypatch.setattr("tepin_verif.diverge.lockstep.rig.RtlMachine", WrongToken)
    (tmp_path / "divergence.fst").write_text("of an earlier run")
    with suppress(KeyboardInterrupt):
        tepin.diverge(
            small_llama, config="tiny", tokens=[0x75], backend="rtl", against="fsim-rtl", out=tmp_path
        )
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["first_divergence"]["op"] == "model.embed_tokens"
    assert not (tmp_path / "divergence.fst").exists()
    assert isinstance(stop, KeyboardInterrupt) or "no zlib.h" in report["lockstep"]["notes"][-1]


def test_a_dump_is_compared_and_its_differences_are_listed(cli, small_llama, tmp_path):
    dump, work = tmp_path / "dump", (small_llama, *SMALL, "--max-new-tokens", 2)
    assert cli("run", *work, "--dump", dump).returncode == 0
    assert cli("diverge", *work, "--against-dump", dump, "--out", tmp_path).returncode == 0
    (dump / "slice1.bin").write_bytes(bytes(byte ^ 1 for byte in (dump / "slice1.bin").read_bytes()))
    done = cli("diverge", *work, "--against-dump", dump, "--out", tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (done.returncode, report["first_divergence"]["slice"]) == (1, 1)
    tensor = report["lockstep"]["regions"][0]["tensor"]
    assert tensor in done.stdout and tensor in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--against", "torch"), "--against takes one of"),
        (("--against", "fsim-rtl"), "cannot differ from itself"),
        (("--against", "rtl", "--golden", "x"), "--golden belongs"),
        (("--layers", "0:1"), "--layers limits"),
        (("--against-dump", "nowhere"), "not a folder"),
        (("--golden-device", "tpu"), "device must be one of"),
        (("--max-new-tokens", "0"), "--max-new-tokens"),
        (("--max-new-tokens", "40"), "context"),
        (("--golden", {"num_hidden_layers": 1}), "2 layers and the golden has 1"),
        (("--golden", {"intermediate_size": 64}), "in the golden and"),
    ],
)
def test_bad_input_is_refused_and_leaves_the_old_report(cli, small_llama, tmp_path, arguments, words):
    if isinstance(arguments[1], dict):
        arguments = ("--golden", save_random_model(tmp_path / "other", **arguments[1]))
    (tmp_path / "report.json").write_text("old")
    done = cli("diverge", small_llama, *SMALL, *arguments, "--out", tmp_path)
    assert done.returncode == 2 and words in done.stderr and "Traceback" not in done.stderr
    assert (tmp_path / "report.json").read_text() == "old"


UNGATED = """from tepin import language as tl


@tl.kernel
def ungated(gate, up):
    return gate * up
"""


@pytest.mark.parametrize("command", [("diverge",), ("verify", "--only", "fsim-rtl")])
def test_a_users_kernel_and_tuning_record_reach_the_compiler(cli, small_llama, tmp_path, command):
    (tmp_path / "mine.py").write_text(UNGATED)
    options = small_llama, "--config", "tiny", "--out", tmp_path
    done = cli(*command, *options, "--kernel", f"*.act_fn={tmp_path / 'mine.py'}:ungated")
    assert done.returncode == 1 and "mine.py:6" in done.stdout
    (tmp_path / "tuning.json").write_text("{}")
    done = cli(*command, *options, "--tuning", tmp_path)
    assert done.returncode == 2 and "is not a record of `tepin tune`" in done.stderr
