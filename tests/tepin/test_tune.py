"""`tepin tune`: its checks, its record, and a whole search."""

import json
from dataclasses import asdict

import pytest

import tepin
from tepin.api.tuned_kernel import KernelRun
from tepin.api.tuning_jobs import Runner
from tepin_compiler import compile_model
from tepin_compiler import language as tl
from tepin_compiler.kernels import pointwise
from tepin_compiler.schedule import Schedule
from tepin_spec.program_file import read_program
from tepin_verif.measure import step_cycles
from tepin_verif.tuning.model import ModelStep

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
KERNEL = """
from typing import Literal
import numpy as np
from tepin import language as tl

@tl.kernel
def double(x: tl.Tensor[tl.f32], *, block: Literal[4, 16, 64] = 4):
    out = tl.empty(x.shape)
    for part in tl.blocks(x.columns, block):
        tl.multiply(out[:, part], x[:, part], 3.0 if block == 64 else 2.0)
    return out

def reference(x):
    return 2 * x

def arguments():
    return [np.arange(256, dtype=np.float32).reshape(1, -1)]
"""


@pytest.fixture(scope="module")
def tuned(small_llama, tmp_path_factory):
    """A search over two values, which is as long as a test can afford."""
    folder = tmp_path_factory.mktemp("tuned")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ModelStep, "choices", lambda self: {"gap_prefetch": (0.0,), "down_split": ("columns",)})
        options = {"config": "tiny", "max_context": 64, "rounds": 1, "out": folder, "jobs": 1}
        result, lines = tepin.tune(small_llama, **options), []
        assert tepin.tune(small_llama, **options, progress=lines.append) == result
    return result, folder, lines


@pytest.fixture
def step(small_llama):
    chip = tepin.load_config("tiny").to_dict()
    return ModelStep(
        model=str(small_llama),
        config=chip,
        chips=1,
        precision="mxfp8",
        max_context=64,
        position=5,
        rows=1,
        outputs=1,
    )


def edited(folder, path, **fields):
    path.write_text(json.dumps(json.loads((folder / "tuning.json").read_text()) | fields))
    return path


def test_the_best_is_the_fastest_on_the_rtl(tuned, small_llama):
    result, _, _ = tuned
    assert len(result.candidates) >= 3 and result.unconfirmed is None
    assert (
        result.roofline < result.best.rtl_cycles == min(each.rtl_cycles or 1e9 for each in result.candidates)
    )
    program = compile_model(small_llama, "tiny", max_context=64, schedule=Schedule(**result.schedule))
    assert step_cycles(program, range(5, 6), 1) == result.best.rtl_cycles


def test_a_second_search_runs_no_job(tuned):
    lines = tuned[2]
    assert any("come from" in line for line in lines) and not any("running" in line for line in lines)


def test_compile_uses_the_record(tuned, small_llama, tmp_path, cli):
    schedule = Schedule(down_split="columns", gap_prefetch=0.0)
    record = edited(tuned[1], tmp_path / "tuning.json", schedule=asdict(schedule))
    done = cli(
        "compile", small_llama, "--config", "tiny", "--tuning", record.parent, "--out", tmp_path / "program"
    )
    assert done.returncode == 0
    slices = read_program(tmp_path / "program").slices
    assert slices == compile_model(small_llama, "tiny", schedule=schedule).slices
    assert slices != compile_model(small_llama, "tiny").slices


