"""The netlist does what the Verilog does, and is made once."""

import re

import pytest

import tepin
from tepin_spec.config import load_config
from tepin_verif.ppa import Analysis
from tepin_verif.ppa.export import gate_level


def with_one_gate_changed(text):
    """The last XOR, which is near an output, becomes an XNOR."""
    *_, gate = re.finditer(r"= (\S+ \^ \S+);", text)
    return f"{text[: gate.start()]}= ~({gate[1]});{text[gate.end() :]}"


@pytest.mark.parametrize("is_changed", [False, True])
def test_a_netlist_is_proved_equal_to_its_module_for_some_cycles(yosys, tmp_path, is_changed):
    analysis = Analysis(load_config("tiny"), "remote", "run_counter")
    gates = gate_level(analysis.gates, analysis.verilog)["tepin_run_counter.v"]
    (tmp_path / "gates.v").write_text(with_one_gate_changed(gates) if is_changed else gates)
    (tmp_path / "rtl.v").write_text(analysis.verilog["tepin_run_counter"])
    log = yosys(
        "read_verilog gates.v; rename tepin_run_counter gates; read_verilog rtl.v; proc; "
        "miter -equiv -flatten -make_assert tepin_run_counter gates both; hierarchy -top both; opt -fast; "
        "sat -prove-asserts -set-init-zero -seq 3"
    )
    assert ("FAIL!" if is_changed else "SUCCESS!") in log


def test_only_a_changed_module_is_synthesised_again(module, netlists, tmp_path, monkeypatch):
    from tepin_verif.build import cache

    monkeypatch.setattr(cache, "cache_dir", lambda: tmp_path)
    top = module("top", "input [1:0] x, output y", "gate a (\n .clk(clk), .x(x), .y(y))")

    def synthesised(operator):
        said = []
        netlists(
            module("gate", "input [1:0] x, output y", f"assign y = {operator}x"), top, progress=said.append
        )
        return sorted(said)

    both = ["synthesising gate (2 of 2)", "synthesising top (1 of 2)"]
    assert [synthesised(operator) for operator in "&&|"] == [both, [], both[:1]]


@pytest.mark.regress
def test_the_tensor_unit_passes_its_bench_at_gate_level_and_not_with_one_gate_changed(tmp_path):
    tepin.ppa(config="tiny", ip="tensor", netlist=tmp_path / "gates", out=tmp_path)
    bench = {"config": "tiny", "replace": {"tensor": tmp_path / "gates" / "files.f"}, "out": tmp_path}
    assert tepin.sim("tensor", **bench).passed
    lane = tmp_path / "gates" / "tepin_tensor_lane.v"
    lane.write_text(with_one_gate_changed(lane.read_text()))
    assert not tepin.sim("tensor", test="Values", **bench).passed
