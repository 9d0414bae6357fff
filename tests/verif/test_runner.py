"""What regression and mutation ask of the bench runner: coverage, toggles, and runs that end early."""

import re
from collections import Counter

from tepin_spec.config import PRESETS
from tepin_verif.benches import run_bench
from tepin_verif.build import emitted_verilog
from tepin_verif.build.hierarchy import modules_of
from tepin_verif.build.toggles import toggle_files

TINY = PRESETS["tiny"]
PROBES = """
  reg in_reset_only, never_reset, waits;
  reg [999:0] wide, low_word;
  reg [7:0] contents [3:0];
  wire _0000_ = cmd_valid;
  always @(posedge clk) begin
    if (!waits && rst) in_reset_only <= !in_reset_only;
    waits <= waits || !rst;
    if (cmd_valid) never_reset <= 0;
    wide <= {1000{cmd_valid}};
    low_word[31:0] <= {32{cmd_valid}};
    contents[cmd_m[1:0]] <= cmd_n[7:0];
  end
endmodule
"""


def endpoint(out_dir, **options):
    return run_bench("endpoint", TINY, seed=1, out_dir=out_dir, **options)


def test_coverage_is_the_sum_over_the_tests_that_passed(tmp_path):
    def handshakes(**options):
        return Counter(endpoint(tmp_path, **options).coverage.get("handshake", {}))

    both = handshakes(test=["Empty", "Rates"])
    assert both and both == handshakes(test="Empty") + handshakes(test="Rates")
    assert not handshakes(test="Empty", corrupt="write_req_data")


def test_a_run_can_end_at_its_first_failure(tmp_path):
    result = endpoint(tmp_path, corrupt="write_req_data", fail_fast=True)
    assert [test.kind for test in result.tests] == ["Mismatch"]


def test_toggles_count_named_signals_from_the_end_of_the_first_reset(tmp_path):
    def probed(files):
        return files | {"tepin_endpoint.v": files["tepin_endpoint.v"].replace("endmodule\n", PROBES)}

    result = endpoint(tmp_path, test="Empty", toggles=True, edit=probed)
    counts = Counter()
    for signal, count in re.findall(r"\x01o\x02([^:]*):.*' (\d+)", result.toggles.read_text()):
        counts[signal] += int(count)
    assert counts["wide[999]"] == counts["wide[0]"] > 0
    assert counts["low_word[31]"] > counts["low_word[63]"] == 0
    assert counts.keys() >= {"in_reset_only", "never_reset"}
    assert counts["in_reset_only"] == counts["never_reset"] == 0
    assert not [signal for signal in counts if signal.startswith(("contents", "_")) or "$" in signal]


def test_the_top_counts_only_what_no_other_bench_does():
    files = emitted_verilog(TINY, "top")
    control = toggle_files(files, "top", "tepin_top")["toggles.vlt"]
    counted = {name for name in modules_of(files) if f'-file "{name}.v"\n' not in control}
    assert {"tepin_top", "tepin_host_registers"} <= counted
    assert not counted & {"tepin_slice", "tepin_network", "tepin_l1_bank", "tepin_fp32_adder"}
