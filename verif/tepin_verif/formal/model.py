"""Turns a design and its harness into an and-inverter graph, and a counterexample into a waveform."""

import json
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from tepin_spec.errors import ToolError

from .harness import render
from .proof import Case
from .session import Session

GRAPH = "model.aig"
_RESET_CYCLES = 4  # PORT-1

# A cover is reached exactly when the assertion of its opposite fails.
_COVER_AS_ASSERTION = r"""
module \$cover (input A, EN);
  \$assert _TECHMAP_REPLACE_ (.A(!A), .EN(EN));
endmodule
"""
# A variable with nothing to drive it becomes an input of the harness, where a trace can name it.
_FREE_THE_UNDRIVEN = "delete t:$anyseq; setundef -undriven -expose"
_TO_GRAPH = (
    "select -write covers.list t:$cover",
    "techmap -map cover.v t:$cover; techmap; setundef -anyseq",
    _FREE_THE_UNDRIVEN,
    "opt_clean; dffunmap; aigmap",
    f"write_aiger -zinit -no-startoffset -map model.aim -ywmap model.json {GRAPH}",
)


@dataclass(frozen=True)
class Model:
    """The label of each output of the graph, by its number, and each path that must not exist."""

    assertions: dict[int, str]
    covers: dict[int, str]
    paths: list[str]


def build(case: Case, session: Session) -> Model:
    """Leaves `GRAPH` in the session's folder."""
    folder = session.folder
    top, files = case.design()
    harness = render(case, top, files[f"{top}.v"])
    for name, text in {**files, "harness.sv": harness, "cover.v": _COVER_AS_ASSERTION}.items():
        (folder / name).write_text(text)
    cones = (f"select -write {output}.cone w:{output} %cie* i:* %i" for output in case.independent)
    script = (*_elaborate(case, [name for name in files if name.endswith(".v")]), *cones, *_TO_GRAPH)
    (folder / "model.ys").write_text("\n".join(script))
    session.yosys("script model.ys")

    outputs = json.loads((folder / "model.json").read_text())["asserts"]
    labels = dict(enumerate(".".join(part.lstrip("\\") for part in path) for path in outputs))
    cover_labels = _selected(folder / "covers.list")
    covers = {number: label for number, label in labels.items() if label in cover_labels}
    assertions = {number: label for number, label in labels.items() if number not in covers}
    if len(covers) != len(cover_labels):
        raise ToolError(f"every cover in {case.harness} must have a label")
    return Model(assertions, covers, _paths(case, folder))


def write_waveform(session: Session) -> Path:
    """Replays the inputs that ABC left in `trace.cex` on the model."""
    folder = session.folder
    latches = int((folder / GRAPH).read_bytes().split(maxsplit=4)[3])
    inputs = re.findall(r"^[01]+", (folder / "trace.cex").read_text().partition("\n")[2], re.MULTILINE)
    (folder / "trace.aiw").write_text("\n".join(["1", "b0", "0" * latches, *inputs, ".", ""]))
    session.yosys("script model.ys", "sim -q -hdlname -clock clk -r trace.aiw -map model.aim -vcd trace.vcd")
    return folder / "trace.vcd"


def _elaborate(case: Case, names: list[str]) -> list[str]:
    """Flattens and abstracts the design, and takes it through reset.

    No pass here may choose a value for an undefined bit. Reset is simulated in three-valued logic with every
    register and input unknown, so a register starts free unless reset alone fixes it.
    """
    free: set[str] = set()
    for pattern in case.free_modules:
        if not (found := [name for name in names if fnmatchcase(name, f"{pattern}.v")]):
            raise ToolError(
                f"the harness {case.harness} leaves out {pattern}, and the design has no such module"
            )
        free.update(found)
    return [
        *(f"read_verilog {'-lib ' if name in free else ''}{name}" for name in names),
        "read_verilog -sv -formal harness.sv",
        "hierarchy -check -top harness; proc -norom; flatten -noscopeinfo",
        "select -assert-none a:hierconn",
        *(f"delete harness/t:{name.removesuffix('.v')}" for name in sorted(free)),
        # A product that the harness and the design both form stays one product if it is left free.
        "opt_merge t:$mul",
        *(f"select -assert-any w:{wires}; cutpoint w:{wires}" for wires in case.free_wires),
        "chformal -lower; setattr -unset init w:*",
        _FREE_THE_UNDRIVEN,
        "opt_clean; memory_collect; memory_map -keepdc; opt_expr -keepdc; opt_clean",
        f"sim -q -w -clock clk -reset rst -rstlen {_RESET_CYCLES} -n {_RESET_CYCLES}",
        "delete -input w:rst; connect -set rst 1'b0",
        "opt_expr -keepdc -mux_bool; wreduce -keepdc; opt_merge -keepdc; opt_clean",
    ]


def _selected(listing: Path) -> list[str]:
    return re.findall(r"^harness/(\S+)", listing.read_text(), re.MULTILINE)


def _paths(case: Case, folder: Path) -> list[str]:
    """A path from inside the design counts too, as the logic that was left out there may hide one."""
    return [
        f"{output} depends on {source} in the same cycle"
        for output, banned in case.independent.items()
        for source in _selected(folder / f"{output}.cone")
        if source == banned or not source.isidentifier()
    ]
