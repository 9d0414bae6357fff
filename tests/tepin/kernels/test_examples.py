"""The examples and the manual, on every backend."""

import functools
import inspect
import json
import pydoc
import re
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tepin import language as tl
from tepin_spec.config import PRESETS

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "examples" / "kernels"
SIX_SLICES = replace(PRESETS["tiny"], groups=2, slices_per_group=3)


def example(name):
    module = runpy.run_path(str(EXAMPLES / f"{name}.py"))
    return module[name], module["reference"], module["arguments"]


@pytest.mark.parametrize("config", ["tiny", "slice", SIX_SLICES])
@pytest.mark.parametrize(
    ("name", "sizes"),
    [("mla", [5]), ("mla", [333]), ("attention", [5, 200]), ("matmul_all_reduce", [3, 100, 200])],
)
def test_the_examples_agree_with_pytorch_on_uneven_and_empty_shares(name, sizes, config):
    kernel, reference, arguments = example(name)
    tl.check(kernel, reference, *arguments(*sizes), config=config)


@pytest.mark.parametrize("backend", ["fsim-torch", "rtl"])
def test_a_kernel_runs_on_every_backend(backend):
    kernel, reference, arguments = example("attention")
    result = tl.check(
        kernel, reference, *arguments(4, 70, 16), config="tiny", backend=backend, parameters={"block": 32}
    )
    assert (result.cycles is not None) == (backend == "rtl")


def test_mla_reaches_nine_tenths_of_its_roofline_on_the_rtl():
    kernel, reference, arguments = example("mla")
    chip, (q, cache) = PRESETS["small"], arguments()
    assert (q.shape, cache.shape) == ((16, 576), (1024, 576))
    roofline = 16 * 1024 * (576 + 512) / (chip.slices * chip.tensor_units * chip.tensor_lanes * 4)  # TU-2
    result = tl.check(kernel, reference, q, cache, backend="rtl")
    assert 0.9 <= roofline / result.cycles < 1
    estimate = tl.run(kernel, q, cache, backend="timing")
    assert np.array_equal(estimate.output, result.output)
    assert estimate.cycles == pytest.approx(result.cycles, rel=0.1)


def test_the_all_reduce_overlaps_the_product_on_the_rtl(tmp_path):
    kernel, _, arguments = example("matmul_all_reduce")
    run = functools.partial(tl.run, kernel, *arguments(16, 256, 256), config="tiny", backend="rtl")
    fused, apart = run(trace=tmp_path / "trace.json"), run(parameters={"strip": 256})
    assert np.array_equal(fused.output, apart.output)
    assert fused.cycles < 0.95 * apart.cycles
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {each["name"] for each in events if each.get("cat") == "mm.nt"} == {"matmul_all_reduce.py:24"}


def test_the_manual_names_the_whole_surface_and_its_first_kernel_runs(tmp_path):
    manual = (ROOT / "docs" / "kernels.md").read_text()
    assert [name for name in tl.__all__ if not re.search(rf"(`|tl\.){name}\b", manual)] == []
    (tmp_path / "first.py").write_text(
        re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1].replace('"rtl"', '"timing"')
    )
    runpy.run_path(str(tmp_path / "first.py"))


def test_running_a_kernel_needs_no_pytorch():
    script = "import sys, numpy; from tepin import language as tl; tl.run(lambda x: x + 1, numpy.ones(3))"
    subprocess.run([sys.executable, "-c", f"{script}; assert 'torch' not in sys.modules"], check=True)


def test_help_shows_an_operations_operands_and_both_its_forms():
    text = pydoc.render_doc(tl.dot, renderer=pydoc.plaintext)
    assert "dot(a, b, /, *, accumulate=False)" in text and "dot(out, a, b)" in text
    functions = [each for name in tl.__all__ if inspect.isfunction(each := getattr(tl, name))]
    assert [each.__name__ for each in functions if not each.__doc__] == []
