"""PORT-12 with a real clock gate in the slice, and with wrong enables."""

import pytest

from tepin_spec.config import PRESETS
from tepin_verif.benches import run_bench

# The usual integrated clock gate: a latch and an AND.
GATE = """\
module tepin_clock_gate(input clk, input rst, input enable, output gated_clk);
  reg passes, was_enabled;
  always @(posedge clk) was_enabled <= enable;
  always @* if (!clk) passes = {enable};
  assign gated_clk = clk & passes;
endmodule
"""


def run_gated(enable, test, out_dir):
    def edit(files):
        return files | {"tepin_clock_gate.v": GATE.format(enable=enable)}

    return run_bench("slice", PRESETS["tiny"], seed=1, test=test, edit=edit, out_dir=out_dir)


def test_stopping_idle_units_changes_no_result(tmp_path):
    result = run_gated("enable", None, tmp_path)
    assert result.passed, result.failures
    assert result.compared > 0


@pytest.mark.regress
def test_an_enable_that_comes_a_cycle_late_fails(tmp_path):
    assert not run_gated("rst | was_enabled", "Hazards", tmp_path).passed