@pytest.mark.parametrize(
    ("fields", "options", "cause"),
    [
        ({}, {"config": "small"}, "tuned with groups = 1, not 2"),
        ({}, {"precision": "bf16"}, "tuned with precision"),
        ({"shape": "0"}, {}, "a model of other shapes"),
        ({"shape": None}, {}, "a kernel's record"),
        ({"version": 2}, {}, "newer Tepin"),
        ({"schedule": {"speed": 11}}, {}, "no knob 'speed'"),
        ({"schedule": {"gap_prefetch": "far"}}, {}, "gap_prefetch must be"),
        ({"schedule": 3}, {}, "not a record"),
    ],
)
def test_a_record_for_something_else_is_refused(tuned, small_llama, tmp_path, fields, options, cause):
    record = edited(tuned[1], tmp_path / "record.json", **fields)
    with pytest.raises(tepin.InputError, match=cause):
        tepin.estimate(small_llama, **{"config": "tiny", **options}, tuning=record)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"gap_prefetch": 0.0}, "its logits are not those"),
        ({"down_split": "columns"}, "diverges from the golden"),
    ],
)
def test_the_check_refuses_a_schedule_that_the_compiler_gets_wrong(step, monkeypatch, change, cause):
    knobs, compile_right = step.default() | change, ModelStep._compile
    assert step.check(knobs) is None

    def compile_wrong(self, asked):
        with monkeypatch.context() as patch:
            if asked == knobs:
                patch.setattr(pointwise, "add", tl.kernel(lambda out, a, b: tl.subtract(out, a, b)))
            return compile_right(self, asked)

    monkeypatch.setattr(ModelStep, "_compile", compile_wrong)
    assert cause in step.check(knobs)


def test_a_kernels_fastest_parameter_is_dropped_if_it_is_wrong(cli, tmp_path):
    (tmp_path / "mine.py").write_text(KERNEL)
    options = "--config", "tiny", "--finalists", 0, "--jobs", 1, "--out", tmp_path
    done = cli("tune", f"{tmp_path}/mine.py:double", *options)
    assert done.returncode == 0 and "block=64 (dropped: double differs from the reference" in done.stdout
    record = json.loads((tmp_path / "tuning.json").read_text())
    assert record["schedule"] == {"block": 16} and "parameters={'block': 16}" in done.stdout
    assert min(record["candidates"], key=lambda each: each["estimated_cycles"])["schedule"] == {"block": 64}


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("mine.py", "", "", "named as FILE.py:NAME"),
        ("mine.py:double", "def arguments", "def inputs", "needs `arguments()`"),
        ("mine.py:double", "return 2 * x", "return x.twice()", "mine.py:14: AttributeError"),
        ("mine.py:double", "4, 16, 64", "4, tl.bf16", "a record cannot hold block=bf16"),
    ],
)
def test_a_kernel_that_cannot_be_searched_is_refused(cli, tmp_path, name, old, new, cause):
    (tmp_path / "mine.py").write_text(KERNEL.replace(old, new))
    done = cli("tune", tmp_path / name, "--config", "tiny", "--out", tmp_path / "out")
    assert done.returncode == 2 and cause in done.stderr


def test_a_partial_kernel_of_one_array_finds_its_files_functions(tmp_path):
    text = KERNEL.replace("return [", "return (").replace("-1)]", "-1))")
    (tmp_path / "mine.py").write_text(
        f"{text}from functools import partial\nwide = partial(double, block=16)"
    )
    subject = KernelRun.open(f"{tmp_path}/mine.py:wide", tepin.load_config("tiny"))
    assert subject.default() == {"block": 16}


def test_a_kernel_that_only_the_rtl_gets_wrong_ends_the_search(cli, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(KERNEL)
    monkeypatch.setattr(Runner, "estimate", lambda self, schedules: [100] * len(schedules))
    monkeypatch.setattr(Runner, "confirm", lambda self, schedules: ["it differs."] * len(schedules))
    done = cli("tune", f"{tmp_path}/mine.py:double", "--config", "tiny", "--out", tmp_path)
    assert done.returncode == 3 and "wrong on the RTL: it differs." in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--phase", "train"], "--phase must be one of"),
        (["--rows", "129"], "up to 128 --rows"),
        (["--position", "2048"], "do not fit in the context"),
        (["--rounds", "0"], "--rounds must be"),
        (["--config", "jalapeno", "--chips", "128"], "at most 2,048"),
    ],
)
def test_bad_input_is_refused_before_any_job(cli, small_llama, tmp_path, arguments, cause):
    done = cli("tune", small_llama, *arguments, "--out", tmp_path / "out")
    assert done.returncode == 2 and cause in done.stderr and not (tmp_path / "out").exists()


@pytest.mark.regress
def test_smollm2_decodes_at_92_percent_of_its_roofline(tmp_path):
    result = tepin.tune(SMOLLM2, out=tmp_path)
    assert result.roofline / result.best.rtl_cycles >= 0.92
