"""What is not a proof is never called one. The design here is a counter that stops at 9."""

import json

import pytest
from jinja2 import ChoiceLoader, DictLoader

import tepin
from tepin_verif.formal import Proof, harness, run_proof
from tepin_verif.formal.proof import Case

COUNTER = """module counter(clk, rst, step, count, stale);
  input clk;
  input rst;
  input step;
  output [3:0] count;
  output stale;
  reg [3:0] count;
  reg stale;
  always @(posedge clk) count <= rst ? 0 : count + (step && count != 9);
  always @(posedge clk) if (step) stale <= 0;
endmodule
"""
COVER = "counts: cover (count == 3);"


@pytest.fixture
def judge(tmp_path, monkeypatch):
    templates = harness._templates()
    shipped = templates.loader

    def run(statements, declarations="", cpu_seconds=60, **options):
        body = f"{declarations}\nalways @* begin {statements} end\n"
        monkeypatch.setattr(templates, "loader", ChoiceLoader([DictLoader({"body": body}), shipped]))
        case = Case("counter", lambda: ("counter", {"counter.v": COUNTER}), "body", **options)
        return run_proof(Proof("trial", "", (), (case,)), tmp_path, cpu_seconds=cpu_seconds)

    return run


@pytest.mark.parametrize("inductive", [False, True])
def test_a_deep_counterexample_is_found_and_replayed(judge, tmp_path, inductive):
    result = judge(f"{COVER} below: assert (count < 9);", inductive=inductive)
    assert (result.status, result.detail) == ("failed", "counter: below fails in cycle 9 after reset")
    assert "\nb1001 " in (tmp_path / result.trace).read_text()

    assert judge(f"{COVER} below: assert (count < 10);", inductive=inductive).status == "proved"
    assert not (tmp_path / result.trace).exists()


def test_a_bounded_proof_states_its_depth(judge):
    result = judge(f"{COVER} below: assert (count < 9);", depth=9)
    assert (result.status, result.depth) == ("proved", 9)
    assert judge(f"{COVER} below: assert (count < 9);", depth=10).status == "failed"


def test_the_first_cycle_counts(judge):
    assert "cycle 0" in judge(f"{COVER} later: assert (!was_reset);").detail


@pytest.mark.parametrize("value", [0, 1])
def test_a_register_without_a_reset_starts_with_any_value(judge, value):
    assert judge(f"{COVER} known: assert (!was_reset || stale == {value});").status == "failed"


@pytest.mark.parametrize("assumptions", ["assume (step); assume (!step);", "assume (count < 2);"])
def test_assumptions_that_leave_nothing_to_check_are_caught(judge, assumptions):
    result = judge(f"{assumptions} {COVER} wrong: assert (count != 3);")
    assert (result.status, result.detail) == ("vacuous", "counter: not reached in 20 cycles: counts")


def test_a_harness_without_a_cover_is_vacuous(judge):
    assert judge("below: assert (count < 10);").status == "vacuous"


def test_running_out_of_time_is_unknown(judge):
    # It is false, but only in the 2^40th cycle.
    slow = "reg [39:0] cycles; always @(posedge clk) cycles <= rst ? 1 : cycles * 5 + 1;"
    result = judge(f"{COVER} never: assert (cycles != 0);", slow, cpu_seconds=1)
    assert result.status == "unknown"


def test_a_signal_that_the_design_lacks_is_an_error(judge):
    with pytest.raises(tepin.ToolError, match="missing"):
        judge(f"{COVER} low: assert (!\\dut.missing );", "(* hierconn *) wire \\dut.missing ;")


def test_the_report_is_written(tmp_path):
    report = tepin.prove(["stage", "stage"], out=tmp_path)
    saved = json.loads((tmp_path / "proofs.json").read_text())
    assert report.passed and saved["passed"] and saved["version"] == 1
    assert [(each["name"], each["status"], each["depth"]) for each in saved["proofs"]] == [
        ("stage", "proved", None)
    ]


def test_an_unknown_name_is_refused_before_any_work(tmp_path):
    with pytest.raises(tepin.InputError, match="nearest is 'arbiter'"):
        tepin.prove(["stage", "arbitre"], out=tmp_path)
    assert not list(tmp_path.iterdir())
