"""Wraps a design in a harness: a SystemVerilog module that holds its assumptions, assertions and covers."""

import re
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from tepin_spec import isa
from tepin_spec.machine import State

from .proof import Case

_PIN = re.compile(r"^\s*(?:input|output) (?:\[(\d+):0\] )?\\?(\w+) ?;", re.MULTILINE)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__, "harnesses"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.globals |= {"isa": isa, "State": State}
    return templates


def render(case: Case, top: str, verilog: str) -> str:
    """The harness of a case, around the module `top` whose text is `verilog`."""
    pins = {name: int(high or 0) + 1 for high, name in _PIN.findall(verilog) if name not in ("clk", "rst")}
    return (
        _templates().get_template("frame.sv.j2").render(top=top, pins=pins, body=case.harness, **case.values)
    )
