"""Each check of the benches fails on a planted fault.

A fault is a misread pin, an edit of the Verilog, or one of `importable/planted_checks`, which need no build
and share one run of the simulator for each bench.
"""

import re
import textwrap
from dataclasses import replace
from pathlib import Path

import pytest

from tepin_spec.config import PRESETS
from tepin_spec.ports import channels
from tepin_verif.benches import run_bench
from tepin_verif.benches.catalogue import find_tests
from tepin_verif.build import emitted_verilog

TINY = PRESETS["tiny"]
UNSHRUNK = {"shrink": False}
IMPORTABLE = Path(__file__).with_name("importable")
BENCHES = sorted({file.stem for file in IMPORTABLE.glob("planted_checks/*.py")} - {"means"})


def built_for(config, ip):
    """An edit that puts another chip's IP in the place of this one's."""
    return lambda _: {name: text for name, text in emitted_verilog(config, ip).items() if name.endswith(".v")}


def wrapped(ip, overrides, extra=""):
    """An edit that wraps the IP, and drives some outputs from expressions of `inner_<pin>`."""
    pins = [pin for channel in channels(ip, TINY).values() for pin in channel.pins()]
    ports = ", ".join(f"{'output' if pin.output else 'input'} [{pin.width - 1}:0] {pin.name}" for pin in pins)
    inner = ", ".join(f".{pin.name}({'inner_' * (pin.name in overrides)}{pin.name})" for pin in pins)
    wires = "".join(f"wire [{pin.width - 1}:0] inner_{pin.name};\n" for pin in pins if pin.name in overrides)
    drives = "".join(f"assign {name} = {expression};\n" for name, expression in overrides.items())
    wrapper = (
        f"module tepin_{ip}(input clk, input rst, {ports});\n{wires}{extra}\n{drives}"
        f"sound inner(.clk(clk), .rst(rst), {inner});\nendmodule\n"
    )

    def edit(files):
        name = f"tepin_{ip}.v"
        return files | {name: re.sub(rf"module tepin_{ip}\b", "module sound", files[name]) + wrapper}

    return edit


