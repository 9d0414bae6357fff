"""What Tepin tells a user who waits, interrupts it, or reaches for a name that it lacks."""

import math
import re
import subprocess
import sys

import numpy as np
import pytest
import torch

from tepin import language as tl

JIT = """
import numba
from tepin_verif.jit import announce_compiling

announce_compiling(), announce_compiling()
numba.njit(cache=True)(lambda: 1)()
numba.njit(cache=True)(lambda: 2)()
"""
INTERRUPTED_IN_A_CALLBACK = """
import ctypes, signal, time
import tepin.cli

def job(**options):
    ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGTERM))()
    time.sleep(20)

tepin.cli.app = job
tepin.cli.main()
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def test_compiling_is_announced_once_and_not_when_it_is_cached(tmp_path):
    (script := tmp_path / "script.py").write_text(JIT)
    assert [python(script).stderr.count("compiling") for _ in range(2)] == [1, 0]


def test_an_interrupt_inside_a_callback_still_stops_the_command():
    done = python("-c", INTERRUPTED_IN_A_CALLBACK)
    assert (done.returncode, done.stderr) == (130, "")


@pytest.mark.parametrize("name", ["exp", "sigmoid", "tanh", "sqrt", "abs", "sum", "mean", "max", "min"])
def test_the_remedy_for_a_missing_operation_computes_it(name):
    x = np.linspace(0 if name == "sqrt" else -4, 4, 64).reshape(2, -1)
    with pytest.raises(tl.KernelError, match=r"test_notices.py:\d+: .*no `") as refusal:
        tl.run(lambda x: getattr(tl, name)(x), x, config="tiny")
    remedy = re.search(r"Write `(.*)`", str(refusal.value))[1]
    reduction = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax, "min": torch.amin}.get(name)
    reference = (lambda x: reduction(x, 1, keepdim=True)) if reduction else getattr(torch, name)
    tl.check(eval(f"lambda x: {remedy}", {"tl": tl, "math": math}), reference, x, config="tiny")


def test_any_other_name_points_to_the_manual():
    with pytest.raises(AttributeError, match=r"no `conv`\. docs/kernels\.md lists what it has"):
        _ = tl.conv
