"""The largest chips in other tools. Flat, they would not fit in memory, so lint takes a module at a time."""

import json
import re
from dataclasses import replace

import pytest

import tepin
from tepin_hw.generate import emit, emit_block, write_design
from tepin_hw.lib.queues import RamFifo
from tepin_spec.config import PRESETS
from tepin_spec.ports import channels

INSTANCE = re.compile(r"^  (tepin_\w+) ", re.MULTILINE)


def stub_of(text):
    """The ports alone. A function's inputs would look like more of them."""
    header = re.search(r"^module .*?;\n", text, re.MULTILINE | re.DOTALL)[0]
    body = re.sub(r"^  function .*?^  endfunction\n", "", text, flags=re.MULTILINE | re.DOTALL)
    ports = re.findall(r"^  (?:input|output|parameter) .*;\n", body, re.MULTILINE)
    return "".join((header, *ports, "endmodule\n"))


def lint_each(run_tool, folder, scratch):
    """What Verilator says of each module that it does not pass, with stubs for the modules inside."""
    texts = {path.stem: path.read_text() for path in folder.glob("*.v")}
    (waivers,) = folder.glob("*.vlt")
    (scratch / "stubs.vlt").write_text('`verilator_config\nlint_off -file "stubs.v"\n')
    complaints = {}
    for name, text in texts.items():
        (scratch / "stubs.v").write_text(
            "".join(stub_of(texts[child]) for child in set(INSTANCE.findall(text)))
        )
        sources = (waivers, "stubs.vlt", "stubs.v", folder / f"{name}.v")
        status, output = run_tool(
            "verilator", scratch, "--lint-only", "-Wall", *sources, "--top-module", name
        )
        if status:
            complaints[name] = output[:1000]
    return complaints


def check_hierarchy(run_tool, folder, top="tepin_top"):
    """A port connected at the wrong width is an error. A memory of one word may become a register."""
    warnings = ("-e", "Resizing", "-w", "Replacing memory")
    return run_tool("yosys", folder, "-q", *warnings, "-p", f"read_verilog *.v; hierarchy -check -top {top}")


@pytest.mark.regress
def test_jalapeno(run_tool, tmp_path):
    """One test, so that parallel workers do not each generate the chip."""
    jalapeno = tepin.generate(tmp_path / "jalapeno", config="jalapeno").file_list.parent
    manifest = json.loads((jalapeno / "manifest.json").read_text())
    assert manifest["modules"]["tepin_slice"]["instances"] == 64
    assert manifest["tensor_lanes"] == {"built": 64 * 16 * 64, "active": 64 * 15 * 64}
    assert manifest["peak"]["mxfp4"]["flop_per_second"] == pytest.approx(13.4e15, abs=0.05e15)
    assert manifest["peak"]["bf16"]["flop_per_second"] == pytest.approx(835e12, abs=1e12)
    assert check_hierarchy(run_tool, jalapeno) == (0, "")
    assert lint_each(run_tool, jalapeno, tmp_path) == {}


@pytest.mark.regress
def test_a_chip_of_the_most_slices_connects_every_pin_of_its_mesh():
    config = replace(PRESETS["tiny"], groups=16, slices_per_group=16)
    top = emit(config).files["tepin_top.v"]
    assert INSTANCE.findall(top).count("tepin_slice") == 256
    mesh = re.search(r"^  tepin_mesh mesh \(\n(.*?)^  \);", top, re.MULTILINE | re.DOTALL)[1]
    pins = {pin.name for channel in channels("mesh", config).values() for pin in channel.pins()}
    assert set(re.findall(r"^    \.(\w+)\(", mesh, re.MULTILINE)) == pins | {"clk", "rst"}


@pytest.mark.parametrize(
    ("old", "new", "complaint", "in_hierarchy"),
    [
        ("endmodule", "reg planted; always @* if (rst) planted = input_valid;\nendmodule", "LATCH", False),
        (".read_enable(", ".no_such_pin(", "PINNOTFOUND", True),
    ],
)
def test_a_planted_fault_fails(run_tool, tmp_path, old, new, complaint, in_hierarchy):
    design, folder = emit_block(RamFifo, 8, 4), tmp_path / "design"
    write_design(design, folder)
    assert (lint_each(run_tool, folder, tmp_path), check_hierarchy(run_tool, folder, design.top)) == (
        {},
        (0, ""),
    )

    top = folder / f"{design.top}.v"
    top.write_text(top.read_text().replace(old, new))
    complaints = lint_each(run_tool, folder, tmp_path)
    assert list(complaints) == [design.top]
    assert complaint in complaints[design.top]
    assert bool(check_hierarchy(run_tool, folder, design.top)[0]) == in_hierarchy