@pytest.mark.parametrize("bench", BENCHES)
def test_each_planted_fault_fails_its_own_check(bench, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(IMPORTABLE)
    module = f"planted_checks.{bench}"
    result = run_bench(bench, TINY, seed=1, module=module, options=UNSHRUNK, out_dir=tmp_path)
    patterns = {name: pattern for name, (_, pattern) in find_tests(bench, module).items()}
    missed = {
        test.name: test.message for test in result.tests if not re.search(patterns[test.name], test.message)
    }
    assert not missed


@pytest.mark.parametrize(
    ("bench", "test", "pin", "message"),
    [
        ("tensor", "Forms", "write_req_data", "the reference has"),
        ("tensor", "Forms", "write_req_address", "outside the regions"),
        ("tensor", "BusErrors", "done_cause", "the cause"),
        ("tensor", "Forms", "read_req_stream", "unlike its slot"),
        ("vector", "Forms", "gate_enable", "low during reset"),
        ("vector", "Forms", "write0_req_data", "the reference has"),
        ("vector", "Forms", "read0_req_size", "outside the regions|a request has 1 to"),
        ("vector", "Forms", "unit_starved", "unit_starved is high"),
        ("l1", "Sharing", "tensor0_read_resp_data", "PORT-6 allows"),
        ("l1", "OnePort", "hbm0_wdata", "HBM after a flush"),
        ("l1", "OnePort", "hbm0_araddr", "not one aligned line"),
        ("l1", "BusErrors", "store_resp_error", "the error flag"),
        ("l1", "OnePort", "writeback_error", "no write can have failed"),
        ("core", "Scalar", "store_req_data", "address, size and data"),
        ("core", "Hazards", "vector_cmd_n", "no waiting instruction"),
        ("core", "OwnTraps", "status_pc", "the state, cause and pc"),
        ("core", "Hazards", "remote_cmd_k", "no waiting instruction"),
        ("core", "Waits", "load_req_address", "address, size and data"),
        ("core", "Mixed", "status_retired", "outside a run"),
        ("core", "Mixed", "load_req_stream", "the stream flag"),
        ("endpoint", "Collectives", "up_data", "the reference sends"),
        ("endpoint", "Collectives", "write_req_data", "the reference has"),
        ("network", "Collectives", "down1_data", "the reference gives"),
        ("remote", "Copies", "request_tx_data", "the reference sends"),
        ("remote", "Copies", "response_tx_error", "the unit answers with"),
        ("remote", "Copies", "write_req_data", "the reference has"),
        ("remote", "Empty", "write_req_address", "outside the regions"),
        ("remote", "BusErrors", "done_cause", "the cause"),
        ("mesh", "AllToAll", "request_rx1_data", "request_rx1 gave .* but next is"),
        ("mesh", "AllToAll", "port_response_rx_source_chip", "its sender has none on the way"),
        ("scaleup", "Traffic", "mac_tx_tdata", "byte 0 of the frame"),
        ("scaleup", "Traffic", "mac_tx_tlast", "a frame's length"),
        ("scaleup", "Traffic", "mac_tx_tkeep", "must be all ones"),
        ("scaleup", "Traffic", "response_tx_address", "response_tx gave .* but next is"),
        ("scaleup", "Foreign", "fault_cause", "fault_cause"),
        ("slice", "Scalar", "hbm0_wdata", "the reference has"),
        ("slice", "Traps", "status_cause", "the state, cause and pc"),
        ("slice", "Copies", "request_tx_data", "the slice sent the PUT"),
        ("slice", "Serving", "response_tx_error", "the slice sent the ACK"),
        ("top", "Messages", "slice1_hbm0_wdata", "a program of exchanges: on slice 1, byte"),
        ("top", "SecondChip", "mac_tx_tdata", "the reference frames that packet as"),
        ("top", "Overlaps", "slice0_hbm0_wdata", "overlapping pairs with FUSE 0x0: on slice 0, byte"),
        ("top", "Restart", "slice1_hbm0_wdata", "on slice 1, byte"),
        ("top", "ResetValues", "host_rdata", r"\(ID\) gave 0x54500000"),
        ("top", "AccessRights", "host_bresp", "the response to a write"),
        ("top", "Unmapped", "chip_trap", "the pins show"),
    ],
)
def test_a_misread_bit_fails_the_bench_and_counts_for_no_coverage(bench, test, pin, message, tmp_path):
    result = run_bench(bench, TINY, seed=1, test=test, corrupt=pin, options=UNSHRUNK, out_dir=tmp_path)
    assert not result.passed and not result.coverage
    assert re.search(message, result.failures[0].message)


@pytest.mark.parametrize(
    ("prefetch", "message"),
    [(True, "0 of the last 12 lines of a rising stream"), (False, "nobody asked for")],
)
def test_an_l1_passes_only_as_what_it_was_built_with_or_without_prefetch(prefetch, message, tmp_path):
    other_l1 = built_for(replace(TINY, prefetch=not prefetch), "l1")
    config = replace(TINY, prefetch=prefetch)
    assert run_bench("l1", config, seed=1, test="ReadAhead", out_dir=tmp_path).passed
    result = run_bench("l1", config, seed=1, test="ReadAhead", edit=other_l1, out_dir=tmp_path)
    assert message in result.failures[0].message


@pytest.mark.parametrize(
    ("enable", "message"),
    [("cmd_valid || rst", "low while the unit has a command"), ("1", "still high 33 cycles after done")],
)
def test_a_wrong_clock_enable_fails_the_bench(enable, message, tmp_path):
    edit = wrapped("endpoint", {"gate_enable": enable})
    result = run_bench("endpoint", TINY, seed=1, test="Gating", edit=edit, out_dir=tmp_path)
    assert message in result.failures[0].message


def test_a_gated_unit_gets_no_edge_while_its_enable_is_low(tmp_path):
    stop = 'always @(posedge clk) if (!gate_enable) begin $display("assertion failed: an edge"); $stop; end'
    gated, free = (
        run_bench("endpoint", TINY, seed=1, test=test, edit=wrapped("endpoint", {}, stop), out_dir=tmp_path)
        for test in ("Gating", "Empty")
    )
    assert gated.passed and free.failures[0].message == "assertion failed: an edge"


def test_an_offer_that_changes_fails_the_bench(tmp_path):
    edit = wrapped("network", {"down0_data": "inner_down0_data ^ !down0_ready"})
    result = run_bench("network", TINY, seed=1, test="Collectives", edit=edit, out_dir=tmp_path)
    assert "before it was taken" in result.failures[0].message


def test_an_offer_during_a_reset_fails_the_bench(tmp_path):
    edit = wrapped("network", {"down0_valid": "inner_down0_valid || rst"})
    result = run_bench("network", TINY, seed=1, test="Groups", edit=edit, out_dir=tmp_path)
    assert "down0 is valid in cycle 2 of a reset" in result.failures[0].message


def test_a_hang_and_then_an_assertion_in_the_verilog_are_reported(tmp_path):
    stop = """reg [31:0] resets = 0;
    always @(posedge clk) begin
        resets <= resets + rst;
        if (resets > 4 && up0_valid && !rst) begin $display("assertion failed: planted"); $stop; end
    end"""
    result = run_bench(
        "network", TINY, seed=1, edit=wrapped("network", {"down1_valid": "0"}, stop), out_dir=tmp_path
    )
    hang, assertion, *rest = (test.message for test in result.tests)
    assert re.match(r"waited \d+ cycles for .*flit 0 of \d+ on down1", hang)
    assert assertion == "assertion failed: planted"
    assert set(rest) == {"not run: the simulator had stopped"}


def test_a_core_that_overlaps_nothing_fails_on_a_few_steps(tmp_path):
    in_order = built_for(replace(TINY, issue_window=1), "core")
    result = run_bench("core", TINY, seed=1, test="Vast", edit=in_order, out_dir=tmp_path)
    failure, shrinking = result.failures[0].message.split("\n")
    before, after = map(int, re.search(r"from (\d+) steps to (\d+)", shrinking).groups())
    assert "though nothing hinders it (TILE-8)" in failure
    assert before == 100 and 2 <= after <= 6


# Each gives the bench a picture that the sound IP contradicts, as a faulty IP would contradict the true one.
_STRICTER_FENCES = """
from tepin_refmodel import order
from tepin_verif.benches.core import Ordering as Sound
order.{} = lambda event: True
"""
_LATE_FLAGS = """
from tepin_verif.benches.core import Waits as Sound
from tepin_verif.benches.kit import prediction
visits_for = prediction.visits_for
prediction.visits_for = lambda *args: [*(visits := visits_for(*args)), replace(visits[1], due=1 << 30)]
"""
_TORN_FLAGS = """
from tepin_verif.benches.l1_flags import FlagScoreboard, Flags as Sound, Response
def tear(self, seen, write=FlagScoreboard.write):
    if isinstance(seen, Response) and (read := seen.request).port == "load" and read.racing:
        seen.fields["data"] = int.from_bytes(read.before[:2] + read.racing[0].data[2:], "little")
    write(self, seen)
FlagScoreboard.write = tear
"""
_NO_FLOOD = """
from tepin_verif.benches.top_exchanges import Exchanges, Fairness as Sound
crowd = Exchanges.crowd
Exchanges.crowd = lambda self, light, hot, size: crowd(self, light, hot, 4)
"""


@pytest.mark.parametrize(
    ("bench", "plant", "message"),
    [
        ("core", _STRICTER_FENCES.format("releases"), "did not wait for pc"),
        ("core", _STRICTER_FENCES.format("acquires"), "did not wait for pc"),
        ("core", _LATE_FLAGS, "a wait has ended while its word is too low"),
        ("l1", _TORN_FLAGS, "saw part of a write"),
        ("top", _NO_FLOOD, "whether the light slice"),
    ],
    ids=["release", "acquire", "wait", "torn flag", "starvation"],
)
def test_the_checks_of_order_between_slices_can_fail(bench, plant, message, tmp_path, monkeypatch):
    # The module is also imported here, where it must change nothing.
    (tmp_path / f"{tmp_path.name}.py").write_text(
        "import cocotb, pyuvm\nfrom dataclasses import replace\nSound = pyuvm.uvm_test\n"
        f"if cocotb.is_simulation:{textwrap.indent(plant, '    ')}"
        "@pyuvm.test()\nclass Planted(Sound): pass\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    result = run_bench(bench, TINY, seed=1, module=tmp_path.name, out_dir=tmp_path)
    assert message in result.failures[0].message
