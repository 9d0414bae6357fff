"""Kernels that a command line names as FILE.py:NAME."""

import sys
from pathlib import Path

import pytest

from tepin import InputError
from tepin import language as tl
from tepin_compiler.launch import KernelFile, load_kernels

MLA = Path(__file__).parents[3] / "examples" / "kernels" / "mla.py"


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("any=mla", "FILE.py:NAME"),
        ("any=missing.py:f", "does not exist"),
        (f"any={MLA}:mha", "It defines: mla, reference"),
        (f"{MLA}:mla", "PATTERN="),
    ],
)
def test_a_bad_name_is_refused(option, message):
    with pytest.raises(InputError, match=message):
        load_kernels([option])


@pytest.mark.parametrize(
    ("text", "message"), [("\ndef f(:", "2: SyntaxError"), ("\n\n1 / 0", "3: ZeroDivisionError")]
)
def test_a_broken_file_is_reported_at_its_line(tmp_path, text, message):
    (tmp_path / "broken.py").write_text(text)
    with pytest.raises(tl.KernelError, match=f"^broken.py:{message}"):
        KernelFile(f"{tmp_path}/broken.py:f")


def test_a_file_at_home_imports_the_one_beside_it_and_runs_once(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "beside_mine.py").write_text("FACTOR = 3")
    (tmp_path / "mine.py").write_text("from beside_mine import FACTOR\ndef scale(x): return x * FACTOR")
    first, second = load_kernels(["a=~/mine.py:scale", "b=~/mine.py:scale"]).values()
    assert first is second and first(2) == 6


def test_literal_parameters_are_the_search_space():
    assert KernelFile(f"{MLA}:mla").signature.choices() == {"block": (64, 128, 256), "strip": (64, 128, 256)}
