"""Chooses the signals whose toggles a bench's build counts, and when it starts to count."""

import re
from collections.abc import Mapping

from tepin_spec.ports import IPS

from .hierarchy import block_module, modules_of, reachable

# Verilator leaves out names that start with an underscore, as Yosys's temporaries do.
TOGGLE_FLAGS = ("--coverage-toggle", "--coverage-max-width", str(2**16), "-CFLAGS", "-include wide_toggles.h")

_MEMORY = r"reg (?:\[\d+:0\] )?\S+ +\[\d+:\d+\];"
_NUMBERED_ALIAS = r"(?:wire|reg) (?:signed )?(?:\[\d+:0\] )?\\\S*\$"
_FUNCTION = r"(?:function|  input) "
_NOT_COUNTED = re.compile(rf"  (?:{_MEMORY}|{_NUMBERED_ALIAS}|{_FUNCTION})")
# Verilator 5.052 credits a toggle in one word of a wide signal to the same bit of every higher word too.
_WIDE_TOGGLES = """\
#include "verilated.h"
#include "verilated_cov.h"

template <typename Now, typename Before>
inline void countWideToggles(int width, uint32_t* counts, const Now& now, const Before& before) {
    for (int first = 0; first < width; first += 32) {
        const uint32_t word = now[first / 32], changed = word ^ before[first / 32];
        for (int bit = 0; changed && bit < 32 && first + bit < width; ++bit)
            counts[2 * (first + bit) + (word >> bit & 1)] += changed >> bit & 1;
    }
}
#define VL_COV_TOGGLE_CHG_ST_W countWideToggles
"""
_START = """\
module toggle_start(input clk, input rst);
  logic was_reset = 0, counting = 0;
  always @(posedge clk) begin
    if (rst) was_reset <= 1;
    if (was_reset && !rst && !counting) begin
      counting <= 1;
      $c("Verilated::threadContextp()->coveragep()->zero();");
    end
  end
endmodule

bind {top} toggle_start toggle_start(.clk(clk), .rst(rst));
"""


def toggle_files(files: Mapping[str, str], ip: str, top: str) -> dict[str, str]:
    """Files to add to a build. A block that has a bench of its own counts only in that bench."""
    modules = modules_of(files)
    others = {name for other in IPS if other != ip and (name := block_module(modules, other))}
    counted = reachable(modules, [top], without=others)
    lines = ["`verilator_config", 'coverage_off -file "toggle_start.sv"', 'coverage_off -file "*assertion.v"']
    lines += [f'coverage_off -file "own/{other}/*"' for other in IPS if other != ip]
    for name, text in modules.items():
        if name not in counted:
            lines.append(f'coverage_off -file "{name}.v"')
            continue
        for number, line in enumerate(text.splitlines(), 1):
            if _NOT_COUNTED.match(line):
                lines.append(f'coverage_off -file "{name}.v" -lines {number}')
    return {
        "toggles.vlt": "\n".join(lines) + "\n",
        "toggle_start.sv": _START.format(top=top),
        "wide_toggles.h": _WIDE_TOGGLES,
    }
