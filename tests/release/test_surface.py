"""A program written against a release keeps working: the public surface only grows, and only on purpose."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

surface = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("surface.py"))))


def test_all_that_was_released_is_still_there():
    assert list(surface.missing(surface.recorded(), surface.current())) == []


def test_all_that_is_public_is_on_record():
    added = list(surface.missing(surface.current(), surface.recorded()))
    assert added == [], "Document these, and run `python tests/release/surface.py`."


def released(model, out="here", *, seed=1): ...


@pytest.mark.parametrize(
    ("later", "broken"),
    [
        (lambda model, out="here", *, seed=1, more=None: None, []),
        (lambda model, out="here": None, ["seed=1"]),
        (lambda model, out="here", *, seed=2: None, ["seed=1"]),
        (lambda model, *, out="here", seed=1: None, ["1:out='here'"]),
        (lambda model, out="here", *, seed=1, more: None, ["requires(model)"]),
    ],
)
def test_a_planted_break_is_found(later, broken):
    before, after = ({"f": list(surface.of_function(function))} for function in (released, later))
    assert list(surface.missing(before, after)) == [f"f: {fact}" for fact in broken]
    assert list(surface.missing(before, {})) == ["f"]
