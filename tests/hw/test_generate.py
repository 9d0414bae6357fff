import re

import pytest
from amaranth import Cat, Module, Signal
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

from tepin_hw.generate import emit, emit_block, write_design
from tepin_hw.hierarchy import MAX_BITS, place
from tepin_hw.lib.assertion import require
from tepin_spec.config import PRESETS
from tepin_spec.errors import InputError


class Leaf(wiring.Component):
    """Adds `step` to a register while enabled."""

    elaborations = 0

    def __init__(self, step):
        self.step = step
        super().__init__({"enable": In(1), "total": Out(8, init=1)})

    def elaborate(self, platform):
        Leaf.elaborations += 1
        m = Module()
        with m.If(self.enable):
            m.d.sync += self.total.eq(self.total + self.step)
            require(m, self.total < 20, "the total is too large")
        return m


class Tree(wiring.Component):
    enable: In(1)
    total: Out(8)

    def __init__(self, depth):
        self.depth = depth
        super().__init__()

    def elaborate(self, platform):
        m = Module()
        if self.depth:
            parts = [place(m, f"tree{index}", Tree, self.depth - 1) for index in range(2)]
        else:
            parts = [place(m, f"leaf{index}", Leaf, step) for index, step in enumerate((2, 2, 3))]
        m.d.comb += [part.enable.eq(self.enable) for part in parts]
        m.d.comb += self.total.eq(sum(part.total for part in parts))
        return m


TESTBENCH = """
module testbench;
  reg clk = 0, rst = 1, enable = 0;
  wire [7:0] total;
  tepin_tree tree(.clk(clk), .rst(rst), .enable(enable), .total(total));
  initial begin
    #1 $display("before reset %0d", total);
    #1 clk = 1; #1 clk = 0; rst = 0;
    repeat (CYCLES) begin enable = !enable; #1 clk = 1; #1 clk = 0; end
    $display("total %0d", total);
  end
endmodule
"""


def test_equal_placements_are_elaborated_once():
    Leaf.elaborations = 0
    design = emit_block(Tree, 1)
    assert Leaf.elaborations == 2
    assert sorted(design.files) == [
        f"tepin_{name}.v" for name in ("assertion", "leaf", "leaf_v2", "tree", "tree_v2")
    ]
    assert re.findall(r'no_inline -module "(\w+)"', design.vlt) == ["tepin_tree_v2", "tepin_leaf"]


def test_placed_components_run_in_amaranths_simulator(simulate):
    tree = Tree(1)

    async def testbench(ctx):
        ctx.set(tree.enable, 1)
        await ctx.tick().repeat(3)
        assert ctx.get(tree.total) == 2 * (3 + 3 * 7)

    simulate(tree, testbench)


@pytest.mark.parametrize(
    ("cycles", "expected"), [(6, "total 48"), (30, "assertion failed: the total is too")]
)
def test_verilog_needs_reset_holds_registers_and_asserts(run_tool, tmp_path, cycles, expected):
    write_design(emit_block(Tree, 1), tmp_path)
    (tmp_path / "testbench.v").write_text(TESTBENCH.replace("CYCLES", str(cycles)))
    assert run_tool("icarus", tmp_path, "-g2005", "-c", "files.f", "testbench.v") == (0, "")
    _, output = run_tool("icarus", tmp_path, "-n", "a.out", companion="vvp")
    assert "before reset x" in output
    assert expected in output
    assert ("assertion" in output) == ("assertion" in expected)


class Wide(wiring.Component):
    def __init__(self, count, bits):
        super().__init__({"words": In(bits).array(count), "last": Out(1)})

    def elaborate(self, platform):
        m = Module()
        m.d.comb += self.last.eq(self.words[-1][-1])
        return m


class Fanout(wiring.Component):
    """The top bit of word n is bit n of `code`."""

    words: Out(8).array(3)
    code: In(3)

    def elaborate(self, platform):
        m = Module()
        m.d.comb += [word[-1].eq(bit) for word, bit in zip(self.words, self.code, strict=True)]
        return m


class Echo(wiring.Component):
    code: In(3)
    echo: Out(3)

    def elaborate(self, platform):
        m = Module()
        child = place(m, "child", Fanout)
        m.d.comb += [child.code.eq(self.code), self.echo.eq(Cat(word[-1] for word in child.words))]
        return m


def test_a_module_may_have_more_inputs_than_amaranth_numbers(run_tool, tmp_path):
    write_design(emit_block(Wide, 130, 512), tmp_path)
    proof = "read_verilog tepin_wide.v; sat -verify -prove last words_129[511]"
    assert run_tool("yosys", tmp_path, "-q", "-p", proof) == (0, "")


def test_a_placed_module_may_have_more_outputs_than_amaranth_numbers(run_tool, tmp_path, monkeypatch):
    """With the limit lowered, for speed. The largest chip passes the true one (test_full_scale.py)."""
    monkeypatch.setattr("tepin_hw.hierarchy.MAX_BITS", 10)
    design = emit_block(Echo)
    assert sorted(design.files) == ["tepin_echo.v", "tepin_fanout.v"]
    write_design(design, tmp_path)
    proof = "read_verilog *.v; hierarchy -check -top tepin_echo; flatten; sat -verify -prove echo code"
    assert run_tool("yosys", tmp_path, "-q", "-p", proof) == (0, "")


def test_a_port_past_amaranths_limit_is_refused_by_name():
    with pytest.raises(InputError, match="tepin_wide would have 65,533 bits in the port words_0"):
        emit_block(Wide, 1, MAX_BITS + 1)


class Rom(wiring.Component):
    word: Out(8)

    def elaborate(self, platform):
        m = Module()
        m.submodules.table = table = memory.Memory(shape=8, depth=2, init=[0, 4])
        port = table.read_port()
        m.d.comb += [port.addr.eq(Signal()), self.word.eq(port.data)]
        return m


def test_memory_contents_are_refused():
    with pytest.raises(ValueError, match="no initial contents"):
        emit_block(Rom)


def test_prefix_names_every_module_and_assertions_can_be_left_out():
    design = emit(PRESETS["tiny"], "network", prefix="acme_", assertions=False)
    text = "".join(design.files.values())
    assert design.top == "acme_network"
    assert all(name.startswith("acme_") for name in design.files)
    assert not re.search(r"tepin_|assert|\$display", text + design.vlt)


@pytest.mark.parametrize("options", [{"ip": "gpu"}, {"prefix": ""}, {"prefix": "../x"}, {"prefix": "9lives"}])
def test_bad_options_are_refused(options):
    with pytest.raises(InputError, match="must be"):
        emit(PRESETS["tiny"], **options)


def test_writing_removes_stale_files_and_keeps_the_users(tmp_path):
    (tmp_path / "tepin_wrapper.v").write_text("mine")
    write_design(emit_block(Tree, 1), tmp_path)
    write_design(emit_block(Leaf, 1), tmp_path)
    sources = ["tepin_assertion.v", "tepin_leaf.v"]
    assert (tmp_path / "files.f").read_text().splitlines()[1:] == sources
    assert {path.name for path in tmp_path.iterdir()} == {
        *sources,
        "files.f",
        "tepin_leaf.vlt",
        "tepin_wrapper.v",
    }


def test_writing_never_replaces_a_users_file(tmp_path):
    (tmp_path / "files.f").write_text("mine")
    with pytest.raises(InputError, match="not generated by Tepin"):
        write_design(emit_block(Leaf, 1), tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("files.f", "mine")]


def test_writing_into_a_file_is_refused(tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(InputError, match="cannot write"):
        write_design(emit_block(Leaf, 1), tmp_path / "out")
